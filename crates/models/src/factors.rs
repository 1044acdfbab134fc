//! Recommendation by alternating least squares. A pass groups the ratings by user or by item, and solves
//! for each group's factors given those of the other side. The ratings may spill; the factors must fit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use nyala_engine::{Error, Result};
use nyala_functions::{Fold, Target};
use nyala_types::{Type, Value};
use rand::prelude::*;
use serde::{Deserialize, Serialize};

use crate::columns::{Dictionary, Key};
use crate::pass::{self, Task};
use crate::source::{PASS, Selection, aggregate_of};

/// Of one side. A model is loaded whole by each query that uses it.
const MAX_FACTORS: usize = 2_000_000;
/// A side, its key's index, and the copy that a pass is sent.
const COPIES_HELD: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Factors {
    pub users: Side,
    pub items: Side,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Side {
    pub keys: Dictionary,
    pub rank: usize,
    /// Those of one key after another.
    factors: Vec<f32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Solving {
    other: Arc<Side>,
    l2: f64,
}

impl Side {
    pub fn of(&self, place: u32) -> &[f32] {
        &self.factors[place as usize * self.rank..][..self.rank]
    }
}

impl Factors {
    /// The selection has a user, an item and a rating.
    pub fn train(
        ratings: &Selection,
        (rank, l2, seed): (usize, f64, u64),
        iterations: usize,
    ) -> Result<Self> {
        let [(user, user_type), (item, item_type), (rating, _)] = &ratings.columns[..] else {
            return Err(Error::Internal("ratings have three columns".to_owned()));
        };
        let mut items = read_side(
            ratings,
            &format!("SELECT DISTINCT {item} FROM {}", ratings.from),
            None,
            rank,
        )?;
        let mut random = StdRng::seed_from_u64(seed);
        items.factors = (0..items.keys.len() * rank)
            .map(|_| random.random::<f32>() / (rank as f32).sqrt())
            .collect();
        let solve = |own: &str, (key, ty): (&str, &Type), other: Side| {
            let sql =
                format!("SELECT {own}, {PASS}({key}, {rating}) FROM {} GROUP BY 1", ratings.from);
            let task = Task::Factors(Solving { other: Arc::new(other), l2 });
            read_side(
                ratings,
                &sql,
                Some(aggregate_of(&task, vec![ty.clone(), Type::Double])),
                rank,
            )
        };
        let mut users = Side::default();
        for _ in 0..iterations {
            users = solve(user, (item, item_type), items)?;
            items = solve(item, (user, user_type), users.clone())?;
        }
        Ok(Self { users, items })
    }

    pub fn rating(&self, user: u32, item: u32) -> f64 {
        self.users
            .of(user)
            .iter()
            .zip(self.items.of(item))
            .map(|(a, b)| f64::from(*a) * f64::from(*b))
            .sum()
    }
}

/// The query gives each key, and with an aggregate its factors too.
fn read_side(
    ratings: &Selection,
    sql: &str,
    aggregate: Option<nyala_functions::Declaration>,
    rank: usize,
) -> Result<Side> {
    let (mut found, memory) =
        (Vec::<(Key, Vec<f32>)>::new(), ratings.source.host.memory("The model's factors"));
    ratings.source.for_each_batch(sql, aggregate, |batch| {
        if (found.len() + batch.num_rows()) * rank > MAX_FACTORS {
            return Err(Error::Execution(format!(
                "A model of rank {rank} can have at most {} users, and as many items",
                MAX_FACTORS / rank
            )));
        }
        let keys = (0..batch.num_rows()).map(|row| Key::at(batch.column(0), row)).collect_vec();
        memory.try_grow(
            COPIES_HELD
                * keys.iter().map(|key| key.bytes() + rank * size_of::<f32>()).sum::<usize>(),
        )?;
        for (row, key) in keys.into_iter().enumerate() {
            let saved = batch.columns().get(1).map(|column| Value::from_array(column, row));
            found.push((
                key,
                saved.as_ref().and_then(Value::as_bytes).map_or(Ok(Vec::new()), pass::decode)?,
            ));
        }
        Ok(())
    })?;
    found.sort_by(|a, b| a.0.cmp(&b.0));
    let factors = found.iter().flat_map(|(_, factors)| factors).copied().collect();
    Ok(Side { keys: Dictionary::new(found.into_iter().map(|(key, _)| key)), rank, factors })
}

impl Solving {
    /// The penalty grows with the number of ratings, as in Spark's MLlib.
    fn solve(&self, ratings: &[(u32, f64)]) -> Option<Vec<f32>> {
        // In order, so that the sums do not depend on how the rows arrived.
        let (rank, ratings) = (
            self.other.rank,
            ratings.iter().sorted_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).collect_vec(),
        );
        let mut normal =
            DMatrix::from_diagonal_element(rank, rank, self.l2 * ratings.len().max(1) as f64);
        let mut moments = DVector::zeros(rank);
        for some in ratings.chunks(crate::exact::BLOCK_ROWS) {
            let factors =
                some.iter().flat_map(|(other, _)| self.other.of(*other)).map(|it| f64::from(*it));
            let factors = DMatrix::from_iterator(rank, some.len(), factors);
            normal += &factors * factors.transpose();
            moments += factors
                * DVector::from_iterator(some.len(), some.iter().map(|(_, rating)| *rating));
        }
        let solved = normal.cholesky()?.solve(&moments).iter().map(|it| *it as f32).collect_vec();
        solved.iter().all(|it| it.is_finite()).then_some(solved)
    }
}

impl Fold for Solving {
    /// Each rating, with the place of its key on the other side.
    type State = Vec<(u32, f64)>;
    const SLIDES: bool = false;

    fn update(
        &self,
        target: Target<Self::State>,
        columns: &[ArrayRef],
    ) -> datafusion_common::Result<()> {
        let ratings = self
            .other
            .keys
            .places(&columns[0])
            .into_iter()
            .zip(columns[1].as_primitive::<Float64Type>());
        target.add(self, ratings, None, |all, (other, rating)| all.extend(other.zip(rating)));
        Ok(())
    }

    fn combine(&self, ratings: &mut Self::State, later: &Self::State) {
        ratings.extend(later);
    }

    fn save(&self, states: &[Self::State]) -> Vec<ArrayRef> {
        vec![pass::save(states)]
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<Self::State> {
        pass::load(&columns[0])
    }

    fn finish(&self, states: &[Self::State]) -> datafusion_common::Result<ArrayRef> {
        let solved: Option<Vec<_>> = states.iter().map(|ratings| self.solve(ratings)).collect();
        let refusal = || {
            nyala_functions::Error::Evaluation(
                "The ratings are too large to be factored. Scale them, or raise l2".to_owned(),
            )
        };
        Ok(pass::save(&solved.ok_or_else(refusal)?))
    }

    fn heap_bytes(ratings: &Self::State) -> usize {
        ratings.capacity() * size_of::<(u32, f64)>()
    }
}
