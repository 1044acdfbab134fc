//! The process's Kerberos login, tickets for services, and those of clients.
//! `docs/kerberos.md` is the manual.
//!
//! As in Hadoop, a process has one identity: that of [`log_in`], or else of the user's ticket
//! cache. MIT's library is loaded when it is first needed, so a build does not depend on it.

mod context;
mod credential;
mod library;
mod login;
mod principal;

pub use context::{Accepted, Context, accept_ticket, start_context};
pub use credential::Keytab;
pub use login::{check_identity, keytab, log_in, renewal_failure};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "This nyala was built without Kerberos. Build it with `--features kerberos`, or without \
         `--no-default-features`"
    )]
    NotBuilt,
    #[error(
        "Kerberos needs MIT's GSSAPI library, which could not be loaded ({0}). Install the \
         package libgssapi-krb5-2 on Debian, or krb5-libs on Red Hat"
    )]
    NoLibrary(String),
    #[error("Could not log in to Kerberos as {principal} with the keytab '{keytab}': {cause}")]
    Login { principal: String, keytab: String, cause: String },
    #[error("There is no Kerberos ticket ({0}). Run kinit, or give --principal and --keytab-file")]
    NoTicket(String),
    #[error("Could not get a Kerberos ticket for {service}: {cause}")]
    Service { service: String, cause: String },
    #[error("The Kerberos ticket was refused: {0}")]
    Refused(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Fails if this build or this machine cannot use Kerberos.
pub fn check_available() -> Result<()> {
    library::Gssapi::get().map(drop)
}
