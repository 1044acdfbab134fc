//! The privileges that each statement needs, beside those on the tables that its queries read.
//!
//! They are checked by name, so a refusal does not tell whether the object exists.

use nyala_access::Object;
use nyala_access::Privilege::{All, Alter, Create, Drop, Execute, Insert, Refresh, Select};
use nyala_catalog::{HANDLER_PROPERTY, Layout, Table, TableName};
use nyala_storage::{ARCHIVE_LOCATION, normalize_location};
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{
    CallableKind, ColumnSource, CommentSubject, CreateTable, DatabaseChange, FunctionStatement,
    LoadJobStatement, ModelStatement, PropertyChange, RoutineStatement, Setting, Show, Statement,
    TableChange, Text, ViewChange, ViewStatement,
};

use super::{LENT_TABLES, Need, object_of};
use crate::definition::{check_name, find_table, table_name, url_of};
use crate::functions::statements::name_of;
use crate::functions::{has_grants, object_of_callable};
use crate::monitor::system_tables;
use crate::statement::StatementContext;
use crate::{Error, Result, views};

/// The properties that make nyala read or write somewhere. Spark keeps a table's folder in `path`.
const LOCATION_PROPERTIES: [&str; 3] = ["avro.schema.url", ARCHIVE_LOCATION, "path"];

pub(crate) async fn authorize(cx: &StatementContext, statement: &Statement) -> Result<()> {
    let check = Check(cx);
    let statement = match statement {
        Statement::Explain(explained) => explained,
        other => other,
    };
    match statement {
        // The last two depend on whose grants or query they are about, and check for themselves.
        Statement::Query(_)
        | Statement::Explain(_)
        | Statement::Set(_)
        | Statement::Access(_)
        | Statement::Kill(_) => Ok(()),
        Statement::Insert(insert) => {
            check.table(if insert.is_upsert { All } else { Insert }, &insert.table).await
        }
        Statement::Update(update) => check.table(All, &update.table).await,
        Statement::Optimize(table) => check.table(All, table).await,
        // It lists only the jobs of the tables that the user may see.
        Statement::LoadJob(LoadJobStatement::Show) => Ok(()),
        // A job makes the server connect to other hosts, and read files of its own.
        Statement::LoadJob(_) => cx.access.require(All, Object::SERVER).await,
        Statement::Function(statement) => check.function(statement).await,
        Statement::Routine(RoutineStatement::Create { routine, or_replace }) => {
            check.callable_creation(&routine.name, *or_replace).await
        }
        Statement::Model(ModelStatement::Create(create)) => {
            check.callable_creation(&create.name, create.or_replace).await
        }
        // EXECUTE is checked as each is looked up, and their statements are checked as they run.
        Statement::Routine(_) | Statement::Model(_) => Ok(()),
        Statement::MaterializedView(statement) => match statement {
            ViewStatement::Create(create) => check.creation(&create.name).await.map(drop),
            ViewStatement::Refresh(view) => check.table(Refresh, view).await,
            ViewStatement::Drop { view, if_exists } => {
                check.table_if_exists(Drop.into(), view, *if_exists).await
            }
            ViewStatement::Show { database } => {
                check.show(&Show::Views { database: database.clone(), pattern: None }).await
            }
        },
        Statement::MultiInsert(inserts) => {
            for insert in inserts {
                check.table(Insert, &insert.table).await?;
            }
            Ok(())
        }
        Statement::Use(database) => cx.access.require_database(&database.name).await,
        Statement::ComputeStats(request) => {
            check.table(Alter, &request.table).await?;
            check.table(Select, &request.table).await
        }
        Statement::CreateDatabase(create) => {
            // Its tables would hide the system tables, or answer the queries of others.
            let is_system =
                [system_tables::DATABASE, views::DATABASE].contains(&&*create.name.name);
            cx.access.require(if is_system { All } else { Create }, Object::SERVER).await?;
            check
                .locations(
                    [&create.location, &create.managed_location].into_iter().flatten().collect(),
                )
                .await
        }
        Statement::DropDatabase { name, if_exists, .. } => {
            let is_missing = *if_exists && cx.engine.catalog.database(&name.name).await?.is_none();
            check.database(if is_missing { Need::Any } else { Drop.into() }, name).await
        }
        Statement::CreateTable(create) => check.create_table(create).await,
        Statement::CreateView(create) => check.creation(&create.name).await.map(drop),
        Statement::DropTable { table, if_exists, .. }
        | Statement::DropView { view: table, if_exists } => {
            check.table_if_exists(Drop.into(), table, *if_exists).await
        }
        Statement::Truncate { table, if_exists } => {
            check.table_if_exists(Insert.into(), table, *if_exists).await
        }
        Statement::AlterTable { table, change: TableChange::Rename(new) }
        | Statement::AlterView { view: table, change: ViewChange::Rename(new) } => {
            check.table(All, table).await?;
            check.new_folder(&check.creation(new).await?).await
        }
        Statement::AlterTable { table, change: TableChange::SetOwner(_) }
        | Statement::AlterView { view: table, change: ViewChange::SetOwner(_) } => {
            check.table(Need::Grant(All), table).await
        }
        Statement::AlterTable { table, change } => {
            check.table(Alter, table).await?;
            if find_table(cx, table).await?.is_some_and(|table| table.is_hbase()) {
                cx.access.require(All, Object::SERVER).await?;
            }
            check.places_in(change).await
        }
        Statement::AlterDatabase { name, change: DatabaseChange::SetOwner(_) } => {
            check.database(Need::Grant(All), name).await
        }
        Statement::AlterDatabase { name, .. }
        | Statement::CommentOn { subject: CommentSubject::Database(name), .. } => {
            check.database(Alter, name).await
        }
        Statement::AlterView { view, change: ViewChange::Properties(change) } => {
            check.table(Alter, view).await?;
            let keys = match change {
                PropertyChange::Set(pairs) => pairs.iter().map(|(key, _)| key).collect(),
                PropertyChange::Unset { keys, .. } => Vec::from_iter(keys),
            };
            match keys.iter().any(|key| key.value.eq_ignore_ascii_case(LENT_TABLES)) {
                true => cx.access.require(All, Object::SERVER).await,
                false => Ok(()),
            }
        }
        Statement::AlterView { view: table, .. }
        | Statement::DropStats { table, .. }
        | Statement::CommentOn {
            subject:
                CommentSubject::Table(table)
                | CommentSubject::View(table)
                | CommentSubject::Column { table, .. },
            ..
        } => check.table(Alter, table).await,
        Statement::Load(load) => {
            check.table(Insert, &load.table).await?;
            check.locations(vec![&load.source]).await
        }
        Statement::Refresh { table, .. } | Statement::InvalidateMetadata(Some(table)) => {
            check.table(Refresh, table).await
        }
        Statement::RefreshFunctions(database) => check.database(Refresh, database).await,
        Statement::InvalidateMetadata(None) => cx.access.require(Refresh, Object::SERVER).await,
        Statement::Show(show) => check.show(show).await,
        Statement::DescribeDatabase { name, .. } => check.database(Need::Metadata, name).await,
        Statement::Describe { path, detailed } => check.describe(path, *detailed).await,
    }
}

struct Check<'a>(&'a StatementContext);

impl Check<'_> {
    async fn database(&self, need: impl Into<Need>, name: &Ident) -> Result<()> {
        self.0.access.require(need, Object::named(&[&name.name])).await
    }

    async fn table(&self, need: impl Into<Need>, path: &[Ident]) -> Result<()> {
        self.0.access.require(need, object_of(&table_name(self.0, path)?)).await
    }

    async fn function(&self, statement: &FunctionStatement) -> Result<()> {
        let (cx, access) = (self.0, &self.0.access);
        let (FunctionStatement::Drop { kind, name: path, .. }
        | FunctionStatement::ShowCreate(kind, path)) = statement
        else {
            // Its code runs as the server, within other users' queries.
            return access.require(All, Object::SERVER).await;
        };
        let name = name_of(cx, path)?;
        let (database, found) =
            (Object::named(&[&name.database]), cx.engine.functions.overloads(&name).await?);
        let is_granted = found.first().map_or(*kind != CallableKind::Function, has_grants);
        match statement {
            FunctionStatement::Drop { .. }
                if found.is_empty() && access.allows(Create.into(), &database).await? =>
            {
                Ok(())
            }
            FunctionStatement::Drop { .. } if is_granted => {
                access.require(Drop, object_of_callable(&name)).await
            }
            FunctionStatement::Drop { .. } => access.require(All, Object::SERVER).await,
            _ if is_granted => access.require(Execute, object_of_callable(&name)).await,
            // Its definition says where its code lies, and may hold a key.
            _ => access.require(Need::Metadata, database).await,
        }
    }

    async fn callable_creation(&self, path: &[Ident], or_replace: bool) -> Result<()> {
        let name = name_of(self.0, path)?;
        self.0.access.require(Create, Object::named(&[&name.database])).await?;
        match or_replace && !self.0.engine.functions.overloads(&name).await?.is_empty() {
            true => self.0.access.require(Alter, object_of_callable(&name)).await,
            false => Ok(()),
        }
    }

    /// Scripts drop a table before they create it, as whoever may create it.
    async fn table_if_exists(&self, need: Need, path: &[Ident], if_exists: bool) -> Result<()> {
        let database = Object::named(&[&table_name(self.0, path)?.database]);
        let is_missing = if_exists
            && self.0.access.allows(Create.into(), &database).await?
            && find_table(self.0, path).await?.is_none();
        if is_missing { Ok(()) } else { self.table(need, path).await }
    }

    async fn creation(&self, path: &[Ident]) -> Result<TableName> {
        let name = table_name(self.0, path)?;
        self.0.access.trail.lock().tables.insert(name.clone());
        self.0.access.require(Create, Object::named(&[&name.database])).await?;
        check_name(&path[path.len() - 1], "table/view").map(|()| name)
    }

    /// Files that lie in a new table's usual folder would become its rows, whoever left them there.
    async fn new_folder(&self, name: &TableName) -> Result<()> {
        let StatementContext { access, engine, .. } = self.0;
        if access.sees_everyone() || engine.catalog.table(name).await?.is_some() {
            return Ok(());
        }
        let Some(database) = engine.catalog.database(&name.database).await? else { return Ok(()) };
        let layout = Layout { location: database.table_location(&name.table), ..Layout::default() };
        let table = Table { name: name.clone(), layout, ..Table::default() };
        match engine.storage.has_files(&table).await? {
            true => access.require(All, Object::Uri(table.layout.location)).await,
            false => Ok(()),
        }
    }

    async fn create_table(&self, create: &CreateTable) -> Result<()> {
        let name = self.creation(&create.name).await?;
        match &create.location {
            Some(location) => self.locations(vec![location]).await?,
            None => self.new_folder(&name).await?,
        }
        for (parent, _) in create.constraints.iter().filter_map(|key| key.references.as_ref()) {
            self.table(Need::Metadata, parent).await?;
        }
        match &create.source {
            ColumnSource::List(_) | ColumnSource::Query { .. } => {}
            ColumnSource::LikeParquet(file) | ColumnSource::LikeOrc(file) => {
                self.locations(vec![file]).await?
            }
            ColumnSource::LikeTable(path) => {
                self.table(Need::Metadata, path).await?;
                if let Some(model) = find_table(self.0, path).await?.filter(|it| !it.is_hbase()) {
                    for (key, value) in
                        model.properties.iter().chain(&model.layout.serde_properties)
                    {
                        self.property(key, value).await?;
                    }
                }
            }
        }
        self.properties(&create.properties).await?;
        self.properties(&create.serde_properties).await
    }

    async fn places_in(&self, change: &TableChange) -> Result<()> {
        match change {
            TableChange::AddPartitions { partitions, .. } => {
                self.locations(partitions.iter().filter_map(|it| it.location.as_ref()).collect())
                    .await
            }
            TableChange::Set { setting: Setting::Location(location), .. } => {
                self.locations(vec![location]).await
            }
            TableChange::Set {
                setting:
                    Setting::Serde { properties, .. }
                    | Setting::SerdeProperties(PropertyChange::Set(properties))
                    | Setting::Properties(PropertyChange::Set(properties)),
                ..
            } => self.properties(properties).await,
            _ => Ok(()),
        }
    }

    async fn locations(&self, locations: Vec<&Text>) -> Result<()> {
        for location in locations {
            self.0.access.require(All, Object::Uri(url_of(self.0, location)?)).await?;
        }
        Ok(())
    }

    async fn properties(&self, pairs: &[(Text, Text)]) -> Result<()> {
        for (key, value) in pairs {
            self.property(&key.value, &value.value).await?;
        }
        Ok(())
    }

    async fn property(&self, key: &str, value: &str) -> Result<()> {
        // The server can read every table in HBase.
        if key.eq_ignore_ascii_case(HANDLER_PROPERTY) || key.to_lowercase().starts_with("hbase.") {
            return self.0.access.require(All, Object::SERVER).await;
        }
        if !LOCATION_PROPERTIES.iter().any(|it| it.eq_ignore_ascii_case(key)) || value == "none" {
            return Ok(());
        }
        // What a bare path means depends on who reads it.
        let url = normalize_location(value).ok().filter(|url| url == value.trim_end_matches('/'));
        match url {
            Some(url) => self.0.access.require(All, Object::Uri(url)).await,
            None if self.0.access.sees_everyone() => Ok(()),
            None => Err(Error::Authorization(format!(
                "User '{}' may set {key} only to a whole URL, such as file:///data/t",
                self.0.access.user()
            ))),
        }
    }

    async fn show(&self, show: &Show) -> Result<()> {
        match show {
            Show::Databases { .. } => Ok(()),
            Show::Tables { database, .. }
            | Show::Views { database, .. }
            | Show::Functions { database, .. } => {
                let current = &self.0.query.functions.database;
                self.0
                    .access
                    .require_database(database.as_ref().map_or(current, |it| &it.name))
                    .await
            }
            Show::Partitions { table, .. }
            | Show::Files { table, .. }
            | Show::Ranges(table)
            | Show::TableStats(table)
            | Show::ColumnStats(table)
            | Show::Create { table, .. } => match find_table(self.0, table).await? {
                Some(found) if system_tables::is_public(&found) => Ok(()),
                _ => self.table(Need::Metadata, table).await,
            },
        }
    }

    /// With SELECT on some columns, a plain DESCRIBE gives those.
    async fn describe(&self, path: &[Ident], detailed: bool) -> Result<()> {
        for name in [2, 1].into_iter().filter_map(|length| path.get(..length)) {
            let Some(table) = find_table(self.0, name).await? else { continue };
            let hidden = self.0.access.hidden_columns(&table).await?;
            let is_partly_visible =
                !detailed && !hidden.is_empty() && hidden.len() < table.declared_columns().len();
            return match is_partly_visible || system_tables::is_public(&table) {
                true => Ok(()),
                false if hidden.is_empty() && !detailed => self.table(Need::Any, name).await,
                false => self.table(Need::Metadata, name).await,
            };
        }
        // Tools describe a table to learn whether they have yet to create it.
        self.table_if_exists(Need::Metadata, &path[..path.len().min(2)], true).await
    }
}
