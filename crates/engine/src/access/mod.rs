//! The one place where privileges are checked, whatever protocol or page asks.
//!
//! `statements` says what each statement needs before it starts. The binder asks about each table as
//! it meets it. Listings come from here too, so no name shows that its reader has no privilege on.

mod audit;
pub(crate) mod grants;
mod identity;
pub(crate) mod statements;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use nyala_access::{Object, Privilege, Rights};
use nyala_binder::Withheld;
use nyala_catalog::{DEFAULT_DATABASE, FunctionName, Owner, Table, TableKind, TableName};
use parking_lot::Mutex;

pub use self::identity::{Administrators, Identity, groups_in_operating_system};
use crate::monitor::system_tables;
use crate::{Engine, Error, Result};

/// The property of a view that lists the only tables which it opens to its readers.
const LENT_TABLES: &str = "nyala.view.tables";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Privilege(Privilege),
    /// SELECT, INSERT or REFRESH.
    Metadata,
    /// Any privilege on the object, or on something in it.
    Any,
    /// The privilege, WITH GRANT OPTION.
    Grant(Privilege),
}

impl From<Privilege> for Need {
    fn from(privilege: Privilege) -> Self {
        Self::Privilege(privilege)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Privilege(privilege) => f.write_str(privilege.keyword()),
            Self::Metadata => f.write_str("VIEW_METADATA"),
            Self::Any => f.write_str("ANY"),
            Self::Grant(privilege) => write!(f, "{} WITH GRANT OPTION", privilege.keyword()),
        }
    }
}

/// What a statement has been found to touch.
#[derive(Default)]
pub(crate) struct Trail {
    pub kind: &'static str,
    pub needs: BTreeSet<(Object, Need)>,
    /// Also those within views, if the user may read them.
    pub tables: BTreeSet<TableName>,
    /// Those that were planned without statistics of their columns.
    pub unmeasured_tables: BTreeSet<String>,
    /// Its text or a view's has a password or a key, which its plan and errors may quote.
    pub has_secrets: bool,
    /// Those within views that the user may not read. With any, the plan is not for them.
    pub hidden_tables: BTreeSet<TableName>,
    /// Those whose text has a secret that the user may not read.
    pub hidden_functions: BTreeSet<String>,
    /// For those that it names itself and the user may read as a whole, their entries in a view's list.
    pub lendable_tables: BTreeSet<String>,
    pub is_audited: bool,
}

/// What one user may do, as of one statement or call.
#[derive(Clone)]
pub struct Access {
    pub(crate) engine: Arc<Engine>,
    pub(crate) identity: Arc<Identity>,
    /// `None` if they may do everything.
    rights: Option<Arc<Rights>>,
    pub(crate) trail: Arc<Mutex<Trail>>,
}

pub(crate) fn object_of(name: &TableName) -> Object {
    Object::named(&[&name.database, &name.table])
}

/// A view's entry for a table that its author read only as an owner. It lapses with that ownership,
/// or else it would open the next table to take the name.
fn lent_by_owner(table: &TableName, owner: &str) -> String {
    format!("{table}@{}", owner.replace('%', "%25").replace(',', "%2C"))
}

impl Access {
    pub(crate) async fn of(
        engine: &Arc<Engine>,
        identity: &Arc<Identity>,
        trail: Arc<Mutex<Trail>>,
    ) -> Result<Self> {
        let mut rights = None;
        if engine.administrators.as_ref().is_some_and(|admins| !admins.include(identity)) {
            let policy = engine.policies.current().await?;
            let principals = policy.principals_of(&identity.user, identity.groups());
            rights = Some(Arc::new(policy.rights_of(principals)));
        }
        Ok(Self { engine: Arc::clone(engine), identity: Arc::clone(identity), rights, trail })
    }

    /// For the server's own work, and for plans that a coordinator has checked.
    pub(crate) fn of_server(engine: &Arc<Engine>, trail: Arc<Mutex<Trail>>) -> Self {
        Self { engine: Arc::clone(engine), identity: Arc::default(), rights: None, trail }
    }

    pub fn user(&self) -> &str {
        &self.identity.user
    }

    /// Whether they see and may cancel the queries of others, which takes ALL on the server.
    pub fn sees_everyone(&self) -> bool {
        self.is_granted(Privilege::All.into(), &Object::SERVER)
    }

    pub fn sees_the_audit(&self) -> bool {
        self.is_granted(Privilege::Select.into(), &object_of(&system_tables::audit_name()))
    }

    fn is_granted(&self, need: Need, object: &Object) -> bool {
        use Privilege::{Insert, Refresh, Select};
        self.rights.as_ref().is_none_or(|rights| match need {
            Need::Privilege(privilege) => rights.has(privilege, object),
            Need::Metadata => [Select, Insert, Refresh].iter().any(|it| rights.has(*it, object)),
            Need::Any => rights.has_any(object),
            Need::Grant(privilege) => rights.may_grant(privilege, object),
        })
    }

    fn is_owner(&self, owner: &Owner) -> bool {
        !owner.is_role && owner.name == self.identity.user
    }

    /// The owner of a database or a table may do everything with it, and with what it holds.
    pub(crate) async fn allows(&self, need: Need, object: &Object) -> Result<bool> {
        // Its tables answer the queries of others.
        if object.parts()[0] == crate::views::DATABASE {
            return Ok(self.sees_everyone());
        }
        if self.is_granted(need, object) {
            return Ok(true);
        }
        let ([database, table, ..], catalog) = (object.parts(), &self.engine.catalog);
        let name = TableName { database: database.to_owned(), table: table.to_owned() };
        if database.is_empty() || system_tables::find(&name).is_some() {
            return Ok(false);
        }
        if catalog.database(database).await?.is_some_and(|it| self.is_owner(&it.owner)) {
            return Ok(true);
        }
        if let Some(function) = object.callable_name() {
            let name = FunctionName { database: name.database, function: function.to_owned() };
            let overloads = self.engine.functions.overloads(&name).await?;
            return Ok(overloads.first().is_some_and(|it| it.owner == self.identity.user));
        }
        Ok(!table.is_empty()
            && catalog.table(&name).await?.is_some_and(|it| self.is_owner(&it.owner)))
    }

    pub(crate) async fn require(&self, need: impl Into<Need>, object: Object) -> Result<()> {
        let need = need.into();
        self.note(need, &object);
        match self.allows(need, &object).await? {
            true => Ok(()),
            false => Err(Error::Authorization(self.refusal(need, &object))),
        }
    }

    fn note(&self, need: Need, object: &Object) {
        let mut trail = self.trail.lock();
        if let [database, table, ..] = object.parts()
            && !table.is_empty()
            && object.callable_name().is_none()
        {
            trail.tables.insert(TableName { database: database.into(), table: table.into() });
        }
        trail.needs.insert((object.clone(), need));
    }

    fn refusal(&self, need: Need, object: &Object) -> String {
        let action = match need {
            Need::Any | Need::Metadata => "access".to_owned(),
            _ => format!("execute '{need}' on"),
        };
        format!("User '{}' does not have privileges to {action}: {object}", self.identity.user)
    }

    /// For a table or view that a query reads, perhaps within a `view`. As in Impala, SELECT on that
    /// view is then all that it takes.
    pub(crate) async fn permit(
        &self,
        table: &Table,
        view: Option<&Table>,
    ) -> Result<Option<Withheld>> {
        let (select, object) = (Privilege::Select.into(), object_of(&table.name));
        if let TableKind::View { sql, .. } = &table.kind {
            self.trail.lock().has_secrets |= nyala_syntax::without_secrets(sql).is_some();
        }
        let is_whole = system_tables::is_public(table) || self.allows(select, &object).await?;
        if let Some(view) = view
            && self.lends(view, table).await?
        {
            let trail = &mut *self.trail.lock();
            if is_whole { &mut trail.tables } else { &mut trail.hidden_tables }
                .insert(table.name.clone());
            return Ok(None);
        }
        if is_whole {
            let entry = match system_tables::is_public(table) || self.is_granted(select, &object) {
                true => table.name.to_string(),
                false => lent_by_owner(&table.name, self.user()),
            };
            self.trail.lock().lendable_tables.insert(entry);
        }
        self.note(select, &object);
        if is_whole {
            return Ok(None);
        }
        let (names, refusal) = (self.unreadable_columns(table), self.refusal(select, &object));
        match names.len() {
            0 => Ok(None),
            count if count == table.declared_columns().len() => Err(Error::Authorization(refusal)),
            _ => Ok(Some(Withheld { names, refusal: nyala_binder::Error::refusal(refusal) })),
        }
    }

    async fn lends(&self, view: &Table, table: &Table) -> Result<bool> {
        let Some(list) = view.properties.get(LENT_TABLES) else { return Ok(true) };
        let is_listed = |entry: String| list.split(',').contains(&entry.as_str());
        let is_lent_by =
            |owner: &Owner| !owner.is_role && is_listed(lent_by_owner(&table.name, &owner.name));
        if is_listed(table.name.to_string()) || is_lent_by(&table.owner) {
            return Ok(true);
        }
        let database = self.engine.catalog.database(&table.name.database).await?;
        Ok(database.is_some_and(|it| is_lent_by(&it.owner)))
    }

    /// For a view whose query this statement has just bound. Its names are resolved anew at each
    /// reading, and must not come to open a table that its author could not read.
    pub(crate) fn limit_lending(&self, view: &mut Table) {
        if self.sees_everyone() {
            view.properties.remove(LENT_TABLES);
        } else {
            view.properties
                .insert(LENT_TABLES.to_owned(), self.trail.lock().lendable_tables.iter().join(","));
        }
    }

    fn unreadable_columns(&self, table: &Table) -> Vec<String> {
        let TableName { database, table: name } = &table.name;
        let columns = table.declared_columns().iter().map(|column| column.name.clone());
        columns
            .filter(|column| {
                !self
                    .is_granted(Privilege::Select.into(), &Object::named(&[database, name, column]))
            })
            .collect()
    }

    /// The columns that are left out of the table's description.
    pub async fn hidden_columns(&self, table: &Table) -> Result<Vec<String>> {
        Ok(match self.sees_all_of(table).await? {
            true => Vec::new(),
            false => self.unreadable_columns(table),
        })
    }

    /// Whether they may see its whole definition, and its files and statistics.
    pub async fn sees_all_of(&self, table: &Table) -> Result<bool> {
        Ok(system_tables::is_public(table)
            || self.allows(Need::Metadata, &object_of(&table.name)).await?)
    }

    pub(crate) async fn require_database(&self, name: &str) -> Result<()> {
        match name {
            DEFAULT_DATABASE | system_tables::DATABASE | crate::definition::BUILTINS_DATABASE => {
                Ok(())
            }
            _ => self.require(Need::Any, Object::named(&[name])).await,
        }
    }

    /// Those in which they have some privilege, and the default one.
    pub async fn database_names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for name in self.engine.catalog.database_names().await? {
            if name == DEFAULT_DATABASE || self.allows(Need::Any, &Object::named(&[&name])).await? {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Those on which they have some privilege.
    pub async fn table_names(&self, database: &str) -> Result<Vec<String>> {
        let names = self.engine.catalog.table_names(database).await?;
        if self.rights.is_none()
            || self
                .engine
                .catalog
                .database(database)
                .await?
                .is_none_or(|it| self.is_owner(&it.owner))
        {
            return Ok(names);
        }
        let (mut visible, others): (Vec<_>, _) = names
            .into_iter()
            .partition(|name| self.is_granted(Need::Any, &Object::named(&[database, name])));
        let others = self.engine.catalog.outlines(database, others).await?;
        visible.extend(
            others.iter().filter(|it| self.is_owner(&it.owner)).map(|it| it.name.table.clone()),
        );
        visible.sort();
        Ok(visible)
    }

    /// The definitions of the visible tables whose names are wanted, perhaps without their partitions.
    pub async fn tables(
        &self,
        database: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Arc<Table>>> {
        let mut names = self.table_names(database).await?;
        names.retain(|name| is_wanted(name));
        Ok(self.engine.catalog.outlines(database, names).await?)
    }
}
