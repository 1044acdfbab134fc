//! The files that one query spills to, and the limit on their size.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion_common::{DataFusionError, Result};
use datafusion_execution::TaskContext;
use datafusion_execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::Stream;
use tempfile::NamedTempFile;

const READ_BYTES: u64 = 128 << 10;

/// It is both the disk manager's factory and an extension of the session's configuration.
#[derive(Debug)]
pub struct QueryScratch {
    folders: Arc<[PathBuf]>,
    next_folder: AtomicUsize,
    usage: Arc<Usage>,
    /// Why nothing may spill.
    ban: OnceLock<String>,
}

#[derive(Debug)]
struct Usage {
    bytes: AtomicU64,
    limit_bytes: u64,
}

impl QueryScratch {
    /// Files go to each of the `folders` in turn, of which there is at least one.
    pub fn new(folders: Arc<[PathBuf]>, limit_bytes: u64) -> Self {
        let usage = Arc::new(Usage { bytes: AtomicU64::new(0), limit_bytes });
        let scratch =
            Self { folders, next_folder: AtomicUsize::new(0), usage, ban: OnceLock::new() };
        if limit_bytes == 0 {
            scratch.forbid("SCRATCH_LIMIT is 0".to_owned());
        }
        scratch
    }

    pub fn forbid(&self, reason: String) {
        self.ban.get_or_init(|| reason);
    }

    /// Why nothing may spill, if that is so.
    pub fn ban(&self) -> Option<&str> {
        self.ban.get().map(String::as_str)
    }
}

pub(crate) fn may_spill(task: &TaskContext) -> bool {
    task.session_config()
        .get_extension::<QueryScratch>()
        .is_none_or(|scratch| scratch.ban().is_none())
}

impl TempFileFactory for QueryScratch {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        if let Some(reason) = self.ban() {
            let message = format!("the query needs more memory, and may not spill since {reason}");
            return Err(DataFusionError::ResourcesExhausted(message));
        }
        let folder = &self.folders[self.next_folder.fetch_add(1, Relaxed) % self.folders.len()];
        let file = NamedTempFile::new_in(folder).map_err(|error| failure_in(folder, &error))?;
        let (usage, bytes) = (Arc::clone(&self.usage), AtomicU64::new(0));
        Ok(Arc::new(ScratchFile(Arc::new(OpenFile { file, usage, bytes }))))
    }
}

fn failure_in(folder: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("Could not spill to '{}': {error}", folder.display()))
}

struct OpenFile {
    file: NamedTempFile,
    usage: Arc<Usage>,
    bytes: AtomicU64,
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.usage.bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

/// The file is removed when the last of these is dropped.
#[derive(Clone)]
struct ScratchFile(Arc<OpenFile>);

impl SpillFile for ScratchFile {
    fn path(&self) -> Option<&Path> {
        Some(self.0.file.path())
    }

    fn size(&self) -> Option<u64> {
        Some(self.0.bytes.load(Relaxed))
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let file = File::open(self.0.file.path())?;
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(READ_BYTES as usize);
            match (&file).take(READ_BYTES).read_to_end(&mut chunk) {
                Ok(0) => None,
                read => Some(read.map(|_| chunk.into()).map_err(Into::into)),
            }
        });
        Ok(Box::pin(futures::stream::iter(chunks)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for ScratchFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (OpenFile { file, usage, .. }, length) = (&*self.0, bytes.len() as u64);
        self.0.bytes.fetch_add(length, Relaxed);
        if usage.bytes.fetch_add(length, Relaxed) + length > usage.limit_bytes {
            let limit = usage.limit_bytes;
            return Err(io::Error::other(format!(
                "Scratch space limit exceeded: the query needs more than its SCRATCH_LIMIT of {limit} bytes"
            )));
        }
        let folder = file.path().parent().unwrap_or(file.path());
        file.as_file().write_all(bytes).map_err(|error| failure_in(folder, &error))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for ScratchFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn files_count_towards_the_limit_until_they_are_dropped() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let paths = folders.each_ref().map(|folder| folder.path().to_owned());
        let scratch = QueryScratch::new(paths.clone().into(), 10);
        let [first, second] = [(); 2].map(|()| scratch.create_temp_file("").unwrap());
        assert_eq!(
            [&first, &second].map(|file| file.path().unwrap().parent().unwrap()),
            paths.each_ref()
        );

        first.open_writer().unwrap().write_all(b"eight by").unwrap();
        assert_eq!(
            first.read_stream().unwrap().try_collect::<Vec<_>>().await.unwrap(),
            ["eight by"]
        );
        let refusal = second.open_writer().unwrap().write_all(b"tes").unwrap_err();
        assert!(refusal.to_string().ends_with("SCRATCH_LIMIT of 10 bytes"), "{refusal}");
        drop((first, second));
        assert!(paths.iter().all(|folder| folder.read_dir().unwrap().next().is_none()));
        scratch
            .create_temp_file("")
            .unwrap()
            .open_writer()
            .unwrap()
            .write_all(b"ten bytes!")
            .unwrap();
    }
}
