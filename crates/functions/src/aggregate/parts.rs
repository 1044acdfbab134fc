//! Aggregates in two steps: of parts of each group, and then of those results. The steps that only
//! the optimizer uses have names that no query can call.

use nyala_types::Type;

use super::{Aggregate, count, sum};
use crate::Signature;
use crate::aggregate::fold::Fold;

/// An exact total, which leaves it to the next step to report an overflow.
pub const PARTIAL_SUM: &str = "partial sum";
/// Unlike a sum, it is 0 for no rows.
const MERGED_COUNT: &str = "merged count";
/// Of totals and counts.
const MERGED_AVERAGE: &str = "merged avg";

pub struct TwoSteps {
    /// Each takes the function's arguments, and has two steps of one part itself.
    pub parts: Vec<Signature>,
    /// Takes the results of the parts, and passes over a row in which one is NULL.
    pub whole: Signature,
}

/// `None` if the function has no such steps.
pub fn two_steps(function: &Signature) -> Option<TwoSteps> {
    let part =
        |name: &str, returns: Type| Signature { name: name.into(), returns, ..function.clone() };
    let total = || match function.parameters[0].exact_digits() {
        Some((_, scale)) => {
            part(PARTIAL_SUM, Type::Decimal { precision: Type::MAX_PRECISION, scale })
        }
        None => part("sum", Type::Double),
    };
    let (parts, whole) = match &*function.name {
        "count" | MERGED_COUNT => (vec![function.clone()], MERGED_COUNT),
        "sum" if function.returns.is_decimal() => (vec![total()], "sum"),
        name @ ("sum" | "min" | "max" | PARTIAL_SUM) => (vec![function.clone()], name),
        "avg" if function.returns != Type::Timestamp => {
            (vec![total(), part("count", Type::BigInt)], MERGED_AVERAGE)
        }
        _ => return None,
    };
    let parameters = parts.iter().map(|part| part.returns.clone()).collect();
    Some(TwoSteps {
        parts,
        whole: Signature { name: whole.into(), parameters, ..function.clone() },
    })
}

pub(super) fn step(signature: &Signature) -> Option<Aggregate> {
    Some(match &*signature.name {
        PARTIAL_SUM => sum::unchecked_sum(signature),
        MERGED_COUNT => count::Count.into_merging(),
        MERGED_AVERAGE => sum::merged_average(signature),
        _ => return None,
    })
}
