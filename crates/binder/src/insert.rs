//! INSERT, UPSERT and CREATE TABLE AS: a query's columns, arranged and cast to be a table's.

use std::sync::Arc;

use nyala_catalog::{FileFormat, NULL_PARTITION, Table, TableKind};
use nyala_expr::{Expr, Op};
use nyala_functions::coercion;
use nyala_plan::QueryPlan;
use nyala_syntax::ast::{self, Ident, Position};
use nyala_types::{Type, Value};

use crate::query::Ordered;
use crate::{Binder, Error, Relation, Result, keyed};

const START: Position = Position { line: 1, column: 1 };

pub struct BoundInsert {
    pub table: Arc<Table>,
    /// Gives every column of the table, in its order, and then a row's bucket if it has any.
    pub query: QueryPlan,
    /// For each partition key, the value that the statement fixes it to.
    pub static_keys: Vec<Option<Value>>,
    /// Whether it is an UPSERT that takes some columns from the rows that it replaces.
    pub keeps_values: bool,
}

impl Binder<'_> {
    pub fn bind_insert(mut self, insert: &ast::Insert) -> Result<BoundInsert> {
        self.check_insert_hints(&insert.hints)?;
        let at = insert.table[0].at;
        let table = self.find_table(&insert.table)?;
        if matches!(table.kind, TableKind::View { .. }) {
            return Err(Error::at(at, format!("Cannot insert into the view {}", table.name)));
        }
        if insert.is_upsert {
            keyed::require_unique_key(&table, at)?;
        }
        let data_count = table.data_columns().len();
        let mut mentioned = vec![false; table.declared_columns().len()];
        let mut mention = |name: &Ident| {
            let index = column_index(&table, name)?;
            if std::mem::replace(&mut mentioned[index], true) {
                return Err(Error::at(name.at, format!("Duplicate column '{}'", name.name)));
            }
            Ok(index)
        };

        // The columns that the query fills, in its order.
        let mut targets = match &insert.columns {
            Some(names) => names.iter().map(&mut mention).collect::<Result<Vec<_>>>()?,
            // As in Kudu, where they are columns like any other.
            None if table.is_keyed() && insert.partition.is_empty() => {
                let names =
                    table.declared_columns().iter().map(|it| Ident { name: it.name.clone(), at });
                names.map(|name| mention(&name)).collect::<Result<_>>()?
            }
            None => (0..data_count).collect(),
        };
        let mut static_keys = vec![None; table.partition_key_count];
        for (name, value) in &insert.partition {
            let index = mention(name)?;
            if index < data_count {
                return Err(Error::at(
                    name.at,
                    format!("Column '{}' is not a partition column", name.name),
                ));
            }
            match value {
                Some(value) => {
                    let bound = self.constant_expr(value, "A partition's value")?;
                    let ty = &table.columns[index].ty;
                    let assigned = assign(self.fitted(bound, ty), ty, &name.name, value.at)?;
                    static_keys[index - data_count] = Some(self.evaluate(&assigned, value.at)?);
                }
                None => targets.push(index),
            }
        }
        if let Some(missing) = (data_count..mentioned.len()).find(|index| !mentioned[*index]) {
            let name = &table.columns[missing].name;
            let message = format!(
                "Not enough partition columns mentioned in query: name '{name}' in a PARTITION clause"
            );
            return Err(Error::at(at, message));
        }

        let relation = self.query(&insert.query, Ordered::No)?;
        let mut rows = self.arrange(relation, &table, &targets, &static_keys, at)?;
        let unmentioned = Vec::from_iter((0..data_count).filter(|index| !targets.contains(index)));
        keyed::require_values(&table, &unmentioned, insert.is_upsert, at)?;
        let keeps_values = insert.is_upsert && !unmentioned.is_empty();
        if keeps_values {
            rows = self.keep_old_values(rows, &table, &unmentioned, at)?;
        }
        let query = self.finish_new_rows(rows, &table, insert.is_upsert, at)?;
        Ok(BoundInsert { table, query, static_keys, keeps_values })
    }

    /// `table` was made from this query's columns, in their order.
    pub fn bind_create_as(mut self, table: Arc<Table>, query: &ast::Query) -> Result<BoundInsert> {
        let relation = self.query(query, Ordered::No)?;
        let rows = self.arrange_all(relation, &table, START)?;
        let (query, static_keys) = (
            self.finish_new_rows(rows, &table, false, START)?,
            vec![None; table.partition_key_count],
        );
        Ok(BoundInsert { table, query, static_keys, keeps_values: false })
    }

    /// Writes the rows of a `source` that has the table's declared columns, as UPSERT would where it
    /// can. It asks for no privilege.
    pub fn bind_load(mut self, source: Arc<Table>, table: &Table) -> Result<QueryPlan> {
        let relation = self.read_all_columns(source, None, START)?;
        let rows = self.arrange_all(relation, table, START)?;
        self.finish_new_rows(rows, table, true, START)
    }

    /// Writes the table's own rows again. It asks for no privilege.
    pub fn bind_rewrite(mut self, table: &Arc<Table>) -> Result<QueryPlan> {
        let relation = self.read_all_columns(Arc::clone(table), None, START)?;
        let rows = self.arrange_all(relation, table, START)?;
        let placed = self.place_rows(rows, table, START)?;
        self.finish(placed)
    }

    fn finish_new_rows(
        mut self,
        rows: Relation,
        table: &Table,
        keeps_last: bool,
        at: Position,
    ) -> Result<QueryPlan> {
        let rows = self.skip_incomplete(rows, table, at)?;
        let rows = self.skip_repeated_keys(rows, table, keeps_last, at)?;
        let placed = self.place_rows(rows, table, at)?;
        self.finish(placed)
    }

    /// For a relation that has the table's declared columns.
    pub(crate) fn arrange_all(
        &mut self,
        relation: Relation,
        table: &Table,
        at: Position,
    ) -> Result<Relation> {
        let targets: Vec<_> = (0..table.declared_columns().len()).collect();
        self.arrange(relation, table, &targets, &vec![None; table.partition_key_count], at)
    }

    /// Gives every column of the table: the relation's at the `targets`, and else its default.
    fn arrange(
        &mut self,
        relation: Relation,
        table: &Table,
        targets: &[usize],
        static_keys: &[Option<Value>],
        at: Position,
    ) -> Result<Relation> {
        require_writable(table, static_keys, at)?;
        if relation.output.len() != targets.len() {
            let message = format!(
                "The statement fills {} columns of table {}, but its query returns {}",
                targets.len(),
                table.name,
                relation.output.len()
            );
            return Err(Error::at(at, message));
        }
        let fixed = table.data_columns().iter().map(|_| &None).chain(static_keys);
        let keyed = table.keyed().unwrap_or_default();
        let mut values: Vec<_> = (table.columns.iter().zip(fixed))
            .map(|(column, value)| {
                Expr::literal(
                    value.clone().unwrap_or_else(|| keyed.default_of(column)),
                    column.ty.clone(),
                )
            })
            .collect();
        for ((_, source), &index) in relation.output.iter().zip(targets) {
            let column = &table.columns[index];
            values[index] = if self.allows_unsafely(&source.ty, &column.ty) {
                self.require_constant(&source.expr(), &relation.plan, at)?;
                source.expr().cast(&column.ty)
            } else {
                assign(self.fitted(source.expr(), &column.ty), &column.ty, &column.name, at)?
            };
        }
        if !table.sort_columns.is_empty() || table.is_keyed() {
            let keys = values[table.data_columns().len()..].iter_mut();
            keys.filter(|key| matches!(key.ty, Type::String | Type::Varchar(_)))
                .for_each(|key| *key = as_read_back(key));
        }
        let mut computed = Vec::new();
        let output = (table.columns.iter().zip(values))
            .map(|(column, value)| (column.name.clone(), self.columns.hold(value, &mut computed)))
            .collect();
        Ok(Relation { plan: relation.plan.compute(computed), output })
    }
}

/// A partition key's strings that stand for NULL. Their rows go to one file, so they must sort as one.
fn as_read_back(key: &Expr) -> Expr {
    let texts = ["", NULL_PARTITION].map(Value::string);
    match key.as_literal() {
        Some(value) if !texts.contains(value) => key.clone(),
        Some(_) => Expr::null(key.ty.clone()),
        None => {
            let list = [key.clone().cast(&Type::String)]
                .into_iter()
                .chain(texts.map(|text| Expr::literal(text, Type::String)));
            let is_null = Expr::new(Op::In, list.collect(), Type::Boolean);
            Expr::case(vec![(is_null, Expr::null(key.ty.clone()))], key.clone())
        }
    }
}

/// Where rows choose their partitions, the write refuses those of another format as it meets them.
fn require_writable(table: &Table, static_keys: &[Option<Value>], at: Position) -> Result<()> {
    let values = static_keys.iter().cloned().collect::<Option<Vec<_>>>();
    let values = values.and_then(|values| table.canonical_partition_values(&values).ok());
    let partition = values.and_then(|values| table.partition(&values));
    let problem = match &partition.map_or(&table.layout, |partition| &partition.layout).format {
        FileFormat::Parquet | FileFormat::Text(_) => return Ok(()),
        FileFormat::Unsupported(reason) => format!("it {reason}"),
        FileFormat::Csv => "quoted CSV is only read. Use PARQUET or TEXTFILE".to_owned(),
        other => format!("{} is only read. Use PARQUET or TEXTFILE", other.keyword()),
    };
    Err(Error::at(at, format!("Cannot write to {}: {problem}", table.name)))
}

pub(crate) fn column_index(table: &Table, name: &Ident) -> Result<usize> {
    let columns = table.declared_columns();
    columns.iter().position(|column| column.name == name.name).ok_or_else(|| {
        Error::at(name.at, format!("Unknown column '{}' in table {}", name.name, table.name))
            .suggesting(&name.name, columns.iter().map(|column| column.name.as_str()))
    })
}

/// Casts a value to a column's type, unless that could lose something.
pub(crate) fn assign(value: Expr, ty: &Type, target: &str, at: Position) -> Result<Expr> {
    let fits_char = matches!((&value.ty, ty), (Type::Varchar(from), Type::Char(to)) if from <= to);
    if fits_char || coercion::is_assignable(&value.ty, ty) {
        return Ok(value.cast(ty));
    }
    let problem = match coercion::common_type(&value.ty, ty) {
        Some(_) => "Possible loss of precision",
        None => "Incompatible types",
    };
    let message =
        format!("{problem} for '{target}': a value of type {} needs a CAST to {ty}", value.ty);
    Err(Error::at(at, message))
}
