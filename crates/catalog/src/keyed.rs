//! Primary-key tables. What sets one apart is JSON in one property, so any metastore can keep it.
//!
//! That JSON is a stored format: add optional fields, never rename or remove one.

use std::collections::BTreeMap;
use std::sync::Arc;

use nyala_types::{Type, Value, text};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::partition::{parse_value, push_escaped};
use crate::{Column, Table};

pub const KEY_PROPERTY: &str = "nyala.primary_key";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keyed {
    /// It has every column that chooses a row's partition.
    pub key: Vec<String>,
    pub is_unique: bool,
    /// Only for the columns that have some.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<String, ColumnRules>,
    /// The names under which files still have columns that were dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
}

/// Values are text, with `%XX` for `%`, control characters and bytes that are not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnRules {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_required: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// Its value in the rows that were there before it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial: Option<String>,
    /// Its name in files, where that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored_as: Option<String>,
}

impl ColumnRules {
    /// `None` for NULL.
    pub fn spell(value: &Value, ty: &Type) -> Option<String> {
        (!value.is_null()).then(|| {
            let (mut bytes, mut spelled) = (Vec::new(), String::new());
            text::write_value(&mut bytes, value, ty);
            push_escaped(&mut spelled, &bytes, "%");
            spelled
        })
    }
}

fn read(spelled: Option<&String>, ty: &Type) -> Value {
    spelled.and_then(|it| parse_value(percent_decode_str(it).collect(), ty)).unwrap_or(Value::Null)
}

impl Keyed {
    pub fn is_required(&self, column: &Column) -> bool {
        self.key.contains(&column.name)
            || self.rules.get(&column.name).is_some_and(|it| it.is_required)
    }

    pub fn default_of(&self, column: &Column) -> Value {
        read(self.rules.get(&column.name).and_then(|it| it.default.as_ref()), &column.ty)
    }

    pub fn initial_of(&self, column: &Column) -> Value {
        read(self.rules.get(&column.name).and_then(|it| it.initial.as_ref()), &column.ty)
    }

    pub fn stored_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.rules.get(name).and_then(|it| it.stored_as.as_deref()).unwrap_or(name)
    }
}

impl Table {
    pub fn keyed(&self) -> Option<Keyed> {
        serde_json::from_str(self.properties.get(KEY_PROPERTY)?).ok()
    }

    pub fn is_keyed(&self) -> bool {
        self.properties.contains_key(KEY_PROPERTY)
    }

    pub fn set_keyed(&mut self, mut keyed: Keyed) {
        for (name, rules) in &mut keyed.rules {
            rules.stored_as.take_if(|stored| stored == name);
        }
        keyed.rules.retain(|_, rules| *rules != ColumnRules::default());
        let json = serde_json::to_string(&keyed).expect("its keys are strings");
        self.properties.insert(KEY_PROPERTY.to_owned(), json);
        self.primary_key = keyed.key;
    }

    /// The indexes of the columns of the enforced key that files hold, in the key's order.
    pub fn indexed_columns(&self) -> Vec<usize> {
        let index = |name: &String| self.data_columns().iter().position(|it| it.name == *name);
        self.keyed().iter().flat_map(|keyed| &keyed.key).filter_map(index).collect()
    }

    /// The table with the names that its columns have in files, and perhaps without its partitions.
    pub fn as_stored(self: &Arc<Self>) -> Arc<Self> {
        let Some(keyed) = self.keyed() else { return Arc::clone(self) };
        let mut stored = self.outline_with(Vec::new());
        let names = stored.columns.iter_mut().map(|column| &mut column.name);
        for name in names.chain(&mut stored.sort_columns) {
            *name = keyed.stored_name(name).to_owned();
        }
        Arc::new(stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_the_first_release_are_read() {
        let json = r#"{"key":["id"],"is_unique":true,"dropped":["old"],
            "rules":{"a":{"is_required":true,"default":"%FF%25","initial":"","stored_as":"b"}}}"#;
        let keyed: Keyed = serde_json::from_str(json).unwrap();
        let a = Column { name: "a".into(), ty: Type::String, comment: None };
        assert!(keyed.is_unique && keyed.is_required(&a) && keyed.stored_name("a") == "b");
        assert_eq!(
            [keyed.default_of(&a), keyed.initial_of(&a)],
            [&b"\xff%"[..], b""].map(Value::string)
        );
        assert_eq!(ColumnRules::spell(&keyed.default_of(&a), &a.ty), keyed.rules["a"].default);
    }
}
