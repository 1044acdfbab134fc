//! The operators that DataFusion lacks or runs too slowly, and what a running query shares.

mod aggregate;
mod append;
mod changes;
mod coalescer;
mod context;
mod encoding;
mod exchange;
mod expand;
mod filter;
#[cfg(test)]
mod fixtures;
mod groups;
mod join;
mod key_codes;
mod key_summary;
mod key_words;
mod known_order;
mod merge;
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

pub use aggregate::{
    AggregateExec, AggregateSpec, Handover, HandoverExec, PartialAggregateExec, SortedAggregateExec,
};
pub use append::AppendExec;
pub use coalescer::{Coalescer, without_waste};
pub use context::{Progress, QueryContext};
pub use encoding::{decode_batch, encode_batch};
pub use exchange::{ExchangeExec, HotKeys, Note, Peers, Post, Rank, Routing};
pub use expand::ExpandExec;
pub use filter::FilterExec;
pub use join::{HashJoinExec, JoinKey, JoinSpec};
pub use known_order::KnownOrderExec;
pub use merge::{MergeExec, Merger, Run};
pub use metered::MeteredExec;
pub use number_keys::NumberKeysExec;
pub use physical_expr::physical_expr;
pub use rank_limit::{RankLimitExec, RankLimitSpec};
pub use retention::{budget_bytes, unshared};
pub use runtime_filter::{RuntimeFilter, RuntimeFilterId, RuntimeFilters};
pub use scratch::QueryScratch;
pub use shared::{SharedExec, SharedResult};
pub use sink::SinkExec;
pub use sort::{SortExec, sort_stream};
pub use spill::{Piece, Spiller};
pub use subplan::{ParentExec, SubplanExec, SubplanSpec};
pub use unnest::{UnnestExec, UnnestSpec};
pub use window::{Analytic, FrameEnd, Reach, Share, WholePartitionsExec, WindowExec, WindowSpec};
