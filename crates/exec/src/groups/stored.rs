//! One key column of all the groups.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BooleanArray, ByteView};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use nyala_functions::{Number, test_each};

use crate::key_words::{KeyColumn, KeyValues, MAX_INLINE_BYTES};

/// Long strings are kept in blocks that double in size between these.
const BLOCK_BYTES: (usize, usize) = (4 << 10, 2 << 20);

/// Only the vector that suits the type is used.
pub(super) struct StoredKey {
    ty: DataType,
    words: Vec<i64>,
    wide: Vec<i128>,
    views: Vec<u128>,
    blocks: Vec<Vec<u8>>,
    block_bytes: usize,
    /// Empty while no key is NULL.
    is_null: Vec<bool>,
}

impl StoredKey {
    pub fn new(ty: DataType) -> Self {
        let (words, wide, views, blocks, is_null) = Default::default();
        Self { ty, words, wide, views, blocks, block_bytes: 0, is_null }
    }

    pub fn size_bytes(&self) -> usize {
        let words = self.words.capacity() + 2 * (self.wide.capacity() + self.views.capacity());
        words * size_of::<i64>() + self.block_bytes + self.is_null.capacity()
    }

    pub fn append(&mut self, key: &KeyColumn, rows: &[u32]) {
        let rows = rows.iter().map(|&row| row as usize);
        if !self.is_null.is_empty() || key.has_nulls() && rows.clone().any(|row| key.is_null(row)) {
            self.is_null.resize(self.words.len() + self.wide.len() + self.views.len(), false);
            self.is_null.extend(rows.clone().map(|row| key.is_null(row)));
        }
        match &key.values {
            KeyValues::Words(words) => self.words.extend(rows.map(|row| words[row])),
            KeyValues::Wide(wide) => self.wide.extend(rows.map(|row| wide[row])),
            KeyValues::Strings(strings) => {
                self.views.reserve(rows.len());
                for row in rows {
                    let view = match strings.views()[row] {
                        view if view as u32 <= MAX_INLINE_BYTES => view,
                        _ if key.is_null(row) => 0,
                        view => self.keep_bytes(view, strings.value(row)),
                    };
                    self.views.push(view);
                }
            }
        }
    }

    /// Gives the view of the copy.
    fn keep_bytes(&mut self, view: u128, bytes: &[u8]) -> u128 {
        if self.blocks.last().is_none_or(|block| block.capacity() - block.len() < bytes.len()) {
            let capacity = self.block_bytes.clamp(BLOCK_BYTES.0, BLOCK_BYTES.1).max(bytes.len());
            self.block_bytes += capacity;
            self.blocks.push(Vec::with_capacity(capacity));
        }
        let index = self.blocks.len() - 1;
        let offset = self.blocks[index].len() as u32;
        self.blocks[index].extend_from_slice(bytes);
        ByteView::from(view).with_buffer_index(index as u32).with_offset(offset).as_u128()
    }

    /// Adds to `differing` those of `rows` whose key is not that of their group.
    pub fn find_differing(
        &self,
        key: &KeyColumn,
        rows: &[u32],
        groups: &[usize],
        differing: &mut Vec<usize>,
    ) {
        let pairs = rows.iter().map(|&row| (groups[row as usize], row as usize));
        let has_nulls = key.has_nulls() || !self.is_null.is_empty();
        macro_rules! compare {
            ($is_equal:expr) => {
                for (group, row) in pairs {
                    let is_same = match has_nulls {
                        true => self.compare_nulls(group, key, row),
                        false => None,
                    };
                    if !is_same.unwrap_or_else(|| $is_equal(group, row)) {
                        differing.push(row);
                    }
                }
            };
        }
        match &key.values {
            KeyValues::Words(words) => compare!(|g: usize, row: usize| self.words[g] == words[row]),
            KeyValues::Wide(wide) => compare!(|g: usize, row: usize| self.wide[g] == wide[row]),
            KeyValues::Strings(strings) => compare!(|g, row| self.has_string(g, strings, row)),
        }
    }

    pub fn is_same(&self, group: usize, key: &KeyColumn, row: usize) -> bool {
        self.compare_nulls(group, key, row).unwrap_or_else(|| match &key.values {
            KeyValues::Words(words) => self.words[group] == words[row],
            KeyValues::Wide(wide) => self.wide[group] == wide[row],
            KeyValues::Strings(strings) => self.has_string(group, strings, row),
        })
    }

    /// Whether both are NULL; `None` if neither is.
    #[inline(always)]
    fn compare_nulls(&self, group: usize, key: &KeyColumn, row: usize) -> Option<bool> {
        let (stored, given) = (self.is_null.get(group) == Some(&true), key.is_null(row));
        (stored | given).then_some(stored & given)
    }

    #[inline(always)]
    fn has_string(&self, group: usize, strings: &BinaryViewArray, row: usize) -> bool {
        let (stored, given) = (self.views[group], strings.views()[row]);
        if given as u32 <= MAX_INLINE_BYTES {
            return stored == given;
        }
        let ByteView { length, buffer_index, offset, .. } = stored.into();
        stored as u64 == given as u64
            && self.blocks[buffer_index as usize][offset as usize..][..length as usize]
                == *strings.value(row)
    }

    /// All the keys, of which none is then left.
    pub fn take(&mut self) -> ArrayRef {
        let Self { ty, words, wide, views, blocks, is_null, .. } =
            std::mem::replace(self, Self::new(self.ty.clone()));
        let nulls = (!is_null.is_empty()).then(|| NullBuffer::new(test_each(&is_null, |is| !is)));
        match ty {
            DataType::BinaryView => {
                let blocks: Vec<_> = blocks.into_iter().map(Buffer::from_vec).collect();
                Arc::new(BinaryViewArray::new(views.into(), blocks, nulls))
            }
            DataType::Boolean => Arc::new(BooleanArray::new(test_each(&words, |w| w != 0), nulls)),
            DataType::Decimal128(..) => i128::array(wide.into(), nulls, &ty),
            DataType::Float32 | DataType::Float64 => f64::array(
                words.iter().map(|&word| f64::from_bits(word as u64)).collect(),
                nulls,
                &ty,
            ),
            _ => i64::array(words.into(), nulls, &ty),
        }
    }
}
