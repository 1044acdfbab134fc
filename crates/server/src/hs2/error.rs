//! Why a call failed. The text goes to the client in the reply's status.

use nyala_engine::QueryId;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Invalid request: {0}")]
    Request(#[from] nyala_wire::Error),
    /// Also for a wrong secret, so that an answer does not show which ids are in use.
    #[error("Invalid session id: {0}. The session was closed or has expired; connect again.")]
    UnknownSession(QueryId),
    #[error("Invalid or unknown query handle: {0}")]
    UnknownOperation(QueryId),
    #[error("Invalid handle: its id and its secret must be 16 bytes each")]
    MalformedHandle,
    #[error(transparent)]
    Engine(#[from] nyala_engine::Error),
    #[error(transparent)]
    Login(#[from] crate::auth::Refusal),
    #[error("Query {id} failed:\n{cause}\n")]
    QueryFailed { id: QueryId, cause: String },
    #[error("{0}")]
    Refused(String),
    #[error("Internal error, which is a bug in nyala: {0}")]
    Panic(String),
}
