//! Arrow Flight SQL, which sends results in the columns that they already are.
//!
//! A client that logs in gets a token, which stands for its session. One that does not has a session
//! for as long as its connection.

mod forms;
mod listings;
mod parameters;
mod service;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow_flight::flight_service_server::FlightServiceServer;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use nyala_engine::Session;
use parking_lot::Mutex;
use tonic::Status;

use self::service::Connection;
use crate::auth::{Gate, Login, Refusal};
use crate::port::{Port, unless_silent};
use crate::running::Running;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(5);
const MAX_TOKEN_IDLE_TIME: Duration = Duration::from_secs(12 * 3600);
const MAX_TOKENS_PER_USER: usize = 1000;
/// A result holds its query's memory until it is fetched.
const MAX_UNFETCHED_TIME: Duration = Duration::from_secs(300);

/// 128 random bits, which only their holder knows.
type Key = u128;

/// What a ticket is for.
enum Outcome {
    Query(Running),
    Listing(RecordBatch),
}

struct Shared {
    gate: Arc<Gate>,
    /// By token, each with its last use.
    sessions: Mutex<HashMap<Key, (Instant, Caller)>>,
    /// By ticket, each with its age and the user whose it is.
    outcomes: Mutex<HashMap<Key, (Instant, String, Outcome)>>,
}

#[derive(Clone)]
struct Caller {
    login: Login,
    acting_for: Option<String>,
    session: Arc<Session>,
}

impl Shared {
    /// Clients never log out, so a user's oldest token gives way to the newest.
    fn issue_token(&self, caller: Caller) -> Key {
        let (token, mut sessions) = (rand::random(), self.sessions.lock());
        let own = Vec::from_iter(
            sessions.iter().filter(|(_, (_, it))| it.login.user == caller.login.user),
        );
        let oldest = own.iter().min_by_key(|(_, (used, _))| *used).map(|(token, _)| **token);
        if let Some(oldest) = oldest.filter(|_| own.len() >= MAX_TOKENS_PER_USER) {
            sessions.remove(&oldest);
        }
        sessions.insert(token, (Instant::now(), caller));
        token
    }

    fn holder_of(&self, token: &str) -> Option<Caller> {
        let mut sessions = self.sessions.lock();
        let (used, caller) = sessions.get_mut(&Key::from_str_radix(token, 16).ok()?)?;
        *used = Instant::now();
        Some(caller.clone())
    }

    fn expire(&self) {
        self.sessions.lock().retain(|_, (used, _)| used.elapsed() < MAX_TOKEN_IDLE_TIME);
        self.outcomes.lock().retain(|_, (made, ..)| made.elapsed() < MAX_UNFETCHED_TIME);
    }
}

pub(crate) async fn serve(gate: Arc<Gate>, port: Port) {
    let shared = Arc::new(Shared { gate, sessions: Mutex::default(), outcomes: Mutex::default() });
    let expire = async {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            shared.expire();
        }
    };
    let for_connections = Arc::clone(&shared);
    let served = port.serve(move |socket, address| {
        let connection =
            Connection::new(Arc::clone(&for_connections), Login::nameless(address, "flight"));
        let calls = FlightServiceServer::new(connection)
            .max_decoding_message_size(nyala_wire::MAX_MESSAGE_BYTES);
        let (calls, has_spoken) =
            (TowerToHyperService::new(calls), Arc::new(AtomicBool::new(false)));
        let heard = Arc::clone(&has_spoken);
        let answer = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
            heard.store(true, Relaxed);
            calls.call(request)
        });
        async move {
            let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            unless_silent(builder.serve_connection(TokioIo::new(socket), answer), &has_spoken).await
        }
    });
    tokio::select! {
        () = served => {}
        () = expire => {}
    }
    shared.outcomes.lock().clear();
}

fn status_of(error: nyala_engine::Error) -> Status {
    use nyala_engine::Error::*;
    let code = match &error {
        Parse(_) | Analysis(_) | QueryOption(_) => tonic::Code::InvalidArgument,
        Authorization(_) => tonic::Code::PermissionDenied,
        MemoryLimit(_) => tonic::Code::ResourceExhausted,
        Cancelled | Closed => tonic::Code::Cancelled,
        Interrupted(..) | ShuttingDown => tonic::Code::Unavailable,
        Execution(_) => tonic::Code::Unknown,
        Internal(_) => tonic::Code::Internal,
    };
    Status::new(code, error.to_string())
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotAProxy { .. } => Self::permission_denied(refusal.to_string()),
            Refusal::Unavailable => Self::unavailable(refusal.to_string()),
            _ => Self::unauthenticated(refusal.to_string()),
        }
    }
}

fn invalid(problem: impl ToString) -> Status {
    Status::invalid_argument(problem.to_string())
}
