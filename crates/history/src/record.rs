//! What is stored of a statement's run, beside its profile.
//!
//! Records outlive releases: add fields that have a default, never rename or remove one.

use serde::{Deserialize, Serialize};

use crate::Signature;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueryRecord {
    pub id: String,
    pub user: String,
    pub pool: Option<String>,
    pub outcome: Outcome,
    /// `None` if it ran no plan.
    pub signature: Option<Signature>,
    pub elapsed_micros: u64,
    pub cpu_micros: u64,
    pub estimated_bytes: Option<u64>,
    pub peak_bytes: u64,
    /// In pre-order.
    pub operators: Vec<OperatorRecord>,
    /// More of it than the list of statements keeps.
    pub sql: String,
    pub error: String,
    pub estimated_cpu_micros: Option<u64>,
    /// Events, and the microseconds after the start at which each came.
    pub timeline: Vec<(String, u64)>,
    /// Why each attempt but the last failed.
    pub retries: Vec<String>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Finished,
    Cancelled,
    OutOfMemory,
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OperatorRecord {
    pub id: u32,
    pub label: String,
    /// Of the files that a scan was given.
    pub input_bytes: u64,
    pub rows: u64,
    pub micros: u64,
    pub peak_bytes: u64,
    pub spilled_bytes: u64,
    pub detail: String,
    /// The root's is 0.
    pub depth: usize,
    pub estimated_rows: u64,
}

/// Something that slowed a query down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// Such as `small_files`.
    pub cause: String,
    pub operator: Option<u32>,
    pub problem: String,
    pub remedy: String,
}
