//! Reduces the rows of ranges to the states of an aggregation.
//!
//! Rows are grouped by the codes of the columns that the keys read, which index an array. The keys
//! themselves are computed afterwards, for the groups that have rows, so two may come out the same.
//!
//! An array takes time for each of its places. One with few serves a single range. One with many is
//! made only after enough rows have come, and then serves every range that stays within its axes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion_common::Result;
use nyala_expr::{Column, Expr};
use nyala_functions::Context;

use crate::aggregation::{Reach, Totals};
use crate::axes::{Axes, Hull, MAX_WORDS};
use crate::compiler::Compiled;
use crate::program::{Argument, Fold, Operation, Program, Ref};
use crate::translate::{Evaluators, MIN_ROWS_PER_ENTRY, Translator, max_entries};
use crate::{Aggregation, Coded, Compiler, Timing};

/// With so many rows for each group, a range gains more from summing its own codes than from sharing an array.
const ROWS_PER_OWN_GROUP: usize = 256;
const GROUPS_PER_BATCH: usize = 1 << 13;

/// Starts and runs the foldings of one thread.
pub struct Folder {
    aggregation: Arc<Aggregation>,
    evaluators: Evaluators,
    timing: Timing,
    max_bytes: usize,
    hull: Hull,
}

/// The loop for one range.
pub struct Folding {
    layout: Arc<Layout>,
    arguments: Vec<Argument>,
    kernel: Compiled,
    rows: usize,
}

/// The totals so far.
pub struct Groups {
    layout: Arc<Layout>,
    /// Empty until there is a row.
    words: Vec<i64>,
    /// With those that the loop's conditions rejected.
    rows: usize,
    /// The first whose states have not been given.
    next: usize,
}

/// What the words of the groups mean.
struct Layout {
    axes: Arc<Axes>,
    reach: Reach,
    program: Program,
    /// The place of the total that counts a group's rows.
    row_count: usize,
    /// For each call.
    totals: Vec<Totals>,
}

impl Folder {
    /// No loop of its takes more than `max_bytes`.
    pub fn new(
        aggregation: Arc<Aggregation>,
        context: &Context,
        (timing, max_bytes): (Timing, usize),
    ) -> Self {
        let (evaluators, hull) = (Evaluators::new(context), Hull::default());
        Self { aggregation, evaluators, timing, max_bytes, hull }
    }

    /// For those of so many `rows` that meet the `conditions`, after the ranges whose groups are `held`.
    /// `None` if no loop suits these columns.
    pub fn start(
        &mut self,
        compiler: &Compiler,
        (columns, rows): (&[(Column, &Coded)], usize),
        conditions: &[Expr],
        held: Option<&Groups>,
    ) -> Option<Folding> {
        let read = Vec::from_iter(self.aggregation.keys.iter().flat_map(Expr::columns));
        let own =
            Arc::new(Axes::of(columns.iter().filter(|(column, _)| read.contains(&column.id)))?);
        let mut chosen = None;
        if own.group_count * ROWS_PER_OWN_GROUP > rows && rows <= Reach::ManyRanges.max_rows() {
            let axes = self.hull.enclose(&own);
            let is_earned = self.hull.rows >= axes.group_count * MIN_ROWS_PER_ENTRY;
            let held = held.filter(|held| Arc::ptr_eq(&held.layout.axes, &axes));
            if is_earned || held.is_some() {
                chosen = (self.translate((axes, Reach::ManyRanges), (columns, rows), conditions))
                    .filter(|(layout, _)| {
                        is_earned || held.is_some_and(|it| it.suit(layout, rows))
                    });
            }
        }
        if chosen.is_none() && own.group_count <= max_entries(rows) {
            chosen = self.translate((own, Reach::OneRange { rows }), (columns, rows), conditions);
        }
        let (layout, arguments) = chosen?;
        let kernel = compiler.kernel(&layout.program, &self.timing)?;
        Some(Folding { layout: Arc::new(layout), arguments, kernel, rows })
    }

    fn translate(
        &mut self,
        (axes, reach): (Arc<Axes>, Reach),
        (columns, rows): (&[(Column, &Coded)], usize),
        conditions: &[Expr],
    ) -> Option<(Layout, Vec<Argument>)> {
        let mut out = Translator::new(columns, rows, &mut self.evaluators);
        out.program.group = axes.group(&mut out)?;
        let mut passes = None;
        for condition in conditions {
            let term = out.term(condition)?;
            let holds = out.is(&term, true);
            passes = out.both(passes, Some(holds));
        }
        // A rejected row changes no total, so it may as well go to a group that the CPU has at hand.
        if let (Reach::ManyRanges, Some(group), Some(passes)) = (reach, out.program.group, passes) {
            out.program.group = Some(out.binary(Operation::Multiply, group, passes));
        }
        let row_count = out.count(passes);
        let totals = self.aggregation.calls.iter().map(|call| call.totals(&mut out, passes, reach));
        let totals = totals.collect::<Option<_>>()?;
        let Translator { program, arguments, .. } = out;
        let is_quick = axes.group_count * program.words_per_group() <= MAX_WORDS;
        let layout = Layout { axes, reach, program, row_count, totals };
        (is_quick && layout.size_bytes(&arguments) <= self.max_bytes).then_some((layout, arguments))
    }

    pub fn groups_for(&mut self, folding: &Folding) -> Groups {
        if folding.layout.reach == Reach::ManyRanges {
            self.hull.rows = 0;
        }
        Groups { layout: Arc::clone(&folding.layout), words: Vec::new(), rows: 0, next: 0 }
    }

    /// Counts rows towards an array for many ranges, whether or not a loop takes them.
    pub fn note_rows(&mut self, rows: usize) {
        self.hull.rows += rows;
    }

    /// Takes some rows, or those `selected` among them. The loop must be ready, and the groups made for it or able to take it.
    pub fn add(
        &mut self,
        folding: &Folding,
        (rows, selected): (Range<usize>, Option<&[u32]>),
        groups: &mut Groups,
    ) {
        let count = selected.map_or(rows.len(), <[_]>::len);
        if groups.words.is_empty() && count > 0 {
            let start = |(fold, _): &(Fold, Ref)| vec![fold.identity(); fold.words()];
            let group = Vec::from_iter(groups.layout.program.totals.iter().flat_map(start));
            groups.words = group.repeat(groups.layout.places());
        }
        let kernel = folding.kernel.get().and_then(Option::as_ref).expect("the loop is compiled");
        kernel.run(&folding.arguments, (rows, selected), &mut groups.words);
        groups.rows += count;
        self.note_rows(count);
    }

    /// The keys and states of the next few groups that have rows, and the number of those rows.
    pub fn next_states(&mut self, groups: &mut Groups) -> Result<Option<(Vec<ArrayRef>, usize)>> {
        let Layout { axes, program, row_count, totals, .. } = &*groups.layout;
        let at = program.offset_of(*row_count);
        let all = groups.words.chunks(program.words_per_group()).take(axes.group_count);
        let filled = all.enumerate().skip(groups.next).filter(|(_, group)| group[at] > 0);
        let (numbers, batch): (Vec<_>, Vec<_>) = filled.take(GROUPS_PER_BATCH).unzip();
        let Some(last) = numbers.last() else { return Ok(None) };
        groups.next = last + 1;
        let (values, mut arrays) = (axes.values(&numbers), Vec::new());
        for key in &self.aggregation.keys {
            arrays.push(self.evaluators.evaluate(key, &values, batch.len())?);
        }
        for (call, totals) in self.aggregation.calls.iter().zip(totals) {
            arrays.extend(call.states(program, *totals, &batch));
        }
        Ok(Some((arrays, batch.iter().map(|group| group[at] as usize).sum())))
    }
}

impl Folding {
    /// What one call of [`Folder::add`] should take, so that it ends soon.
    pub const MAX_ROWS: usize = 1 << 16;

    /// Whether its loop has been compiled.
    pub fn is_ready(&self) -> bool {
        self.kernel.get().is_some_and(Option::is_some)
    }

    /// With its groups.
    pub fn size_bytes(&self) -> usize {
        self.layout.size_bytes(&self.arguments)
    }
}

impl Groups {
    /// Whether some of their states have been given, and there may be more than one batch of them.
    pub fn are_leaving_in_parts(&self) -> bool {
        self.next > 0 && self.layout.axes.group_count > GROUPS_PER_BATCH
    }

    /// Whether the loop for a later range may add to them.
    pub fn can_take(&self, folding: &Folding) -> bool {
        self.suit(&folding.layout, folding.rows)
    }

    fn suit(&self, layout: &Layout, rows: usize) -> bool {
        let own = &*self.layout;
        [own.reach, layout.reach] == [Reach::ManyRanges; 2]
            && Arc::ptr_eq(&own.axes, &layout.axes)
            && (own.row_count, &own.totals) == (layout.row_count, &layout.totals)
            && own.folds().eq(layout.folds())
            && self.rows + rows <= own.reach.max_rows()
    }
}

impl Layout {
    fn places(&self) -> usize {
        self.axes.group_count.next_power_of_two()
    }

    fn folds(&self) -> impl Iterator<Item = Fold> {
        self.program.totals.iter().map(|(fold, _)| *fold)
    }

    fn size_bytes(&self, arguments: &[Argument]) -> usize {
        let tables = arguments.iter().map(|argument| match argument {
            Argument::Table(entries) => entries.len(),
            _ => 0,
        });
        (self.places() * self.program.words_per_group() + tables.sum::<usize>()) * size_of::<i64>()
    }
}
