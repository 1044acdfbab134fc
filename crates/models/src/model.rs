//! A model as the catalog keeps it. This JSON is a stored format: its names and meanings must stay.

use itertools::Itertools;
use nyala_catalog::{Function, FunctionBody};
use nyala_engine::{Error, Host, Result};
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::CallableKind;
use nyala_types::{Field, Type, Value};
use serde::{Deserialize, Serialize};

use crate::columns::Column;
use crate::factors::Factors;
use crate::kmeans::KMeans;
use crate::linear::Linear;
use crate::naive_bayes::NaiveBayes;
use crate::rules::Rules;

const MAX_STORED_BYTES: usize = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Model {
    pub features: Vec<Column>,
    pub label: Option<Column>,
    pub learned: Learned,
    /// Its options, and how the training went.
    pub facts: Vec<(String, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Learned {
    Linear(Linear),
    NaiveBayes(NaiveBayes),
    #[serde(rename = "kmeans")]
    KMeans(KMeans),
    Rules(Rules),
    Factors(Factors),
}

impl Model {
    /// To ask whether a name is free.
    pub fn blank_body() -> FunctionBody {
        FunctionBody::Model { algorithm: String::new(), features: Vec::new(), learned: "".into() }
    }

    pub fn into_body(self, algorithm: &str) -> Result<FunctionBody> {
        let json =
            serde_json::to_string(&self).map_err(|error| Error::Internal(error.to_string()))?;
        if json.len() > MAX_STORED_BYTES {
            return Err(Error::Execution(format!(
                "The model takes {} MB, and the limit is {}",
                json.len() >> 20,
                MAX_STORED_BYTES >> 20
            )));
        }
        // JSON has no NaN and no infinity, so a model with one cannot be read back.
        serde_json::from_str::<Self>(&json).map_err(|_| {
            Error::Execution("The values are too large to learn from. Scale them".to_owned())
        })?;
        let features = self.features.into_iter().map(|column| column.name).collect();
        Ok(FunctionBody::Model { algorithm: algorithm.to_owned(), features, learned: json.into() })
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json)
            .map_err(|error| Error::Execution(format!("The model cannot be read: {error}")))
    }
}

/// With its algorithm.
pub(crate) fn json_of(function: &Function) -> (&str, &[u8]) {
    match &function.body {
        FunctionBody::Model { algorithm, learned, .. } => (algorithm, learned.as_bytes()),
        _ => Default::default(),
    }
}

pub(crate) fn find(host: &Host, path: &[Ident]) -> Result<Function> {
    host.find(&host.name_of(&host.context().database, path)?, CallableKind::Model)
}

pub(crate) fn describe(host: &Host, path: &[Ident]) -> Result<()> {
    let function = find(host, path)?;
    let (algorithm, json) = json_of(&function);
    let Model { features, facts, .. } = Model::parse(json)?;
    let features =
        features.iter().map(|it| format!("{} {}", it.name, it.kind.shown_as())).join(", ");
    let heads = [("algorithm", algorithm), ("owner", &function.owner), ("features", &features)];
    let all = heads.into_iter().chain(facts.iter().map(|(name, value)| (&**name, &**value)));
    let rows =
        all.map(|(name, value)| vec![Value::string(name), Value::string(value)]).collect_vec();
    host.answer(["name", "value"].map(|name| Field::new(name, Type::String)).into(), &rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn models_of_the_first_release_are_read_and_written_alike() {
        for json in include_str!("first_release.jsonl").lines() {
            assert_eq!(
                serde_json::to_string(&Model::parse(json.as_bytes()).unwrap()).unwrap(),
                json
            );
        }
    }
}
