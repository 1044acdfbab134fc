//! The functions that take a model: what each takes and gives, and its code.

mod contents;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{concat, max};
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use nyala_catalog::Function;
use nyala_engine::{Error, Result};
use nyala_functions::{Argument, Code, Declaration, Language};
use nyala_types::{Field, Parameters, Prototype, Role, Type, Value, text};

use crate::columns::{Column, Dictionary, Kind};
use crate::encoder::{Encoding, IN_PREDICTION, blocks, matrix_of};
use crate::linear::{Linear, Loss, sigmoid, softmax};
use crate::model::{Learned, Model, json_of};
use crate::rules::baskets_in;

/// Those of a whole batch are held at once, outside the query's memory.
const MAX_RECOMMENDED: i64 = 200;

#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Predict,
    Probability,
    Distance,
    Recommend,
    Contents,
}

impl Usage {
    fn named(name: &str) -> Self {
        match name {
            "predict_probability" => Self::Probability,
            "predict_distance" => Self::Distance,
            "recommend" => Self::Recommend,
            "model_contents" => Self::Contents,
            _ => Self::Predict,
        }
    }
}

fn rows_of(columns: Vec<Field>) -> Type {
    Type::Array(Type::Struct(columns.into()).into())
}

impl Model {
    pub fn has_probabilities(&self) -> bool {
        matches!(
            self.learned,
            Learned::NaiveBayes(_) | Learned::Linear(Linear { loss: Loss::Logistic, .. })
        )
    }

    pub fn classes(&self) -> Option<&Dictionary> {
        match &self.learned {
            Learned::Linear(Linear { label: Encoding::Category(classes), .. }) => Some(classes),
            Learned::NaiveBayes(model) => Some(&model.classes),
            _ => None,
        }
    }

    fn label_kind(&self) -> Kind {
        self.label.as_ref().map_or(Kind::Number, |label| label.kind)
    }

    /// What it takes after the model's name, and gives. `None` if the model is not for that.
    fn signature(&self, usage: Usage) -> Option<(Vec<Column>, Type)> {
        let features = self.features.clone();
        Some(match (usage, &self.learned) {
            (Usage::Contents, _) => (Vec::new(), rows_of(contents::fields(self))),
            (Usage::Recommend, Learned::Rules(_) | Learned::Factors(_)) => {
                let count = Column { name: "count".to_owned(), kind: Kind::Integer };
                let given = vec![
                    Field::new("item", features.last()?.kind.shown_as()),
                    Field::new("score", Type::Double),
                ];
                (vec![features[0].clone(), count], rows_of(given))
            }
            (Usage::Predict, Learned::Rules(_)) => return None,
            (Usage::Predict, Learned::KMeans(_)) => (features, Type::Int),
            (Usage::Predict, _) => (features, self.label_kind().shown_as()),
            (Usage::Distance, Learned::KMeans(_)) => (features, Type::Double),
            (Usage::Probability, _) if self.has_probabilities() => (features, Type::Double),
            _ => return None,
        })
    }

    fn apply(&self, usage: Usage, block: &[ArrayRef]) -> Vec<Value> {
        match &self.learned {
            Learned::Linear(model) => {
                let scores = model.scores(&matrix_of(&model.encodings, block, true, IN_PREDICTION));
                match &model.label {
                    Encoding::Number(scaling) => {
                        scores[0].iter().map(|it| Value::Float(scaling.original(*it))).collect()
                    }
                    Encoding::Category(classes) => self.classify(usage, classes, &scores),
                }
            }
            Learned::NaiveBayes(model) => {
                self.classify(usage, &model.classes, &model.scores(block))
            }
            Learned::KMeans(model) => {
                let nearest = model
                    .nearest(&matrix_of(&model.encodings, block, false, IN_PREDICTION))
                    .into_iter();
                let value = |(cluster, squared): (usize, f64)| match usage {
                    Usage::Distance => Value::Float(squared.sqrt()),
                    _ => Value::Int(cluster as i64),
                };
                nearest.map(value).collect()
            }
            Learned::Factors(model) if usage == Usage::Predict => {
                let pairs = model
                    .users
                    .keys
                    .places(&block[0])
                    .into_iter()
                    .zip(model.items.keys.places(&block[1]));
                pairs
                    .map(|(user, item)| {
                        user.zip(item).map_or(Value::Null, |(user, item)| {
                            Value::Float(model.rating(user, item))
                        })
                    })
                    .collect()
            }
            Learned::Factors(model) => {
                let of_user = |(row, user): (usize, Option<u32>)| {
                    let scored = user.into_iter().flat_map(|user| {
                        (0..model.items.keys.len() as u32)
                            .map(move |item| (item, model.rating(user, item)))
                    });
                    self.best_items(&model.items.keys, scored, &block[1], row)
                };
                model.users.keys.places(&block[0]).into_iter().enumerate().map(of_user).collect()
            }
            Learned::Rules(model) => {
                let baskets = baskets_in(&block[0], &model.items).into_iter().enumerate();
                baskets
                    .map(|(row, basket)| {
                        self.best_items(&model.items, model.suggestions(&basket), &block[1], row)
                    })
                    .collect()
            }
        }
    }

    /// Of two classes, the probability is that of the greater. Of more, it is that of the predicted one.
    fn classify(&self, usage: Usage, classes: &Dictionary, scores: &[Vec<f64>]) -> Vec<Value> {
        let of_row = |row: usize| {
            let (class, probability) = match scores {
                [only] => (usize::from(only[row] > 0.0), sigmoid(only[row])),
                [lesser, greater] => {
                    (usize::from(greater[row] > lesser[row]), sigmoid(greater[row] - lesser[row]))
                }
                _ => {
                    let mut shares = scores.iter().map(|scores| scores[row]).collect_vec();
                    let class = shares.iter().position_min_by(|a, b| b.total_cmp(a)).unwrap_or(0);
                    softmax(&mut shares);
                    (class, shares[class])
                }
            };
            if usage == Usage::Probability {
                Value::Float(probability)
            } else {
                self.label_kind().value_of(&classes.keys[class])
            }
        };
        (0..scores[0].len()).map(of_row).collect()
    }

    fn best_items(
        &self,
        items: &Dictionary,
        scored: impl Iterator<Item = (u32, f64)>,
        counts: &ArrayRef,
        row: usize,
    ) -> Value {
        let count =
            Value::from_array(counts, row).as_int().unwrap_or(0).clamp(0, items.len() as i64)
                as usize;
        let (best, kind) = (
            scored.k_smallest_by(count, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))),
            self.features[self.features.len() - 1].kind,
        );
        Value::Nested(
            best.map(|(item, score)| {
                Value::Nested(
                    [kind.value_of(&items.keys[item as usize]), Value::Float(score)].into(),
                )
            })
            .collect(),
        )
    }
}

/// The first argument is the name of the function that was called.
pub(crate) fn declare(function: &Function, args: &[Argument]) -> Result<Declaration> {
    let ((algorithm, json), name) = (json_of(function), &function.name);
    let called =
        args[0].constant.as_ref().map(|it| text::display(it, &Type::String)).unwrap_or_default();
    let (model, usage) = (Model::parse(json)?, Usage::named(&called));
    let (columns, returns) = model.signature(usage).ok_or_else(|| {
        Error::analysis(format!("{called}() does not apply to {name}, a model of {algorithm}"))
    })?;
    let takes_basket = matches!(model.learned, Learned::Rules(_));
    let given_as = |(place, (column, arg)): (usize, (&Column, &Argument))| match &arg.ty {
        Type::Array(item) if takes_basket && place == 0 => {
            (Kind::of_key(item) == Some(column.kind)).then(|| arg.ty.clone())
        }
        _ if takes_basket && place == 0 => None,
        ty => column.kind.takes(ty).then(|| column.kind.given_as()),
    };
    let types: Option<Vec<_>> = columns.iter().zip(&args[1..]).enumerate().map(given_as).collect();
    let Some(types) = types.filter(|_| args.len() == 1 + columns.len()) else {
        let wanted =
            columns.iter().enumerate().map(|(place, it)| match takes_basket && place == 0 {
                true => format!("an ARRAY of {}", it.kind.shown_as()),
                false => format!("{} {}", it.name, it.kind.shown_as()),
            });
        let (wanted, given) = (wanted.format(", "), args[1..].iter().map(|arg| &arg.ty).join(", "));
        return Err(Error::analysis(format!(
            "After {name}, {called}() takes ({wanted}), not ({given})"
        )));
    };
    let role = if matches!(usage, Usage::Recommend | Usage::Contents) {
        Role::Table
    } else {
        Role::Scalar
    };
    Ok(Declaration {
        name: name.to_string().into(),
        language: Language::Model,
        files: Vec::new(),
        symbol: called,
        definition: json.into(),
        prototype: Prototype {
            role,
            parameters: Parameters { types: [vec![Type::String], types].concat(), repeats: false },
            returns,
        },
        is_volatile: false,
    })
}

pub(crate) fn code(declaration: &Declaration) -> Result<Code> {
    let (usage, returns) =
        (Usage::named(&declaration.symbol), declaration.prototype.returns.clone());
    let model = Arc::new(Model::parse(&declaration.definition)?);
    Ok(Code::Scalar(Box::new(move |_, _| {
        let (model, returns) = (Arc::clone(&model), returns.clone());
        Ok(Box::new(move |args, rows| {
            if usage == Usage::Contents {
                let all = Value::Nested(
                    contents::rows(&model)
                        .into_iter()
                        .map(|row| Value::Nested(row.into()))
                        .collect(),
                );
                return Ok(returns.array_of(&vec![all; rows]));
            }
            let columns: Vec<_> =
                args[1..].iter().map(|arg| arg.clone().into_array(rows)).try_collect()?;
            if usage == Usage::Recommend
                && max(columns[1].as_primitive::<Int64Type>()) > Some(MAX_RECOMMENDED)
            {
                return Err(nyala_functions::Error::Evaluation(format!(
                    "recommend() gives at most {MAX_RECOMMENDED} items"
                )));
            }
            let parts = blocks(&columns)
                .map(|block| returns.array_of(&model.apply(usage, &block)))
                .collect_vec();
            Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
        }))
    })))
}
