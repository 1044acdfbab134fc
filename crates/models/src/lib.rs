//! Training and prediction.
//!
//! Training is a series of `pass`es, each one aggregate over the user's query, so it runs wherever a query
//! does and holds no rows. Its totals are `exact`, so no order of rows or merges changes a model.

mod columns;
mod encoder;
mod evaluation;
mod exact;
mod factors;
mod kmeans;
mod linear;
mod model;
mod moments;
mod naive_bayes;
mod options;
mod pass;
mod prediction;
mod rules;
mod source;
mod survey;
mod training;

use std::sync::Arc;

use nyala_catalog::Function;
use nyala_engine::{Error, Handler, Host, Result};
use nyala_functions::{Argument, Code, Declaration, Language};
use nyala_syntax::Statement;
use nyala_syntax::statement::ModelStatement;
use nyala_types::Role;

#[derive(Debug)]
struct Models;

pub fn handler() -> Arc<dyn Handler> {
    Arc::new(Models)
}

impl Handler for Models {
    fn language(&self) -> Language {
        Language::Model
    }

    fn run(&self, host: Host, statement: Statement) -> Result<()> {
        match statement {
            Statement::Model(ModelStatement::Create(create)) => training::create(&host, &create),
            Statement::Model(ModelStatement::Describe(name)) => model::describe(&host, &name),
            Statement::Model(ModelStatement::Evaluate { name, source }) => {
                evaluation::run(&host, &name, &source)
            }
            other => Err(Error::Internal(format!("{} is not about a model", other.kind()))),
        }
    }

    fn declare(&self, _: &Host, function: &Function, args: &[Argument]) -> Result<Declaration> {
        prediction::declare(function, args)
    }

    fn code(&self, _: Host, declaration: &Declaration) -> Result<Code> {
        match declaration.prototype.role {
            Role::Aggregate => pass::code(&declaration.definition),
            _ => prediction::code(declaration),
        }
    }
}
