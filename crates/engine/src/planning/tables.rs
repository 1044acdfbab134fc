//! The catalog as the binder sees it: blocking, with the system tables, and through a user's privileges.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use nyala_access::Privilege;
use nyala_binder::{Tables, Withheld};
use nyala_catalog::{Function, FunctionBody, FunctionName, Table, TableName};
use nyala_functions::{Argument, UserFunction};
use tokio::runtime::Handle;

use crate::access::{Need, object_of};
use crate::statement::StatementContext;
use crate::{Access, Error, Result};

/// Gives the code of a routine that a block calls.
pub type RoutineLinker<'a> = &'a dyn Fn(&Function, &[Argument]) -> Result<Arc<UserFunction>>;

pub(super) struct BlockingCatalog<'a> {
    pub routines: Option<RoutineLinker<'a>>,
    /// Each that was asked for, and what was found.
    pub tables: RefCell<BTreeMap<TableName, Option<Arc<Table>>>>,
    cx: &'a StatementContext,
    access: Access,
    /// So that all the calls of a statement see one version.
    functions: RefCell<HashMap<(FunctionName, bool), Vec<Function>>>,
    /// Kept whole, since the binder passes on only the text of an error.
    pub outage: RefCell<Option<Error>>,
}

impl<'a> BlockingCatalog<'a> {
    pub fn new(cx: &'a StatementContext, access: Access) -> Self {
        let (tables, functions, outage) = Default::default();
        Self { cx, access, routines: None, tables, functions, outage }
    }

    pub fn error_of(&self, error: nyala_binder::Error) -> Error {
        self.outage.take().unwrap_or_else(|| match error.is_refusal() {
            true => Error::Authorization(error.to_string()),
            false => Error::analysis(error.to_string()),
        })
    }

    fn wait<T>(&self, lookup: impl Future<Output = Result<T>>) -> nyala_binder::Result<T> {
        Handle::current().block_on(lookup).map_err(|error| self.for_binder(error))
    }

    fn for_binder(&self, error: Error) -> nyala_binder::Error {
        self.outage.replace(matches!(error, Error::Interrupted(..)).then(|| error.clone()));
        match error {
            Error::Authorization(refusal) => nyala_binder::Error::refusal(refusal),
            Error::Analysis(text) => nyala_binder::Error::new(text),
            other => nyala_binder::Error::new(other.to_string()),
        }
    }
}

impl Tables for BlockingCatalog<'_> {
    fn table(&self, name: &TableName) -> nyala_binder::Result<Option<Arc<Table>>> {
        let table = self.wait(self.access.engine.find_table(name))?;
        self.tables.borrow_mut().insert(name.clone(), table.clone());
        Ok(table)
    }

    fn database_names(&self) -> nyala_binder::Result<Vec<String>> {
        self.wait(self.access.database_names())
    }

    fn table_names(&self, database: &str) -> nyala_binder::Result<Vec<String>> {
        self.wait(self.access.table_names(database))
    }

    fn overloads(
        &self,
        name: &FunctionName,
        is_in_view: bool,
    ) -> nyala_binder::Result<Vec<Function>> {
        if let Some(given) = self.cx.given_aggregate(name) {
            let (algorithm, features, learned) = Default::default();
            let (name, prototype) = (name.clone(), Some(given.prototype.clone()));
            let body = FunctionBody::Model { algorithm, features, learned };
            return Ok(vec![Function { name, prototype, body, owner: String::new() }]);
        }
        Ok(match self.functions.borrow_mut().entry((name.clone(), is_in_view)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                place.insert(self.wait(self.access.overloads(name, is_in_view))?).clone()
            }
        })
    }

    fn function_names(&self, database: &str) -> nyala_binder::Result<Vec<String>> {
        self.wait(self.access.function_names(database))
    }

    fn link(
        &self,
        function: &Function,
        args: &[Argument],
    ) -> nyala_binder::Result<Arc<UserFunction>> {
        let linked = match (&function.body, self.routines) {
            (FunctionBody::Routine { .. }, Some(link)) => link(function, args),
            _ => self.cx.link(function, args),
        };
        linked.map_err(|it| self.for_binder(it))
    }

    fn permit(
        &self,
        table: &Table,
        view: Option<&Table>,
    ) -> nyala_binder::Result<Option<Withheld>> {
        self.wait(self.access.permit(table, view))
    }

    fn permit_absence(&self, name: &TableName) -> nyala_binder::Result<()> {
        self.wait(async {
            match self.access.allows(Need::Any, &object_of(name)).await? {
                true => Ok(()),
                false => self.access.require(Privilege::Select, object_of(name)).await,
            }
        })
    }
}
