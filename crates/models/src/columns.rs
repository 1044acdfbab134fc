//! The columns that a model takes, and the values of those that are categories, classes, items or users.

use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use foldhash::HashMap;
use nyala_types::{Type, Value};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// The only one whose values are no [`Key`]s.
    Number,
    Integer,
    Boolean,
    Text,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Key {
    Null,
    Integer(i64),
    Text(String),
    /// A string that is not UTF-8.
    Bytes(Vec<u8>),
}

/// Keys in order, each known by its place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Dictionary {
    pub keys: Vec<Key>,
    #[serde(skip)]
    places: OnceLock<Places>,
}

#[derive(Clone, Debug, Default)]
struct Places {
    of_integers: HashMap<i64, u32>,
    of_texts: HashMap<Vec<u8>, u32>,
    of_null: Option<u32>,
}

impl Kind {
    pub fn of_feature(ty: &Type) -> Option<Self> {
        match ty {
            _ if ty.is_numeric() || *ty == Type::Boolean => Some(Self::Number),
            _ => ty.is_string().then_some(Self::Text),
        }
    }

    pub fn of_key(ty: &Type) -> Option<Self> {
        match ty {
            Type::Boolean => Some(Self::Boolean),
            _ if ty.is_integer() => Some(Self::Integer),
            _ => ty.is_string().then_some(Self::Text),
        }
    }

    pub fn takes(self, ty: &Type) -> bool {
        *ty == Type::Null || [Self::of_feature(ty), Self::of_key(ty)].contains(&Some(self))
    }

    /// What a model's code is given.
    pub fn given_as(self) -> Type {
        match self {
            Self::Number => Type::Double,
            Self::Integer | Self::Boolean => Type::BigInt,
            Self::Text => Type::String,
        }
    }

    /// What a user is given.
    pub fn shown_as(self) -> Type {
        if self == Self::Boolean { Type::Boolean } else { self.given_as() }
    }

    pub fn value_of(self, key: &Key) -> Value {
        match key {
            Key::Null => Value::Null,
            Key::Integer(number) if self == Self::Boolean => Value::Boolean(*number != 0),
            Key::Integer(number) => Value::Int(*number),
            Key::Text(text) => Value::string(text),
            Key::Bytes(bytes) => Value::string(bytes),
        }
    }

    pub fn text_of(self, key: &Key) -> String {
        nyala_types::text::display(&self.value_of(key), &self.shown_as())
    }
}

impl Key {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Int(number) => Self::Integer(*number),
            Value::Bytes(bytes) => String::from_utf8(bytes.to_vec())
                .map_or_else(|it| Self::Bytes(it.into_bytes()), Self::Text),
            _ => Self::Null,
        }
    }

    pub fn at(array: &dyn Array, row: usize) -> Self {
        Self::of(&Value::from_array(array, row))
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                _ => 0,
            }
    }
}

impl Dictionary {
    pub fn new(keys: impl IntoIterator<Item = Key>) -> Self {
        let mut keys = Vec::from_iter(keys);
        keys.sort();
        keys.dedup();
        Self { keys, places: OnceLock::new() }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Of a column of integers or strings. `None` for a value that it lacks.
    pub fn places(&self, column: &ArrayRef) -> Vec<Option<u32>> {
        let places = self.places.get_or_init(|| self.index());
        let widened =
            column.data_type().is_integer().then(|| cast(column, &DataType::Int64).ok()).flatten();
        let column = widened.as_ref().unwrap_or(column);
        match column.as_primitive_opt::<Int64Type>() {
            Some(numbers) => numbers
                .iter()
                .map(|it| it.map_or(places.of_null, |it| places.of_integers.get(&it).copied()))
                .collect(),
            None => column
                .as_binary_view()
                .iter()
                .map(|it| it.map_or(places.of_null, |it| places.of_texts.get(it).copied()))
                .collect(),
        }
    }

    fn index(&self) -> Places {
        let mut places = Places::default();
        for (key, place) in self.keys.iter().zip(0..) {
            match key {
                Key::Null => places.of_null.replace(place),
                Key::Integer(number) => places.of_integers.insert(*number, place),
                Key::Text(text) => places.of_texts.insert(text.clone().into(), place),
                Key::Bytes(bytes) => places.of_texts.insert(bytes.clone(), place),
            };
        }
        places
    }
}
