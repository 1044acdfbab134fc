//! Aggregate functions, for aggregation and window operators.

mod any_value;
mod collect;
mod count;
pub(crate) mod distribution;
mod extreme;
mod fold;
mod group_concat;
mod moments;
mod ndv;
mod parts;
mod sample;
mod sampled_ndv;
mod sum;
#[cfg(test)]
mod tests;
mod udf;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use datafusion_expr::{AggregateUDF, GroupsAccumulator};
use nyala_types::Type;

pub use self::fold::{Fold, Target};
use self::moments::{Moments, Statistic};
use self::sample::{Summary, sampling};
pub use ndv::distinct_in_sketches;
pub use parts::{PARTIAL_SUM, TwoSteps, two_steps};
pub use udf::{Accumulators, Running};

use crate::{Argument, Builtin, Error, Implementation, Result, Signature};

pub type Aggregate = Arc<dyn udf::Accumulators>;

pub(crate) const TRUNCATED_AVERAGE: &str = "avg_truncated";

const OF_ONE: &str = "(DOUBLE) -> DOUBLE";
const OF_PAIRS: &str = "(DOUBLE, DOUBLE) -> DOUBLE; (TIMESTAMP, TIMESTAMP) -> DOUBLE";

pub(crate) const BUILTINS: &[Builtin] = &[
    Builtin::aggregate(
        &["count"],
        "() -> BIGINT; (ANY) -> BIGINT",
        "The number of values that are not NULL; `count(*)` is the number of rows.",
        |_| count::Count.into_aggregate(),
    ),
    Builtin::aggregate(
        &["sum"],
        "(TINYINT) -> BIGINT; (SMALLINT) -> BIGINT; (INT) -> BIGINT; (BIGINT) -> BIGINT; \
         (DOUBLE) -> DOUBLE; (DECIMAL) -> DECIMAL",
        "The total. BIGINT wraps around. A decimal total has precision 38, and is an error if it \
         needs more.",
        sum::sum,
    )
    .typed(sum::type_sum),
    Builtin::aggregate(
        &["avg"],
        "(TINYINT) -> DOUBLE; (SMALLINT) -> DOUBLE; (INT) -> DOUBLE; (BIGINT) -> DOUBLE; \
         (DOUBLE) -> DOUBLE; (DECIMAL) -> DECIMAL; (TIMESTAMP) -> TIMESTAMP",
        "The mean. Of decimals it has a scale of at least 6, and is rounded half away from zero.",
        sum::average,
    )
    .typed(sum::type_average),
    Builtin::aggregate(
        &[TRUNCATED_AVERAGE],
        "(DECIMAL) -> DECIMAL",
        "`avg` as it is with `DECIMAL_V2=false`: cut to the type of the argument.",
        sum::average,
    ),
    Builtin::aggregate(
        &["min"],
        "(ANY) -> ANY",
        "The least value, or NaN if there is one.",
        extreme::extreme::<false>,
    )
    .typed(as_plain_string),
    Builtin::aggregate(
        &["max"],
        "(ANY) -> ANY",
        "The greatest value, or NaN if there is one.",
        extreme::extreme::<true>,
    )
    .typed(as_plain_string),
    Builtin::aggregate(
        &["any_value"],
        "(ANY) -> ANY",
        "Some value that is not NULL.",
        any_value::any_value,
    ),
    Builtin::aggregate(
        &["aggif"],
        "(BOOLEAN, ANY) -> ANY",
        "`any_value` of the second argument, in the rows where the first is TRUE.",
        any_value::any_value,
    )
    .typed(as_plain_string),
    Builtin::aggregate(
        &["ndv", "distinctpc", "distinctpcsa"],
        "(ANY) -> BIGINT; (ANY, INT) -> BIGINT",
        "The number of distinct values: exact up to 256, then an estimate with a standard error of \
         0.8%. The second argument is from 1 to 10; each step above 6 divides the error by 1.4.",
        |_| ndv::Ndv::Estimate.into_aggregate(),
    )
    .typed(ndv::check_scale),
    Builtin::aggregate(
        &["ndv_no_finalize"],
        "(ANY) -> STRING",
        "The sketch from which `ndv` estimates, as COMPUTE INCREMENTAL STATS stores it.",
        |_| ndv::Ndv::Unfinished.into_aggregate(),
    ),
    Builtin::aggregate(
        &["appx_median"],
        "(ANY) -> ANY",
        "The middle value, or the greater of two. Of more than 20,000 values, that of a random \
         sample.",
        |signature| sampling(Summary::Median, signature),
    )
    .typed(as_plain_string),
    Builtin::aggregate(
        &["sample"],
        "(ANY) -> STRING",
        "A list of up to 20,000 of the values, chosen at random. It has the first 10 bytes of a \
         string, 6 digits of a floating-point number, and the digits of a decimal without the point.",
        |signature| sampling(Summary::Everything, signature),
    )
    .typed(null_as_boolean),
    Builtin::aggregate(
        &["histogram"],
        "(ANY) -> STRING",
        "Divides a `sample` into up to 100 equal buckets, and lists the greatest value of each.",
        |signature| sampling(Summary::Histogram, signature),
    )
    .typed(null_as_boolean),
    Builtin::aggregate(
        &["sampled_ndv"],
        "(ANY, DOUBLE) -> BIGINT",
        "Estimates the distinct values of a table from rows that are the given share of it.",
        |_| sampled_ndv::SampledNdv.into_aggregate(),
    )
    .typed(|signature, args| {
        null_as_boolean(signature, args)?;
        sampled_ndv::check_fraction(signature, args)
    }),
    Builtin::aggregate(
        &["group_concat"],
        "(STRING) -> STRING; (STRING, STRING) -> STRING",
        "The strings in no fixed order, joined by the second argument, or by a comma and a space.",
        |_| group_concat::GroupConcat.into_aggregate(),
    ),
    Builtin::aggregate(
        &["collect_list"],
        "(VALUE) -> ARRAY",
        "An array of the values that are not NULL, in no fixed order.",
        collect::collect::<false>,
    )
    .typed(collect::type_collect),
    Builtin::aggregate(
        &["collect_set"],
        "(ANY) -> ARRAY",
        "`collect_list` without repeats.",
        collect::collect::<true>,
    )
    .typed(collect::type_collect),
    Builtin::aggregate(
        &["variance", "variance_samp", "var_samp"],
        OF_ONE,
        "The variance of a sample.",
        |_| Statistic(Moments::sample_covariance).into_aggregate(),
    ),
    Builtin::aggregate(
        &["variance_pop", "var_pop"],
        OF_ONE,
        "The variance of a population.",
        |_| Statistic(Moments::population_covariance).into_aggregate(),
    ),
    Builtin::aggregate(
        &["stddev", "stddev_samp"],
        OF_ONE,
        "The standard deviation of a sample.",
        |_| Statistic(|m| m.sample_covariance().map(f64::sqrt)).into_aggregate(),
    ),
    Builtin::aggregate(
        &["stddev_pop"],
        OF_ONE,
        "The standard deviation of a population.",
        |_| Statistic(|m| m.population_covariance().map(f64::sqrt)).into_aggregate(),
    ),
    Builtin::aggregate(&["covar_samp"], OF_PAIRS, "The covariance of a sample.", |_| {
        Statistic(Moments::sample_covariance).into_aggregate()
    }),
    Builtin::aggregate(&["covar_pop"], OF_PAIRS, "The covariance of a population.", |_| {
        Statistic(Moments::population_covariance).into_aggregate()
    }),
    Builtin::aggregate(&["corr"], OF_PAIRS, "Pearson's correlation coefficient.", |_| {
        Statistic(Moments::correlation).into_aggregate()
    }),
    Builtin::aggregate(
        &["regr_count"],
        "(DOUBLE, DOUBLE) -> BIGINT; (TIMESTAMP, TIMESTAMP) -> BIGINT",
        "The number of pairs without a NULL.",
        |_| count::Count.into_aggregate(),
    ),
    Builtin::aggregate(
        &["regr_slope"],
        OF_PAIRS,
        "The slope of the least-squares line through the pairs `(y, x)`.",
        |_| Statistic(Moments::slope).into_aggregate(),
    ),
    Builtin::aggregate(
        &["regr_intercept"],
        OF_PAIRS,
        "The intercept of the least-squares line through the pairs `(y, x)`.",
        |_| Statistic(Moments::intercept).into_aggregate(),
    ),
    Builtin::aggregate(
        &["regr_r2"],
        OF_PAIRS,
        "The share of the variance of `y` that the least-squares line through `(y, x)` explains.",
        |_| Statistic(Moments::r_squared).into_aggregate(),
    ),
];

/// The aggregate of a resolved call. It takes arguments of exactly the signature's types, except
/// that `count(*)` must be passed one argument that is never NULL.
pub fn aggregate_udf(signature: &Signature) -> Result<Arc<AggregateUDF>> {
    Ok(Arc::new(udf::new(signature, aggregate(signature)?)))
}

/// The same for many groups at once, with the number of columns that its state takes.
pub fn grouped_accumulator(signature: &Signature) -> Result<(Box<dyn GroupsAccumulator>, usize)> {
    aggregate(signature).map(|aggregate| (aggregate.grouped(), aggregate.state_types().len()))
}

/// The same over ever more rows. Unless only whole partitions are wanted, its state must be small
/// enough to keep for each row.
pub fn running_aggregate(
    signature: &Signature,
    of_whole_partitions: bool,
) -> Option<Box<dyn Running>> {
    let aggregate = aggregate(signature).ok()?;
    aggregate.running().filter(|_| of_whole_partitions || aggregate.sliding().is_some())
}

fn aggregate(signature: &Signature) -> Result<Aggregate> {
    if let Some(function) = &signature.user {
        return function.aggregate();
    }
    if let Some(step) = parts::step(signature) {
        return Ok(step);
    }
    match crate::registry::lookup(&signature.name)?.implementation {
        Implementation::Aggregate(make) => Ok(make(signature)),
        _ => Err(Error::Analysis(format!("{}() is not an aggregate function", signature.name))),
    }
}

/// Impala's functions take CHAR and VARCHAR as STRING, and an untyped NULL as BOOLEAN.
pub(crate) fn as_plain_string(signature: &mut Signature, _: &[Argument]) -> Result<()> {
    let value = usize::from(&*signature.name == "aggif");
    signature.returns = match &signature.parameters[value] {
        Type::Null => Type::Boolean,
        ty if ty.is_string() => Type::String,
        ty => ty.clone(),
    };
    signature.parameters[value] = signature.returns.clone();
    Ok(())
}

fn null_as_boolean(signature: &mut Signature, _: &[Argument]) -> Result<()> {
    if signature.parameters[0] == Type::Null {
        signature.parameters[0] = Type::Boolean;
    }
    Ok(())
}

/// The rows in which some argument is NULL.
pub(crate) fn nulls_in(arguments: &[ArrayRef]) -> Option<NullBuffer> {
    arguments.iter().fold(None, |nulls, array| NullBuffer::union(nulls.as_ref(), array.nulls()))
}
