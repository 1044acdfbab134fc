//! The catalog as the binder sees it: blocking, with the system tables, and through a user's privileges.

use std::cell::RefCell;
use std::sync::Arc;

use nyala_access::Privilege;
use nyala_binder::{Tables, Withheld};
use nyala_catalog::{Table, TableName};
use tokio::runtime::Handle;

use crate::access::{Need, object_of};
use crate::{Access, Error, Result};

pub(super) struct BlockingCatalog {
    access: Access,
    /// Kept whole, since the binder passes on only the text of an error.
    pub outage: RefCell<Option<Error>>,
}

impl BlockingCatalog {
    pub fn new(access: Access) -> Self {
        Self { access, outage: RefCell::default() }
    }

    pub fn error_of(&self, error: nyala_binder::Error) -> Error {
        self.outage.take().unwrap_or_else(|| match error.is_refusal() {
            true => Error::Authorization(error.to_string()),
            false => Error::analysis(error.to_string()),
        })
    }

    fn wait<T>(&self, lookup: impl Future<Output = Result<T>>) -> nyala_binder::Result<T> {
        Handle::current().block_on(lookup).map_err(|error| {
            self.outage.replace(matches!(error, Error::Interrupted(..)).then(|| error.clone()));
            match error {
                Error::Authorization(refusal) => nyala_binder::Error::refusal(refusal),
                Error::Analysis(text) => nyala_binder::Error::new(text),
                other => nyala_binder::Error::new(other.to_string()),
            }
        })
    }
}

impl Tables for BlockingCatalog {
    fn table(&self, name: &TableName) -> nyala_binder::Result<Option<Arc<Table>>> {
        self.wait(self.access.engine.find_table(name))
    }

    fn database_names(&self) -> nyala_binder::Result<Vec<String>> {
        self.wait(self.access.database_names())
    }

    fn table_names(&self, database: &str) -> nyala_binder::Result<Vec<String>> {
        self.wait(self.access.table_names(database))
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
