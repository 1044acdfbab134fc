//! CREATE, PAUSE, RESUME, DROP and SHOW LOAD JOB. The coordinators' own loop acts on what they store.

use std::time::Duration;

use nyala_catalog::{KafkaSource, LoadDefinition, LoadJob, Owner, SaslLogin, TableName};
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{CreateLoadJob, LoadJobStatement, Text};
use nyala_types::{Field, Type, Value};
use tokio::task::block_in_place;

use super::{LoadRow, check_reject_columns, lease_name, loadable_table, reject_columns_sql};
use crate::definition::{self, check_name, error_at, quoted_name, stored_table, table_name};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Query, Result, planning};

const SETTINGS: [&str; 9] = [
    "brokers",
    "topic",
    "start",
    "interval.ms",
    "tls",
    "tls.ca.file",
    "sasl.mechanism",
    "sasl.user",
    "sasl.password.file",
];
const DEFAULT_INTERVAL_MILLIS: u64 = 500;
/// For the batch that is on its way.
const MAX_STOPPING_TIME: Duration = Duration::from_secs(30);

pub(crate) async fn run(
    cx: &StatementContext,
    query: &Query,
    statement: LoadJobStatement,
) -> Result<Rows> {
    let jobs = &cx.engine.load_jobs;
    if statement != LoadJobStatement::Show {
        query.begin_commit()?;
    }
    Ok(Rows::summary(match statement {
        LoadJobStatement::Show => return Ok(listing(cx.access.load_jobs().await?)),
        LoadJobStatement::Create(create) => return self::create(cx, *create).await,
        LoadJobStatement::Pause(name) => {
            stop(cx, &existing(cx, &name).await?).await?;
            "Load job has been paused."
        }
        LoadJobStatement::Resume(name) => {
            let LoadJob { id, mut definition, .. } = existing(cx, &name).await?;
            definition.table_ids = table_ids(cx, &definition.table, &definition.rejects).await?;
            jobs.resume(&id, &definition).await?;
            "Load job has been resumed."
        }
        LoadJobStatement::Drop { name, if_exists: true } if find(cx, &name).await?.is_none() => {
            "Load job does not exist."
        }
        LoadJobStatement::Drop { name, .. } => {
            let job = existing(cx, &name).await?;
            stop(cx, &job).await?;
            jobs.remove(&job.id).await?;
            "Load job has been dropped."
        }
    }))
}

async fn find(cx: &StatementContext, name: &Ident) -> Result<Option<LoadJob>> {
    Ok(cx.engine.load_jobs.all().await?.into_iter().find(|job| job.name == name.name))
}

async fn existing(cx: &StatementContext, name: &Ident) -> Result<LoadJob> {
    find(cx, name)
        .await?
        .ok_or_else(|| error_at(name.at, format!("Load job does not exist: {}", name.name)))
}

async fn stop(cx: &StatementContext, job: &LoadJob) -> Result<()> {
    cx.engine.load_jobs.pause(&job.id).await?;
    match tokio::time::timeout(MAX_STOPPING_TIME, cx.engine.state.lock(&lease_name(job))).await {
        Ok(lease) => drop(lease?),
        Err(_) => {
            cx.query.functions.warn("The job has not stopped yet, and may load one more batch")
        }
    }
    Ok(())
}

async fn create(cx: &StatementContext, create: CreateLoadJob) -> Result<Rows> {
    let CreateLoadJob { name, if_not_exists, table, settings, rejects } = create;
    check_name(&name, "load job")?;
    let taken = || match if_not_exists {
        true => Ok(Rows::summary("Load job already exists.")),
        false => Err(error_at(name.at, format!("Load job already exists: {}", name.name))),
    };
    if find(cx, &name).await?.is_some() {
        return taken();
    }
    let settings = Settings::checked(&settings, &name)?;
    let (source, interval_millis) = (settings.source()?, settings.interval_millis()?);
    let table = stored_table(cx, &table, "CREATE LOAD JOB").await?;
    loadable_table(&cx.engine, &table.name).await?;
    // It fails for a table that cannot be written.
    block_in_place(|| planning::plan_load(cx, &table))?;
    let usual = TableName { table: format!("{}_rejects", table.name.table), ..table.name.clone() };
    if rejects.is_none()
        && let Some(found) = cx.engine.catalog.table(&usual).await?
        && found.owner != table.owner
        && found.owner != Owner::user(cx.access.user())
    {
        return Err(error_at(
            name.at,
            format!(
                "{usual} is another user's table. Name the one for the rejects with REJECTS INTO"
            ),
        ));
    }
    let rejects = rejects.map_or(Ok(usual), |path| table_name(cx, &path))?;
    if rejects == table.name {
        return Err(error_at(name.at, "The rejects need a table of their own"));
    }
    let sql = format!(
        "CREATE TABLE IF NOT EXISTS {} ({}, NON UNIQUE PRIMARY KEY (job, kafka_partition, kafka_offset))",
        quoted_name(&rejects),
        reject_columns_sql()
    );
    definition::run(cx, nyala_syntax::parse(&sql)?).await?;
    let definition = LoadDefinition {
        table_ids: table_ids(cx, &table.name, &rejects).await?,
        table: table.name.clone(),
        rejects,
        source,
        interval_millis,
        owner: cx.access.user().to_owned(),
    };
    match cx.engine.load_jobs.create(&name.name, &definition).await? {
        true => Ok(Rows::summary("Load job has been created.")),
        false => taken(),
    }
}

async fn table_ids(
    cx: &StatementContext,
    table: &TableName,
    rejects: &TableName,
) -> Result<[String; 2]> {
    let (table, rejects) =
        (loadable_table(&cx.engine, table).await?, loadable_table(&cx.engine, rejects).await?);
    check_reject_columns(&rejects.table)?;
    Ok([table, rejects].map(|it| it.revision.id.0))
}

struct Settings<'a> {
    pairs: &'a [(Text, Text)],
    job: &'a Ident,
}

impl<'a> Settings<'a> {
    fn checked(pairs: &'a [(Text, Text)], job: &'a Ident) -> Result<Self> {
        match pairs.iter().find(|(key, _)| !SETTINGS.contains(&key.value.as_str())) {
            Some((key, _)) => Err(error_at(
                key.at,
                format!(
                    "Unknown setting '{}'. A load job takes {}",
                    key.value,
                    SETTINGS.join(", ")
                ),
            )),
            None => Ok(Self { pairs, job }),
        }
    }

    /// `rule` says what `parse` accepts.
    fn get<T>(
        &self,
        name: &str,
        rule: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.pairs.iter().rfind(|(key, _)| key.value == name).map(|(_, value)| value);
        let parse = |value: &Text| {
            parse(value.value.trim())
                .ok_or_else(|| error_at(value.at, format!("The setting '{name}' takes {rule}")))
        };
        value.map(parse).transpose()
    }

    fn text(&self, name: &str) -> Result<Option<String>> {
        self.get(name, "some text", |text| (!text.is_empty()).then(|| text.to_owned()))
    }

    fn required<T>(&self, name: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| {
            error_at(self.job.at, format!("The load job needs the setting '{name}'"))
        })
    }

    fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        self.get(name, &choices.join(" or "), |text| {
            choices.iter().copied().find(|it| it.eq_ignore_ascii_case(text))
        })
    }

    fn interval_millis(&self) -> Result<u64> {
        let parse =
            |text: &str| text.parse().ok().filter(|millis| (10..=3_600_000).contains(millis));
        Ok(self
            .get("interval.ms", "a number from 10 to 3600000", parse)?
            .unwrap_or(DEFAULT_INTERVAL_MILLIS))
    }

    fn source(&self) -> Result<KafkaSource> {
        let broker = |address: &str| {
            let (host, port) = address.trim().rsplit_once(':')?;
            (!host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok())
                .then(|| address.trim().to_owned())
        };
        let brokers = self.get("brokers", "HOST:PORT, or several with commas between", |list| {
            list.split(',').map(broker).collect()
        })?;
        let mechanism =
            self.choice("sasl.mechanism", &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])?;
        let (user, password_file, authority_file) =
            (self.text("sasl.user")?, self.text("sasl.password.file")?, self.text("tls.ca.file")?);
        let login = match mechanism.is_some() || user.is_some() || password_file.is_some() {
            true => Some(SaslLogin {
                mechanism: self.required("sasl.mechanism", mechanism)?.to_owned(),
                user: self.required("sasl.user", user)?,
                password_file: self.required("sasl.password.file", password_file)?,
            }),
            false => None,
        };
        Ok(KafkaSource {
            brokers: self.required("brokers", brokers)?,
            topic: self.required("topic", self.text("topic")?)?,
            starts_at_end: self.choice("start", &["earliest", "latest"])? == Some("latest"),
            uses_tls: self
                .choice("tls", &["true", "false"])?
                .map_or(authority_file.is_some(), |it| it == "true"),
            authority_file,
            login,
        })
    }
}

fn listing(jobs: Vec<LoadRow>) -> Rows {
    let row = |LoadRow {
                   name,
                   table,
                   rejects_table,
                   topic,
                   state,
                   loaded,
                   rejected,
                   lag,
                   coordinator,
                   error,
               }| {
        let texts = [&*name, &table, &topic, state].map(Value::string);
        let counts = [loaded, rejected, lag].map(|count| Value::Int(count as i64));
        [&texts[..], &counts, &[rejects_table, coordinator, error].map(Value::string)].concat()
    };
    let fields = |names: &[&str], ty: Type| {
        Vec::from_iter(names.iter().map(|name| Field::new(*name, ty.clone())))
    };
    let fields = [
        fields(&["name", "table", "topic", "state"], Type::String),
        fields(&["loaded", "rejected", "lag"], Type::BigInt),
        fields(&["rejects_table", "coordinator", "error"], Type::String),
    ];
    Rows::new(fields.concat(), &Vec::from_iter(jobs.into_iter().map(row)))
}
