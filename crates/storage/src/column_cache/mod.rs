//! Keeps columns in a form that needs no decoding: in memory, and in files of a local folder.
//!
//! A `segment` is one column of one scan range, and its key has the file's version, so none is ever
//! out of date. A scan builds one that is pinned, or that several statements have asked for. That
//! pushes out only segments that have gone unused for longer than itself, so reading a table that is
//! larger than the cache, over and over, leaves a part of it there.

mod blob;
mod bloom;
mod demand;
mod encode;
mod folder;
mod index;
mod interval;
mod ledger;
mod review;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use nyala_catalog::{TableName, Tier};
use nyala_types::Type;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use self::demand::Demand;
pub(crate) use self::encode::encode;
use self::folder::{Folder, Stored};
pub(crate) use self::interval::Interval;
use self::ledger::{Ledger, Rank};
pub(crate) use self::segment::{BLOCK_ROWS, Segment};

/// By default it may fill one part in so many of what the disk has free for it.
const DISK_SHARE: u64 = 10;
/// Linux gives a process 65,530 mappings in all.
const MAX_MAPPINGS: u64 = 20_000;
/// What an entry takes beside its segment. On disk, it bounds the number of files.
const MEMORY_OVERHEAD_BYTES: u64 = 1 << 10;
const MIN_FILE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    /// A digest of the file's version and the table's definition.
    pub file: u128,
    pub range: u32,
    pub column: u32,
    /// A hash of the options that could change its values.
    pub dialect: u32,
}

/// A statement's wish for a segment.
#[derive(Clone)]
pub(crate) struct Request {
    pub key: Key,
    pub table: Arc<TableName>,
    pub ty: Type,
    pub pin: Option<Tier>,
    /// It then goes on disk too, since fetching it again would cost more than decoding it.
    pub is_remote: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheUsage {
    pub memory_bytes: u64,
    pub ssd_bytes: u64,
    pub hits: u64,
    pub misses: u64,
}

/// It keeps nothing until it is given room.
#[derive(Default)]
pub struct ColumnCache {
    state: Mutex<State>,
    /// What queries leave of the process's memory.
    free_bytes: AtomicU64,
    /// A copy of the size of the memory tier, so that queries need no lock to see that it fits.
    memory_bytes: AtomicU64,
    scaffold_bytes: AtomicU64,
}

#[derive(Default)]
struct State {
    memory: Ledger<Arc<Segment>>,
    folder: Option<Folder>,
    disk: Ledger<Stored>,
    /// Those of the disk that are open. Each counts as one byte.
    mapped: Ledger<Arc<Segment>>,
    demand: Demand,
    building: HashSet<Key>,
    clock: u64,
    hits: u64,
    misses: u64,
    reviewed: Option<Instant>,
}

impl State {
    fn rank_now(&mut self, request: &Request) -> Rank {
        self.clock += 1;
        Rank { is_pinned: request.pin.is_some(), last_use: self.clock }
    }
}

impl fmt::Debug for ColumnCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.usage().fmt(f)
    }
}

/// Why a segment is not to be built now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refusal {
    Unwanted,
    NoRoom,
}

/// The leave to build one segment, and the memory that building it takes.
pub(crate) struct Permit<'a> {
    cache: &'a ColumnCache,
    pub request: Request,
    /// It may push out the entries below this.
    precedence: Rank,
    scaffold_bytes: u64,
    /// If not, the segment stays as hot as it is.
    is_used: bool,
}

impl ColumnCache {
    pub fn set_memory_capacity(&self, bytes: u64) {
        let mut state = self.state.lock();
        (state.memory.capacity, state.mapped.capacity) = (bytes, MAX_MAPPINGS);
    }

    /// Takes up the segments that are in the folder. False if another process is using it.
    pub fn open_folder(&self, path: &Path, bytes: Option<u64>) -> io::Result<bool> {
        let Some((folder, found)) = Folder::open(path)? else { return Ok(false) };
        let disk = rustix::fs::statvfs(path)?;
        let held: u64 = found.iter().map(|found| found.bytes).sum();
        let mut state = self.state.lock();
        state.disk.capacity = bytes.unwrap_or((disk.f_bavail * disk.f_frsize + held) / DISK_SHARE);
        for found in found {
            state.clock += 1;
            let rank = Rank { is_pinned: found.stored.is_pinned, last_use: state.clock };
            let bytes = found.bytes.max(MIN_FILE_BYTES);
            state.disk.insert(found.stored.key, (found.table, found.stored), bytes, rank);
        }
        let capacity = state.disk.capacity;
        state.disk.shrink_to(capacity).iter().for_each(Stored::delete);
        state.folder = Some(folder);
        Ok(true)
    }

    pub fn has_ssd(&self) -> bool {
        self.state.lock().folder.is_some()
    }

    /// Leaves the folder to the next process.
    pub fn close_folder(&self) {
        let mut state = self.state.lock();
        state.mapped.shrink_to(0);
        (state.folder, state.disk) = Default::default();
    }

    pub fn usage(&self) -> CacheUsage {
        let State { memory, disk, hits, misses, .. } = &*self.state.lock();
        CacheUsage {
            memory_bytes: memory.bytes(),
            ssd_bytes: disk.bytes(),
            hits: *hits,
            misses: *misses,
        }
    }

    /// Says how much memory queries have left. Whatever does not fit in that goes, pinned segments last.
    pub fn give_way(&self, free_bytes: u64) {
        self.free_bytes.store(free_bytes, Relaxed);
        if self.memory_bytes.load(Relaxed) > self.room_bytes() {
            self.change(|state| state.memory.shrink_to(self.room_bytes()));
        }
    }

    fn room_bytes(&self) -> u64 {
        self.free_bytes.load(Relaxed).saturating_sub(self.scaffold_bytes.load(Relaxed))
    }

    /// What the change gives is dropped outside the lock.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        self.memory_bytes.store(state.memory.bytes(), Relaxed);
        outcome
    }

    pub(crate) fn holds(&self, key: &Key) -> bool {
        let state = self.state.lock();
        state.memory.get(key).is_some() || state.disk.get(key).is_some()
    }

    pub(crate) async fn find(&self, request: &Request) -> Option<(Arc<Segment>, Tier)> {
        let (found, stored) = self.change(|state| {
            let (key, rank) = (&request.key, state.rank_now(request));
            let stored = state.disk.touch(key, rank).cloned();
            let found = match state.memory.touch(key, rank) {
                Some(segment) => Some((Arc::clone(segment), Tier::Memory)),
                None => state.mapped.touch(key, rank).map(|it| (Arc::clone(it), Tier::Ssd)),
            };
            state.hits += u64::from(found.is_some() || stored.is_some());
            (found, stored)
        });
        let (segment, tier) = match found {
            Some(found) => found,
            None => (self.map(request, stored.as_ref()?).await?, Tier::Ssd),
        };
        // The pin may be newer than the segment.
        Some(match (request.pin, tier) {
            (Some(Tier::Ssd), _) if stored.as_ref().is_none_or(|it| !it.is_pinned) => {
                match self.keep_on_disk(request, &segment, Rank::PINNED).await {
                    true => {
                        self.change(|state| state.memory.remove(&request.key));
                        (segment, Tier::Ssd)
                    }
                    false => (segment, tier),
                }
            }
            (Some(Tier::Memory), Tier::Ssd)
                if self.has_memory_for(segment.bytes(), Rank::PINNED) =>
            {
                let copy = Arc::new(segment.copied());
                let is_kept = self.keep_in_memory(request, &copy, Rank::PINNED);
                (copy, if is_kept { Tier::Memory } else { Tier::Ssd })
            }
            _ => (segment, tier),
        })
    }

    async fn map(&self, request: &Request, stored: &Stored) -> Option<Arc<Segment>> {
        let (file, key, ty) = (stored.clone(), request.key, request.ty.clone());
        match spawn_blocking(move || file.map(&ty)).await.ok()? {
            Ok(segment) => {
                let segment = Arc::new(segment);
                self.change(|state| {
                    let rank = state.rank_now(request);
                    state.mapped.insert(
                        key,
                        (Arc::clone(&request.table), Arc::clone(&segment)),
                        1,
                        rank,
                    );
                    state.mapped.shrink_to(MAX_MAPPINGS)
                });
                Some(segment)
            }
            Err(error) => {
                tracing::warn!(file = %stored.path.display(), %error, "dropped a file of the column cache");
                self.change(|state| state.disk.remove(&key)).iter().for_each(Stored::delete);
                None
            }
        }
    }

    /// Notes that a statement lacks a segment of about so many bytes.
    pub(crate) fn ask(
        &self,
        request: &Request,
        statement: i64,
        bytes: u64,
    ) -> Result<Permit<'_>, Refusal> {
        let mut state = self.state.lock();
        let now = state.rank_now(request).last_use;
        state.misses += 1;
        let precedence = match request.pin {
            Some(_) => Rank::PINNED,
            None => state.demand.note(request.key, statement, now).ok_or(Refusal::Unwanted)?,
        };
        let has_room = state.memory.has_room(bytes, self.room_bytes(), precedence)
            || state.disk.has_room(bytes.max(MIN_FILE_BYTES), u64::MAX, precedence);
        if !has_room {
            return Err(Refusal::NoRoom);
        }
        if !state.building.insert(request.key) {
            return Err(Refusal::Unwanted);
        }
        let request = request.clone();
        Ok(Permit { cache: self, request, precedence, scaffold_bytes: 0, is_used: false })
    }

    pub(crate) fn is_memory_full_of_pins(&self, bytes: u64) -> bool {
        !self.has_memory_for(bytes, Rank::PINNED)
    }

    fn has_memory_for(&self, bytes: u64, precedence: Rank) -> bool {
        self.state.lock().memory.has_room(
            bytes + MEMORY_OVERHEAD_BYTES,
            self.room_bytes(),
            precedence,
        )
    }

    fn keep_in_memory(&self, request: &Request, segment: &Arc<Segment>, precedence: Rank) -> bool {
        let bytes = segment.bytes() + MEMORY_OVERHEAD_BYTES;
        let pushed_out = self.change(|state| {
            let pushed_out = state.memory.make_room(bytes, self.room_bytes(), precedence)?;
            let rank = state.rank_now(request);
            state.memory.insert(
                request.key,
                (Arc::clone(&request.table), Arc::clone(segment)),
                bytes,
                rank,
            );
            Some(pushed_out)
        });
        pushed_out.is_some()
    }

    async fn keep_on_disk(
        &self,
        request: &Request,
        segment: &Arc<Segment>,
        precedence: Rank,
    ) -> bool {
        let Some(stored) = self.state.lock().folder.as_ref().map(|it| it.place_for(request)) else {
            return false;
        };
        let (key, bytes) = (request.key, segment.bytes().max(MIN_FILE_BYTES));
        let pushed_out = self.change(|state| {
            let mut pushed_out = state.disk.make_room(bytes, u64::MAX, precedence)?;
            pushed_out.extend(state.disk.remove(&key));
            state.forget_deleted_files(&pushed_out);
            Some(pushed_out)
        });
        let Some(pushed_out) = pushed_out else { return false };
        let (file, segment) = (stored.clone(), Arc::clone(segment));
        let written = spawn_blocking(move || {
            pushed_out.iter().for_each(Stored::delete);
            file.write(segment.blob())
        });
        if let Err(error) = written.await.unwrap_or_else(|error| Err(error.into())) {
            tracing::warn!(file = %stored.path.display(), %error, "could not write to the column cache");
            return false;
        }
        self.change(|state| {
            let rank = state.rank_now(request);
            state.disk.insert(key, (Arc::clone(&request.table), stored), bytes, rank);
        });
        true
    }
}

impl State {
    /// A mapping would keep its file's space.
    fn forget_deleted_files(&mut self, files: &[Stored]) {
        files.iter().for_each(|file| _ = self.mapped.remove(&file.key));
    }
}

impl Permit<'_> {
    /// False if the memory cannot be had without pushing out a segment that has precedence.
    pub fn grow(&mut self, bytes: u64) -> bool {
        self.is_used = true;
        let cache = self.cache;
        let room = cache.room_bytes();
        let pushed_out =
            cache.change(|state| state.memory.make_room_within(bytes, room, self.precedence));
        if pushed_out.is_some() {
            self.scaffold_bytes += bytes;
            cache.scaffold_bytes.fetch_add(bytes, Relaxed);
        }
        pushed_out.is_some()
    }

    /// Gives the best tier that has taken it.
    pub async fn keep(mut self, segment: &Arc<Segment>) -> Option<Tier> {
        self.is_used = true;
        self.cache.scaffold_bytes.fetch_sub(std::mem::take(&mut self.scaffold_bytes), Relaxed);
        let Self { cache, request, precedence, .. } = &self;
        if request.pin == Some(Tier::Ssd) && cache.keep_on_disk(request, segment, *precedence).await
        {
            return Some(Tier::Ssd);
        }
        let is_in_memory = cache.keep_in_memory(request, segment, *precedence);
        let is_on_disk = (request.is_remote || !is_in_memory)
            && cache.keep_on_disk(request, segment, *precedence).await;
        is_in_memory.then_some(Tier::Memory).or(is_on_disk.then_some(Tier::Ssd))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.cache.scaffold_bytes.fetch_sub(self.scaffold_bytes, Relaxed);
        let mut state = self.cache.state.lock();
        state.building.remove(&self.request.key);
        if self.is_used {
            state.demand.forget(&self.request.key);
        }
    }
}
