//! k-means: the best of several k-means++ starts on a sample, and then Lloyd's passes over all rows.

use arrow::array::ArrayRef;
use itertools::Itertools;
use nalgebra::DMatrix;
use nyala_engine::{Error, Host, Result};
use rand::distr::weighted::WeightedIndex;
use rand::prelude::*;
use serde::{Deserialize, Serialize};

use crate::encoder::{Encoding, IN_TRAINING, blocks, columns_of, matrix_of};
use crate::exact::{self, Sums};
use crate::options::Stopping;
use crate::pass::{Pass, Task};
use crate::source::{Rows, Sample};

const STARTS: usize = 10;
/// Each next centre is the best of so many draws.
const DRAWS: usize = 4;
const ON_THE_SAMPLE: Stopping = Stopping { max_iterations: 30, tolerance: 1e-4 };

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KMeans {
    pub encodings: Vec<Encoding>,
    /// What a difference in each scaled number counts for.
    pub factors: Vec<f64>,
    pub centres: Vec<Vec<f64>>,
    pub sizes: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Assigning(KMeans);

impl KMeans {
    /// Also gives whether it has converged.
    pub fn train(
        (rows, sample): (&impl Rows, &Sample),
        encodings: Vec<Encoding>,
        (count, standardizes, seed): (usize, bool, u64),
        stopping: Stopping,
    ) -> Result<(Self, bool)> {
        let factors = encodings.iter().flat_map(Encoding::scalings).map(|scaling| match scaling {
            None => 1.0,
            Some(scaling) if scaling.deviation == 0.0 => 0.0,
            Some(scaling) => {
                if standardizes {
                    scaling.deviation.recip()
                } else {
                    scaling.unit()
                }
            }
        });
        let blank =
            Self { factors: factors.collect(), encodings, centres: Vec::new(), sizes: Vec::new() };
        if !blank.greatest_distance().is_finite() {
            return Err(Error::Execution(
                "The values are too large for their distances to be computed".to_owned(),
            ));
        }
        let (points, mut random) = (
            matrix_of(&blank.encodings, &sample.columns, false, IN_TRAINING),
            StdRng::seed_from_u64(seed),
        );
        let memory = sample.host.memory("The sample");
        memory.try_grow(size_of_val(points.as_slice()))?;
        let mut best = (f64::INFINITY, blank.clone());
        for _ in 0..STARTS {
            let mut model = Self {
                centres: blank.spread_centres(sample.host, &points, count, &mut random)?,
                ..blank.clone()
            };
            let (inertia, _) = model.refine(sample, ON_THE_SAMPLE)?;
            if inertia < best.0 {
                best = (inertia, model);
            }
        }
        let (_, has_converged) = best.1.refine(rows, stopping)?;
        Ok((best.1, has_converged))
    }

    fn spread_centres(
        &self,
        host: &Host,
        points: &DMatrix<f64>,
        count: usize,
        random: &mut StdRng,
    ) -> Result<Vec<Vec<f64>>> {
        let (mut centres, mut nearest) =
            (Vec::new(), vec![self.greatest_distance(); points.nrows()]);
        while centres.len() < count {
            host.check_stopped()?;
            let found = centres.len();
            let chances = WeightedIndex::new(&nearest).map_err(|_| {
                Error::Execution(format!(
                    "There are only {found} different rows, and {count} clusters are wanted"
                ))
            })?;
            let drawn = (0..DRAWS).map(|_| {
                let centre = points.row(chances.sample(random)).iter().copied().collect_vec();
                let distances = self
                    .distances(points, &centre)
                    .into_iter()
                    .zip(&nearest)
                    .map(|(a, b)| a.min(*b))
                    .collect_vec();
                (distances.iter().sum::<f64>(), centre, distances)
            });
            if let Some((_, centre, distances)) = drawn.min_by(|a, b| a.0.total_cmp(&b.0)) {
                centres.push(centre);
                nearest = distances;
            }
        }
        Ok(centres)
    }

    /// Gives the sum of the squared distances, and whether that has settled. An empty cluster keeps its centre.
    fn refine(&mut self, rows: &impl Rows, stopping: Stopping) -> Result<(f64, bool)> {
        let mut inertia = f64::INFINITY;
        for _ in 0..stopping.max_iterations {
            let mut sums = rows.read(Assigning(self.clone()))?;
            let (total, clusters) = sums.sized(self.length()).split_at(1);
            let clusters = clusters.chunks(1 + self.factors.len());
            self.sizes = clusters.clone().map(|sums| sums[0] as u64).collect();
            let before =
                std::mem::replace(&mut inertia, exact::value(total[0]) * self.greatest_distance());
            if before - inertia <= stopping.tolerance * inertia {
                return Ok((inertia, true));
            }
            for (centre, sums) in
                self.centres.iter_mut().zip(clusters).filter(|(_, sums)| sums[0] > 0)
            {
                *centre = sums[1..].iter().map(|sum| exact::value(*sum) / sums[0] as f64).collect();
            }
        }
        Ok((inertia, false))
    }

    fn length(&self) -> usize {
        1 + self.centres.len() * (1 + self.factors.len())
    }

    /// Squared, as all distances are here.
    fn greatest_distance(&self) -> f64 {
        self.factors.iter().map(|factor| 4.0 * factor * factor).sum()
    }

    fn distances(&self, points: &DMatrix<f64>, centre: &[f64]) -> Vec<f64> {
        let mut distances = vec![0.0; points.nrows()];
        for ((column, middle), factor) in columns_of(points).zip(centre).zip(&self.factors) {
            for (distance, value) in distances.iter_mut().zip(column) {
                let difference = (value - middle) * factor;
                *distance += difference * difference;
            }
        }
        distances
    }

    /// For each point, its cluster and the distance to that.
    pub fn nearest(&self, points: &DMatrix<f64>) -> Vec<(usize, f64)> {
        let mut nearest = vec![(0, f64::INFINITY); points.nrows()];
        for (cluster, centre) in self.centres.iter().enumerate() {
            for (best, distance) in nearest.iter_mut().zip(self.distances(points, centre)) {
                *best = if distance < best.1 { (cluster, distance) } else { *best };
            }
        }
        nearest
    }
}

impl Pass for Assigning {
    type Totals = Sums;

    fn task(self) -> Task {
        Task::Centres(self)
    }

    fn add(&self, sums: &mut Sums, columns: &[ArrayRef]) -> Result<(), String> {
        let (model, unit, stride) = (&self.0, self.0.greatest_distance(), 1 + self.0.factors.len());
        let (total, clusters) = sums.sized(model.length()).split_at_mut(1);
        for block in blocks(columns) {
            let points = matrix_of(&model.encodings, &block, false, IN_TRAINING);
            let nearest = model.nearest(&points);
            total[0] += exact::sum(nearest.iter().map(|(_, distance)| (distance / unit).min(1.0)));
            nearest.iter().for_each(|(cluster, _)| clusters[cluster * stride] += 1);
            for (offset, column) in (1..).zip(columns_of(&points)) {
                for ((cluster, _), value) in nearest.iter().zip(column) {
                    clusters[cluster * stride + offset] += exact::sum([*value]);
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
