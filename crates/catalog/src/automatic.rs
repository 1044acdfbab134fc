//! Statistics that nyala has computed unasked. They lie in the state store beside the metastore's,
//! so they change no definition, and they count instead of those while they exist.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nyala_state::{StateStore, is_outage};
use parking_lot::Mutex;
use sqlx::{query, query_as};

use crate::stored::{
    decode_findings, decode_statistics_by_partition, encode_findings, encode_partition_statistics,
};
use crate::{
    ComputedStatistics, PartitionStatistics, Result, StatisticsByPartition, Table, TableName,
};

/// How long a coordinator goes by findings without asking whether another has replaced them.
const MAX_AGE: Duration = Duration::from_secs(2);
/// A query is planned with those that were last known, rather than wait longer for the store.
const MAX_WAIT: Duration = Duration::from_millis(250);
const MAX_CACHED_TABLES: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    /// Tells the table from others that have had its name.
    pub created_unix_seconds: i64,
    /// Of all that decides which rows its files hold.
    pub format_digest: i64,
    /// Of that, and of the files that were counted.
    pub digest: i64,
    pub computed_micros: i64,
    /// Of the whole table. Its sketches are empty.
    pub whole: PartitionStatistics,
    /// By the partitions' names.
    pub partition_rows: BTreeMap<String, u64>,
    /// Of the files that have come or gone since its columns were measured.
    pub changed_bytes: u64,
}

impl Findings {
    /// Columns that were not measured, or not with the type that they have now, keep the table's.
    pub fn statistics_of(&self, table: &Table) -> ComputedStatistics {
        let mut columns = table.statistics.columns.clone();
        for column in table.data_columns() {
            let found = self.whole.columns.get(&column.name).filter(|found| found.ty == column.ty);
            columns.extend(found.map(|found| (column.name.clone(), found.statistics.clone())));
        }
        let (row_count, file_bytes) = (Some(self.whole.row_count), self.whole.files.bytes);
        ComputedStatistics { row_count, file_bytes, columns }
    }

    /// Gives the table and its partitions these statistics.
    pub fn apply(&self, table: &mut Table) {
        table.statistics = self.statistics_of(table);
        for index in 0..table.partitions.len() {
            let name = table.partition_name(&table.partitions[index].values);
            table.partitions[index].row_count = self.partition_rows.get(&name).copied();
        }
    }
}

/// All that is stored about one table.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// Changes with every write. 0 if nothing is stored.
    pub version: i64,
    /// A user has set or dropped the statistics of the files that have this digest.
    pub held_digest: Option<i64>,
    pub findings: Option<Arc<Findings>>,
}

#[derive(Debug)]
pub struct AutomaticStatistics {
    state: StateStore,
    known: Mutex<HashMap<TableName, (Instant, Standing)>>,
}

impl AutomaticStatistics {
    pub fn new(state: StateStore) -> Self {
        Self { state, known: Mutex::default() }
    }

    /// Perhaps a moment old. Statistics are never worth failing a query for.
    pub async fn recent(&self, table: &Table) -> Option<Arc<Findings>> {
        let known = self.known.lock().get(&table.name).cloned();
        let standing = match known {
            Some((checked, standing)) if checked.elapsed() < MAX_AGE => standing,
            _ => match tokio::time::timeout(MAX_WAIT, self.current(table)).await {
                Ok(current) => current.ok()?,
                Err(_) => {
                    let (_, standing) = known.unwrap_or((Instant::now(), Standing::default()));
                    self.known
                        .lock()
                        .insert(table.name.clone(), (Instant::now(), standing.clone()));
                    standing
                }
            },
        };
        standing.findings.filter(|it| it.created_unix_seconds == table.created_unix_seconds)
    }

    pub async fn current(&self, table: &Table) -> Result<Standing> {
        let name = &table.name;
        let mut standing =
            self.known.lock().get(name).map(|(_, known)| known.clone()).unwrap_or_default();
        let select = query_as(
            "SELECT version, held_digest, findings FROM statistics_findings
             WHERE table_name = $1 AND version <> $2",
        );
        let select = select.bind(name.to_string()).bind(standing.version);
        match self.state.unless_down(select.fetch_optional(self.state.pool())).await {
            Ok(Some::<(i64, Option<i64>, String)>((version, held_digest, json))) => {
                let findings =
                    (!json.is_empty()).then(|| decode_findings(name, &json)).transpose()?;
                standing = Standing { version, held_digest, findings: findings.map(Arc::new) };
            }
            Err(error) if !is_outage(&error) => return Err(error.into()),
            Ok(None) | Err(_) => {}
        }
        let mut known = self.known.lock();
        if known.len() >= MAX_CACHED_TABLES {
            known.clear();
        }
        known.insert(name.clone(), (Instant::now(), standing.clone()));
        standing.findings.take_if(|it| it.created_unix_seconds != table.created_unix_seconds);
        Ok(standing)
    }

    pub async fn partitions(&self, name: &TableName) -> Result<StatisticsByPartition> {
        let select =
            query_as("SELECT name, statistics FROM statistics_partitions WHERE table_name = $1");
        decode_statistics_by_partition(
            select.bind(name.to_string()).fetch_all(self.state.pool()).await?,
        )
    }

    /// Gives the new version, or `None` if the table's is no longer `base`. Then nothing is stored.
    pub async fn save(
        &self,
        (name, base): (&TableName, i64),
        (findings, held_digest): (&Findings, Option<i64>),
        changed: &StatisticsByPartition,
        removed: &[String],
    ) -> Result<Option<i64>> {
        let (table, mut transaction) = (name.to_string(), self.state.begin().await?);
        let upsert = query(
            "INSERT INTO statistics_findings VALUES ($1, $2 + 1, $4, $3) ON CONFLICT (table_name)
             DO UPDATE SET version = $2 + 1, held_digest = $4, findings = $3
             WHERE statistics_findings.version = $2",
        );
        let upsert =
            upsert.bind(&table).bind(base).bind(encode_findings(findings)).bind(held_digest);
        if upsert.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(None);
        }
        for (partition, statistics) in changed {
            let upsert = query(
                "INSERT INTO statistics_partitions VALUES ($1, $2, $3)
                 ON CONFLICT (table_name, name) DO UPDATE SET statistics = $3",
            );
            let upsert =
                upsert.bind(&table).bind(partition).bind(encode_partition_statistics(statistics));
            upsert.execute(&mut *transaction).await?;
        }
        for partition in removed {
            let delete =
                query("DELETE FROM statistics_partitions WHERE table_name = $1 AND name = $2");
            delete.bind(&table).bind(partition).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        self.known.lock().remove(name);
        Ok(Some(base + 1))
    }

    /// Drops the findings. With a digest, there are to be no others until the files change.
    pub async fn forget(&self, name: &TableName, held_digest: Option<i64>) -> Result<()> {
        let (table, mut transaction) = (name.to_string(), self.state.begin().await?);
        let change = match held_digest {
            Some(digest) => query(
                "INSERT INTO statistics_findings VALUES ($1, 1, $2, '') ON CONFLICT (table_name)
                 DO UPDATE SET version = statistics_findings.version + 1, held_digest = $2, findings = ''",
            )
            .bind(&table)
            .bind(digest),
            None => query(
                "UPDATE statistics_findings SET version = version + 1, held_digest = NULL, findings = ''
                 WHERE table_name = $1",
            )
            .bind(&table),
        };
        change.execute(&mut *transaction).await?;
        let delete = query("DELETE FROM statistics_partitions WHERE table_name = $1");
        delete.bind(&table).execute(&mut *transaction).await?;
        transaction.commit().await?;
        self.known.lock().remove(name);
        Ok(())
    }

    pub async fn rename(&self, old: &TableName, new: &TableName) -> Result<()> {
        self.forget(new, None).await?;
        let mut transaction = self.state.begin().await?;
        for sql in [
            "INSERT INTO statistics_findings
             SELECT $2, 1, held_digest, findings FROM statistics_findings WHERE table_name = $1
             ON CONFLICT (table_name) DO UPDATE SET version = statistics_findings.version + 1,
                 held_digest = excluded.held_digest, findings = excluded.findings",
            "UPDATE statistics_partitions SET table_name = $2 WHERE table_name = $1",
        ] {
            query(sql)
                .bind(old.to_string())
                .bind(new.to_string())
                .execute(&mut *transaction)
                .await?;
        }
        let uses = query(
            "INSERT INTO statistics_uses SELECT $3, $4, column_name, used_micros FROM statistics_uses
             WHERE database_name = $1 AND table_name = $2 ON CONFLICT DO NOTHING",
        );
        let uses = uses.bind(&old.database).bind(&old.table).bind(&new.database).bind(&new.table);
        uses.execute(&mut *transaction).await?;
        transaction.commit().await?;
        self.known.lock().remove(new);
        self.forget(old, None).await
    }

    /// Each use is of a table and a column, which is empty for the table itself.
    pub async fn note_uses(&self, uses: &[(TableName, String)], now_micros: i64) -> Result<()> {
        let mut transaction = self.state.unless_down(self.state.begin()).await?;
        for (TableName { database, table }, column) in uses {
            let upsert = query(
                "INSERT INTO statistics_uses VALUES ($1, $2, $3, $4)
                 ON CONFLICT (database_name, table_name, column_name) DO UPDATE SET used_micros = $4",
            );
            upsert
                .bind(database)
                .bind(table)
                .bind(column)
                .bind(now_micros)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Each with the time of its last use.
    pub async fn used_tables(&self) -> Result<Vec<(TableName, i64)>> {
        let select = query_as(
            "SELECT database_name, table_name, used_micros FROM statistics_uses WHERE column_name = ''",
        );
        let rows: Vec<(String, String, i64)> =
            self.state.unless_down(select.fetch_all(self.state.pool())).await?;
        Ok(rows
            .into_iter()
            .map(|(database, table, used)| (TableName { database, table }, used))
            .collect())
    }

    pub async fn used_columns(&self, name: &TableName) -> Result<Vec<String>> {
        let select = sqlx::query_scalar(
            "SELECT column_name FROM statistics_uses WHERE database_name = $1 AND table_name = $2",
        );
        Ok(select.bind(&name.database).bind(&name.table).fetch_all(self.state.pool()).await?)
    }

    pub async fn forget_uses(&self, name: &TableName) -> Result<()> {
        let delete =
            query("DELETE FROM statistics_uses WHERE database_name = $1 AND table_name = $2");
        delete.bind(&name.database).bind(&name.table).execute(self.state.pool()).await?;
        Ok(())
    }
}
