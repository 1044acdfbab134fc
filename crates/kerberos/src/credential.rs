//! The ticket-granting ticket: from a keytab, or from the user's cache.

use std::ffi::{CString, c_int};
use std::fs::File;
use std::io::Read;
use std::ptr::{null, null_mut};
use std::time::Duration;

use crate::library::{Failure, Gssapi, Handle, INDEFINITE, KERBEROS, OidSet, Store};
use crate::{Error, Result};

const TO_INITIATE: c_int = 1;
const TO_ACCEPT: c_int = 2;
const KEYTAB_MAGIC: u8 = 5;

const KRB5KDC_ERR_PREAUTH_FAILED: i32 = -1765328360;
const KRB5KRB_AP_ERR_BAD_INTEGRITY: i32 = -1765328353;
const KRB5_CC_NOTFOUND: i32 = -1765328243;
const KRB5_FCC_NOFILE: i32 = -1765328189;

pub(crate) struct Credential {
    pub handle: Handle,
    /// Zero once the ticket has expired.
    pub life_left: Duration,
}

#[derive(Clone, Debug)]
pub struct Keytab {
    pub principal: String,
    pub path: String,
    /// Where the tickets are kept: in memory, and by this name for all that use the library.
    pub cache: String,
}

impl Keytab {
    /// Asks the KDC if the cache has no ticket, or one that is past half of its life. In the second
    /// case the library hides a failure, and gives the old ticket.
    pub(crate) fn credential(&self) -> Result<Credential> {
        let gssapi = Gssapi::get()?;
        let text = |text: String| CString::new(text).map_err(|error| self.failed(error));
        let (path, cache) = (text(format!("FILE:{}", self.path))?, text(self.cache.clone())?);
        let pairs =
            [[c"client_keytab".as_ptr(), path.as_ptr()], [c"ccache".as_ptr(), cache.as_ptr()]];
        let store = Store(pairs.len() as u32, pairs.as_ptr());
        let name = gssapi.name(&self.principal);
        let acquired = name.and_then(|name| acquire(gssapi, Some((&name, &store))));
        acquired.map_err(|failure| self.failed(self.explain(failure)))
    }

    /// For tickets to any principal of the keytab, since browsers ask for `HTTP/host`.
    pub(crate) fn acceptor(&self) -> Result<Handle> {
        let gssapi = Gssapi::get()?;
        let path =
            CString::new(format!("FILE:{}", self.path)).map_err(|error| self.failed(error))?;
        let pairs = [[c"keytab".as_ptr(), path.as_ptr()]];
        let (store, mut handle) = (Store(1, pairs.as_ptr()), Handle::new(gssapi.gss_release_cred));
        // SAFETY: Each pointer is to a live value, or is a null that stands for a default.
        let acquired = gssapi.check(|minor| unsafe {
            (gssapi.gss_acquire_cred_from)(
                minor,
                null_mut(),
                INDEFINITE,
                null(),
                TO_ACCEPT,
                &raw const store,
                &raw mut handle.pointer,
                null_mut(),
                null_mut(),
            )
        });
        acquired.map(|_| handle).map_err(|failure| self.failed(failure.message))
    }

    fn explain(&self, Failure { code, message }: Failure) -> String {
        match code {
            KRB5KDC_ERR_PREAUTH_FAILED | KRB5KRB_AP_ERR_BAD_INTEGRITY => {
                format!("its key is not the one that the KDC has now ({message})")
            }
            // Whatever keeps it from finding a key, the library speaks only of the empty cache.
            KRB5_CC_NOTFOUND | KRB5_FCC_NOFILE => {
                let mut magic = Vec::new();
                match File::open(&self.path).and_then(|file| file.take(1).read_to_end(&mut magic)) {
                    Err(error) => error.to_string(),
                    Ok(_) if magic != [KEYTAB_MAGIC] => "the file is not a keytab".to_owned(),
                    Ok(_) => "it has no key for that principal; `klist -k` lists them".to_owned(),
                }
            }
            _ => message,
        }
    }

    pub(crate) fn failed(&self, cause: impl ToString) -> Error {
        let (principal, keytab) = (self.principal.clone(), self.path.clone());
        Error::Login { principal, keytab, cause: cause.to_string() }
    }
}

/// The one that `kinit` has left.
pub(crate) fn of_user() -> Result<Credential> {
    match acquire(Gssapi::get()?, None) {
        Ok(credential) if !credential.life_left.is_zero() => Ok(credential),
        Ok(_) => Err(Error::NoTicket("the one in the cache has expired".to_owned())),
        Err(failure) => Err(Error::NoTicket(failure.message)),
    }
}

fn acquire(gssapi: &Gssapi, source: Option<(&Handle, &Store)>) -> Result<Credential, Failure> {
    let (name, store) =
        source.map_or((null_mut(), null()), |(name, store)| (name.pointer, &raw const *store));
    let (mechanism, mut handle, mut seconds) = (KERBEROS, Handle::new(gssapi.gss_release_cred), 0);
    // SAFETY: Each pointer is to a live value, or is a null that stands for a default.
    gssapi.check(|minor| unsafe {
        (gssapi.gss_acquire_cred_from)(
            minor,
            name,
            INDEFINITE,
            &OidSet(1, &raw const mechanism),
            TO_INITIATE,
            store,
            &raw mut handle.pointer,
            null_mut(),
            &raw mut seconds,
        )
    })?;
    Ok(Credential { handle, life_left: Duration::from_secs(seconds.into()) })
}
