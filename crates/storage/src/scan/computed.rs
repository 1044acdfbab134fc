//! An expression that a scan gives in place of the columns that it reads.
//!
//! Each largest part of it that reads one column is computed once for each value of that column's
//! dictionary. The strings of the rows themselves are then never looked up.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array,
    new_null_array,
};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use datafusion_common::{Result, internal_datafusion_err};
use nyala_expr::{Column, ColumnId, Evaluator, Expr, schema_of};
use nyala_functions::{Context, gather, test_each};

use super::ScanSpec;
use crate::formats::Decoded;

#[derive(Clone)]
pub(super) struct Computation {
    parts: Vec<Part>,
    /// Of the results of the parts.
    whole: Arc<Program>,
}

struct Program {
    evaluator: Evaluator,
    schema: SchemaRef,
}

#[derive(Clone)]
struct Part {
    slot: usize,
    /// `None` for the column as it is.
    program: Option<Arc<Program>>,
    known: Option<DictionaryResults>,
}

#[derive(Clone)]
struct DictionaryResults {
    dictionary: ArrayRef,
    /// For each value.
    results: ArrayRef,
    /// The same, if all are TRUE or FALSE, in a form that is quicker to pick from.
    truths: Option<Vec<bool>>,
}

impl Program {
    fn new(expr: &Expr, inputs: &[Column], context: &Context) -> Result<Arc<Self>> {
        let layout = Vec::from_iter(inputs.iter().map(|input| input.id));
        Ok(Arc::new(Self {
            evaluator: Evaluator::new(expr, &layout, context)?,
            schema: schema_of(inputs),
        }))
    }

    fn run(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), inputs, &options)?;
        Ok(self.evaluator.evaluate(&batch)?.into_array(rows)?)
    }
}

impl Computation {
    pub fn new(expr: &Expr, spec: &ScanSpec, context: &Context) -> Result<Self> {
        let (mut whole, mut found) = (expr.clone(), Vec::new());
        whole.replace(&mut |node| {
            // A dictionary has values that no row has, or that a filter has rejected.
            (node.columns().len() == 1 && !node.can_fail() && !node.is_volatile()).then(|| {
                found.push(node.clone());
                Expr::column(ColumnId(found.len() as u32 - 1), node.ty.clone())
            })
        });
        let part_of = |expr: &Expr| {
            let slots = spec.slots_of(&expr.columns())?;
            let program = expr
                .as_column()
                .is_none()
                .then(|| Program::new(expr, &spec.columns_at(&slots), context));
            Ok(Part { slot: slots[0], program: program.transpose()?, known: None })
        };
        let results = Vec::from_iter(
            (0..).zip(&found).map(|(id, part)| Column { id: ColumnId(id), ty: part.ty.clone() }),
        );
        Ok(Self {
            parts: found.iter().map(part_of).collect::<Result<_>>()?,
            whole: Program::new(&whole, &results, context)?,
        })
    }

    /// `columns` are by slot, and about `rows_to_come` more will follow from the same dictionaries.
    pub fn apply(
        &mut self,
        columns: &mut [Option<Decoded>],
        rows: usize,
        rows_to_come: usize,
    ) -> Result<ArrayRef> {
        let results = self.parts.iter_mut().map(|part| {
            let column = columns[part.slot].as_mut();
            part.apply(
                column.ok_or_else(|| internal_datafusion_err!("a column was not decoded"))?,
                rows_to_come,
            )
        });
        self.whole.run(results.collect::<Result<_>>()?, rows)
    }
}

impl Part {
    fn apply(&mut self, column: &mut Decoded, rows_to_come: usize) -> Result<ArrayRef> {
        let Some(program) = &self.program else { return Ok(column.clone().array()?) };
        if let Decoded::Keyed { dictionary, keys } = &*column {
            self.known.take_if(|known| !Arc::ptr_eq(&known.dictionary, dictionary));
            if self.known.is_none() && dictionary.len() <= (keys.len() + rows_to_come) / 2 {
                let results = program.run(vec![dictionary.clone()], dictionary.len())?;
                let truths = results.as_boolean_opt().and_then(|truths| truths.iter().collect());
                self.known =
                    Some(DictionaryResults { dictionary: dictionary.clone(), results, truths });
            }
            if let Some(known) = &self.known {
                return known.look_up(keys, program);
            }
        }
        let values = column.array()?;
        program.run(vec![values.clone()], values.len())
    }
}

impl DictionaryResults {
    fn look_up(&self, keys: &UInt32Array, program: &Program) -> Result<ArrayRef> {
        let of_null = (keys.null_count() > 0)
            .then(|| program.run(vec![new_null_array(self.dictionary.data_type(), 1)], 1));
        Ok(match (of_null.transpose()?.filter(|result| result.is_valid(0)), &self.truths) {
            (Some(of_null), _) => {
                let places = keys.iter().map(|key| key.unwrap_or(self.results.len() as u32));
                gather(
                    &concat(&[&self.results, &of_null])?,
                    &UInt32Array::from_iter_values(places),
                )?
            }
            (None, Some(truths)) if !truths.is_empty() => Arc::new(BooleanArray::new(
                test_each(keys.values(), |key| truths[key as usize]),
                keys.nulls().cloned(),
            )),
            (None, _) => gather(&self.results, keys)?,
        })
    }
}
