//! The policy in the state store. A cached one is used only after the store confirms its version, so
//! a REVOKE holds on every coordinator at once. While the store is down, the last one known holds.

use std::sync::Arc;

use nyala_state::{StateStore, is_outage};
use parking_lot::Mutex;
use sqlx::{AnyConnection, query, query_as, query_scalar};

use crate::{Error, Grant, Object, Policy, Principal, PrincipalKind, Privilege, Result};

#[derive(Clone, Debug)]
pub enum Change {
    CreateRole(String),
    DropRole(String),
    Join {
        role: String,
        member: Principal,
    },
    Leave {
        role: String,
        member: Principal,
    },
    Grant {
        principal: Principal,
        privilege: Privilege,
        object: Object,
        grant_option: bool,
    },
    /// Revoking ALL takes every privilege that was granted on that very object.
    Revoke {
        principal: Principal,
        privilege: Privilege,
        object: Object,
        only_grant_option: bool,
    },
}

pub struct PolicyStore {
    state: StateStore,
    known: Mutex<Option<Arc<Policy>>>,
}

type GrantRow = (String, String, String, String, String, String, String, i64, i64);

impl PolicyStore {
    pub fn new(state: StateStore) -> Self {
        Self { state, known: Mutex::default() }
    }

    pub async fn current(&self) -> Result<Arc<Policy>> {
        let known = self.known.lock().clone();
        match self.state.unless_down(self.unless_known(known.clone())).await {
            Ok(policy) => Ok(Arc::clone(self.known.lock().insert(policy))),
            Err(error) => Ok(known.filter(|_| is_outage(&error)).ok_or(error)?),
        }
    }

    async fn unless_known(&self, known: Option<Arc<Policy>>) -> sqlx::Result<Arc<Policy>> {
        let version =
            || query_scalar("SELECT version FROM access_version").fetch_one(self.state.pool());
        let mut before: i64 = version().await?;
        if let Some(known) = known.filter(|known| known.version == before) {
            return Ok(known);
        }
        loop {
            let (policy, after) = (self.read(before).await?, version().await?);
            if std::mem::replace(&mut before, after) == after {
                return Ok(Arc::new(policy));
            }
        }
    }

    async fn read(&self, version: i64) -> sqlx::Result<Policy> {
        let pool = self.state.pool();
        let roles =
            query_scalar::<_, String>("SELECT name FROM access_roles").fetch_all(pool).await?;
        let mut policy =
            Policy { version, roles: roles.into_iter().collect(), ..Policy::default() };
        let members =
            query_as::<_, (String, String, String)>("SELECT role, kind, name FROM access_members");
        for (role, kind, name) in members.fetch_all(pool).await? {
            let member = Principal { kind: meaning(&kind, &PrincipalKind::KEYWORDS)?, name };
            policy.memberships.entry(member).or_default().push(role);
        }
        let grants = query_as::<_, GrantRow>(
            "SELECT kind, name, privilege, database_name, table_name, column_name, uri, grant_option,
                    created_micros
             FROM access_grants ORDER BY created_micros, column_name",
        );
        for row in grants.fetch_all(pool).await? {
            let (kind, name, privilege, database, table, column, uri, option, created_micros) = row;
            let principal = Principal { kind: meaning(&kind, &PrincipalKind::KEYWORDS)?, name };
            policy.grants.entry(principal.clone()).or_default().push(Grant {
                principal,
                privilege: meaning(&privilege, &Privilege::KEYWORDS)?,
                object: Object::from_parts([database, table, column, uri]),
                grant_option: option != 0,
                created_micros,
            });
        }
        Ok(policy)
    }

    /// All or none. Gives the number of grants and memberships that were touched.
    pub async fn apply(&self, changes: &[Change]) -> Result<u64> {
        let mut transaction = self.state.begin().await?;
        // It also makes changes take turns.
        query("UPDATE access_version SET version = version + 1").execute(&mut *transaction).await?;
        let mut touched = 0;
        for change in changes {
            touched += apply(&mut transaction, change).await?;
        }
        transaction.commit().await?;
        Ok(touched)
    }
}

fn meaning<T: Copy>(word: &str, keywords: &[(&str, T)]) -> sqlx::Result<T> {
    let found = keywords.iter().find(|(keyword, _)| *keyword == word);
    let unknown = || sqlx::Error::Decode(format!("a grant has the unknown word {word}").into());
    found.map(|(_, meaning)| *meaning).ok_or_else(unknown)
}

macro_rules! of_grant {
    ($start:literal) => {
        concat!(
            $start,
            " WHERE kind = $1 AND name = $2 AND $3 IN (privilege, 'ALL') AND database_name = $4
              AND table_name = $5 AND column_name = $6 AND uri = $7"
        )
    };
}

async fn apply(store: &mut AnyConnection, change: &Change) -> Result<u64> {
    if let Some(role) = role_needed(change)
        && execute(store, "UPDATE access_roles SET name = name WHERE name = $1", &[role]).await?
            == 0
    {
        return Err(Error::NoSuchRole(role.to_owned()));
    }
    match change {
        Change::CreateRole(role) => {
            let sql = "INSERT INTO access_roles VALUES ($1) ON CONFLICT DO NOTHING";
            let created = execute(store, sql, &[role]).await?;
            if created == 0 { Err(Error::RoleExists(role.clone())) } else { Ok(created) }
        }
        Change::DropRole(role) => {
            execute(store, "DELETE FROM access_members WHERE role = $1", &[role]).await?;
            let sql = "DELETE FROM access_grants WHERE kind = 'ROLE' AND name = $1";
            execute(store, sql, &[role]).await?;
            execute(store, "DELETE FROM access_roles WHERE name = $1", &[role]).await
        }
        Change::Join { role, member } => {
            let sql = "INSERT INTO access_members VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            execute(store, sql, &[role, member.kind.keyword(), &member.name]).await
        }
        Change::Leave { role, member } => {
            let sql = "DELETE FROM access_members WHERE role = $1 AND kind = $2 AND name = $3";
            execute(store, sql, &[role, member.kind.keyword(), &member.name]).await
        }
        Change::Grant { principal, privilege, object, grant_option } => {
            let sql = "INSERT INTO access_grants VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
                ON CONFLICT (kind, name, privilege, database_name, table_name, column_name, uri)
                DO UPDATE SET grant_option = $8 WHERE $8 = 1";
            let key = key_of(principal, *privilege, object);
            let insert = key.into_iter().fold(query(sql), |insert, part| insert.bind(part));
            let insert =
                insert.bind(i64::from(*grant_option)).bind(chrono::Utc::now().timestamp_micros());
            Ok(insert.execute(store).await?.rows_affected())
        }
        Change::Revoke { principal, privilege, object, only_grant_option } => {
            let sql = match only_grant_option {
                true => of_grant!("UPDATE access_grants SET grant_option = 0"),
                false => of_grant!("DELETE FROM access_grants"),
            };
            execute(store, sql, &key_of(principal, *privilege, object)).await
        }
    }
}

fn role_needed(change: &Change) -> Option<&str> {
    match change {
        Change::CreateRole(_) => None,
        Change::DropRole(role) | Change::Join { role, .. } | Change::Leave { role, .. } => {
            Some(role)
        }
        Change::Grant { principal, .. } | Change::Revoke { principal, .. } => {
            (principal.kind == PrincipalKind::Role).then_some(&principal.name)
        }
    }
}

fn key_of<'a>(principal: &'a Principal, privilege: Privilege, object: &'a Object) -> [&'a str; 7] {
    let [database, table, column, uri] = object.parts();
    [principal.kind.keyword(), &principal.name, privilege.keyword(), database, table, column, uri]
}

async fn execute(store: &mut AnyConnection, sql: &'static str, values: &[&str]) -> Result<u64> {
    let statement = values.iter().fold(query(sql), |statement, value| statement.bind(*value));
    Ok(statement.execute(store).await?.rows_affected())
}
