//! Answers the calls of one connection.
//!
//! A statement starts when its flight is asked about, and its ticket is good once. A prepared
//! statement's handle has its text, so the server keeps nothing of it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::*;
use arrow_flight::{
    Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, IpcMessage, SchemaAsIpc, Ticket,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use nyala_engine::{Access, Session};
use parking_lot::Mutex;
use prost_of_flight::Message;
use prost_of_flight::bytes::Bytes;
use serde::{Deserialize, Serialize};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::{Caller, Key, Outcome, Shared, forms, invalid, listings, parameters, status_of};
use crate::auth::Login;
use crate::auth::http::authorization;
use crate::running::Running;

const MAX_JOINED_BATCHES: usize = 4;

type Result<T> = std::result::Result<T, Status>;
type Replies<T> = Response<Pin<Box<dyn Stream<Item = Result<T>> + Send>>>;
type Described = Result<Response<FlightInfo>>;
type Asking = Request<FlightDescriptor>;
type Upload = Request<PeekableFlightDataStream>;

pub(super) struct Connection {
    shared: Arc<Shared>,
    stranger: Login,
    /// Of the calls that bring no token.
    last_caller: Mutex<Option<Caller>>,
}

fn header<'a>(headers: &'a MetadataMap, name: &str) -> Option<&'a str> {
    headers.get(name).and_then(|value| value.to_str().ok())
}

/// A prepared statement, as its handle has it.
#[derive(Serialize, Deserialize)]
struct Prepared {
    sql: String,
    /// With its latest parameters.
    filled: Option<String>,
}

impl Prepared {
    fn of(handle: &[u8]) -> Result<Self> {
        serde_json::from_slice(handle)
            .map_err(|_| invalid("The handle is not that of a prepared statement"))
    }

    fn handle(&self) -> Bytes {
        serde_json::to_vec(self).expect("it has only strings").into()
    }
}

fn rows_in(upload: Upload) -> FlightRecordBatchStream {
    // The first message may hold only the command.
    let messages =
        upload.into_inner().try_filter(|it| std::future::ready(!it.data_header.is_empty()));
    FlightRecordBatchStream::new_from_flight_data(messages.map_err(FlightError::from))
}

/// Gives the number of rows that it wrote.
async fn update(session: &Arc<Session>, sql: &str) -> Result<i64> {
    let query = Running::start(session, sql).await.map_err(status_of)?;
    while query.next_batch().await.map_err(status_of)?.is_some() {}
    Ok(query.rows_modified().map_or(0, |rows| rows.values().sum::<u64>() as i64))
}

impl Connection {
    pub fn new(shared: Arc<Shared>, stranger: Login) -> Self {
        Self { shared, stranger, last_caller: Mutex::default() }
    }

    async fn caller(&self, headers: &MetadataMap) -> Result<Caller> {
        if headers.contains_key("origin") {
            return Err(Status::permission_denied("Flight SQL is not for browsers"));
        }
        let (gate, stranger) = (&self.shared.gate, self.stranger.clone());
        let login = match authorization(header(headers, "authorization").unwrap_or_default()) {
            (scheme, token) if scheme == "bearer" => {
                let expired = || {
                    Status::unauthenticated("The token is unknown or has expired; connect again")
                };
                return self.shared.holder_of(token).ok_or_else(expired);
            }
            (scheme, credentials) if scheme == "basic" => {
                gate.by_basic(stranger, credentials).await?
            }
            _ => gate.without_credentials(stranger)?,
        };
        let acting_for = header(headers, "impala.doas.user").map(str::to_owned);
        let known = self.last_caller.lock().clone();
        if let Some(known) = known.filter(|it| it.login == login && it.acting_for == acting_for) {
            return Ok(known);
        }
        let session = gate.engine.session_of(gate.identity(&login, acting_for.as_deref()).await?);
        if let Some(database) = header(headers, "database") {
            session.use_database(database).await.map_err(status_of)?;
        }
        Ok(self.last_caller.lock().insert(Caller { login, acting_for, session }).clone())
    }

    async fn run(&self, sql: &str, request: Asking) -> Described {
        let caller = self.caller(request.metadata()).await?;
        let query = Running::start(&caller.session, sql).await.map_err(status_of)?;
        match query.fields().map(forms::schema_of) {
            Some(schema) => self.offer(&caller, &schema, Outcome::Query(query)),
            None => self.offer(
                &caller,
                &Schema::empty(),
                Outcome::Listing(RecordBatch::new_empty(Schema::empty().into())),
            ),
        }
    }

    async fn list<F: Future<Output = Result<RecordBatch>>>(
        &self,
        request: Asking,
        listing: impl FnOnce(Access) -> F,
    ) -> Described {
        let caller = self.caller(request.metadata()).await?;
        let rows = listing(caller.session.access().await.map_err(status_of)?).await?;
        self.offer(&caller, &rows.schema(), Outcome::Listing(rows))
    }

    fn offer(&self, caller: &Caller, schema: &Schema, outcome: Outcome) -> Described {
        let key: Key = rand::random();
        let ticket = TicketStatementQuery { statement_handle: key.to_le_bytes().to_vec().into() };
        let endpoint =
            FlightEndpoint::new().with_ticket(Ticket::new(ticket.as_any().encode_to_vec()));
        let info =
            FlightInfo::new().try_with_schema(schema).map_err(invalid)?.with_endpoint(endpoint);
        self.shared
            .outcomes
            .lock()
            .insert(key, (Instant::now(), caller.login.user.clone(), outcome));
        Ok(Response::new(info.with_ordered(true)))
    }
}

fn batches_of(outcome: Outcome) -> (SchemaRef, stream::BoxStream<'static, Result<RecordBatch>>) {
    let query = match outcome {
        Outcome::Listing(rows) => return (rows.schema(), stream::iter([Ok(rows)]).boxed()),
        Outcome::Query(query) => query,
    };
    let schema = forms::schema_of(query.fields().unwrap_or_default());
    let batches = stream::try_unfold((query, Arc::clone(&schema)), |(query, schema)| async move {
        let Some(batch) = query.next_batch().await.map_err(status_of)? else { return Ok(None) };
        Result::Ok(Some((forms::converted(&batch, &schema)?, (query, schema))))
    });
    let ready = batches.try_ready_chunks(MAX_JOINED_BATCHES).map_err(|failed| failed.1);
    let joined = ready.map(|batches| Result::Ok(stream::iter(forms::joined(batches?)?).map(Ok)));
    (schema, joined.try_flatten().boxed())
}

#[tonic::async_trait]
impl FlightSqlService for Connection {
    type FlightService = Self;

    async fn do_handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Result<Replies<HandshakeResponse>> {
        let (headers, ..) = request.into_parts();
        let token = format!("{:032x}", self.shared.issue_token(self.caller(&headers).await?));
        self.last_caller.lock().take();
        let bearer = format!("Bearer {token}").parse().map_err(invalid)?;
        let reply = HandshakeResponse { protocol_version: 0, payload: token.into() };
        let mut replies = Response::new(stream::iter([Ok(reply)]).boxed());
        replies.metadata_mut().insert("authorization", bearer);
        Ok(replies)
    }

    async fn get_flight_info_statement(
        &self,
        command: CommandStatementQuery,
        request: Asking,
    ) -> Described {
        self.run(&command.query, request).await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        command: CommandPreparedStatementQuery,
        request: Asking,
    ) -> Described {
        let Prepared { sql, filled } = Prepared::of(&command.prepared_statement_handle)?;
        self.run(&filled.unwrap_or(sql), request).await
    }

    async fn get_flight_info_catalogs(
        &self,
        command: CommandGetCatalogs,
        request: Asking,
    ) -> Described {
        let mut catalogs = command.into_builder();
        catalogs.append(listings::CATALOG);
        self.list(request, |_| async { Ok(catalogs.build()?) }).await
    }

    async fn get_flight_info_schemas(
        &self,
        command: CommandGetDbSchemas,
        request: Asking,
    ) -> Described {
        self.list(request, |access| async move { listings::databases(&access, command).await })
            .await
    }

    async fn get_flight_info_tables(
        &self,
        command: CommandGetTables,
        request: Asking,
    ) -> Described {
        self.list(request, |access| async move { listings::tables(&access, command).await }).await
    }

    async fn get_flight_info_table_types(
        &self,
        command: CommandGetTableTypes,
        request: Asking,
    ) -> Described {
        self.list(request, |_| async move { listings::table_types(command) }).await
    }

    async fn get_flight_info_sql_info(
        &self,
        command: CommandGetSqlInfo,
        request: Asking,
    ) -> Described {
        self.list(request, |_| async { listings::server(command) }).await
    }

    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        request: Request<Ticket>,
    ) -> Result<Replies<FlightData>> {
        let user = self.caller(request.metadata()).await?.login.user;
        let key =
            ticket.statement_handle[..].try_into().map(Key::from_le_bytes).map_err(invalid)?;
        let mut outcomes = self.shared.outcomes.lock();
        let is_theirs = outcomes.get(&key).is_some_and(|(_, owner, _)| *owner == user);
        let taken = is_theirs.then(|| outcomes.remove(&key)).flatten();
        let (.., outcome) =
            taken.ok_or_else(|| Status::not_found("The ticket is unknown, used or expired"))?;
        let (schema, batches) = batches_of(outcome);
        let messages = FlightDataEncoderBuilder::new()
            .with_schema(schema)
            .build(batches.map_err(FlightError::from));
        Ok(Response::new(messages.map_err(Status::from).boxed()))
    }

    async fn do_put_statement_update(
        &self,
        command: CommandStatementUpdate,
        request: Upload,
    ) -> Result<i64> {
        let (headers, ..) = request.into_parts();
        update(&self.caller(&headers).await?.session, &command.query).await
    }

    async fn do_put_prepared_statement_query(
        &self,
        command: CommandPreparedStatementQuery,
        request: Upload,
    ) -> Result<DoPutPreparedStatementResult> {
        self.caller(&request.metadata().clone()).await?;
        let (sql, mut batches, mut filled) =
            (Prepared::of(&command.prepared_statement_handle)?.sql, rows_in(request), None);
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                if filled.replace(parameters::filled(&sql, &batch, row)?).is_some() {
                    return Err(invalid("A query takes one row of parameters"));
                }
            }
        }
        Ok(DoPutPreparedStatementResult {
            prepared_statement_handle: Some(Prepared { sql, filled }.handle()),
        })
    }

    /// Once for each row of parameters.
    async fn do_put_prepared_statement_update(
        &self,
        command: CommandPreparedStatementUpdate,
        request: Upload,
    ) -> Result<i64> {
        let session = self.caller(&request.metadata().clone()).await?.session;
        let (sql, mut batches, mut written) =
            (Prepared::of(&command.prepared_statement_handle)?.sql, rows_in(request), 0);
        if nyala_syntax::parameters_in(&sql).is_empty() {
            return update(&session, &sql).await;
        }
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                written += update(&session, &parameters::filled(&sql, &batch, row)?).await?;
            }
        }
        Ok(written)
    }

    async fn do_action_create_prepared_statement(
        &self,
        action: ActionCreatePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult> {
        let session = self.caller(request.metadata()).await?.session;
        let mut prepared = ActionCreatePreparedStatementResult::default();
        if let Some(fields) = session.columns_of(&action.query).await {
            let (schema, options) = (forms::schema_of(&fields), IpcWriteOptions::default());
            prepared.dataset_schema =
                IpcMessage::try_from(SchemaAsIpc::new(&schema, &options)).map_err(invalid)?.0;
        }
        prepared.prepared_statement_handle = Prepared { sql: action.query, filled: None }.handle();
        Ok(prepared)
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<()> {
        Ok(())
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
