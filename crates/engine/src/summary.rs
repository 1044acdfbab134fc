//! What each operator of a plan did, read from its metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::metrics::{MetricValue, MetricsSet};
use itertools::Itertools;
use nyala_physical::{PlanNode, ScanFacts};
use serde::{Deserialize, Serialize};

use crate::units::{format_bytes, format_count, format_duration};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperatorSummary {
    pub id: u32,
    pub label: String,
    pub detail: String,
    /// The root's is 0.
    pub depth: usize,
    pub child_count: usize,
    pub estimated_rows: u64,
    /// Of the files that a scan was given.
    pub input_bytes: u64,
    pub spilled_bytes: u64,
    /// One for each parallel copy that has started.
    pub instances: Vec<InstanceSummary>,
    /// Every metric by name, added up over the instances.
    pub metrics: Vec<(String, String)>,
    /// The same as numbers.
    amounts: Vec<(String, u64)>,
    pub(crate) scan: Option<ScanFacts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceSummary {
    /// Its executor's place in the profile's list; 0 for a query on one node.
    pub host: usize,
    pub rows: u64,
    pub time: Duration,
    pub peak_memory_bytes: u64,
}

impl OperatorSummary {
    pub fn rows(&self) -> u64 {
        self.instances.iter().map(|instance| instance.rows).sum()
    }

    /// One of its metrics as a number, or 0.
    pub fn amount(&self, metric: &str) -> u64 {
        let is_it = |name: &String| name.rsplit('.').next() == Some(metric);
        self.amounts.iter().find(|(name, _)| is_it(name)).map_or(0, |(_, amount)| *amount)
    }

    pub fn time(&self) -> Duration {
        self.instances.iter().map(|instance| instance.time).sum()
    }

    /// On the host that held most.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.by_host(|instance| instance.peak_memory_bytes).into_values().max().unwrap_or(0)
    }

    /// For each host on which it has started.
    pub fn rows_by_host(&self) -> BTreeMap<usize, u64> {
        self.by_host(|instance| instance.rows)
    }

    pub(crate) fn by_host(&self, figure: impl Fn(&InstanceSummary) -> u64) -> BTreeMap<usize, u64> {
        let mut sums = BTreeMap::new();
        self.instances
            .iter()
            .for_each(|instance| *sums.entry(instance.host).or_default() += figure(instance));
        sums
    }
}

/// What a step has done on one executor, as numbers that add up over all.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Figures {
    instances: Vec<InstanceSummary>,
    spilled_bytes: u64,
    metrics: Vec<(String, Unit, u64)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Unit {
    Count,
    Bytes,
    Nanos,
}

impl Unit {
    fn of(metric: &MetricValue) -> Self {
        match metric {
            MetricValue::ElapsedCompute(_) | MetricValue::Time { .. } => Self::Nanos,
            _ if metric.name().contains("bytes") || metric.name() == "peak_memory" => Self::Bytes,
            _ => Self::Count,
        }
    }

    fn format(self, amount: u64) -> String {
        match self {
            Self::Count => amount.to_string(),
            Self::Bytes => format_bytes(amount),
            Self::Nanos => format_duration(Duration::from_nanos(amount)),
        }
    }
}

/// A plan node without its children, so that a client's thread can read it with no recursion.
pub(crate) struct WatchedNode {
    unmeasured: OperatorSummary,
    operators: Vec<Arc<dyn ExecutionPlan>>,
}

/// The nodes of a plan in pre-order.
pub(crate) fn flatten(root: &PlanNode) -> Vec<WatchedNode> {
    let mut nodes = Vec::new();
    let mut pending = vec![(root, 0)];
    while let Some((node, depth)) = pending.pop() {
        pending.extend(node.children.iter().rev().map(|child| (child, depth + 1)));
        let unmeasured = OperatorSummary {
            id: node.id,
            label: node.label.clone(),
            detail: node.detail.clone(),
            depth,
            child_count: node.children.len(),
            estimated_rows: node.estimated_rows.round() as u64,
            input_bytes: node.demand.input_bytes,
            spilled_bytes: 0,
            instances: Vec::new(),
            metrics: Vec::new(),
            amounts: Vec::new(),
            scan: node.scan.clone(),
        };
        nodes.push(WatchedNode { unmeasured, operators: node.operators.clone() });
    }
    nodes
}

impl WatchedNode {
    /// Of the operators on this node.
    pub fn measure(&self) -> OperatorSummary {
        let (mut metrics, mut amounts) = (Vec::new(), Vec::new());
        let (instances, spilled_bytes) = self.read(|name, value| {
            amounts.push((name.clone(), value.as_usize() as u64));
            metrics.push((name, value.to_string()));
        });
        OperatorSummary { instances, spilled_bytes, metrics, amounts, ..self.unmeasured.clone() }
    }

    /// Drops the text that may quote an expression, and perhaps the name of its table.
    pub fn conceal(&mut self, hides_tables: bool) {
        if hides_tables || self.unmeasured.scan.is_none() {
            (self.unmeasured.detail, self.unmeasured.scan) = Default::default();
        }
    }

    pub fn figures(&self) -> Figures {
        let mut metrics = Vec::new();
        let (instances, spilled_bytes) =
            self.read(|name, value| metrics.push((name, Unit::of(value), value.as_usize() as u64)));
        Figures { instances, spilled_bytes, metrics }
    }

    /// Of the operators on the executors, each of which is given with its rank.
    pub fn add_up<'a>(
        &self,
        executors: impl Iterator<Item = (usize, &'a Figures)>,
    ) -> OperatorSummary {
        let (mut summary, mut totals) =
            (self.unmeasured.clone(), Vec::<(&String, Unit, u64)>::new());
        for (host, Figures { instances, spilled_bytes, metrics }) in executors {
            summary
                .instances
                .extend(instances.iter().map(|instance| InstanceSummary { host, ..*instance }));
            summary.spilled_bytes += spilled_bytes;
            for (name, unit, amount) in metrics {
                match totals.iter_mut().find(|(known, ..)| *known == name) {
                    Some((.., total)) => *total += amount,
                    None => totals.push((name, *unit, *amount)),
                }
            }
        }
        summary.amounts = totals.iter().map(|(name, _, total)| ((*name).clone(), *total)).collect();
        summary.metrics = totals
            .into_iter()
            .map(|(name, unit, total)| (name.clone(), unit.format(total)))
            .collect();
        summary
    }

    /// Gives the instances and the spilled bytes, and each metric's total to `note`.
    fn read(&self, mut note: impl FnMut(String, &MetricValue)) -> (Vec<InstanceSummary>, u64) {
        let (mut instances, mut spilled_bytes) = (Vec::new(), 0);
        for (index, operator) in self.operators.iter().enumerate() {
            let Some(metrics) = operator.metrics() else { continue };
            add_to_instances(&mut instances, &metrics, index + 1 == self.operators.len());
            spilled_bytes += metrics.spilled_bytes().unwrap_or(0) as u64;
            let prefix = match self.operators.len() {
                1 => String::new(),
                _ => format!("{}.", operator.name()),
            };
            for metric in
                metrics.timestamps_removed().aggregate_by_name().sorted_for_display().iter()
            {
                note(format!("{prefix}{}", metric.value().name()), metric.value());
            }
        }
        (instances, spilled_bytes)
    }
}

fn add_to_instances(instances: &mut Vec<InstanceSummary>, metrics: &MetricsSet, gives_rows: bool) {
    for metric in metrics.iter() {
        let partition = metric.partition().unwrap_or(0);
        if instances.len() <= partition {
            instances.resize(partition + 1, InstanceSummary::default());
        }
        let instance = &mut instances[partition];
        match metric.value() {
            MetricValue::OutputRows(rows) if gives_rows => instance.rows += rows.value() as u64,
            MetricValue::ElapsedCompute(time) => {
                instance.time += Duration::from_nanos(time.value() as u64);
            }
            // They pass beside the step's other operators.
            rows if !gives_rows && rows.name() == "reduced_rows" => {
                instance.rows += rows.as_usize() as u64;
            }
            peak if peak.name() == "peak_memory" => {
                instance.peak_memory_bytes += peak.as_usize() as u64;
            }
            _ => {}
        }
    }
}

const HEADINGS: [&str; 8] =
    ["Operator", "#Inst", "Avg Time", "Max Time", "#Rows", "Est. #Rows", "Peak Mem", "Detail"];

/// The table that Impala's shell prints for `summary`.
pub(crate) fn table(operators: &[OperatorSummary]) -> String {
    if operators.is_empty() {
        return String::new();
    }
    let rows = drawn(operators).into_iter().map(|(branch, operator)| {
        let count = operator.instances.len();
        let slowest = operator.instances.iter().map(|instance| instance.time).max();
        [
            format!("{branch}{:02}:{}", operator.id, operator.label),
            count.to_string(),
            format_duration(operator.time() / count.max(1) as u32),
            format_duration(slowest.unwrap_or_default()),
            format_count(operator.rows()),
            format_count(operator.estimated_rows),
            format_bytes(operator.peak_memory_bytes()),
            operator.detail.clone(),
        ]
    });
    let rows = std::iter::once(HEADINGS.map(String::from)).chain(rows).collect_vec();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [usize; 7] = std::array::from_fn(width);
    let mut lines = rows.iter().map(|[name, figures @ .., detail]| {
        let name = format!("{name:<0$}", widths[0]);
        let mut figures =
            figures.iter().zip(&widths[1..]).map(|(text, width)| format!("{text:>width$}"));
        format!("{name}  {}  {detail}", figures.join("  ")).trim_end().to_owned()
    });
    let heading = lines.next().unwrap_or_default();
    format!("{heading}\n{}\n{}\n", "-".repeat(heading.len()), lines.join("\n"))
}

/// Deeper branches are drawn at this level, which keeps the table's size linear in the plan's.
const MAX_BRANCH_LEVEL: usize = 32;

/// The operators in the order of EXPLAIN, each with what precedes its name: the first child
/// continues straight down, after the others have branched off.
fn drawn(operators: &[OperatorSummary]) -> Vec<(String, &OperatorSummary)> {
    let mut children = vec![Vec::new(); operators.len()];
    let mut ancestors: Vec<usize> = Vec::new();
    for (index, operator) in operators.iter().enumerate() {
        ancestors.truncate(operator.depth);
        if let Some(&parent) = ancestors.last() {
            children[parent].push(index);
        }
        ancestors.push(index);
    }
    let mut lines = Vec::new();
    let mut pending = vec![(0, 0, false)];
    while let Some((index, bars, branches_off)) = pending.pop() {
        let prefix = "|  ".repeat(bars) + if branches_off { "|--" } else { "" };
        lines.push((prefix, &operators[index]));
        let level = MAX_BRANCH_LEVEL.min(bars + usize::from(branches_off));
        pending
            .extend(children[index].iter().zip(0..).map(|(&child, nth)| (child, level, nth > 0)));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn operator(id: u32, label: &str, depth: usize, child_count: usize) -> OperatorSummary {
        let instance = |millis| InstanceSummary {
            host: 0,
            rows: 600,
            time: Duration::from_millis(millis),
            peak_memory_bytes: 512,
        };
        OperatorSummary {
            id,
            label: label.into(),
            detail: if child_count == 0 { "db.t".into() } else { String::new() },
            depth,
            child_count,
            estimated_rows: 7,
            input_bytes: 0,
            spilled_bytes: 0,
            instances: vec![instance(1), instance(3)],
            metrics: Vec::new(),
            amounts: Vec::new(),
            scan: None,
        }
    }

    #[test]
    fn the_table_draws_the_tree_and_adds_up_instances() {
        let plan =
            [(3, "HASH JOIN", 0, 2), (2, "SCAN", 1, 0), (1, "SORT", 1, 1), (0, "SCAN", 2, 0)]
                .map(|(id, label, depth, children)| operator(id, label, depth, children));
        let expected = "\
Operator      #Inst  Avg Time  Max Time  #Rows  Est. #Rows  Peak Mem  Detail
----------------------------------------------------------------------------
03:HASH JOIN      2    2.00ms    3.00ms  1.20K           7   1.00 KB
|--01:SORT        2    2.00ms    3.00ms  1.20K           7   1.00 KB
|  00:SCAN        2    2.00ms    3.00ms  1.20K           7   1.00 KB  db.t
02:SCAN           2    2.00ms    3.00ms  1.20K           7   1.00 KB  db.t
";
        assert_eq!(table(&plan), expected);
    }
}
