//! Local copies of libraries and jars, named by their contents.
//!
//! A library that was overwritten while it is loaded would crash the process, so none is loaded from
//! its own place.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use nyala_functions::CodeFile;
use nyala_storage::{DataFile, Storage, digest_of};
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};

use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 512 << 20;

pub(super) struct CodeFiles {
    folder: PathBuf,
    /// By URL: the file as it was when it was last read, with its digest.
    versions: Mutex<HashMap<String, (DataFile, u128)>>,
    copies: Mutex<HashMap<u128, TempPath>>,
}

impl CodeFiles {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), versions: Mutex::default(), copies: Mutex::default() }
    }

    /// As it is now.
    pub async fn current(&self, storage: &Storage, url: &str) -> Result<CodeFile> {
        let version = storage.version_of(url).await?;
        let known =
            self.versions.lock().get(url).filter(|(known, _)| *known == version).map(|it| it.1);
        let digest = match known {
            Some(digest) => digest,
            None => self.copy(storage, url).await?,
        };
        self.versions.lock().insert(url.to_owned(), (version, digest));
        Ok(CodeFile { url: url.to_owned(), digest })
    }

    pub async fn path_of(&self, storage: &Storage, file: &CodeFile) -> Result<PathBuf> {
        let path = || self.copies.lock().get(&file.digest).map(|path| path.to_path_buf());
        if path().is_none() {
            self.copy(storage, &file.url).await?;
        }
        path().ok_or_else(|| {
            Error::Execution(format!(
                "{} differs from the file that the coordinator read",
                file.url
            ))
        })
    }

    /// Gives its digest.
    async fn copy(&self, storage: &Storage, url: &str) -> Result<u128> {
        let contents = storage.small_file(url, MAX_FILE_BYTES).await?;
        let digest = digest_of(&contents);
        let write = || {
            let mut copy = NamedTempFile::with_prefix_in("code-", &self.folder)?;
            copy.write_all(&contents).map(|()| copy.into_temp_path())
        };
        let copy = write().map_err(|error| {
            Error::Execution(format!(
                "Could not copy {url} to '{}': {error}",
                self.folder.display()
            ))
        })?;
        self.copies.lock().entry(digest).or_insert(copy);
        Ok(digest)
    }
}
