//! DESCRIBE. The detailed form has Hive's layout, padding included, which dbt and Ibis parse.

use std::sync::Arc;

use chrono::DateTime;
use itertools::Itertools;
use nyala_catalog::{Column, Database, FileFormat, Keyed, Owner, Table, TableKind};
use nyala_syntax::ast::Ident;
use nyala_types::{Field, Type, Value, text};
use tokio::task::block_in_place;

use super::lookup::{self, error_at, unknown};
use super::properties;
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Result, planning};

const HEADER: [&str; 3] = ["name", "type", "comment"];

pub(super) fn database(database: Database, detailed: bool) -> Rows {
    let Database { name, comment, location, managed_location, owner, properties } = database;
    let mut rows = vec![[&*name, &location, comment.as_deref().unwrap_or_default()]];
    rows.extend(managed_location.as_deref().map(|location| ["managedlocation:", location, ""]));
    if detailed {
        rows.extend([["Owner: ", "", ""], ["", &owner.name, owner_type(&owner)]]);
        rows.extend((!properties.is_empty()).then_some(["Parameter: ", "", ""]));
        rows.extend(properties.iter().map(|(key, value)| ["", key, value]));
    }
    let rows = rows.into_iter().map(|row| row.map(str::to_owned));
    Rows::of_text(["name", "location", "comment"], rows)
}

fn owner_type(owner: &Owner) -> &'static str {
    if owner.is_role { "ROLE" } else { "USER" }
}

pub(super) async fn path(cx: &StatementContext, path: &[Ident], detailed: bool) -> Result<Rows> {
    let unresolved = format!("Could not resolve path: '{}'", lookup::dotted(path));
    let (table, members) = resolve(cx, path, &unresolved).await?;
    let hidden = cx.access.hidden_columns(&table).await?;
    let mut inside = table.declared_columns().to_vec();
    inside.retain(|column| !hidden.contains(&column.name));
    if members.is_empty() {
        return match table.keyed() {
            _ if detailed => details(cx, &table),
            Some(keyed) => Ok(keyed_columns(&inside, &keyed)),
            None => Ok(columns(&inside)),
        };
    }
    if detailed {
        return Err(error_at(path[0].at, "DESCRIBE FORMATTED|EXTENDED must refer to a table"));
    }
    let mut implicit = Vec::new();
    for member in members {
        let found = inside.iter().chain(&implicit).find(|known| known.name == member.name);
        let Some(Column { ty, .. }) = found.cloned() else {
            return Err(unknown(member, unresolved, inside.iter().map(|column| &*column.name)));
        };
        if !ty.is_nested() {
            let path = lookup::dotted(path);
            let message = format!("Cannot describe path '{path}' targeting scalar type: {ty}");
            return Err(error_at(member.at, message));
        }
        inside = members_of(&ty);
        // A path may leave out `item` or `value` on its way into a struct.
        implicit = match &ty {
            Type::Array(inner) | Type::Map(_, inner) if matches!(**inner, Type::Struct(_)) => {
                members_of(inner)
            }
            _ => Vec::new(),
        };
    }
    Ok(columns(&inside))
}

/// The table at the start of the path, and the rest of the path.
async fn resolve<'a>(
    cx: &StatementContext,
    path: &'a [Ident],
    unresolved: &str,
) -> Result<(Arc<Table>, &'a [Ident])> {
    for (name, members) in [2, 1].into_iter().filter_map(|length| path.split_at_checked(length)) {
        if let Some(table) = lookup::find_table(cx, name).await? {
            return Ok((table, members));
        }
    }
    let (database, table) = lookup::qualify(cx, &path[..path.len().min(2)])?;
    let catalog = &cx.engine.catalog;
    let (missing, known) = match catalog.database(&database.name).await? {
        Some(_) => (table, cx.access.table_names(&database.name).await?),
        None => (database, cx.access.database_names().await?),
    };
    Err(unknown(&missing, unresolved, known.iter().map(String::as_str)))
}

fn members_of(ty: &Type) -> Vec<Column> {
    let member =
        |name: &str, ty: &Type| Column { name: name.into(), ty: ty.clone(), comment: None };
    match ty {
        Type::Array(item) => vec![member("item", item), member("pos", &Type::BigInt)],
        Type::Map(key, value) => vec![member("key", key), member("value", value)],
        Type::Struct(fields) => fields.iter().map(|field| member(&field.name, &field.ty)).collect(),
        _ => Vec::new(),
    }
}

fn columns(columns: &[Column]) -> Rows {
    let rows = columns.iter().map(|Column { name, ty, comment }| {
        [name.clone(), indented(ty, ""), comment.clone().unwrap_or_default()]
    });
    Rows::of_text(HEADER, rows)
}

/// As Impala describes a Kudu table, less what is particular to Kudu's files.
fn keyed_columns(columns: &[Column], keyed: &Keyed) -> Rows {
    let rows = columns.iter().map(|column @ Column { name, ty, comment }| {
        let (is_key, default) = (keyed.key.contains(name), keyed.default_of(column));
        [
            name.clone(),
            indented(ty, ""),
            comment.clone().unwrap_or_default(),
            is_key.to_string(),
            if is_key { keyed.is_unique.to_string() } else { String::new() },
            (!keyed.is_required(column)).to_string(),
            if default.is_null() { String::new() } else { text::display(&default, ty) },
        ]
    });
    Rows::of_text(
        ["name", "type", "comment", "primary_key", "key_unique", "nullable", "default_value"],
        rows,
    )
}

/// The type in lower case, with each member of a struct on a line of its own.
fn indented(ty: &Type, indent: &str) -> String {
    match ty {
        Type::Array(item) => format!("array<{}>", indented(item, indent)),
        Type::Map(key, value) => {
            format!("map<{},{}>", indented(key, indent), indented(value, indent))
        }
        Type::Struct(fields) => {
            let deeper = format!("{indent}  ");
            let member =
                |Field { name, ty }: &Field| format!("{deeper}{name}:{}", indented(ty, &deeper));
            format!("struct<\n{}\n{indent}>", fields.iter().map(member).join(",\n"))
        }
        _ => ty.to_string().to_lowercase(),
    }
}

/// The rows of the detailed form.
#[derive(Default)]
struct Report(Vec<Vec<Value>>);

fn padded(text: &str) -> Value {
    Value::string(format!("{text:20}"))
}

impl Report {
    fn line(&mut self, text: &str) {
        self.0.push(vec![Value::string(text), Value::Null, Value::Null]);
    }

    fn section(&mut self, title: &str) {
        self.line("");
        self.line(title);
    }

    fn field(&mut self, label: &str, value: &str) {
        self.0.push(vec![padded(label), padded(value), Value::Null]);
    }

    fn parameter(&mut self, key: &str, value: &str) {
        self.0.push(vec![Value::string(""), padded(key), padded(value)]);
    }

    fn columns(&mut self, columns: &[Column]) {
        self.0.push(vec![
            Value::string(format!("{:22}", "# col_name")),
            padded("data_type"),
            padded("comment"),
        ]);
        self.line("");
        for Column { name, ty, comment } in columns {
            let comment = comment.as_ref().map_or(Value::Null, Value::string);
            self.0.push(vec![
                Value::string(name),
                Value::string(ty.to_string().to_lowercase()),
                comment,
            ]);
        }
    }
}

fn details(cx: &StatementContext, table: &Table) -> Result<Rows> {
    let mut report = Report::default();
    report.columns(table.data_columns());
    if table.partition_key_count > 0 {
        report.section("# Partition Information");
        report.columns(table.partition_keys());
    }

    report.section("# Detailed Table Information");
    report.field("Database:", &table.name.database);
    report.field("OwnerType:", owner_type(&table.owner));
    report.field("Owner:", &table.owner.name);
    let created = DateTime::from_timestamp(table.created_unix_seconds, 0).unwrap_or_default();
    report.field("CreateTime:", &created.format("%a %b %d %H:%M:%S UTC %Y").to_string());
    report.field("LastAccessTime:", "UNKNOWN");
    report.field("Retention:", "0");
    if !lookup::is_view(table) {
        report.field("Location:", &table.layout.location);
    }
    let kind = match table.kind {
        TableKind::Managed => "MANAGED_TABLE",
        TableKind::External => "EXTERNAL_TABLE",
        TableKind::View { .. } => "VIRTUAL_VIEW",
    };
    report.field("Table Type:", kind);
    report.line("Table Parameters:");
    properties::all(table).iter().for_each(|(key, value)| report.parameter(key, value));

    report.section("# Storage Information");
    storage_details(&mut report, table);
    if let TableKind::View { sql, .. } = &table.kind {
        report.section("# View Information");
        report.field("View Original Text:", sql);
        let qualified = block_in_place(|| planning::qualified_text(cx, table))?;
        report.field("View Expanded Text:", &qualified);
    }
    report.section("# Constraints");
    constraint_details(&mut report, table);
    Ok(Rows::new(HEADER.map(|name| Field::new(name, Type::String)).into(), &report.0))
}

/// Clients tell the format by the names of Hive's classes for it.
fn storage_details(report: &mut Report, table: &Table) {
    let format = (!lookup::is_view(table)).then_some(&table.layout.format);
    let classes = format.and_then(FileFormat::hive_classes);
    let classes = classes.map_or(["null"; 3], |it| [it.serde, it.input, it.output]);
    for (label, class) in ["SerDe Library:", "InputFormat:", "OutputFormat:"].iter().zip(classes) {
        report.field(label, class);
    }
    report.field("Compressed:", "No");
    let (count, columns) = table.buckets.as_ref().map_or((0, &[][..]), |b| (b.count, &b.columns));
    report.field("Num Buckets:", &count.to_string());
    report.field("Bucket Columns:", &format!("[{}]", columns.join(", ")));
    report.field("Sort Columns:", "[]");
    if !table.layout.serde_properties.is_empty() {
        report.line("Storage Desc Params:");
    }
    for (key, value) in &table.layout.serde_properties {
        let quoted = nyala_syntax::quote_string(value);
        report.parameter(key, &quoted[1..quoted.len() - 1]);
    }
}

fn constraint_details(report: &mut Report, table: &Table) {
    if !table.primary_key.is_empty() {
        report.section("# Primary Key");
        report.field("Table:", &table.name.to_string());
        table.primary_key.iter().for_each(|column| report.field("Column Name:", column));
    }
    if !table.foreign_keys.is_empty() {
        report.section("# Foreign Keys");
        report.field("Table:", &table.name.to_string());
    }
    for key in &table.foreign_keys {
        for (number, (own, other)) in (1..).zip(key.columns.iter().zip(&key.parent_columns)) {
            report.0.push(vec![
                padded(&format!("Parent Column Name:{}.{other}", key.parent)),
                padded(&format!("Column Name:{own}")),
                padded(&format!("Key Sequence:{number}")),
            ]);
        }
    }
}
