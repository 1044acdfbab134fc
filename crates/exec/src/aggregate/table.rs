//! Groups, and the state of each aggregate function for them.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::Result;
use datafusion_expr::{EmitTo, GroupsAccumulator};
use nyala_expr::{Column, Evaluator, Expr, schema_of};
use nyala_functions::{Context, Signature, grouped_accumulator};

use super::AggregateSpec;
use crate::groups::Groups;
use crate::operator::new_batch;

/// An aggregation with its expressions compiled. It handles batches of three forms, each of which
/// starts with the keys: inputs, states and results.
pub(super) struct Layout {
    /// The keys, then each distinct argument.
    inputs: Vec<Evaluator>,
    key_count: usize,
    /// Each with the places of its arguments among the inputs.
    pub calls: Vec<(Signature, Vec<usize>)>,
    pub input_schema: SchemaRef,
    pub result_schema: SchemaRef,
}

impl Layout {
    pub fn new(spec: &AggregateSpec, context: &Context) -> Result<Self> {
        let mut exprs: Vec<Expr> = spec.keys.iter().map(Column::expr).collect();
        let mut place_of = |arg: &Expr| {
            exprs.iter().position(|known| known == arg && !arg.is_volatile()).unwrap_or_else(|| {
                exprs.push(arg.clone());
                exprs.len() - 1
            })
        };
        let calls = (spec.calls.iter())
            .map(|(_, function, args)| (function.clone(), args.iter().map(&mut place_of).collect()))
            .collect();
        let ids: Vec<_> = spec.input_columns.iter().map(|column| column.id).collect();
        let outputs = spec.calls.iter().map(|(output, ..)| output);
        Ok(Self {
            inputs: exprs
                .iter()
                .map(|e| Evaluator::new(e, &ids, context))
                .collect::<Result<_, _>>()?,
            key_count: spec.keys.len(),
            calls,
            input_schema: unnamed(exprs.iter().map(|expr| expr.ty.to_arrow())),
            result_schema: schema_of(&Vec::from_iter(spec.keys.iter().chain(outputs).cloned())),
        })
    }

    pub fn key_count(&self) -> usize {
        self.key_count
    }

    pub fn inputs_of(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let columns = self.inputs.iter().map(|input| input.evaluate(batch)?.into_array(rows));
        new_batch(&self.input_schema, columns.collect::<Result<_, _>>()?, rows)
    }
}

pub(super) fn unnamed(types: impl Iterator<Item = DataType>) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(types.map(|ty| Field::new("", ty, true)))))
}

pub(super) struct Table {
    pub layout: Arc<Layout>,
    pub groups: Groups,
    /// Each with the number of columns that its state takes.
    accumulators: Vec<(Box<dyn GroupsAccumulator>, usize)>,
    /// The group of each row of the last batch.
    pub numbers: Vec<usize>,
}

impl Table {
    pub fn new(layout: &Arc<Layout>, expected_rows: usize) -> Result<Self> {
        let keys = &layout.input_schema.fields()[..layout.key_count];
        let accumulators = layout.calls.iter().map(|(function, _)| grouped_accumulator(function));
        Ok(Self {
            layout: Arc::clone(layout),
            groups: Groups::new(keys.iter().map(|key| key.data_type().clone()), expected_rows),
            accumulators: accumulators.collect::<Result<_, _>>()?,
            numbers: Vec::new(),
        })
    }

    pub fn size_bytes(&self) -> usize {
        let states = self.accumulators.iter().map(|(accumulator, _)| accumulator.size());
        self.groups.size_bytes() + states.sum::<usize>()
    }

    pub fn add(&mut self, batch: &RecordBatch, are_states: bool) -> Result<()> {
        if are_states { self.add_states(batch) } else { self.add_inputs(batch) }
    }

    pub fn add_inputs(&mut self, inputs: &RecordBatch) -> Result<()> {
        let count = self.find_groups(inputs);
        for ((accumulator, _), (_, places)) in self.accumulators.iter_mut().zip(&self.layout.calls)
        {
            accumulator.update_batch(&arguments(inputs, places), &self.numbers, None, count)?;
        }
        Ok(())
    }

    fn add_states(&mut self, states: &RecordBatch) -> Result<()> {
        let count = self.find_groups(states);
        let mut columns = &states.columns()[self.layout.key_count..];
        for (accumulator, width) in &mut self.accumulators {
            accumulator.merge_batch(&columns[..*width], &self.numbers, count)?;
            columns = &columns[*width..];
        }
        Ok(())
    }

    fn find_groups(&mut self, batch: &RecordBatch) -> usize {
        let keys = &batch.columns()[..self.layout.key_count];
        self.groups.find_or_add(keys, batch.num_rows(), &mut self.numbers);
        self.groups.count()
    }

    /// Leaves the table empty.
    pub fn take_states(&mut self) -> Result<RecordBatch> {
        let (rows, mut columns) = (self.groups.count(), self.groups.take_keys());
        for (accumulator, _) in &mut self.accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        new_batch(&unnamed(columns.iter().map(|column| column.data_type().clone())), columns, rows)
    }

    pub fn into_results(mut self) -> Result<RecordBatch> {
        let (rows, mut columns) = (self.groups.count(), self.groups.take_keys());
        if rows == 0 {
            return Ok(RecordBatch::new_empty(Arc::clone(&self.layout.result_schema)));
        }
        for (mut accumulator, _) in self.accumulators {
            columns.push(accumulator.evaluate(EmitTo::All)?);
        }
        new_batch(&self.layout.result_schema, columns, rows)
    }
}

pub(super) fn arguments(inputs: &RecordBatch, places: &[usize]) -> Vec<ArrayRef> {
    let mut args: Vec<_> = places.iter().map(|&at| Arc::clone(inputs.column(at))).collect();
    args.extend(args.is_empty().then(|| never_null(inputs.num_rows())));
    args
}

/// The argument of `count(*)`.
pub(crate) fn never_null(rows: usize) -> ArrayRef {
    Arc::new(BooleanArray::new(BooleanBuffer::new_set(rows), None))
}
