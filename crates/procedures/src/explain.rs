//! EXPLAIN CALL: the statements that a scout finds, and what each waits for.

use std::collections::BTreeMap;

use itertools::Itertools;
use nyala_engine::{Place, Result, Timing};

use crate::machine::Machine;
use crate::scout::{self, Finding};

const MAX_FINDINGS: usize = 200;
const MAX_STEPS: usize = 100_000;
const MAX_QUOTED_CHARACTERS: usize = 80;

pub(crate) fn lines(machine: &Machine) -> Result<Vec<String>> {
    let (findings, outcome) =
        scout::explore(machine, MAX_STEPS, |it| it.findings.len() < MAX_FINDINGS);
    let ending = match outcome {
        Ok(true) => None,
        Ok(false) => Some("It goes on beyond this.".to_owned()),
        Err(exception) if findings.is_empty() => return Err(exception.into_error(&[])),
        Err(exception) => Some(format!("What follows is not known: {}", exception.error)),
    };
    let (mut lines, mut stages) = (Vec::new(), Vec::<usize>::new());
    for (index, finding) in findings.iter().enumerate() {
        let (ties, reason) = (ties(finding, &findings[..index]), why_in_turn(finding));
        // A statement commits only after all those before it.
        let awaited =
            if reason.is_some() { index } else { ties.keys().max().map_or(0, |last| last + 1) };
        stages.push(stages[..awaited].iter().max().unwrap_or(&0) + 1);
        lines.push(format!("{}: {}", index + 1, quoted(finding)));
        lines.push(format!("   stage {}, at {}", stages[index], finding.place));
        let mut detail = |label: &str, text: String| {
            lines.extend((!text.is_empty()).then(|| format!("   {label}: {text}")))
        };
        detail("reads", names(&finding.footprint.reads));
        detail("writes", names(&finding.footprint.writes));
        detail(
            "waits for",
            ties.iter().map(|(earlier, why)| format!("{} ({why})", earlier + 1)).join(", "),
        );
        detail("waits for its turn", reason.unwrap_or_default().to_owned());
        detail(
            "runs",
            finding.condition.map_or("", |_| "perhaps not, or several times").to_owned(),
        );
    }
    let heading = format!(
        "{} statement(s) in {} stage(s)",
        findings.len(),
        stages.iter().max().unwrap_or(&0)
    );
    Ok([heading, String::new()].into_iter().chain(lines).chain(ending).collect())
}

fn why_in_turn(finding: &Finding) -> Option<&'static str> {
    match finding.footprint.timing {
        _ if finding.request.is_none() => Some("its text is not yet known"),
        Timing::Alone => Some("it may change anything"),
        _ if finding.opens_a_cursor => Some("it opens a cursor"),
        Timing::InTurn(reason) => Some(reason),
        Timing::Early => None,
    }
}

/// By the places of the earlier statements.
fn ties(finding: &Finding, earlier: &[Finding]) -> BTreeMap<usize, String> {
    let mut ties = BTreeMap::new();
    let last_alone = earlier.iter().rposition(|it| it.footprint.timing == Timing::Alone);
    ties.extend(last_alone.map(|index| (index, "it may change anything".to_owned())));
    ties.extend(
        finding.condition.and_then(|it| it.0).map(|index| (index, "a condition".to_owned())),
    );
    ties.extend(
        finding.unknowns.iter().filter_map(|(name, it)| Some((it.0?, format!("variable {name}")))),
    );
    for (index, other) in earlier.iter().enumerate().skip(last_alone.unwrap_or(0)) {
        ties.extend(finding.footprint.tie_to(&other.footprint).map(
            |place| match place.is_hidden {
                true => (index, "a table within a view".to_owned()),
                false => (index, format!("table {}", place.name)),
            },
        ));
    }
    ties
}

fn names(places: &[Place]) -> String {
    places.iter().filter(|place| !place.is_hidden).map(|place| &place.name).join(", ")
}

fn quoted(finding: &Finding) -> String {
    let text = finding.request.as_ref().map_or("EXECUTE IMMEDIATE", |request| &request.text);
    let masked = nyala_syntax::without_secrets(text);
    let line = masked.as_deref().unwrap_or(text).split_whitespace().join(" ");
    match line.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}
