//! The tables that a statement reads and writes, through views and functions too, without running it.

use std::sync::Arc;

use nyala_catalog::{Table, TableName};
use nyala_functions::Context;
use nyala_plan::QueryPlan;
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{CreateTable, Statement, TableChange};

use super::host::{Host, wait};
use super::part::Request;
use crate::definition::table_name;
use crate::result_cache::reads_the_clock;
use crate::statement::StatementContext;
use crate::{Result, planning};

#[derive(Debug, Default)]
pub struct Footprint {
    pub reads: Vec<Place>,
    pub writes: Vec<Place>,
    /// It changes what its `writes` are, and not only their rows.
    pub redefines: bool,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    /// It can be started early.
    Early,
    /// It cannot, for this reason, but later statements can overtake it.
    InTurn(&'static str),
    /// It may change anything.
    #[default]
    Alone,
}

/// A table or a view, which need not exist.
#[derive(Clone, Debug)]
pub struct Place {
    pub name: TableName,
    /// It lies within a view, and the user may not know of it.
    pub is_hidden: bool,
    /// Each ends in a slash. Tables may share them.
    folders: Vec<String>,
}

impl Place {
    fn new(name: TableName, table: Option<&Table>) -> Self {
        let table = table.filter(|table| table.has_files());
        let mut folders = Vec::<String>::new();
        for table in table.iter() {
            for layout in
                [&table.layout].into_iter().chain(table.partitions.iter().map(|it| &it.layout))
            {
                if !folders.first().is_some_and(|root| layout.location.starts_with(root)) {
                    folders.push(format!("{}/", layout.location));
                }
            }
        }
        Self { name, is_hidden: false, folders }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let nest = |a: &String, b: &String| a.starts_with(b) || b.starts_with(a);
        self.name == other.name
            || self.folders.iter().any(|a| other.folders.iter().any(|b| nest(a, b)))
    }
}

impl Footprint {
    /// A table of its own through which it depends on an earlier statement. Two that only add or replace
    /// rows are independent, since that takes effect as they commit.
    pub fn tie_to(&self, earlier: &Self) -> Option<&Place> {
        let written = self.writes.iter().filter(|_| self.redefines || earlier.redefines);
        self.reads
            .iter()
            .chain(written)
            .find(|own| earlier.writes.iter().any(|it| it.overlaps(own)))
    }

    pub fn depends_on(&self, earlier: &Self) -> bool {
        earlier.timing == Timing::Alone || self.tie_to(earlier).is_some()
    }
}

impl Host {
    /// Whatever is wrong with the statement is left for its run to report.
    pub fn footprint(&self, request: &Request) -> Footprint {
        footprint_of(&self.unseen_context_of(request), &request.statement).unwrap_or_default()
    }

    /// What is bound in it leaves no warning and no trail.
    pub(super) fn unseen_context_of(&self, request: &Request) -> StatementContext {
        let cx = self.context_of(request);
        let mut cx =
            cx.with_functions(Context { warnings: Arc::default(), ..cx.query.functions.clone() });
        cx.access.trail = Arc::default();
        cx
    }
}

fn footprint_of(cx: &StatementContext, statement: &Statement) -> Result<Footprint> {
    let Some((targets, redefines)) = targets_of(statement) else { return Ok(Footprint::default()) };
    let mut footprint = Footprint { redefines, ..Footprint::default() };
    for path in targets {
        footprint.writes.push(wait(target(cx, path))?);
    }
    let (found, plans) = planning::bind_for_footprint(cx, statement);
    let mut plans = match plans {
        Some(Ok(plans)) => {
            footprint.timing =
                plans.iter().find_map(why_it_waits).map_or(Timing::Early, Timing::InTurn);
            plans
        }
        Some(Err(_)) => {
            footprint.timing = Timing::InTurn("it cannot be planned yet");
            Vec::new()
        }
        None => {
            return Ok(Footprint {
                timing: Timing::InTurn("it only changes files or definitions"),
                ..footprint
            });
        }
    };
    let scans = Vec::from_iter(plans.iter_mut().flat_map(QueryPlan::scans_mut));
    if scans.iter().any(|scan| !scan.table.has_files()) {
        footprint.timing = Timing::InTurn("it reads a system table or HBase");
    }
    for (name, table) in found {
        // The keys that a primary-key table has decide what is written to it.
        let is_read = !footprint.writes.iter().any(|written| written.name == name)
            || table.as_ref().is_none_or(|table| table.is_keyed())
            || scans.iter().any(|scan| scan.table.name == name);
        let is_hidden = cx.access.trail.lock().hidden_tables.contains(&name);
        footprint
            .reads
            .extend(is_read.then(|| Place { is_hidden, ..Place::new(name, table.as_deref()) }));
    }
    Ok(footprint)
}

/// With whether they are defined anew. `None` if it may change more than it names.
fn targets_of(statement: &Statement) -> Option<(Vec<&[Ident]>, bool)> {
    let is_in_usual_folder = |create: &CreateTable| create.location.is_none();
    let (path, redefines) = match statement {
        Statement::Query(_) | Statement::ComputeStats(_) => return Some((Vec::new(), false)),
        Statement::MultiInsert(all) => {
            return Some((all.iter().map(|insert| &insert.table[..]).collect(), false));
        }
        Statement::Insert(insert) => (&insert.table, false),
        Statement::Update(update) => (&update.table, false),
        Statement::Truncate { table, .. } => (table, false),
        Statement::CreateTable(create) if is_in_usual_folder(create) => (&create.name, true),
        Statement::CreateView(create) => (&create.name, true),
        Statement::DropTable { table, .. } | Statement::DropView { view: table, .. } => {
            (table, true)
        }
        Statement::AlterTable {
            table,
            change: TableChange::DropPartitions { .. } | TableChange::Columns(_),
        } => (table, true),
        _ => return None,
    };
    Some((vec![path], redefines))
}

/// One that is yet to be made has its usual folder.
async fn target(cx: &StatementContext, path: &[Ident]) -> Result<Place> {
    let name = table_name(cx, path)?;
    let mut place = Place::new(name.clone(), cx.engine.find_table(&name).await?.as_deref());
    if let Some(database) = cx.engine.catalog.database(&name.database).await? {
        place.folders.push(format!("{}/", database.table_location(&name.table)));
    }
    Ok(place)
}

fn why_it_waits(query: &QueryPlan) -> Option<&'static str> {
    let mut plans = query.shared.iter().chain([&query.root]);
    let mut declarations = query.user_functions().into_iter().map(|it| &it.declaration);
    if plans.any(|plan| plan.any(&|it| it.operator.exprs().into_iter().any(reads_the_clock))) {
        Some("it reads the clock")
    } else if declarations.any(|it| it.is_volatile) {
        Some("it calls a function whose results may vary")
    } else {
        None
    }
}
