//! `model_contents`: what a model has learned, in the units of the user's columns.

use itertools::Itertools;
use nyala_types::{Field, Type, Value};

use crate::encoder::{Encoding, Scaling, names_of};
use crate::factors::Side;
use crate::linear::Linear;
use crate::model::{Learned, Model};
use crate::naive_bayes::NaiveBayes;

pub(super) fn fields(model: &Model) -> Vec<Field> {
    let (class, item) =
        (("class", model.label_kind().shown_as()), model.features[0].kind.shown_as());
    let [feature, category] = ["feature", "category"].map(|name| (name, Type::String));
    let number = |name| (name, Type::Double);
    let columns = match &model.learned {
        Learned::Linear(_) if model.classes().is_none() => {
            vec![feature, category, number("weight")]
        }
        Learned::Linear(_) => vec![class, feature, category, number("weight")],
        Learned::NaiveBayes(_) => vec![
            class,
            feature,
            category,
            number("probability"),
            number("mean"),
            number("deviation"),
        ],
        Learned::KMeans(_) => vec![
            ("cluster", Type::Int),
            ("size", Type::BigInt),
            feature,
            category,
            number("centre"),
        ],
        Learned::Rules(_) => {
            let sides = [("antecedent", Type::Array(item.clone().into())), ("consequent", item)];
            sides.into_iter().chain(["support", "confidence", "lift"].map(number)).collect()
        }
        Learned::Factors(_) => {
            vec![feature, category, ("factors", Type::Array(Type::Float.into()))]
        }
    };
    columns.into_iter().map(|(name, ty)| Field::new(name, ty)).collect()
}

pub(super) fn rows(model: &Model) -> Vec<Vec<Value>> {
    match &model.learned {
        Learned::Linear(linear) => of_linear(model, linear),
        Learned::NaiveBayes(bayes) => of_naive_bayes(model, bayes),
        Learned::KMeans(kmeans) => {
            let numbers = numbers_of(model, &kmeans.encodings);
            let of_cluster = |(cluster, (centre, size)): (i64, (&Vec<f64>, &u64))| {
                let row = |((names, scaling), middle): (&Number, &f64)| {
                    let middle = Value::Float(scaling.map_or(*middle, |it| it.original(*middle)));
                    [&[Value::Int(cluster), Value::Int(size.cast_signed())], &names[..], &[middle]]
                        .concat()
                };
                numbers.iter().zip(centre).map(row).collect_vec()
            };
            (0..).zip(kmeans.centres.iter().zip(&kmeans.sizes)).flat_map(of_cluster).collect()
        }
        Learned::Rules(rules) => {
            let item =
                |item: &u32| model.features[0].kind.value_of(&rules.items.keys[*item as usize]);
            let rows = rules.rules.iter().map(|rule| {
                let [_, of_consequent, of_both] =
                    rule.counts.map(|count| count as f64 / rules.baskets as f64);
                let figures = [of_both, rule.confidence(), rule.confidence() / of_consequent]
                    .map(Value::Float);
                [
                    &[
                        Value::Nested(rule.antecedent.iter().map(item).collect()),
                        item(&rule.consequent),
                    ],
                    &figures[..],
                ]
                .concat()
            });
            rows.collect()
        }
        Learned::Factors(factors) => {
            let of_side = |(column, side): (&crate::columns::Column, &Side)| {
                let row = |(place, key)| {
                    let factors = Value::Nested(
                        side.of(place).iter().map(|it| Value::Float((*it).into())).collect(),
                    );
                    vec![
                        Value::string(&column.name),
                        Value::string(column.kind.text_of(key)),
                        factors,
                    ]
                };
                (0..).zip(&side.keys.keys).map(row).collect_vec()
            };
            model.features.iter().zip([&factors.users, &factors.items]).flat_map(of_side).collect()
        }
    }
}

/// Its feature and its category, and its scaling unless it has a category.
type Number = ([Value; 2], Option<Scaling>);

fn numbers_of(model: &Model, encodings: &[Encoding]) -> Vec<Number> {
    let names = names_of(&model.features, encodings).into_iter();
    let names = names.map(|(feature, category)| {
        [Value::string(feature), category.map_or(Value::Null, Value::string)]
    });
    names.zip(encodings.iter().flat_map(Encoding::scalings)).collect()
}

fn of_linear(model: &Model, linear: &Linear) -> Vec<Vec<Value>> {
    let (numbers, mut rows) = (numbers_of(model, &linear.encodings), Vec::new());
    let (unit, offset) =
        if let Encoding::Number(it) = linear.label { (it.unit(), it.centre) } else { (1.0, 0.0) };
    for (score, weights) in linear.weights.chunks(linear.width()).enumerate() {
        let class = model
            .classes()
            .map(|it| model.label_kind().value_of(&it.keys[score + usize::from(it.len() == 2)]));
        let row =
            |names: &[Value], weight| [class.as_slice(), names, &[Value::Float(weight)]].concat();
        let mut intercept = offset + unit * weights[numbers.len()];
        for ((names, scaling), weight) in numbers.iter().zip(weights) {
            let weight = weight * unit / scaling.map_or(1.0, |it| it.unit());
            intercept -= scaling.map_or(0.0, |it| weight * it.centre);
            rows.push(row(names, weight));
        }
        rows.push(row(&[Value::string("(intercept)"), Value::Null], intercept));
    }
    rows
}

fn of_naive_bayes(model: &Model, bayes: &NaiveBayes) -> Vec<Vec<Value>> {
    let (numbers, mut rows) = (numbers_of(model, &bayes.encodings), Vec::new());
    for (class, key) in bayes.classes.keys.iter().enumerate() {
        let row = |names: &[Value], figures: [Option<f64>; 3]| {
            [
                &[model.label_kind().value_of(key)],
                names,
                &figures.map(|it| it.map_or(Value::Null, Value::Float)),
            ]
            .concat()
        };
        rows.push(row(
            &[Value::string("(prior)"), Value::Null],
            [Some(bayes.priors[class]), None, None],
        ));
        for ((names, scaling), estimates) in numbers.iter().zip(&bayes.estimates) {
            let (first, variance) = estimates[class];
            rows.push(row(
                names,
                match scaling {
                    Some(it) => [None, Some(it.original(first)), Some(variance.sqrt() * it.unit())],
                    None => [Some(first), None, None],
                },
            ));
        }
    }
    rows
}
