//! The operators that DataFusion lacks or runs too slowly, and what a running query shares.

mod aggregate;
mod append;
mod context;
mod expand;
#[cfg(test)]
mod fixtures;
mod groups;
mod join;
mod key_summary;
mod key_words;
mod metered;
mod number_keys;
mod operator;
mod partitions;
mod physical_expr;
mod rank_limit;
mod retention;
mod runtime_filter;
mod scratch;
mod shared;
mod shared_work;
mod sink;
mod sort;
mod spill;
mod subplan;
mod unnest;
mod window;

pub use aggregate::{AggregateExec, AggregateSpec};
pub use append::AppendExec;
pub use context::{Progress, QueryContext};
pub use expand::ExpandExec;
pub use join::{HashJoinExec, JoinKey, JoinSpec};
pub use metered::MeteredExec;
pub use number_keys::NumberKeysExec;
pub use physical_expr::physical_expr;
pub use rank_limit::{RankLimitExec, RankLimitSpec};
pub use retention::budget_bytes;
pub use runtime_filter::{RuntimeFilter, RuntimeFilterId, RuntimeFilters};
pub use scratch::QueryScratch;
pub use shared::{SharedExec, SharedResult};
pub use sink::SinkExec;
pub use sort::SortExec;
pub use spill::{Piece, Spiller};
pub use subplan::{ParentExec, SubplanExec, SubplanSpec};
pub use unnest::{UnnestExec, UnnestSpec};
pub use window::{Analytic, Reach, Share, WholePartitionsExec, WindowExec, WindowSpec};
