//! How the crates above the engine plug in: PL/SQL and models.
//!
//! A [`Handler`] gets their statements, with a [`Host`] through which it runs SQL of its own. Each such
//! [`Part`] is a query like any other: checked, admitted, retried and recorded.

mod footprint;
mod host;
mod part;

use std::fmt::Debug;
use std::sync::Arc;

use nyala_catalog::Function;
use nyala_functions::{Argument, Code, Declaration, Language};
use nyala_syntax::Statement;
use tokio::task::block_in_place;

pub use self::footprint::{Footprint, Place, Timing};
pub use self::host::{BoundTerm, Host};
pub(crate) use self::part::Assignment;
pub use self::part::{Part, PinnedFiles, Request};
use crate::statement::StatementContext;
use crate::{Engine, Error, Query, Result, Session};

/// All of it may block, on a thread whose stack has room for deep trees.
pub trait Handler: Debug + Send + Sync {
    fn language(&self) -> Language;

    fn run(&self, host: Host, statement: Statement) -> Result<()>;

    /// What a call of one of its functions means. It travels with the plan.
    fn declare(&self, host: &Host, function: &Function, args: &[Argument]) -> Result<Declaration>;

    /// On each node that runs such a plan.
    fn code(&self, host: Host, declaration: &Declaration) -> Result<Code>;
}

impl Engine {
    pub(crate) fn handler(&self, language: Language) -> Result<&dyn Handler> {
        let found = self.handlers.iter().find(|handler| handler.language() == language);
        let missing = || Error::analysis(format!("This engine has no handler for a {language:?}"));
        found.map(AsRef::as_ref).ok_or_else(missing)
    }
}

pub(crate) fn run(
    (session, query): (&Session, &Arc<Query>),
    cx: &StatementContext,
    language: Language,
    statement: Statement,
) -> Result<()> {
    let handler = cx.engine.handler(language)?;
    block_in_place(|| handler.run(Host::of_statement(cx, session, query), statement))
}
