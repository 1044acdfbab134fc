//! A pass for the count, mean and variance of each feature, over all rows or in each class.

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

use crate::columns::Dictionary;
use crate::encoder::{Encoding, IN_TRAINING, width_of};
use crate::exact::{self, BLOCK_ROWS, Sums};
use crate::pass::{Pass, Task};

/// A count, a sum and a sum of squares.
const SUMS: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Measuring {
    pub encodings: Vec<Encoding>,
    /// Of the last column.
    pub classes: Option<Dictionary>,
}

/// Of the values that are not missing. A category has only its count.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moments {
    pub count: f64,
    pub mean: f64,
    pub variance: f64,
}

impl Measuring {
    fn class_count(&self) -> usize {
        self.classes.as_ref().map_or(1, Dictionary::len)
    }

    fn length(&self) -> usize {
        width_of(&self.encodings) * self.class_count() * SUMS
    }

    /// For each number that a row becomes, those of each class.
    pub fn moments(&self, mut sums: Sums) -> Vec<Vec<Moments>> {
        let moments = |&[count, sum, squares]: &[i128; SUMS]| {
            let [mean, mean_square] =
                [sum, squares].map(|it| exact::value(it) / count.max(1) as f64);
            Moments { count: count as f64, mean, variance: (mean_square - mean * mean).max(0.0) }
        };
        let all = sums.sized(self.length()).as_chunks().0.chunks(self.class_count());
        all.map(|of_number| of_number.iter().map(moments).collect()).collect()
    }
}

fn add_all([count, sum, squares]: &mut [i128; SUMS], values: &[f64]) {
    for block in values.chunks(BLOCK_ROWS) {
        let present = || block.iter().map(|it| if it.is_nan() { 0.0 } else { *it });
        *count += block.iter().filter(|it| !it.is_nan()).count() as i128;
        *sum += exact::sum(present());
        *squares += exact::sum(present().map(|it| it * it));
    }
}

impl Pass for Measuring {
    type Totals = Sums;

    fn task(self) -> Task {
        Task::Moments(self)
    }

    fn add(&self, sums: &mut Sums, columns: &[ArrayRef]) -> Result<(), String> {
        let classes =
            self.classes.as_ref().map(|classes| classes.places(&columns[columns.len() - 1]));
        let class_of = |row: usize| {
            classes.as_ref().map_or(Some(0), |classes| classes[row]).map(|it| it as usize)
        };
        let (mut rest, class_count) =
            (sums.sized(self.length()).as_chunks_mut().0, self.class_count());
        for (encoding, column) in self.encodings.iter().zip(columns) {
            let own;
            (own, rest) = rest.split_at_mut(encoding.width() * class_count);
            match encoding {
                Encoding::Number(scaling) if classes.is_none() => {
                    add_all(&mut own[0], &scaling.scaled(column, IN_TRAINING))
                }
                Encoding::Number(scaling) => {
                    for (row, value) in scaling.scaled(column, IN_TRAINING).into_iter().enumerate()
                    {
                        class_of(row)
                            .into_iter()
                            .for_each(|class| add_all(&mut own[class], &[value]));
                    }
                }
                Encoding::Category(values) => {
                    for (row, place) in values.places(column).into_iter().enumerate() {
                        place.zip(class_of(row)).into_iter().for_each(|(place, class)| {
                            own[place as usize * class_count + class][0] += 1
                        });
                    }
                }
            }
        }
        Ok(())
    }

    fn merge(&self, sums: &mut Sums, other: &Sums) {
        sums.merge(other);
    }

    fn bytes(sums: &Sums) -> usize {
        sums.bytes()
    }
}
