//! The parts of a materialized view at one moment: one for each partition of the table that divides
//! it, or else one for all.

use std::sync::Arc;

use itertools::Itertools;
use nyala_catalog::Table;
use nyala_expr::{Expr, Op, evaluate_constant};
use nyala_optimizer::Materialization;
use nyala_plan::Scan;
use nyala_storage::{DataFile, Snapshot, digest_of};
use nyala_types::{Type, Value};

use super::store::{self, Store};
use crate::Result;
use crate::planning::partitions_read_by;
use crate::statement::StatementContext;

const TIME_PARSERS: [&str; 4] =
    ["to_timestamp", "unix_timestamp", "cast_as_timestamp_format", "cast_as_date_format"];

pub(super) struct Part {
    /// The key of its partition in the store.
    pub name: Value,
    /// Of the dividing table.
    files: Vec<DataFile>,
}

pub(super) struct Parts {
    pub all: Vec<Part>,
    /// The tables that every part is computed from, each with all its files.
    pub shared: Vec<Arc<Snapshot>>,
    pub divided: Option<Arc<Snapshot>>,
}

/// Text that lacks a century, or some digits of its year, takes them from the clock.
fn clock_of(cx: &StatementContext, definition: &Materialization) -> Result<Option<Value>> {
    let parses = |has_format: &dyn Fn(&Expr) -> bool| {
        let is_such = |node: &Expr| match (&node.op, &node.args[..]) {
            (Op::Call(name), [_, format]) => TIME_PARSERS.contains(&&**name) && has_format(format),
            _ => false,
        };
        definition.exprs().any(|expr| expr.any(&is_such))
    };
    let lacks_century = |format: &Expr| {
        let text = format.as_literal().and_then(Value::as_bytes).unwrap_or_default();
        !text.windows(4).any(|letters| letters.eq_ignore_ascii_case(b"yyyy"))
    };
    let today = Expr::call("current_date", Vec::new(), Type::Date);
    let clock = match (parses(&lacks_century), parses(&|_| true)) {
        (true, _) => today,
        (_, true) => Expr::call("year", vec![today], Type::Int),
        _ => return Ok(None),
    };
    Ok(Some(evaluate_constant(&clock, &cx.query.functions)?))
}

impl Parts {
    /// Those that some `scans` of the dividing table read. That table is listed whole if `lists_all`,
    /// and no table that is `listed` is listed again.
    pub async fn list(
        cx: &StatementContext,
        (store, definition): (&Store, &Materialization),
        (scans, lists_all): (&[Scan], bool),
        listed: &[Arc<Snapshot>],
    ) -> Result<Self> {
        let divider = definition.divided_by().map(|scan| &scan.table.name);
        let read_by_scans = |table: &Table| -> Result<Vec<usize>> {
            let each: Vec<_> =
                scans.iter().map(|scan| partitions_read_by(cx, table, scan)).try_collect()?;
            Ok(each.into_iter().kmerge().dedup().collect())
        };
        let (mut shared, mut divided) = (Vec::new(), None);
        for name in definition.tables().map(|table| &table.name).unique().collect_vec() {
            let is_divider = Some(name) == divider;
            // An error comes up again below.
            let keep = |table: &Table| match is_divider && !lists_all {
                true => read_by_scans(table).unwrap_or_default(),
                false => (0..table.partitions.len()).collect(),
            };
            let files = match listed.iter().find(|files| files.table.name == *name) {
                Some(files) => Arc::clone(files),
                None => cx.engine.storage.snapshot(name, &keep).await?,
            };
            if is_divider { divided = Some(files) } else { shared.push(files) }
        }
        let of_shared =
            Vec::from_iter(shared.iter().map(|files| files.digest_of_rows(&files.files)));
        let clock = clock_of(cx, definition)?;
        let common = digest_of(&(definition.description(), &store.options, of_shared, clock));
        let part = |digest: u128, files| Part {
            name: Value::string(format!("p{:032x}", digest_of(&(common, digest)))),
            files,
        };
        let all = match &divided {
            None => vec![part(0, Vec::new())],
            Some(table) => {
                let read = table.narrowed(&read_by_scans(&table.table)?);
                let by_partition = read.files.chunk_by(|a, b| a.partition == b.partition);
                by_partition
                    .map(|files| part(table.digest_of_rows(files), files.to_vec()))
                    .collect()
            }
        };
        Ok(Self { all, shared, divided })
    }

    /// All that the view has.
    pub async fn of(
        cx: &StatementContext,
        store: &Store,
        definition: &Materialization,
    ) -> Result<Self> {
        let scans = Vec::from_iter(definition.divided_by().cloned());
        Self::list(cx, (store, definition), (&scans, false), &[]).await
    }

    /// Those that a listing of the store lacks.
    pub fn missing_from(&self, stored: &Snapshot) -> Vec<&Part> {
        let whole = store::whole_parts(stored);
        self.all.iter().filter(|part| !whole.contains(&part.name)).collect()
    }

    /// What one of them is computed from.
    pub fn files_of(&self, part: &Part) -> Vec<Arc<Snapshot>> {
        let own = self.divided.iter().map(|table| table.with_files(part.files.clone()));
        own.chain(self.shared.iter().cloned()).collect()
    }
}
