//! Assembles batches from chosen rows of the two sides.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use datafusion_common::Result;
use nyala_functions::gather;

use super::spec::{Shape, Source};
use crate::operator::new_batch;
use crate::retention::compact;

/// What one side contributes to a batch.
#[derive(Clone, Copy)]
pub(super) enum Side<'a> {
    /// Its columns as they are.
    Whole(&'a [ArrayRef]),
    /// These rows of its columns. A NULL index gives NULLs.
    Rows(&'a [ArrayRef], &'a UInt32Array),
    Nulls,
}

impl<'a> Side<'a> {
    /// Copies nothing if `rows` are all the batch's rows in order.
    pub fn of(batch: &'a RecordBatch, rows: &'a UInt32Array) -> Self {
        let in_order =
            || rows.values().iter().zip(0..).fold(true, |all, (&row, n)| all & (row == n));
        if rows.len() == batch.num_rows() && in_order() {
            Self::Whole(batch.columns())
        } else {
            Self::Rows(batch.columns(), rows)
        }
    }
}

impl Shape {
    pub fn gather(
        &self,
        rows: usize,
        probe: Side<'_>,
        build: Side<'_>,
        mark: Option<&BooleanArray>,
    ) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(self.sources.len());
        for (source, field) in self.sources.iter().zip(self.schema.fields()) {
            columns.push(match (*source, probe, build, mark) {
                (Source::Probe(index), Side::Whole(side), ..)
                | (Source::Build(index), _, Side::Whole(side), _) => Arc::clone(&side[index]),
                (Source::Probe(index), Side::Rows(side, rows), ..) => gather(&side[index], rows)?,
                (Source::Build(index), _, Side::Rows(side, rows), _) => gather(&side[index], rows)?,
                (Source::Mark, .., Some(mark)) => Arc::new(mark.clone()),
                _ => new_null_array(field.data_type(), rows),
            });
        }
        new_batch(&self.schema, columns, rows)
    }

    /// Copies the build side's strings out of its buffers. Otherwise a sort or an exchange above
    /// the join would be charged for all those buffers again with every batch.
    pub fn detach(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let (_, columns, rows) = batch.into_parts();
        let columns = columns.into_iter().zip(&self.sources).map(|(column, source)| match source {
            Source::Build(_) => compact(column),
            Source::Probe(_) | Source::Mark => column,
        });
        new_batch(&self.schema, columns.collect(), rows)
    }
}
