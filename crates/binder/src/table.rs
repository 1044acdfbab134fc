//! One table in FROM: stored, a view, a WITH clause or a subquery.

use std::sync::Arc;

use nyala_catalog::{
    EXPANDS_NESTED_PROPERTY, FileFormat, Table, TableKind, TableName, VIRTUAL_COLUMNS,
};
use nyala_plan::{Operator, Plan, Scan};
use nyala_syntax::ast::{self, Ident, Position, TableSource};

use crate::query::{Ordered, relabel};
use crate::scope::{Names, Origin, Scope, ScopeTable, dotted};
use crate::{Binder, Error, Labels, Relation, Result, Withheld};

/// Views within views. Each may itself nest to the parser's limit, and all share one stack.
const MAX_VIEW_DEPTH: usize = 64;

impl Binder<'_> {
    pub(crate) fn table_ref(
        &mut self,
        table: &ast::TableRef,
        pinned: bool,
    ) -> Result<(Plan, Scope)> {
        self.check_table_hints(table);
        let sample = self.sample(table)?;
        let mut alias = table.alias.as_ref().map(|alias| alias.name.clone());
        let (mut database, mut is_stored, mut withheld) = (None, false, None);
        let Relation { mut plan, mut output } = match &table.source {
            TableSource::Unnest { arrays, aliases } => return self.zipped_tables(arrays, aliases),
            TableSource::LateralView(call) => return self.table_function(call, table, None),
            TableSource::Call(call) => {
                return self.table_function(call, table, call.function.last());
            }
            TableSource::Pivot(pivot) => self.pivot(pivot, pinned)?,
            TableSource::Unpivot(unpivot) => self.unpivot(unpivot, pinned)?,
            TableSource::Subquery(query) => self.query(query, Ordered::No)?,
            TableSource::Joins(joins) => match (self.from(joins, pinned)?, &table.alias) {
                (joined, None) => return Ok(joined),
                ((plan, scope), Some(_)) => Relation { plan, output: scope.starred_columns()? },
            },
            TableSource::Path(path) => {
                if let Some(collections) = self.find_collections(path)? {
                    let alias = table.alias.as_ref().unwrap_or(&path[path.len() - 1]);
                    return self.collection_table(collections, alias, &table.columns);
                }
                let with = if let [name] = &path[..] { self.use_with(name)? } else { None };
                let relation = match with {
                    Some(relation) => relation,
                    None => {
                        if let [name] = &path[..] {
                            self.note_unqualified(name);
                        }
                        let table = self.find_table(path)?;
                        database = alias.is_none().then(|| table.name.database.clone());
                        is_stored = !matches!(table.kind, TableKind::View { .. });
                        let relation;
                        (relation, withheld) = self.read_table(table, alias.clone(), path[0].at)?;
                        relation
                    }
                };
                alias = alias.or_else(|| path.last().map(|name| name.name.clone()));
                relation
            }
        };
        if let Some(withheld) = withheld.as_ref().filter(|_| !table.columns.is_empty()) {
            return Err(withheld.refusal.clone());
        }
        relabel(&mut output, &table.columns)?;
        let mut named = ScopeTable::new(alias, database, output).withholding(withheld);
        if is_stored && let Operator::Scan(scan) = &mut plan.operator {
            scan.sample = sample;
            use FileFormat::{Csv, RcText, Sequence, Text};
            if matches!(scan.table.layout.format, Text(_) | Csv | Sequence(_) | RcText(_)) {
                named.origin = Origin::TextFiles;
            }
            for (column, index) in &scan.columns[scan.table.declared_columns().len()..] {
                named.add_hidden(scan.table.columns[*index].name.clone(), column.clone());
            }
            for virtual_column in VIRTUAL_COLUMNS.iter().filter(|_| !scan.table.is_hbase()) {
                let column = self.columns.add(&virtual_column.name, virtual_column.ty.clone());
                named.add_hidden(virtual_column.name.clone(), column.clone());
                scan.columns.push((column, scan.columns.len()));
            }
        }
        Ok((plan, Scope::of(named)))
    }

    /// The table that `source` names, unless it is a view, a WITH clause or no plain name at all.
    pub(crate) fn base_table(&self, source: &TableSource) -> Option<Arc<Table>> {
        let TableSource::Path(path) = source else { return None };
        if matches!(&path[..], [name] if self.names.withs.iter().any(|w| w.name == name.name)) {
            return None;
        }
        self.find_table(path).ok().filter(|table| !matches!(table.kind, TableKind::View { .. }))
    }

    fn sample(&self, table: &ast::TableRef) -> Result<Option<(u8, i64)>> {
        let Some(sample) = table.sample else { return Ok(None) };
        if self.base_table(&table.source).is_none_or(|table| table.is_hbase()) {
            let message =
                format!("TABLESAMPLE picks files, but this names no stored table: {table}");
            return Err(Error::at(sample.at, message));
        }
        // Two samples in one statement should differ.
        let fresh_seed = self.context.start_micros ^ self.columns.count() as i64;
        Ok(Some((sample.percent, sample.seed.unwrap_or(fresh_seed))))
    }

    pub(crate) fn find_table(&self, path: &[Ident]) -> Result<Arc<Table>> {
        let message = format!("Could not resolve table reference: '{}'", dotted(path));
        let unresolved = Error::at(path[0].at, message);
        let (database, table) = match path {
            [table] => (&self.names.database, &table.name),
            [database, table, ..] => (&database.name, &table.name),
            [] => return Err(unresolved),
        };
        let name = TableName { database: database.clone(), table: table.clone() };
        if path.len() <= 2
            && let Some(table) = self.tables.table(&name)?
        {
            return Ok(table);
        }
        if self.innermost_view.is_none() {
            self.tables.permit_absence(&name)?;
        }
        if path.len() > 2 {
            return Err(unresolved);
        }
        let databases = self.tables.database_names()?;
        if !databases.contains(database) {
            return Err(unresolved.suggesting(database, databases.iter().map(String::as_str)));
        }
        let tables = self.tables.table_names(database)?;
        let withs = self.names.withs.iter().map(|with| &with.name);
        Err(unresolved.suggesting(table, tables.iter().chain(withs).map(String::as_str)))
    }

    /// The caller must keep the withheld columns out of scope.
    pub(crate) fn read_table(
        &mut self,
        table: Arc<Table>,
        alias: Option<String>,
        at: Position,
    ) -> Result<(Relation, Option<Withheld>)> {
        let withheld = self.tables.permit(&table, self.innermost_view.as_deref())?;
        let declared = Vec::from_iter(table.declared_columns().iter().map(|it| it.name.clone()));
        let relation = self.read_all_columns(table, alias, at)?;
        // A view's `*` may have come to mean columns that nobody was asked about.
        match withheld {
            Some(withheld) if !relation.output.iter().map(|(name, _)| name).eq(&declared) => {
                Err(withheld.refusal)
            }
            _ => Ok((relation, withheld)),
        }
    }

    pub(crate) fn read_all_columns(
        &mut self,
        table: Arc<Table>,
        alias: Option<String>,
        at: Position,
    ) -> Result<Relation> {
        if let TableKind::View { sql, database } = &table.kind {
            self.grow(sql.len() / 4, at)?;
            let names = Names::new(database, table.is_enabled(EXPANDS_NESTED_PROPERTY));
            let outer_view = self.innermost_view.replace(Arc::clone(&table));
            let expanded = self.expand_view(&table.name, sql, names, at);
            self.innermost_view = outer_view;
            let mut relation = expanded?;
            // The stored names no longer apply if a `*` has since come to mean other columns.
            if relation.output.len() == table.columns.len() {
                for ((label, _), column) in relation.output.iter_mut().zip(&table.columns) {
                    label.clone_from(&column.name);
                }
            }
            return Ok(relation);
        }
        let mut output: Vec<_> = (table.columns.iter())
            .map(|column| {
                let prefix = alias.as_ref().map(|alias| format!("{alias}.")).unwrap_or_default();
                (column.name.clone(), self.columns.add(prefix + &column.name, column.ty.clone()))
            })
            .collect();
        self.grow(1, at)?;
        let scan = Scan {
            columns: output.iter().map(|(_, column)| column.clone()).zip(0..).collect(),
            table,
            alias,
            predicates: Vec::new(),
            partitions: None,
            buckets: None,
            bucketing: None,
            key_hashes: None,
            regions: None,
            sample: None,
            statistics: Arc::default(),
            runtime_filters: Vec::new(),
        };
        output.truncate(scan.table.declared_columns().len());
        Ok(Relation { plan: Plan::new(Operator::Scan(Box::new(scan)), Vec::new()), output })
    }

    fn expand_view(
        &mut self,
        name: &TableName,
        sql: &str,
        names: Names,
        at: Position,
    ) -> Result<Relation> {
        if self.open_views.contains(name) {
            return Err(Error::at(at, format!("Self-reference not allowed on view: {name}")));
        }
        if self.open_views.len() == MAX_VIEW_DEPTH {
            return Err(Error::at(at, format!("Views are nested more than {MAX_VIEW_DEPTH} deep")));
        }
        self.open_views.push(name.clone());
        let names = std::mem::replace(&mut self.names, names);
        let labels = std::mem::replace(&mut self.labels, Labels::Positional);
        let relation = nyala_syntax::parse_query(sql)
            .map_err(|error| Error::new(error.to_string()))
            .and_then(|query| self.query(&query, Ordered::No));
        (self.names, self.labels) = (names, labels);
        self.open_views.pop();
        let is_outermost = self.open_views.is_empty();
        relation.map_err(|error| {
            if is_outermost { error.within(format_args!("view {name}"), at) } else { error }
        })
    }
}
