//! An engine in a fresh data folder, with blocking calls for tests.

use std::path::Path;
use std::sync::Arc;

use nyala_engine::{Config, Engine, Identity, Query, Result, Session};
use nyala_types::text::write_cell;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::cluster::nodes::{Node, Plan};
use crate::lifecycle::wait_until;

pub struct Warehouse {
    pub engine: Arc<Engine>,
    pub session: Arc<Session>,
    pub runtime: Runtime,
    /// In a cluster: the coordinator, and then the executors.
    pub nodes: Vec<Node>,
    folder: Arc<TempDir>,
}

pub fn config_in(folder: &Path) -> Config {
    let handlers = vec![nyala_procedures::handler(), nyala_models::handler()];
    Config { handlers, ..Config::new(folder.join("data")) }
}

impl Warehouse {
    pub fn new() -> Self {
        Self::configured(|_| {})
    }

    pub fn configured(change: impl FnOnce(&mut Config)) -> Self {
        Self::in_folder(tempfile::tempdir().unwrap().into(), change)
    }

    /// Of one that is no cluster.
    pub fn restarted(self) -> Self {
        let folder = Arc::clone(&self.folder);
        drop(self);
        Self::in_folder(folder, |_| {})
    }

    fn in_folder(folder: Arc<TempDir>, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = config_in(folder.path());
        change(&mut config);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let engine = runtime.block_on(Engine::open(config)).unwrap();
        Self { session: engine.session("tester"), engine, runtime, nodes: Vec::new(), folder }
    }

    /// A coordinator and three executors, with every query distributed.
    pub fn on_cluster() -> Self {
        Self::on_groups(&["default"; 3], |_| {}).0
    }

    /// With an executor for each name. Also gives the plan, from which more nodes can be started.
    pub fn on_groups(groups: &[&'static str], change: impl FnOnce(&mut Plan)) -> (Self, Plan) {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let mut plan = Plan::in_folder(folder.path());
        change(&mut plan);
        let executors: Vec<_> = groups.iter().map(|group| plan.executor(group)).collect();
        let mut warehouse = Self::on_coordinator(plan.start(), folder);
        wait_until(|| {
            executors.iter().all(|executor| warehouse.nodes[0].state_of(executor) == "active")
        });
        warehouse.nodes.extend(executors);
        (warehouse, plan)
    }

    pub fn on_second_coordinator(&self, plan: &Plan) -> Self {
        Self::on_coordinator(plan.start(), Arc::clone(&self.folder))
    }

    fn on_coordinator(node: Node, folder: Arc<TempDir>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let engine = Arc::clone(&node.engine);
        Self { session: engine.session("tester"), engine, runtime, nodes: vec![node], folder }
    }

    /// Makes the statements that follow this user's. Their group has their name and an `s`.
    pub fn log_in(&mut self, user: &str) -> &Self {
        let groups = Some(vec![format!("{user}s")]);
        self.session = self.engine.session_of(Identity { groups, ..Identity::local(user) });
        self
    }

    /// A temporary folder for the test's own files. The data folder is `data` inside it.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn scratch_files(&self) -> usize {
        self.folder().join("data/scratch").read_dir().unwrap().count()
    }

    /// Runs a statement that must succeed, and gives each row's cells joined by spaces.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        match self.run(sql) {
            Ok(rows) => rows.iter().map(|cells| cells.join(" ")).collect(),
            Err(error) => panic!("{sql:.500}\nfailed: {error}"),
        }
    }

    #[track_caller]
    pub fn sorted_rows(&self, sql: &str) -> Vec<String> {
        let mut rows = self.rows(sql);
        rows.sort();
        rows
    }

    /// Runs a statement that must fail, and gives the message.
    #[track_caller]
    pub fn error(&self, sql: &str) -> String {
        match self.run(sql) {
            Ok(rows) => panic!("{sql:.500}\nshould have failed, but gave {} rows", rows.len()),
            Err(error) => error.to_string(),
        }
    }

    pub fn run(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.fetch(&*self.start(sql)?)
    }

    pub fn start(&self, sql: &str) -> Result<Arc<Query>> {
        self.runtime.block_on(self.session.execute(sql, &[]))
    }

    /// The rest of a query's rows. NULL reads `NULL`, and the empty string `(empty)`.
    pub fn fetch(&self, query: &Query) -> Result<Vec<Vec<String>>> {
        let fields = query.fields().unwrap_or_default();
        let mut rows = Vec::new();
        while let Some(batch) = self.runtime.block_on(query.next_batch())? {
            assert_eq!(batch.num_columns(), fields.len());
            rows.extend((0..batch.num_rows()).map(|row| {
                let cells = batch.columns().iter().zip(fields).map(|(column, field)| {
                    assert_eq!(column.data_type(), &field.ty.to_arrow(), "in {}", field.name);
                    let mut text = Vec::new();
                    write_cell(&mut text, column, row, &field.ty);
                    let text = if text.is_empty() { &b"(empty)"[..] } else { &text };
                    String::from_utf8_lossy(text).into_owned()
                });
                cells.collect()
            }));
        }
        Ok(rows)
    }
}

impl Drop for Warehouse {
    fn drop(&mut self) {
        if self.nodes.is_empty() {
            self.runtime.block_on(self.engine.shutdown());
        }
    }
}
