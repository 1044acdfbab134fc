//! Lines of `user:hash`, as `htpasswd -B` writes them. The file is read again when it changes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

type Hashes = BTreeMap<String, String>;
/// When the file was changed, and its size.
type Stamp = (SystemTime, u64);

pub struct PasswordFile {
    path: PathBuf,
    known: Mutex<(Option<Stamp>, Hashes)>,
}

impl PasswordFile {
    pub fn open(path: &Path) -> Result<Self, String> {
        let file = Self { path: path.to_owned(), known: Mutex::default() };
        file.hash_of("").map(|_| file)
    }

    /// While the file is unreadable, nobody logs in: it may have been changed to shut someone out.
    pub(super) fn hash_of(&self, user: &str) -> Result<Option<String>, String> {
        let problem = |cause: String| {
            format!("Could not use the password file '{}': {cause}", self.path.display())
        };
        let stamp =
            std::fs::metadata(&self.path).and_then(|file| Ok((file.modified()?, file.len())));
        let stamp = Some(stamp.map_err(|error| problem(error.to_string()))?);
        let mut known = self.known.lock();
        if known.0 != stamp {
            let text =
                std::fs::read_to_string(&self.path).map_err(|error| problem(error.to_string()))?;
            *known = (stamp, parse(&text).map_err(problem)?);
        }
        Ok(known.1.get(user).cloned())
    }

    pub(super) fn any_hash(&self) -> String {
        self.known.lock().1.values().next().cloned().unwrap_or_default()
    }
}

/// No error quotes a line, which may hold a password by mistake.
fn parse(text: &str) -> Result<Hashes, String> {
    let mut hashes = Hashes::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (user, hash) =
            line.split_once(':').map(|(user, hash)| (user.trim(), hash.trim())).unwrap_or_default();
        if user.is_empty() || hash.parse::<bcrypt::HashParts>().is_err() {
            return Err(format!(
                "line {number} is not a name, a colon and a bcrypt hash, as `htpasswd -B` writes them"
            ));
        }
        if hashes.insert(user.to_owned(), hash.to_owned()).is_some() {
            return Err(format!("it has the user '{user}' twice"));
        }
    }
    Ok(hashes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_from_any_editor_and_its_errors_quote_no_password() {
        let hash = bcrypt::hash("pw", 4).unwrap();
        let saved = format!("\u{feff}# staff\r\nada:{hash}\r\n\r\n bob : {hash} ");
        assert_eq!(parse(&saved), parse(&format!("ada:{hash}\nbob:{hash}\n")));
        assert_eq!(parse(&saved).unwrap().len(), 2);
        for bad in ["ada:hunter2".to_owned(), "hunter2".to_owned(), format!("a:{hash}\na:{hash}")] {
            assert!(!parse(&bad).unwrap_err().contains("hunter2"));
        }
    }
}
