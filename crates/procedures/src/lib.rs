//! PL/SQL. A routine is compiled to a `program`, which a `machine` runs strictly in order.
//!
//! Statements overlap all the same: while one runs, a `scout` goes ahead on a copy of the machine, and
//! the `schedule` starts those that it finds to be independent. They commit only when the machine gets
//! to them, so a wrong guess costs time and nothing else.

mod compile;
mod cursor;
mod datum;
mod exception;
mod explain;
mod function;
mod machine;
mod program;
mod run;
mod schedule;
mod scout;
mod statements;

use std::sync::Arc;

use nyala_catalog::Function;
use nyala_engine::{Error, Handler, Host, Result};
use nyala_functions::{Argument, Code, Declaration, Language};
use nyala_syntax::Statement;

#[derive(Debug)]
struct Procedures;

pub fn handler() -> Arc<dyn Handler> {
    Arc::new(Procedures)
}

impl Handler for Procedures {
    fn language(&self) -> Language {
        Language::Routine
    }

    fn run(&self, host: Host, statement: Statement) -> Result<()> {
        match statement {
            Statement::Routine(statement) => statements::run(host, statement),
            other => Err(Error::Internal(format!("{} is not PL/SQL", other.kind()))),
        }
    }

    fn declare(&self, host: &Host, function: &Function, args: &[Argument]) -> Result<Declaration> {
        function::declare_for_plan(host, function, args)
    }

    fn code(&self, host: Host, declaration: &Declaration) -> Result<Code> {
        function::code_for_plan(host, declaration)
    }
}
