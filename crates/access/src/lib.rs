//! Roles and privileges: what has been granted, and what that allows.
//!
//! Grants are on names, as in Ranger, so they outlast a table that is dropped and made again.
//! Nothing here knows which tables exist, who owns them, or what a statement needs.

mod object;
mod policy;
mod store;
#[cfg(test)]
mod tests;

pub use nyala_syntax::statement::{Principal, PrincipalKind, Privilege};
pub use object::Object;
pub use policy::{Grant, Policy, Rights};
pub use store::{Change, PolicyStore};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Role '{0}' already exists.")]
    RoleExists(String),
    #[error("Role '{0}' does not exist.")]
    NoSuchRole(String),
    #[error("the state store failed: {0}")]
    Store(#[from] sqlx::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
