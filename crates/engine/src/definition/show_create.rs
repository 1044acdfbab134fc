//! The statements that would make a table or view again.

use itertools::Itertools;
use nyala_catalog::{
    Column, FileFormat, HANDLER_PROPERTY, KEY_PROPERTY, Keyed, Partition, Properties,
    RANGE_PROPERTY, Table, TableKind,
};
use nyala_syntax::statement::RowFormat;
use nyala_syntax::{quote_name, quote_string, type_sql};
use tokio::task::block_in_place;

use super::lookup::{is_view, quoted_name};
use super::partitions::key_literal;
use super::properties::ROW_COUNT;
use super::{column_statistics, layout, primary_key, ranges, sort_order};
use crate::statement::StatementContext;
use crate::{Error, Result, planning, views};

/// With statistics, the partitions are made again too.
pub(super) fn sql(cx: &StatementContext, table: &Table, with_statistics: bool) -> Result<String> {
    if is_view(table) {
        let sql = block_in_place(|| planning::qualified_text(cx, table))?;
        let names = table.columns.iter().map(|column| with_comment(column, ""));
        let mut stored = table.properties.clone();
        let kind = stored.remove(views::STORE_PROPERTY).map_or("VIEW", |_| "MATERIALIZED VIEW");
        stored.remove(views::OPTIONS_PROPERTY);
        let head = format!("CREATE {kind} {} {}", quoted_name(&table.name), list(names));
        let properties = properties("TBLPROPERTIES", &stored);
        let clauses = [Some(head), comment(table), properties, Some(format!("AS\n{sql}"))];
        return Ok(clauses.into_iter().flatten().join("\n"));
    }
    let create = create_table(table)?;
    if !with_statistics {
        return Ok(create);
    }
    let name = quoted_name(&table.name);
    let of_partitions =
        table.partitions.iter().flat_map(|partition| partition_changes(table, partition));
    let changes = statistics_changes(table).chain(of_partitions);
    let alterations = changes.map(|change| format!("ALTER TABLE {name} {change}"));
    Ok([create].into_iter().chain(alterations).map(|statement| statement + ";").join("\n\n"))
}

fn create_table(table: &Table) -> Result<String> {
    if let FileFormat::Unsupported(reason) = &table.layout.format {
        return Err(Error::analysis(format!("Table {} cannot be shown: it {reason}", table.name)));
    }
    let external = if table.kind == TableKind::External { "EXTERNAL " } else { "" };
    let columns = list(definitions(table, table.data_columns()).chain(constraints(table)));
    let keys = table.partition_keys();
    let mut stored = table.properties.clone();
    stored.remove(RANGE_PROPERTY);
    let format = stored.remove(KEY_PROPERTY).map_or(table.layout.format.keyword(), |_| "KUDU");
    let handler = table.is_hbase().then(|| stored.remove(HANDLER_PROPERTY)).flatten();
    let order = stored.remove(sort_order::PROPERTY);
    let sort_by = (!table.sort_columns.is_empty()).then(|| {
        // DROP COLUMN can leave a Z-order with one column, which is written as a plain one.
        let order = order.as_deref().filter(|_| table.sort_columns.len() > 1);
        let names = table.sort_columns.iter().map(|name| quote_name(name).into_owned());
        format!("SORT BY {} {}", order.unwrap_or(sort_order::LEXICAL), list(names))
    });
    let buckets = table.buckets.as_ref();
    let clauses = [
        Some(format!("CREATE {external}TABLE {} {columns}", quoted_name(&table.name))),
        ranges::clause(table).or_else(|| {
            (!keys.is_empty()).then(|| format!("PARTITIONED BY {}", list(definitions(table, keys))))
        }),
        buckets.map(|buckets| format!("CLUSTERED BY {}", names(&buckets.columns))),
        sort_by,
        buckets.map(|buckets| format!("INTO {} BUCKETS", buckets.count)),
        comment(table),
        match layout::unusual_serde(&table.layout.format) {
            Some(class) => Some(format!("ROW FORMAT SERDE '{class}'")),
            None => row_format(layout::row_format(&table.layout.serde_properties)?),
        },
        properties("WITH SERDEPROPERTIES", &table.layout.serde_properties),
        Some(handler.map_or(format!("STORED AS {format}"), |it| {
            format!("STORED BY {}", quote_string(&it))
        })),
        (!table.is_hbase()).then(|| format!("LOCATION {}", quote_string(&table.layout.location))),
        properties("TBLPROPERTIES", &stored),
    ];
    Ok(clauses.into_iter().flatten().join("\n"))
}

fn constraints(table: &Table) -> impl Iterator<Item = String> {
    let primary = match table.keyed() {
        Some(Keyed { key, is_unique: true, .. }) => Some(format!("PRIMARY KEY {}", names(&key))),
        Some(Keyed { key, .. }) => Some(format!("NON UNIQUE PRIMARY KEY {}", names(&key))),
        None if table.primary_key.is_empty() => None,
        None => Some(format!("PRIMARY KEY {} DISABLE NOVALIDATE", names(&table.primary_key))),
    };
    primary.into_iter().chain(table.foreign_keys.iter().map(|key| {
        let (parent, parent_columns) = (quoted_name(&key.parent), names(&key.parent_columns));
        format!("FOREIGN KEY{} REFERENCES {parent}{parent_columns}", names(&key.columns))
    }))
}

fn statistics_changes(table: &Table) -> impl Iterator<Item = String> {
    let of_rows = table.statistics.row_count.map(|count| pairs([(ROW_COUNT, count.to_string())]));
    let of_columns = table.data_columns().iter().filter_map(|column| {
        let values = column_statistics::as_values(table.statistics.columns.get(&column.name)?);
        let name = quote_name(&column.name);
        (!values.is_empty()).then(|| format!("SET COLUMN STATS {name} {}", pairs(values)))
    });
    of_rows.map(|rows| format!("SET TBLPROPERTIES {rows}")).into_iter().chain(of_columns)
}

fn partition_changes(table: &Table, partition: &Partition) -> impl Iterator<Item = String> {
    let keys = table.partition_keys().iter().zip(&partition.values);
    let mut keys = keys
        .map(|(key, value)| format!("{}={}", quote_name(&key.name), key_literal(value, &key.ty)));
    let spec = format!("PARTITION ({})", keys.join(", "));
    let (own, usual) = (&partition.layout, &table.layout);
    let add = match table.range_column() {
        Some(_) => format!("{spec} SET LOCATION {}", quote_string(&own.location)),
        None => format!("ADD {spec} LOCATION {}", quote_string(&own.location)),
    };

    let lacked =
        usual.serde_properties.keys().filter(|key| !own.serde_properties.contains_key(*key));
    let lacked = lacked.map(|key| quote_string(key)).join(", ");
    let mut stored = partition.properties.clone();
    stored.extend(partition.row_count.map(|count| (ROW_COUNT.to_owned(), count.to_string())));
    let has_own_format = own.format.hive_classes() != usual.format.hive_classes();
    let serde = layout::unusual_serde(&own.format).filter(|_| has_own_format);
    let settings = [
        has_own_format.then(|| format!("SET FILEFORMAT {}", own.format.keyword())),
        serde.map(|class| format!("SET SERDE '{class}'")),
        properties("SET SERDEPROPERTIES", &own.serde_properties)
            .filter(|_| own.serde_properties != usual.serde_properties),
        (!lacked.is_empty()).then(|| format!("UNSET SERDEPROPERTIES ({lacked})")),
        properties("SET TBLPROPERTIES", &stored),
    ];
    [add]
        .into_iter()
        .chain(settings.into_iter().flatten().map(move |setting| format!("{spec} {setting}")))
}

fn comment(table: &Table) -> Option<String> {
    table.comment.as_deref().map(|text| format!("COMMENT {}", quote_string(text)))
}

fn properties(keywords: &str, properties: &Properties) -> Option<String> {
    (!properties.is_empty()).then(|| format!("{keywords} {}", pairs(properties)))
}

fn pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let mut pairs =
        pairs.into_iter().map(|(k, v)| quote_string(k.as_ref()) + "=" + &quote_string(v.as_ref()));
    format!("({})", pairs.join(", "))
}

fn names(names: &[String]) -> String {
    format!("({})", names.iter().map(|name| quote_name(name)).join(", "))
}

fn list(mut items: impl Iterator<Item = String>) -> String {
    format!("(\n  {}\n)", items.join(",\n  "))
}

fn definitions<'a>(table: &Table, columns: &'a [Column]) -> impl Iterator<Item = String> + use<'a> {
    let keyed = table.keyed().unwrap_or_default();
    columns.iter().map(move |column| {
        with_comment(
            column,
            &format!(" {}{}", type_sql(&column.ty), primary_key::options_sql(&keyed, column)),
        )
    })
}

fn with_comment(column: &Column, after_name: &str) -> String {
    let comment = column.comment.as_deref().map(|text| format!(" COMMENT {}", quote_string(text)));
    format!("{}{after_name}{}", quote_name(&column.name), comment.unwrap_or_default())
}

fn row_format(format: RowFormat) -> Option<String> {
    let clause = |(keywords, byte): (&str, Option<u8>)| {
        Some(format!("{keywords} BY {}", quote_string(&RowFormat::delimiter_text(byte?))))
    };
    let delimiters = [
        ("FIELDS TERMINATED", format.field_delimiter),
        ("ESCAPED", format.escape),
        ("LINES TERMINATED", format.line_delimiter),
    ];
    let clauses = delimiters.into_iter().filter_map(clause).join(" ");
    (!clauses.is_empty()).then(|| format!("ROW FORMAT DELIMITED {clauses}"))
}
