//! Fetches and checks a file's footer.

use std::ops::Range;

use bytes::Bytes;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};

use super::guarded;
use crate::Result;
use crate::formats::{FormatError, Problem};

/// Most footers fit, so that one request is enough.
const FIRST_READ_BYTES: u64 = 64 << 10;

pub(crate) type Footer = ParquetMetaData;

pub(crate) async fn read_footer<F: Future<Output = Result<Bytes>>>(
    url: &str,
    file_bytes: u64,
    read: impl Fn(Range<u64>) -> F,
) -> Result<Footer> {
    let invalid = |problem| FormatError::file(url, problem);
    let mut tail = read(file_bytes.saturating_sub(FIRST_READ_BYTES)..file_bytes).await?;
    let length = footer_length(&tail, file_bytes).map_err(invalid)?;
    if length > tail.len() {
        tail = read(file_bytes - length as u64..file_bytes).await?;
    }
    Ok(guarded(|| decode(&tail[tail.len() - length..tail.len() - FOOTER_SIZE])).map_err(invalid)?)
}

/// The position in the file of each row group's first row.
pub(crate) fn first_rows_of(footer: &Footer) -> Vec<i64> {
    let first_rows = footer.row_groups().iter().scan(0, |next: &mut i64, group| {
        Some(std::mem::replace(next, next.saturating_add(group.num_rows())))
    });
    first_rows.collect()
}

/// Including the length and the magic bytes at its end.
fn footer_length(tail: &[u8], file_bytes: u64) -> Result<usize, Problem> {
    let Some(Ok(end)) = tail.last_chunk().map(FooterTail::try_new) else {
        return Err("it does not end with \"PAR1\", so it is incomplete or not Parquet".into());
    };
    if end.is_encrypted_footer() {
        return Err("encrypted Parquet files are not supported".into());
    }
    let length = end.metadata_length() + FOOTER_SIZE;
    if length as u64 > file_bytes {
        return Err("its footer claims to be longer than the file".into());
    }
    Ok(length)
}

fn decode(bytes: &[u8]) -> Result<Footer, Problem> {
    let footer = ParquetMetaDataReader::decode_metadata(bytes)
        .map_err(|error| format!("its footer is corrupt ({error})"))?;
    let mut rows = footer.row_groups().iter().map(|group| u64::try_from(group.num_rows()).ok());
    let total = rows.try_fold(0_u64, |total, rows| total.checked_add(rows?));
    let claimed = footer.file_metadata().num_rows();
    // Some writers leave the file's count at 0.
    if total.is_none_or(|total| claimed != 0 && u64::try_from(claimed) != Ok(total)) {
        return Err(format!("its row groups do not hold the {claimed} rows that it claims").into());
    }
    Ok(footer)
}
