//! Answers a repeated query with the rows that it gave before.
//!
//! A query is bound, and its tables are listed, as ever. So its privileges are checked, and its key has
//! the version of every file that it would read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use nyala_exec::unshared;
use nyala_expr::{Expr, Op, evaluate_constant};
use nyala_functions::Context;
use nyala_plan::{Operator, QueryPlan};
use nyala_storage::{Cache, digest_of};
use nyala_types::Type;

use crate::planning::Planned;
use crate::statement::StatementContext;

const MAX_BYTES: usize = 256 << 20;
/// It may take one part in so many of the memory limit, and one result as much of that.
const MEMORY_SHARE: usize = 32;
const RESULT_SHARE: usize = 16;
const OVERHEAD_BYTES: usize = 1 << 10;
/// The aggregates that draw their values at random.
pub(crate) const SAMPLING: [&str; 3] = ["appx_median", "histogram", "sample"];

pub(crate) struct ResultCache {
    entries: Cache<u128, Answer>,
    max_result_bytes: usize,
    /// A copy of their size, which queries read without a lock.
    bytes: AtomicUsize,
    hits: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Answer {
    pub batches: Vec<RecordBatch>,
    pub warnings: Vec<String>,
}

/// A result that is being copied as it is sent.
pub(crate) struct Recording {
    cache: Arc<ResultCache>,
    key: u128,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

/// Of a query as it was bound. `None` if it may give other rows from the same files.
pub(crate) fn digest_of_query(cx: &StatementContext, query: &QueryPlan) -> Option<u128> {
    let quiet = Context { warnings: Arc::default(), ..cx.query.functions.clone() };
    let mut is_repeatable = !query.user_functions().iter().any(|it| it.declaration.is_volatile);
    let (mut query, mut tables) = (query.clone(), Vec::new());
    for plan in query.plans_mut() {
        plan.walk_up_mut(&mut |plan| {
            if let Operator::Scan(scan) = &plan.operator {
                is_repeatable &= scan.table.has_files() && !scan.table.has_schema_file();
                tables.push(scan.table.name.clone());
            }
            if let Operator::Aggregate { calls, .. } = &plan.operator {
                is_repeatable &= !calls.iter().any(|it| SAMPLING.contains(&&*it.function.name));
            }
            for expr in plan.operator.exprs_mut() {
                is_repeatable &= !expr.any(&|node| node.op != Op::RowId && node.op.is_volatile());
                expr.replace(&mut |node| {
                    (reads_the_session(node) && node.columns().is_empty() && !node.is_volatile())
                        .then(|| {
                            Some(Expr::literal(
                                evaluate_constant(node, &quiet).ok()?,
                                node.ty.clone(),
                            ))
                        })?
                });
                is_repeatable &= !reads_the_session(expr);
            }
        });
    }
    // Text that lacks a century or a day takes them from today.
    let today =
        evaluate_constant(&Expr::call("current_date", Vec::new(), Type::Date), &quiet).ok()?;
    is_repeatable.then(|| {
        digest_of(&(&query.root, &query.shared, &query.output, tables, today, cx.options.changes()))
    })
}

/// As `now()` and `user()` do, and every function that takes no argument is taken to.
pub(crate) fn reads_the_session(expr: &Expr) -> bool {
    expr.any(&|node| {
        node.args.is_empty() && matches!(&node.op, Op::Call(name) if !matches!(&**name, "pi" | "e"))
    })
}

/// All that read the session are taken to, but those that are known to be steady or random.
pub(crate) fn reads_the_clock(expr: &Expr) -> bool {
    let is_steady = |name: &str| name.ends_with("user") || name == "current_database";
    expr.any(&|node| {
        node.args.is_empty()
            && reads_the_session(node)
            && !node.is_volatile()
            && !matches!(&node.op, Op::Call(name) if is_steady(name))
    })
}

impl Planned {
    pub fn result_key(&self) -> Option<u128> {
        let query = self.query_digest?;
        let mut inputs = Vec::from_iter(
            self.scans.iter().map(|scan| scan.files.digest_of_rows(&scan.files.files)),
        );
        inputs.sort_unstable();
        Some(digest_of(&(query, inputs)))
    }
}

impl ResultCache {
    pub fn new(memory_limit_bytes: usize) -> Self {
        let capacity = MAX_BYTES.min(memory_limit_bytes / MEMORY_SHARE);
        Self {
            entries: Cache::new(capacity),
            max_result_bytes: capacity / RESULT_SHARE,
            bytes: AtomicUsize::new(0),
            hits: AtomicU64::new(0),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn hits(&self) -> u64 {
        self.hits.load(Relaxed)
    }

    /// Fits in so many bytes, and gives what it leaves of them.
    pub fn give_way(&self, free_bytes: usize) -> usize {
        free_bytes.checked_sub(self.bytes()).unwrap_or_else(|| {
            self.entries.clear();
            self.bytes.store(0, Relaxed);
            free_bytes
        })
    }

    pub fn get(&self, key: u128) -> Option<Arc<Answer>> {
        self.entries.get(&key).inspect(|_| _ = self.hits.fetch_add(1, Relaxed))
    }

    /// To be called before the query runs.
    pub async fn record(self: &Arc<Self>, key: u128, planned: &Planned) -> Recording {
        for scan in &planned.scans {
            scan.files.settle().await;
        }
        Recording { cache: Arc::clone(self), key, batches: Vec::new(), bytes: OVERHEAD_BYTES }
    }
}

impl Recording {
    /// `None` once the result is too large.
    pub fn with(mut self, batch: &RecordBatch) -> Option<Self> {
        // A slice would keep a whole segment of the column cache alive.
        let all = UInt32Array::from_iter_values(0..batch.num_rows() as u32);
        let copied = |column: &ArrayRef| unshared(&take(column, &all, None).ok()?).ok();
        let columns = batch.columns().iter().map(copied).collect::<Option<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let copy = RecordBatch::try_new_with_options(batch.schema(), columns, &options).ok()?;
        self.bytes += copy.get_array_memory_size();
        self.batches.push(copy);
        (self.bytes <= self.cache.max_result_bytes).then_some(self)
    }

    pub fn finish(self, warnings: Vec<String>) {
        let Self { cache, key, batches, bytes } = self;
        let bytes = bytes + warnings.iter().map(String::len).sum::<usize>();
        cache.entries.insert(key, Arc::new(Answer { batches, warnings }), bytes);
        cache.bytes.store(cache.entries.bytes(), Relaxed);
    }
}
