//! What is stored of a finished statement, beside its profile.

use serde::Serialize;

use crate::Signature;

#[derive(Clone, Debug, Default, Serialize)]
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
    pub operators: Vec<OperatorRecord>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Finished,
    Cancelled,
    OutOfMemory,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct OperatorRecord {
    pub id: u32,
    pub label: String,
    /// Of the files that a scan was given.
    pub input_bytes: u64,
    pub rows: u64,
    pub micros: u64,
    pub peak_bytes: u64,
    pub spilled_bytes: u64,
}
