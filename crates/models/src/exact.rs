//! Sums that come out the same in any order: each term is rounded to a grid, and integers are added.

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

/// The rows that are worked on at a time. So many terms cannot overflow a sum, nor lose a bit of a product.
pub(crate) const BLOCK_ROWS: usize = 256;

/// From 2 to 4, the bits of a double count steps of 2⁻⁵¹.
const MIDDLE: f64 = 3.0;
/// What that leaves of a term is counted too, since an outlier makes all other values tiny.
const FINER_BITS: u32 = 32;
const STEP: f64 = 1.0 / (1_u128 << (51 + FINER_BITS)) as f64;
/// Of a factor, so that a block's sum of products has no more than a double holds.
const FACTOR_BITS: u32 = 22;
const FACTOR_STEPS: f64 = (1 << FACTOR_BITS) as f64;
/// The most that rounding the factors once adds to a square.
pub(crate) const COARSE_NOISE: f64 = 1.0 / (FACTOR_STEPS * FACTOR_STEPS);
/// Adding it leaves a double no bits after the point.
const ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sums(Vec<i128>);

/// Of up to a block of terms, each from -1 to 1.
#[inline]
pub(crate) fn sum(terms: impl IntoIterator<Item = f64>) -> i128 {
    let steps = |term: f64| (term + MIDDLE).to_bits().wrapping_sub(MIDDLE.to_bits()).cast_signed();
    let (coarse, fine) = terms.into_iter().fold((0_i64, 0_i64), |(coarse, fine), term| {
        let rest = (term - ((term + MIDDLE) - MIDDLE)) * (1_u64 << FINER_BITS) as f64;
        (coarse.wrapping_add(steps(term)), fine.wrapping_add(steps(rest)))
    });
    (i128::from(coarse) << FINER_BITS) + i128::from(fine)
}

/// Adds the upper triangle of XᵀWX, column by column. Its factors are whole numbers so small that the
/// library's product is exact, whatever its order. If it `is_precise`, each has a second such digit.
pub(crate) fn add_gram(
    totals: &mut [i128],
    rows: &DMatrix<f64>,
    weights: &[f64],
    is_precise: bool,
) {
    let roots = Vec::from_iter(weights.iter().map(|weight| weight.sqrt() * FACTOR_STEPS));
    let mut factors = rows.clone();
    for column in factors.as_mut_slice().chunks_exact_mut(roots.len()) {
        column.iter_mut().zip(&roots).for_each(|(cell, root)| *cell *= root);
    }
    let mut add = |products: &DMatrix<f64>, digits: u32| {
        let columns = products.as_slice().chunks_exact(products.nrows()).enumerate();
        for (column, products) in columns {
            for (total, product) in totals[triangle(column)..].iter_mut().zip(&products[..=column])
            {
                *total += i128::from(*product as i64) << (digits * FACTOR_BITS);
            }
        }
    };
    let rounded = |factors: &DMatrix<f64>| {
        let whole = factors.as_slice().iter().map(|it| (it + ROUNDER) - ROUNDER);
        DMatrix::from_vec(factors.nrows(), factors.ncols(), whole.collect())
    };
    let high = rounded(&factors);
    let turned = high.transpose();
    add(&(&turned * &high), 2);
    if is_precise {
        let low = rounded(&((factors - high) * FACTOR_STEPS));
        let mixed = turned * &low;
        add(&(mixed.transpose() + mixed), 1);
        add(&(low.transpose() * low), 0);
    }
}

/// The whole matrix, from such a triangle.
pub(crate) fn gram_of(totals: &[i128], width: usize) -> DMatrix<f64> {
    DMatrix::from_fn(width, width, |row, column| {
        totals[triangle(row.max(column)) + row.min(column)] as f64 * COARSE_NOISE * COARSE_NOISE
    })
}

pub(crate) fn triangle(width: usize) -> usize {
    width * (width + 1) / 2
}

pub(crate) fn value(total: i128) -> f64 {
    total as f64 * STEP
}

impl Sums {
    /// Those of no rows are empty, and grow as they are used.
    pub fn sized(&mut self, length: usize) -> &mut [i128] {
        self.0.resize(length.max(self.0.len()), 0);
        &mut self.0
    }

    pub fn merge(&mut self, other: &Self) {
        self.sized(other.0.len()).iter_mut().zip(&other.0).for_each(|(own, more)| *own += more);
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn neither_order_nor_blocks_change_a_total() {
        let mut random = StdRng::seed_from_u64(1);
        let mut rows =
            Vec::from_iter((0..600).map(|_| [0; 7].map(|_| random.random_range(-1.0..=1.0_f64))));
        rows.extend([[1.0; 7]; BLOCK_ROWS]);
        let totals = |rows: &[[f64; 7]], block_rows| {
            let (mut gram, mut first) = (vec![0; triangle(7)], 0);
            for block in rows.chunks(block_rows) {
                let matrix = DMatrix::from_row_slice(block.len(), 7, block.as_flattened());
                add_gram(
                    &mut gram,
                    &matrix,
                    &Vec::from_iter(block.iter().map(|row| row[0].abs())),
                    true,
                );
                first += sum(block.iter().map(|row| row[0]));
            }
            (gram, first)
        };
        let (gram, first) = totals(&rows, BLOCK_ROWS);
        let plain: f64 = rows.iter().map(|row| row[0].abs() * row[2] * row[5]).sum();
        assert!((gram_of(&gram, 7)[(5, 2)] - plain).abs() < 1e-10);
        assert!((value(first) - rows.iter().map(|row| row[0]).sum::<f64>()).abs() < 1e-11);
        rows.shuffle(&mut random);
        assert_eq!(totals(&rows, 37), (gram, first));
    }
}
