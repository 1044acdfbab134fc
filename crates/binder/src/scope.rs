//! What names mean at one place in a statement.

use std::collections::HashMap;

use nyala_expr::{Column, ColumnId, Expr, UnnestSource};
use nyala_plan::ColumnSet;
use nyala_syntax::ast::{Ident, Position};
use nyala_types::Type;

use crate::path::Path;
use crate::procedural::Dialect;
use crate::query::With;
use crate::sql_function::Parameter;
use crate::{Error, Result, Withheld};

/// Everything that a name can refer to. The text of a view or function starts afresh with its own.
pub(crate) struct Names {
    pub database: String,
    /// Whether `*` takes in nested columns.
    pub expands_nested: bool,
    /// Innermost last.
    pub withs: Vec<With>,
    /// The FROM clauses of the enclosing query blocks, innermost last.
    pub scopes: Vec<Scope>,
    /// In the body of a SQL function. Any column hides one.
    pub parameters: Vec<Parameter>,
    /// In a block of PL/SQL, by their dotted names.
    pub variables: Vec<(String, Expr)>,
    pub dialect: Dialect,
}

/// The tables of one FROM clause.
#[derive(Default)]
pub(crate) struct Scope {
    pub tables: Vec<ScopeTable>,
    /// Its next table is being bound, which may name the collections of these but no other column.
    pub is_growing: bool,
    /// Once FROM is bound: the arrays that `unnest()` is called on in the rest of the block.
    pub unnested: Option<Vec<UnnestSource>>,
}

pub(crate) struct ScopeTable {
    alias: Option<String>,
    /// Set for a table without an alias, which can also be written `database.table`.
    database: Option<String>,
    columns: Vec<(String, Column)>,
    /// `None` for a name that two columns have.
    index_by_name: HashMap<String, Option<usize>>,
    /// `*` stands for this many of the columns.
    starred: usize,
    /// Of a collection: the item or value, whose fields can be named as if they were columns.
    content: Option<usize>,
    pub origin: Origin,
    /// They are not among the `columns`, so nothing can reach them.
    withheld: Option<Withheld>,
}

/// Where a table's rows come from, as far as the rules for nested types care.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Other,
    TextFiles,
    /// One of the arrays of an UNNEST.
    Zipped,
}

/// One way to read a dotted name.
pub(crate) struct Reading<'a> {
    pub table: &'a ScopeTable,
    /// How many of the names are the table's.
    pub qualifier_length: usize,
    pub path: Path,
}

pub(crate) fn dotted(path: &[Ident]) -> String {
    path.iter().map(|part| part.name.as_str()).collect::<Vec<_>>().join(".")
}

pub(crate) fn ambiguous(name: &Ident) -> Error {
    ambiguous_path(std::slice::from_ref(name))
}

fn ambiguous_path(path: &[Ident]) -> Error {
    Error::at(path[0].at, format!("Column/field reference is ambiguous: '{}'", dotted(path)))
}

/// The only one of `readings`, if there is any.
fn only<'a>(readings: Vec<Reading<'a>>, names: &[Ident]) -> Result<Option<Reading<'a>>> {
    if readings.len() > 1 { Err(ambiguous_path(names)) } else { Ok(readings.into_iter().next()) }
}

/// The fields of a struct, by name.
pub(crate) fn fields_of(value: &Expr) -> Option<Vec<(String, Expr)>> {
    let Type::Struct(fields) = &value.ty else { return None };
    fields.iter().map(|f| Some((f.name.clone(), value.clone().field(&f.name)?))).collect()
}

impl ScopeTable {
    pub fn new(
        alias: Option<String>,
        database: Option<String>,
        columns: Vec<(String, Column)>,
    ) -> Self {
        let mut index_by_name = HashMap::with_capacity(columns.len());
        for (index, (name, _)) in columns.iter().enumerate() {
            index_by_name.entry(name.clone()).and_modify(|i| *i = None).or_insert(Some(index));
        }
        let starred = columns.len();
        Self {
            alias,
            database,
            columns,
            index_by_name,
            starred,
            content: None,
            origin: Origin::Other,
            withheld: None,
        }
    }

    pub fn withholding(self, withheld: Option<Withheld>) -> Self {
        let Some(Withheld { names, .. }) = &withheld else { return self };
        let columns = self.columns.into_iter().filter(|(name, _)| !names.contains(name));
        let rest = Self::new(self.alias, self.database, columns.collect());
        Self { withheld, ..rest }
    }

    /// Fails if only some of its columns may be read.
    pub fn require_whole(&self) -> Result<()> {
        self.withheld.as_ref().map_or(Ok(()), |withheld| Err(withheld.refusal.clone()))
    }

    /// The columns are an array's `item` and `pos`, or a map's `key` and `value`.
    pub fn of_elements(
        alias: Option<String>,
        columns: Vec<(String, Column)>,
        collection: &Type,
        origin: Origin,
    ) -> Self {
        let content = usize::from(matches!(collection, Type::Map(..)));
        Self {
            starred: content + 1,
            content: Some(content),
            origin,
            ..Self::new(alias, None, columns)
        }
    }

    /// Adds a column that `*` leaves out, and that any other of its name hides.
    pub fn add_hidden(&mut self, name: String, column: Column) {
        self.index_by_name.entry(name.clone()).or_insert(Some(self.columns.len()));
        self.columns.push((name, column));
    }

    pub fn unstarred(self) -> Self {
        Self { starred: 0, ..self }
    }

    pub fn has(&self, id: ColumnId) -> bool {
        self.columns.iter().any(|(_, column)| column.id == id)
    }

    pub fn columns_mut(&mut self) -> impl Iterator<Item = &mut Column> {
        self.columns.iter_mut().map(|(_, column)| column)
    }

    fn answers_to(&self, qualifier: &[Ident]) -> bool {
        let is = |own: &Option<String>, part: &Ident| own.as_ref() == Some(&part.name);
        match qualifier {
            [] => true,
            [table] => is(&self.alias, table),
            [database, table] => is(&self.database, database) && is(&self.alias, table),
            _ => false,
        }
    }

    /// `names` start with a column's, or with that of a field of the content.
    pub fn follow(&self, names: &[Ident]) -> Result<Option<Path>> {
        let Some((first, rest)) = names.split_first() else { return Ok(None) };
        if self.withheld.as_ref().is_some_and(|withheld| withheld.names.contains(&first.name)) {
            self.require_whole()?;
        }
        if let Some(index) = self.index_by_name.get(&first.name) {
            let index = index.ok_or_else(|| ambiguous(first))?;
            return Ok(Path::follow(&self.columns[index].1, rest));
        }
        let content = self.content.map(|index| &self.columns[index].1);
        let content = content.filter(|column| matches!(column.ty, Type::Struct(_)));
        Ok(content.and_then(|column| Path::follow(column, names)))
    }

    /// What `*` stands for: a content that is a struct stands for its fields.
    fn star(&self) -> Vec<(String, Expr)> {
        let mut values = Vec::with_capacity(self.starred);
        for (index, (name, column)) in self.columns[..self.starred].iter().enumerate() {
            let fields = (self.content == Some(index)).then(|| fields_of(&column.expr())).flatten();
            values.extend(fields.unwrap_or_else(|| vec![(name.clone(), column.expr())]));
        }
        values
    }
}

impl Scope {
    pub fn of(table: ScopeTable) -> Self {
        Self { tables: vec![table], ..Self::default() }
    }

    pub fn extend(&mut self, other: Scope, at: Position) -> Result<()> {
        for table in other.tables {
            let clashes = |known: &ScopeTable| {
                let in_two_databases = known.database.is_some()
                    && table.database.is_some()
                    && known.database != table.database;
                known.alias == table.alias && !in_two_databases
            };
            if let Some(alias) = &table.alias
                && self.tables.iter().any(clashes)
            {
                return Err(Error::at(at, format!("Duplicate table alias: '{alias}'")));
            }
            self.tables.push(table);
        }
        Ok(())
    }

    /// Every way to read `names`, in the order of the tables.
    fn readings(&self, names: &[Ident]) -> Result<Vec<Reading<'_>>> {
        let mut readings = Vec::new();
        for table in &self.tables {
            for qualifier_length in 0..names.len().min(3) {
                let (qualifier, rest) = names.split_at(qualifier_length);
                if table.answers_to(qualifier)
                    && let Some(path) = table.follow(rest)?
                {
                    readings.push(Reading { table, qualifier_length, path });
                }
            }
        }
        Ok(readings)
    }

    fn values(&self, names: &[Ident]) -> Result<Vec<Reading<'_>>> {
        let mut readings = if self.is_growing { Vec::new() } else { self.readings(names)? };
        readings.retain(|reading| reading.path.expr().is_some());
        Ok(readings)
    }

    /// A column, or a field of one.
    pub fn find(&self, names: &[Ident]) -> Result<Option<Expr>> {
        let Some(Reading { table, path, .. }) = only(self.values(names)?, names)? else {
            return Ok(None);
        };
        if table.origin == Origin::TextFiles && matches!(path.ty, Type::Struct(_)) {
            let message = format!(
                "Querying STRUCT is only supported for formats with nested values, and '{}' is in a text table",
                dotted(names)
            );
            return Err(Error::at(names[0].at, message));
        }
        Ok(path.expr())
    }

    /// The column of the last table that has one by this name.
    pub fn find_last(&self, name: &Ident) -> Result<Option<Expr>> {
        Ok(self.values(std::slice::from_ref(name))?.last().and_then(|reading| reading.path.expr()))
    }

    /// What a name in FROM leads to, if it starts with the name of one of these tables.
    pub fn find_relative(&self, names: &[Ident]) -> Result<Option<Reading<'_>>> {
        let mut readings = self.readings(names)?;
        readings.retain(|reading| reading.qualifier_length > 0);
        if readings.iter().any(|reading| reading.path.is_collection()) {
            readings.retain(|reading| reading.path.is_collection());
        }
        only(readings, names)
    }

    /// The columns of all the tables, each under its name.
    pub fn starred_columns(&self) -> Result<Vec<(String, Column)>> {
        self.tables.iter().try_for_each(ScopeTable::require_whole)?;
        Ok(self.tables.iter().flat_map(|table| &table.columns[..table.starred]).cloned().collect())
    }

    /// The values that `*` or `qualifier.*` stands for.
    pub fn star(&self, qualifier: &[Ident], at: Position) -> Result<Vec<(String, Expr)>> {
        let tables: Vec<_> = self.tables.iter().filter(|t| t.answers_to(qualifier)).collect();
        tables.iter().try_for_each(|table| table.require_whole())?;
        match qualifier.last() {
            None if tables.is_empty() => {
                Err(Error::at(at, "'*' expression in select list requires FROM clause"))
            }
            Some(last) if tables.is_empty() => {
                let path = dotted(qualifier);
                let Some(value) = self.find(qualifier)? else {
                    let message = format!("Could not resolve star expression: '{path}.*'");
                    return Err(Error::at(at, message).suggesting(&last.name, self.aliases()));
                };
                fields_of(&value).ok_or_else(|| {
                    let message = format!("Cannot expand star in '{path}.*': it is of type {}, and no table or struct", value.ty);
                    Error::at(at, message)
                })
            }
            Some(_) if tables.len() > 1 => {
                let message =
                    format!("Unqualified table alias is ambiguous: '{}'", dotted(qualifier));
                Err(Error::at(at, message))
            }
            _ => Ok(tables.into_iter().flat_map(ScopeTable::star).collect()),
        }
    }

    pub fn column_set(&self) -> ColumnSet {
        self.tables.iter().flat_map(|table| &table.columns).map(|(_, column)| column.id).collect()
    }

    pub fn has(&self, id: ColumnId) -> bool {
        self.tables.iter().any(|table| table.has(id))
    }

    fn aliases(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().filter_map(|table| table.alias.as_deref())
    }
}

impl Names {
    pub fn new(database: &str, expands_nested: bool) -> Self {
        Self {
            database: database.to_owned(),
            expands_nested,
            withs: Vec::new(),
            scopes: Vec::new(),
            parameters: Vec::new(),
            variables: Vec::new(),
            dialect: Dialect::Sql,
        }
    }

    /// The name of a column or field, without that of its table.
    pub fn unqualified(&self, names: &[Ident]) -> String {
        let mut readings = self.scopes.iter().rev().flat_map(|scope| scope.values(names)).flatten();
        dotted(&names[readings.next().map_or(names.len() - 1, |first| first.qualifier_length)..])
    }

    /// The error for a column that no scope has, with the nearest name that one does have.
    pub fn unresolved(&self, names: &[Ident]) -> Error {
        let (path, at) = (dotted(names), names[0].at);
        let scopes = self.scopes.iter().rev().filter(|scope| !scope.is_growing);
        if scopes.clone().any(|scope| scope.readings(names).is_ok_and(|all| !all.is_empty())) {
            let message = format!(
                "Illegal column/field reference '{path}' with intermediate collection: \
                 join the collection in FROM to read its elements"
            );
            return Error::at(at, message);
        }
        let error = Error::at(at, format!("Could not resolve column/field reference: '{path}'"));
        let (qualifier, name) = (&names[..names.len() - 1], &names[names.len() - 1]);
        let known = scopes.flat_map(|scope| scope.star(qualifier, at)).flatten();
        let known: Vec<_> = known.map(|(name, _)| name).collect();
        match qualifier.last() {
            Some(table) if known.is_empty() => {
                error.suggesting(&table.name, self.scopes.iter().flat_map(Scope::aliases))
            }
            _ => error.suggesting(&name.name, known.iter().map(String::as_str)),
        }
    }
}
