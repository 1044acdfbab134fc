//! The forms that a built-in takes, and how well a call fits each.
//!
//! Overloads are written as the manual shows them: `(INT) -> INT; (STRING, DOUBLE...) -> STRING`.
//! Besides the plain types there are wildcards, which keep the argument's own type: `DECIMAL`,
//! `CHAR`, `VARCHAR`, `INTEGER`, `NUMBER`, `ARRAY`, `MAP`, `STRUCT`, `ANY` for every scalar type and
//! `VALUE` for every type. A wildcard as the result stands for the type of the first argument that
//! it took.

use nyala_types::{Prototype, Type};

use crate::Argument;
use crate::coercion::{as_decimal, is_assignable, is_lossless, rank};

#[derive(Debug)]
pub(crate) struct Overload {
    pub text: &'static str,
    parameters: Vec<Pattern>,
    /// The last parameter may be given more than once.
    repeats: bool,
    returns: Pattern,
}

/// The cost of calling an overload. The least wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fit {
    is_lossy: bool,
    conversions: usize,
    ranks: Vec<u8>,
}

#[derive(Debug, PartialEq)]
enum Pattern {
    Exactly(Type),
    Decimal,
    Char,
    Varchar,
    Integer,
    Number,
    Array,
    Map,
    Struct,
    Any,
    Value,
}

impl Overload {
    /// # Panics
    /// If the text is malformed, which is a fault in a table of built-ins.
    pub fn parse_all(text: &'static str) -> Vec<Self> {
        let parse = |text| Self::parse(text).unwrap_or_else(|| panic!("bad overload: {text}"));
        text.split(';').map(str::trim).map(parse).collect()
    }

    pub fn of(prototype: &Prototype) -> Self {
        Self {
            text: "",
            parameters: prototype.parameters.types.iter().cloned().map(Pattern::Exactly).collect(),
            repeats: prototype.parameters.repeats,
            returns: Pattern::Exactly(prototype.returns.clone()),
        }
    }

    fn parse(text: &'static str) -> Option<Self> {
        let (list, returns) = text.strip_prefix('(')?.split_once(") -> ")?;
        let names = list.trim_end_matches("...").split_terminator(',');
        Some(Self {
            text,
            parameters: names.map(Pattern::parse).collect::<Option<_>>()?,
            repeats: list.ends_with("..."),
            returns: Pattern::parse(returns)?,
        })
    }

    /// The fit, the types that the arguments convert to, and the result's type.
    pub fn bind(&self, args: &[Argument]) -> Option<(Fit, Vec<Type>, Type)> {
        let count = self.parameters.len();
        if args.len() < count || (args.len() > count && !self.repeats) {
            return None;
        }
        let mut fit = Fit { is_lossy: false, conversions: 0, ranks: Vec::new() };
        let mut parameters = Vec::with_capacity(args.len());
        for (index, arg) in args.iter().enumerate() {
            let pattern = &self.parameters[index.min(count - 1)];
            let ty = pattern.accept(&arg.ty)?;
            fit.is_lossy |= !is_lossless(&arg.ty, &ty);
            fit.conversions += usize::from(arg.ty != ty);
            fit.ranks.push(if *pattern == Pattern::Any { u8::MAX } else { rank(&ty) });
            parameters.push(ty);
        }
        let returns = match &self.returns {
            Pattern::Exactly(ty) => ty.clone(),
            wildcard => {
                let source = self.parameters.iter().position(|pattern| pattern == wildcard);
                source.map_or(Type::Null, |index| parameters[index].clone())
            }
        };
        Some((fit, parameters, returns))
    }
}

impl Pattern {
    fn parse(name: &str) -> Option<Self> {
        use Type::*;
        let plain = [
            Boolean, TinyInt, SmallInt, Int, BigInt, Float, Double, String, Binary, Date, Timestamp,
        ];
        Some(match name.trim() {
            "DECIMAL" => Self::Decimal,
            "CHAR" => Self::Char,
            "VARCHAR" => Self::Varchar,
            "INTEGER" => Self::Integer,
            "NUMBER" => Self::Number,
            "ARRAY" => Self::Array,
            "MAP" => Self::Map,
            "STRUCT" => Self::Struct,
            "ANY" => Self::Any,
            "VALUE" => Self::Value,
            name => Self::Exactly(plain.into_iter().find(|ty| ty.to_string() == name)?),
        })
    }

    /// The type that an argument takes to stand here, if it can.
    fn accept(&self, ty: &Type) -> Option<Type> {
        match (self, ty) {
            (Self::Exactly(to), _) => is_assignable(ty, to).then(|| to.clone()),
            (Self::Decimal, Type::Null) => Some(Type::Decimal { precision: 1, scale: 0 }),
            (Self::Decimal, _) => as_decimal(ty),
            (Self::Char, Type::Char(_)) | (Self::Varchar, Type::Varchar(_)) => Some(ty.clone()),
            (Self::Array, Type::Array(_))
            | (Self::Map, Type::Map(..))
            | (Self::Struct, Type::Struct(_))
            | (Self::Value, _) => Some(ty.clone()),
            (Self::Array, Type::Null) => Some(Type::Array(Type::Null.into())),
            (Self::Char | Self::Varchar | Self::Array | Self::Map | Self::Struct, _) => None,
            (Self::Integer | Self::Number, Type::Null) => Some(Type::TinyInt),
            (Self::Integer, _) => ty.is_integer().then(|| ty.clone()),
            (Self::Number, _) => ty.is_numeric().then(|| ty.clone()),
            (Self::Any, _) => (!ty.is_nested()).then(|| ty.clone()),
        }
    }
}
