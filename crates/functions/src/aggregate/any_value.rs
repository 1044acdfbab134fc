//! `any_value` and `aggif`: the first value of a group that is not NULL, for every type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array, new_null_array};
use arrow::compute::{interleave, nullif, take};
use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::Aggregate;
use super::fold::refuse_filter;
use super::udf::Accumulators;
use crate::Signature;

/// The place of a group that has no value yet: the first chunk is one NULL.
const NOWHERE: (usize, usize) = (0, 0);

pub fn any_value(signature: &Signature) -> Aggregate {
    Arc::new(AnyValue(signature.returns.to_arrow()))
}

/// The last argument, made NULL where a condition before it is not TRUE.
fn candidates(arguments: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
    let [condition, values] = arguments else { return Ok([Arc::clone(&arguments[0])]) };
    let condition = condition.as_boolean();
    let holds = condition
        .nulls()
        .map_or_else(|| condition.values().clone(), |nulls| condition.values() & nulls.inner());
    Ok([nullif(values, &BooleanArray::new(!&holds, None))?])
}

#[derive(Debug)]
struct AnyValue(DataType);

impl Accumulators for AnyValue {
    fn state_types(&self) -> Vec<DataType> {
        vec![self.0.clone()]
    }

    fn grouped(&self) -> Box<dyn GroupsAccumulator> {
        let chunks = vec![new_null_array(&self.0, 1)];
        Box::new(Grouped { chunks, places: Vec::new(), chunk_bytes: 0 })
    }

    fn ungrouped(&self) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Ungrouped(ScalarValue::try_from(&self.0)?)))
    }

    fn sliding(&self) -> Option<Box<dyn Accumulator>> {
        None
    }
}

struct Grouped {
    /// From each batch, the values that were the first of their groups.
    chunks: Vec<ArrayRef>,
    /// The chunk and row of each group's value.
    places: Vec<(usize, usize)>,
    chunk_bytes: usize,
}

impl Grouped {
    fn push_chunk(&mut self, chunk: ArrayRef) {
        // Views would keep all the strings of their batch alive.
        let chunk = chunk.as_binary_view_opt().map_or(chunk.clone(), |views| Arc::new(views.gc()));
        self.chunk_bytes += chunk.get_array_memory_size();
        self.chunks.push(chunk);
    }
}

impl GroupsAccumulator for Grouped {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        refuse_filter(filter)?;
        self.merge_batch(&candidates(arguments)?, groups, group_count)
    }

    fn merge_batch(&mut self, columns: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.places.resize(count, NOWHERE);
        let nulls = columns[0].nulls();
        let mut firsts = Vec::new();
        for (row, group) in groups.iter().enumerate() {
            let place = &mut self.places[*group];
            if *place == NOWHERE && nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                *place = (self.chunks.len(), firsts.len());
                firsts.push(row as u64);
            }
        }
        if !firsts.is_empty() {
            self.push_chunk(take(&columns[0], &UInt64Array::from(firsts), None)?);
        }
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let chunks: Vec<_> = self.chunks.iter().map(AsRef::as_ref).collect();
        let emitted = interleave(&chunks, &emit_to.take_needed(&mut self.places))?;
        let kept = interleave(&chunks, &self.places)?;
        for (row, place) in self.places.iter_mut().enumerate() {
            if *place != NOWHERE {
                *place = (1, row);
            }
        }
        self.chunks.truncate(1);
        self.chunk_bytes = 0;
        self.push_chunk(kept);
        Ok(emitted)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        refuse_filter(filter)?;
        Ok(candidates(arguments)?.into())
    }

    fn size(&self) -> usize {
        self.places.capacity() * size_of_val(&NOWHERE) + self.chunk_bytes
    }
}

#[derive(Debug)]
struct Ungrouped(ScalarValue);

impl Accumulator for Ungrouped {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let [values] = &candidates(arguments)?;
        if self.0.is_null()
            && let Some(row) = (0..values.len()).find(|row| values.is_valid(*row))
        {
            self.0 = ScalarValue::try_from_array(values, row)?;
        }
        Ok(())
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.update_batch(columns)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.clone())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0.clone()])
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
