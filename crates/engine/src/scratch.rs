//! The folders that operators spill to.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Error, Result};

/// Processes may share a scratch folder, each holding a shared lock on the file beside it.
pub(crate) struct Scratch {
    folders: Arc<[PathBuf]>,
    locks: Vec<File>,
}

impl Scratch {
    /// A `chosen` folder may hold other files, so it gets a subfolder, which is all that is cleared.
    pub fn open(data_dir: &Path, chosen: &[PathBuf]) -> Result<Self> {
        let folders: Arc<[_]> = match chosen {
            [] => [data_dir.join("scratch")].into(),
            _ => chosen.iter().map(|folder| folder.join("nyala-scratch")).collect(),
        };
        let lock = |folder: &PathBuf| {
            clear_and_lock(folder).map_err(|error| {
                Error::Execution(format!(
                    "Could not use the scratch folder '{}': {error}",
                    folder.display()
                ))
            })
        };
        Ok(Self { locks: folders.iter().map(lock).collect::<Result<_>>()?, folders })
    }

    pub fn folders(&self) -> Arc<[PathBuf]> {
        Arc::clone(&self.folders)
    }

    /// The process may end before the tasks of a stopped query have dropped their files.
    pub fn close(&self) {
        for (folder, lock) in self.folders.iter().zip(&self.locks) {
            if lock.try_lock().is_ok() {
                // What stays is cleared at the next start.
                fs::remove_dir_all(folder).and_then(|()| fs::create_dir(folder)).ok();
            }
            lock.unlock().ok();
        }
    }
}

/// Clears what a killed process left, unless another process may be spilling there now.
fn clear_and_lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.with_extension("lock"))?;
    if lock.try_lock().is_ok() {
        fs::remove_dir_all(folder)?;
    }
    lock.lock_shared()?;
    fs::create_dir_all(folder)?;
    Ok(lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leftovers_go_only_when_nobody_else_uses_the_folder() {
        let data_dir = tempfile::tempdir().unwrap();
        let first = Scratch::open(data_dir.path(), &[]).unwrap();
        let spilled = first.folders[0].join("run");
        fs::write(&spilled, "rows").unwrap();

        let second = Scratch::open(data_dir.path(), &[]).unwrap();
        assert!(spilled.exists());

        second.close();
        assert!(spilled.exists());
        first.close();
        assert!(!spilled.exists());

        fs::write(&spilled, "rows").unwrap();
        drop((first, second));
        let third = Scratch::open(data_dir.path(), &[]).unwrap();
        assert!(third.folders[0].exists() && !spilled.exists());
    }

    #[test]
    fn other_files_in_a_chosen_folder_stay() {
        let (data_dir, chosen) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(chosen.path().join("notes"), "keep").unwrap();
        let scratch = Scratch::open(data_dir.path(), &[chosen.path().into()]).unwrap();
        assert!(scratch.folders[0].starts_with(chosen.path()));
        assert!(chosen.path().join("notes").exists());
    }
}
