//! The rules of each kind of join: what a probe batch yields, and what the build rows yield last.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion_common::{DataFusionError, Result};
use nyala_expr::JoinKind;
use nyala_functions::{Error, set_positions, test_each};
use tokio::task::coop::consume_budget;

use super::build::BuildSide;
use super::gather::Side;
use super::pairs::{Pairs, Walk};
use super::table::{END, Link, Table};

/// What comes of one step of work on a probe batch.
#[derive(Default)]
pub(super) struct Step {
    pub output: Option<RecordBatch>,
    pub unfinished: Option<Expansion>,
}

/// A probe batch whose matches may fill many output batches.
pub(super) struct Expansion {
    batch: RecordBatch,
    walk: Walk,
    /// Which probe rows have found a match, if those that have not are to be emitted.
    matched: Option<Vec<bool>>,
}

pub(super) fn several_rows() -> DataFusionError {
    Error::Evaluation("Subquery must not return more than one row".into()).into()
}

impl Step {
    fn last(output: RecordBatch) -> Self {
        Self { output: Some(output), unfinished: None }
    }
}

impl BuildSide {
    /// Takes the first step for a batch. No step handles more than `limit` pairs at once.
    pub async fn probe(&self, batch: RecordBatch, limit: usize) -> Result<Step> {
        let (spec, rows) = (&self.layout.spec, batch.num_rows());
        let keys = self.probe_keys.iter().map(|key| key.evaluate(&batch)?.into_array(rows));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        if spec.tests_probe_rows() {
            return self.test_rows(&batch, &keys, limit).await.map(Step::last);
        }
        let heads = self.table.lookup(&keys, rows);
        let keeps_unmatched = spec.kind.keeps_unmatched_left();
        if keeps_unmatched && self.table.is_unique() {
            return self.extend_rows(&batch, heads).map(Step::last);
        }
        if !spec.kind.outputs_left() && self.condition.is_none() {
            self.mark_chains(&heads);
            return Ok(Step::default());
        }
        let matched = keeps_unmatched.then(|| vec![false; rows]);
        self.expand(Expansion { batch, walk: Walk::new(heads), matched }, limit)
    }

    /// Takes one more step for a batch.
    pub fn expand(&self, mut expansion: Expansion, limit: usize) -> Result<Step> {
        let Expansion { batch, walk, matched } = &mut expansion;
        let kind = self.layout.spec.kind;
        let Some(mut pairs) = walk.next_pairs(&self.table, limit) else {
            let Some(matched) = matched else { return Ok(Step::default()) };
            return self
                .probe_rows(batch, &!&BooleanBuffer::from(matched.as_slice()))
                .map(Step::last);
        };
        if !kind.outputs_left() {
            let is_news = |pair| !self.matched[pairs.build.value(pair) as usize].load(Relaxed);
            let news = BooleanBuffer::collect_bool(pairs.len(), is_news);
            pairs = pairs.filter(&news);
        }
        let pairs = self.apply_condition(batch, pairs)?;
        if !self.matched.is_empty() {
            pairs.iter().for_each(|(_, build)| self.mark(build));
        }
        if let Some(matched) = matched {
            for (probe, _) in pairs.iter() {
                if std::mem::replace(&mut matched[probe], true) && kind == JoinKind::LeftSingle {
                    return Err(several_rows());
                }
            }
        }
        let output = (kind.outputs_left() && pairs.len() > 0).then(|| {
            let (probe, build) = self.sides(batch, &pairs);
            self.output(pairs.len(), probe, build, None)
        });
        Ok(Step { output: output.transpose()?, unfinished: Some(expansion) })
    }

    /// What these build rows add to the result, once every probe row has been seen.
    pub fn build_rows(&self, range: Range<usize>) -> Result<RecordBatch> {
        let matched: BooleanBuffer =
            self.matched[range.clone()].iter().map(|flag| flag.load(Relaxed)).collect();
        let chosen = match self.layout.spec.kind {
            JoinKind::RightMark(_) => BooleanBuffer::new_set(range.len()),
            JoinKind::RightSemi => matched.clone(),
            _ => !&matched,
        };
        let rows = chosen.set_indices().map(|index| (range.start + index) as u32);
        let rows = UInt32Array::from_iter_values(rows);
        let mark = BooleanArray::new(matched, None);
        self.output(rows.len(), Side::Nulls, Side::Rows(&self.payload, &rows), Some(&mark))
    }

    /// A left semi, anti or mark join.
    async fn test_rows(
        &self,
        batch: &RecordBatch,
        keys: &[ArrayRef],
        limit: usize,
    ) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let found = self.exists(&self.table, batch, keys, None, limit).await?;
        // An IN with no equal value is NULL if it met a NULL value, or compared a NULL with any.
        let mut unknown = BooleanBuffer::new_unset(rows);
        if let (Some(tables), Some((value, others))) = (&self.null_aware, keys.split_last()) {
            if let Some(nulls) = value.nulls().filter(|nulls| nulls.null_count() > 0) {
                let is_null = !nulls.inner();
                unknown =
                    self.exists(&tables.all_rows, batch, others, Some(&is_null), limit).await?;
            }
            if let Some(null_rows) = &tables.null_rows {
                let undecided = !&(&found | &unknown);
                unknown = &unknown
                    | &self.exists(null_rows, batch, others, Some(&undecided), limit).await?;
            }
        }
        match self.layout.spec.kind {
            JoinKind::LeftSemi => self.probe_rows(batch, &found),
            JoinKind::LeftAnti => self.probe_rows(batch, &!&(&found | &unknown)),
            _ => {
                let known = Some(NullBuffer::new(!&unknown)).filter(|known| known.null_count() > 0);
                let mark = BooleanArray::new(found, known);
                self.output(rows, Side::Whole(batch.columns()), Side::Nulls, Some(&mark))
            }
        }
    }

    /// Which probe rows, of those `wanted` or else of all, have a match in `table`.
    async fn exists(
        &self,
        table: &Table,
        batch: &RecordBatch,
        keys: &[ArrayRef],
        wanted: Option<&BooleanBuffer>,
        limit: usize,
    ) -> Result<BooleanBuffer> {
        let rows = batch.num_rows();
        let mut heads = table.lookup(keys, rows);
        if let Some(wanted) = wanted {
            (!wanted).set_indices().for_each(|row| heads[row] = END);
        }
        if self.condition.is_none() {
            return Ok(test_each(&heads, |head| head != END));
        }
        let (mut walk, mut found) = (Walk::new(heads), vec![false; rows]);
        while let Some(pairs) = walk.next_pairs(table, limit) {
            self.apply_condition(batch, pairs)?.iter().for_each(|(probe, _)| found[probe] = true);
            walk.skip(&found);
            consume_budget().await;
        }
        Ok(BooleanBuffer::collect_bool(rows, |row| found[row]))
    }

    /// An outer join on unique keys, in which every probe row comes out once and in place.
    fn extend_rows(&self, batch: &RecordBatch, mut links: Vec<Link>) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        if self.condition.is_some()
            && let Some(pairs) = Walk::new(links.clone()).next_pairs(&self.table, rows)
        {
            links.fill(END);
            let pairs = self.apply_condition(batch, pairs)?;
            pairs.iter().for_each(|(probe, build)| links[probe] = build as Link + 1);
        }
        if !self.matched.is_empty() {
            self.mark_chains(&links);
        }
        let found = NullBuffer::new(test_each(&links, |link| link != END));
        let missing = found.null_count();
        let indices = links.into_iter().map(|link| link.saturating_sub(1)).collect();
        let indices = UInt32Array::new(indices, (missing > 0).then_some(found));
        let build = if missing == rows { Side::Nulls } else { Side::Rows(&self.payload, &indices) };
        self.output(rows, Side::Whole(batch.columns()), build, None)
    }

    /// Marks every row of each chain. A chain whose head is marked has been, or is being, walked.
    fn mark_chains(&self, heads: &[Link]) {
        for &head in heads {
            let mut link = head;
            while link != END && !self.matched[link as usize - 1].load(Relaxed) {
                self.matched[link as usize - 1].store(true, Relaxed);
                link = self.table.after(link - 1);
            }
        }
    }

    #[inline]
    fn mark(&self, row: usize) {
        // Storing again would take the cache line away from the other cores.
        if !self.matched[row].load(Relaxed) {
            self.matched[row].store(true, Relaxed);
        }
    }

    fn apply_condition(&self, batch: &RecordBatch, pairs: Pairs) -> Result<Pairs> {
        let Some(condition) = self.condition.as_ref().filter(|_| pairs.len() > 0) else {
            return Ok(pairs);
        };
        let (probe, build) = self.sides(batch, &pairs);
        let input = self.layout.condition_input.gather(pairs.len(), probe, build, None)?;
        Ok(pairs.filter(&condition.select(&input)?))
    }

    fn sides<'a>(&'a self, batch: &'a RecordBatch, pairs: &'a Pairs) -> (Side<'a>, Side<'a>) {
        (Side::of(batch, &pairs.probe), Side::Rows(&self.payload, &pairs.build))
    }

    /// The `chosen` probe rows, with NULL for any build column.
    fn probe_rows(&self, batch: &RecordBatch, chosen: &BooleanBuffer) -> Result<RecordBatch> {
        let count = chosen.count_set_bits();
        if count == batch.num_rows() {
            return self.output(count, Side::Whole(batch.columns()), Side::Nulls, None);
        }
        let rows = set_positions(chosen).into();
        self.output(count, Side::Rows(batch.columns(), &rows), Side::Nulls, None)
    }

    fn output(
        &self,
        rows: usize,
        probe: Side<'_>,
        build: Side<'_>,
        mark: Option<&BooleanArray>,
    ) -> Result<RecordBatch> {
        let shape = &self.layout.output;
        let batch = shape.gather(rows, probe, build, mark)?;
        if self.layout.spec.lends_strings { Ok(batch) } else { shape.detach(batch) }
    }
}
