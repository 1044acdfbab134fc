//! The schema's history. A released migration never changes: a change is a new one, written for
//! both databases.

use sqlx::SqlSafeStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};

use crate::{Backend, Error, Result, StateStore};

struct Step {
    name: &'static str,
    sqlite: &'static str,
    postgres: &'static str,
}

macro_rules! step {
    ($name:literal) => {
        Step {
            name: $name,
            sqlite: include_str!(concat!("../migrations/sqlite/", $name, ".sql")),
            postgres: include_str!(concat!("../migrations/postgres/", $name, ".sql")),
        }
    };
}

/// Tables that are migrated together.
pub(crate) struct Schema {
    steps: &'static [Step],
    /// The table that lists the steps that were taken.
    ledger: &'static str,
}

pub(crate) const STATE: Schema = Schema {
    steps: &[
        step!("0001_catalog_and_writes"),
        step!("0002_cluster"),
        step!("0003_hive"),
        step!("0004_access_and_statistics"),
        step!("0005_loading"),
        step!("0006_functions"),
    ],
    ledger: "_sqlx_migrations",
};
pub(crate) const HISTORY: Schema = Schema {
    steps: &[step!("history/0001_queries_and_lessons"), step!("history/0002_statements_and_audit")],
    ledger: "history_migrations",
};

pub(crate) async fn run(store: &StateStore, schema: Schema) -> Result<()> {
    let migrations = (1..).zip(schema.steps).map(|(version, step)| {
        let sql = match store.backend {
            Backend::Sqlite { .. } => step.sqlite,
            Backend::Postgres(_) => step.postgres,
        };
        Migration::new(version, step.name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.dangerous_set_table_name(schema.ledger);
    // The caller has a lock, which unlike the migrator's is freed if this process freezes.
    migrator.set_locking(false);
    migrator.run(&store.pool).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => Error::NewerRelease(version),
        MigrateError::Execute(error) => Error::Database(error),
        error => Error::Migration(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn earlier_queries_join_the_list_of_statements(store: StateStore) {
        let first = Schema { steps: &HISTORY.steps[..1], ..HISTORY };
        run(&store, first).await.unwrap();
        let record = r#"{"id":"1:2","user":"a\u0000","pool":null,"outcome":"out_of_memory",
            "elapsed_micros":30,"cpu_micros":20,"estimated_bytes":null,"peak_bytes":7}"#;
        let profile =
            "Query:\n    Sql Statement: select 'é'\n    Query Options (set by configuration): \n";
        let insert = sqlx::query("INSERT INTO history_queries VALUES ('1:2', 100, 4096, $1, $2)");
        insert.bind(record).bind(profile).execute(&store.pool).await.unwrap();

        run(&store, HISTORY).await.unwrap();
        let select = "SELECT started_micros, peak_bytes, state, statement FROM history_statements";
        let row: (i64, i64, String, String) =
            sqlx::query_as(select).fetch_one(&store.pool).await.unwrap();
        assert_eq!(row, (70, 7, "failed".to_owned(), "select 'é'".to_owned()));
    }

    #[tokio::test]
    async fn under_sqlite() {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}/state.db", folder.path().display());
        earlier_queries_join_the_list_of_statements(StateStore::open(&url).await.unwrap()).await;
    }

    #[tokio::test]
    #[ignore = "needs a PostgreSQL server"]
    async fn under_postgres() {
        let server = std::env::var("NYALA_TEST_POSTGRES").expect("NYALA_TEST_POSTGRES is set");
        let admin = StateStore::open(&format!("{server}/postgres")).await.unwrap();
        sqlx::query("CREATE DATABASE of_an_earlier_release").execute(&admin.pool).await.unwrap();
        let store = StateStore::open(&format!("{server}/of_an_earlier_release")).await.unwrap();
        earlier_queries_join_the_list_of_statements(store).await;
    }
}
