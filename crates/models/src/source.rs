//! The user's query, and the statements that are made over it.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use itertools::Itertools;
use nyala_engine::{Error, Host, Request, Result};
use nyala_functions::{Declaration, Language};
use nyala_syntax::ast::{Query, QueryBody, TableSource};
use nyala_syntax::statement::{self, Statement};
use nyala_types::{Field, Parameters, Prototype, Role, Type, Value};

use crate::pass::{self, Pass, Task};

/// In the text of a statement, for the user's query.
pub(crate) const ROWS: &str = "(SELECT 1) given";
/// The name of a pass's aggregate.
pub(crate) const PASS: &str = "training_pass";

pub(crate) struct Source<'a> {
    pub host: &'a Host,
    pub fields: Vec<Field>,
    written: &'a statement::Source,
    request: Request,
    /// Those that have been run, and the most that there may be.
    passes: Cell<(u64, u64)>,
}

/// What passes are run over: the source, or a sample of it.
pub(crate) trait Rows {
    fn read<P: Pass>(&self, pass: P) -> Result<P::Totals>;
}

/// The rows of a source as some expressions over them, each of the type that stands beside it.
pub(crate) struct Selection<'a> {
    pub source: &'a Source<'a>,
    pub columns: Vec<(String, Type)>,
    /// It has [`ROWS`] in it, and may go on with WHERE.
    pub from: String,
}

pub(crate) struct Sample<'a> {
    pub host: &'a Host,
    pub columns: Vec<ArrayRef>,
}

impl<'a> Source<'a> {
    pub fn new(host: &'a Host, written: &'a statement::Source) -> Result<Self> {
        let request = Request {
            statement: Arc::new(Statement::Query(written.query.clone())),
            text: Arc::default(),
            database: host.context().database.as_str().into(),
            variables: host.variables().map(<[_]>::to_vec),
            aggregate: None,
            files: Default::default(),
        };
        let fields = host.columns_of(&request)?;
        if let Some(name) = fields.iter().map(|field| &field.name).duplicates().next() {
            return Err(Error::analysis(format!("The query has two columns named '{name}'")));
        }
        Ok(Self { host, fields, written, request, passes: Cell::default() })
    }

    /// So that every pass reads the same rows.
    pub fn pinned(mut self) -> Result<Self> {
        self.request.files = self.host.pin(&self.request)?;
        Ok(self)
    }

    pub fn expect_passes(&self, most: usize) {
        self.passes.set((self.passes.get().0, most as u64));
    }

    pub fn passes_run(&self) -> u64 {
        self.passes.get().0
    }

    /// `sql` has [`ROWS`] as the first table of its first FROM, or of the subquery that stands there.
    pub fn for_each_batch(
        &self,
        sql: &str,
        aggregate: Option<Declaration>,
        mut take: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let (done, most) = self.passes.get();
        self.host.report_progress(
            (done, most.max(done + 1)),
            format!("Pass {} of at most {}", done + 1, most.max(done + 1)),
        );
        let mut query = nyala_syntax::parse_query(sql)?;
        put_in(&mut query, &self.written.query);
        let (statement, text) = (
            Statement::Query(query.into()).into(),
            sql.replacen(ROWS, &format!("({}) given", self.written.text), 1),
        );
        let part = self.host.start(
            Request { statement, text: text.into(), aggregate, ..self.request.clone() },
            false,
        )?;
        while let Some(batch) = part.next_batch()? {
            take(&batch)?;
        }
        self.passes.set((done + 1, most));
        Ok(())
    }

    pub fn values(&self, sql: &str, aggregate: Option<Declaration>) -> Result<Vec<Vec<Value>>> {
        let mut rows = Vec::new();
        self.for_each_batch(sql, aggregate, |batch| {
            let row =
                |row| batch.columns().iter().map(|column| Value::from_array(column, row)).collect();
            rows.extend((0..batch.num_rows()).map(row));
            Ok(())
        })?;
        Ok(rows)
    }
}

fn put_in(query: &mut Query, given: &Query) {
    let QueryBody::Select(select) = &mut query.body else { return };
    match select.from.first_mut().map(|first| &mut first.table.source) {
        Some(TableSource::Subquery(inner)) => put_in(inner, given),
        _ => query.clone_from(given),
    }
}

pub(crate) fn cast_of(name: &str, ty: Type) -> (String, Type) {
    (format!("CAST({} AS {ty})", nyala_syntax::quote_name(name)), ty)
}

pub(crate) fn aggregate_of(task: &Task, types: Vec<Type>) -> Declaration {
    Declaration {
        name: PASS.into(),
        language: Language::Model,
        files: Vec::new(),
        symbol: String::new(),
        definition: pass::encode(task).into(),
        prototype: Prototype {
            role: Role::Aggregate,
            parameters: Parameters { types, repeats: false },
            returns: Type::Binary,
        },
        is_volatile: false,
    }
}

impl Rows for Selection<'_> {
    fn read<P: Pass>(&self, pass: P) -> Result<P::Totals> {
        let (args, types): (Vec<_>, _) = self.columns.iter().cloned().unzip();
        let sql = format!("SELECT {PASS}({}) FROM {}", args.join(", "), self.from);
        let rows = self.source.values(&sql, Some(aggregate_of(&pass.task(), types)))?;
        rows.concat()
            .first()
            .and_then(Value::as_bytes)
            .map_or_else(|| Ok(Default::default()), pass::decode)
    }
}

impl Rows for Sample<'_> {
    fn read<P: Pass>(&self, pass: P) -> Result<P::Totals> {
        self.host.check_stopped()?;
        let mut totals = Default::default();
        pass.add(&mut totals, &self.columns).map(|()| totals).map_err(Error::Execution)
    }
}
