//! Coordinators and executors. The SQL files and the random queries run on a cluster too.

mod buckets;
mod faults;
pub mod nodes;
mod plans;
mod pools;

use std::sync::Arc;

use nyala_engine::{OperatorSummary, Query};

use crate::lifecycle::{numbers, with_digits};
use crate::warehouse::Warehouse;

/// Adds `facts`, of 60,000 rows in six files: `id`, `hot` (7 in half the rows, else `id`) and `part`.
fn with_facts(warehouse: Warehouse) -> Warehouse {
    let warehouse = with_digits(warehouse);
    warehouse.rows(&format!(
        "CREATE TABLE facts PARTITIONED BY (part) STORED AS PARQUET AS \
         SELECT n AS id, if(n % 2 = 0, 7, n) AS hot, n DIV 10000 AS part FROM {} WHERE n < 60000",
        numbers(5)
    ));
    warehouse
}

/// Gives the rows too, each with its cells joined by spaces.
pub fn run_to_end(warehouse: &Warehouse, sql: &str) -> (Arc<Query>, Vec<String>) {
    let query = warehouse.start(sql).unwrap();
    let rows = warehouse.fetch(&query).unwrap().iter().map(|cells| cells.join(" ")).collect();
    (query, rows)
}

pub fn steps(query: &Query, label: &str, detail: &str) -> Vec<OperatorSummary> {
    let summary = query.summary().into_iter();
    summary.filter(|step| step.label == label && step.detail.contains(detail)).collect()
}

pub fn exchanges(warehouse: &Warehouse, sql: &str) -> Vec<String> {
    let plan = warehouse.rows(&format!("EXPLAIN {sql}"));
    let details =
        plan.iter().filter_map(|line| line.split_once(":EXCHANGE [")?.1.strip_suffix(']'));
    details.filter(|detail| !detail.starts_with("LOCAL")).map(str::to_owned).collect()
}

fn tasks_by_node(warehouse: &Warehouse) -> Vec<f64> {
    warehouse.nodes.iter().map(|node| node.metric("nyala_tasks_total")).collect()
}
