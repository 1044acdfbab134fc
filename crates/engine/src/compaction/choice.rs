//! Chooses which files of a partition to rewrite.
//!
//! A small file is merged only with others that together are about its size, so a row is rewritten a
//! number of times that grows with the logarithm of the table.

use std::time::Duration;

use itertools::Itertools;
use nyala_storage::MAX_INDEXED_ROWS;

/// So many small files slow queries and commits down, and are merged however young they are.
const CROWD: usize = 64;
/// A file of so few rows is always worth merging.
const TINY_ROWS: u64 = 64 << 10;
/// A file is rewritten once one row in so many is deleted.
const WEAR: u64 = 10;
/// Bounds the time and the scratch space of one compaction.
const MAX_ROWS_AT_ONCE: u64 = 4 * MAX_INDEXED_ROWS as u64;

#[derive(Clone, Copy, Debug)]
pub(super) struct FileFacts {
    pub bytes: u64,
    pub rows: u64,
    pub deleted_rows: u64,
    pub age: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Leave,
    Wait(Duration),
    /// These, by their places.
    Rewrite(Vec<usize>),
}

impl FileFacts {
    fn live_rows(&self) -> u64 {
        self.rows.saturating_sub(self.deleted_rows)
    }

    /// A writer ends a file at `file_bytes`, or when its index is full.
    fn is_small(&self, file_bytes: u64) -> bool {
        self.bytes < file_bytes / 2 && self.rows < MAX_INDEXED_ROWS as u64 / 2
    }
}

pub(super) fn in_background(files: &[FileFacts], file_bytes: u64, delay: Duration) -> Verdict {
    let small = (0..files.len()).filter(|&at| files[at].is_small(file_bytes));
    let mut chosen = small.sorted_by_key(|&at| files[at].live_rows()).collect_vec();
    let mut rows_before: u64 = chosen.iter().map(|&at| files[at].live_rows()).sum();
    while let Some(rows) = chosen.last().map(|&at| files[at].live_rows()) {
        rows_before -= rows;
        if chosen.len() > 1 && rows <= TINY_ROWS.max(2 * rows_before) {
            break;
        }
        chosen.pop();
    }
    let is_crowded = chosen.len() >= CROWD;
    let worn =
        (0..files.len()).filter(|&at| files[at].deleted_rows * WEAR >= files[at].rows.max(1));
    let chosen = chosen.into_iter().chain(worn).unique().collect_vec();
    match chosen.iter().map(|&at| files[at].age).max() {
        None => Verdict::Leave,
        Some(age) if age < delay && !is_crowded => Verdict::Wait(delay - age),
        Some(_) => {
            let mut rows = 0;
            let fits = |&at: &usize| {
                rows += files[at].live_rows();
                rows <= MAX_ROWS_AT_ONCE
            };
            Verdict::Rewrite(chosen.into_iter().take_while(fits).collect())
        }
    }
}

/// Leaves no deleted row, and at most one small file.
pub(super) fn on_request(files: &[FileFacts], file_bytes: u64) -> Verdict {
    let chosen = files
        .iter()
        .positions(|file| file.deleted_rows > 0 || file.is_small(file_bytes))
        .collect_vec();
    match chosen[..] {
        [] => Verdict::Leave,
        [only] if files[only].deleted_rows == 0 => Verdict::Leave,
        _ => Verdict::Rewrite(chosen),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn file(rows: u64, deleted_rows: u64, seconds: u64) -> FileFacts {
        FileFacts { bytes: rows * 20, rows, deleted_rows, age: Duration::from_secs(seconds) }
    }

    fn verdict(files: &[FileFacts]) -> Verdict {
        in_background(files, 256 << 20, MINUTE)
    }

    #[test]
    fn changes_wait_for_the_delay_unless_they_crowd() {
        assert_eq!(verdict(&[file(10, 0, 999)]), Verdict::Leave);
        assert_eq!(
            verdict(&[file(10, 0, 20), file(10, 0, 1)]),
            Verdict::Wait(Duration::from_secs(40))
        );
        assert_eq!(verdict(&[file(20, 0, 60), file(10, 0, 1)]), Verdict::Rewrite(vec![1, 0]));
        assert_eq!(verdict(&[file(10, 0, 1); CROWD]), Verdict::Rewrite((0..CROWD).collect()));
    }

    #[test]
    fn a_large_file_is_left_until_it_is_worn() {
        assert_eq!(verdict(&[file(1_000_000, 99_999, 999), file(10, 0, 999)]), Verdict::Leave);
        assert_eq!(
            verdict(&[file(4_000_000, 400_000, 999), file(10, 0, 999)]),
            Verdict::Rewrite(vec![0])
        );
        assert_eq!(
            verdict(&[file(4_000_000, 400_000, 999); 9]),
            Verdict::Rewrite(vec![0, 1, 2, 3])
        );
        assert_eq!(
            on_request(&[file(4_000_000, 1, 0), file(4_000_000, 0, 0), file(10, 0, 0)], 256 << 20),
            Verdict::Rewrite(vec![0, 2])
        );
    }

    #[test]
    fn a_row_is_rewritten_only_a_few_times() {
        let (mut files, mut rewritten) = (Vec::new(), 0);
        for _ in 0..1000 {
            files.push(file(10_000, 0, 999));
            if let Verdict::Rewrite(chosen) = verdict(&files) {
                let rows = chosen.into_iter().sorted().rev().map(|at| files.remove(at).rows).sum();
                rewritten += rows;
                files.push(file(rows, 0, 999));
            }
        }
        assert!(rewritten < 12 * 10_000_000 && files.len() < 10, "{rewritten} {files:?}");
    }
}
