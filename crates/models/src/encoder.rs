//! From columns to numbers between -1 and 1, which is what exact sums take.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use crate::columns::{Column, Dictionary, Kind};
use crate::exact::BLOCK_ROWS;
use crate::survey::Seen;

/// Of the numbers that a row becomes, times those that a linear model makes of it. A pass takes time by its square.
pub(crate) const MAX_WIDTH: usize = 1000;
/// In training, rounding alone can pass 1.
pub(crate) const IN_TRAINING: f64 = 1.0;
/// Beyond this, the square of a value could overflow.
pub(crate) const IN_PREDICTION: f64 = 1e100;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Encoding {
    Number(Scaling),
    /// A number for each value, which is 1 or 0.
    Category(Dictionary),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Scaling {
    /// The mean, once that is known.
    pub centre: f64,
    /// Half the distance from there to the furthest value, which unlike the whole cannot overflow. 1 for a constant.
    pub half_reach: f64,
    /// The standard deviation of the scaled values.
    pub deviation: f64,
}

impl Scaling {
    pub fn around(centre: f64, (low, high): (f64, f64)) -> Self {
        let half_reach = (high / 2.0 - centre / 2.0).max(centre / 2.0 - low / 2.0);
        Self {
            centre,
            half_reach: if half_reach.is_normal() { half_reach } else { 1.0 },
            deviation: 0.0,
        }
    }

    /// NaN for a value that is NULL or not finite.
    pub fn scaled(&self, column: &ArrayRef, bound: f64) -> Vec<f64> {
        let (numbers, half_centre, factor) =
            (column.as_primitive::<Float64Type>(), self.centre / 2.0, self.half_reach.recip());
        let scaled = |it: &f64| {
            if it.is_finite() {
                ((it / 2.0 - half_centre) * factor).clamp(-bound, bound)
            } else {
                f64::NAN
            }
        };
        let mut values = Vec::from_iter(numbers.values().iter().map(scaled));
        for nulls in numbers.nulls().into_iter().filter(|nulls| nulls.null_count() > 0) {
            (!nulls.inner()).set_indices().for_each(|row| values[row] = f64::NAN);
        }
        values
    }

    pub fn original(&self, scaled: f64) -> f64 {
        (self.centre / 2.0 + scaled * self.half_reach) * 2.0
    }

    /// The change of the original value that moves the scaled one by 1.
    pub fn unit(&self) -> f64 {
        (2.0 * self.half_reach).min(f64::MAX)
    }
}

impl Encoding {
    pub fn of(column: &Column, seen: &Seen) -> Self {
        let range @ (low, high) = seen.range.unwrap_or_default();
        match column.kind {
            Kind::Number => Self::Number(Scaling::around(low / 2.0 + high / 2.0, range)),
            _ => Self::Category(Dictionary::new(seen.keys.values().cloned())),
        }
    }

    pub fn width(&self) -> usize {
        if let Self::Category(values) = self { values.len() } else { 1 }
    }

    /// For each of its numbers, `None` if that is of a category.
    pub fn scalings(&self) -> Vec<Option<Scaling>> {
        vec![if let Self::Number(scaling) = self { Some(*scaling) } else { None }; self.width()]
    }
}

pub(crate) fn width_of(encodings: &[Encoding]) -> usize {
    encodings.iter().map(Encoding::width).sum()
}

/// For each number: its feature, and its category if it has one.
pub(crate) fn names_of<'a>(
    columns: &'a [Column],
    encodings: &[Encoding],
) -> Vec<(&'a str, Option<String>)> {
    let of_column = |(column, encoding): (&'a Column, &Encoding)| match encoding {
        Encoding::Number(_) => vec![(&*column.name, None)],
        Encoding::Category(values) => {
            values.keys.iter().map(|key| (&*column.name, Some(column.kind.text_of(key)))).collect()
        }
    };
    columns.iter().zip(encodings).flat_map(of_column).collect()
}

pub(crate) fn blocks(columns: &[ArrayRef]) -> impl Iterator<Item = Vec<ArrayRef>> {
    let rows = columns[0].len();
    let block = move |start| {
        columns.iter().map(|column| column.slice(start, BLOCK_ROWS.min(rows - start))).collect()
    };
    (0..rows).step_by(BLOCK_ROWS).map(block)
}

/// A row for each row, which ends with a 1 if it `has_constant`. A missing number is the mean, and an
/// unknown category is none of the known ones.
pub(crate) fn matrix_of(
    encodings: &[Encoding],
    block: &[ArrayRef],
    has_constant: bool,
    bound: f64,
) -> DMatrix<f64> {
    let (rows, width) = (block[0].len(), width_of(encodings) + usize::from(has_constant));
    let mut cells = Vec::with_capacity(rows * width);
    for (encoding, column) in encodings.iter().zip(block) {
        match encoding {
            Encoding::Number(scaling) => {
                cells.extend(
                    scaling
                        .scaled(column, bound)
                        .into_iter()
                        .map(|it| if it.is_nan() { 0.0 } else { it }),
                );
            }
            Encoding::Category(values) => {
                let start = cells.len();
                cells.resize(start + rows * values.len(), 0.0);
                for (row, place) in values.places(column).into_iter().enumerate() {
                    place
                        .into_iter()
                        .for_each(|place| cells[start + place as usize * rows + row] = 1.0);
                }
            }
        }
    }
    cells.resize(rows * width, 1.0);
    DMatrix::from_vec(rows, width, cells)
}

pub(crate) fn columns_of(matrix: &DMatrix<f64>) -> impl Iterator<Item = &[f64]> {
    matrix.as_slice().chunks_exact(matrix.nrows())
}
