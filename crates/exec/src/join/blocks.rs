//! Joins rows that no hash can divide: those of one huge key, or of a join without keys.
//!
//! The build rows are taken a block at a time, and each block meets all the probe rows. What depends
//! on whether a probe row found a match in any block is noted, and is given last.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::Int64Type;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use nyala_expr::{Column, ColumnId, JoinKind};
use nyala_functions::set_positions;
use nyala_types::Type;
use parking_lot::Mutex;

use super::divide::{Part, rows_in};
use super::gather::Side;
use super::probe::several_rows;
use super::spec::{JoinSpec, Layout};
use super::{Join, JoinMetrics};
use crate::operator::{new_batch, slices, source_of};
use crate::retention::free_bytes;
use crate::spill::Piece;

const ROW_NUMBER: Column = Column { id: ColumnId(u32::MAX), ty: Type::BigInt };
const MARK: Column = Column { id: ColumnId(u32::MAX - 1), ty: Type::Boolean };
/// The other streams may be joining parts too.
const SHARE_OF_FREE_MEMORY: usize = 3;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// For each probe row.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    #[default]
    Unmatched,
    /// The comparison of an IN was NULL.
    Unknown,
    Matched,
}

struct Blocks {
    layout: Arc<Layout>,
    /// For one block. Where the outcomes are needed, its last column is the probe row's number.
    block_layout: Arc<Layout>,
    part: Part,
    outcomes: Option<Mutex<Vec<Outcome>>>,
}

pub(super) fn join_in_blocks(
    layout: Arc<Layout>,
    part: Part,
    task: Arc<TaskContext>,
    metrics: JoinMetrics,
) -> Result<Batches> {
    let spec = &layout.spec;
    let noted = match spec.kind {
        _ if spec.tests_probe_rows() => Some((JoinKind::LeftMark(MARK.id), vec![MARK])),
        JoinKind::LeftOuter | JoinKind::LeftSingle => Some((JoinKind::Inner, spec.output.clone())),
        JoinKind::FullOuter => Some((JoinKind::RightOuter, spec.output.clone())),
        _ => None,
    };
    let outcomes =
        noted.is_some().then(|| Mutex::new(vec![Outcome::default(); rows_in(&part.probe)]));
    let (kind, output) = noted.map_or((spec.kind, spec.output.clone()), |(kind, output)| {
        (kind, [output, vec![ROW_NUMBER]].concat())
    });
    let probe_columns = [&spec.probe_columns[..], &[ROW_NUMBER]].concat();
    let block_layout =
        Arc::new(Layout::new(JoinSpec { kind, output, probe_columns, ..spec.clone() })?);
    let batch_rows = task.session_config().batch_size();
    let blocks = Arc::new(Blocks { layout, block_layout, part, outcomes });

    let (joiner, mut next_row) = (Arc::clone(&blocks), 0);
    let of_blocks = std::iter::from_fn(move || {
        let rows = joiner.block_from(next_row, &task)?;
        next_row = rows.end;
        Some(joiner.join_block(rows, &task, &metrics))
    });
    let last = numbered(
        blocks.part.probe.clone().into_iter().filter(|_| blocks.outcomes.is_some()).collect(),
    );
    let last = last.map(move |batch| {
        let (batch, first_row) = batch?;
        Result::<_>::Ok(stream::iter(
            slices(&blocks.by_outcome(&batch, first_row)?, batch_rows).map(Ok),
        ))
    });
    Ok(stream::iter(of_blocks).try_flatten().chain(stream::iter(last).try_flatten()).boxed())
}

/// Each piece with the number of its first row.
fn starts(pieces: Vec<Piece>) -> impl Iterator<Item = (Piece, usize)> {
    pieces.into_iter().scan(0, |next, piece| {
        let first_row = *next;
        *next += piece.rows();
        Some((piece, first_row))
    })
}

fn numbered(pieces: Vec<Piece>) -> impl Iterator<Item = Result<(RecordBatch, usize)>> {
    starts(pieces).map(|(piece, first_row)| Ok((piece.load()?, first_row)))
}

impl Blocks {
    /// As many build rows as memory now has room for, and at least one.
    fn block_from(&self, first_row: usize, task: &TaskContext) -> Option<Range<usize>> {
        let mut room = free_bytes(task) / SHARE_OF_FREE_MEMORY;
        let (mut start, mut end) = (0, first_row);
        for piece in &self.part.build {
            start += piece.rows();
            let left = start.saturating_sub(end);
            if left > 0 {
                let row_bytes = self
                    .layout
                    .bytes_to_join(piece.rows(), piece.size_bytes())
                    .div_ceil(piece.rows());
                let taken = left.min(room / row_bytes);
                (end, room) = (end + taken, room - taken * row_bytes);
                if taken < left {
                    return Some(first_row..end.max(first_row + 1));
                }
            }
        }
        (end > first_row).then_some(first_row..end)
    }

    fn join_block(
        self: &Arc<Self>,
        rows: Range<usize>,
        task: &Arc<TaskContext>,
        metrics: &JoinMetrics,
    ) -> Result<Batches> {
        let build = starts(self.part.build.clone()).filter_map(move |(piece, first_row)| {
            let (start, end) = (rows.start.max(first_row), rows.end.min(first_row + piece.rows()));
            (start < end).then(|| Ok(piece.load()?.slice(start - first_row, end - start)))
        });
        let build = source_of(&self.layout.build_input.schema, stream::iter(build).boxed())?;
        let schema = nyala_expr::schema_of(&self.block_layout.spec.probe_columns);
        let probe_schema = Arc::clone(&schema);
        let probe = numbered(self.part.probe.clone()).map(move |batch| {
            let (batch, first_row) = batch?;
            let (_, mut columns, rows) = batch.into_parts();
            columns.push(Arc::new(Int64Array::from_iter_values((first_row as i64..).take(rows))));
            new_batch(&schema, columns, rows)
        });
        let probe = source_of(&probe_schema, stream::iter(probe).boxed())?;
        let joined = Join::new(probe, build, Arc::clone(&self.block_layout), None);
        let blocks = Arc::clone(self);
        let noted = joined
            .start(0, Arc::clone(task), metrics.clone())
            .try_filter_map(move |batch| std::future::ready(blocks.note(batch)));
        Ok(noted.boxed())
    }

    /// Gives what the result takes from a batch of one block's join.
    fn note(&self, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        let Some(outcomes) = &self.outcomes else { return Ok(Some(batch)) };
        let ((_, mut columns, rows), mut outcomes) = (batch.into_parts(), outcomes.lock());
        let numbers = columns.pop().expect("the last column is the row's number");
        let numbers =
            numbers.as_primitive::<Int64Type>().iter().flatten().map(|number| number as usize);
        if self.layout.spec.tests_probe_rows() {
            for (row, mark) in numbers.zip(columns[0].as_boolean()) {
                let of_block = mark.map_or(Outcome::Unknown, |is_met| {
                    if is_met { Outcome::Matched } else { Outcome::Unmatched }
                });
                outcomes[row] = outcomes[row].max(of_block);
            }
            return Ok(None);
        }
        for row in numbers {
            let earlier = std::mem::replace(&mut outcomes[row], Outcome::Matched);
            if earlier == Outcome::Matched && self.layout.spec.kind == JoinKind::LeftSingle {
                return Err(several_rows());
            }
        }
        new_batch(&self.layout.output.schema, columns, rows).map(Some)
    }

    /// What some probe rows add to the result, once they have met every block.
    fn by_outcome(&self, batch: &RecordBatch, first_row: usize) -> Result<RecordBatch> {
        let outcomes = self.outcomes.as_ref().expect("only noted rows are read again").lock();
        let with = |outcome| {
            BooleanBuffer::collect_bool(batch.num_rows(), |row| {
                outcomes[first_row + row] == outcome
            })
        };
        let (chosen, mark) = match self.layout.spec.kind {
            JoinKind::LeftSemi => (with(Outcome::Matched), None),
            JoinKind::LeftMark(_) => {
                let mark = BooleanArray::new(
                    with(Outcome::Matched),
                    Some(NullBuffer::new(!&with(Outcome::Unknown))),
                );
                (BooleanBuffer::new_set(batch.num_rows()), Some(mark))
            }
            _ => (with(Outcome::Unmatched), None),
        };
        let rows = set_positions(&chosen).into();
        self.layout.output.gather(
            chosen.count_set_bits(),
            Side::of(batch, &rows),
            Side::Nulls,
            mark.as_ref(),
        )
    }
}
