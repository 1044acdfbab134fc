//! `lag`, a batch at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use datafusion_common::Result;

use crate::{Number, Running, gather};

#[derive(Default)]
pub(super) struct Lag {
    /// The last values of earlier batches.
    tail: Option<ArrayRef>,
    /// Of the open partition.
    rows_seen: usize,
}

impl Running for Lag {
    fn advance(
        &mut self,
        arguments: &[ArrayRef],
        restarts: &BooleanBuffer,
        _: Option<&[u32]>,
    ) -> Result<ArrayRef> {
        let values = &arguments[0];
        let offset = arguments.get(1).map_or(1, |offsets| i64::values(offsets)[0] as usize);
        let default = arguments.get(2).map(|defaults| defaults.slice(0, 1));
        let default = default.unwrap_or_else(|| new_null_array(values.data_type(), 1));
        let tail = self.tail.take().unwrap_or_else(|| default.slice(0, 0));
        let candidates = concat(&[&default, &tail, values])?;
        let picks = restarts.iter().zip(1 + tail.len()..).map(|(restarts, place)| {
            self.rows_seen = if restarts { 1 } else { self.rows_seen + 1 };
            if self.rows_seen > offset { (place - offset) as u32 } else { 0 }
        });
        let shifted = gather(&candidates, &Vec::from_iter(picks).into())?;
        let kept = offset.min(candidates.len() - 1);
        let tail = candidates.slice(candidates.len() - kept, kept);
        // Or else it would come to hold the strings of every batch.
        self.tail = Some(tail.as_binary_view_opt().map_or(tail.clone(), |it| Arc::new(it.gc())));
        Ok(shifted)
    }
}
