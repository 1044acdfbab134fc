//! `first_value` and `last_value` of a frame that starts with its partition, which need to
//! remember only one value.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use datafusion_common::{Result, ScalarValue};
use nyala_functions::Running;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameEnd {
    pub is_last: bool,
    pub ignore_nulls: bool,
}

pub(super) struct RunningEnd {
    pub end: FrameEnd,
    /// The result over the earlier batches, if a row of the open partition has given one. It is a
    /// copy, so that it keeps no batch alive.
    pub carried: Option<ScalarValue>,
}

impl Running for RunningEnd {
    fn advance(
        &mut self,
        arguments: &[ArrayRef],
        restarts: &BooleanBuffer,
        cuts: Option<&[u32]>,
    ) -> Result<ArrayRef> {
        let (values, rows) = (&arguments[0], restarts.len());
        let (candidates, mut chosen) = match &self.carried {
            Some(carried) => (concat(&[values, &carried.to_array()?])?, Some(rows as u32)),
            None => (values.slice(0, rows), None),
        };
        let skipped = values.nulls().filter(|_| self.end.ignore_nulls);
        let mut before_each_row = Vec::with_capacity(rows + 1);
        before_each_row.push(chosen);
        for (row, restarts) in restarts.iter().enumerate() {
            chosen = chosen.filter(|_| !restarts);
            if (self.end.is_last || chosen.is_none())
                && skipped.is_none_or(|nulls| nulls.is_valid(row))
            {
                chosen = Some(row as u32);
            }
            before_each_row.push(chosen);
        }
        self.carried =
            chosen.map(|row| ScalarValue::try_from_array(&candidates, row as usize)).transpose()?;
        let wanted: UInt32Array = match cuts {
            Some(cuts) => cuts.iter().map(|&cut| before_each_row[cut as usize]).collect(),
            None => before_each_row[1..].iter().collect(),
        };
        Ok(take(&candidates, &wanted, None)?)
    }
}
