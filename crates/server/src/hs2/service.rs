//! Answers each call, whatever transport brought it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use futures::FutureExt;
use nyala_engine::Access;
use nyala_options::QueryOptions;
use nyala_wire::{Call, Field, Struct};
use parking_lot::Mutex;

use super::cursor::{CACHE_SIZE_KEY, Cursor, parse_cache_size};
use super::error::{Error, Result};
use super::handles::{self, Client, Handle, Handles};
use super::messages::*;
use super::metadata::{self, Listing};
use super::operation::Operation;
use super::{profile, schema};
use crate::auth::{Gate, Login};

const FETCH_NEXT: i32 = 0;
const FETCH_FIRST: i32 = 4;
const FETCH_LOG: i16 = 1;
const DEFAULT_PAGE_ROWS: usize = 1024;
const MAX_SETTINGS: usize = 1000;

pub struct Service {
    pub gate: Arc<Gate>,
    console_url: String,
    owners: RandomState,
    pub handles: Mutex<Handles>,
}

impl Service {
    pub fn new(gate: Arc<Gate>, console_url: String) -> Self {
        Self { gate, console_url, owners: RandomState::new(), handles: Mutex::default() }
    }

    /// The whole reply. Every failure, a panic included, becomes its status.
    pub async fn answer(&self, call: &Call, client: &Arc<Client>) -> Vec<u8> {
        let exchange = Exchange { service: self, call, client };
        match call.method.as_str() {
            "OpenSession" => reply(call, exchange.open_session()).await,
            "CloseSession" => reply(call, exchange.close_session()).await,
            "PingImpalaHS2Service" => reply(call, exchange.ping()).await,
            "GetInfo" => reply(call, exchange.info()).await,
            "ExecuteStatement" => reply(call, exchange.execute()).await,
            "GetOperationStatus" => reply(call, exchange.status()).await,
            "GetResultSetMetadata" => reply(call, exchange.result_metadata()).await,
            "FetchResults" => reply(call, exchange.fetch()).await,
            "GetLog" => reply(call, exchange.log()).await,
            "CancelOperation" => reply(call, exchange.cancel()).await,
            "CloseOperation" => {
                reply(call, async { exchange.close().await.map(|_| Done {}) }).await
            }
            "CloseImpalaOperation" => reply(call, exchange.close()).await,
            "GetExecSummary" => reply(call, exchange.summary()).await,
            "GetRuntimeProfile" => reply(call, exchange.profile()).await,
            "GetSchemas" => reply(call, exchange.schemas()).await,
            "GetTables" => reply(call, exchange.tables()).await,
            "GetColumns" => reply(call, exchange.columns()).await,
            "GetFunctions" => reply(call, exchange.functions()).await,
            "GetCatalogs" => reply(call, exchange.list(metadata::catalogs)).await,
            "GetTableTypes" => reply(call, exchange.list(metadata::table_types)).await,
            "GetTypeInfo" => reply(call, exchange.list(metadata::type_info)).await,
            "GetPrimaryKeys" => reply(call, exchange.primary_keys()).await,
            "GetCrossReference" => reply(call, exchange.cross_reference()).await,
            _ => call.unknown_method(),
        }
    }
}

async fn reply<T: Struct + Default>(call: &Call, work: impl Future<Output = Result<T>>) -> Vec<u8> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().map(|message| (*message).to_owned());
        let cause = literal.or_else(|| panic.downcast_ref().cloned()).unwrap_or_default();
        tracing::error!(method = call.method, cause, "a call met a bug");
        Err(Error::Panic(cause))
    });
    let status = match &outcome {
        Ok(_) => Status { code: StatusCode::Success as i32, sql_state: None, message: None },
        Err(error) => Status {
            code: StatusCode::Error as i32,
            sql_state: Some(GENERAL_SQL_STATE.to_owned()),
            message: Some(error.to_string()),
        },
    };
    call.reply(|out| {
        status.write_field(out, 1);
        outcome.unwrap_or_default().write_fields(out);
    })
}

fn settings(sent: Option<BTreeMap<String, String>>) -> Result<BTreeMap<String, String>> {
    match sent.unwrap_or_default() {
        settings if settings.len() <= MAX_SETTINGS => Ok(settings),
        _ => Err(Error::Refused(format!("A configuration is limited to {MAX_SETTINGS} settings"))),
    }
}

/// One call from one client.
struct Exchange<'a> {
    service: &'a Service,
    call: &'a Call,
    client: &'a Arc<Client>,
}

/// Sessions.
impl Exchange<'_> {
    /// Without authentication, names are only claimed, and any client may use any handle.
    fn owner(&self) -> u64 {
        let Service { gate, owners, .. } = self.service;
        owners.hash_one(gate.security.authenticates().then_some(&self.client.login.user))
    }

    fn parse(&self, identifier: &Identifier) -> Result<Handle> {
        Handle::parse(identifier, self.owner())
    }

    fn session(&self, handle: &SessionHandle) -> Result<Arc<handles::OpenSession>> {
        self.service.handles.lock().session(self.parse(&handle.id)?, self.client)
    }

    async fn open_session(&self) -> Result<SessionOpened> {
        let request: OpenSession = self.call.request()?;
        let configuration = settings(request.configuration)?;
        let (gate, mut login) = (&self.service.gate, self.client.login.clone());
        if login.user.is_empty() && !gate.security.authenticates() {
            login = Login { user: request.user.unwrap_or_default(), ..login };
        }
        let acting_for = self.client.acting_for.as_ref().or(configuration.get("impala.doas.user"));
        let session =
            gate.engine.session_of(gate.identity(&login, acting_for.map(String::as_str)).await?);
        for (key, value) in &configuration {
            let name = key.strip_prefix("set:hiveconf:").unwrap_or(key);
            if key == "use:database" && !value.is_empty() {
                session.use_database(value).await?;
            } else if QueryOptions::is_known(name) {
                session.set_option(name, value)?;
            }
        }
        let protocol = request.protocol.clamp(0, PROTOCOL_V6);
        let session =
            handles::OpenSession { engine: session, wants_columns: protocol == PROTOCOL_V6 };
        let id = self
            .service
            .handles
            .lock()
            .open_session(session, self.client, self.owner())
            .to_identifier();
        Ok(SessionOpened {
            protocol,
            session: Some(SessionHandle { id }),
            configuration: BTreeMap::new(),
        })
    }

    async fn close_session(&self) -> Result<Done> {
        let request: AboutSession = self.call.request()?;
        self.service.handles.lock().close_session(self.parse(&request.session.id)?, self.client)?;
        Ok(Done {})
    }

    async fn ping(&self) -> Result<Pong> {
        self.session(&self.call.request::<AboutSession>()?.session)?;
        let unix_millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        Ok(Pong {
            version: nyala_functions::version(),
            web_address: self.service.console_url.clone(),
            unix_millis,
        })
    }

    async fn info(&self) -> Result<Info> {
        const SERVER_NAME: i32 = 13;
        const DBMS_NAME: i32 = 17;
        const DBMS_VERSION: i32 = 18;
        let request: GetInfo = self.call.request()?;
        self.session(&request.session)?;
        let text = match request.kind {
            // Drivers choose their SQL dialect by this name.
            SERVER_NAME | DBMS_NAME => "Impala".to_owned(),
            DBMS_VERSION => {
                nyala_functions::version().split(' ').nth(2).unwrap_or_default().to_owned()
            }
            other => return Err(Error::Refused(format!("GetInfo type {other} is not supported"))),
        };
        Ok(Info { value: InfoValue { text } })
    }
}

/// Calls that start an operation.
impl Exchange<'_> {
    fn start(
        &self,
        session: &SessionHandle,
        kind: OperationType,
        operation: Operation,
    ) -> Result<Started> {
        let has_result_set = operation.fields().is_some();
        let handle =
            self.service.handles.lock().open_operation(self.parse(&session.id)?, operation)?;
        let handle =
            OperationHandle { id: handle.to_identifier(), kind: kind as i32, has_result_set };
        Ok(Started { operation: Some(handle) })
    }

    async fn execute(&self) -> Result<Started> {
        let request: Execute = self.call.request()?;
        let session = self.session(&request.session)?;
        let mut overlay = settings(request.overlay)?;
        let cache_rows =
            overlay.remove(CACHE_SIZE_KEY).as_deref().map(parse_cache_size).transpose()?;
        let query = session.engine.execute(&request.statement, &Vec::from_iter(overlay)).await?;
        let timeout_seconds = query.options().query_timeout_s;
        let operation =
            Operation::of_query(query, &session, Cursor::new(cache_rows), timeout_seconds);
        self.start(&request.session, OperationType::Statement, operation)
    }

    /// Does the work only once the session is known to be good.
    async fn start_listing<F: Future<Output = Result<Listing>>>(
        &self,
        handle: &SessionHandle,
        work: impl FnOnce(Access) -> F,
    ) -> Result<Started> {
        let session = self.session(handle)?;
        let Listing { kind, fields, rows } = work(session.engine.access().await?).await?;
        self.start(handle, kind, Operation::of_metadata(fields, rows, &session))
    }

    async fn list(&self, listing: fn() -> Listing) -> Result<Started> {
        let request: AboutSession = self.call.request()?;
        self.start_listing(&request.session, |_| async { Ok(listing()) }).await
    }

    async fn schemas(&self) -> Result<Started> {
        let request: GetSchemas = self.call.request()?;
        self.start_listing(&request.session, |access| metadata::schemas(access, &request)).await
    }

    async fn tables(&self) -> Result<Started> {
        let request: GetTables = self.call.request()?;
        self.start_listing(&request.session, |access| metadata::tables(access, &request)).await
    }

    async fn columns(&self) -> Result<Started> {
        let request: GetColumns = self.call.request()?;
        self.start_listing(&request.session, |access| metadata::columns(access, &request)).await
    }

    async fn primary_keys(&self) -> Result<Started> {
        let request: GetPrimaryKeys = self.call.request()?;
        self.start_listing(&request.session, |access| metadata::primary_keys(access, &request))
            .await
    }

    async fn cross_reference(&self) -> Result<Started> {
        let request: GetCrossReference = self.call.request()?;
        self.start_listing(&request.session, |access| metadata::cross_reference(access, &request))
            .await
    }

    async fn functions(&self) -> Result<Started> {
        let request: GetFunctions = self.call.request()?;
        self.start_listing(&request.session, |access| metadata::functions(access, &request)).await
    }
}

/// Calls about an operation, whose requests all begin with its handle.
impl Exchange<'_> {
    fn handle(&self) -> Result<Handle> {
        self.parse(&self.call.request::<AboutOperation>()?.operation.id)
    }

    fn operation(&self) -> Result<Arc<Operation>> {
        let handle = self.handle()?;
        self.service.handles.lock().operation(handle, self.client)
    }

    fn query(&self) -> Result<Arc<nyala_engine::Query>> {
        let handle = self.handle()?;
        self.service.handles.lock().query(handle, self.client)
    }

    async fn status(&self) -> Result<OperationStatus> {
        Ok(self.operation()?.poll().await)
    }

    async fn result_metadata(&self) -> Result<ResultMetadata> {
        let schema = schema::describe(self.operation()?.fields().unwrap_or_default());
        Ok(ResultMetadata { schema: Some(schema) })
    }

    async fn fetch(&self) -> Result<Fetched> {
        let request: Fetch = self.call.request()?;
        let operation = self.operation()?;
        let from_start = match request.orientation {
            FETCH_NEXT => false,
            FETCH_FIRST => true,
            _ => {
                return Err(Error::Refused("Only FETCH_NEXT and FETCH_FIRST are supported".into()));
            }
        };
        let max_rows = match usize::try_from(request.max_rows) {
            Ok(rows @ 1..) => rows,
            _ => DEFAULT_PAGE_ROWS,
        };
        match request.kind {
            Some(FETCH_LOG) => Ok(operation.fetch_warnings(from_start, max_rows)),
            _ => operation.fetch_rows(from_start, max_rows).await,
        }
    }

    async fn log(&self) -> Result<Log> {
        Ok(Log { text: self.operation()?.log() })
    }

    async fn cancel(&self) -> Result<Done> {
        self.operation()?.cancel();
        Ok(Done {})
    }

    async fn close(&self) -> Result<Closed> {
        let handle = self.handle()?;
        let operation = self.service.handles.lock().close_operation(handle, self.client)?;
        if let Some(query) = operation.query() {
            // Only a commit runs on after a close, and the client must learn what it wrote.
            let _committed_or_not = query.ready().await;
        }
        Ok(Closed { dml: operation.dml_result() })
    }

    async fn summary(&self) -> Result<Summarized> {
        Ok(Summarized { summary: Some(profile::summary(&*self.query()?)) })
    }

    async fn profile(&self) -> Result<Profiled> {
        let request: GetProfile = self.call.request()?;
        profile::profile(&*self.query()?, request.format.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use nyala_wire::{Reader, Thrift, structs};

    use super::*;

    structs! {
        Returned { 0 reply: Answer }
        Answer { 1 status: Status, 2 log: String }
    }

    #[tokio::test]
    async fn a_panic_becomes_an_error_with_every_required_field() {
        let header = b"\x80\x01\0\x01\0\0\0\x06GetLog\0\0\0\0";
        let call = Call::parse([&header[..], &[0]].concat().into()).unwrap();
        let message = reply::<Log>(&call, async { panic!("no log") }).await;
        let Answer { status, log } =
            Returned::read(&mut Reader::new(&message[header.len()..])).unwrap().reply;
        assert_eq!((status.code, log.as_str()), (3, ""));
        assert_eq!(status.message.unwrap(), "Internal error, which is a bug in nyala: no log");
    }
}
