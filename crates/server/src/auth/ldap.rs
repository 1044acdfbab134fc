//! Passwords and groups from an LDAP directory. Each question has a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use ldap3::{LdapConnAsync, LdapConnSettings, Scope, SearchEntry, dn_escape, ldap_escape};

const MAX_ANSWER_TIME: Duration = Duration::from_secs(10);
/// Of a bind: a wrong password, an unknown name, a malformed one, and a locked account.
const REFUSALS: [u32; 4] = [49, 32, 34, 53];

/// How a user's name becomes that of their entry.
pub enum UserLookup {
    /// In which `#UID` stands for it.
    Pattern(String),
    /// A base, and a filter in which `{0}` stands for it.
    Search(String, String),
}

pub struct Ldap {
    pub uri: String,
    pub starts_tls: bool,
    pub tls: Arc<rustls::ClientConfig>,
    pub users: UserLookup,
    /// A base, and a filter in which `{0}` is the user's name and `{1}` that of their entry.
    pub groups: Option<(String, String)>,
    /// Who searches, with their password. Otherwise nobody in particular does.
    pub searcher: Option<(String, String)>,
}

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A directory takes many spellings with spaces or beyond ASCII for the same name.
fn is_plain(user: &str) -> bool {
    !user.is_empty() && user.bytes().all(|byte| byte.is_ascii_graphic() && !b"{}".contains(&byte))
}

impl Ldap {
    pub(super) async fn accepts(&self, user: &str, password: &str) -> Result<bool> {
        // A bind without a password succeeds, as nobody.
        if !is_plain(user) || password.is_empty() {
            return Ok(false);
        }
        let check = async {
            let mut directory = self.connect(matches!(self.users, UserLookup::Search(..))).await?;
            let Some(entry) = self.entry_of(&mut directory, user).await? else { return Ok(false) };
            let bound = directory.simple_bind(&entry, password).await?;
            Ok(!REFUSALS.contains(&bound.rc) && bound.success().map(|_| true)?)
        };
        tokio::time::timeout(MAX_ANSWER_TIME, check).await?
    }

    /// By their `cn`.
    pub(super) async fn groups_of(&self, user: &str) -> Result<Vec<String>> {
        let Some((base, filter)) = self.groups.as_ref().filter(|_| is_plain(user)) else {
            return Ok(Vec::new());
        };
        let find = async {
            let mut directory = self.connect(true).await?;
            let Some(entry) = self.entry_of(&mut directory, user).await? else {
                return Ok(Vec::new());
            };
            let filter =
                filter.replace("{0}", &ldap_escape(user)).replace("{1}", &ldap_escape(entry));
            let groups = search(&mut directory, base, &filter).await?.into_iter();
            let mut names =
                Vec::from_iter(groups.flat_map(|group| group.attrs.into_values().flatten()));
            names.sort();
            Ok(names)
        };
        tokio::time::timeout(MAX_ANSWER_TIME, find).await?
    }

    async fn connect(&self, is_to_search: bool) -> Result<ldap3::Ldap> {
        let settings =
            LdapConnSettings::new().set_config(Arc::clone(&self.tls)).set_starttls(self.starts_tls);
        let (connection, mut directory) = LdapConnAsync::with_settings(settings, &self.uri).await?;
        tokio::spawn(tokio::time::timeout(MAX_ANSWER_TIME, connection.drive()));
        if let Some((name, password)) = self.searcher.as_ref().filter(|_| is_to_search) {
            directory.simple_bind(name, password).await?.success()?;
        }
        Ok(directory)
    }

    /// `None` unless there is just one.
    async fn entry_of(&self, directory: &mut ldap3::Ldap, user: &str) -> Result<Option<String>> {
        Ok(match &self.users {
            UserLookup::Pattern(pattern) => Some(pattern.replace("#UID", &dn_escape(user))),
            UserLookup::Search(base, filter) => {
                let mut found =
                    search(directory, base, &filter.replace("{0}", &ldap_escape(user))).await?;
                found.pop().filter(|_| found.is_empty()).map(|entry| entry.dn)
            }
        })
    }
}

async fn search(directory: &mut ldap3::Ldap, base: &str, filter: &str) -> Result<Vec<SearchEntry>> {
    let (entries, _) = directory.search(base, Scope::Subtree, filter, ["cn"]).await?.success()?;
    Ok(entries.into_iter().map(SearchEntry::construct).collect())
}
