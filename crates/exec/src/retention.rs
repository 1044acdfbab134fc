//! Keeps arrays for long without pinning, or being charged for, memory that they do not use.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, RecordBatch, UInt32Array, make_array,
};
use arrow::compute::take;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryLimit, MemoryReservation};

use crate::operator::new_batch;
use crate::scratch::may_spill;

/// String buffers up to this size are cheaper to share than to copy from.
const SMALL_BUFFER_BYTES: usize = 32 << 10;

/// Copies strings out of buffers that hold mostly other strings, as they do after a filter.
pub(crate) fn compact(array: ArrayRef) -> ArrayRef {
    copy_strings(array, &|strings| {
        let held = buffer_bytes(strings);
        held > SMALL_BUFFER_BYTES && held > 2 * strings.total_buffer_bytes_used()
    })
}

/// The array with no bytes of other rows in it, which a file would take too.
pub fn unshared(array: &ArrayRef) -> Result<ArrayRef> {
    // A slice of a collection still has the items of all the rows.
    let own = match array.data_type().is_nested() {
        true => take(array, &UInt32Array::from_iter_values(0..array.len() as u32), None)?,
        false => Arc::clone(array),
    };
    Ok(copy_strings(own, &|_| true))
}

/// At any depth.
fn copy_strings(array: ArrayRef, is_chosen: &dyn Fn(&BinaryViewArray) -> bool) -> ArrayRef {
    if array.data_type().is_nested() {
        let data = array.to_data();
        let children = data
            .child_data()
            .iter()
            .map(|child| copy_strings(make_array(child.clone()), is_chosen).to_data());
        let children = children.collect();
        return make_array(
            data.into_builder().child_data(children).build().expect("the children keep their rows"),
        );
    }
    match array.as_binary_view_opt().filter(|strings| is_chosen(strings)) {
        Some(strings) => Arc::new(strings.gc()),
        None => array,
    }
}

/// The most that the query may hold, given what other queries hold now.
pub fn budget_bytes(task: &TaskContext) -> usize {
    match task.memory_pool().memory_limit() {
        MemoryLimit::Finite(bytes) => bytes,
        MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
    }
}

/// What the query could reserve now.
pub(crate) fn free_bytes(task: &TaskContext) -> usize {
    budget_bytes(task).saturating_sub(task.memory_pool().reserved())
}

/// For an operator that can spill, but that nothing can force to: whether one of its `streams` may
/// go on to hold `bytes`. All of them together leave as much free as they take, for scans and
/// joins, and for their own last phase.
pub(crate) fn try_hold(
    memory: &MemoryReservation,
    bytes: usize,
    streams: usize,
    task: &TaskContext,
) -> bool {
    let others = task.memory_pool().reserved().saturating_sub(memory.size());
    let is_fair = bytes.saturating_mul(streams + 1) <= budget_bytes(task).saturating_sub(others);
    (is_fair || bytes <= memory.size() || !may_spill(task)) && memory.try_resize(bytes).is_ok()
}

pub(crate) fn compact_batch(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, columns, rows) = batch.into_parts();
    new_batch(&schema, columns.into_iter().map(compact).collect(), rows)
}

pub(crate) fn batch_bytes(batch: &RecordBatch) -> Result<usize> {
    batch.columns().iter().map(|column| size_bytes(column)).sum()
}

/// The size of an array's own rows. Slices of one array, such as an aggregation emits, add up to
/// the size of the whole, as do batches that share a small dictionary.
pub(crate) fn size_bytes(array: &dyn Array) -> Result<usize> {
    Ok(match array.as_binary_view_opt() {
        Some(strings) => {
            let used = 2 * strings.total_buffer_bytes_used();
            size_of_val(strings.views().as_ref()) + buffer_bytes(strings).min(used)
        }
        None => {
            let data = array.to_data();
            data.get_slice_memory_size()? + inner_string_bytes(&data)
        }
    })
}

fn inner_string_bytes(data: &ArrayData) -> usize {
    let of_child = |child: &ArrayData| match make_array(child.clone()).as_binary_view_opt() {
        Some(strings) => buffer_bytes(strings).min(strings.total_buffer_bytes_used()),
        None => inner_string_bytes(child),
    };
    data.child_data().iter().map(of_child).sum()
}

fn buffer_bytes(strings: &BinaryViewArray) -> usize {
    strings.data_buffers().iter().map(|buffer| buffer.len()).sum()
}

#[cfg(test)]
mod tests {
    use arrow::array::{BinaryViewBuilder, ListBuilder};

    use super::*;

    #[test]
    fn a_slice_of_collections_is_written_with_only_its_own_strings() {
        let mut lists = ListBuilder::new(BinaryViewBuilder::new());
        (0..10_000).for_each(|n| lists.append_value([Some(format!("{n:020}")), None]));
        let slice: ArrayRef = Arc::new(lists.finish().slice(5, 2));
        let own = unshared(&slice).unwrap();
        assert_eq!(&own, &slice);
        assert_eq!(buffer_bytes(own.as_list::<i32>().values().as_binary_view()), 40);
        assert!((104..200).contains(&size_bytes(&own).unwrap()));
    }

    #[test]
    fn a_few_strings_do_not_pin_the_rest() {
        let all = BinaryViewArray::from_iter_values((0..10_000).map(|n| format!("{n:020}")));
        let few = compact(Arc::new(all.slice(5, 2)));
        assert_eq!(few.as_binary_view(), &all.slice(5, 2));
        assert_eq!(buffer_bytes(few.as_binary_view()), 40);
        assert_eq!(size_bytes(&few).unwrap(), 2 * 16 + 40);
    }
}
