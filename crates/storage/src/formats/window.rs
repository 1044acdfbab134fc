//! What a scan asks of a format, and what it gets: some rows of one column.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};

use arrow::compute::FilterPredicate;
use arrow::datatypes::UInt32Type;
use arrow::error::ArrowError;
use nyala_functions::gather;

/// Consecutive rows of a scan range. Each window starts at or after the end of the one before.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a> {
    pub start: usize,
    pub len: usize,
    /// The rows wanted, ascending and counted from `start`; `None` for all. Never empty.
    pub selected: Option<&'a [u32]>,
}

impl Window<'_> {
    pub fn selected_count(&self) -> usize {
        self.selected.map_or(self.len, <[u32]>::len)
    }

    /// The `index`th row that is wanted, counted from `start`.
    #[inline]
    pub fn row(&self, index: usize) -> usize {
        self.selected.map_or(index, |selected| selected[index] as usize)
    }

    /// The rows wanted, as runs of neighbours counted from the start of the scan range.
    pub fn runs(&self) -> Vec<Range<usize>> {
        let run = |first: usize, len| self.start + first..self.start + first + len;
        let Some(selected) = self.selected else { return vec![run(0, self.len)] };
        let neighbours = selected.chunk_by(|row, next| row + 1 == *next);
        neighbours.map(|rows| run(rows[0] as usize, rows.len())).collect()
    }
}

/// The selected rows of one column, in the table's type.
#[derive(Clone)]
pub(crate) enum Decoded {
    Plain(ArrayRef),
    /// Not yet looked up, so that a filter can judge each distinct value once.
    Keyed {
        dictionary: ArrayRef,
        keys: UInt32Array,
    },
}

impl Decoded {
    /// `rows` copies of the one value in `value`.
    pub fn constant(value: &ArrayRef, rows: usize) -> Self {
        Self::Keyed { dictionary: value.clone(), keys: UInt32Array::from_value(0, rows) }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Plain(array) => array.len(),
            Self::Keyed { keys, .. } => keys.len(),
        }
    }

    /// The values, which are looked up at most once.
    pub fn array(&mut self) -> Result<ArrayRef, ArrowError> {
        let array = match self {
            Self::Plain(array) => return Ok(array.clone()),
            Self::Keyed { dictionary, keys } => gather(dictionary, keys)?,
        };
        *self = Self::Plain(array.clone());
        Ok(array)
    }

    /// Brings a dictionary back into the cache in order, which is quicker than its keys would.
    pub fn warm_up(&self) {
        const LINE_BYTES: usize = 64;
        if let Self::Keyed { dictionary, keys } = self
            && let Some(values) = dictionary.to_data().buffers().first()
            && values.len() / LINE_BYTES <= keys.len()
        {
            std::hint::black_box(values.iter().step_by(LINE_BYTES).fold(0, |all, byte| all ^ byte));
        }
    }

    /// Quicker than [`Self::keep`] for long runs of rows.
    pub fn keep_runs(&mut self, rows: &FilterPredicate) -> Result<(), ArrowError> {
        match self {
            Self::Plain(array) => *array = rows.filter(array)?,
            Self::Keyed { keys, .. } => {
                *keys = rows.filter(keys)?.as_primitive::<UInt32Type>().clone()
            }
        }
        Ok(())
    }

    pub fn keep(&mut self, rows: &UInt32Array) -> Result<(), ArrowError> {
        match self {
            Self::Plain(array) => *array = gather(array, rows)?,
            Self::Keyed { keys, .. } => {
                *keys = gather(keys, rows)?.as_primitive::<UInt32Type>().clone();
            }
        }
        Ok(())
    }
}
