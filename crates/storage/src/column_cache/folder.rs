//! The segments on disk: a folder for each table, and in it a file for each segment.
//!
//! A file has a segment's blob, and then a checksum of that and its key. It is never changed, and never
//! synced: one that a crash has spoiled fails its checksum, and is built again.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::MmapOptions;
use nyala_catalog::TableName;
use nyala_types::Type;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Key, Request, Segment};

/// Goes into each checksum. It must change with the layout of a blob, or with how a value is read.
const FORMAT: &[u8] = b"nyala column cache 1";
const LOCK: &str = "lock";
const UNFINISHED: &str = ".unfinished-";
const ENDINGS: [&str; 2] = ["hot", "pinned"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_');

pub(super) struct Folder {
    path: PathBuf,
    _lock: File,
}

#[derive(Clone)]
pub(super) struct Stored {
    pub key: Key,
    pub path: Arc<Path>,
    pub is_pinned: bool,
}

pub(super) struct Found {
    pub table: Arc<TableName>,
    pub stored: Stored,
    pub bytes: u64,
}

impl Folder {
    /// With its segments, the oldest first. `None` if another process has it. Other files are left alone.
    pub fn open(path: &Path) -> io::Result<Option<(Self, Vec<Found>)>> {
        fs::create_dir_all(path)?;
        let lock = File::create(path.join(LOCK))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let mut all = Vec::new();
        for folder in fs::read_dir(path)? {
            let folder = folder?;
            let table = folder.file_name().to_str().and_then(table_named);
            let Some(table) = table.filter(|_| folder.path().is_dir()).map(Arc::new) else {
                continue;
            };
            for file in fs::read_dir(folder.path())? {
                let file = file?;
                let name = file.file_name().to_string_lossy().into_owned();
                if let Some((key, is_pinned)) = key_named(&name) {
                    let (facts, stored) =
                        (file.metadata()?, Stored { key, path: file.path().into(), is_pinned });
                    all.push((
                        facts.modified()?,
                        Found { table: Arc::clone(&table), stored, bytes: facts.len() },
                    ));
                } else if name.starts_with(UNFINISHED) {
                    fs::remove_file(file.path())?;
                }
            }
        }
        all.sort_by_key(|(modified, _)| *modified);
        let found = all.into_iter().map(|(_, found)| found).collect();
        Ok(Some((Self { path: path.to_owned(), _lock: lock }, found)))
    }

    pub fn place_for(&self, Request { key, table, pin, .. }: &Request) -> Stored {
        let [database, table] =
            [&table.database, &table.table].map(|it| utf8_percent_encode(it, ESCAPED));
        let name =
            format!("{database}.{table}/{}.{}", name_of(key), ENDINGS[usize::from(pin.is_some())]);
        Stored { key: *key, path: self.path.join(name).into(), is_pinned: pin.is_some() }
    }
}

fn table_named(name: &str) -> Option<TableName> {
    let decoded = |part| Some(percent_decode_str(part).decode_utf8().ok()?.into_owned());
    let (database, table) = name.split_once('.')?;
    Some(TableName { database: decoded(database)?, table: decoded(table)? })
}

fn name_of(Key { file, range, column, dialect }: &Key) -> String {
    format!("{file:032x}-{range}-{column}-{dialect:08x}")
}

/// With whether it is pinned.
fn key_named(name: &str) -> Option<(Key, bool)> {
    let [file, range, column, dialect, ending] = name.split(['-', '.']).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let key = Key {
        file: u128::from_str_radix(file, 16).ok()?,
        range: range.parse().ok()?,
        column: column.parse().ok()?,
        dialect: u32::from_str_radix(dialect, 16).ok()?,
    };
    Some((key, ENDINGS.iter().position(|known| *known == ending)? == 1))
}

fn checksum(key: &Key, blob: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [FORMAT, name_of(key).as_bytes(), blob].iter().for_each(|bytes| hasher.update(bytes));
    hasher.finalize().to_le_bytes()
}

impl Stored {
    /// Only its owner can read the file.
    pub fn write(&self, blob: &[u8]) -> io::Result<()> {
        let folder = self.path.parent().expect("it is in its table's folder");
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(folder)?;
        file.write_all(blob)?;
        file.write_all(&checksum(&self.key, blob))?;
        file.persist(&self.path).map(drop).map_err(|failed| failed.error)
    }

    pub fn map(&self, ty: &Type) -> io::Result<Segment> {
        let file = File::open(&self.path)?;
        // SAFETY: the process has the folder's lock, and never writes to a file that has its name. Reading
        // it in place of mapping it would copy every byte, which takes longer than a cached scan.
        let bytes = Bytes::from_owner(unsafe { MmapOptions::new().populate().map(&file)? });
        let intact =
            bytes.split_last_chunk().filter(|(blob, sum)| checksum(&self.key, blob) == **sum);
        let segment = intact.and_then(|(blob, _)| Segment::parse(bytes.slice_ref(blob), ty));
        segment.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong"))
    }

    pub fn delete(&self) {
        fs::remove_file(&self.path).ok();
    }
}
