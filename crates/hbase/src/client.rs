//! The one JVM that holds this process's connection to HBase.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nyala_catalog::{HBaseMapping, HBaseSource};
use nyala_jvm::{Connection, Jvm, Launcher, Patience, Program, Reader, Request, Settings};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::Error;

static PROGRAM: Program = Program {
    main_class: "HBaseTables",
    sources: &[("HBaseTables.java", include_str!("../java/HBaseTables.java"))],
    flag: "--hbase-class-path",
    needs: "HBase's jars and the folder of hbase-site.xml",
};

/// The requests, as `HBaseTables.java` reads them.
const OPEN: u8 = 0;
const CHECK: u8 = 1;
const REGIONS: u8 = 2;
pub(crate) const GET: u8 = 3;
pub(crate) const SCAN: u8 = 4;
pub(crate) const NEXT: u8 = 5;

/// Regions only divide the work, so old ones give the same rows.
const MAX_AGE_OF_REGIONS: Duration = Duration::from_secs(60);

/// For questions about a table, some of which come from statements that cannot be cancelled.
const MAX_WAIT_FOR_METADATA: Duration = Duration::from_secs(120);

type Regions = Arc<[Region]>;

#[derive(Debug)]
pub struct HBase {
    launcher: Launcher,
    jvm: Mutex<Option<Arc<Jvm>>>,
    regions: Mutex<HashMap<String, (Instant, Regions)>>,
}

#[derive(Debug)]
pub struct Region {
    pub start: Vec<u8>,
    pub server: String,
    /// HBase counts whole megabytes, so this is at least one.
    pub bytes: u64,
}

/// A connection that is set up to read some columns of one table.
pub(crate) struct Session {
    connection: Connection,
    table: String,
    stopped: [CancellationToken; 1],
    /// For rows there is none, as HBase's client has its own.
    limit: Option<Duration>,
}

impl Region {
    /// If each row had every mapped cell.
    pub fn estimated_rows(&self, mapping: &HBaseMapping) -> u64 {
        /// HBase stores the row's key, the column's name and a time with each value.
        const CELL_BYTES: u64 = 50;
        self.bytes / (CELL_BYTES * (mapping.columns.len() as u64 - 1).max(1))
    }
}

/// All of it blocks.
impl HBase {
    pub fn new(settings: Settings) -> Self {
        Self {
            launcher: Launcher::new(&PROGRAM, settings),
            jvm: Mutex::default(),
            regions: Mutex::default(),
        }
    }

    /// Fails unless the table and its families exist.
    pub fn check(&self, mapping: &HBaseMapping, stopped: &CancellationToken) -> Result<(), Error> {
        self.inquire(mapping, stopped)?.ask(&Request::new(CHECK), |_| Ok(()))
    }

    /// In order. The first starts at the empty key.
    pub fn regions(
        &self,
        mapping: &HBaseMapping,
        stopped: &CancellationToken,
    ) -> Result<Regions, Error> {
        let mut known = self.regions.lock();
        known.retain(|_, (since, _)| since.elapsed() < MAX_AGE_OF_REGIONS);
        if let Some((_, regions)) = known.get(&mapping.table) {
            return Ok(Arc::clone(regions));
        }
        drop(known);
        let mut regions =
            self.inquire(mapping, stopped)?.ask(&Request::new(REGIONS), |answer| {
                let count = answer.count()?;
                let region = |_| {
                    let (start, server) = (answer.bytes()?.to_vec(), answer.text()?);
                    Ok(Region { start, server, bytes: (answer.count()?.max(1) as u64) << 20 })
                };
                (0..count).map(region).collect::<Result<Vec<_>, _>>()
            })?;
        // While one splits, HBase may list its parts too, or neither.
        regions.sort_by(|a, b| a.start.cmp(&b.start));
        regions.dedup_by(|a, b| a.start == b.start);
        if regions.first().is_none_or(|first| !first.start.is_empty()) {
            regions.insert(0, Region { start: Vec::new(), server: String::new(), bytes: 1 << 20 });
        }
        let regions = Arc::<[_]>::from(regions);
        self.regions.lock().insert(mapping.table.clone(), (Instant::now(), Arc::clone(&regions)));
        Ok(regions)
    }

    fn inquire(
        &self,
        mapping: &HBaseMapping,
        stopped: &CancellationToken,
    ) -> Result<Session, Error> {
        Ok(Session {
            limit: Some(MAX_WAIT_FOR_METADATA),
            ..self.open(mapping, &[], false, stopped)?
        })
    }

    /// `read` has indexes among the mapping's columns.
    pub(crate) fn open(
        &self,
        mapping: &HBaseMapping,
        read: &[usize],
        caches_blocks: bool,
        stopped: &CancellationToken,
    ) -> Result<Session, Error> {
        let (table, stopped) = (mapping.table.clone(), [stopped.clone()]);
        let connection = self.connect(Patience { stopped: &stopped, limit: None });
        let connection = connection.map_err(|cause| Error { table: table.clone(), cause })?;
        let mut request = Request::new(OPEN);
        request.bytes(&table).flag(caches_blocks);
        let all = Vec::from_iter(0..mapping.columns.len());
        for indexes in [&all[..], read] {
            request.count(indexes.len());
            for &index in indexes {
                match &mapping.columns[index].source {
                    HBaseSource::RowKey => request.count(0),
                    HBaseSource::Timestamp => request.count(1),
                    HBaseSource::Family(family) => request.count(2).bytes(family),
                    HBaseSource::Cell { family, qualifier } => {
                        request.count(3).bytes(family).bytes(qualifier)
                    }
                };
            }
        }
        let mut session = Session { connection, table, stopped, limit: None };
        session.ask(&request, |_| Ok(())).map(|()| session)
    }

    fn connect(&self, patience: Patience) -> nyala_jvm::Result<Connection> {
        let mut jvm = self.jvm.lock();
        match jvm.as_ref().map(|jvm| jvm.connect(patience)) {
            Some(outcome @ (Ok(_) | Err(nyala_jvm::Error::Stopped))) => outcome,
            _ => jvm.insert(Arc::new(self.launcher.start(patience)?)).connect(patience),
        }
    }
}

impl Session {
    pub fn ask<T>(
        &mut self,
        request: &Request,
        read: impl FnOnce(&mut Reader) -> nyala_jvm::Result<T>,
    ) -> Result<T, Error> {
        let answer =
            self.connection.ask(request, Patience { stopped: &self.stopped, limit: self.limit });
        let found = answer.and_then(|answer| read(&mut Reader(&answer)));
        found.map_err(|cause| Error { table: self.table.clone(), cause })
    }
}
