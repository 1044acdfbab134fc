//! Divides rows by a hash of their keys, so that each part can be worked on alone, within the cache
//! or within a budget that the whole exceeds.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use datafusion_common::Result;
use nyala_functions::gather;

use crate::key_words::{hash_codes, mix};
use crate::operator::{new_batch, slices};
use crate::retention::{batch_bytes, compact};
use crate::spill::{Piece, Spiller};

const BITS: u32 = 7;
pub(crate) const PARTITION_COUNT: usize = 1 << BITS;
/// Each level divides by other bits of the hash. The upper half is left to hash tables.
pub(crate) const LEVEL_COUNT: u32 = 32 / BITS;
/// Enough rows to give every partition a batch worth handling, and few enough to stay in cache.
const SCATTER_ROWS: usize = 1 << 17;

/// A piece on disk is read whole.
const MAX_PIECE_ROWS: usize = 1 << 15;

type KeysOf = Box<dyn Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Send + Sync>;

pub(crate) struct Partitions {
    keys_of: KeysOf,
    level: u32,
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    waiting_bytes: usize,
    /// By partition; empty until there are rows.
    held: Vec<Vec<RecordBatch>>,
    spilled: Vec<Vec<Piece>>,
    held_bytes: usize,
}

impl Partitions {
    /// The first so many columns are the keys.
    pub fn new(key_count: usize, level: u32) -> Self {
        Self::by(Box::new(move |batch| Ok(batch.columns()[..key_count].to_vec())), level)
    }

    pub fn by(keys_of: KeysOf, level: u32) -> Self {
        let (waiting, held, spilled) = Default::default();
        let (waiting_rows, waiting_bytes, held_bytes) = (0, 0, 0);
        Self { keys_of, level, waiting, waiting_rows, waiting_bytes, held, spilled, held_bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.held.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.waiting_bytes + self.held_bytes
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        for slice in slices(batch, SCATTER_ROWS * 3 / 2) {
            self.waiting_rows += slice.num_rows();
            self.waiting_bytes += batch_bytes(&slice)?;
            self.waiting.push(slice);
            if self.waiting_rows >= SCATTER_ROWS {
                self.scatter()?;
            }
        }
        Ok(())
    }

    /// Sorts the waiting rows by partition, and gives each partition its slice of them.
    fn scatter(&mut self) -> Result<()> {
        let batch = match std::mem::take(&mut self.waiting) {
            batches if batches.len() > 1 => concat_batches(batches[0].schema_ref(), &batches)?,
            mut batches => match batches.pop() {
                Some(only) => only,
                None => return Ok(()),
            },
        };
        let rows = std::mem::take(&mut self.waiting_rows);
        let shift = self.level * BITS;
        let partition_of = |code: u64| (mix(code) >> shift) as u8 % PARTITION_COUNT as u8;
        let codes = hash_codes(&(self.keys_of)(&batch)?, rows);
        let partitions: Vec<u8> = codes.into_iter().map(partition_of).collect();
        let mut counts = [0_u32; 256];
        partitions.iter().for_each(|&partition| counts[usize::from(partition)] += 1);
        let mut total = 0;
        let starts = counts.map(|count| {
            total += count;
            total - count
        });
        let (mut order, mut next) = (vec![0; rows], starts);
        for (row, &partition) in (0..).zip(&partitions) {
            order[next[usize::from(partition)] as usize] = row;
            next[usize::from(partition)] += 1;
        }
        let order = UInt32Array::from(order);
        let columns = batch.columns().iter().map(|column| gather(column, &order).map(compact));
        let sorted = new_batch(batch.schema_ref(), columns.collect::<Result<_, _>>()?, rows)?;
        (self.waiting_bytes, self.held_bytes) = (0, self.held_bytes + batch_bytes(&sorted)?);
        self.held.resize_with(PARTITION_COUNT, Vec::new);
        for ((held, start), count) in self.held.iter_mut().zip(starts).zip(counts) {
            held.extend((count > 0).then(|| sorted.slice(start as usize, count as usize)));
        }
        Ok(())
    }

    pub fn spill(&mut self, spiller: &mut Spiller) -> Result<()> {
        self.scatter()?;
        self.spilled.resize_with(self.held.len(), Vec::new);
        for (held, spilled) in self.held.iter_mut().zip(&mut self.spilled) {
            if let Some(first) = held.first() {
                for piece in slices(&concat_batches(first.schema_ref(), &*held)?, MAX_PIECE_ROWS) {
                    spilled.push(spiller.spill(&piece)?);
                }
                held.clear();
            }
        }
        self.held_bytes = 0;
        Ok(())
    }

    /// The rows of each partition, or nothing if there are no rows.
    pub fn finish(&mut self) -> Result<Vec<Vec<Piece>>> {
        self.scatter()?;
        self.spilled.resize_with(self.held.len(), Vec::new);
        for (held, spilled) in self.held.drain(..).zip(&mut self.spilled) {
            spilled.extend(held.into_iter().map(Piece::Held));
        }
        Ok(std::mem::take(&mut self.spilled))
    }
}
