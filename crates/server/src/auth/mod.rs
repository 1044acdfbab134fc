//! Who a client is, by the same rules on every port.

pub(crate) mod http;
mod ldap;
mod password_file;
mod proxies;
mod throttle;

use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use nyala_engine::{Engine, Identity, groups_in_operating_system};
use nyala_kerberos::Accepted;
use parking_lot::Mutex;
use sha2::Sha256;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

pub use self::ldap::{Ldap, UserLookup};
pub use self::password_file::PasswordFile;
pub use self::proxies::{Delegations, Proxies};
use self::throttle::Throttle;

/// Over HTTP each call brings its password, which is slow to check by design.
const MAX_CACHED_TIME: Duration = Duration::from_secs(60);
const MAX_CACHED_ENTRIES: usize = 10_000;
/// Hashes that are worked out at once, so that logins cannot take all cores.
const MAX_HASHINGS: usize = 2;

#[derive(Default)]
pub struct Security {
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub password_file: Option<PasswordFile>,
    pub ldap: Option<Ldap>,
    /// The realms whose Kerberos tickets are taken.
    pub realms: Vec<String>,
    pub proxies: Proxies,
    /// By which browsers may reach a server that has no authentication. The first is its own.
    pub host_names: Vec<String>,
}

impl Security {
    pub fn takes_passwords(&self) -> bool {
        self.password_file.is_some() || self.ldap.is_some()
    }

    pub fn authenticates(&self) -> bool {
        self.takes_passwords() || !self.realms.is_empty()
    }

    pub(crate) fn url_of(&self, address: SocketAddr) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        match self.host_names.first().filter(|_| address.ip().is_unspecified()) {
            Some(name) => format!("{scheme}://{name}:{}", address.port()),
            None => format!("{scheme}://{address}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("This server needs a login: a password, or a Kerberos ticket")]
    Anonymous,
    #[error("The user name or the password is wrong")]
    WrongPassword,
    #[error("There have been too many failed logins; try again in a moment")]
    TooManyFailures,
    #[error("A user's name is limited to {} bytes", Identity::MAX_NAME_BYTES)]
    LongName,
    #[error("{0}")]
    Ticket(String),
    #[error("User '{proxy}' is not authorized to delegate to '{user}'")]
    NotAProxy { proxy: String, user: String },
    /// The log has the cause, which is not for strangers.
    #[error("The server could not look the user up; its log says why")]
    Unavailable,
}

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    tracing::error!(%cause, "could not look a user up");
    Refusal::Unavailable
}

/// The other end of a connection or a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Login {
    /// Proven, if the server authenticates. Otherwise it is only claimed, and may be empty.
    pub user: String,
    pub address: IpAddr,
    pub protocol: &'static str,
}

impl Login {
    pub fn nameless(address: IpAddr, protocol: &'static str) -> Self {
        Self { user: String::new(), address, protocol }
    }

    fn identity(&self) -> Identity {
        let Self { user, address, protocol } = self;
        Identity {
            user: user.clone(),
            client: address.to_string(),
            protocol,
            ..Identity::default()
        }
    }
}

struct Cache<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        let entries = self.0.lock();
        entries.get(key).filter(|(at, _)| at.elapsed() < MAX_CACHED_TIME).map(|(_, it)| it.clone())
    }

    fn insert(&self, key: K, value: V) {
        let mut entries = self.0.lock();
        if entries.len() >= MAX_CACHED_ENTRIES {
            entries.clear();
        }
        entries.insert(key, (Instant::now(), value));
    }
}

pub(crate) struct Gate {
    pub engine: Arc<Engine>,
    pub security: Security,
    bind: IpAddr,
    /// New at every start.
    key: [u8; 32],
    throttle: Throttle,
    hashings: Semaphore,
    /// By a signature of the address, the name and the password.
    good_passwords: Cache<Vec<u8>, ()>,
    groups: Cache<String, Vec<String>>,
}

impl Gate {
    pub fn new(engine: Arc<Engine>, security: Security, bind: IpAddr) -> Self {
        Self {
            engine,
            security,
            bind,
            key: rand::random(),
            throttle: Throttle::default(),
            hashings: Semaphore::new(MAX_HASHINGS),
            good_passwords: Cache(Mutex::default()),
            groups: Cache(Mutex::default()),
        }
    }

    fn signature(&self, parts: &[&str]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.key).expect("HMAC takes a key of any length");
        parts.iter().fold(mac, |mac: Hmac<Sha256>, part| {
            mac.chain_update(part.len().to_le_bytes()).chain_update(part)
        })
    }

    /// It also ties a cached password to the user's line in the password file.
    fn stored_hash(&self, user: &str) -> Result<Option<String>, Refusal> {
        let Some(file) = &self.security.password_file else { return Ok(None) };
        file.hash_of(user).map_err(unavailable)
    }

    pub fn without_credentials(&self, stranger: Login) -> Result<Login, Refusal> {
        if self.security.authenticates() { Err(Refusal::Anonymous) } else { Ok(stranger) }
    }

    pub async fn by_password(
        &self,
        stranger: Login,
        user: &str,
        password: &str,
    ) -> Result<Login, Refusal> {
        let mut login = Login {
            user: user[..user.floor_char_boundary(Identity::MAX_NAME_BYTES)].to_owned(),
            ..stranger
        };
        if !self.security.authenticates() {
            return Ok(login);
        }
        // LDAP ignores case, and one person must not come to have several names.
        if self.security.ldap.is_some() && self.stored_hash(user)?.is_none() {
            login.user.make_ascii_lowercase();
        }
        let attempt = self.throttle.begin(login.address, &login.user).await;
        let mut attempt = attempt.or_else(|refusal| self.audited(&login, Err(refusal)))?;
        let hash = self.stored_hash(&login.user)?;
        let parts = [
            &login.address.to_string(),
            &login.user,
            password,
            hash.as_deref().unwrap_or_default(),
        ];
        let signature = self.signature(&parts).finalize().into_bytes().to_vec();
        if self.good_passwords.get(&signature).is_none() {
            let check = async {
                self.throttle.wait_for_address(&mut attempt).await?;
                self.check_password(&login.user, password, hash).await
            };
            self.audited(&login, check.await)?;
            self.good_passwords.insert(signature, ());
        }
        attempt.succeed();
        Ok(login)
    }

    /// A user who is in the file is not looked for in LDAP.
    async fn check_password(
        &self,
        user: &str,
        password: &str,
        hash: Option<String>,
    ) -> Result<(), Refusal> {
        let is_right = match (&self.security.ldap, &self.security.password_file) {
            (Some(ldap), _) if hash.is_none() => {
                ldap.accepts(user, password).await.map_err(unavailable)?
            }
            (_, Some(file)) => {
                // An unknown name takes as long as a known one.
                let (is_known, hash) = (hash.is_some(), hash.unwrap_or_else(|| file.any_hash()));
                let (_turn, password) = (self.hashings.acquire().await, password.to_owned());
                let verified = spawn_blocking(move || bcrypt::verify(password, &hash)).await;
                verified.map_err(unavailable)?.unwrap_or(false) && is_known
            }
            _ => {
                return Err(Refusal::Ticket(
                    "This server takes Kerberos tickets, and no passwords".into(),
                ));
            }
        };
        is_right.then_some(()).ok_or(Refusal::WrongPassword)
    }

    /// As by Hadoop's default rule, the user is the first part of a principal of a known realm.
    pub async fn by_ticket(
        &self,
        stranger: Login,
        token: Vec<u8>,
    ) -> Result<(Login, Accepted), Refusal> {
        if self.security.realms.is_empty() {
            return Err(Refusal::Ticket("This server takes no Kerberos tickets".to_owned()));
        }
        let attempt = self.throttle.begin(stranger.address, "").await?;
        let accepted = spawn_blocking(move || nyala_kerberos::accept_ticket(&token))
            .await
            .map_err(unavailable)?;
        let accepted = accepted.map_err(|error| Refusal::Ticket(error.to_string()));
        let accepted = accepted.or_else(|refusal| self.audited(&stranger, Err(refusal)))?;
        let (name, realm) = accepted.client.rsplit_once('@').unwrap_or_default();
        let user = name.split('/').next().unwrap_or_default();
        let is_known = self.security.realms.iter().any(|known| known == realm)
            && !user.is_empty()
            && !name.contains('\\');
        let login =
            Login { user: if is_known { user } else { &accepted.client }.to_owned(), ..stranger };
        let unknown = || {
            Refusal::Ticket(format!(
                "The principal {} is not a plain name in a trusted realm",
                accepted.client
            ))
        };
        self.audited(&login, is_known.then_some(()).ok_or_else(unknown))?;
        attempt.succeed();
        Ok((login, accepted))
    }

    fn audited<T>(&self, login: &Login, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
        let refusal = outcome.as_ref().err().map(ToString::to_string);
        self.engine.audit(&login.identity(), "LOGIN", refusal.as_deref());
        outcome
    }

    /// Of whoever has logged in, or of the user whom they ask to act for.
    pub async fn identity(
        &self,
        login: &Login,
        acting_for: Option<&str>,
    ) -> Result<Identity, Refusal> {
        let mut identity = login.identity();
        if let Some(user) = acting_for.filter(|user| !user.is_empty() && *user != login.user) {
            identity.proxy = Some(std::mem::replace(&mut identity.user, user.to_owned()));
        }
        if identity.user.len() > Identity::MAX_NAME_BYTES {
            return Err(Refusal::LongName);
        }
        if !self.security.authenticates() {
            let user =
                if identity.user.is_empty() { "anonymous".to_owned() } else { identity.user };
            return Ok(Identity { user, proxy: None, ..identity });
        }
        let groups = self.groups_of(&identity.user).await?;
        if let Some(proxy) = &identity.proxy
            && !self.security.proxies.allow(proxy, &identity.user, &groups)
        {
            let refusal = Refusal::NotAProxy { proxy: proxy.clone(), user: identity.user.clone() };
            self.engine.audit(&identity, "DELEGATE", Some(&refusal.to_string()));
            return Err(refusal);
        }
        Ok(Identity { groups: Some(groups), ..identity })
    }

    async fn groups_of(&self, user: &str) -> Result<Vec<String>, Refusal> {
        let user = user.to_owned();
        if let Some(groups) = self.groups.get(&user) {
            return Ok(groups);
        }
        let name = user.clone();
        let groups = match self.security.ldap.as_ref().filter(|ldap| ldap.groups.is_some()) {
            Some(ldap) => ldap.groups_of(&name).await.map_err(unavailable)?,
            None => spawn_blocking(move || groups_in_operating_system(&name))
                .await
                .map_err(unavailable)?,
        };
        self.groups.insert(user, groups.clone());
        Ok(groups)
    }
}
