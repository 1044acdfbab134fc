//! Keeps users' functions: in the state store, or in a Hive Metastore if Hive could call them too.

use std::collections::HashMap;
use std::sync::Arc;

use nyala_state::StateStore;
use parking_lot::Mutex;
use sqlx::{query, query_scalar};

use crate::stored::{decode_functions, encode_functions};
use crate::{Catalog, Error, Function, FunctionBody, FunctionName, Result};

#[derive(Debug)]
pub struct FunctionStore {
    state: StateStore,
    catalog: Arc<Catalog>,
    /// For an outage.
    last_known: Mutex<HashMap<FunctionName, Vec<Function>>>,
}

impl FunctionStore {
    pub fn new(state: StateStore, catalog: Arc<Catalog>) -> Self {
        Self { state, catalog, last_known: Mutex::default() }
    }

    /// None if there is no such function.
    pub async fn overloads(&self, name: &FunctionName) -> Result<Vec<Function>> {
        let found = self.read(name).await;
        let mut known = self.last_known.lock();
        let overloads = match found {
            Err(error) if error.is_outage() => return known.get(name).cloned().ok_or(error),
            found => found?.1,
        };
        match overloads.is_empty() {
            true => known.remove(name),
            false => known.insert(name.clone(), overloads.clone()),
        };
        Ok(overloads)
    }

    /// In alphabetical order.
    pub async fn names(&self, database: &str) -> Result<Vec<String>> {
        let select = query_scalar("SELECT name FROM functions WHERE database_name = $1");
        let mut names: Vec<String> =
            self.state.unless_down(select.bind(database).fetch_all(self.state.pool())).await?;
        names.extend(self.catalog.metastore().function_names(database).await?);
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Applies `change` to the overloads, and again whenever another change gets in first.
    pub async fn update<T, E: From<Error>>(
        &self,
        name: &FunctionName,
        mut change: impl FnMut(&mut Vec<Function>) -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            let (stored, old) = self.read(name).await?;
            let mut new = old.clone();
            let output = change(&mut new)?;
            if new == old || self.write(name, (stored, &old), &new).await? {
                self.last_known.lock().remove(name);
                return Ok(output);
            }
        }
    }

    /// With their text, if they are in the state store.
    async fn read(&self, name: &FunctionName) -> Result<(Option<String>, Vec<Function>)> {
        let select =
            query_scalar("SELECT overloads FROM functions WHERE database_name = $1 AND name = $2");
        let select = select.bind(&name.database).bind(&name.function);
        let stored: Option<String> =
            self.state.unless_down(select.fetch_optional(self.state.pool())).await?;
        let overloads = match &stored {
            Some(json) => decode_functions(name, json)?,
            None => self.catalog.metastore().function(name).await?.into_iter().collect(),
        };
        Ok((stored, overloads))
    }

    /// False if they are no longer the `old` ones. The new ones are in place before those go.
    async fn write(
        &self,
        name: &FunctionName,
        (stored, old): (Option<String>, &[Function]),
        new: &[Function],
    ) -> Result<bool> {
        let (metastore, was_shared) =
            (self.catalog.metastore(), stored.is_none() && !old.is_empty());
        if let [only] = new
            && matches!((&only.prototype, &only.body), (None, FunctionBody::Java { .. }))
            && self.catalog.is_hive()
        {
            return Ok(metastore.put_function(only, was_shared).await?
                && self.swap(name, stored, None).await?);
        }
        let json = (!new.is_empty()).then(|| encode_functions(new));
        let is_written = self.swap(name, stored, json).await?;
        if is_written && was_shared {
            metastore.drop_function(name).await?;
        }
        Ok(is_written)
    }

    async fn swap(
        &self,
        name: &FunctionName,
        old: Option<String>,
        new: Option<String>,
    ) -> Result<bool> {
        let sql = match (&old, &new) {
            (None, None) => return Ok(true),
            (None, Some(_)) => "INSERT INTO functions VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            (Some(_), None) => {
                "DELETE FROM functions WHERE database_name = $1 AND name = $2 AND overloads = $3"
            }
            (Some(_), Some(_)) => {
                "UPDATE functions SET overloads = $4
                 WHERE database_name = $1 AND name = $2 AND overloads = $3"
            }
        };
        let named = query(sql).bind(&name.database).bind(&name.function);
        let statement =
            old.into_iter().chain(new).fold(named, |statement, json| statement.bind(json));
        Ok(statement.execute(self.state.pool()).await?.rows_affected() == 1)
    }
}
