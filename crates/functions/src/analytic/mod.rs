//! Functions that exist only over a window, with Impala's types. The window operator computes the
//! rankings itself. Of the others, those that cannot run on from batch to batch are DataFusion's.

mod frame_end;
mod lag;

use std::sync::Arc;

use datafusion_expr::WindowUDF;
use datafusion_functions_window::lead_lag::WindowShift;
use datafusion_functions_window::nth_value::NthValue;
use nyala_types::Value;

use self::frame_end::FrameEnd;
use crate::aggregate::as_plain_string;
use crate::sequence::{SESSIONIZE, Sessions};
use crate::{Argument, Builtin, Error, Implementation, Running, Signature, coercion};

/// Up to this offset, the rows that `lag` looks back at are cheap to carry from batch to batch.
pub const MAX_RUNNING_LAG: i64 = 1024;

const SHIFTS: &str = "(ANY) -> ANY; (ANY, BIGINT) -> ANY; (ANY, BIGINT, ANY) -> ANY";

pub(crate) const BUILTINS: &[Builtin] = &[
    Builtin::ranking(&["row_number"], "() -> BIGINT", "The row's position, from 1."),
    Builtin::ranking(
        &["rank"],
        "() -> BIGINT",
        "The position of the first row that ties with this one.",
    ),
    Builtin::ranking(&["dense_rank"], "() -> BIGINT", "The rank, with no gaps after ties."),
    Builtin::ranking(&["percent_rank"], "() -> DOUBLE", "`(rank - 1) / (rows - 1)`."),
    Builtin::ranking(
        &["cume_dist"],
        "() -> DOUBLE",
        "The share of rows that come before this one or tie with it.",
    ),
    Builtin::ranking(
        &["ntile"],
        "(BIGINT) -> BIGINT",
        "The row's bucket, from 1, of a constant number of buckets as equal as can be.",
    )
    .typed(check_buckets),
    Builtin::analytic(
        &["lag"],
        SHIFTS,
        "The value a constant number of rows earlier (1 unless given), or the constant default.",
        |_| Ok(WindowShift::lag().into()),
    )
    .typed(type_shift),
    Builtin::analytic(
        &["lead"],
        SHIFTS,
        "The value a constant number of rows later (1 unless given), or the constant default.",
        |_| Ok(WindowShift::lead().into()),
    )
    .typed(type_shift),
    Builtin::analytic(
        &["first_value"],
        "(ANY) -> ANY",
        "The first value in the frame. Takes `IGNORE NULLS`.",
        |_| Ok(FrameEnd(NthValue::first()).into()),
    )
    .typed(as_plain_string),
    Builtin::analytic(
        &["last_value"],
        "(ANY) -> ANY",
        "The last value in the frame. Takes `IGNORE NULLS`.",
        |_| Ok(FrameEnd(NthValue::last()).into()),
    )
    .typed(as_plain_string),
];

/// The window function of a resolved call. Constant arguments must be passed as literals.
pub fn window_udf(signature: &Signature) -> crate::Result<Arc<WindowUDF>> {
    match crate::registry::lookup(&signature.name)?.implementation {
        Implementation::Analytic(Some(make)) => make(signature).map(Arc::new),
        _ => Err(Error::Analysis(format!("{}() has no window evaluator", signature.name))),
    }
}

/// For a function that needs only the rows so far. It is given no cuts.
pub fn running_analytic(signature: &Signature) -> Option<Box<dyn Running>> {
    match &*signature.name {
        "lag" => Some(Box::new(lag::Lag::default())),
        SESSIONIZE => Some(Box::new(Sessions::new(signature))),
        _ => None,
    }
}

fn check_buckets(_: &mut Signature, args: &[Argument]) -> crate::Result<()> {
    match args[0].constant {
        Some(Value::Int(1..)) => Ok(()),
        _ => Err(Error::Analysis("NTILE() requires a constant positive argument".into())),
    }
}

fn type_shift(signature: &mut Signature, args: &[Argument]) -> crate::Result<()> {
    let name = signature.name.to_uppercase();
    if args.get(1).is_some_and(|offset| !matches!(offset.constant, Some(Value::Int(1..)))) {
        return Err(Error::Analysis(format!(
            "The offset parameter of {name}() must be a constant positive integer"
        )));
    }
    if let [value, _, default] = args {
        if default.constant.is_none() {
            let message = format!("The default parameter of {name}() must be a constant");
            return Err(Error::Analysis(message));
        }
        signature.parameters[0] =
            coercion::common_type(&value.ty, &default.ty).ok_or_else(|| {
                let (value, default) = (&value.ty, &default.ty);
                Error::Analysis(format!("{name}() of {value} cannot have a default of {default}"))
            })?;
    }
    as_plain_string(signature, args)?;
    if let Some(default) = signature.parameters.get_mut(2) {
        *default = signature.returns.clone();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use nyala_types::Type;

    use super::*;
    use crate::resolve;

    fn constant(value: i64) -> Argument {
        Argument { ty: Type::of_integer(value), constant: Some(Value::Int(value)) }
    }

    #[test]
    fn a_shifted_value_and_its_default_share_a_type() {
        let column = Argument { ty: Type::TinyInt, constant: None };
        let signature = resolve("lag", &[column.clone(), constant(1), constant(1000)]).unwrap();
        assert_eq!(signature.parameters, [Type::SmallInt, Type::BigInt, Type::SmallInt]);
        assert_eq!(signature.returns, Type::SmallInt);
        let error = resolve("lead", &[column.clone(), column]).unwrap_err();
        assert!(error.to_string().contains("constant positive integer"));
    }
}
