//! Finds the rows whose keys differ from those of the row before.

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use datafusion_common::Result;
use nyala_expr::Evaluator;
use nyala_functions::test_pairs;

use crate::key_words::words;

pub(crate) struct Changes {
    keys: Vec<Evaluator>,
    /// Of the last row seen.
    previous: Vec<ArrayRef>,
}

impl Changes {
    pub fn new(keys: Vec<Evaluator>) -> Self {
        Self { keys, previous: Vec::new() }
    }

    /// The first row of all is no change.
    pub fn of(&mut self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let rows = batch.num_rows();
        let (mut first, mut later) = (false, BooleanBuffer::new_unset(rows - 1));
        for (index, key) in self.keys.iter().enumerate() {
            let keys = key.evaluate(batch)?.into_array(rows)?;
            if self.previous.len() == index {
                self.previous.push(keys.slice(0, 1));
            }
            let previous = std::mem::replace(&mut self.previous[index], keys.slice(rows - 1, 1));
            first |= differing(&previous, &keys.slice(0, 1))?.value(0);
            later = &later | &differing(&keys.slice(0, rows - 1), &keys.slice(1, rows - 1))?;
        }
        let mut changes = BooleanBufferBuilder::new(rows);
        changes.append(first);
        changes.append_buffer(&later);
        Ok(changes.finish())
    }
}

/// Arrow's own comparison is several times slower for integers, and for strings that fit their views.
fn differing(a: &ArrayRef, b: &ArrayRef) -> Result<BooleanBuffer> {
    let has_nulls = a.null_count() + b.null_count() > 0;
    Ok(match a.as_binary_view_opt().zip(b.as_binary_view_opt()) {
        Some((a, b))
            if !has_nulls && a.data_buffers().is_empty() && b.data_buffers().is_empty() =>
        {
            test_pairs(a.views(), b.views(), |a, b| a != b)
        }
        None if !has_nulls && a.data_type().is_integer() => {
            test_pairs(&words(a), &words(b), |a, b| a != b)
        }
        _ => distinct(a, b)?.into_parts().0,
    })
}
