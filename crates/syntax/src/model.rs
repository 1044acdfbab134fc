//! The statements about models.

use crate::ast::{Expr, Ident, Query};

#[derive(Clone, Debug, PartialEq)]
pub enum ModelStatement {
    Create(Box<CreateModel>),
    Describe(Vec<Ident>),
    Evaluate { name: Vec<Ident>, source: Source },
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateModel {
    pub name: Vec<Ident>,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub algorithm: Ident,
    pub options: Vec<(Ident, Expr)>,
    pub source: Source,
}

/// The rows that a model learns from, or is tried on.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub query: Box<Query>,
    /// As it was written.
    pub text: String,
}
