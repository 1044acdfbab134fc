//! `sessionize`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::buffer::BooleanBuffer;
use datafusion_common::Result;

use super::span;
use crate::{Number, Running, Signature};

pub(crate) struct Sessions {
    max_pause: u64,
    /// Of the open partition's last row that has a time: its session, or 0, and that time.
    latest: (i64, i64),
}

impl Sessions {
    pub fn new(signature: &Signature) -> Self {
        let max_pause = span(signature, &signature.parameters[1]).cast_unsigned();
        Self { max_pause, latest: (0, 0) }
    }
}

impl Running for Sessions {
    fn advance(
        &mut self,
        arguments: &[ArrayRef],
        restarts: &BooleanBuffer,
        _: Option<&[u32]>,
    ) -> Result<ArrayRef> {
        let (times, nulls) = (i64::values(&arguments[1]), arguments[1].nulls());
        let (session, last_time) = &mut self.latest;
        let sessions = times.iter().zip(restarts).enumerate().map(|(row, (&time, restarts))| {
            *session *= i64::from(!restarts);
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                *session +=
                    i64::from((*session == 0) | (time.abs_diff(*last_time) > self.max_pause));
                *last_time = time;
            }
            *session
        });
        Ok(Arc::new(Int64Array::new(sessions.collect(), nulls.cloned())))
    }
}
