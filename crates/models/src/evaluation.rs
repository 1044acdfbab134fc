//! EVALUATE MODEL: one aggregation over the model's predictions, and the metrics that follow from it.

use std::collections::BTreeMap;

use itertools::Itertools;
use nyala_engine::{Error, Host, Result};
use nyala_syntax::ast::Ident;
use nyala_syntax::{quote_name, statement};
use nyala_types::{Field, Type, Value};

use crate::columns::{Column, Key};
use crate::model::{self, Learned, Model};
use crate::source::{ROWS, Source, cast_of};
use crate::training::is_present;

/// The area under the ROC curve takes log odds in steps of one over this, which keeps apart the
/// probabilities near 0 and 1.
const STEPS_OF_LOG_ODDS: u32 = 100;
/// Keeps the logarithm of a certain mistake finite.
const LEAST_PROBABILITY: f64 = 1e-15;

type Metrics = Vec<(&'static str, f64)>;

pub(crate) fn run(host: &Host, path: &[Ident], written: &statement::Source) -> Result<()> {
    let function = model::find(host, path)?;
    let (model, source) = (Model::parse(model::json_of(&function).1)?, Source::new(host, written)?);
    if matches!(model.learned, Learned::Rules(_)) {
        return Err(Error::analysis(
            "Association rules are not evaluated. model_contents() gives their figures",
        ));
    }
    for Column { name, kind } in model.features.iter().chain(&model.label) {
        if !source.fields.iter().any(|field| field.name == *name && kind.takes(&field.ty)) {
            return Err(Error::analysis(format!(
                "The query needs a column '{name}' that is like a {}",
                kind.shown_as()
            )));
        }
    }
    let fields = vec![Field::new("metric", Type::String), Field::new("value", Type::Double)];
    host.begin(fields.clone())?;
    let name =
        format!("{}.{}", quote_name(&function.name.database), quote_name(&function.name.function));
    let metrics = match &model.label {
        Some(label) if model.classes().is_some() => of_classes(&source, &name, &model, label)?,
        Some(label) => of_numbers(&source, &name, label)?,
        None => named(
            ["rows", "inertia"],
            &source,
            &format!("SELECT count(*), sum(pow(predict_distance({name}), 2)) FROM {ROWS}"),
        )?,
    };
    let row = |(name, value): (&str, f64)| {
        vec![Value::string(name), if value.is_finite() { Value::Float(value) } else { Value::Null }]
    };
    host.answer(fields, &metrics.into_iter().map(row).collect_vec())
}

fn number(value: &Value) -> f64 {
    match value {
        Value::Int(whole) => *whole as f64,
        Value::Float(number) => *number,
        _ => f64::NAN,
    }
}

fn named<const N: usize>(names: [&'static str; N], source: &Source, sql: &str) -> Result<Metrics> {
    Ok(names.into_iter().zip(source.values(sql, None)?.concat().iter().map(number)).collect())
}

/// A row that gets no prediction does not count.
fn of_numbers(source: &Source, model: &str, label: &Column) -> Result<Metrics> {
    let ((actual, _), condition) = (cast_of(&label.name, Type::Double), is_present(label));
    let sql = format!(
        "SELECT count(*), sqrt(avg(miss * miss)), avg(abs(miss)), 1 - avg(miss * miss) / var_pop(actual) \
         FROM (SELECT {actual} AS actual, predict({model}) - {actual} AS miss FROM {ROWS} WHERE {condition}) tried \
         WHERE miss IS NOT NULL"
    );
    named(["rows", "rmse", "mae", "r2"], source, &sql)
}

#[derive(Default)]
struct Tally {
    actual: f64,
    predicted: f64,
    right: f64,
}

fn of_classes(source: &Source, name: &str, model: &Model, label: &Column) -> Result<Metrics> {
    let greater =
        model.classes().filter(|classes| classes.len() == 2).map(|classes| &classes.keys[1]);
    let is_ranked = greater.is_some() && model.has_probabilities();
    let (ty, chance) = (
        label.kind.given_as(),
        if is_ranked { format!("predict_probability({name})") } else { "0.5".to_owned() },
    );
    let sql = format!(
        "SELECT actual, predicted, \
           CAST(greatest(least(ln(chance / (1 - chance)), 1000), -1000) * {STEPS_OF_LOG_ODDS} AS BIGINT), count(*), \
           sum(ln(greatest(chance, {LEAST_PROBABILITY:e}))), sum(ln(greatest(1 - chance, {LEAST_PROBABILITY:e}))) \
         FROM (SELECT {} AS actual, CAST(predict({name}) AS {ty}) AS predicted, CAST({chance} AS DOUBLE) AS chance \
           FROM {ROWS} WHERE {}) tried GROUP BY 1, 2, 3",
        cast_of(&label.name, ty.clone()).0,
        is_present(label),
    );
    let (mut classes, mut steps, mut likelihood) =
        (BTreeMap::<Key, Tally>::new(), BTreeMap::<_, [f64; 2]>::new(), 0.0);
    for row in source.values(&sql, None)? {
        let (actual, predicted, count) = (Key::of(&row[0]), Key::of(&row[1]), number(&row[3]));
        let is_greater = Some(&actual) == greater;
        steps.entry(row[2].as_int()).or_default()[usize::from(is_greater)] += count;
        likelihood += number(&row[if is_greater { 4 } else { 5 }]);
        let tally = classes.entry(predicted.clone()).or_default();
        tally.predicted += count;
        tally.right += if actual == predicted { count } else { 0.0 };
        classes.entry(actual).or_default().actual += count;
    }
    let total = |part: fn(&Tally) -> f64| classes.values().map(part).sum::<f64>();
    let scored = classes
        .iter()
        .filter(|(class, _)| greater.is_none_or(|it| it == *class))
        .map(|(_, tally)| tally)
        .collect_vec();
    let mean = |score: fn(&Tally) -> f64| {
        scored.iter().map(|it| score(it)).sum::<f64>() / scored.len() as f64
    };
    let rows = total(|it| it.actual).abs();
    let mut metrics = vec![
        ("rows", rows),
        ("accuracy", total(|it| it.right) / rows),
        ("precision", mean(|it| it.right / it.predicted.max(1.0))),
        ("recall", mean(|it| it.right / it.actual.max(1.0))),
        ("f1", mean(|it| 2.0 * it.right / (it.actual + it.predicted))),
    ];
    if is_ranked {
        let (mut lesser_rows, mut pairs_in_order) = (0.0, 0.0);
        for [lesser, greater] in steps.values() {
            pairs_in_order += greater * (lesser_rows + lesser / 2.0);
            lesser_rows += lesser;
        }
        metrics.extend([
            ("log_loss", -likelihood / rows),
            ("auc", pairs_in_order / (lesser_rows * (rows - lesser_rows))),
        ]);
    }
    Ok(metrics)
}
