//! Type names, in casts and column definitions.

use std::collections::HashSet;

use nyala_types::{Field, Type};

use super::{Parser, Result};
use crate::ast::Ident;
use crate::lexer::TokenKind;

const PLAIN_TYPES: &[(&str, Type)] = &[
    ("BOOLEAN", Type::Boolean),
    ("TINYINT", Type::TinyInt),
    ("SMALLINT", Type::SmallInt),
    ("INT", Type::Int),
    ("INTEGER", Type::Int),
    ("BIGINT", Type::BigInt),
    ("FLOAT", Type::Float),
    ("DOUBLE", Type::Double),
    ("REAL", Type::Double),
    ("STRING", Type::String),
    ("BINARY", Type::Binary),
    ("DATE", Type::Date),
    ("TIMESTAMP", Type::Timestamp),
];

/// The precision of a bare DECIMAL.
const DEFAULT_PRECISION: u64 = 9;

impl Parser<'_> {
    pub(super) fn data_type(&mut self) -> Result<Type> {
        let at = self.peek().at;
        let checked = if self.eat_quietly(&["DOUBLE", "PRECISION"]) {
            Ok(Type::Double)
        } else if let Some((_, ty)) = PLAIN_TYPES.iter().find(|(name, _)| self.eat(name)) {
            Ok(ty.clone())
        } else if self.eat("DECIMAL") || self.eat_quietly(&["NUMERIC"]) {
            let digits = self.sees("(").then(|| self.parenthesized(Self::decimal_digits));
            let (precision, scale) = digits.transpose()?.unwrap_or((DEFAULT_PRECISION, 0));
            Type::decimal(precision, scale)
        } else if self.eat("CHAR") {
            Type::char(self.parenthesized(Self::whole_number)?)
        } else if self.eat("VARCHAR") {
            match self.sees("(") {
                true => Type::varchar(self.parenthesized(Self::whole_number)?),
                false => Ok(Type::String),
            }
        } else {
            Ok(self.nested(Self::nested_type)?)
        };
        checked.map_err(|invalid| self.error_at(at, invalid.to_string()))
    }

    pub(super) fn decimal_digits(&mut self) -> Result<(u64, u64)> {
        Ok((self.whole_number()?, self.clause(&[","], Self::whole_number)?.unwrap_or(0)))
    }

    pub(super) fn whole_number(&mut self) -> Result<u64> {
        let number = self.peek().text.parse().map_err(|_| self.expected("a whole number"))?;
        self.advance();
        Ok(number)
    }

    fn nested_type(&mut self) -> Result<Type> {
        let ty = if self.eat_phrase(&["ARRAY", "<"])? {
            Type::Array(self.data_type()?.into())
        } else if self.eat_phrase(&["MAP", "<"])? {
            let key = self.data_type()?;
            self.expect(",")?;
            Type::Map(key.into(), self.data_type()?.into())
        } else if self.eat_phrase(&["STRUCT", "<"])? {
            let members = self.comma_list(Self::struct_member)?;
            let mut names = HashSet::new();
            if let Some((repeat, _)) = members.iter().find(|(name, _)| !names.insert(&name.name)) {
                let message = format!("Duplicate field name '{}' in struct", repeat.name);
                return Err(self.error_at(repeat.at, message));
            }
            Type::Struct(members.into_iter().map(|(name, ty)| Field::new(name.name, ty)).collect())
        } else {
            return Err(self.unexpected());
        };
        self.expect(">")?;
        Ok(ty)
    }

    fn struct_member(&mut self) -> Result<(Ident, Type)> {
        let is_word = self.peek().kind == TokenKind::Word;
        let name = if is_word { self.take_as_name()? } else { self.name()? };
        self.expect(":")?;
        let ty = self.data_type()?;
        // Types have no place for a member's comment.
        self.comment()?;
        Ok((name, ty))
    }
}
