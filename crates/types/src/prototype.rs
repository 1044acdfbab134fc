//! What a user's function takes and gives.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Field, Type};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prototype {
    pub role: Role,
    pub parameters: Parameters,
    /// For a table function, an array of its rows, each a struct.
    pub returns: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    Scalar,
    Aggregate,
    Table,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Parameters {
    pub types: Vec<Type>,
    /// The last may be given more than once.
    pub repeats: bool,
}

impl Prototype {
    pub fn of_table(parameters: Parameters, columns: Vec<Field>) -> Self {
        let returns = Type::Array(Type::Struct(columns.into()).into());
        Self { role: Role::Table, parameters, returns }
    }

    /// `None` unless it is a table function.
    pub fn columns(&self) -> Option<&[Field]> {
        match (self.role, &self.returns) {
            (Role::Table, Type::Array(row)) if let Type::Struct(columns) = &**row => Some(columns),
            _ => None,
        }
    }

    /// Such as `INT`, or `TABLE(n INT)`.
    pub fn result_text(&self) -> String {
        let Some(columns) = self.columns() else { return self.returns.to_string() };
        let columns = columns.iter().map(|column| format!("{} {}", column.name, column.ty));
        format!("TABLE({})", Vec::from_iter(columns).join(", "))
    }
}

/// Such as `(INT, STRING...)`.
impl fmt::Display for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types = Vec::from_iter(self.types.iter().map(Type::to_string)).join(", ");
        write!(f, "({types}{})", if self.repeats { "..." } else { "" })
    }
}

impl fmt::Display for Prototype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} RETURNS {}", self.parameters, self.result_text())
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scalar => "a scalar function",
            Self::Aggregate => "an aggregate function",
            Self::Table => "a table function",
        })
    }
}
