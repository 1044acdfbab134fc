//! Linear regression, logistic regression and the linear SVM, by Newton's method.
//!
//! One pass gives the loss with its gradient and its curvature, so a few passes are enough.

use arrow::array::ArrayRef;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use nyala_engine::Result;
use serde::{Deserialize, Serialize};

use crate::encoder::{Encoding, IN_TRAINING, blocks, columns_of, matrix_of, width_of};
use crate::exact::{self, Sums};
use crate::options::Stopping;
use crate::pass::{Pass, Task};
use crate::source::Rows;

/// Relative to the diagonal. The first that will do settles the weights of features that repeat each other.
const RIDGES: [f64; 3] = [1e-13, 1e-10, 1e-7];
/// For each row: a gain so small counts as none, even where the loss itself goes to 0.
const NEGLIGIBLE_LOSS: f64 = 1e-22;
/// Of the loss: a rise so small is rounding.
const LOSS_ROUNDING: f64 = 1e-11;
/// Of the greatest weight. An outlier can make the gain look small while the weights are still moving.
const SETTLED_STEP: f64 = 0.01;
const STEP_SHRINKAGE: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Loss {
    Squared,
    Logistic,
    SquaredHinge,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Linear {
    pub loss: Loss,
    pub encodings: Vec<Encoding>,
    pub label: Encoding,
    /// For each score, those of the scaled features and then its intercept. Two classes share one score.
    pub weights: Vec<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fitting {
    model: Linear,
    is_precise: bool,
}

/// What the rows of a block add to the loss, to its slope in each score, and to each of its curvatures.
struct Terms {
    losses: Vec<f64>,
    slopes: Vec<Vec<f64>>,
    /// Each from 0 to 1.
    curvatures: Vec<Vec<f64>>,
}

struct Measured {
    rows: f64,
    loss: f64,
    gradient: DVector<f64>,
    hessian: DMatrix<f64>,
}

pub(crate) fn sigmoid(score: f64) -> f64 {
    1.0 / (1.0 + (-score).exp())
}

/// Turns scores into probabilities, and gives the logarithm of what it has divided by.
pub(crate) fn softmax(scores: &mut [f64]) -> f64 {
    let greatest = scores.iter().copied().fold(f64::MIN, f64::max);
    scores.iter_mut().for_each(|score| *score = (*score - greatest).exp());
    let total: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
    greatest + total.ln()
}

impl Linear {
    pub fn untrained(loss: Loss, encodings: Vec<Encoding>, label: Encoding) -> Self {
        let scores = if label.width() > 2 { label.width() } else { 1 };
        Self { weights: vec![0.0; scores * (width_of(&encodings) + 1)], loss, encodings, label }
    }

    pub fn width(&self) -> usize {
        width_of(&self.encodings) + 1
    }

    fn score_count(&self) -> usize {
        self.weights.len() / self.width()
    }

    /// A column at a time, so that a row's sum does not depend on its place in the block.
    pub fn scores(&self, rows: &DMatrix<f64>) -> Vec<Vec<f64>> {
        let of_weights = |weights: &[f64]| {
            let mut scores = vec![0.0; rows.nrows()];
            for (column, weight) in columns_of(rows).zip(weights) {
                scores.iter_mut().zip(column).for_each(|(score, value)| *score += weight * value);
            }
            scores
        };
        self.weights.chunks(self.width()).map(of_weights).collect()
    }

    /// The loss curves along one score, or along the difference of two.
    fn directions(&self) -> Vec<(usize, Option<usize>)> {
        match (self.loss, self.score_count()) {
            (Loss::Logistic, count @ 2..) => {
                (0..count).flat_map(|a| (0..a).map(move |b| (a, Some(b)))).collect()
            }
            (_, count) => (0..count).map(|score| (score, None)).collect(),
        }
    }

    /// What no row's loss, slope and curvature can exceed.
    fn units(&self) -> [f64; 3] {
        let reach = |weights: &[f64]| weights.iter().map(|it| it.abs()).sum();
        let bound = 1.0 + self.weights.chunks(self.width()).map(reach).fold(0.0, f64::max);
        match self.loss {
            Loss::Squared => [bound * bound, 2.0 * bound, 1.0],
            Loss::Logistic => [2.0 * bound + self.score_count() as f64, 1.0, 0.25],
            Loss::SquaredHinge => {
                [2.0 * bound * bound * self.score_count() as f64, 4.0 * bound, 2.0]
            }
        }
    }

    fn terms(&self, scores: Vec<Vec<f64>>, labels: &ArrayRef) -> Terms {
        let (rows, directions) = (labels.len(), self.directions());
        let mut terms = Terms {
            losses: vec![0.0; rows],
            slopes: scores,
            curvatures: vec![vec![1.0; rows]; directions.len()],
        };
        match &self.label {
            Encoding::Number(scaling) => {
                for (row, label) in scaling.scaled(labels, IN_TRAINING).into_iter().enumerate() {
                    terms.slopes[0][row] -= label;
                    terms.losses[row] = terms.slopes[0][row] * terms.slopes[0][row] / 2.0;
                }
            }
            Encoding::Category(classes) => {
                let classes = classes
                    .places(labels)
                    .into_iter()
                    .map(|it| it.unwrap_or(0) as usize)
                    .enumerate();
                match self.loss == Loss::Logistic && terms.slopes.len() > 1 {
                    true => {
                        classes.for_each(|(row, class)| terms.of_softmax(row, class, &directions))
                    }
                    false => {
                        classes.for_each(|(row, class)| terms.of_margins(row, class, self.loss))
                    }
                }
            }
        }
        terms
    }

    /// For each weight, what its square costs: that of the weight of a standardized feature.
    fn penalties(&self, l2: f64, of_intercept: f64) -> DVector<f64> {
        let scalings = self.encodings.iter().flat_map(Encoding::scalings);
        let of_score = scalings
            .map(|it| l2 * it.map_or(1.0, |it| it.deviation * it.deviation))
            .chain([of_intercept])
            .collect_vec();
        DVector::from_vec(of_score.repeat(self.score_count()))
    }

    fn length(&self) -> usize {
        2 + self.weights.len() + self.directions().len() * exact::triangle(self.width())
    }

    fn measure(
        &self,
        rows: &impl Rows,
        penalties: &DVector<f64>,
        is_precise: bool,
    ) -> Result<Measured> {
        let (mut sums, width) =
            (rows.read(Fitting { model: self.clone(), is_precise })?, self.width());
        let ([loss_unit, slope_unit, curvature_unit], weights) =
            (self.units(), DVector::from_column_slice(&self.weights));
        let (heads, rest) = sums.sized(self.length()).split_at(2);
        let (slopes, grams) = rest.split_at(weights.len());
        let (pull, mut hessian) =
            (weights.component_mul(penalties), DMatrix::from_diagonal(penalties));
        for ((a, b), gram) in
            self.directions().into_iter().zip(grams.chunks(exact::triangle(width)))
        {
            let gram = exact::gram_of(gram, width) * curvature_unit;
            let others = b.into_iter().flat_map(|b| [(b, b, 1.0), (a, b, -1.0), (b, a, -1.0)]);
            for (row, column, sign) in others.chain([(a, a, 1.0)]) {
                let mut block = hessian.view_mut((row * width, column * width), (width, width));
                block += &gram * sign;
            }
        }
        Ok(Measured {
            rows: heads[0] as f64,
            loss: exact::value(heads[1]) * loss_unit + pull.dot(&weights) / 2.0,
            gradient: DVector::from_iterator(
                slopes.len(),
                slopes.iter().map(|it| exact::value(*it) * slope_unit),
            ) + pull,
            hessian,
        })
    }

    /// From its present weights. Gives whether it has converged. If not, it has the best that it has tried.
    pub fn fit(
        &mut self,
        (rows, row_count): (&impl Rows, u64),
        (l2, of_intercept): (f64, f64),
        stopping: Stopping,
    ) -> Result<bool> {
        let penalties = self.penalties(l2, of_intercept);
        // Rough curvatures will do where the penalties drown their rounding.
        let least_penalty =
            self.penalties(l2, 0.0).iter().copied().filter(|it| *it > 0.0).reduce(f64::min);
        let is_precise =
            least_penalty.is_none_or(|it| row_count as f64 * exact::COARSE_NOISE > it / 1000.0);
        let (mut best, mut best_loss) = (DVector::from_column_slice(&self.weights), f64::INFINITY);
        let (mut step, mut has_converged) = (best.scale(0.0), false);
        for _ in 0..stopping.max_iterations {
            let tried = &best - &step;
            self.weights = tried.as_slice().to_vec();
            let measured = self.measure(rows, &penalties, is_precise)?;
            let rounding =
                measured.rows * NEGLIGIBLE_LOSS * self.units()[0] + best_loss * LOSS_ROUNDING;
            if measured.loss > best_loss + rounding || !measured.loss.is_finite() {
                step *= STEP_SHRINKAGE;
                continue;
            }
            (best, best_loss) = (tried, measured.loss);
            let Some(newtons) = solve(measured.hessian, &measured.gradient) else { break };
            step = newtons;
            let gain = step.dot(&measured.gradient);
            has_converged = gain
                <= stopping.tolerance * best_loss + measured.rows * NEGLIGIBLE_LOSS
                && step.amax() <= SETTLED_STEP * (1.0 + best.amax());
            if has_converged {
                best -= step;
                break;
            }
        }
        self.weights = best.as_slice().to_vec();
        Ok(has_converged)
    }
}

fn solve(mut hessian: DMatrix<f64>, gradient: &DVector<f64>) -> Option<DVector<f64>> {
    let scales = hessian.diagonal().map(|it| if it > 0.0 { it.sqrt().recip() } else { 1.0 });
    hessian.component_mul_assign(&(&scales * scales.transpose()));
    let factored = RIDGES.iter().find_map(|ridge| {
        hessian.fill_diagonal(1.0 + ridge);
        hessian.clone().cholesky()
    })?;
    let step = factored.solve(&gradient.component_mul(&scales)).component_mul(&scales);
    step.iter().all(|it| it.is_finite()).then_some(step)
}

impl Terms {
    /// Each score tells its class from all the others.
    fn of_margins(&mut self, row: usize, class: usize, loss: Loss) {
        let first_class = usize::from(self.slopes.len() == 1);
        for (own_class, (slopes, curvatures)) in
            (first_class..).zip(self.slopes.iter_mut().zip(&mut self.curvatures))
        {
            let sign = if class == own_class { 1.0 } else { -1.0 };
            let margin = sign * slopes[row];
            let (loss, pull, curvature) = if loss == Loss::Logistic {
                let odds = (-margin.abs()).exp();
                let lesser = odds / (1.0 + odds);
                (
                    (-margin).max(0.0) + (1.0 + odds).ln(),
                    if margin > 0.0 { lesser } else { 1.0 - lesser },
                    4.0 * lesser * (1.0 - lesser),
                )
            } else {
                let shortfall = (1.0 - margin).max(0.0);
                (shortfall * shortfall, 2.0 * shortfall, f64::from(shortfall > 0.0))
            };
            self.losses[row] += loss;
            (slopes[row], curvatures[row]) = (-sign * pull, curvature);
        }
    }

    fn of_softmax(&mut self, row: usize, class: usize, directions: &[(usize, Option<usize>)]) {
        let mut shares = self.slopes.iter().map(|scores| scores[row]).collect_vec();
        self.losses[row] = softmax(&mut shares) - self.slopes[class][row];
        for (curvatures, (a, b)) in self.curvatures.iter_mut().zip(directions) {
            curvatures[row] = 4.0 * shares[*a] * shares[b.unwrap_or(*a)];
        }
        shares[class] -= 1.0;
        self.slopes.iter_mut().zip(shares).for_each(|(slopes, slope)| slopes[row] = slope);
    }
}

impl Pass for Fitting {
    type Totals = Sums;

    fn task(self) -> Task {
        Task::Linear(self)
    }

    fn add(&self, sums: &mut Sums, columns: &[ArrayRef]) -> Result<(), String> {
        let (model, [loss_unit, slope_unit, _]) = (&self.model, self.model.units().map(f64::recip));
        let (heads, rest) = sums.sized(model.length()).split_at_mut(2);
        let (gradient, grams) = rest.split_at_mut(model.weights.len());
        for block in blocks(columns) {
            let rows = matrix_of(&model.encodings, &block, true, IN_TRAINING);
            let Terms { losses, slopes, curvatures } =
                model.terms(model.scores(&rows), &block[model.encodings.len()]);
            heads[0] += losses.len() as i128;
            heads[1] += exact::sum(losses.iter().map(|loss| loss * loss_unit));
            for (slopes, gradient) in slopes.iter().zip(gradient.chunks_mut(rows.ncols())) {
                let slopes = slopes.iter().map(|slope| slope * slope_unit).collect_vec();
                for (total, column) in gradient.iter_mut().zip(columns_of(&rows)) {
                    *total +=
                        exact::sum(column.iter().zip(&slopes).map(|(value, slope)| value * slope));
                }
            }
            for (curvatures, gram) in
                curvatures.iter().zip(grams.chunks_mut(exact::triangle(rows.ncols())))
            {
                exact::add_gram(gram, &rows, curvatures, self.is_precise);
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
