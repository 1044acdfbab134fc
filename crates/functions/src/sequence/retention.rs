//! `retention`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, ListArray};
use arrow::datatypes::Int8Type;
use datafusion_common::Result;

use crate::Number;
use crate::aggregate::{Fold, Target};

#[derive(Clone, Debug)]
pub(super) struct Retention {
    pub steps: usize,
}

impl Fold for Retention {
    /// A bit for each condition that some row has met.
    type State = i64;

    fn update(&self, target: Target<i64>, arguments: &[ArrayRef]) -> Result<()> {
        let masks = i64::values(&arguments[0]);
        target.add(self, masks.iter(), arguments[0].nulls(), |met, mask| *met |= mask);
        Ok(())
    }

    fn combine(&self, met: &mut i64, later: &i64) {
        *met |= later;
    }

    fn save(&self, states: &[i64]) -> Vec<ArrayRef> {
        vec![Arc::new(Int64Array::from(states.to_vec()))]
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<i64> {
        i64::values(&columns[0]).to_vec()
    }

    fn finish(&self, states: &[i64]) -> Result<ArrayRef> {
        let flags =
            |&met: &i64| Some((0..self.steps).map(move |step| Some((met >> step & met & 1) as i8)));
        Ok(Arc::new(ListArray::from_iter_primitive::<Int8Type, _, _>(states.iter().map(flags))))
    }
}
