//! One reading of the rows, as an aggregate that any node can make from its description.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use nyala_engine::{Error, Result};
use nyala_functions::{Code, Fold, Target};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{factors, kmeans, linear, moments, rules, survey};

pub(crate) trait Pass: Clone + Debug + Send + Sync + 'static {
    type Totals: Clone + Debug + Default + Serialize + DeserializeOwned + Send + Sync;

    fn task(self) -> Task;
    /// An error is for the user.
    fn add(&self, totals: &mut Self::Totals, columns: &[ArrayRef]) -> Result<(), String>;
    fn merge(&self, totals: &mut Self::Totals, other: &Self::Totals);
    fn bytes(totals: &Self::Totals) -> usize;
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Survey(survey::Surveying),
    Moments(moments::Measuring),
    Linear(linear::Fitting),
    Centres(kmeans::Assigning),
    Items(rules::CountingItems),
    Sets(rules::CountingSets),
    Factors(factors::Solving),
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every list in it knows its length")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|error| Error::Internal(format!("a pass cannot be read: {error}")))
}

pub(crate) fn code(definition: &[u8]) -> Result<Code> {
    Ok(Code::Aggregate(match decode(definition)? {
        Task::Survey(pass) => OfAllRows(pass.into()).into_aggregate(),
        Task::Moments(pass) => OfAllRows(pass.into()).into_aggregate(),
        Task::Linear(pass) => OfAllRows(pass.into()).into_aggregate(),
        Task::Centres(pass) => OfAllRows(pass.into()).into_aggregate(),
        Task::Items(pass) => OfAllRows(pass.into()).into_aggregate(),
        Task::Sets(pass) => OfAllRows(pass.into()).into_aggregate(),
        Task::Factors(solving) => solving.into_aggregate(),
    }))
}

pub(crate) fn save<T: Serialize>(states: &[T]) -> ArrayRef {
    Arc::new(BinaryViewArray::from_iter_values(states.iter().map(encode)))
}

pub(crate) fn load<T: DeserializeOwned>(column: &ArrayRef) -> Vec<T> {
    let saved = column.as_binary_view().bytes_iter();
    saved.map(|bytes| decode(bytes).expect("this build has saved it")).collect()
}

#[derive(Clone, Debug)]
struct OfAllRows<P>(Arc<P>);

impl<P: Pass> Fold for OfAllRows<P> {
    type State = P::Totals;
    const SLIDES: bool = false;

    fn update(
        &self,
        target: Target<P::Totals>,
        columns: &[ArrayRef],
    ) -> datafusion_common::Result<()> {
        target.add_batch(self, |totals| {
            Ok(self.0.add(totals, columns).map_err(nyala_functions::Error::Evaluation)?)
        })
    }

    fn combine(&self, totals: &mut P::Totals, later: &P::Totals) {
        self.0.merge(totals, later);
    }

    fn save(&self, states: &[P::Totals]) -> Vec<ArrayRef> {
        vec![save(states)]
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<P::Totals> {
        load(&columns[0])
    }

    fn finish(&self, states: &[P::Totals]) -> datafusion_common::Result<ArrayRef> {
        Ok(save(states))
    }

    fn heap_bytes(totals: &P::Totals) -> usize {
        P::bytes(totals)
    }
}
