//! A predicate or runtime filter of a scan, with what has been measured of it.

use std::sync::{Arc, Weak};
use std::time::Instant;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use nyala_exec::{RuntimeFilter, RuntimeFilterId, RuntimeFilters};
use nyala_expr::{Evaluator, Expr, Op, schema_of};
use nyala_functions::{Comparison, Context, test_each};
use nyala_types::Value;

use super::ScanSpec;
use super::code_test::CodeTest;
use super::indexes::Patience;
use super::pruning::{Outcomes, Pruner};
use crate::column_cache::{Interval, Segment};
use crate::formats::{Decoded, Window};

/// A runtime filter that passes more than this share of its rows costs more than it saves the join.
const USELESS_PASS_RATE: f64 = 0.9;
const ROWS_TO_JUDGE: usize = 4096;
/// It is then tried again, since sorted data may yet bring rows that it rejects.
const IDLE_WINDOWS: usize = 24;
/// With fewer rows than this for each of a segment's codes, the rows are tested rather than the codes.
const MIN_ROWS_PER_CODE: usize = 8;

#[derive(Clone)]
pub(super) struct Filter {
    /// The predicate, or the runtime filter's key.
    pub expr: Arc<Expr>,
    evaluator: Arc<Evaluator>,
    schema: SchemaRef,
    runtime: Option<Runtime>,
    verdicts: Option<Verdicts>,
    /// Those that hold exactly the values that pass, if it tests one column and they are known.
    intervals: Option<Arc<[Interval]>>,
    /// For the segment that it met last.
    code_test: Option<(Weak<Segment>, Option<CodeTest>)>,
    pub slots: Vec<usize>,
    /// It must not see rows that earlier filters have rejected, since it could fail on them.
    pub keeps_its_place: bool,
    /// Not values of a dictionary or of statistics: its results vary, or a user's code could hang on one.
    takes_only_rows: bool,
    /// Every row of the current range is known to pass.
    is_settled: bool,
    /// Both as measured on whole windows, whatever other filters make of them.
    pub nanos_per_row: f64,
    pass_rate: Option<f64>,
    /// What getting one value of its columns took, as they were last read.
    pub decode_nanos: f64,
    pub bloom_patience: Patience,
    pub page_patience: Patience,
}

#[derive(Clone)]
struct Runtime {
    id: RuntimeFilterId,
    /// `None` until the join has published it.
    filter: Option<Arc<RuntimeFilter>>,
    rows_seen: usize,
    rows_passed: usize,
    idle_windows: usize,
}

/// Whether each value of a dictionary passes.
#[derive(Clone)]
struct Verdicts {
    dictionary: ArrayRef,
    /// `None` if some value makes the filter fail: perhaps no row that reaches it has that value.
    passes: Option<Vec<bool>>,
    /// The answer for all values, if they have the same.
    unanimous: Option<bool>,
    null_passes: bool,
}

impl Filter {
    /// Those that keep their place come last.
    pub fn compile_all(spec: &ScanSpec, context: &Context) -> Result<Vec<Self>> {
        let conjuncts = spec.predicates.iter().cloned().flat_map(Expr::into_conjuncts);
        let (free, ordered): (Vec<_>, Vec<_>) = conjuncts.partition(|term| !keeps_its_place(term));
        // Terms on one column make one filter, and so one look-up for each dictionary key.
        let mut groups: Vec<(Vec<_>, Vec<Expr>)> = Vec::new();
        for term in free {
            let columns = term.columns();
            match groups.iter_mut().find(|(other, _)| *other == columns) {
                Some((_, terms)) => terms.push(term),
                None => groups.push((columns, vec![term])),
            }
        }
        let predicates = groups.into_iter().map(|(_, terms)| Expr::and(terms)).chain(ordered);
        let keys = spec.runtime_filters.iter().map(|(id, key)| (key.clone(), Some(*id)));
        let mut filters = (predicates.map(|predicate| (predicate, None)).chain(keys))
            .map(|(expr, id)| Self::compile(expr, id, spec, context))
            .collect::<Result<Vec<_>>>()?;
        filters.sort_by_key(|filter| filter.keeps_its_place);
        Ok(filters)
    }

    fn compile(
        expr: Expr,
        id: Option<RuntimeFilterId>,
        spec: &ScanSpec,
        context: &Context,
    ) -> Result<Self> {
        let layout = expr.columns();
        let slots = spec.slots_of(&layout)?;
        Ok(Self {
            evaluator: Arc::new(Evaluator::new(&expr, &layout, context)?),
            schema: schema_of(&spec.columns_at(&slots)),
            runtime: id.map(|id| Runtime {
                id,
                filter: None,
                rows_seen: 0,
                rows_passed: 0,
                idle_windows: 0,
            }),
            verdicts: None,
            intervals: Interval::all_of(&expr)
                .filter(|_| id.is_none() && slots.len() == 1)
                .map(Arc::from),
            code_test: None,
            slots,
            keeps_its_place: keeps_its_place(&expr),
            takes_only_rows: expr.is_volatile() || expr.any(&|node| matches!(node.op, Op::User(_))),
            is_settled: false,
            nanos_per_row: 1.0,
            pass_rate: None,
            decode_nanos: 1.0,
            bloom_patience: Patience::default(),
            page_patience: Patience::default(),
            expr: Arc::new(expr),
        })
    }

    pub fn is_runtime(&self) -> bool {
        self.runtime.is_some()
    }

    /// Takes up a runtime filter that has been published since the last call.
    pub fn refresh(&mut self, published: &RuntimeFilters) {
        if let Some(runtime @ Runtime { filter: None, .. }) = &mut self.runtime {
            runtime.filter = published.get(runtime.id);
            let is_ordered = self.expr.as_column().is_some() && !self.expr.ty.is_floating_point();
            let listed = runtime.filter.as_ref().and_then(|it| it.listed()).filter(|_| is_ordered);
            self.intervals = listed
                .map(|all| all.iter().filter(|it| !it.is_null()).map(Interval::point).collect());
        }
    }

    pub fn intervals(&self) -> Option<Arc<[Interval]>> {
        self.intervals.clone()
    }

    /// For a segment of its one column. `None` if its values must be tested.
    pub fn code_test(&mut self, segment: &Arc<Segment>) -> Option<&CodeTest> {
        if self.code_test.as_ref().is_none_or(|(known, _)| known.as_ptr() != Arc::as_ptr(segment)) {
            let of_runs = || CodeTest::of_runs(segment.codes_within(self.intervals.as_ref()?)?);
            let of_verdicts = || {
                let coded = segment.coded().filter(|_| !self.keeps_its_place)?;
                let span = coded.span(segment.rows.div_ceil(MIN_ROWS_PER_CODE))?;
                let verdicts = self.test(vec![coded.all_values(true)], span + 1).ok()?;
                Some(CodeTest::of_verdicts(coded, &verdicts))
            };
            self.code_test = Some((Arc::downgrade(segment), of_runs().or_else(of_verdicts)));
        }
        self.code_test.as_ref()?.1.as_ref()
    }

    /// Which of the window's rows pass. `None` if it has no test for the segment's codes.
    pub fn apply_to_codes(
        &mut self,
        segment: &Arc<Segment>,
        window: Window,
        is_trial: bool,
    ) -> Option<BooleanBuffer> {
        let test = self.code_test(segment)?;
        let started = is_trial.then(Instant::now);
        let passed = test.apply(segment.coded()?, window);
        started.inspect(|started| self.measure(*started, &passed));
        Some(passed)
    }

    fn measure(&mut self, started: Instant, passed: &BooleanBuffer) {
        let nanos = started.elapsed().as_nanos() as f64 / passed.len() as f64;
        let rate = passed.count_set_bits() as f64 / passed.len() as f64;
        // A thread that lost its core for a while must not make a filter look slow.
        let ceiling = self.pass_rate.map_or(f64::MAX, |_| self.nanos_per_row * 1.5);
        self.nanos_per_row = nanos.min(ceiling).max(0.02);
        self.pass_rate = Some(self.pass_rate.map_or(rate, |old| (old + rate) / 2.0));
    }

    /// Whether no row can pass, given the slots whose values are the same throughout a file.
    pub fn rejects_file(&self, constants: &[Option<ArrayRef>]) -> bool {
        match &self.runtime {
            Some(Runtime { filter: None, .. }) => false,
            Some(Runtime { filter: Some(filter), .. }) if filter.is_empty() => true,
            _ => {
                let values: Option<_> =
                    self.slots.iter().map(|&slot| constants[slot].clone()).collect();
                let passed =
                    values.filter(|_| !self.takes_only_rows).map(|values| self.test(values, 1));
                matches!(passed, Some(Ok(passed)) if !passed.value(0))
            }
        }
    }

    /// Prepares for a new range, and tells whether any of its rows could pass.
    pub fn enter_range(&mut self, pruner: &Pruner) -> bool {
        self.verdicts = None;
        if self.is_runtime() {
            return self.could_pass(pruner);
        }
        let outcomes = pruner.outcomes(&self.expr);
        self.is_settled = outcomes == Outcomes::TRUE;
        outcomes.true_
    }

    /// Whether any row within the pruner's extents could pass.
    pub fn could_pass(&self, pruner: &Pruner) -> bool {
        match &self.runtime {
            None => pruner.outcomes(&self.expr).true_,
            Some(Runtime { filter: Some(filter), .. }) => {
                let keys = pruner.extent(&self.expr);
                let bounds = keys.bounds.filter(|(min, max)| !min.is_null() && !max.is_null());
                keys.has_values && bounds.is_none_or(|(min, max)| filter.overlaps(&min, &max))
            }
            Some(_) => true,
        }
    }

    /// Whether it tests one column, and could reject rows of the current range.
    pub fn could_use_index(&self) -> bool {
        let is_ready = self.runtime.as_ref().is_none_or(|runtime| runtime.filter.is_some());
        self.slots.len() == 1 && is_ready && !self.is_settled
    }

    /// The values of which its column must have one, if they are known.
    pub fn wanted_values(&self) -> Option<Vec<Value>> {
        if let Some(runtime) = &self.runtime {
            self.expr.as_column()?;
            return runtime.filter.as_ref()?.listed().map(Vec::from);
        }
        let listed = |term: &Expr| {
            let (Op::In | Op::Compare(Comparison::Equal), [column, list @ ..]) =
                (&term.op, &term.args[..])
            else {
                return None;
            };
            column.as_column()?;
            list.iter()
                .map(|item| item.as_literal().filter(|_| item.ty == column.ty).cloned())
                .collect()
        };
        match self.expr.op {
            Op::And => self.expr.args.iter().find_map(listed),
            _ => listed(&self.expr),
        }
    }

    /// Whether to apply the filter to the next window.
    pub fn enter_window(&mut self) -> bool {
        let Some(runtime) = &mut self.runtime else { return !self.is_settled };
        runtime.idle_windows = runtime.idle_windows.saturating_sub(1);
        runtime.filter.is_some() && runtime.idle_windows == 0
    }

    /// Which of `rows` rows pass. `inputs` are by slot, and about `rows_to_come` more will follow
    /// from the same dictionaries. A trial is on a whole window, and is measured.
    pub fn apply(
        &mut self,
        inputs: &mut [Option<Decoded>],
        rows: usize,
        rows_to_come: usize,
        is_trial: bool,
    ) -> Result<BooleanBuffer> {
        let keyed = match self.slots[..] {
            [slot] if !self.takes_only_rows => inputs[slot].as_ref(),
            _ => None,
        };
        let mut keys = None;
        if let Some(Decoded::Keyed { dictionary, keys: rows_keys }) = keyed {
            self.judge(dictionary, rows + rows_to_come);
            keys = Some(rows_keys);
        }
        let started = Instant::now();
        let passed = match keys.and_then(|keys| self.verdicts.as_ref()?.look_up(keys)) {
            Some(passed) => passed,
            None => {
                let mut arrays = Vec::with_capacity(self.slots.len());
                for &slot in &self.slots {
                    arrays.extend(inputs[slot].as_mut().map(Decoded::array).transpose()?);
                }
                match self.test(arrays, rows) {
                    // The join will meet the fault, unless the row is dropped on the way.
                    Err(_) if self.is_runtime() => BooleanBuffer::new_set(rows),
                    passed => passed?,
                }
            }
        };
        if is_trial {
            self.measure(started, &passed);
        }
        Ok(passed)
    }

    /// Notes how many of the rows that other filters had left were passed by this one.
    pub fn record(&mut self, rows_seen: usize, rows_passed: usize) {
        let Some(runtime) = &mut self.runtime else { return };
        runtime.rows_seen += rows_seen;
        runtime.rows_passed += rows_passed;
        if runtime.rows_seen >= ROWS_TO_JUDGE {
            if runtime.rows_passed as f64 > runtime.rows_seen as f64 * USELESS_PASS_RATE {
                runtime.idle_windows = IDLE_WINDOWS;
            }
            (runtime.rows_seen, runtime.rows_passed) = (0, 0);
        }
    }

    /// The time spent for each row rejected.
    pub fn rank(&self) -> f64 {
        let nanos = self.nanos_per_row + self.decode_nanos * self.slots.len() as f64;
        nanos / (1.0 - self.pass_rate.unwrap_or(0.9)).max(1e-3)
    }

    /// Tests each value of the dictionary, if that is less work than testing the rows.
    fn judge(&mut self, dictionary: &ArrayRef, rows: usize) {
        if self.verdicts.as_ref().is_some_and(|known| Arc::ptr_eq(&known.dictionary, dictionary)) {
            return;
        }
        self.verdicts = (1..=rows / 2).contains(&dictionary.len()).then(|| {
            let null = self.test(vec![new_null_array(dictionary.data_type(), 1)], 1).ok();
            let values =
                null.as_ref().and(self.test(vec![dictionary.clone()], dictionary.len()).ok());
            Verdicts {
                dictionary: dictionary.clone(),
                unanimous: values.as_ref().and_then(|passed| {
                    (!passed.has_true() || !passed.has_false()).then(|| passed.value(0))
                }),
                passes: values.map(|passed| {
                    let mut passes = vec![false; passed.len()];
                    passed.set_indices().for_each(|key| passes[key] = true);
                    passes
                }),
                null_passes: null.is_some_and(|passed| passed.value(0)),
            }
        });
    }

    fn test(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?;
        Ok(match &self.runtime {
            None => self.evaluator.select(&batch)?,
            Some(Runtime { filter: None, .. }) => BooleanBuffer::new_set(rows),
            Some(Runtime { filter: Some(filter), .. }) => {
                filter.select(&self.evaluator.evaluate(&batch)?.into_array(rows)?)
            }
        })
    }
}

impl Verdicts {
    fn look_up(&self, keys: &UInt32Array) -> Option<BooleanBuffer> {
        let passes = &self.passes.as_ref()?[..];
        let passed = match self.unanimous {
            Some(true) => BooleanBuffer::new_set(keys.len()),
            Some(false) => BooleanBuffer::new_unset(keys.len()),
            None => test_each(keys.values(), |key| passes[key as usize]),
        };
        Some(match keys.nulls() {
            Some(nulls) if self.null_passes => &passed | &!nulls.inner(),
            Some(nulls) => &passed & nulls.inner(),
            None => passed,
        })
    }
}

fn keeps_its_place(expr: &Expr) -> bool {
    expr.is_volatile() || expr.can_fail()
}
