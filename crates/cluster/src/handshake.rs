//! Before anything else, each end of a connection proves that it knows the cluster's secret, without
//! sending it. Every release must understand these three lines of JSON, to be told why it is refused.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Node;
use crate::socket::Socket;

const MAX_LINE_BYTES: usize = 4096;
pub(crate) const WRONG_SECRET: &str =
    "the two have different cluster secrets (--cluster-secret-file)";

/// The default is the empty one, which is for loopback alone.
#[derive(Clone, Default)]
pub struct Secret(Arc<[u8]>);

impl Secret {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// `role` keeps one end's proof from serving as the other's.
    fn proof(&self, role: &str, nonces: [Nonce; 2], acceptor_id: &str) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        mac.chain_update(role).chain_update(nonces.as_flattened()).chain_update(acceptor_id)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

type Nonce = [u8; 32];

#[derive(Serialize, Deserialize)]
struct Challenge {
    nonce: Nonce,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    version: String,
    /// The id of the node that is meant, since another may have its address by now.
    wanted: String,
    nonce: Nonce,
    proof: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Welcome { proof: Vec<u8> },
    Refused(String),
}

/// The inner error is the reason for a refusal.
type Outcome = io::Result<Result<(), String>>;

pub(crate) async fn dial(
    socket: &mut Socket,
    own: &Node,
    wanted: &str,
    secret: &Secret,
) -> Outcome {
    let nonces = [read::<Challenge>(socket).await?.nonce, rand::random()];
    let proof = secret.proof("dial", nonces, wanted).finalize().into_bytes().to_vec();
    let hello =
        Hello { version: own.version.clone(), wanted: wanted.to_owned(), nonce: nonces[1], proof };
    write(socket, &hello).await?;
    Ok(match read(socket).await? {
        Answer::Refused(reason) => Err(reason),
        Answer::Welcome { proof } => secret
            .proof("accept", nonces, wanted)
            .verify_slice(&proof)
            .map_err(|_| WRONG_SECRET.to_owned()),
    })
}

pub(crate) async fn accept(socket: &mut Socket, own: &Node, secret: &Secret) -> Outcome {
    let nonce = rand::random();
    write(socket, &Challenge { nonce }).await?;
    let hello: Hello = read(socket).await?;
    let nonces = [nonce, hello.nonce];
    let refusal = if secret.proof("dial", nonces, &hello.wanted).verify_slice(&hello.proof).is_err()
    {
        WRONG_SECRET.to_owned()
    } else if hello.version != own.version {
        incompatibility(&own.version, &hello.version)
    } else if hello.wanted != own.id {
        "another node has that address now".to_owned()
    } else {
        let proof = secret.proof("accept", nonces, &own.id).finalize().into_bytes().to_vec();
        return write(socket, &Answer::Welcome { proof }).await.map(Ok);
    };
    write(socket, &Answer::Refused(refusal.clone())).await?;
    Ok(Err(refusal))
}

pub(crate) fn incompatibility(version: &str, other: &str) -> String {
    format!("version {version} cannot work with version {other}")
}

async fn write(socket: &mut Socket, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    socket.write_all(&line).await?;
    socket.flush().await
}

/// A byte at a time, so as to leave what follows.
async fn read<T: DeserializeOwned>(socket: &mut Socket) -> io::Result<T> {
    let mut line = Vec::new();
    while line.len() < MAX_LINE_BYTES {
        match socket.read_u8().await? {
            b'\n' => return Ok(serde_json::from_slice(&line)?),
            byte => line.push(byte),
        }
    }
    Err(io::Error::new(ErrorKind::InvalidData, "it is not a nyala node"))
}
