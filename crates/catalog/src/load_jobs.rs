//! The jobs that load events from Kafka, in the state store.
//!
//! Their JSON is a stored format: add optional fields, never rename or remove one.

use std::collections::BTreeMap;

use nyala_state::StateStore;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlx::{query, query_as};

use crate::{Result, TableName};

#[derive(Clone, Debug, PartialEq)]
pub struct LoadJob {
    pub name: String,
    /// Never used again. It names the mark that holds the position.
    pub id: String,
    pub definition: LoadDefinition,
    pub is_paused: bool,
    pub position: LoadPosition,
    pub status: LoadStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadDefinition {
    pub table: TableName,
    pub rejects: TableName,
    /// Of those two. Whoever makes another table of such a name does not get the events.
    pub table_ids: [String; 2],
    pub source: KafkaSource,
    pub interval_millis: u64,
    pub owner: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KafkaSource {
    /// Each `HOST:PORT`.
    pub brokers: Vec<String>,
    pub topic: String,
    /// Whether it passes over the events that are there when it first connects.
    pub starts_at_end: bool,
    pub uses_tls: bool,
    /// A PEM file on the coordinators, in place of the system's authorities.
    pub authority_file: Option<String>,
    pub login: Option<SaslLogin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SaslLogin {
    pub mechanism: String,
    pub user: String,
    /// On the coordinators.
    pub password_file: String,
}

/// It changes only together with the table's rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadPosition {
    /// Of the next event, by partition.
    pub offsets: BTreeMap<i32, i64>,
    pub loaded: u64,
    pub rejected: u64,
}

/// As the coordinator that runs the job last told it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadStatus {
    /// Of the event after the last, by partition.
    pub end_offsets: BTreeMap<i32, i64>,
    /// Why its last attempt failed.
    pub error: Option<String>,
    pub coordinator: String,
    pub reported_micros: i64,
}

impl LoadPosition {
    pub fn to_mark(&self) -> String {
        json(self)
    }

    pub fn of_mark(mark: &str) -> Result<Self> {
        parsed(mark)
    }
}

#[derive(Debug)]
pub struct LoadJobs(pub StateStore);

impl LoadJobs {
    /// False if the name is taken.
    pub async fn create(&self, name: &str, definition: &LoadDefinition) -> Result<bool> {
        let (id, mut transaction) =
            (uuid::Uuid::new_v4().simple().to_string(), self.0.begin().await?);
        let insert =
            query("INSERT INTO load_jobs VALUES ($1, $2, $3, 0, $4) ON CONFLICT DO NOTHING");
        let insert =
            insert.bind(name).bind(&id).bind(json(definition)).bind(json(&LoadStatus::default()));
        if insert.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let mark = query("INSERT INTO write_marks VALUES ($1, $2)")
            .bind(&id)
            .bind(LoadPosition::default().to_mark());
        mark.execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// In the order of their names.
    pub async fn all(&self) -> Result<Vec<LoadJob>> {
        let select = query_as(
            "SELECT job.name, id, definition, is_paused, value, status
             FROM load_jobs job JOIN write_marks mark ON mark.name = job.id ORDER BY job.name",
        );
        let rows: Vec<(String, String, String, i64, String, String)> =
            self.0.unless_down(select.fetch_all(self.0.pool())).await?;
        let job = |(name, id, definition, is_paused, position, status): (
            _,
            _,
            String,
            i64,
            String,
            String,
        )| {
            let (definition, position, status) =
                (parsed(&definition)?, parsed(&position)?, parsed(&status)?);
            Ok(LoadJob { name, id, definition, is_paused: is_paused != 0, position, status })
        };
        rows.into_iter().map(job).collect()
    }

    pub async fn pause(&self, id: &str) -> Result<()> {
        query("UPDATE load_jobs SET is_paused = 1 WHERE id = $1")
            .bind(id)
            .execute(self.0.pool())
            .await?;
        Ok(())
    }

    pub async fn resume(&self, id: &str, definition: &LoadDefinition) -> Result<()> {
        let update = query("UPDATE load_jobs SET is_paused = 0, definition = $2 WHERE id = $1");
        update.bind(id).bind(json(definition)).execute(self.0.pool()).await?;
        Ok(())
    }

    pub async fn set_status(&self, id: &str, status: &LoadStatus) -> Result<()> {
        let update = query("UPDATE load_jobs SET status = $2 WHERE id = $1");
        update.bind(id).bind(json(status)).execute(self.0.pool()).await?;
        Ok(())
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        for sql in
            ["DELETE FROM load_jobs WHERE id = $1", "DELETE FROM write_marks WHERE name = $1"]
        {
            query(sql).bind(id).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its keys are strings or numbers")
}

fn parsed<T: DeserializeOwned>(json: &str) -> Result<T> {
    Ok(serde_json::from_str(json).map_err(|error| sqlx::Error::Decode(error.into()))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_of_the_first_release_are_read() {
        let definition = r#"{"table": {"database": "d", "table": "t"}, "rejects": {"database": "d", "table": "r"}, "table_ids": ["a", "b"],
            "source": {"brokers": ["h:1"], "topic": "e", "starts_at_end": false, "uses_tls": true, "authority_file": null,
                       "login": {"mechanism": "PLAIN", "user": "u", "password_file": "/p"}},
            "interval_millis": 500, "owner": "ann"}"#;
        assert_eq!(parsed::<LoadDefinition>(definition).unwrap().source.login.unwrap().user, "u");
        // A commit compares the text of a mark, so it must be written as it was read.
        let mark = r#"{"offsets":{"0":7,"10":9},"loaded":15,"rejected":1}"#;
        assert_eq!(LoadPosition::of_mark(mark).unwrap().to_mark(), mark);
    }
}
