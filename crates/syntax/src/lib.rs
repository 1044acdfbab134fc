//! SQL text to statements, by Impala's grammar with the standard spellings beside it.
//!
//! Time and memory are linear in the text: the parser never backtracks. It recurses as deep as the
//! statement nests, so callers give it a stack that holds [`MAX_NESTING`] levels.

mod access;
mod alteration;
pub mod ast;
mod display;
mod error;
mod function;
mod keywords;
mod lexer;
mod model;
mod parser;
pub mod procedural;
mod rewording;
mod script;
pub mod statement;
mod strings;
#[cfg(test)]
mod tests;

pub use display::type_sql;
pub use error::{Error, nearest};
pub use keywords::quote_name;
use parser::Parser;
pub use rewording::{Parameter, parameters_in, shape_of, without_secrets, without_strings};
pub use script::{ends_statement, split_statements};
pub use statement::Statement;
pub use strings::quote_string;

/// How deep parentheses, and the tree of a statement, may be.
pub const MAX_NESTING: usize = 1000;
pub const MAX_STATEMENT_BYTES: usize = 16 << 20;

/// Parses one statement, which may end with a semicolon.
pub fn parse(sql: &str) -> Result<Statement, Error> {
    Parser::parse_all(sql, Parser::statement)
}

pub fn parse_query(sql: &str) -> Result<ast::Query, Error> {
    Parser::parse_all(sql, Parser::query)
}

/// The text of an EXECUTE IMMEDIATE.
pub fn parse_dynamic(sql: &str) -> Result<procedural::Dynamic, Error> {
    Parser::parse_all(sql, Parser::dynamic)
}

pub fn parse_expr(sql: &str) -> Result<ast::Expr, Error> {
    Parser::parse_all(sql, Parser::expr)
}

/// Such as `(INT, STRING...) RETURNS INT`. One that returns a TABLE has that role.
pub fn parse_prototype(sql: &str) -> Result<nyala_types::Prototype, Error> {
    Parser::parse_all(sql, |parser| Ok(parser.prototype(nyala_types::Role::Scalar)?.0))
}
