//! Reads the two files that describe the resource pools, and notices when they change.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use nyala_admission::{ConfigError, Pools};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolFiles {
    pub fair_scheduler: Option<PathBuf>,
    pub llama_site: Option<PathBuf>,
}

type Texts = Result<[Option<String>; 2], String>;

impl PoolFiles {
    fn read(&self) -> Texts {
        let read = |path: &Option<PathBuf>| {
            let text = path.as_ref().map(std::fs::read_to_string).transpose();
            text.map_err(|error| unusable(path, error))
        };
        Ok([read(&self.fair_scheduler)?, read(&self.llama_site)?])
    }

    fn parse(&self, texts: &Texts) -> Result<Pools, String> {
        let [allocations, site] = texts.as_ref()?;
        Pools::parse(allocations.as_deref(), site.as_deref()).map_err(|error| match error {
            ConfigError::Allocations(cause) => unusable(&self.fair_scheduler, cause),
            ConfigError::Site(cause) => unusable(&self.llama_site, cause),
        })
    }
}

fn unusable(path: &Option<PathBuf>, cause: impl std::fmt::Display) -> String {
    format!("Could not use the pool file '{}': {cause}", path.clone().unwrap_or_default().display())
}

pub(crate) struct Watcher {
    files: PoolFiles,
    texts: Texts,
    checked: Instant,
}

impl Watcher {
    pub fn open(files: PoolFiles) -> Result<(Self, Pools), String> {
        let texts = files.read();
        let pools = files.parse(&texts)?;
        Ok((Self { files, texts, checked: Instant::now() }, pools))
    }

    /// The new pools, if the files have changed. A bad edit is logged once, and changes nothing.
    pub fn poll(&mut self, now: Instant) -> Option<Pools> {
        if now - self.checked < CHECK_INTERVAL {
            return None;
        }
        self.checked = now;
        if std::mem::replace(&mut self.texts, self.files.read()) == self.texts {
            return None;
        }
        let pools = self.files.parse(&self.texts);
        match &pools {
            Ok(_) => tracing::info!("reloaded the resource pools"),
            Err(cause) => tracing::warn!(?cause, "kept the previous resource pools"),
        }
        pools.ok()
    }
}
