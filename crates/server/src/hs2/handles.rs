//! The open sessions and operations, found by their handles and freed when closed or abandoned.
//!
//! A call holds an `Arc` of what it uses, so an entry with a second owner is busy and never idle.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nyala_engine::{Query, QueryId, Session};
use nyala_wire::Binary;
use parking_lot::Mutex;

use super::error::{Error, Result};
use super::messages::Identifier;
use super::operation::Operation;
use crate::auth::Login;

/// Clients ask for a profile after they have closed its query.
const CLOSED_QUERIES_KEPT: usize = 200;

/// Whoever is at the other end of a connection. It lives as long as the connection does.
pub struct Client {
    pub login: Login,
    /// As its URL asks.
    pub acting_for: Option<String>,
    /// The last session that it closed without using it. impyla closes a session when its cursor is
    /// collected, so a script that keeps only `connection.cursor().session` works in a closed one.
    closed_unused: Mutex<Option<SessionEntry>>,
}

impl Client {
    pub fn new(login: Login, acting_for: Option<String>) -> Arc<Self> {
        Arc::new(Self { login, acting_for, closed_unused: Mutex::default() })
    }
}

pub struct OpenSession {
    pub engine: Arc<Session>,
    pub wants_columns: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle {
    /// Public: it appears in logs and profiles.
    pub id: QueryId,
    /// One number, so that comparing it takes the same time wherever a guess is wrong.
    secret: u128,
    /// Of the name with which it was made, so that it serves nobody else.
    owner: u64,
}

pub fn random_id() -> QueryId {
    QueryId::from_bytes(rand::random())
}

impl Handle {
    fn issue(id: QueryId, owner: u64) -> Self {
        Self { id, secret: rand::random(), owner }
    }

    pub fn parse(identifier: &Identifier, owner: u64) -> Result<Self> {
        let sixteen = |Binary(bytes): &Binary| bytes[..].try_into().or(Err(Error::MalformedHandle));
        Ok(Self {
            id: QueryId::from_bytes(sixteen(&identifier.guid)?),
            secret: u128::from_le_bytes(sixteen(&identifier.secret)?),
            owner,
        })
    }

    pub fn to_identifier(self) -> Identifier {
        Identifier {
            guid: Binary(self.id.to_bytes().into()),
            secret: Binary(self.secret.to_le_bytes().into()),
        }
    }
}

struct SessionEntry {
    handle: Handle,
    session: Arc<OpenSession>,
    operations: HashSet<QueryId>,
    clients: Vec<Weak<Client>>,
    was_used: bool,
    last_used: Instant,
    last_connected: Instant,
}

impl SessionEntry {
    fn note_use(&mut self, client: &Arc<Client>) {
        self.clients
            .retain(|known| known.upgrade().is_some_and(|known| !Arc::ptr_eq(&known, client)));
        self.clients.push(Arc::downgrade(client));
        self.was_used = true;
        self.last_used = Instant::now();
        self.last_connected = self.last_used;
    }

    fn has_expired(&mut self, now: Instant, disconnected_seconds: u32) -> bool {
        if Arc::strong_count(&self.session) > 1 {
            self.last_used = now;
        }
        if self.clients.iter().any(|client| client.strong_count() > 0) {
            self.last_connected = now;
        }
        is_overdue(now - self.last_connected, disconnected_seconds)
            || is_overdue(now - self.last_used, self.session.engine.options().idle_session_timeout)
    }
}

fn is_overdue(idle: Duration, limit_seconds: u32) -> bool {
    limit_seconds > 0 && idle.as_secs() >= u64::from(limit_seconds)
}

struct OperationEntry {
    handle: Handle,
    operation: Arc<Operation>,
    session: QueryId,
    last_used: Instant,
}

/// Invariant: an operation is here only while its session is.
#[derive(Default)]
pub struct Handles {
    sessions: HashMap<QueryId, SessionEntry>,
    operations: HashMap<QueryId, OperationEntry>,
    closed: VecDeque<(Handle, Arc<Query>)>,
}

impl Handles {
    pub fn open_session(
        &mut self,
        session: OpenSession,
        client: &Arc<Client>,
        owner: u64,
    ) -> Handle {
        let (handle, now) = (Handle::issue(random_id(), owner), Instant::now());
        let entry = SessionEntry {
            handle,
            session: Arc::new(session),
            operations: HashSet::new(),
            clients: vec![Arc::downgrade(client)],
            was_used: false,
            last_used: now,
            last_connected: now,
        };
        self.sessions.insert(handle.id, entry);
        handle
    }

    fn session_entry(&mut self, handle: Handle) -> Result<&mut SessionEntry> {
        let entry = self.sessions.get_mut(&handle.id).filter(|entry| entry.handle == handle);
        entry.ok_or(Error::UnknownSession(handle.id))
    }

    pub fn session(&mut self, handle: Handle, client: &Arc<Client>) -> Result<Arc<OpenSession>> {
        let reopened = client.closed_unused.lock().take_if(|entry| entry.handle == handle);
        self.sessions.extend(reopened.map(|entry| (handle.id, entry)));
        let entry = self.session_entry(handle)?;
        entry.note_use(client);
        Ok(Arc::clone(&entry.session))
    }

    pub fn close_session(&mut self, handle: Handle, client: &Client) -> Result<()> {
        if self.session_entry(handle)?.was_used {
            self.remove_session(handle.id);
        } else {
            *client.closed_unused.lock() = self.sessions.remove(&handle.id);
        }
        Ok(())
    }

    /// Fails, and closes the operation, if the session was closed while it was being planned.
    pub fn open_operation(&mut self, session: Handle, operation: Operation) -> Result<Handle> {
        let (handle, last_used) = (Handle::issue(operation.id(), session.owner), Instant::now());
        let owner = self.session_entry(session).inspect_err(|_| operation.close())?;
        owner.operations.insert(handle.id);
        let operation = Arc::new(operation);
        let entry = OperationEntry { handle, operation, session: session.id, last_used };
        self.operations.insert(handle.id, entry);
        Ok(handle)
    }

    pub fn operation(&mut self, handle: Handle, client: &Arc<Client>) -> Result<Arc<Operation>> {
        let entry = self.operations.get_mut(&handle.id).filter(|entry| entry.handle == handle);
        let entry = entry.ok_or(Error::UnknownOperation(handle.id))?;
        entry.last_used = Instant::now();
        self.sessions.entry(entry.session).and_modify(|session| session.note_use(client));
        Ok(Arc::clone(&entry.operation))
    }

    pub fn close_operation(
        &mut self,
        handle: Handle,
        client: &Arc<Client>,
    ) -> Result<Arc<Operation>> {
        let operation = self.operation(handle, client)?;
        self.remove_operation(handle.id);
        Ok(operation)
    }

    /// The query of an operation that is open or was closed lately.
    pub fn query(&mut self, handle: Handle, client: &Arc<Client>) -> Result<Arc<Query>> {
        if let Some((_, query)) = self.closed.iter().find(|(closed, _)| *closed == handle) {
            return Ok(Arc::clone(query));
        }
        let query = self.operation(handle, client)?.query().cloned();
        query.ok_or_else(|| Error::Refused("A metadata call has no profile or summary".into()))
    }

    /// Cancels idle queries, and closes idle and disconnected sessions.
    pub fn expire(&mut self, now: Instant, disconnected_seconds: u32) {
        for entry in self.operations.values_mut() {
            if Arc::strong_count(&entry.operation) > 1 {
                entry.last_used = now;
                self.sessions.entry(entry.session).and_modify(|session| session.last_used = now);
            } else if is_overdue(now - entry.last_used, entry.operation.timeout_seconds) {
                entry.operation.time_out();
            }
        }
        let sessions = self.sessions.iter_mut();
        let expired: Vec<QueryId> = sessions
            .filter_map(|(id, entry)| entry.has_expired(now, disconnected_seconds).then_some(*id))
            .collect();
        for id in expired {
            tracing::info!(session = %id, "closed an abandoned session");
            self.remove_session(id);
        }
    }

    pub fn close_all(&mut self) {
        self.operations.values().for_each(|entry| entry.operation.close());
        *self = Self::default();
    }

    fn remove_session(&mut self, id: QueryId) {
        for operation in self.sessions.remove(&id).into_iter().flat_map(|entry| entry.operations) {
            self.remove_operation(operation);
        }
    }

    fn remove_operation(&mut self, id: QueryId) {
        let Some(entry) = self.operations.remove(&id) else { return };
        entry.operation.close();
        if let Some(session) = self.sessions.get_mut(&entry.session) {
            session.operations.remove(&id);
        }
        if let Some(query) = entry.operation.query() {
            self.closed.push_front((entry.handle, Arc::clone(query)));
            self.closed.truncate(CLOSED_QUERIES_KEPT);
        }
    }
}

#[cfg(test)]
mod tests {
    use nyala_engine::{Config, Engine, QueryState};
    use tempfile::TempDir;

    use super::super::cursor::Cursor;
    use super::*;

    struct Fixture {
        handles: Handles,
        client: Arc<Client>,
        session: Handle,
        _folder: TempDir,
    }

    fn client() -> Arc<Client> {
        Client::new(Login::nameless([127, 0, 0, 1].into(), "hs2"), None)
    }

    fn after(seconds: u64) -> Instant {
        Instant::now() + Duration::from_secs(seconds)
    }

    impl Fixture {
        async fn new(options: &str) -> Self {
            let folder = TempDir::new().unwrap();
            let mut config = Config::new(folder.path());
            config.default_options.apply_list(options).unwrap();
            let engine = Engine::open(config).await.unwrap().session("ada");
            let (mut handles, client) = (Handles::default(), client());
            let session =
                handles.open_session(OpenSession { engine, wants_columns: true }, &client, 7);
            Self { handles, client, session, _folder: folder }
        }

        /// A statement whose rows nobody has fetched.
        async fn start(&mut self) -> (Handle, Arc<Query>) {
            let session = self.handles.session(self.session, &self.client).unwrap();
            let query = session.engine.execute("set", &[]).await.unwrap();
            let timeout_seconds = session.engine.options().query_timeout_s;
            let cursor = Cursor::new(None);
            let operation =
                Operation::of_query(Arc::clone(&query), &session, cursor, timeout_seconds);
            (self.handles.open_operation(self.session, operation).unwrap(), query)
        }
    }

    #[tokio::test]
    async fn a_handle_needs_its_secret_even_after_it_is_closed() {
        let mut fixture = Fixture::new("").await;
        let (operation, query) = fixture.start().await;
        let Fixture { mut handles, session, .. } = fixture;
        let forged = |handle: Handle| Handle { secret: handle.secret ^ 1, ..handle };
        assert!(handles.close_session(forged(session), &client()).is_err());
        assert!(handles.operation(Handle { owner: 8, ..operation }, &client()).is_err());
        assert!(handles.close_operation(forged(operation), &client()).is_err());

        handles.close_operation(operation, &client()).unwrap();
        assert!(handles.operation(operation, &client()).is_err());
        assert!(handles.query(forged(operation), &client()).is_err());
        assert_eq!(handles.query(operation, &client()).unwrap().id(), query.id());
    }

    #[tokio::test]
    async fn only_its_own_connection_reopens_a_session_and_only_if_it_was_never_used() {
        let Fixture { mut handles, client: own, session, _folder } = Fixture::new("").await;
        handles.close_session(session, &own).unwrap();
        assert!(handles.session(session, &client()).is_err());
        assert!(handles.session(session, &own).is_ok());
        handles.close_session(session, &own).unwrap();
        assert!(handles.session(session, &own).is_err());
    }

    #[tokio::test]
    async fn a_session_outlives_its_last_connection_for_a_while() {
        let mut fixture = Fixture::new("").await;
        let (operation, query) = fixture.start().await;
        let second = client();
        fixture.handles.operation(operation, &second).unwrap();
        drop(fixture.client);
        fixture.handles.expire(after(3600), 900);
        assert_eq!(fixture.handles.sessions.len(), 1, "the second connection keeps it");

        drop(second);
        fixture.handles.expire(after(3600 + 14 * 60), 900);
        assert_eq!(fixture.handles.operations.len(), 1);
        fixture.handles.expire(after(3600 + 15 * 60), 0);
        assert_eq!(fixture.handles.operations.len(), 1, "zero is never");
        fixture.handles.expire(after(3600 + 15 * 60), 900);
        assert!(fixture.handles.sessions.is_empty() && fixture.handles.operations.is_empty());
        assert!(query.next_batch().await.is_err(), "its rows are gone");
    }

    #[tokio::test]
    async fn timeouts_count_only_time_without_a_call() {
        let mut fixture = Fixture::new("query_timeout_s=10,idle_session_timeout=20").await;
        let (handle, query) = fixture.start().await;
        let call = fixture.handles.operation(handle, &fixture.client).unwrap();
        fixture.handles.expire(after(100), 900);
        drop(call);
        fixture.handles.expire(after(105), 900);
        assert!(!matches!(query.state(), QueryState::Failed(_)));

        fixture.handles.expire(after(110), 900);
        let failure = fixture.handles.operations[&handle.id].operation.check().unwrap_err();
        assert!(failure.to_string().contains("expired due to client inactivity"), "{failure}");
        fixture.handles.expire(after(120), 900);
        assert!(fixture.handles.sessions.is_empty());
    }
}
