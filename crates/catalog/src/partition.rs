//! Partitions' names, which are also their folders: `year=2024/city=a%2Fb`, as Hive writes them.
//!
//! A name identifies its partition. NULL and the empty string share one, which reads back as NULL.

use std::cmp::Ordering;
use std::fmt::Write;

use chrono::{Datelike, NaiveDate, NaiveDateTime};
use nyala_types::{Type, Value, text};
use percent_encoding::percent_decode_str;

use crate::{Column, Error, Layout, Partition, Result, Table};

/// Stands for a NULL or empty value in a folder's name.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Hive escapes these, and the control characters.
const ESCAPED: &str = "\"#%'*/:=?\\{[]^";

impl Table {
    /// The path of a partition's folder below the table's; empty if the table has no keys.
    pub fn partition_name(&self, values: &[Value]) -> String {
        let mut name = String::new();
        for (key, value) in self.partition_keys().iter().zip(values) {
            if !name.is_empty() {
                name.push('/');
            }
            push_escaped(&mut name, key.name.as_bytes(), ESCAPED);
            name.push('=');
            let mut text = Vec::new();
            if !value.is_null() {
                text::write_value(&mut text, value, &key.ty);
            }
            push_escaped(
                &mut name,
                if text.is_empty() { NULL_PARTITION.as_bytes() } else { &text },
                ESCAPED,
            );
        }
        name
    }

    /// The values that a partition's name stands for.
    pub fn parse_partition_name(&self, name: &str) -> Result<Vec<Value>> {
        let folders = name.split_terminator('/');
        let keys = self.partition_keys().iter();
        let values: Option<Vec<_>> = keys
            .zip(folders.clone())
            .map(|(key, name)| parse_partition_folder(key, name))
            .collect();
        values.filter(|_| folders.count() == self.partition_key_count).ok_or_else(|| {
            Error::InvalidPartition { table: self.name.clone(), partition: name.to_owned() }
        })
    }

    /// The values as they read back from their name, which is how partitions hold them.
    pub fn canonical_partition_values(&self, values: &[Value]) -> Result<Vec<Value>> {
        self.parse_partition_name(&self.partition_name(values))
    }

    /// Finds a partition by its canonical values. The partitions must be in the order in which the
    /// catalog gave them.
    pub fn partition(&self, values: &[Value]) -> Option<&Partition> {
        let found = self.partitions.binary_search_by(|other| compare_values(&other.values, values));
        found.ok().map(|index| &self.partitions[index])
    }

    /// A partition in its usual folder and the table's format, not yet added to the table.
    pub fn new_partition(&self, values: Vec<Value>) -> Partition {
        let location = format!("{}/{}", self.layout.location, self.partition_name(&values));
        Partition {
            values,
            layout: Layout { location, ..self.layout.clone() },
            ..Default::default()
        }
    }

    /// Fails for a table of Hive's that nyala can only list or read.
    pub fn check_changeable(&self) -> Result<()> {
        let twins = || {
            let name = self.partition_name(&first_twin(&self.partitions)?.values);
            Some(format!("has two partitions that both mean {name}. Drop one in Hive or Spark"))
        };
        let reason = self.unsupported_reason().map(str::to_owned).or_else(twins);
        reason
            .map_or(Ok(()), |reason| Err(Error::Unchangeable { table: self.name.clone(), reason }))
    }

    /// Makes the partitions canonical, ordered and distinct. Those of `settled` are canonical already.
    pub(crate) fn settle_partitions(&mut self, settled: Option<&Table>) -> Result<()> {
        let mut partitions = std::mem::take(&mut self.partitions);
        for partition in &mut partitions {
            if settled.is_none_or(|settled| settled.partition(&partition.values).is_none()) {
                partition.values = self.canonical_partition_values(&partition.values)?;
            }
        }
        partitions.sort_by(|a, b| compare_values(&a.values, &b.values));
        if let Some(twin) = first_twin(&partitions) {
            let partition = self.partition_name(&twin.values);
            return Err(Error::PartitionExists { table: self.name.clone(), partition });
        }
        self.partitions = partitions;
        Ok(())
    }
}

fn first_twin(ordered: &[Partition]) -> Option<&Partition> {
    ordered.windows(2).find(|pair| pair[0].values == pair[1].values).map(|pair| &pair[0])
}

/// A total order, with NULL first.
pub(crate) fn compare_values(left: &[Value], right: &[Value]) -> Ordering {
    let mut orders = left.iter().zip(right).map(|pair| match pair {
        (Value::Float(a), Value::Float(b)) => a.total_cmp(b),
        (a, b) => a.compare(b).unwrap_or_else(|| b.is_null().cmp(&a.is_null())),
    });
    orders.find(|order| order.is_ne()).unwrap_or_else(|| left.len().cmp(&right.len()))
}

/// Writes control characters, those in `escaped` and bytes that are not UTF-8 as `%XX`.
pub(crate) fn push_escaped(name: &mut String, text: &[u8], escaped: &str) {
    let escape = |name: &mut String, byte: u8| {
        write!(name, "%{byte:02X}").expect("a String accepts every write");
    };
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_ascii_control() || escaped.contains(character) {
                escape(name, character as u8);
            } else {
                name.push(character);
            }
        }
        chunk.invalid().iter().for_each(|&byte| escape(name, byte));
    }
}

/// The value in one folder's name, such as `year=2024`; `None` if it is for another key, or is no
/// value of the key's type.
pub fn parse_partition_folder(key: &Column, folder: &str) -> Option<Value> {
    let (name, value) = folder.split_once('=')?;
    if percent_decode_str(name).decode_utf8().ok()?.to_lowercase() != key.name {
        return None;
    }
    let value: Vec<u8> = percent_decode_str(value).collect();
    if value.is_empty() || value == NULL_PARTITION.as_bytes() {
        return Some(Value::Null);
    }
    parse_value(value, &key.ty)
}

pub(crate) fn parse_value(mut bytes: Vec<u8>, ty: &Type) -> Option<Value> {
    match *ty {
        Type::String | Type::Binary => {}
        Type::Varchar(length) => bytes.truncate(length as usize),
        Type::Char(length) => bytes.resize(length as usize, b' '),
        _ => return parse_text(str::from_utf8(&bytes).ok()?, ty),
    }
    Some(Value::string(bytes))
}

pub(crate) fn parse_text(text: &str, ty: &Type) -> Option<Value> {
    Some(match *ty {
        Type::Boolean => Value::Boolean(text.to_ascii_lowercase().parse().ok()?),
        Type::TinyInt => Value::Int(text.parse::<i8>().ok()?.into()),
        Type::SmallInt => Value::Int(text.parse::<i16>().ok()?.into()),
        Type::Int => Value::Int(text.parse::<i32>().ok()?.into()),
        Type::BigInt => Value::Int(text.parse().ok()?),
        Type::Float => Value::Float(text.parse::<f32>().ok()?.into()),
        Type::Double => Value::Float(text.parse().ok()?),
        Type::Decimal { precision, scale } => {
            Value::Decimal(parse_decimal(text, precision, scale)?)
        }
        Type::Date => {
            let date = NaiveDate::parse_from_str(text, "%Y-%m-%d").ok();
            Value::Date(date.filter(|date| (1..=9999).contains(&date.year()))?.to_epoch_days())
        }
        Type::Timestamp => {
            let time = NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").ok();
            let time = time.filter(|time| (1400..=9999).contains(&time.year()))?;
            Value::Timestamp(time.and_utc().timestamp_micros())
        }
        _ => return None,
    })
}

/// `None` unless the type holds the number exactly.
fn parse_decimal(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (fraction, scale) = (fraction.trim_end_matches('0'), usize::from(scale));
    let well_formed = text.bytes().any(|byte| byte.is_ascii_digit())
        && fraction.bytes().all(|byte| byte.is_ascii_digit());
    let digits: i128 = format!("{whole}{fraction:0<scale$}").parse().ok()?;
    let fits = fraction.len() <= scale && digits.unsigned_abs() < 10_u128.pow(precision.into());
    (well_formed && fits).then_some(digits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::table_with_keys;

    const MONEY: Type = Type::Decimal { precision: 5, scale: 2 };

    #[test]
    fn names_are_hives_and_read_back() {
        let cases = [
            (Type::String, Value::string("a/b"), "k0=a%2Fb"),
            (Type::String, Value::string("100%"), "k0=100%25"),
            (Type::String, Value::string("%2F"), "k0=%252F"),
            (Type::String, Value::string("é a+b=c:\n"), "k0=é a+b%3Dc%3A%0A"),
            (Type::String, Value::string(b"a\xff\0"), "k0=a%FF%00"),
            (Type::String, Value::string(".."), "k0=.."),
            (Type::Char(3), Value::string("a  "), "k0=a  "),
            (Type::Int, Value::Null, "k0=__HIVE_DEFAULT_PARTITION__"),
            (Type::TinyInt, Value::Int(-128), "k0=-128"),
            (Type::Boolean, Value::Boolean(true), "k0=true"),
            (Type::Float, Value::Float(1.1_f32.into()), "k0=1.1"),
            (Type::Double, Value::Float(1e20), "k0=1e+20"),
            (Type::Double, Value::Float(f64::NAN), "k0=nan"),
            (MONEY, Value::Decimal(-50), "k0=-0.50"),
            (Type::Date, Value::Date(-719_162), "k0=0001-01-01"),
            (Type::Timestamp, Value::Timestamp(1), "k0=1970-01-01 00%3A00%3A00.000001000"),
        ];
        for (ty, value, name) in cases {
            let (table, values) = (table_with_keys(&[ty]), [value]);
            assert_eq!(table.partition_name(&values), name);
            assert_eq!(table.parse_partition_name(name).unwrap(), values);
        }
    }

    #[test]
    fn an_empty_string_is_the_null_partition() {
        let table = table_with_keys(&[Type::Int, Type::String]);
        let values = [Value::Int(1), Value::string("")];
        assert_eq!(table.partition_name(&values), "k0=1/k1=__HIVE_DEFAULT_PARTITION__");
        assert_eq!(
            table.canonical_partition_values(&values).unwrap(),
            [Value::Int(1), Value::Null]
        );
    }

    #[test]
    fn other_writers_spellings_are_read() {
        let table = table_with_keys(&[Type::Int, MONEY, Type::String]);
        let values = table.parse_partition_name("K0=007/k1=1.5/k2=100%").unwrap();
        assert_eq!(values, [Value::Int(7), Value::Decimal(150), Value::string("100%")]);
    }

    #[test]
    fn names_that_do_not_fit_the_keys_are_refused() {
        let cases = [
            (Type::TinyInt, "k0=128"),
            (Type::Int, "k0=x"),
            (Type::Int, "other=1"),
            (Type::Int, "k0"),
            (Type::Int, "k0=1/k1=2"),
            (Type::Int, ""),
            (MONEY, "k0=1.234"),
            (MONEY, "k0=1000"),
            (MONEY, "k0=-."),
            (MONEY, "k0=.-1"),
            (Type::Date, "k0=2023-02-29"),
        ];
        for (ty, name) in cases {
            assert!(table_with_keys(&[ty]).parse_partition_name(name).is_err(), "{name}");
        }
    }
}
