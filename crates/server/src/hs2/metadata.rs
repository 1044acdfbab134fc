//! Answers to the metadata calls, in the column order of JDBC's `DatabaseMetaData`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use nyala_catalog::{Table, TableKind};
use nyala_engine::Access;
use nyala_types::{Field, Type, Value, arrow_schema};
use regex::{Regex, RegexBuilder};

use super::error::{Error, Result};
use super::messages::{
    GetColumns, GetCrossReference, GetFunctions, GetPrimaryKeys, GetSchemas, GetTables,
    OperationType,
};

const MAX_PATTERN_BYTES: usize = 1024;
const BUILTINS_DATABASE: &str = "_impala_builtins";
const NULLABLE: i64 = 1;

pub struct Listing {
    pub kind: OperationType,
    pub fields: Vec<Field>,
    pub rows: RecordBatch,
}

/// The cells that are not NULL, by the names of their columns.
type Row = Vec<(&'static str, Value)>;

/// `columns` is a list of names; one that is not a string has its type after a colon.
fn listing(kind: OperationType, columns: &str, rows: &[Row]) -> Listing {
    let field = |column: &str| match column.split_once(':') {
        Some((name, "bool")) => Field::new(name, Type::Boolean),
        Some((name, "smallint")) => Field::new(name, Type::SmallInt),
        Some((name, _int)) => Field::new(name, Type::Int),
        None => Field::new(column, Type::String),
    };
    let fields: Vec<Field> = columns.split_whitespace().map(field).collect();
    let arrays = fields.iter().map(|field| {
        let cells = rows.iter().map(|row| row.iter().find(|(name, _)| *name == field.name));
        field.ty.array_of(cells.map(|cell| cell.map_or(&Value::Null, |(_, value)| value)))
    });
    let rows = RecordBatch::try_new(arrow_schema(&fields), arrays.collect())
        .expect("each column has its field's type and a cell for each row");
    Listing { kind, fields, rows }
}

fn text(text: &str) -> Value {
    Value::string(text.as_bytes())
}

fn number(number: Option<i64>) -> Value {
    number.map_or(Value::Null, Value::Int)
}

/// A JDBC name pattern, in which `.*` also stands for anything, because impyla sends that.
pub struct Pattern(Option<Regex>);

impl Pattern {
    pub fn new(pattern: Option<&str>) -> Result<Self> {
        let pattern = match pattern {
            None | Some("" | "%" | ".*") => return Ok(Self(None)),
            Some(pattern) if pattern.len() <= MAX_PATTERN_BYTES => pattern,
            Some(_) => {
                return Err(Error::Refused(format!(
                    "A name pattern is limited to {MAX_PATTERN_BYTES} bytes"
                )));
            }
        };
        let mut regex = String::new();
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '%' => regex += ".*",
                '.' if characters.next_if_eq(&'*').is_some() => regex += ".*",
                '_' => regex += ".",
                '\\' => regex += &regex::escape(&characters.next().unwrap_or('\\').to_string()),
                _ => regex += &regex::escape(&character.to_string()),
            }
        }
        let regex = RegexBuilder::new(&format!("^{regex}$")).case_insensitive(true).build();
        Ok(Self(Some(
            regex.map_err(|error| Error::Refused(format!("Invalid name pattern: {error}")))?,
        )))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|regex| regex.is_match(name))
    }
}

async fn matching_databases(access: &Access, pattern: Option<&str>) -> Result<Vec<String>> {
    let pattern = Pattern::new(pattern)?;
    Ok(access.database_names().await?.into_iter().filter(|name| pattern.matches(name)).collect())
}

/// Whatever is dropped while this runs is left out.
async fn matching_tables(
    access: &Access,
    schema: Option<&str>,
    table: Option<&str>,
) -> Result<Vec<Arc<Table>>> {
    let pattern = Pattern::new(table)?;
    let mut tables = Vec::new();
    for database in matching_databases(access, schema).await? {
        tables.extend(access.tables(&database, |name| pattern.matches(name)).await?);
    }
    Ok(tables)
}

fn naming(table: &Table) -> Row {
    vec![("TABLE_SCHEM", text(&table.name.database)), ("TABLE_NAME", text(&table.name.table))]
}

pub fn catalogs() -> Listing {
    listing(OperationType::Catalogs, "TABLE_CAT", &[])
}

pub async fn schemas(access: Access, request: &GetSchemas) -> Result<Listing> {
    let names = matching_databases(&access, request.schema.as_deref()).await?;
    let row = |name: &String| vec![("TABLE_SCHEM", text(name)), ("TABLE_CATALOG", text(""))];
    let rows: Vec<Row> = names.iter().map(row).collect();
    Ok(listing(OperationType::Schemas, "TABLE_SCHEM TABLE_CATALOG", &rows))
}

pub fn table_types() -> Listing {
    let rows = ["TABLE", "VIEW"].map(|name| vec![("TABLE_TYPE", text(name))]);
    listing(OperationType::TableTypes, "TABLE_TYPE", &rows)
}

pub async fn tables(access: Access, request: &GetTables) -> Result<Listing> {
    let wanted = request.table_types.as_deref().unwrap_or_default();
    let mut rows = Vec::new();
    for table in
        matching_tables(&access, request.schema.as_deref(), request.table.as_deref()).await?
    {
        let kind = if matches!(table.kind, TableKind::View { .. }) { "VIEW" } else { "TABLE" };
        if wanted.is_empty() || wanted.iter().any(|name| name.eq_ignore_ascii_case(kind)) {
            let mut row = naming(&table);
            let remarks = text(table.comment.as_deref().unwrap_or_default());
            row.extend([("TABLE_CAT", text("")), ("TABLE_TYPE", text(kind)), ("REMARKS", remarks)]);
            rows.push(row);
        }
    }
    Ok(listing(OperationType::Tables, "TABLE_CAT TABLE_SCHEM TABLE_NAME TABLE_TYPE REMARKS", &rows))
}

pub async fn columns(access: Access, request: &GetColumns) -> Result<Listing> {
    let pattern = Pattern::new(request.column.as_deref())?;
    let mut rows = Vec::new();
    for table in
        matching_tables(&access, request.schema.as_deref(), request.table.as_deref()).await?
    {
        let hidden = access.hidden_columns(&table).await?;
        let numbered =
            table.declared_columns().iter().zip(1..).filter(|(it, _)| !hidden.contains(&it.name));
        for (column, position) in numbered.filter(|(column, _)| pattern.matches(&column.name)) {
            let jdbc = JdbcType::of(&column.ty);
            let mut row = naming(&table);
            row.extend(jdbc.cells(&column.ty));
            row.extend([
                ("COLUMN_NAME", text(&column.name)),
                ("COLUMN_SIZE", number(jdbc.size)),
                ("DECIMAL_DIGITS", number(jdbc.fraction_digits)),
                ("REMARKS", column.comment.as_deref().map_or(Value::Null, text)),
                ("ORDINAL_POSITION", Value::Int(position)),
                ("IS_NULLABLE", text("YES")),
                ("IS_AUTO_INCREMENT", text("NO")),
            ]);
            rows.push(row);
        }
    }
    let columns = "TABLE_CAT TABLE_SCHEM TABLE_NAME COLUMN_NAME DATA_TYPE:int TYPE_NAME
        COLUMN_SIZE:int BUFFER_LENGTH:int DECIMAL_DIGITS:int NUM_PREC_RADIX:int NULLABLE:int REMARKS
        COLUMN_DEF SQL_DATA_TYPE:int SQL_DATETIME_SUB:int CHAR_OCTET_LENGTH:int ORDINAL_POSITION:int
        IS_NULLABLE SCOPE_CATALOG SCOPE_SCHEMA SCOPE_TABLE SOURCE_DATA_TYPE:smallint IS_AUTO_INCREMENT";
    Ok(listing(OperationType::Columns, columns, &rows))
}

pub async fn functions(access: Access, request: &GetFunctions) -> Result<Listing> {
    const RETURNS_NO_TABLE: i64 = 1;
    let schemas = Pattern::new(request.schema.as_deref())?;
    let pattern = Pattern::new(request.function.as_deref())?;
    let builtins = nyala_functions::names().filter(|_| schemas.matches(BUILTINS_DATABASE));
    let mut names =
        Vec::from_iter(builtins.map(|name| (BUILTINS_DATABASE.to_owned(), name.to_owned())));
    for database in access.database_names().await?.into_iter().filter(|it| schemas.matches(it)) {
        let own = access.function_names(&database).await?;
        names.extend(own.into_iter().map(|name| (database.clone(), name)));
    }
    names.retain(|(_, name)| pattern.matches(name));
    let row = |(database, name): (String, String)| {
        vec![
            ("FUNCTION_SCHEM", text(&database)),
            ("FUNCTION_NAME", text(&name)),
            ("REMARKS", text("")),
            ("FUNCTION_TYPE", Value::Int(RETURNS_NO_TABLE)),
            ("SPECIFIC_NAME", text(&name)),
        ]
    };
    let columns =
        "FUNCTION_CAT FUNCTION_SCHEM FUNCTION_NAME REMARKS FUNCTION_TYPE:int SPECIFIC_NAME";
    Ok(listing(OperationType::Functions, columns, &names.into_iter().map(row).collect::<Vec<_>>()))
}

pub fn type_info() -> Listing {
    const SEARCHABLE: i64 = 3;
    let mut widest = [
        Type::Boolean,
        Type::TinyInt,
        Type::SmallInt,
        Type::Int,
        Type::BigInt,
        Type::Float,
        Type::Double,
        Type::Decimal { precision: Type::MAX_PRECISION, scale: Type::MAX_PRECISION },
        Type::String,
        Type::Varchar(Type::MAX_VARCHAR_LENGTH),
        Type::Char(Type::MAX_CHAR_LENGTH),
        Type::Binary,
        Type::Date,
        Type::Timestamp,
    ];
    widest.sort_by_key(|ty| JdbcType::of(ty).code);
    let rows = widest.map(|ty| {
        let jdbc = JdbcType::of(&ty);
        let mut row = jdbc.cells(&ty);
        row.extend([
            ("PRECISION", number(jdbc.size)),
            ("CASE_SENSITIVE", Value::Boolean(ty.is_string())),
            ("SEARCHABLE", Value::Int(SEARCHABLE)),
            ("UNSIGNED_ATTRIBUTE", Value::Boolean(!ty.is_numeric())),
            ("FIXED_PREC_SCALE", Value::Boolean(false)),
            ("AUTO_INCREMENT", Value::Boolean(false)),
            ("MINIMUM_SCALE", Value::Int(0)),
            ("MAXIMUM_SCALE", Value::Int(jdbc.fraction_digits.unwrap_or(0))),
        ]);
        row
    });
    let columns =
        "TYPE_NAME DATA_TYPE:int PRECISION:int LITERAL_PREFIX LITERAL_SUFFIX CREATE_PARAMS
        NULLABLE:smallint CASE_SENSITIVE:bool SEARCHABLE:smallint UNSIGNED_ATTRIBUTE:bool
        FIXED_PREC_SCALE:bool AUTO_INCREMENT:bool LOCAL_TYPE_NAME MINIMUM_SCALE:smallint
        MAXIMUM_SCALE:smallint SQL_DATA_TYPE:int SQL_DATETIME_SUB:int NUM_PREC_RADIX:int";
    listing(OperationType::TypeInfo, columns, &rows)
}

/// Keys are asked for by names, not patterns. A missing name is any.
fn is_named(wanted: &Option<String>, name: &str) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted.is_empty() || wanted.eq_ignore_ascii_case(name))
}

async fn tables_with_keys(
    access: &Access,
    schema: &Option<String>,
    table: &Option<String>,
) -> Result<Vec<Arc<Table>>> {
    let mut tables = Vec::new();
    for database in access.database_names().await?.iter().filter(|name| is_named(schema, name)) {
        for found in access.tables(database, |name| is_named(table, name)).await? {
            tables.extend(access.sees_all_of(&found).await?.then_some(found));
        }
    }
    Ok(tables)
}

pub async fn primary_keys(access: Access, request: &GetPrimaryKeys) -> Result<Listing> {
    let mut rows = Vec::new();
    for table in tables_with_keys(&access, &request.schema, &request.table).await? {
        for (column, place) in table.primary_key.iter().zip(1..) {
            rows.push(
                [
                    naming(&table),
                    vec![("COLUMN_NAME", text(column)), ("KEY_SEQ", Value::Int(place))],
                ]
                .concat(),
            );
        }
    }
    let columns = "TABLE_CAT TABLE_SCHEM TABLE_NAME COLUMN_NAME KEY_SEQ:int PK_NAME";
    Ok(listing(OperationType::Other, columns, &rows))
}

pub async fn cross_reference(access: Access, request: &GetCrossReference) -> Result<Listing> {
    const NO_ACTION: Value = Value::Int(3);
    const NOT_DEFERRABLE: Value = Value::Int(7);
    let mut rows = Vec::new();
    for table in tables_with_keys(&access, &request.schema, &request.table).await? {
        let keys = table.foreign_keys.iter().filter(|key| {
            is_named(&request.parent_schema, &key.parent.database)
                && is_named(&request.parent_table, &key.parent.table)
        });
        for key in keys {
            rows.extend(key.columns.iter().zip(&key.parent_columns).zip(1..).map(
                |((own, parents), place)| {
                    vec![
                        ("PKTABLE_SCHEM", text(&key.parent.database)),
                        ("PKTABLE_NAME", text(&key.parent.table)),
                        ("PKCOLUMN_NAME", text(parents)),
                        ("FKTABLE_SCHEM", text(&table.name.database)),
                        ("FKTABLE_NAME", text(&table.name.table)),
                        ("FKCOLUMN_NAME", text(own)),
                        ("KEY_SEQ", Value::Int(place)),
                        ("UPDATE_RULE", NO_ACTION),
                        ("DELETE_RULE", NO_ACTION),
                        ("DEFERRABILITY", NOT_DEFERRABLE),
                    ]
                },
            ));
        }
    }
    let columns = "PKTABLE_CAT PKTABLE_SCHEM PKTABLE_NAME PKCOLUMN_NAME FKTABLE_CAT FKTABLE_SCHEM
        FKTABLE_NAME FKCOLUMN_NAME KEY_SEQ:int UPDATE_RULE:int DELETE_RULE:int FK_NAME PK_NAME
        DEFERRABILITY:int";
    Ok(listing(OperationType::Other, columns, &rows))
}

struct JdbcType {
    /// From `java.sql.Types`.
    code: i64,
    /// In digits or characters.
    size: Option<i64>,
    fraction_digits: Option<i64>,
}

impl JdbcType {
    fn of(ty: &Type) -> Self {
        let unbounded = Some(i64::from(i32::MAX));
        let (code, size, fraction_digits) = match *ty {
            Type::Null => (0, None, None),
            Type::Boolean => (16, None, Some(0)),
            Type::TinyInt => (-6, Some(3), Some(0)),
            Type::SmallInt => (5, Some(5), Some(0)),
            Type::Int => (4, Some(10), Some(0)),
            Type::BigInt => (-5, Some(19), Some(0)),
            Type::Float => (6, Some(7), Some(7)),
            Type::Double => (8, Some(15), Some(15)),
            Type::Decimal { precision, scale } => (3, Some(precision.into()), Some(scale.into())),
            Type::String => (12, unbounded, None),
            Type::Varchar(length) => (12, Some(length.into()), None),
            Type::Char(length) => (1, Some(length.into()), None),
            Type::Binary => (-2, unbounded, None),
            Type::Date => (91, Some(10), Some(0)),
            Type::Timestamp => (93, Some(29), Some(9)),
            Type::Array(_) | Type::Map(..) => (2003, None, None),
            Type::Struct(_) => (2002, None, None),
        };
        Self { code, size, fraction_digits }
    }

    /// What the lists of columns and of types have in common.
    fn cells(&self, ty: &Type) -> Row {
        let mut name = ty.to_string();
        if let Some(parameters) = name.find('(').filter(|_| !ty.is_nested()) {
            name.truncate(parameters);
        }
        vec![
            ("TYPE_NAME", text(&name)),
            ("DATA_TYPE", Value::Int(self.code)),
            ("NUM_PREC_RADIX", number(ty.is_numeric().then_some(10))),
            ("NULLABLE", Value::Int(NULLABLE)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_take_jdbc_wildcards_and_nothing_else_from_regular_expressions() {
        let matching = |pattern| {
            let pattern = Pattern::new(Some(pattern)).unwrap();
            ["a_b", "axb", "a.b", "a(b"]
                .into_iter()
                .filter(|name| pattern.matches(name))
                .collect::<Vec<_>>()
        };
        assert_eq!(matching("A_B").len(), 4);
        assert_eq!(matching(r"a\_b"), ["a_b"]);
        assert_eq!(matching("a.b"), ["a.b"]);
        assert_eq!(matching("a(%"), ["a(b"]);
        assert_eq!(matching(".*xb"), ["axb"]);
        assert!(matching("a").is_empty());
    }
}
