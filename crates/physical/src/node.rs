//! A runnable plan, with the description of it that EXPLAIN, SUMMARY and PROFILE show.

use std::sync::Arc;

use datafusion_physical_plan::ExecutionPlan;
use nyala_types::Field;

use crate::Demand;
use crate::network::Site;

#[derive(Clone, Debug)]
pub struct PhysicalPlan {
    pub fields: Vec<Field>,
    pub exec: Arc<dyn ExecutionPlan>,
    pub root: PlanNode,
    pub warnings: Vec<String>,
    /// The same for queries that differ only in their literals, if they are planned alike.
    pub signature: u64,
    /// And this one however they are planned.
    pub query_signature: u64,
}

/// One step as users see it.
#[derive(Clone, Debug)]
pub struct PlanNode {
    pub id: u32,
    /// Such as `HASH JOIN`.
    pub label: String,
    /// Such as `INNER JOIN`.
    pub detail: String,
    pub lines: Vec<String>,
    pub scan: Option<ScanFacts>,
    pub estimated_rows: f64,
    /// The share of those that the runtime filters of joins further up are expected to leave.
    pub unfiltered_share: f64,
    /// On one executor.
    pub demand: Demand,
    pub(crate) site: Site,
    /// Of the step and all below it.
    pub signature: u64,
    /// How many earlier steps of the plan have the same signature.
    pub occurrence: u32,
    /// The operators whose metrics are this step's; the last one gives its rows.
    pub operators: Vec<Arc<dyn ExecutionPlan>>,
    /// The first streams into this step; a join's second is its build side.
    pub children: Vec<PlanNode>,
}

/// What a scan of a table's files was given to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScanFacts {
    pub table: String,
    pub file_count: usize,
    pub row_count: u64,
    /// Those that are read, and all that the table has.
    pub partitions: (usize, usize),
    pub partition_keys: Vec<String>,
    /// The columns that its predicates test.
    pub filtered_columns: Vec<String>,
}

impl PhysicalPlan {
    /// The same on all executors that have come to the same steps.
    pub fn fingerprint(&self) -> u64 {
        let (mut steps, mut pending) = (Vec::new(), vec![&self.root]);
        while let Some(node) = pending.pop() {
            steps.push((node.id, &node.label, &node.detail));
            pending.extend(&node.children);
        }
        crate::signature_of(steps)
    }

    /// The lines of EXPLAIN. Level 0 gives one line for each step.
    pub fn explain(&self, level: u8) -> Vec<String> {
        let mut lines = vec!["PLAN-ROOT SINK".to_owned()];
        if level > 0 {
            lines.push("|".to_owned());
        }
        self.root.explain("", "", level, &mut lines);
        lines
    }
}

impl PlanNode {
    /// As in Impala, the streamed input continues straight down and the others branch off.
    fn explain(&self, first_prefix: &str, prefix: &str, level: u8, out: &mut Vec<String>) {
        let detail =
            if self.detail.is_empty() { String::new() } else { format!(" [{}]", self.detail) };
        out.push(format!("{first_prefix}{:02}:{}{detail}", self.id, self.label));
        let spacer = |out: &mut Vec<String>| out.extend((level > 0).then(|| format!("{prefix}|")));
        if level > 0 {
            let bar = if self.children.is_empty() { ' ' } else { '|' };
            out.extend(self.lines.iter().map(|line| format!("{prefix}{bar}  {line}")));
            out.push(format!("{prefix}{bar}  cardinality={}", abbreviated(self.estimated_rows)));
        }
        let Some((streamed, others)) = self.children.split_first() else { return };
        for child in others.iter().rev() {
            spacer(out);
            child.explain(&format!("{prefix}|--"), &format!("{prefix}|  "), level, out);
        }
        spacer(out);
        streamed.explain(prefix, prefix, level, out);
    }
}

pub(crate) fn abbreviated(rows: f64) -> String {
    let unit = [(1e9, 'G'), (1e6, 'M'), (1e3, 'K')].into_iter().find(|(size, _)| rows >= *size);
    unit.map_or_else(|| format!("{rows:.0}"), |(size, unit)| format!("{:.2}{unit}", rows / size))
}
