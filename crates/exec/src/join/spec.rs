//! What a join computes, and from which side each of its columns comes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::{Result, internal_err};
use nyala_expr::{Column, ColumnId, Expr, JoinKind, schema_of};
use serde::{Deserialize, Serialize};

use crate::RuntimeFilterId;
use crate::operator::new_batch;
use crate::physical_expr::columns_read;

/// An equality between expressions of one scalar type. NaN equals nothing, and -0.0 equals 0.0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinKey {
    pub probe: Expr,
    pub build: Expr,
    pub nulls_equal: bool,
    /// The probe side's scan looks up the keys of its runtime filter.
    pub is_for_lookup: bool,
}

/// The probe side is the left one, and the build side the right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinSpec {
    pub kind: JoinKind,
    /// With no keys, every pair of rows is a candidate.
    pub keys: Vec<JoinKey>,
    pub condition: Option<Expr>,
    /// For `LeftAnti` and `LeftMark`: the last key is the comparison of an IN, with three-valued
    /// logic, among the build rows that pass the other keys and the condition.
    pub null_aware: bool,
    pub probe_columns: Vec<Column>,
    pub build_columns: Vec<Column>,
    pub output: Vec<Column>,
    /// The filters to publish, each with the index of its key. One that would drop probe rows
    /// which the join needs is left unpublished.
    pub runtime_filters: Vec<(RuntimeFilterId, usize)>,
    /// The output may point into the build side's strings, since its reader copies those it keeps.
    pub lends_strings: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Probe(usize),
    /// An index into the payload.
    Build(usize),
    Mark,
}

/// A batch to assemble from both sides.
#[derive(Debug)]
pub(super) struct Shape {
    pub ids: Vec<ColumnId>,
    pub schema: SchemaRef,
    pub sources: Vec<Source>,
}

/// A checked [`JoinSpec`], with its columns found.
#[derive(Debug)]
pub(super) struct Layout {
    pub spec: JoinSpec,
    /// The build columns that the output or the condition reads. No others are kept.
    pub payload: Vec<Column>,
    pub output: Shape,
    pub condition_input: Shape,
    pub probe_input: Input,
    pub build_input: Input,
}

/// The columns of one side that the join reads, which are all that it holds or spills.
#[derive(Debug)]
pub(super) struct Input {
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    places: Vec<usize>,
    /// Rows that differ in these cannot affect each other's results.
    pub dividing_keys: Vec<Expr>,
}

impl Input {
    fn new(spec: &JoinSpec, all: &[Column], key_of: fn(&JoinKey) -> &Expr) -> Self {
        let exprs = spec.keys.iter().map(key_of).chain(&spec.condition);
        let read: HashSet<_> = exprs.flat_map(Expr::columns).chain(ids(&spec.output)).collect();
        let places: Vec<_> = (0..all.len()).filter(|&at| read.contains(&all[at].id)).collect();
        let columns: Vec<_> = places.iter().map(|&at| all[at].clone()).collect();
        // A NULL in the comparison of an IN affects rows with any value there.
        let keys = &spec.keys[..spec.keys.len() - usize::from(spec.null_aware)];
        let steady = keys.iter().filter(|key| !key.probe.is_volatile() && !key.build.is_volatile());
        Self {
            schema: schema_of(&columns),
            columns,
            places,
            dividing_keys: steady.map(key_of).cloned().collect(),
        }
    }

    pub fn narrow(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.places.iter().map(|&at| Arc::clone(batch.column(at)));
        new_batch(&self.schema, columns.collect(), batch.num_rows())
    }
}

impl Layout {
    pub fn new(spec: JoinSpec) -> Result<Self> {
        spec.check()?;
        let mut payload = Vec::new();
        let output = spec.shape(&spec.output, &mut payload)?;
        let is_available = |source: &Source| match source {
            Source::Probe(_) => spec.kind.outputs_left(),
            Source::Build(_) => spec.kind.outputs_right(),
            Source::Mark => true,
        };
        if !output.sources.iter().all(is_available) {
            return internal_err!("a {:?} join outputs only one of its sides", spec.kind);
        }
        let read = spec.condition.as_ref().map(columns_read).unwrap_or_default();
        let condition_input = spec.shape(&read, &mut payload)?;
        let probe_input = Input::new(&spec, &spec.probe_columns, |key| &key.probe);
        let build_input = Input::new(&spec, &spec.build_columns, |key| &key.build);
        Ok(Self { spec, payload, output, condition_input, probe_input, build_input })
    }

    /// The same join of narrowed rows, which have passed its runtime filters.
    pub fn of_stored_rows(&self) -> Result<Self> {
        Self::new(JoinSpec {
            probe_columns: self.probe_input.columns.clone(),
            build_columns: self.build_input.columns.clone(),
            runtime_filters: Vec::new(),
            ..self.spec.clone()
        })
    }

    /// The most that is held at once on the way from such build rows to their table.
    pub fn bytes_to_join(&self, rows: usize, bytes: usize) -> usize {
        /// Its slots, its link and mark, and its code.
        const INDEX_BYTES: usize = 48;
        /// A computed key, or one widened for comparing.
        const KEY_BYTES: usize = 16;
        let tables = if self.spec.null_aware { 3 } else { 1 };
        let row_bytes = INDEX_BYTES * tables + KEY_BYTES * self.spec.keys.len();
        // Joining a column's batches copies them.
        (bytes * 2 + rows * KEY_BYTES).max(bytes + rows * row_bytes)
    }
}

impl JoinSpec {
    fn check(&self) -> Result<()> {
        for JoinKey { probe, build, .. } in &self.keys {
            if probe.ty.to_arrow() != build.ty.to_arrow() || probe.ty.is_nested() {
                return internal_err!("cannot join on keys of types {} and {}", probe.ty, build.ty);
            }
        }
        let can_be_null_aware = matches!(self.kind, JoinKind::LeftAnti | JoinKind::LeftMark(_))
            && self.keys.last().is_some_and(|key| !key.nulls_equal);
        if self.null_aware && !can_be_null_aware {
            return internal_err!("only a left anti or mark join on an equality is null-aware");
        }
        if self.runtime_filters.iter().any(|(_, key)| *key >= self.keys.len()) {
            return internal_err!("a runtime filter names a key that the join lacks");
        }
        Ok(())
    }

    /// Adds the build columns among `columns` to `payload`.
    fn shape(&self, columns: &[Column], payload: &mut Vec<Column>) -> Result<Shape> {
        let mut source_of = |column: &Column| {
            let find = |among: &[Column]| among.iter().position(|other| other.id == column.id);
            if self.kind.mark() == Some(column.id) {
                Ok(Source::Mark)
            } else if let Some(index) = find(&self.probe_columns) {
                Ok(Source::Probe(index))
            } else if let Some(index) = find(payload) {
                Ok(Source::Build(index))
            } else if find(&self.build_columns).is_some() {
                payload.push(column.clone());
                Ok(Source::Build(payload.len() - 1))
            } else {
                internal_err!("neither side of the join has column c{}", column.id.0)
            }
        };
        let sources = columns.iter().map(&mut source_of).collect::<Result<_>>()?;
        Ok(Shape { ids: ids(columns), schema: schema_of(columns), sources })
    }

    /// Whether the join asks only if each probe row has a match, and not which.
    pub(super) fn tests_probe_rows(&self) -> bool {
        !self.kind.outputs_right()
    }

    /// Whether the result depends on which build rows found a match.
    pub(super) fn marks_build_rows(&self) -> bool {
        self.kind.keeps_unmatched_right() || self.kind == JoinKind::RightSemi
    }
}

pub(super) fn ids(columns: &[Column]) -> Vec<ColumnId> {
    columns.iter().map(|column| column.id).collect()
}
