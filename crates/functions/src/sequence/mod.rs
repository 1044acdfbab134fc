//! Functions of the order in which a group's events happened.
//!
//! The binder packs a call's conditions into one `step_mask`, so an event is a time and an integer.
//! Each aggregate is right for rows in any order, as it can keep the `events` until the group ends.
//! A funnel whose rows come in the order of time keeps none.

mod events;
mod funnel;
mod mask;
mod pattern;
mod retention;
mod sessions;

use std::ops::Range;
use std::sync::Arc;

use nyala_types::{Type, Value};

use self::events::Collecting;
use self::funnel::Funnel;
use self::pattern::Pattern;
pub(crate) use self::sessions::Sessions;
use crate::aggregate::Fold;
use crate::{Argument, Builtin, Error, Result, Running, Signature};

pub const STEP_MASK: &str = "step_mask";
pub(crate) const SESSIONIZE: &str = "sessionize";
const FUNNEL: &str = "window_funnel";
const MATCH: &str = "sequence_match";
const RETENTION: &str = "retention";
/// As in ClickHouse.
const MAX_STEPS: usize = 32;

pub(crate) const BUILTINS: &[Builtin] = &[
    Builtin::aggregate(
        &[FUNNEL],
        "(BIGINT, TIMESTAMP, BOOLEAN...) -> TINYINT; (BIGINT, INTEGER, BOOLEAN...) -> TINYINT",
        "`window_funnel(seconds, time, step, ...)`: how many of the steps happened in order, within \
         so many seconds of the first. See [Sequences](../sequences.md).",
        |signature| Collecting(Funnel::new(signature)).into_aggregate(),
    )
    .typed(|signature, args| {
        count_steps(signature, &args[2..])?;
        signature.constants.insert(0, Value::Int(seconds(signature, &args[0])?));
        Ok(())
    }),
    Builtin::aggregate(
        &[MATCH],
        "(STRING, TIMESTAMP, BOOLEAN...) -> BOOLEAN; (STRING, INTEGER, BOOLEAN...) -> BOOLEAN",
        "`sequence_match(pattern, time, condition, ...)`: whether some of the events fit a pattern \
         such as `'(?1).*(?2)(?t<=60)(?3)'`.",
        |signature| Collecting(Pattern::new(signature)).into_aggregate(),
    )
    .typed(|signature, args| {
        count_steps(signature, &args[2..])?;
        let text = args[0].constant.as_ref().and_then(Value::as_bytes);
        let text = text.ok_or_else(|| refuse(signature, "takes a literal pattern first"))?;
        Pattern::parse(text, args.len() - 2, 1).map_err(|problem| refuse(signature, &problem))?;
        signature.constants.insert(0, Value::string(text));
        Ok(())
    }),
    Builtin::aggregate(
        &[RETENTION],
        "(BOOLEAN...) -> ARRAY",
        "For each condition, 1 if some row meets it and some row meets the first, or else 0.",
        |signature| retention::Retention { steps: step_count(signature) }.into_aggregate(),
    )
    .typed(|signature, args| {
        signature.returns = Type::Array(Arc::new(Type::TinyInt));
        count_steps(signature, args)
    }),
    Builtin::ranking(
        &[SESSIONIZE],
        "(BIGINT, TIMESTAMP) -> BIGINT; (BIGINT, INTEGER) -> BIGINT",
        "`sessionize(seconds, time) OVER (...)`: the row's session, from 1. A new one begins after \
         a pause of more than so many seconds.",
    )
    .typed(|signature, args| {
        signature.constants.push(Value::Int(seconds(signature, &args[0])?));
        Ok(())
    }),
    Builtin::scalar(
        &[STEP_MASK],
        "(BOOLEAN...) -> BIGINT",
        "The conditions that are TRUE, as the bits of the smallest integer type, the first lowest.",
        mask::kernel,
    )
    .typed(|signature, args| {
        signature.returns = mask_type(args.len());
        count_steps(signature, args)
    })
    .infallible(),
];

/// For a function of steps: makes it one of their `step_mask`, and gives the arguments that stay
/// before that mask. The steps are all that follow those.
pub fn pack_steps(signature: &mut Signature) -> Option<Range<usize>> {
    let kept = match &*signature.name {
        FUNNEL | MATCH => 1..2,
        RETENTION => 0..0,
        _ => return None,
    };
    let mask = mask_type(step_count(signature));
    signature.parameters = [&signature.parameters[kept.clone()], &[mask]].concat();
    Some(kept)
}

/// Whether its first argument is a time, in whose order it looks at the rows.
pub fn follows_time(signature: &Signature) -> bool {
    matches!(&*signature.name, FUNNEL | MATCH)
}

/// A form that holds no events, for rows that come in the order of their times. Its cuts must be
/// its restarts.
pub fn in_time_order(signature: &Signature) -> Option<Box<dyn Running>> {
    (&*signature.name == FUNNEL).then(|| Box::new(Funnel::new(signature)) as _)
}

fn mask_type(steps: usize) -> Type {
    Type::of_integer((1 << steps.min(MAX_STEPS)) - 1)
}

fn count_steps(signature: &mut Signature, steps: &[Argument]) -> Result<()> {
    if steps.len() > MAX_STEPS {
        return Err(refuse(signature, &format!("takes at most {MAX_STEPS} conditions")));
    }
    signature.constants.push(Value::Int(steps.len() as i64));
    Ok(())
}

fn step_count(signature: &Signature) -> usize {
    signature.constants.last().and_then(Value::as_int).unwrap_or(0) as usize
}

fn seconds(signature: &Signature, given: &Argument) -> Result<i64> {
    let seconds = given.constant.as_ref().and_then(Value::as_int).filter(|seconds| *seconds >= 0);
    seconds.ok_or_else(|| refuse(signature, "takes a constant number of seconds first, 0 or more"))
}

/// An integer time counts in seconds itself.
fn ticks_per_second(time: &Type) -> i64 {
    if *time == Type::Timestamp { 1_000_000 } else { 1 }
}

/// The seconds that a call begins with, in the unit of its time.
fn span(signature: &Signature, time: &Type) -> i64 {
    signature.constants[0].as_int().unwrap_or(0).saturating_mul(ticks_per_second(time))
}

fn refuse(signature: &Signature, problem: &str) -> Error {
    Error::Analysis(format!("{}() {problem}", signature.name))
}
