//! What a plan will take: from its own earlier runs, from its known subplans, or from formulas.

use std::collections::HashMap;
use std::time::Duration;

use nyala_history::{Expected, History, Signature};
use nyala_physical::{Flow, PhysicalPlan, PlanNode, signature_of};

use crate::OperatorSummary;
use crate::units::{format_bytes, format_duration};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    pub bytes: u64,
    /// Of one core.
    pub time: Duration,
    pub source: Source,
    pub signature: Option<Signature>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Source {
    #[default]
    Formulas,
    /// So many of the plan's joins, aggregates and sorts have run before, in other plans.
    Subplans(usize),
    /// The query has run before, with other literals that gave it another plan.
    OtherPlan,
    History,
}

impl Estimate {
    pub fn of(plan: &PhysicalPlan, history: &History) -> Self {
        let (lessons, mut known_subplans) = (Lessons::of(plan), 0);
        let modelled = plan.root.peak_bytes(&mut |node| {
            let expected = expected_of(node);
            let in_other_plans = || {
                let used = history.predict(subplan_signature(node)?, expected)?;
                known_subplans += 1;
                Some(used)
            };
            let known = history.predict(lessons.step(node), expected).or_else(in_other_plans);
            known.unwrap_or(expected.fixed + expected.variable)
        });
        let seconds = plan.root.expected_seconds();
        let of_plan = history.predict(lessons.peak(), all_variable(modelled));
        let of_query = history.predict(lessons.peak_of_query(), by_formulas(plan));
        let micros = history.predict(lessons.time(), all_variable(seconds * 1e6));
        Self {
            bytes: of_plan.or(of_query).unwrap_or(modelled) as u64,
            time: Duration::from_micros(micros.unwrap_or(seconds * 1e6) as u64),
            source: match (of_plan, of_query, known_subplans) {
                (Some(_), ..) => Source::History,
                (_, Some(_), _) => Source::OtherPlan,
                (.., 0) => Source::Formulas,
                (.., count) => Source::Subplans(count),
            },
            signature: Some(lessons.peak()),
        }
    }

    /// With the labels of the profile, of which the first is Impala's.
    pub fn lines(&self) -> [(&'static str, String); 3] {
        let source = match self.source {
            Source::Formulas => "formulas".to_owned(),
            Source::Subplans(count) => format!("{count} known subplan(s), and formulas"),
            Source::OtherPlan => "history of this query, under another plan".to_owned(),
            Source::History => "history of this plan".to_owned(),
        };
        [
            ("Estimated Per-Host Mem", format_bytes(self.bytes)),
            ("Estimated CPU Time", format_duration(self.time)),
            ("Estimate Source", source),
        ]
    }
}

/// What a plan that ran to its end has used.
pub(crate) struct Usage<'a> {
    pub operators: &'a [OperatorSummary],
    pub peak_bytes: u64,
    pub time: Duration,
}

pub(crate) fn learn(plan: &PhysicalPlan, usage: Usage<'_>, history: &History) {
    let lessons = Lessons::of(plan);
    let by_id: HashMap<_, _> =
        usage.operators.iter().map(|operator| (operator.id, operator)).collect();
    let modelled = plan.root.peak_bytes(&mut |node| {
        let (expected, operator) = (expected_of(node), by_id[&node.id]);
        let mut used = (operator.peak_memory_bytes() + operator.spilled_bytes) as f64;
        // Spilled rows are compressed, so they show only the least that it would have held.
        if operator.spilled_bytes > 0 {
            used = used.max(expected.fixed + expected.variable);
        }
        if used > 0.0 || expected != Expected::default() {
            for signature in subplan_signature(node).into_iter().chain([lessons.step(node)]) {
                history.learn(signature, expected, used);
            }
        }
        used
    });
    let has_spilled = usage.operators.iter().any(|operator| operator.spilled_bytes > 0);
    let peak_bytes = if has_spilled { modelled } else { usage.peak_bytes as f64 };
    history.learn(lessons.peak(), all_variable(modelled), peak_bytes);
    history.learn(lessons.peak_of_query(), by_formulas(plan), peak_bytes);
    let expected_micros = plan.root.expected_seconds() * 1e6;
    history.learn(lessons.time(), all_variable(expected_micros), usage.time.as_micros() as f64);
}

/// Names the things that are learned about one plan.
struct Lessons {
    plan: u64,
    query: u64,
}

impl Lessons {
    fn of(plan: &PhysicalPlan) -> Self {
        Self { plan: plan.signature, query: plan.query_signature }
    }

    /// The real peak, against the one that the steps' own peaks suggest.
    fn peak(&self) -> Signature {
        Signature(self.plan.cast_signed())
    }

    /// The real peak, against the one that formulas alone suggest.
    fn peak_of_query(&self) -> Signature {
        Signature(signature_of((self.query, "peak")).cast_signed())
    }

    fn time(&self) -> Signature {
        Signature(signature_of((self.query, "time")).cast_signed())
    }

    /// With its number, since a query may have two parts that differ only in their literals.
    fn step(&self, node: &PlanNode) -> Signature {
        Signature(signature_of((self.plan, node.signature, node.occurrence)).cast_signed())
    }
}

/// Only for a step that gathers rows. A scan's memory depends on its columns, which formulas know.
fn subplan_signature(node: &PlanNode) -> Option<Signature> {
    (node.demand.flow != Flow::Streaming && node.demand.variable_bytes > 0.0)
        .then_some(Signature(node.signature.cast_signed()))
}

fn expected_of(node: &PlanNode) -> Expected {
    Expected { fixed: node.demand.fixed_bytes, variable: node.demand.variable_bytes }
}

fn by_formulas(plan: &PhysicalPlan) -> Expected {
    all_variable(
        plan.root.peak_bytes(&mut |node| node.demand.fixed_bytes + node.demand.variable_bytes),
    )
}

fn all_variable(variable: f64) -> Expected {
    Expected { fixed: 0.0, variable }
}
