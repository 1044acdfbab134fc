//! All built-ins by name, and the choice among a name's overloads.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use nyala_types::{Type, Value};
use serde::{Deserialize, Serialize};

use crate::overload::Overload;
use crate::{Builtin, Call, Context, Error, Implementation, Kernel, Result, UserFunction};

/// The tables of built-ins, under their headings in the manual.
pub(crate) const FAMILIES: &[(&str, &[&[Builtin]])] = &[
    ("Aggregate functions", &[crate::aggregate::BUILTINS]),
    ("Distributions", &[crate::aggregate::distribution::BUILTINS]),
    ("Analytic functions", &[crate::analytic::BUILTINS]),
    ("Sequences of events", &[crate::sequence::BUILTINS]),
    ("Numbers", &[crate::arithmetic::BUILTINS, crate::math::BUILTINS, crate::rounding::BUILTINS]),
    (
        "Bits, bases and hashes",
        &[
            crate::bits::BUILTINS,
            crate::buckets::BUILTINS,
            crate::hash::BUILTINS,
            crate::keys::BUILTINS,
            crate::radix::BUILTINS,
        ],
    ),
    (
        "Strings",
        &[
            crate::strings::case::BUILTINS,
            crate::strings::compose::BUILTINS,
            crate::strings::encoding::BUILTINS,
            crate::strings::json::BUILTINS,
            crate::strings::search::BUILTINS,
            crate::strings::similarity::BUILTINS,
            crate::strings::slices::BUILTINS,
            crate::strings::url::BUILTINS,
        ],
    ),
    (
        "Masking and encryption",
        &[crate::strings::mask::BUILTINS, crate::strings::encryption::BUILTINS],
    ),
    ("Patterns", &[crate::patterns::like::BUILTINS, crate::patterns::regexp::BUILTINS]),
    (
        "Dates and times",
        &[
            crate::time::arithmetic::BUILTINS,
            crate::time::clock::BUILTINS,
            crate::time::format::BUILTINS,
            crate::time::parts::BUILTINS,
            crate::time::truncation::BUILTINS,
        ],
    ),
    ("Arrays, maps and structs", &[crate::nested::BUILTINS]),
    ("Session and server", &[crate::session::BUILTINS]),
];

/// An unknown name is taken for a slip of a known one that is at least this similar.
const MIN_SIMILARITY: f64 = 0.6;

static BY_NAME: LazyLock<BTreeMap<&'static str, Vec<Entry>>> = LazyLock::new(|| {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for builtin in builtins() {
        for name in builtin.names {
            let overloads = Overload::parse_all(builtin.overloads);
            by_name.entry(*name).or_default().push(Entry { builtin, overloads });
        }
    }
    by_name
});

struct Entry {
    builtin: &'static Builtin,
    overloads: Vec<Overload>,
}

#[derive(Clone, Debug)]
pub struct Argument {
    pub ty: Type,
    /// The value, if it is known to be the same for every row.
    pub constant: Option<Value>,
}

/// A call's canonical name, the types that its arguments must be cast to, and its result's type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    pub name: Arc<str>,
    pub parameters: Vec<Type>,
    pub returns: Type,
    /// Settings that a call spells as arguments, but that its rows do not carry.
    pub constants: Vec<Value>,
    /// `None` for a built-in.
    pub user: Option<Arc<UserFunction>>,
}

impl Signature {
    pub fn new(name: &str, parameters: Vec<Type>, returns: Type) -> Self {
        Self { name: name.into(), parameters, returns, constants: Vec::new(), user: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FunctionKind {
    Scalar,
    Aggregate,
    Analytic,
}

pub fn builtins() -> impl Iterator<Item = &'static Builtin> {
    FAMILIES.iter().flat_map(|(_, tables)| *tables).copied().flatten()
}

/// Every name and alias, in alphabetical order. All are lower case.
pub fn names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied()
}

pub fn kind_of(name: &str) -> Option<FunctionKind> {
    find(name).map(Builtin::kind)
}

/// Whether two calls with the same arguments may give different results.
pub fn is_volatile(name: &str) -> bool {
    find(name).is_some_and(|builtin| builtin.is_volatile)
}

/// Whether some row could make the call raise an error or a warning.
pub fn can_fail(name: &str, args: &[Argument], returns: &Type) -> bool {
    find(name).is_none_or(|builtin| (builtin.can_fail)(args, returns))
}

/// Chooses the overload that converts the arguments least.
pub fn resolve(name: &str, args: &[Argument]) -> Result<Signature> {
    let entries = BY_NAME.get(name).ok_or_else(|| unknown(name))?;
    let candidates = entries.iter().flat_map(|entry| {
        entry.overloads.iter().filter_map(|overload| Some((overload.bind(args)?, entry.builtin)))
    });
    let ((_, parameters, returns), builtin) = candidates
        .min_by(|((a, ..), _), ((b, ..), _)| a.cmp(b))
        .ok_or_else(|| no_overload(name, args, entries))?;
    let mut signature = Signature::new(builtin.name(), parameters, returns);
    if let Some(rule) = builtin.typing {
        rule(&mut signature, args)?;
    }
    Ok(signature)
}

/// The kernel of a resolved call, whose arguments have the signature's parameter types.
pub fn kernel(name: &str, args: &[Argument], returns: &Type, context: &Context) -> Result<Kernel> {
    let builtin = lookup(name)?;
    match builtin.implementation {
        Implementation::Scalar(make) => {
            make(&Call { name: builtin.name(), args, returns, context })
        }
        _ => Err(Error::Analysis(format!("{name}() is not a scalar function"))),
    }
}

pub(crate) fn lookup(name: &str) -> Result<&'static Builtin> {
    find(name).ok_or_else(|| unknown(name))
}

/// Of several entries that share a name, the one whose canonical name it is.
fn find(name: &str) -> Option<&'static Builtin> {
    let builtins = BY_NAME.get(name)?.iter().map(|entry| entry.builtin);
    builtins.min_by_key(|builtin| builtin.name() != name)
}

fn unknown(name: &str) -> Error {
    let nearest = names()
        .filter(|known| name.len() <= 2 * known.len())
        .map(|known| (strsim::normalized_damerau_levenshtein(name, known), known))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = nearest.map(|(_, known)| format!(" Did you mean {known}()?"));
    Error::Analysis(format!("{name}() unknown.{}", hint.unwrap_or_default()))
}

fn no_overload(name: &str, args: &[Argument], entries: &[Entry]) -> Error {
    let types: Vec<_> = args.iter().map(|arg| arg.ty.to_string()).collect();
    let overloads = entries.iter().flat_map(|entry| &entry.overloads);
    let known: String = overloads.map(|overload| format!("\n  {name}{}", overload.text)).collect();
    Error::Analysis(format!(
        "No matching function with signature: {name}({}). The signatures are:{known}",
        types.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn canonical_names_are_unique_and_every_overload_parses() {
        let mut seen = HashSet::new();
        for builtin in builtins() {
            assert!(seen.insert(builtin.name()), "{} is in two tables", builtin.name());
            assert_eq!(kind_of(builtin.name()), Some(builtin.kind()));
        }
    }

    #[test]
    fn an_unknown_name_suggests_the_near_one() {
        let message = resolve("negatvie", &[]).unwrap_err().to_string();
        assert_eq!(message, "negatvie() unknown. Did you mean negative()?");
    }

    #[test]
    fn a_failed_match_lists_the_signatures() {
        let args = [Argument { ty: Type::String, constant: None }];
        assert_eq!(
            resolve("negative", &args).unwrap_err().to_string(),
            "No matching function with signature: negative(STRING). The signatures are:\n  \
             negative(NUMBER) -> NUMBER"
        );
    }
}
