//! Makes every kind of accumulator (grouped, ungrouped, sliding, running) from one definition.

use std::fmt::Debug;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue, not_impl_err};
use datafusion_expr::{Accumulator, EmitTo, GroupsAccumulator};
use nyala_simd::prefetch;

use super::udf::{Accumulators, Running};
use super::{Aggregate, nulls_in};
use crate::set_positions;

const CACHED_BYTES: usize = 512 << 10;

/// An aggregate whose states combine associatively.
pub trait Fold: Clone + Debug + Send + Sync + 'static {
    /// What is known of one group. The default is a group with no rows.
    type State: Clone + Default + Debug + Send + Sync;

    /// Whether states are small enough to keep one for each row of a sliding frame.
    const SLIDES: bool = true;

    fn update(&self, target: Target<Self::State>, arguments: &[ArrayRef]) -> Result<()>;
    fn combine(&self, state: &mut Self::State, later: &Self::State);
    /// The states as columns, to pass from a partial aggregation to the final one.
    fn save(&self, states: &[Self::State]) -> Vec<ArrayRef>;
    fn load(&self, columns: &[ArrayRef]) -> Vec<Self::State>;
    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef>;

    fn heap_bytes(_: &Self::State) -> usize {
        0
    }

    fn into_aggregate(self) -> Aggregate {
        Arc::new(Folding(self))
    }

    /// The aggregate whose arguments are saved states of this one.
    fn into_merging(self) -> Aggregate {
        Merging(self).into_aggregate()
    }
}

#[derive(Clone, Debug)]
struct Merging<F>(F);

impl<F: Fold> Fold for Merging<F> {
    type State = F::State;

    fn update(&self, target: Target<F::State>, states: &[ArrayRef]) -> Result<()> {
        let nulls = nulls_in(states);
        target.add(self, self.0.load(states).iter(), nulls.as_ref(), |all, more| {
            self.0.combine(all, more)
        });
        Ok(())
    }

    fn combine(&self, state: &mut F::State, later: &F::State) {
        self.0.combine(state, later);
    }

    fn save(&self, states: &[F::State]) -> Vec<ArrayRef> {
        self.0.save(states)
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<F::State> {
        self.0.load(columns)
    }

    fn finish(&self, states: &[F::State]) -> Result<ArrayRef> {
        self.0.finish(states)
    }
}

/// The states that the rows of a batch go into.
pub struct Target<'a, S> {
    states: &'a mut [S],
    /// An index into `states` for each row. Without them, all rows go into the first state.
    groups: Option<&'a [usize]>,
    heap_bytes: &'a mut usize,
}

impl<S: Default> Target<'_, S> {
    /// For an aggregate that takes a batch as a whole, and so cannot have groups.
    pub fn add_batch<F: Fold<State = S>>(
        self,
        _: &F,
        add: impl FnOnce(&mut S) -> Result<()>,
    ) -> Result<()> {
        let (None, [state]) = (self.groups, self.states) else {
            return not_impl_err!("groups, for an aggregate of whole batches");
        };
        let outcome = add(state);
        *self.heap_bytes = F::heap_bytes(state);
        outcome
    }

    /// Adds each value that is not NULL to the state of its row.
    #[inline]
    pub fn add<F: Fold<State = S>, V>(
        self,
        _: &F,
        values: impl Iterator<Item = V>,
        nulls: Option<&NullBuffer>,
        mut add: impl FnMut(&mut S, V),
    ) {
        let Self { states, groups, heap_bytes } = self;
        // Rows of one group wait for each other, and would keep the misses from overlapping.
        if size_of_val(states) > CACHED_BYTES {
            groups.unwrap_or_default().iter().for_each(|&group| prefetch(&states[group]));
        }
        let mut held = *heap_bytes;
        let mut add = |state: &mut S, value| {
            let before = F::heap_bytes(state);
            add(state, value);
            held = held.wrapping_add(F::heap_bytes(state).wrapping_sub(before));
        };
        match (groups, nulls.filter(|nulls| nulls.null_count() > 0)) {
            (Some(groups), None) => {
                values.zip(groups).for_each(|(value, group)| add(&mut states[*group], value));
            }
            (Some(groups), Some(nulls)) => {
                for_each_valid(values, nulls, |row, value| add(&mut states[groups[row]], value));
            }
            (None, nulls) => {
                // A local state can stay in registers.
                let mut state = std::mem::take(&mut states[0]);
                match nulls {
                    None => values.for_each(|value| add(&mut state, value)),
                    Some(nulls) => for_each_valid(values, nulls, |_, value| add(&mut state, value)),
                }
                states[0] = state;
            }
        }
        *heap_bytes = held;
    }
}

/// Jumps from one value to the next that is not NULL, since a branch on each could not be predicted.
#[inline]
fn for_each_valid<V>(
    mut values: impl Iterator<Item = V>,
    nulls: &NullBuffer,
    mut visit: impl FnMut(usize, V),
) {
    let mut next = 0;
    for row in set_positions(nulls.inner()).into_iter().map(|row| row as usize) {
        let Some(value) = values.nth(row - next) else { return };
        visit(row, value);
        next = row + 1;
    }
}

#[derive(Debug)]
struct Folding<F>(F);

impl<F: Fold> Accumulators for Folding<F> {
    fn state_types(&self) -> Vec<DataType> {
        self.0.save(&[]).iter().map(|column| column.data_type().clone()).collect()
    }

    fn grouped(&self) -> Box<dyn GroupsAccumulator> {
        Box::new(States::new(self.0.clone(), 0))
    }

    fn ungrouped(&self) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(States::new(self.0.clone(), 1)))
    }

    fn sliding(&self) -> Option<Box<dyn Accumulator>> {
        F::SLIDES.then(|| {
            let (older, newer, newer_total) = Default::default();
            Box::new(Frame { fold: self.0.clone(), older, newer, newer_total }) as _
        })
    }

    fn running(&self) -> Option<Box<dyn Running>> {
        Some(Box::new(States::new(self.0.clone(), 1)))
    }
}

#[derive(Debug)]
struct States<F: Fold> {
    fold: F,
    states: Vec<F::State>,
    heap_bytes: usize,
}

impl<F: Fold> States<F> {
    fn new(fold: F, groups: usize) -> Self {
        Self { fold, states: vec![F::State::default(); groups], heap_bytes: 0 }
    }

    fn update(&mut self, arguments: &[ArrayRef], groups: Option<&[usize]>) -> Result<()> {
        let Self { fold, states, heap_bytes } = self;
        fold.update(Target { states, groups, heap_bytes }, arguments)
    }

    fn merge(&mut self, columns: &[ArrayRef], groups: Option<&[usize]>) {
        let Self { fold, states, heap_bytes } = self;
        let target = Target { states, groups, heap_bytes };
        target.add(fold, fold.load(columns).iter(), None, |state, more| fold.combine(state, more));
    }

    fn take(&mut self, emit_to: EmitTo) -> Vec<F::State> {
        let taken = emit_to.take_needed(&mut self.states);
        self.heap_bytes -= taken.iter().map(F::heap_bytes).sum::<usize>();
        taken
    }

    fn bytes(&self) -> usize {
        self.states.capacity() * size_of::<F::State>() + self.heap_bytes
    }
}

fn state_of_each_row<F: Fold>(fold: &F, arguments: &[ArrayRef]) -> Result<Vec<F::State>> {
    let rows: Vec<_> = (0..arguments[0].len()).collect();
    let mut each = States::new(fold.clone(), rows.len());
    each.update(arguments, Some(&rows))?;
    Ok(each.states)
}

pub fn refuse_filter(filter: Option<&BooleanArray>) -> Result<()> {
    filter.map_or(Ok(()), |_| not_impl_err!("an aggregate with a FILTER clause"))
}

fn scalars(columns: &[ArrayRef]) -> Result<Vec<ScalarValue>> {
    columns.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
}

impl<F: Fold> GroupsAccumulator for States<F> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        refuse_filter(filter)?;
        self.states.resize_with(group_count, Default::default);
        self.update(arguments, Some(groups))
    }

    fn merge_batch(&mut self, columns: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.states.resize_with(count, Default::default);
        self.merge(columns, Some(groups));
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let states = self.take(emit_to);
        self.fold.finish(&states)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let states = self.take(emit_to);
        Ok(self.fold.save(&states))
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        refuse_filter(filter)?;
        Ok(self.fold.save(&state_of_each_row(&self.fold, arguments)?))
    }

    fn size(&self) -> usize {
        self.bytes()
    }
}

impl<F: Fold> Accumulator for States<F> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.update(arguments, None)
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.merge(columns, None);
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.fold.finish(&self.states)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        scalars(&self.fold.save(&self.states))
    }

    fn size(&self) -> usize {
        self.bytes()
    }
}

impl<F: Fold> Running for States<F> {
    fn advance(
        &mut self,
        arguments: &[ArrayRef],
        restarts: &BooleanBuffer,
        cuts: Option<&[u32]>,
    ) -> Result<ArrayRef> {
        // The rows up to each cut are a group, and each group then takes in those before it.
        let rows = restarts.len();
        let ends: Vec<usize> = match cuts {
            Some(cuts) => cuts.iter().map(|&cut| cut as usize).chain([rows]).collect(),
            None => (1..=rows).collect(),
        };
        // A running total, since a loop for each short group would be mispredicted.
        let (mut groups, mut group) = (vec![0; rows + 1], 0);
        ends.iter().for_each(|&end| groups[end] += 1);
        groups.truncate(rows);
        for own in &mut groups {
            group += *own;
            *own = group;
        }
        let mut steps = States::new(self.fold.clone(), ends.len());
        steps.update(arguments, Some(&groups))?;
        let wanted = cuts.map_or(rows, <[_]>::len);
        let (total, mut start) = (&mut self.states[0], 0);
        for ((step, state), end) in steps.states.iter_mut().enumerate().zip(ends) {
            if start < end && restarts.value(start) {
                *total = Default::default();
            }
            self.fold.combine(total, state);
            if step < wanted {
                state.clone_from(total);
            }
            start = end;
        }
        self.fold.finish(&steps.states[..wanted])
    }

    fn heap_bytes(&self) -> usize {
        F::heap_bytes(&self.states[0])
    }
}

/// The rows of a sliding frame, as a queue made of two stacks. Nothing is ever subtracted, so a
/// huge value, an infinity or a NaN leaves no trace once it has left the frame.
#[derive(Debug)]
struct Frame<F: Fold> {
    fold: F,
    /// Oldest row last. Each state covers its own row and those before it in this stack.
    older: Vec<F::State>,
    /// One state for each row, newest last.
    newer: Vec<F::State>,
    newer_total: F::State,
}

impl<F: Fold> Frame<F> {
    fn push(&mut self, rows: Vec<F::State>) {
        rows.iter().for_each(|row| self.fold.combine(&mut self.newer_total, row));
        self.newer.extend(rows);
    }

    fn total(&self) -> [F::State; 1] {
        let mut total = self.older.last().cloned().unwrap_or_default();
        self.fold.combine(&mut total, &self.newer_total);
        [total]
    }
}

impl<F: Fold> Accumulator for Frame<F> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.push(state_of_each_row(&self.fold, arguments)?);
        Ok(())
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.push(self.fold.load(columns));
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for _ in 0..arguments[0].len() {
            if self.older.is_empty() {
                self.newer_total = Default::default();
                while let Some(mut row) = self.newer.pop() {
                    if let Some(later) = self.older.last() {
                        self.fold.combine(&mut row, later);
                    }
                    self.older.push(row);
                }
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.fold.finish(&self.total())?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        scalars(&self.fold.save(&self.total()))
    }

    fn size(&self) -> usize {
        (self.older.capacity() + self.newer.capacity()) * size_of::<F::State>()
    }
}
