//! The statements about load jobs, each from after its words LOAD JOB.

use super::{Parser, Result};
use crate::ast::Ident;
use crate::statement::{CreateLoadJob, LoadJobStatement, Statement};

impl Parser<'_> {
    pub(super) fn create_load_job(&mut self) -> Result<Statement> {
        let (if_not_exists, name) = (self.if_not_exists()?, self.name()?);
        self.expect("INTO")?;
        self.eat("TABLE");
        let table = self.path()?;
        self.expect("FROM")?;
        self.expect("KAFKA")?;
        let (settings, rejects) =
            (self.properties()?, self.clause(&["REJECTS", "INTO"], Self::path)?);
        let create = CreateLoadJob { name, if_not_exists, table, settings, rejects };
        Ok(Statement::LoadJob(LoadJobStatement::Create(Box::new(create))))
    }

    pub(super) fn drop_load_job(&mut self) -> Result<Statement> {
        Ok(Statement::LoadJob(LoadJobStatement::Drop {
            if_exists: self.if_exists()?,
            name: self.name()?,
        }))
    }

    /// From before those words.
    pub(super) fn about_load_job(
        &mut self,
        statement: fn(Ident) -> LoadJobStatement,
    ) -> Result<Statement> {
        self.expect("LOAD")?;
        self.expect("JOB")?;
        self.name().map(statement).map(Statement::LoadJob)
    }
}
