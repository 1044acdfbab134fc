//! Turns what a filter leaves into well-filled batches that pin little more than they use.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch, StructArray};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use datafusion_common::Result;

use crate::operator::new_batch;

/// Strings are copied out of their page or dictionary if they use less than one part in so many.
const MAX_WASTE_FACTOR: usize = 4;
/// Rows stop waiting for company at this size. Long lists reach it, and so can a few short strings:
/// Arrow starts a new buffer of up to 1 MB whenever it goes from sharing strings to copying them.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// A string's view or a wide decimal, and its mark of NULL.
const MAX_SLOT_BYTES: usize = 17;

pub struct Coalescer {
    waiting: BatchCoalescer,
    ready: VecDeque<RecordBatch>,
    /// A batch with more rows than this is passed on as it is.
    max_copied_rows: usize,
    /// `None` if no column varies in width.
    max_waiting_bytes: Option<usize>,
}

impl Coalescer {
    pub fn new(schema: SchemaRef, batch_rows: usize, max_copied_rows: usize) -> Self {
        let has_variable_width =
            !schema.fields().iter().all(|field| field.data_type().is_primitive());
        // Arrow makes room for a whole batch with its first row.
        let reserved_bytes = schema.fields().len() * batch_rows * MAX_SLOT_BYTES;
        let max_waiting_bytes = has_variable_width.then_some(reserved_bytes + MAX_WAITING_BYTES);
        let waiting = BatchCoalescer::new(schema, batch_rows);
        Self { waiting, ready: VecDeque::new(), max_copied_rows, max_waiting_bytes }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let is_large = |rows| rows > self.max_copied_rows;
        let waiting_rows = self.waiting.get_buffered_rows();
        if is_large(batch.num_rows()) && (waiting_rows == 0 || is_large(waiting_rows)) {
            self.flush()?;
            self.ready.push_back(batch);
            return Ok(());
        }
        self.waiting.push_batch(batch)?;
        self.take_completed()?;
        if self.max_waiting_bytes.is_some_and(|most| self.waiting.size() > most) {
            self.flush()?;
        }
        Ok(())
    }

    /// Makes the rows that were waiting for company ready.
    pub fn flush(&mut self) -> Result<()> {
        self.waiting.finish_buffered_batch()?;
        self.take_completed()
    }

    fn take_completed(&mut self) -> Result<()> {
        while let Some(batch) = self.waiting.next_completed_batch() {
            self.ready.push_back(without_waste(batch)?);
        }
        Ok(())
    }

    pub fn next_batch(&mut self) -> Option<RecordBatch> {
        self.ready.pop_front()
    }

    pub fn size_bytes(&self) -> usize {
        self.waiting.size()
            + self.ready.iter().map(RecordBatch::get_array_memory_size).sum::<usize>()
    }
}

/// The batch with its strings copied out of buffers that it makes little use of.
pub fn without_waste(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, arrays, rows) = batch.into_parts();
    new_batch(&schema, arrays.into_iter().map(compact_strings).collect(), rows)
}

fn compact_strings(array: ArrayRef) -> ArrayRef {
    if let Some(list) = array.as_list_opt::<i32>() {
        let (field, offsets, items, nulls) = list.clone().into_parts();
        return Arc::new(ListArray::new(field, offsets, compact_strings(items), nulls));
    }
    if let Some(group) = array.as_struct_opt().filter(|group| group.num_columns() > 0) {
        let (fields, members, nulls) = group.clone().into_parts();
        let members = members.into_iter().map(compact_strings).collect();
        return Arc::new(StructArray::new(fields, members, nulls));
    }
    let Some(strings) = array.as_binary_view_opt() else { return array };
    let held: usize = strings.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
    let view_bytes = strings.views().inner().len();
    if held > view_bytes && held > strings.total_buffer_bytes_used() * MAX_WASTE_FACTOR {
        return Arc::new(strings.gc());
    }
    array
}

#[cfg(test)]
mod tests {
    use arrow::array::BinaryViewArray;

    use super::*;

    #[test]
    fn wide_rows_still_wait_for_company() {
        let word: ArrayRef = Arc::new(BinaryViewArray::from_iter_values(["a"]));
        let row = RecordBatch::try_from_iter((0..100).map(|n| (n.to_string(), Arc::clone(&word))))
            .unwrap();
        let mut coalescer = Coalescer::new(row.schema(), 8192, 2048);
        (0..10).for_each(|_| coalescer.push(row.clone()).unwrap());
        coalescer.flush().unwrap();
        assert_eq!(coalescer.next_batch().unwrap().num_rows(), 10);
    }

    #[test]
    fn a_trickle_of_strings_from_a_small_dictionary_takes_little_memory() {
        let words = BinaryViewArray::from_iter_values(["a string that is not short"; 4]);
        let (_, buffers, _) = words.clone().into_parts();
        let exact: Vec<_> = buffers.iter().map(|buffer| buffer.to_vec().into()).collect();
        let words: ArrayRef = Arc::new(BinaryViewArray::new(words.views().clone(), exact, None));
        let batch = RecordBatch::try_from_iter([("word", words)]).unwrap();
        let mut coalescer = Coalescer::new(batch.schema(), 8192, 2048);
        for rows in [1, 4].repeat(200) {
            coalescer.push(batch.slice(0, rows)).unwrap();
        }
        coalescer.flush().unwrap();
        assert!(coalescer.size_bytes() < 1 << 20, "{}", coalescer.size_bytes());
        let batches = std::iter::from_fn(|| coalescer.next_batch());
        assert_eq!(batches.map(|batch| batch.num_rows()).sum::<usize>(), 1000);
    }
}
