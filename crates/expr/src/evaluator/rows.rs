//! The rows of a batch that a node is to compute.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use foldhash::HashMap;
use nyala_functions::{Error, Result};

use super::node::Node;

/// What it takes to pick out a row and put its answer back, in the units of [`Node::cost`].
const PICKING_COST: usize = 20;

pub(super) struct Rows<'a> {
    columns: &'a [ArrayRef],
    /// Positions in the batch, unless these are all of its rows.
    picked: Option<UInt32Array>,
    /// The picked rows of the columns that have been read so far.
    gathered: RefCell<HashMap<usize, ArrayRef>>,
    /// The value of the nearest `Op::Hold`, and the places of these rows in it unless they are all.
    held: Option<(ArrayRef, Option<UInt32Array>)>,
    count: usize,
}

impl<'a> Rows<'a> {
    pub fn all(columns: &'a [ArrayRef], count: usize) -> Self {
        Self { columns, picked: None, gathered: RefCell::default(), held: None, count }
    }

    pub fn holding(&self, value: ArrayRef) -> Self {
        let (picked, held) = (self.picked.clone(), Some((value, None)));
        Self { picked, held, ..Self::all(self.columns, self.count) }
    }

    pub fn held(&self) -> Result<ArrayRef> {
        match &self.held {
            Some((value, None)) => Ok(Arc::clone(value)),
            Some((value, Some(picked))) => Ok(take(value, picked, None)?),
            None => Err(Error::Evaluation("Internal error: no value is held".to_owned())),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn column(&self, index: usize) -> Result<ArrayRef> {
        let Some(picked) = &self.picked else { return Ok(Arc::clone(&self.columns[index])) };
        if let Some(array) = self.gathered.borrow().get(&index) {
            return Ok(Arc::clone(array));
        }
        let array = take(&self.columns[index], picked, None)?;
        self.gathered.borrow_mut().insert(index, Arc::clone(&array));
        Ok(array)
    }

    /// Only the `needed` rows, if `node` must not see the others or if work of this `cost` is then
    /// done sooner.
    pub fn narrow(&self, needed: &BooleanBuffer, node: &Node, cost: usize) -> Option<Self> {
        let count = needed.count_set_bits();
        let spared = self.count - count;
        if spared == 0 || !(node.is_sensitive || spared * cost > count * PICKING_COST) {
            return None;
        }
        let pick = |earlier: &Option<UInt32Array>| {
            let mut positions = Vec::with_capacity(count);
            match earlier {
                Some(picked) => positions.extend(needed.set_indices().map(|row| picked.value(row))),
                None => positions.extend(needed.set_indices_u32()),
            }
            Some(positions.into())
        };
        let held = self.held.as_ref().map(|(value, picked)| (Arc::clone(value), pick(picked)));
        Some(Self { picked: pick(&self.picked), held, ..Self::all(self.columns, count) })
    }
}

/// The rows that a list of terms, taken in order, has not yet decided.
pub(super) struct Undecided<'a> {
    outer: &'a Rows<'a>,
    /// Fewer rows, once that has been worth it, and which of the outer ones they are.
    narrowed: Option<(Rows<'a>, BooleanBuffer)>,
    /// Over the rows that [`Self::rows_for`] last gave.
    open: BooleanBuffer,
    /// Of the terms still to come.
    cost: usize,
}

impl<'a> Undecided<'a> {
    pub fn new<'n>(outer: &'a Rows<'a>, terms: impl IntoIterator<Item = &'n Node>) -> Self {
        let cost = terms.into_iter().map(|term| term.cost).sum();
        Self { outer, narrowed: None, open: BooleanBuffer::new_set(outer.count), cost }
    }

    /// The rows on which to compute the next term, or `None` if all are decided.
    pub fn rows_for(&mut self, term: &Node) -> Option<&Rows<'a>> {
        if !self.open.has_true() {
            return None;
        }
        if let Some(fewer) = self.current().narrow(&self.open, term, self.cost) {
            let among_outer = self.remaining();
            self.open = BooleanBuffer::new_set(fewer.count);
            self.narrowed = Some((fewer, among_outer));
        }
        self.cost -= term.cost;
        Some(self.current())
    }

    /// Decides all rows but these.
    pub fn keep(&mut self, rows: &BooleanBuffer) {
        self.open &= rows;
    }

    /// Decides these rows, and gives those of them that were still open.
    pub fn decide(&mut self, rows: &BooleanBuffer) -> BooleanBuffer {
        let decided = &self.open & rows;
        self.open ^= &decided;
        decided
    }

    /// The outer rows that are not decided.
    pub fn remaining(&self) -> BooleanBuffer {
        self.widen(&self.open)
    }

    /// Turns bits for the current rows into bits for the outer ones.
    pub fn widen(&self, bits: &BooleanBuffer) -> BooleanBuffer {
        match &self.narrowed {
            Some((_, among_outer)) => spread(bits, among_outer),
            None => bits.clone(),
        }
    }

    fn current(&self) -> &Rows<'a> {
        self.narrowed.as_ref().map_or(self.outer, |(rows, _)| rows)
    }
}

/// Puts `bits`, in order, at the positions that are set in `places`.
pub(super) fn spread(bits: &BooleanBuffer, places: &BooleanBuffer) -> BooleanBuffer {
    let mut spread = BooleanBufferBuilder::new(places.len());
    spread.append_n(places.len(), false);
    let bytes = spread.as_slice_mut();
    for (place, bit) in places.set_indices().zip(bits) {
        bytes[place / 8] |= u8::from(bit) << (place % 8);
    }
    spread.finish()
}
