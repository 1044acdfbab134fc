//! What the catalog knows about users' functions, procedures and models, which share one set of names.

use std::fmt;
use std::sync::Arc;

use nyala_types::Prototype;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FunctionName {
    pub database: String,
    pub function: String,
}

impl fmt::Display for FunctionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.function)
    }
}

/// One overload. All those of a name have one role.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: FunctionName,
    /// `None` for a routine, a model, or a Java class, which is asked about each call. That is its name's only overload.
    pub prototype: Option<Prototype>,
    pub body: FunctionBody,
    pub owner: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FunctionBody {
    Native {
        library: String,
        symbol: String,
    },
    Java {
        jars: Vec<String>,
        class: String,
    },
    /// Unqualified names in `text` belong to `database`, which was current at its creation.
    Sql {
        text: String,
        parameters: Vec<String>,
        database: String,
    },
    /// In PL/SQL. The text is its whole CREATE statement.
    Routine {
        text: String,
        is_procedure: bool,
    },
    /// `learned` is JSON, in the form that `nyala-models` gives it.
    Model {
        algorithm: String,
        features: Vec<String>,
        learned: Arc<str>,
    },
}

impl Function {
    /// Such as `f(INT, STRING)`, without its database.
    pub fn signature(&self) -> String {
        let parameters = self.prototype.as_ref().map(|it| it.parameters.to_string());
        format!("{}{}", self.name.function, parameters.as_deref().unwrap_or("(...)"))
    }
}
