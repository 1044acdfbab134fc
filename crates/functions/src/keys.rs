//! What the rows of primary-key tables are indexed and checked with.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use nyala_types::Value;
use twox_hash::XxHash64;

use crate::{Builtin, Call, Error, Kernel, Number, Result, nulls_of};

pub const KEY_HASH: &str = "key_hash";
pub const WARN_UNLESS: &str = "warn_unless";

pub(crate) const BUILTINS: &[Builtin] = &[
    Builtin::scalar(
        &[KEY_HASH],
        "(ANY...) -> BIGINT",
        "The hash under which a [primary key](../primary-keys.md) of these values is indexed.",
        |_| {
            Ok(Box::new(|args, rows| {
                let columns = args.iter().map(|arg| arg.clone().into_array(rows));
                let hashes = key_hashes(&columns.collect::<Result<Vec<_>>>()?, rows);
                let hashes = hashes.into_iter().map(u64::cast_signed).collect();
                Ok(Arc::new(Int64Array::new(hashes, nulls_of(args, rows))))
            }))
        },
    )
    .typed(|signature, _| match signature.parameters.iter().find(|ty| !can_be_key(ty)) {
        Some(ty) => Err(Error::Analysis(format!("{KEY_HASH}() has no hash for {ty}"))),
        None => Ok(()),
    })
    .infallible(),
    Builtin::scalar(
        &[WARN_UNLESS],
        "(BOOLEAN, STRING) -> BOOLEAN",
        "The condition. If it is FALSE for some row, the statement gets the constant text as a warning.",
        warn_unless,
    )
    .volatile(),
];

pub fn can_be_key(ty: &nyala_types::Type) -> bool {
    !ty.is_nested() && !ty.is_floating_point() && *ty != nyala_types::Type::Null
}

/// Files store these, so they must never change. Each column's XXH64 is the seed of the next. It is of
/// a string's bytes, or else of the number as 16 little-endian bytes, so a wider type changes none.
pub fn key_hashes(columns: &[ArrayRef], rows: usize) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    for column in columns {
        let mut add =
            |row: usize, bytes: &[u8]| hashes[row] = XxHash64::oneshot(hashes[row], bytes);
        if let Some(strings) = column.as_binary_view_opt() {
            strings.iter().enumerate().for_each(|(row, bytes)| add(row, bytes.unwrap_or_default()));
            continue;
        }
        let numbers = match column.as_boolean_opt() {
            Some(truths) => truths.values().iter().map(i128::from).collect(),
            None => i128::values(column),
        };
        numbers.iter().enumerate().for_each(|(row, number)| add(row, &number.to_le_bytes()));
    }
    hashes
}

fn warn_unless(call: &Call) -> Result<Kernel> {
    let text = call.constant(1).and_then(Value::as_bytes);
    let text =
        text.ok_or_else(|| Error::Analysis(format!("{WARN_UNLESS}() takes a constant text")))?;
    let (text, context) = (String::from_utf8_lossy(text).into_owned(), call.context.clone());
    Ok(Box::new(move |args, rows| {
        let condition = args[0].clone().into_array(rows)?;
        if condition.as_boolean().has_false() {
            context.warn(text.clone());
        }
        Ok(condition)
    }))
}

#[cfg(test)]
mod tests {
    use nyala_types::Type;

    use super::*;

    /// The number is from Python's `xxhash`.
    #[test]
    fn the_hash_is_that_of_the_first_release_in_any_width() {
        for ty in [Type::TinyInt, Type::BigInt] {
            let key =
                [ty.array_of([&Value::Int(-7)]), Type::String.array_of([&Value::string("é")])];
            assert_eq!(key_hashes(&key, 1), [12_415_887_284_702_004_479]);
        }
    }
}
