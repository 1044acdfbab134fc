//! The manual's page of functions, made from the tables that define them.

use crate::Builtin;
use crate::registry::FAMILIES;

const INTRODUCTION: &str = "\
# Functions

<!-- Generated. Update with: UPDATE_DOCS=1 cargo test -p nyala-functions manual -->

Unless its entry says otherwise, a scalar function gives NULL if an argument is NULL, and an
aggregate skips NULLs. An aggregate of no values is NULL, except that a count is 0.

Strings are bytes. With `SET UTF8_MODE=true`, lengths, positions, trimming, reversal, case and
masks work on UTF-8 characters. A result longer than 1 GB is an error, as are 2 GB of them in one batch.

A timestamp has microseconds, and lies in the years 1400 to 9999; a date lies in the years 1 to
9999. A result outside those years is NULL.

Aggregates also take `OVER`. With `aggif`, `any_value`, `appx_median`, `group_concat`,
`histogram`, `ndv`, `sample`, `sampled_ndv` and those of distributions, the frame must start at
`UNBOUNDED PRECEDING`.

The aggregates of distributions skip NaNs. The exact ones hold a group's distinct values in memory.
Those with `approx` hold at most 4,096 bins, so they are exact up to as many distinct values, and
no order of the rows changes them. A result lies in the bin of the true one, whose width is mostly
under 1% of its values.

The functions of [models](../models.md) are described there.

In signatures, `INTEGER` is any integer type, `NUMBER` any numeric type, and `ANY` any scalar type.

Impala's geospatial, sketch (`ds_*`) and AI functions are not available.
";

/// These have no kernels, since the binder expands them.
const CONDITIONAL_FORMS: &str = "
## Conditional functions

| Call | Result |
|---|---|
| `coalesce(a, b, ...)` | The first argument that is not NULL. |
| `decode(x, key, value, ..., default)` | The value after the first key that equals `x` (NULL equals NULL), or the optional default. |
| `grouping(column)` | 1 if the row's grouping set leaves the column out, else 0. |
| `grouping_id(a, b, ...)` | The `grouping` of each column, as the bits of one number. |
| `if(test, a, b)` | `a` if the test is TRUE, else `b`. |
| `ifnull(a, b)`, `isnull(a, b)`, `nvl(a, b)` | `a`, or `b` if `a` is NULL. |
| `istrue(x)`, `isfalse(x)`, `isnottrue(x)`, `isnotfalse(x)` | `x IS TRUE` and so on; never NULL. |
| `nullif(a, b)` | NULL if `a` equals `b`, else `a`. |
| `nullifzero(x)` | NULL if `x` is 0, else `x`. |
| `nullvalue(x)`, `nonnullvalue(x)` | `x IS NULL` and `x IS NOT NULL`. |
| `nvl2(x, a, b)` | `a` if `x` is not NULL, else `b`. |
| `typeof(x)` | The name of the type of `x`. |
| `zeroifnull(x)` | 0 if `x` is NULL, else `x`. |
";

/// The text of `docs/sql/functions.md`.
pub fn manual() -> String {
    let mut page = INTRODUCTION.to_owned() + CONDITIONAL_FORMS;
    for (heading, tables) in FAMILIES {
        page += &format!("\n## {heading}\n\n| Function | Signatures | Result |\n|---|---|---|\n");
        let mut builtins: Vec<_> = tables.iter().copied().flatten().collect();
        builtins.sort_by_key(|builtin| builtin.name());
        page.extend(builtins.into_iter().map(table_row));
    }
    page
}

fn table_row(builtin: &Builtin) -> String {
    let code = |text: &str| format!("`{}`", text.trim());
    let names: Vec<_> = builtin.names.iter().copied().map(code).collect();
    let overloads: Vec<_> = builtin.overloads.split(';').map(code).collect();
    let result = builtin.manual.replace('|', "\\|");
    format!("| {} | {} | {result} |\n", names.join(", "), overloads.join("<br>"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_page_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/sql/functions.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, super::manual()).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == super::manual(),
            "docs/sql/functions.md is out of date. Run this test with UPDATE_DOCS=1"
        );
    }
}
