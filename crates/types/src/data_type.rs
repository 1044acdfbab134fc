//! The SQL types.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// The type of the literal `NULL`, which converts to every other type.
    Null,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Any bytes, not necessarily UTF-8.
    String,
    Varchar(u32),
    /// Always padded with spaces to its length.
    Char(u32),
    Binary,
    /// Days since 1970-01-01, in the years 1 to 9999.
    Date,
    /// Microseconds since 1970-01-01 00:00:00, without a zone, in the years 1400 to 9999.
    Timestamp,
    Array(Arc<Type>),
    Map(Arc<Type>, Arc<Type>),
    Struct(Arc<[Field]>),
}

/// A name with a type: a column of a result, or a member of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: Type,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidType {
    #[error("DECIMAL precision must be between 1 and {max}, not {0}", max = Type::MAX_PRECISION)]
    Precision(u64),
    #[error("DECIMAL scale ({scale}) must not exceed its precision ({precision})")]
    Scale { precision: u64, scale: u64 },
    #[error("{name} length must be between 1 and {max}, not {length}")]
    Length { name: &'static str, length: u64, max: u32 },
}

impl Type {
    pub const MAX_PRECISION: u8 = 38;
    /// Decimals up to this precision are 64 bits wide; longer ones are 128.
    pub const MAX_NARROW_PRECISION: u8 = 18;
    pub const MAX_CHAR_LENGTH: u32 = 255;
    pub const MAX_VARCHAR_LENGTH: u32 = 65_535;

    pub fn decimal(precision: u64, scale: u64) -> Result<Self, InvalidType> {
        if precision == 0 || precision > u64::from(Self::MAX_PRECISION) {
            return Err(InvalidType::Precision(precision));
        }
        if scale > precision {
            return Err(InvalidType::Scale { precision, scale });
        }
        Ok(Self::Decimal { precision: precision as u8, scale: scale as u8 })
    }

    pub fn char(length: u64) -> Result<Self, InvalidType> {
        checked_length("CHAR", length, Self::MAX_CHAR_LENGTH).map(Self::Char)
    }

    pub fn varchar(length: u64) -> Result<Self, InvalidType> {
        checked_length("VARCHAR", length, Self::MAX_VARCHAR_LENGTH).map(Self::Varchar)
    }

    /// The narrowest integer type that holds `value`, which is the type of an integer literal.
    pub fn of_integer(value: i64) -> Self {
        if i8::try_from(value).is_ok() {
            Self::TinyInt
        } else if i16::try_from(value).is_ok() {
            Self::SmallInt
        } else if i32::try_from(value).is_ok() {
            Self::Int
        } else {
            Self::BigInt
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    pub fn is_floating_point(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_decimal(&self) -> bool {
        matches!(self, Self::Decimal { .. })
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integer() || self.is_floating_point() || self.is_decimal()
    }

    /// STRING, VARCHAR or CHAR, but not BINARY.
    pub fn is_string(&self) -> bool {
        matches!(self, Self::String | Self::Varchar(_) | Self::Char(_))
    }

    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Array(item) => vec![item],
            Self::Map(key, value) => vec![key, value],
            Self::Struct(fields) => fields.iter().map(|field| &field.ty).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether the test holds for it, or for a type within it.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.parts().into_iter().any(|part| part.any(test))
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// The precision and scale of the smallest decimal that holds every value of this type.
    pub fn exact_digits(&self) -> Option<(u8, u8)> {
        match self {
            Self::TinyInt => Some((3, 0)),
            Self::SmallInt => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal { precision, scale } => Some((*precision, *scale)),
            _ => None,
        }
    }

    /// Bytes that one value takes in an array, not counting what a view or an offset points to.
    pub fn width_bytes(&self) -> usize {
        match self {
            Self::Null | Self::Boolean | Self::TinyInt => 1,
            Self::SmallInt => 2,
            Self::Int | Self::Float | Self::Date | Self::Array(_) | Self::Map(..) => 4,
            Self::BigInt | Self::Double | Self::Timestamp => 8,
            Self::Decimal { precision, .. } if *precision <= Self::MAX_NARROW_PRECISION => 8,
            Self::Decimal { .. } => 16,
            Self::String | Self::Varchar(_) | Self::Char(_) | Self::Binary => 16,
            Self::Struct(fields) => fields.iter().map(|field| field.ty.width_bytes()).sum(),
        }
    }
}

fn checked_length(name: &'static str, length: u64, max: u32) -> Result<u32, InvalidType> {
    match u32::try_from(length) {
        Ok(length) if (1..=max).contains(&length) => Ok(length),
        _ => Err(InvalidType::Length { name, length, max }),
    }
}

/// The SQL spelling, such as `DECIMAL(9,2)`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL_TYPE"),
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::String => f.write_str("STRING"),
            Self::Varchar(length) => write!(f, "VARCHAR({length})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::Binary => f.write_str("BINARY"),
            Self::Date => f.write_str("DATE"),
            Self::Timestamp => f.write_str("TIMESTAMP"),
            Self::Array(item) => write!(f, "ARRAY<{item}>"),
            Self::Map(key, value) => write!(f, "MAP<{key},{value}>"),
            Self::Struct(fields) => {
                let members: Vec<_> =
                    fields.iter().map(|field| format!("{}:{}", field.name, field.ty)).collect();
                write!(f, "STRUCT<{}>", members.join(","))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_takes_the_narrowest_integer_type() {
        let types = [127, 128, -128, -129, 32_768, 1 << 31].map(Type::of_integer);
        use Type::{BigInt, Int, SmallInt, TinyInt};
        assert_eq!(types, [TinyInt, SmallInt, TinyInt, SmallInt, Int, BigInt]);
    }

    #[test]
    fn parameters_out_of_range_are_refused() {
        assert_eq!(Type::decimal(39, 0), Err(InvalidType::Precision(39)));
        assert_eq!(Type::decimal(5, 6), Err(InvalidType::Scale { precision: 5, scale: 6 }));
        assert!(Type::char(256).is_err() && Type::varchar(0).is_err());
        assert_eq!(Type::varchar(65_535), Ok(Type::Varchar(65_535)));
    }
}
