//! How the columns of a table lie in HBase, as Hive's `hbase.columns.mapping` says.

use nyala_types::Type;

use crate::{Column, DEFAULT_DATABASE, FileFormat, Table};

pub const HANDLER_PROPERTY: &str = "storage_handler";
pub const HBASE_HANDLER: &str = "org.apache.hadoop.hive.hbase.HBaseStorageHandler";
pub const HBASE_TABLE_PROPERTY: &str = "hbase.table.name";
const MAPPING: &str = "hbase.columns.mapping";
const DEFAULT_STORAGE: &str = "hbase.table.default.storage.type";

#[derive(Clone, Debug, PartialEq)]
pub struct HBaseMapping {
    /// Its name in HBase.
    pub table: String,
    /// One for each of the table's.
    pub columns: Vec<HBaseColumn>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HBaseColumn {
    pub ty: Type,
    pub source: HBaseSource,
    /// A number or BOOLEAN is stored as HBase's `Bytes.toBytes` gives it, not as text.
    pub is_binary: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HBaseSource {
    RowKey,
    Cell {
        family: String,
        qualifier: String,
    },
    /// All its cells, or those whose qualifiers have a prefix.
    Family(String),
    /// When the newest of the row's mapped cells was written.
    Timestamp,
}

impl HBaseColumn {
    pub fn is_readable(&self) -> bool {
        !self.ty.is_nested() && !matches!(self.source, HBaseSource::Family(_))
    }
}

impl HBaseMapping {
    /// The index of the row key, if each of its values has only one spelling. Other keys cannot be
    /// looked for: `7` and `07` are the same number.
    pub fn searchable_key(&self) -> Option<usize> {
        self.columns.iter().position(|HBaseColumn { ty, source, is_binary }| {
            *source == HBaseSource::RowKey
                && (matches!(ty, Type::String | Type::Binary) || *is_binary && ty.is_integer())
        })
    }
}

impl Table {
    pub fn is_hbase(&self) -> bool {
        self.layout.format == FileFormat::HBase
    }

    /// Fails with the reason, which follows "it".
    pub fn hbase_mapping(&self) -> Result<HBaseMapping, String> {
        let text = self.property(MAPPING).ok_or(format!("lacks the serde property {MAPPING}"))?;
        let mut entries = Vec::from_iter(text.split(',').map(str::trim));
        let is_key = |entry: &&str| entry.split('#').next() == Some(":key");
        match entries.iter().copied().filter(is_key).count() {
            0 => entries.insert(0, ":key"),
            1 => {}
            _ => return Err(format!("has :key twice in {MAPPING}")),
        }
        if entries.len() != self.columns.len() {
            let (columns, entries) = (self.columns.len(), entries.len());
            return Err(format!("has {columns} columns, but {entries} in {MAPPING}, with the key"));
        }
        let default = self.property(DEFAULT_STORAGE).unwrap_or("string");
        let columns =
            self.columns.iter().zip(entries).map(|(it, entry)| column_of(it, entry, default));
        let table = self.property(HBASE_TABLE_PROPERTY).map_or_else(
            || match &*self.name.database {
                DEFAULT_DATABASE => self.name.table.clone(),
                _ => self.name.to_string(),
            },
            str::to_owned,
        );
        Ok(HBaseMapping { table, columns: columns.collect::<Result<_, _>>()? })
    }
}

fn column_of(column: &Column, entry: &str, default: &str) -> Result<HBaseColumn, String> {
    let malformed =
        || format!("has '{entry}' in {MAPPING}, which is no FAMILY:QUALIFIER[#b or #s]");
    let (place, storage) = entry.split_once('#').unwrap_or((entry, "-"));
    let source = match place.split_once(':').ok_or_else(malformed)? {
        ("", "timestamp") => HBaseSource::Timestamp,
        ("", "key") => HBaseSource::RowKey,
        ("", _) => return Err(malformed()),
        (family, prefix) if prefix.is_empty() || prefix.ends_with(".*") => {
            HBaseSource::Family(family.to_owned())
        }
        (family, qualifier) => {
            HBaseSource::Cell { family: family.to_owned(), qualifier: qualifier.to_owned() }
        }
    };
    let is_binary = match if storage == "-" { default } else { storage } {
        _ if matches!(source, HBaseSource::Family(_) | HBaseSource::Timestamp) => false,
        word if "string".starts_with(word) => false,
        word if "binary".starts_with(word) => true,
        word => return Err(format!("has the storage type '{word}', not string or binary")),
    };
    let ty = column.ty.clone();
    let has_binary_form = ty.is_integer() || ty.is_floating_point() || ty == Type::Boolean;
    Ok(HBaseColumn { ty, source, is_binary: is_binary && has_binary_form })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TableName;

    fn mapping(types: &[Type], properties: &[(&str, &str)]) -> Result<HBaseMapping, String> {
        let column = |ty: &Type| Column { name: "c".into(), ty: ty.clone(), comment: None };
        let table = Table {
            name: TableName { database: "d".into(), table: "t".into() },
            columns: types.iter().map(column).collect(),
            properties: properties.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect(),
            ..Table::default()
        };
        table.hbase_mapping()
    }

    #[test]
    fn the_key_may_be_left_out_and_the_storage_type_has_a_default() {
        let types = [Type::Int, Type::Double, Type::Int, Type::Date];
        let given = [(MAPPING, "f:a, f:b#s,\n g:c:d"), (DEFAULT_STORAGE, "binary")];
        let found = mapping(&types, &given).unwrap();
        assert_eq!((&*found.table, found.searchable_key()), ("d.t", Some(0)));
        let binaries = found.columns.iter().map(|column| column.is_binary);
        assert_eq!(Vec::from_iter(binaries), [true, true, false, false]);
        let cell = HBaseSource::Cell { family: "g".into(), qualifier: "c:d".into() };
        assert_eq!(found.columns[3].source, cell);
    }

    #[test]
    fn a_number_as_text_is_no_searchable_key() {
        let key = |ty, entry| mapping(&[ty], &[(MAPPING, entry)]).unwrap().searchable_key();
        assert_eq!([key(Type::Int, ":key"), key(Type::Varchar(2), ":key")], [None, None]);
        assert_eq!([key(Type::Int, ":key#bin"), key(Type::String, ":key")], [Some(0), Some(0)]);
    }

    #[test]
    fn a_wrong_mapping_says_what_is_wrong() {
        for (text, reason) in [
            (":key", "has 2 columns, but 1"),
            (":key,:key", ":key twice"),
            (":key,a", "has 'a' in"),
            (":key,f:a#x", "storage type 'x'"),
        ] {
            let found = mapping(&[Type::String, Type::Int], &[(MAPPING, text)]).unwrap_err();
            assert!(found.contains(reason), "{found}");
        }
    }
}
