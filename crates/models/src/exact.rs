//! Sums that come out the same in any order: each term is rounded to a grid, and integers are added.

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

/// The rows that are worked on at a time. So many terms cannot overflow a sum, nor lose a bit of a product.
pub(crate) const BLOCK_ROWS: usize = 256;

/// From 2 to 4, the bits of a double count steps of this size.
pub(crate) const STEP: f64 = 1.0 / (1_u64 << 51) as f64;
const MIDDLE: f64 = 3.0;
/// The steps of a factor, whose products have 44 bits.
const FACTOR_STEPS: f64 = (1 << 22) as f64;
/// Adding it leaves a double no bits after the point.
const ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sums(Vec<i128>);

/// Of a term from -1 to 1.
#[inline]
pub(crate) fn steps(term: f64) -> i64 {
    (term + MIDDLE).to_bits().wrapping_sub(MIDDLE.to_bits()).cast_signed()
}

/// Of up to a block of such terms.
#[inline]
pub(crate) fn sum(terms: impl Iterator<Item = f64>) -> i128 {
    terms.map(steps).fold(0, i64::wrapping_add).into()
}

/// Adds the upper triangle of XᵀWX, column by column. Its factors are rounded so far that the library's
/// product is exact, whatever its order.
pub(crate) fn add_gram(totals: &mut [i128], rows: &DMatrix<f64>, weights: &[f64]) {
    let roots = Vec::from_iter(weights.iter().map(|weight| weight.sqrt() * FACTOR_STEPS));
    let mut factors = rows.clone();
    for column in factors.as_mut_slice().chunks_exact_mut(roots.len()) {
        column
            .iter_mut()
            .zip(&roots)
            .for_each(|(cell, root)| *cell = (*cell * root + ROUNDER) - ROUNDER);
    }
    let gram = factors.transpose() * &factors;
    let upper = gram
        .as_slice()
        .chunks_exact(gram.nrows())
        .enumerate()
        .flat_map(|(at, column)| &column[..=at]);
    totals.iter_mut().zip(upper).for_each(|(total, product)| *total += i128::from(*product as i64));
}

/// The whole matrix, from such a triangle.
pub(crate) fn gram_of(totals: &[i128], width: usize) -> DMatrix<f64> {
    DMatrix::from_fn(width, width, |row, column| {
        totals[triangle(row.max(column)) + row.min(column)] as f64 / (FACTOR_STEPS * FACTOR_STEPS)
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
                add_gram(&mut gram, &matrix, &Vec::from_iter(block.iter().map(|row| row[0].abs())));
                first += sum(block.iter().map(|row| row[0]));
            }
            (gram, first)
        };
        let (gram, first) = totals(&rows, BLOCK_ROWS);
        let plain: f64 = rows.iter().map(|row| row[0].abs() * row[2] * row[5]).sum();
        assert!((gram_of(&gram, 7)[(5, 2)] - plain).abs() < 1e-4);
        assert!((value(first) - rows.iter().map(|row| row[0]).sum::<f64>()).abs() < 1e-11);
        rows.shuffle(&mut random);
        assert_eq!(totals(&rows, 37), (gram, first));
    }
}
