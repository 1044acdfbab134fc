//! What a row group says of the order of its rows. Nothing says that one follows on from another.

use nyala_functions::Context;
use nyala_types::Value;
use parquet::file::metadata::RowGroupMetaData;

use super::FileColumn;

pub(crate) struct StatedOrder {
    /// So many of the keys ascend, with their NULLs last.
    pub key_count: usize,
    /// Of the first.
    pub least: Value,
    pub greatest: Value,
}

pub(crate) fn stated_order(
    group: &RowGroupMetaData,
    keys: &[&FileColumn],
    context: &Context,
) -> Option<StatedOrder> {
    let sorted = group.sorting_columns()?.iter().zip(keys).take_while(|(stated, key)| {
        stated.column_idx as usize == key.leaf
            && !stated.descending
            && (!stated.nulls_first || key.null_count(group) == Some(0))
            && key.keeps_order(group, context)
    });
    let key_count = sorted.count();
    let (least, greatest) = keys[..key_count].first()?.bounds(group, context)?;
    Some(StatedOrder { key_count, least, greatest })
}
