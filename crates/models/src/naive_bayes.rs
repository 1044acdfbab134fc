//! Naive Bayes: within a class, each number is normal and each category has its own frequencies.

use arrow::array::ArrayRef;
use itertools::Itertools;
use nyala_engine::Result;
use serde::{Deserialize, Serialize};

use crate::columns::Dictionary;
use crate::encoder::{Encoding, IN_PREDICTION};
use crate::moments::{Measuring, Moments};
use crate::source::Rows;

/// Of a feature's variance over all rows. It keeps one that is constant within a class from deciding alone.
const LEAST_VARIANCE: f64 = 1e-9;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NaiveBayes {
    pub encodings: Vec<Encoding>,
    pub classes: Dictionary,
    pub priors: Vec<f64>,
    /// For each number that a row becomes, and each class: a scaled mean and a variance, or a probability and 0.
    pub estimates: Vec<Vec<(f64, f64)>>,
}

impl NaiveBayes {
    pub fn train(
        rows: &impl Rows,
        mut encodings: Vec<Encoding>,
        classes: Dictionary,
        smoothing: f64,
    ) -> Result<Self> {
        // The label is measured too, as a category, which counts the rows of each class.
        encodings.push(Encoding::Category(classes.clone()));
        let measuring = Measuring { encodings: encodings.clone(), classes: Some(classes.clone()) };
        let mut moments = measuring.moments(rows.read(measuring.clone())?);
        encodings.pop();
        let of_label = moments.split_off(moments.len() - classes.len());
        let counts =
            of_label.iter().enumerate().map(|(class, moments)| moments[class].count).collect_vec();
        let (mut moments, mut estimates) = (moments.into_iter(), Vec::new());
        for encoding in &encodings {
            estimates.extend(moments.by_ref().take(encoding.width()).map(|of_classes| {
                let estimate = |(moments, rows): (Moments, &f64)| match encoding {
                    Encoding::Number(scaling) => {
                        let overall = scaling.deviation * scaling.deviation;
                        let variance = if moments.count > 0.0 { moments.variance } else { overall };
                        (moments.mean, variance + LEAST_VARIANCE * overall)
                    }
                    Encoding::Category(values) => (
                        (moments.count + smoothing) / (rows + smoothing * values.len() as f64),
                        0.0,
                    ),
                };
                of_classes.into_iter().zip(&counts).map(estimate).collect()
            }));
        }
        let total: f64 = counts.iter().sum();
        Ok(Self {
            encodings,
            classes,
            priors: counts.iter().map(|count| count / total).collect(),
            estimates,
        })
    }

    /// For each class, the logarithms of its likelihood. A feature that is missing or unknown says nothing.
    pub fn scores(&self, block: &[ArrayRef]) -> Vec<Vec<f64>> {
        let mut scores =
            self.priors.iter().map(|prior| vec![prior.ln(); block[0].len()]).collect_vec();
        let mut start = 0;
        for (encoding, column) in self.encodings.iter().zip(block) {
            match encoding {
                Encoding::Number(scaling) if scaling.deviation == 0.0 => {}
                Encoding::Number(scaling) => {
                    let values = scaling.scaled(column, IN_PREDICTION);
                    for (scores, (mean, variance)) in scores.iter_mut().zip(&self.estimates[start])
                    {
                        let (present, spread) = (
                            scores.iter_mut().zip(&values).filter(|(_, it)| !it.is_nan()),
                            variance.ln(),
                        );
                        present.for_each(|(score, value)| {
                            *score -= (spread + (value - mean).powi(2) / variance) / 2.0
                        });
                    }
                }
                Encoding::Category(values) => {
                    for (row, place) in values.places(column).into_iter().enumerate() {
                        let estimates = place
                            .into_iter()
                            .flat_map(|place| &self.estimates[start + place as usize]);
                        scores
                            .iter_mut()
                            .zip(estimates)
                            .for_each(|(scores, (share, _))| scores[row] += share.ln());
                    }
                }
            }
            start += encoding.width();
        }
        scores
    }
}
