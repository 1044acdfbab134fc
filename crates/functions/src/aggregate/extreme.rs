//! `min` and `max`.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use datafusion_common::Result;

use super::Aggregate;
use super::fold::{Fold, Target};
use crate::{Number, Signature};

pub fn extreme<const GREATEST: bool>(signature: &Signature) -> Aggregate {
    match signature.returns.to_arrow() {
        DataType::BinaryView => OfStrings::<GREATEST>.into_aggregate(),
        ty if ty.is_floating() => OfNumbers::<f64, GREATEST>(ty, PhantomData).into_aggregate(),
        ty @ DataType::Decimal128(..) => {
            OfNumbers::<i128, GREATEST>(ty, PhantomData).into_aggregate()
        }
        ty => OfNumbers::<i64, GREATEST>(ty, PhantomData).into_aggregate(),
    }
}

/// One NaN makes the result NaN, as in Impala. A BOOLEAN is taken as 0 or 1.
#[derive(Clone, Debug)]
struct OfNumbers<N, const GREATEST: bool>(DataType, PhantomData<N>);

fn numbers<N: Number>(array: &ArrayRef) -> ScalarBuffer<N> {
    match array.as_boolean_opt() {
        Some(truths) => truths.values().iter().map(|truth| N::usize_as(truth.into())).collect(),
        None => N::values(array),
    }
}

impl<N: Number, const GREATEST: bool> Fold for OfNumbers<N, GREATEST> {
    type State = Option<N>;

    fn update(&self, target: Target<Self::State>, arguments: &[ArrayRef]) -> Result<()> {
        let values = numbers::<N>(&arguments[0]);
        target.add(self, values.iter(), arguments[0].nulls(), |best, value| {
            self.combine(best, &Some(*value));
        });
        Ok(())
    }

    #[inline]
    fn combine(&self, best: &mut Self::State, later: &Self::State) {
        let Some(value) = *later else { return };
        let old = best.unwrap_or(value);
        let is_nan = value.partial_cmp(&value).is_none();
        let beats = if GREATEST { value > old } else { value < old };
        *best = Some(if beats || is_nan { value } else { old });
    }

    fn save(&self, states: &[Self::State]) -> Vec<ArrayRef> {
        let valid = BooleanBuffer::collect_bool(states.len(), |group| states[group].is_some());
        let nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
        let values = states.iter().map(|best| best.unwrap_or_default());
        vec![match self.0 {
            DataType::Boolean => Arc::new(BooleanArray::new(
                values.map(|value| value != N::default()).collect(),
                nulls,
            )),
            _ => N::array(values.collect(), nulls, &self.0),
        }]
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<Self::State> {
        let values = numbers::<N>(&columns[0]);
        values
            .iter()
            .enumerate()
            .map(|(row, &value)| columns[0].is_valid(row).then_some(value))
            .collect()
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        Ok(self.save(states).remove(0))
    }
}

#[derive(Clone, Debug)]
struct OfStrings<const GREATEST: bool>;

impl<const GREATEST: bool> OfStrings<GREATEST> {
    #[inline]
    fn offer(best: &mut Option<Vec<u8>>, value: &[u8]) {
        match best {
            Some(old) if value.cmp(old).is_gt() != GREATEST => {}
            Some(old) => value.clone_into(old),
            None => *best = Some(value.to_vec()),
        }
    }
}

impl<const GREATEST: bool> Fold for OfStrings<GREATEST> {
    type State = Option<Vec<u8>>;

    fn update(&self, target: Target<Self::State>, arguments: &[ArrayRef]) -> Result<()> {
        let values = arguments[0].as_binary_view().bytes_iter();
        target.add(self, values, arguments[0].nulls(), Self::offer);
        Ok(())
    }

    fn combine(&self, best: &mut Self::State, later: &Self::State) {
        later.iter().for_each(|value| Self::offer(best, value));
    }

    fn save(&self, states: &[Self::State]) -> Vec<ArrayRef> {
        vec![Arc::new(BinaryViewArray::from_iter(states.iter().map(Option::as_deref)))]
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<Self::State> {
        columns[0].as_binary_view().iter().map(|value| value.map(Vec::from)).collect()
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        Ok(self.save(states).remove(0))
    }

    fn heap_bytes(best: &Self::State) -> usize {
        best.as_ref().map_or(0, Vec::capacity)
    }
}
