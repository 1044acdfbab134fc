//! CREATE MODEL: from a query and options to a model, for each algorithm.

use itertools::Itertools;
use nyala_engine::{Creation, Error, Host, Result};
use nyala_syntax::quote_name;
use nyala_syntax::statement::CreateModel;
use nyala_types::{Field, Type, Value};

use crate::columns::{Column, Kind};
use crate::encoder::{Encoding, MAX_WIDTH, Scaling, width_of};
use crate::factors::Factors;
use crate::kmeans::KMeans;
use crate::linear::{Linear, Loss};
use crate::model::{Learned, Model};
use crate::moments::Measuring;
use crate::naive_bayes::NaiveBayes;
use crate::options::{Options, Stopping};
use crate::rules::{Rules, Thresholds};
use crate::source::{ROWS, Rows, Sample, Selection, Source, cast_of};
use crate::survey::Surveying;

/// Of a sample, which each stream of the first pass holds.
const SAMPLE_CELLS: usize = 100_000;
const ENCODED_SAMPLE_CELLS: usize = 500_000;
/// The curvature of a multinomial loss has a part for each pair.
const MAX_LINEAR_CLASSES: usize = 100;
const SAMPLE_ROWS_PER_CLUSTER: usize = 10;
const MAX_CLUSTERS: usize = 500;
/// With so many times its rows, fitting the sample first saves passes.
const SAMPLE_PAYS_FROM: u64 = 4;
const ON_THE_SAMPLE: Stopping = Stopping { max_iterations: 20, tolerance: 1e-4 };
const PASSES_TO_PREPARE: usize = 2;
const MAX_PENALTY: f64 = 1e15;

type Algorithm = fn(&Training, &mut Options) -> Result<Model>;

const ALGORITHMS: [(&str, Algorithm); 7] = [
    ("als", als),
    ("association_rules", association_rules),
    ("kmeans", kmeans),
    ("linear_regression", |training, options| linear(training, options, Loss::Squared)),
    ("linear_svm", |training, options| linear(training, options, Loss::SquaredHinge)),
    ("logistic_regression", |training, options| linear(training, options, Loss::Logistic)),
    ("naive_bayes", naive_bayes),
];

struct Training<'a> {
    source: Source<'a>,
}

/// What the first passes have found of features, and of a label after them.
struct Prepared<'a> {
    rows: Selection<'a>,
    row_count: u64,
    sample: Sample<'a>,
    encodings: Vec<Encoding>,
}

pub(crate) fn create(host: &Host, create: &CreateModel) -> Result<()> {
    let (name, algorithm) =
        (host.name_of(&host.context().database, &create.name)?, &create.algorithm.name);
    let Some((_, train)) = ALGORITHMS.iter().find(|(own, _)| own == algorithm) else {
        let known = ALGORITHMS.iter().map(|(name, _)| name).join(", ");
        return Err(Error::analysis(format!(
            "There is no algorithm '{algorithm}'. There are: {known}"
        )));
    };
    let how = Creation {
        or_replace: create.or_replace,
        if_not_exists: create.if_not_exists,
        at: create.name[0].at,
    };
    let mut is_new = host.would_store(&name, Model::blank_body(), how)?;
    if is_new {
        let (training, mut options) = (
            Training { source: Source::new(host, &create.source)?.pinned()? },
            Options::new(host, &create.options),
        );
        let mut model = train(&training, &mut options)?;
        model.facts.push(("passes".to_owned(), training.source.passes_run().to_string()));
        model.facts.append(&mut options.used);
        is_new = host.store(&name, model.into_body(algorithm)?, how)?;
    }
    let summary = if is_new { "Model has been created." } else { "Model already exists." };
    host.answer(summary_fields(), &[vec![Value::string(summary)]])
}

fn summary_fields() -> Vec<Field> {
    vec![Field::new("summary", Type::String)]
}

fn column_of(field: &Field, kind_of: fn(&Type) -> Option<Kind>, role: &str) -> Result<Column> {
    let Field { name, ty, .. } = field;
    let refusal =
        || Error::analysis(format!("Column '{name}' is of type {ty}, and cannot be {role}"));
    Ok(Column { name: name.clone(), kind: kind_of(ty).ok_or_else(refusal)? })
}

fn number_kind(ty: &Type) -> Option<Kind> {
    Kind::of_feature(ty).filter(|kind| *kind == Kind::Number)
}

/// A condition that the column has a value, and a finite one.
pub(crate) fn is_present(column: &Column) -> String {
    let name = quote_name(&column.name);
    match column.kind {
        Kind::Number => format!("abs(CAST({name} AS DOUBLE)) <= {:e}", f64::MAX),
        _ => format!("{name} IS NOT NULL"),
    }
}

fn no_rows() -> Error {
    Error::Execution(
        "The query gives no rows to learn from. Those without a label do not count".to_owned(),
    )
}

impl Training<'_> {
    /// Until here, a mistake fails the statement before it has begun.
    fn begin(&self, options: &Options, most_passes: usize) -> Result<()> {
        options.refuse_others()?;
        self.source.expect_passes(most_passes);
        self.source.host.begin(summary_fields())
    }

    fn warn(&self, text: String) {
        self.source.host.context().warn(text);
    }

    fn features(&self, label: Option<&Column>) -> Result<Vec<Column>> {
        let fields =
            self.source.fields.iter().filter(|field| label.is_none_or(|it| it.name != field.name));
        let features: Vec<_> = fields
            .map(|it| column_of(it, Kind::of_feature, "a feature: make a number or a string of it"))
            .try_collect()?;
        if features.is_empty() {
            Err(Error::analysis("The query has no column for a feature"))
        } else {
            Ok(features)
        }
    }

    fn label(&self, options: &mut Options, is_class: bool) -> Result<Column> {
        let fields = &self.source.fields;
        let name = options.column("label", fields.last().map_or("", |last| &last.name))?;
        let field = fields.iter().find(|field| field.name == name);
        let field = field.ok_or_else(|| {
            Error::analysis(format!("The query has no column '{name}' for the label"))
        })?;
        match is_class {
            true => {
                column_of(field, Kind::of_key, "a class: that is an integer, a BOOLEAN or a string")
            }
            false => column_of(field, number_kind, "predicted as a number"),
        }
    }

    fn select(&self, columns: &[Column], required: &[Column]) -> Selection<'_> {
        let condition = required.iter().map(is_present).join(" AND ");
        Selection {
            source: &self.source,
            columns: columns
                .iter()
                .map(|column| cast_of(&column.name, column.kind.given_as()))
                .collect(),
            from: if required.is_empty() {
                ROWS.to_owned()
            } else {
                format!("{ROWS} WHERE {condition}")
            },
        }
    }

    fn prepare(
        &self,
        features: &[Column],
        label: Option<&Column>,
        (seed, least_sample): (u64, usize),
    ) -> Result<Prepared<'_>> {
        let columns = features.iter().chain(label).cloned().collect_vec();
        let (rows, sample_rows) = (
            self.select(&columns, &columns[features.len()..]),
            (SAMPLE_CELLS / columns.len()).max(least_sample),
        );
        let survey = rows.read(Surveying { columns: columns.clone(), seed, sample_rows })?;
        if survey.rows == 0 {
            return Err(no_rows());
        }
        let mut encodings = columns
            .iter()
            .zip(&survey.columns)
            .map(|(column, seen)| Encoding::of(column, seen))
            .collect_vec();
        if let (Some(label), Some(Encoding::Category(classes))) = (label, encodings.last())
            && let [only] = &classes.keys[..]
        {
            return Err(Error::Execution(format!(
                "All rows are of the class '{}', so there is nothing to tell apart",
                label.kind.text_of(only)
            )));
        }
        require_width(
            width_of(&encodings[..features.len()]).max(encodings[encodings.len() - 1].width()),
        )?;

        let measuring = Measuring { encodings: encodings.clone(), classes: None };
        let (moments, mut start) = (measuring.moments(rows.read(measuring.clone())?), 0);
        for ((encoding, seen), column) in encodings.iter_mut().zip(&survey.columns).zip(&columns) {
            let (moments, range @ (low, high)) =
                (moments[start][0], seen.range.unwrap_or_default());
            start += encoding.width();
            if encoding.width() == 1 && low == high {
                self.warn(format!(
                    "Column '{}' has at most one value, and so tells nothing",
                    column.name
                ));
            }
            if let Encoding::Number(rough) = *encoding {
                let scaling = Scaling::around(rough.original(moments.mean).clamp(low, high), range);
                // A missing value will be the mean, which adds nothing to the squares.
                let deviation = (moments.variance * moments.count / survey.rows as f64).sqrt()
                    * (rough.half_reach / scaling.half_reach);
                *encoding = Encoding::Number(Scaling { deviation, ..scaling });
            }
        }
        let sampled = survey.sample(
            (ENCODED_SAMPLE_CELLS / width_of(&encodings)).min(sample_rows).max(least_sample),
        );
        let sample = columns
            .iter()
            .enumerate()
            .map(|(at, it)| it.kind.given_as().array_of(sampled.iter().map(|row| &row[at])));
        Ok(Prepared {
            rows,
            row_count: survey.rows,
            sample: Sample { host: self.source.host, columns: sample.collect() },
            encodings,
        })
    }

    fn facts(&self, row_count: u64, has_converged: Option<bool>) -> Vec<(String, String)> {
        if has_converged == Some(false) {
            self.warn("The training has not converged, and the model is the best that it found. Raise max_iterations, or look for outliers and for features that give the label away".to_owned());
        }
        [("rows".to_owned(), row_count.to_string())]
            .into_iter()
            .chain(has_converged.map(|it| ("converged".to_owned(), it.to_string())))
            .collect()
    }
}

fn require_width(width: usize) -> Result<()> {
    match width <= MAX_WIDTH {
        true => Ok(()),
        false => Err(Error::Execution(format!(
            "The model would have {width} weights, and the limit is {MAX_WIDTH}. Each category counts, \
             and in a linear model of more than two classes it counts for each class"
        ))),
    }
}

fn linear(training: &Training, options: &mut Options, loss: Loss) -> Result<Model> {
    let label = training.label(options, loss != Loss::Squared)?;
    let (features, l2) = (
        training.features(Some(&label))?,
        options.number("l2", f64::from(loss != Loss::Squared), 0.0..=MAX_PENALTY)?,
    );
    let (stopping, seed) = (options.stopping(50, 1e-6)?, options.seed()?);
    training.begin(options, PASSES_TO_PREPARE + stopping.max_iterations)?;
    let Prepared { rows, row_count, sample, mut encodings } =
        training.prepare(&features, Some(&label), (seed, 1))?;
    let of_label = encodings.remove(features.len());
    if of_label.width() > MAX_LINEAR_CLASSES {
        return Err(Error::Execution(format!(
            "A linear model has at most {MAX_LINEAR_CLASSES} classes, not {}",
            of_label.width()
        )));
    }
    let mut model = Linear::untrained(loss, encodings, of_label);
    require_width(model.weights.len() - 1)?;
    let sample_rows = sample.columns[0].len() as u64;
    if loss != Loss::Squared && row_count > SAMPLE_PAYS_FROM * sample_rows {
        // The sample may lack a class, or be separable where the whole is not.
        model.fit((&sample, sample_rows), (1.0, 1.0), ON_THE_SAMPLE)?;
    }
    let has_converged = model.fit((&rows, row_count), (l2, 0.0), stopping)?;
    Ok(Model {
        features,
        label: Some(label),
        learned: Learned::Linear(model),
        facts: training.facts(row_count, Some(has_converged)),
    })
}

fn naive_bayes(training: &Training, options: &mut Options) -> Result<Model> {
    let label = training.label(options, true)?;
    let (features, smoothing) =
        (training.features(Some(&label))?, options.number("smoothing", 1.0, 1e-10..=MAX_PENALTY)?);
    training.begin(options, PASSES_TO_PREPARE + 1)?;
    let Prepared { rows, row_count, mut encodings, .. } =
        training.prepare(&features, Some(&label), (0, 1))?;
    let Some(Encoding::Category(classes)) = encodings.pop() else {
        return Err(Error::Internal("the label has no classes".to_owned()));
    };
    let learned = Learned::NaiveBayes(NaiveBayes::train(&rows, encodings, classes, smoothing)?);
    Ok(Model { features, label: Some(label), learned, facts: training.facts(row_count, None) })
}

fn kmeans(training: &Training, options: &mut Options) -> Result<Model> {
    let (features, count) =
        (training.features(None)?, options.count("clusters", 8, 2..=MAX_CLUSTERS)?);
    let (standardizes, stopping, seed) =
        (options.flag("standardize", true)?, options.stopping(100, 1e-4)?, options.seed()?);
    training.begin(options, PASSES_TO_PREPARE + stopping.max_iterations)?;
    let Prepared { rows, row_count, sample, encodings } =
        training.prepare(&features, None, (seed, count * SAMPLE_ROWS_PER_CLUSTER))?;
    let (model, has_converged) =
        KMeans::train((&rows, &sample), encodings, (count, standardizes, seed), stopping)?;
    Ok(Model {
        features,
        label: None,
        learned: Learned::KMeans(model),
        facts: training.facts(row_count, Some(has_converged)),
    })
}

fn association_rules(training: &Training, options: &mut Options) -> Result<Model> {
    const ITEM: &str = "an item: that is an integer or a string";
    let item_kind = |ty: &Type| Kind::of_key(ty).filter(|kind| *kind != Kind::Boolean);
    let (item, from) = match &training.source.fields[..] {
        [Field { name, ty: Type::Array(ty), .. }] => {
            let (item, name) =
                (column_of(&Field::new(name, Type::clone(ty)), item_kind, ITEM)?, quote_name(name));
            (item, format!("(SELECT {name} AS items FROM {ROWS}) baskets"))
        }
        [basket, item] => {
            let (item, basket) = (column_of(item, item_kind, ITEM)?, quote_name(&basket.name));
            let (items, _) = cast_of(&item.name, item.kind.given_as());
            (
                item,
                format!(
                    "(SELECT collect_set({items}) AS items FROM {ROWS} WHERE {basket} IS NOT NULL GROUP BY given.{basket}) baskets"
                ),
            )
        }
        _ => {
            return Err(Error::analysis(
                "The query must give a basket and an item, or one ARRAY of items",
            ));
        }
    };
    let (support, confidence) = (
        options.number("min_support", 0.01, 0.0..=1.0)?,
        options.number("min_confidence", 0.5, 0.0..=1.0)?,
    );
    let max_length = options.count("max_length", 20, 2..=20)?;
    training.begin(options, max_length)?;
    let ty = match &training.source.fields[..] {
        [only] => only.ty.clone(),
        _ => Type::Array(item.kind.given_as().into()),
    };
    let baskets =
        Selection { source: &training.source, columns: vec![("items".to_owned(), ty)], from };
    let rules = Rules::train(&baskets, Thresholds { support, confidence, max_length })?;
    if rules.baskets == 0 {
        return Err(no_rows());
    }
    let mut facts = training.facts(rules.baskets, None);
    facts.push(("rules".to_owned(), rules.rules.len().to_string()));
    Ok(Model { features: vec![item], label: None, learned: Learned::Rules(rules), facts })
}

fn als(training: &Training, options: &mut Options) -> Result<Model> {
    const KEY: &str = "a user or an item: that is an integer or a string";
    let [user, item, rating] = &training.source.fields[..] else {
        return Err(Error::analysis("The query must give a user, an item and a rating"));
    };
    let columns = [
        column_of(user, Kind::of_key, KEY)?,
        column_of(item, Kind::of_key, KEY)?,
        column_of(rating, number_kind, "a rating")?,
    ];
    let (rank, l2) =
        (options.count("rank", 10, 1..=200)?, options.number("l2", 0.1, 1e-9..=MAX_PENALTY)?);
    let (iterations, seed) = (options.iterations(10)?, options.seed()?);
    training.begin(options, 1 + 2 * iterations)?;
    let factors =
        Factors::train(&training.select(&columns, &columns), (rank, l2, seed), iterations)?;
    if factors.users.keys.keys.is_empty() {
        return Err(no_rows());
    }
    let facts = [("users", &factors.users), ("items", &factors.items)]
        .map(|(name, side)| (name.to_owned(), side.keys.len().to_string()));
    let [user, item, rating] = columns;
    Ok(Model {
        features: vec![user, item],
        label: Some(rating),
        learned: Learned::Factors(factors),
        facts: facts.into(),
    })
}
