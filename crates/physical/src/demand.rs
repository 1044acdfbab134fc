//! Formulas for the memory and time of each step, and the peak that the steps come to together.

use nyala_catalog::FileOrder;
use nyala_expr::Column;
use nyala_plan::Scan;
use nyala_storage::ScanOrder;
use nyala_types::Type;

use crate::{Lowering, PlanNode, Step};

/// A string's view holds this much text itself.
const INLINE_TEXT_BYTES: f64 = 12.0;
const VIEW_BYTES: f64 = 16.0;
/// For a string of unknown length, or a collection.
const VARIABLE_VALUE_BYTES: f64 = 32.0;
const JOIN_INDEX_BYTES: f64 = 12.0;
/// A table that fits in the cache is kept sparse. The rows beyond it take little but their values.
const CACHED_ROWS: f64 = 100_000.0;
const SPARE_BYTES_PER_CACHED_ROW: f64 = 32.0;
const SORT_INDEX_BYTES: f64 = 24.0;
const SECONDS_PER_SCANNED_VALUE: f64 = 3e-9;
const SECONDS_PER_INPUT_ROW: f64 = 15e-9;

/// What one step is expected to take if it does not spill.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand {
    pub fixed_bytes: f64,
    /// In proportion to its estimated rows.
    pub variable_bytes: f64,
    /// Beyond taking the rows of its inputs.
    pub own_seconds: f64,
    /// Of the files that it reads.
    pub input_bytes: u64,
    pub flow: Flow,
}

/// When a step's inputs run, and so hold their memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    /// One after another, while it gives rows.
    #[default]
    Streaming,
    /// Before it gives a row.
    Blocking,
    /// The second first, and then the first while it gives rows.
    Joining,
    /// All at once, while it gives rows.
    Merging,
}

impl Demand {
    fn holding(flow: Flow, rows: f64, row_bytes: f64) -> Self {
        Self { variable_bytes: rows * row_bytes, flow, ..Self::default() }
    }

    fn with_tables(self, count: usize, rows: f64) -> Self {
        let spare_bytes = count as f64 * rows.min(CACHED_ROWS) * SPARE_BYTES_PER_CACHED_ROW;
        Self { variable_bytes: self.variable_bytes + spare_bytes, ..self }
    }
}

impl Lowering<'_> {
    pub(crate) fn scan_demand(&mut self, scan: &Scan, output: &[Column], streams: usize) -> Demand {
        let statistics = &scan.statistics;
        let name = |index: usize| scan.table.column_at(index).name.as_str();
        for (column, index) in &scan.columns {
            let known = statistics.columns.get(name(*index)).and_then(|known| known.average_bytes);
            self.text_bytes.extend(known.map(|bytes| (column.id, bytes)));
        }
        let stored =
            scan.columns.iter().filter(|(_, index)| *index < scan.table.data_columns().len());
        let rows = statistics.row_count as f64;
        let batch_rows = rows.min((self.environment.batch_rows * streams) as f64);
        let reading_bytes =
            statistics.reading_bytes(stored.map(|(_, index)| name(*index)), streams);
        Demand {
            fixed_bytes: reading_bytes as f64 + batch_rows * self.row_bytes(output),
            own_seconds: rows * scan.columns.len() as f64 * SECONDS_PER_SCANNED_VALUE,
            input_bytes: statistics.file_bytes,
            ..Demand::default()
        }
    }

    /// Each stream reads so many runs at once, and sorts the rest of its share of the `rows`.
    pub(crate) fn merging_demand(
        &mut self,
        scan: &Scan,
        output: &[Column],
        (streams, runs, is_by_partition): (usize, Option<&FileOrder>, bool),
        rows: f64,
    ) -> Demand {
        let (depth, sorted_rows) =
            runs.map_or((0, 0), |runs| (runs.largest_runs_held as usize, runs.row_count));
        let unsorted_share =
            1.0 - sorted_rows as f64 / scan.statistics.row_count.max(sorted_rows).max(1) as f64;
        let variable_bytes =
            rows * unsorted_share * (2.0 * self.row_bytes(output) + SORT_INDEX_BYTES);
        let one = self.scan_demand(scan, output, 1);
        let run_rows = sorted_rows / runs.map_or(1, |runs| runs.run_count.max(1));
        let more_rows = run_rows
            .min((self.environment.batch_rows * (ScanOrder::BATCHES_AT_ONCE - 1)) as u64)
            as f64;
        let partitions = scan.partitions.as_ref().filter(|_| is_by_partition).map_or(1, Vec::len);
        let depth = depth.div_ceil(partitions.max(1));
        Demand {
            fixed_bytes: (one.fixed_bytes + more_rows * self.row_bytes(output))
                * (streams * depth.max(1)) as f64,
            variable_bytes,
            ..one
        }
    }

    pub(crate) fn join_demand(&self, build: &Step) -> Demand {
        let row_bytes = self.row_bytes(&build.columns) + JOIN_INDEX_BYTES;
        let rows = self.rows_on_one(&build.node);
        Demand::holding(Flow::Joining, rows, row_bytes).with_tables(1, rows)
    }

    /// Each stream has a table of its own, until they are merged.
    pub(crate) fn aggregate_demand(&self, input: &Step, columns: &[Column], groups: f64) -> Demand {
        // A filter passes an aggregate only if it is on the keys, so it removes whole groups.
        let groups = groups * input.node.unfiltered_share;
        Demand::holding(Flow::Blocking, groups, self.row_bytes(columns))
            .with_tables(input.streams(), groups)
    }

    /// Joining the batches copies them.
    pub(crate) fn sort_demand(&self, input: &Step, fetch: Option<usize>) -> Demand {
        let batches = |rows| ((rows + self.environment.batch_rows) * input.streams()) as f64;
        let rows = self.rows_on_one(&input.node).min(fetch.map_or(f64::MAX, batches));
        Demand::holding(
            Flow::Blocking,
            rows,
            2.0 * self.row_bytes(&input.columns) + SORT_INDEX_BYTES,
        )
    }

    pub(crate) fn shared_demand(&self, columns: &[Column], rows: f64) -> Demand {
        Demand::holding(Flow::Blocking, rows, self.row_bytes(columns))
    }

    /// For a table of the distinct `keys` of a stream of rows.
    pub(crate) fn numbering_demand(&self, keys: &[Column], rows: f64) -> Demand {
        Demand::holding(Flow::Streaming, rows, self.row_bytes(keys)).with_tables(1, rows)
    }

    /// It holds rows on their way in, and about as many on their way out.
    pub(crate) fn exchange_demand(
        &self,
        columns: &[Column],
        input: &PlanNode,
        inbox_bytes: usize,
    ) -> Demand {
        let bytes = input.filtered_rows() * self.row_bytes(columns);
        Demand { fixed_bytes: bytes.min(2.0 * inbox_bytes as f64), ..Demand::default() }
    }

    pub(crate) fn row_bytes(&self, columns: &[Column]) -> f64 {
        let width = |column: &Column| match (
            column.ty.to_arrow().primitive_width(),
            self.text_bytes.get(&column.id),
        ) {
            (Some(bytes), _) => bytes as f64,
            _ if column.ty == Type::Boolean => 1.0,
            (_, Some(&text)) if text <= INLINE_TEXT_BYTES => VIEW_BYTES,
            (_, Some(text)) => VIEW_BYTES + text,
            (_, None) => VARIABLE_VALUE_BYTES,
        };
        columns.iter().map(width).sum()
    }
}

/// The memory of a step and all below it.
#[derive(Clone, Copy, Default)]
struct Held {
    at_most: f64,
    while_giving_rows: f64,
}

impl PlanNode {
    pub(crate) fn filtered_rows(&self) -> f64 {
        self.estimated_rows * self.unfiltered_share
    }

    /// The most that is held at once, if each step holds `own_bytes`.
    pub fn peak_bytes(&self, own_bytes: &mut impl FnMut(&PlanNode) -> f64) -> f64 {
        self.held(own_bytes).at_most
    }

    fn held(&self, own_bytes: &mut impl FnMut(&PlanNode) -> f64) -> Held {
        let own = own_bytes(self);
        let (mut at_most, mut while_giving_rows) = (own, own);
        for (index, child) in self.children.iter().enumerate() {
            let input = child.held(own_bytes);
            at_most = at_most.max(input.at_most).max(own + input.while_giving_rows);
            match (self.demand.flow, index) {
                (Flow::Streaming, _) | (Flow::Joining, 0) => {
                    while_giving_rows = while_giving_rows.max(own + input.while_giving_rows);
                }
                (Flow::Merging, _) => {
                    at_most = at_most.max(while_giving_rows + input.at_most);
                    while_giving_rows += input.while_giving_rows;
                }
                _ => {}
            }
            if (self.demand.flow, index) == (Flow::Joining, 0) {
                at_most = at_most.max(own + input.at_most);
            }
        }
        Held { at_most, while_giving_rows }
    }

    /// Of one core, for this step and all below it.
    pub fn expected_seconds(&self) -> f64 {
        let of_input =
            |input: &Self| input.filtered_rows() * SECONDS_PER_INPUT_ROW + input.expected_seconds();
        self.demand.own_seconds + self.children.iter().map(of_input).sum::<f64>()
    }
}
