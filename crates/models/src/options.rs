//! The OPTIONS of CREATE MODEL. Each algorithm asks for its own, and any other is an error.

use std::ops::RangeInclusive;

use itertools::Itertools;
use nyala_engine::{Error, Host, Result};
use nyala_syntax::ast::{Expr, ExprKind, Ident};
use nyala_types::{Type, Value, text};

#[derive(Clone, Copy)]
pub(crate) struct Stopping {
    pub max_iterations: usize,
    /// A share of the loss: a smaller gain ends the training.
    pub tolerance: f64,
}

pub(crate) struct Options<'a> {
    host: &'a Host,
    given: &'a [(Ident, Expr)],
    /// All that have been asked for, with their values.
    pub used: Vec<(String, String)>,
}

const MAX_ITERATIONS: usize = 1000;

impl<'a> Options<'a> {
    pub fn new(host: &'a Host, given: &'a [(Ident, Expr)]) -> Self {
        Self { host, given, used: Vec::new() }
    }

    fn written(&self, name: &str) -> Option<&'a Expr> {
        self.given.iter().find(|(own, _)| own.name == name).map(|(_, value)| value)
    }

    fn value(&mut self, name: &str, ty: Type, default: Value) -> Result<Value> {
        let value = match self.written(name).map(|it| (it, self.host.constant(it, &ty))) {
            Some((written, Ok(Value::Null) | Err(_))) => {
                return Err(Error::analysis(format!(
                    "The option {name} must be a {ty}, not {written}"
                )));
            }
            Some((_, value)) => value?,
            None => default,
        };
        self.used.push((name.to_owned(), text::display(&value, &ty)));
        Ok(value)
    }

    pub fn number(&mut self, name: &str, default: f64, range: RangeInclusive<f64>) -> Result<f64> {
        match self.value(name, Type::Double, Value::Float(default))? {
            Value::Float(number) if range.contains(&number) => Ok(number),
            _ => Err(Error::analysis(format!(
                "The option {name} must be from {:?} to {:?}",
                range.start(),
                range.end()
            ))),
        }
    }

    pub fn count(
        &mut self,
        name: &str,
        default: usize,
        range: RangeInclusive<usize>,
    ) -> Result<usize> {
        let count = self
            .value(name, Type::BigInt, Value::Int(default as i64))?
            .as_int()
            .and_then(|it| usize::try_from(it).ok());
        let refusal = || {
            Error::analysis(format!(
                "The option {name} must be from {} to {}",
                range.start(),
                range.end()
            ))
        };
        count.filter(|count| range.contains(count)).ok_or_else(refusal)
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.value(name, Type::Boolean, Value::Boolean(default))? == Value::Boolean(true))
    }

    pub fn seed(&mut self) -> Result<u64> {
        Ok(self.value("seed", Type::BigInt, Value::Int(0))?.as_int().unwrap_or(0).cast_unsigned())
    }

    /// Written as a name or as a string.
    pub fn column(&mut self, name: &str, default: &str) -> Result<String> {
        if let Some(ExprKind::Path(path)) = self.written(name).map(|it| &it.kind) {
            let column = path.iter().map(|part| &part.name).join(".");
            self.used.push((name.to_owned(), column.clone()));
            return Ok(column);
        }
        Ok(text::display(&self.value(name, Type::String, Value::string(default))?, &Type::String)
            .to_lowercase())
    }

    pub fn iterations(&mut self, default: usize) -> Result<usize> {
        self.count("max_iterations", default, 1..=MAX_ITERATIONS)
    }

    pub fn stopping(&mut self, max_iterations: usize, tolerance: f64) -> Result<Stopping> {
        Ok(Stopping {
            max_iterations: self.iterations(max_iterations)?,
            tolerance: self.number("tolerance", tolerance, 0.0..=1.0)?,
        })
    }

    /// Once all have been asked for.
    pub fn refuse_others(&self) -> Result<()> {
        let known = || self.used.iter().map(|(name, _)| name);
        match self.given.iter().find(|(name, _)| !known().contains(&name.name)) {
            Some((name, _)) => Err(Error::analysis(format!(
                "The algorithm has no option '{}'. It has: {}",
                name.name,
                known().join(", ")
            ))),
            None => Ok(()),
        }
    }
}
