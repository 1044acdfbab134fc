//! Membership, a lease, links between nodes, and the placement of files.
//!
//! A cluster is the nodes that share a state store. Each writes a heartbeat there, and coordinators
//! read them all. Everything else goes over links, on which nothing here knows what is said.

mod frame;
mod handshake;
mod heartbeat;
mod link;
mod members;
mod network;
mod node;
mod placement;
mod socket;
#[cfg(test)]
mod tests;

pub use handshake::Secret;
pub use link::{Channel, Ended, Link, Message, Sender};
pub use members::{Cluster, Executor, Lease, Member, Settings, Standing};
pub use node::{Node, Phase};
pub use placement::{Piece, place};
pub use socket::Tls;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the node at {address} refused this one: {reason}")]
    Refused { address: String, reason: String },
    #[error("could not reach the node at {address}: {cause}")]
    Unreachable { address: String, cause: std::io::Error },
    #[error("the state store failed: {0}")]
    Store(#[from] sqlx::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
