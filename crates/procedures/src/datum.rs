//! Values, the variables that hold them, and how one is converted when it is assigned.

use nyala_expr::{Expr, evaluate_constant};
use nyala_functions::{Context, parse};
use nyala_types::{Field, Type, Value, text};

use crate::exception::Exception;

const MAX_DIGITS: u8 = 38;
/// Variables are outside any query's memory.
const MAX_STRING_BYTES: usize = 16 << 20;
const MAX_QUOTED_CHARACTERS: usize = 40;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Datum {
    pub ty: Type,
    pub value: Value,
    /// Only a scout has such values. The type and the value then merely let a statement be bound.
    pub unknown: Option<Unknown>,
}

/// It comes with the result of the statement that has this place among a scout's findings, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Unknown(pub Option<usize>);

#[derive(Clone, Debug)]
pub(crate) enum Declared {
    Sql(Type),
    /// It has the narrowest type that holds its value, as a literal does. With a number of digits it is whole.
    Number(Option<u8>),
    /// It takes the type of what it is given.
    Any,
}

#[derive(Clone)]
pub(crate) struct Cell {
    pub declared: Declared,
    pub is_required: bool,
    pub datum: Datum,
}

impl Datum {
    pub fn new(value: Value, ty: Type) -> Self {
        Self { ty, value, unknown: None }
    }

    pub fn integer(value: i64) -> Self {
        Self::new(Value::Int(value), Type::of_integer(value))
    }

    pub fn boolean(value: Option<bool>) -> Self {
        Self::new(value.map_or(Value::Null, Value::Boolean), Type::Boolean)
    }

    pub fn unknown(unknown: Unknown) -> Self {
        Self { unknown: Some(unknown), ..Self::new(Value::Null, Type::Null) }
    }

    fn narrowest(mut digits: i128, mut scale: u8) -> Self {
        while scale > 0 && digits % 10 == 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        match i64::try_from(digits) {
            Ok(whole) if scale == 0 => Self::integer(whole),
            _ => Self::new(
                Value::Decimal(digits),
                Type::Decimal { precision: length(digits).max(scale), scale },
            ),
        }
    }

    fn text(&self) -> Vec<u8> {
        match (&self.value, &self.ty) {
            (Value::Bytes(bytes), _) => bytes.to_vec(),
            (&Value::Decimal(digits), &Type::Decimal { scale, .. }) => {
                let Self { value, ty, .. } = Self::narrowest(digits, scale);
                text::display(&value, &ty).into()
            }
            (value, ty) => text::display(value, ty).into(),
        }
    }
}

fn length(digits: i128) -> u8 {
    digits.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1)
}

impl Declared {
    fn nothing(&self) -> Datum {
        match self {
            Self::Sql(ty) => Datum::new(Value::Null, ty.clone()),
            Self::Number(_) => Datum::new(Value::Null, Type::TinyInt),
            Self::Any => Datum::new(Value::Null, Type::Null),
        }
    }

    /// Numbers are rounded. Whatever else would be lost is an error.
    pub fn convert(&self, datum: Datum, context: &Context) -> Result<Datum, Exception> {
        if datum.unknown.is_some() {
            let stand_in = self.nothing();
            // LIMIT takes no NULL.
            let value = if stand_in.ty.is_integer() { Value::Int(1) } else { Value::Null };
            return Ok(Datum { value, unknown: datum.unknown, ..stand_in });
        }
        if datum.value.as_bytes().is_some_and(|bytes| bytes.len() > MAX_STRING_BYTES) {
            return Err(Exception::of_value(format!(
                "a variable holds at most {} MB",
                MAX_STRING_BYTES >> 20
            )));
        }
        let is_number = datum.ty.is_numeric() || datum.ty.is_string();
        let converted = match self {
            Self::Any => return Ok(datum),
            Self::Sql(ty) if *ty == datum.ty => return Ok(datum),
            _ if datum.value.is_null() => Some(self.nothing()),
            Self::Number(whole_digits) => {
                is_number.then(|| as_number(&datum, *whole_digits)).flatten()
            }
            Self::Sql(ty) if ty.is_numeric() => is_number.then(|| as_numeric(&datum, ty)).flatten(),
            Self::Sql(ty) => as_other(&datum, ty, context),
        };
        converted.ok_or_else(|| {
            let shown = String::from_iter(
                String::from_utf8_lossy(&datum.text()).chars().take(MAX_QUOTED_CHARACTERS),
            );
            let ty = match self {
                Self::Sql(ty) => ty.to_string(),
                Self::Number(Some(digits)) => format!("NUMBER({digits})"),
                _ => "NUMBER".to_owned(),
            };
            Exception::of_value(format!("'{shown}' does not fit the type {ty}"))
        })
    }
}

fn as_number(datum: &Datum, whole_digits: Option<u8>) -> Option<Datum> {
    match (&datum.value, &datum.ty, whole_digits) {
        (&Value::Int(whole), ..) => whole_digits
            .is_none_or(|most| length(whole.into()) <= most)
            .then(|| Datum::integer(whole)),
        (&Value::Decimal(digits), &Type::Decimal { scale, .. }, None) => {
            Some(Datum::narrowest(digits, scale))
        }
        _ => {
            let text = datum.text();
            let whole = parse::decimal(&text, whole_digits.unwrap_or(MAX_DIGITS), 0).ok()?;
            let scale = if whole_digits.is_some() { 0 } else { MAX_DIGITS - length(whole) };
            Some(Datum::narrowest(parse::decimal(&text, MAX_DIGITS, scale).ok()?, scale))
        }
    }
}

fn as_numeric(datum: &Datum, ty: &Type) -> Option<Datum> {
    let value = match *ty {
        Type::Decimal { precision, scale } => {
            Value::Decimal(parse::decimal(&datum.text(), precision, scale).ok()?)
        }
        Type::Float => Value::Float(parse::float::<f32>(&datum.text())?.into()),
        Type::Double => Value::Float(parse::float(&datum.text())?),
        _ => {
            let whole = as_number(datum, Some(MAX_DIGITS)).filter(|it| it.ty.is_integer())?;
            (whole.ty.width_bytes() <= ty.width_bytes()).then_some(whole.value)?
        }
    };
    Some(Datum::new(value, ty.clone()))
}

fn as_other(datum: &Datum, ty: &Type, context: &Context) -> Option<Datum> {
    let is_time = |ty: &Type| matches!(ty, Type::Date | Type::Timestamp);
    let source = match ty {
        _ if datum.ty.is_nested() || datum.ty == Type::Boolean => return None,
        Type::Char(most) | Type::Varchar(most) if datum.text().len() > *most as usize => {
            return None;
        }
        Type::String | Type::Varchar(_) | Type::Binary => {
            return Some(Datum::new(Value::string(datum.text()), ty.clone()));
        }
        Type::Char(_) => Expr::literal(Value::string(datum.text()), Type::String),
        _ if is_time(ty) && (is_time(&datum.ty) || datum.ty.is_string()) => {
            Expr::literal(datum.value.clone(), datum.ty.clone())
        }
        _ => return None,
    };
    let quiet = Context { warnings: Default::default(), ..context.clone() };
    let value = evaluate_constant(&source.cast(ty), &quiet).ok()?;
    (!value.is_null()).then(|| Datum::new(value, ty.clone()))
}

impl Cell {
    pub fn new(declared: Declared) -> Self {
        Self { datum: declared.nothing(), declared, is_required: false }
    }

    pub fn of_field(field: &Field) -> (String, Self) {
        (field.name.clone(), Self::new(Declared::Sql(field.ty.clone())))
    }

    pub fn assign(&mut self, datum: Datum, context: &Context) -> Result<(), Exception> {
        if self.is_required && datum.value.is_null() && datum.unknown.is_none() {
            return Err(Exception::of_value("NULL is not allowed here"));
        }
        self.datum = self.declared.convert(datum, context)?;
        Ok(())
    }
}
