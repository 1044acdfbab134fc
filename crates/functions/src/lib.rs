//! Impala's casts, operators and built-ins as vectorized kernels.
//!
//! Each family of functions is a table of [`Builtin`] entries, listed in `registry`. [`resolve`]
//! gives a call its types, and [`kernel`] then gives the code that computes it.

mod aggregate;
mod analytic;
mod arithmetic;
mod bitmap;
mod bits;
mod buckets;
mod builtin;
mod cast;
pub mod coercion;
mod compare;
mod context;
mod decimal;
mod error;
mod float_text;
mod gather;
mod hash;
mod keys;
mod listing;
mod manual;
mod mapping;
mod math;
mod nested;
mod number;
mod overload;
pub mod parse;
mod patterns;
mod prepared;
mod radix;
mod registry;
mod rounding;
mod sequence;
mod session;
mod strings;
#[cfg(test)]
mod testing;
mod time;
mod user;
mod vector;

pub use aggregate::{
    Accumulators, Fold, PARTIAL_SUM, Running, Target, TwoSteps, aggregate_udf,
    distinct_in_sketches, grouped_accumulator, running_aggregate, two_steps,
};
pub use analytic::{MAX_RUNNING_LAG, running_analytic, window_udf};
pub use arithmetic::retype_as_decimal_v1;
pub use bitmap::{set_positions, test_each, test_pairs};
pub use buckets::{Bucket, BucketScheme};
pub use builtin::{Builtin, Call, Implementation, TypingRule};
pub use cast::{cast_can_fail, cast_kernel};
pub use compare::{Comparison, compare_kernel};
pub use context::Context;
pub use error::{Error, Result};
pub use gather::gather;
pub use keys::{KEY_HASH, WARN_UNLESS, can_be_key, key_hashes};
pub use listing::{ListedFunction, listing};
pub use manual::manual;
pub use mapping::{Bytes, Fixed, Input, MAX_STRING_BYTES, Output, nulls_of};
pub use number::Number;
pub use registry::{
    Argument, FunctionKind, Signature, builtins, can_fail, is_volatile, kernel, kind_of, names,
    resolve,
};
pub use sequence::{STEP_MASK, follows_time, in_time_order, pack_steps};
pub use session::version;
pub use user::{Code, CodeFile, Declaration, Language, UserFunction, choose_prototype};
pub use vector::{Kernel, Vector};
