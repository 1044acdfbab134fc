//! The statements about users' functions, some of which serve procedures and models too.

use nyala_types::{Parameters, Prototype};

use crate::ast::Ident;
use crate::statement::Text;

#[derive(Clone, Debug, PartialEq)]
pub enum FunctionStatement {
    Create(Box<CreateFunction>),
    Drop { kind: CallableKind, name: Vec<Ident>, parameters: Option<Parameters>, if_exists: bool },
    ShowCreate(CallableKind, Vec<Ident>),
}

/// They share the names of a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallableKind {
    Function,
    Procedure,
    Model,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateFunction {
    pub name: Vec<Ident>,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// A Java class may be left to say what it takes.
    pub prototype: Option<Prototype>,
    pub source: FunctionSource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FunctionSource {
    /// Impala's LOCATION and SYMBOL.
    File { location: Text, symbol: String },
    /// Hive's AS and USING JAR.
    Class { class: String, jars: Vec<Text> },
    /// What follows RETURN, as it was written, and the names that it has for the arguments.
    Sql { text: String, parameters: Vec<String> },
}
