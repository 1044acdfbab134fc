//! One client's current database and options, and the way in for its statements.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock, Weak};

use futures::FutureExt;
use futures::future::BoxFuture;
use nyala_admission::{Placement, User};
use nyala_functions::Context;
use nyala_history::now_micros;
use nyala_options::QueryOptions;
use nyala_types::Field;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::admission::Allowance;
use crate::memory::QueryPool;
use crate::monitor::system_tables;
use crate::profile::Origin;
use crate::statement::{Source, StatementContext};
use crate::{
    Access, Engine, Error, Identity, Query, QueryId, Result, SessionRow, planning, statement,
};

/// Whose name is on the work that the server does unasked.
pub(crate) const SERVER_USER: &str = "(nyala)";

pub struct Session {
    pub(crate) engine: Arc<Engine>,
    id: QueryId,
    identity: Arc<Identity>,
    started_micros: i64,
    /// The number of its statements, and when the last began.
    activity: Mutex<(u64, i64)>,
    /// Looked up when first needed.
    account: OnceLock<User>,
    database: Mutex<String>,
    options: Mutex<Options>,
}

#[derive(Clone)]
struct Options {
    values: QueryOptions,
    /// The names, in capitals, of those that the client has set. A pool's defaults leave them alone.
    chosen: HashSet<String>,
}

impl Options {
    fn defaults_of(engine: &Engine) -> Self {
        Self { values: engine.default_options.clone(), chosen: HashSet::new() }
    }
}

impl Session {
    pub(crate) fn open(engine: Arc<Engine>, identity: Identity) -> Arc<Self> {
        let session = Arc::new(Self {
            id: QueryId::random(),
            identity: Arc::new(identity),
            started_micros: now_micros(),
            activity: Mutex::new((0, now_micros())),
            database: Mutex::new(nyala_catalog::DEFAULT_DATABASE.to_owned()),
            account: OnceLock::new(),
            options: Mutex::new(Options::defaults_of(&engine)),
            engine,
        });
        session.engine.sessions.lock().insert(session.id, Arc::downgrade(&session));
        session
    }

    /// What its user may see and do now, outside any statement.
    pub async fn access(&self) -> Result<Access> {
        Access::of(&self.engine, &self.identity, Arc::default()).await
    }

    pub fn database(&self) -> String {
        self.database.lock().clone()
    }

    pub fn options(&self) -> QueryOptions {
        self.options.lock().values.clone()
    }

    /// An empty value restores the server's default.
    pub fn set_option(&self, name: &str, value: &str) -> Result<()> {
        self.apply_option(&mut self.options.lock(), name, value)
    }

    pub(crate) fn reset_options(&self) {
        *self.options.lock() = Options::defaults_of(&self.engine);
    }

    fn apply_option(&self, options: &mut Options, name: &str, value: &str) -> Result<()> {
        if value.is_empty() {
            options.values.reset(name, &self.engine.default_options)?;
            options.chosen.remove(&name.to_uppercase());
        } else {
            options.values.set(name, value)?;
            options.chosen.insert(name.to_uppercase());
        }
        Ok(())
    }

    pub async fn use_database(&self, name: &str) -> Result<()> {
        let name = name.to_lowercase();
        let access = self.access().await?;
        access.auditing("USE", access.require_database(&name).await)?;
        if self.engine.catalog.database(&name).await?.is_none() && name != system_tables::DATABASE {
            let names = access.database_names().await?;
            let hint = nyala_syntax::nearest(&name, names.iter().map(String::as_str))
                .map(|nearest| format!("\nDid you mean '{nearest}'?"))
                .unwrap_or_default();
            return Err(Error::analysis(format!("Database does not exist: {name}{hint}")));
        }
        *self.database.lock() = name;
        Ok(())
    }

    /// Starts one statement, with the options in `overlay` set for it alone.
    ///
    /// Returns once the statement is planned, or for DDL once it is done. Dropping the future
    /// before then cancels it. Afterwards it runs on until it is read to the end or closed.
    pub async fn execute(
        self: &Arc<Self>,
        sql: &str,
        overlay: &[(String, String)],
    ) -> Result<Arc<Query>> {
        self.start(sql, overlay, |query| {
            statement::run(Arc::clone(self), query, Source::Text(sql.to_owned())).boxed()
        })
        .await
    }

    /// The same for any `work`, which the history shows as `sql`.
    pub(crate) async fn start(
        &self,
        sql: &str,
        overlay: &[(String, String)],
        work: impl FnOnce(Arc<Query>) -> BoxFuture<'static, Result<()>>,
    ) -> Result<Arc<Query>> {
        let mut options = self.options.lock().clone();
        for (name, value) in overlay {
            self.apply_option(&mut options, name, value)?;
        }
        let query = Arc::new(self.new_query(sql, options.values, &options.chosen));
        let count = self.activity.lock().0;
        *self.activity.lock() = (count + 1, query.origin.functions.start_micros);
        self.engine.launch(Arc::clone(&query), work(Arc::clone(&query)))?;

        let mut abandoned = CloseOnDrop(Some(&query));
        query.planned().await?;
        abandoned.0 = None;
        Ok(Arc::clone(&query))
    }

    /// Those that a query would give, without running it. `None` for any other statement, and for one
    /// that would fail, which is left for its run to report.
    pub async fn columns_of(&self, sql: &str) -> Option<Vec<Field>> {
        let Options { values, chosen } = self.options.lock().clone();
        let (query, sql) = (self.new_query("", values, &chosen), sql.to_owned());
        let cx = StatementContext::new(self.access().await.ok()?, &query).ok()?;
        let bind =
            move || planning::result_fields(&cx, &nyala_syntax::parse_query(&sql).ok()?).ok();
        self.engine.threads.foreground.spawn_blocking(bind).await.ok()?
    }

    /// For the parts of a handler's statement, which start with its options.
    pub(crate) fn copy_for(&self, query: &Query) -> Arc<Self> {
        let Options { values, mut chosen } = self.options.lock().clone();
        let pairs = query.options().list().into_iter().zip(values.list());
        let overlaid = pairs.filter(|(given, own)| given.value != own.value);
        chosen.extend(overlaid.map(|(given, _)| given.name.to_uppercase()));
        Arc::new(Self {
            engine: Arc::clone(&self.engine),
            id: self.id,
            identity: Arc::clone(&self.identity),
            started_micros: self.started_micros,
            activity: Mutex::default(),
            account: self.account.clone(),
            database: Mutex::default(),
            options: Mutex::new(Options { values: query.options().clone(), chosen }),
        })
    }

    /// Of such a copy.
    pub(crate) fn new_part(&self, sql: &str, database: &str) -> Query {
        database.clone_into(&mut self.database.lock());
        let Options { values, chosen } = self.options.lock().clone();
        let mut query = self.new_query(sql, values, &chosen);
        query.origin.is_part = true;
        query
    }

    pub(crate) fn new_query(
        &self,
        sql: &str,
        mut options: QueryOptions,
        chosen: &HashSet<String>,
    ) -> Query {
        let admission = &self.engine.admission;
        let account = self.account.get_or_init(|| admission.account_of(&self.identity));
        let place = admission.place(|pools, pool| pools.place(account, pool), &mut options, chosen);
        let caller = Caller::new(&self.identity, self.database(), self.id.to_string());
        self.engine.query_from(sql, (&self.identity, caller), options, place)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut sessions = self.engine.sessions.lock();
        // A copy has the id of a session that may go on.
        if sessions.get(&self.id).is_some_and(|session| session.strong_count() == 0) {
            sessions.remove(&self.id);
        }
    }
}

impl Engine {
    /// For the server's own work in the background, which gets a quarter of the cores.
    pub(crate) fn own_query(&self, sql: &str, pool: &str) -> Query {
        let identity = Arc::new(Identity::local(SERVER_USER));
        let mut options = self.default_options.clone();
        options.mt_dop = self.threads.cores().div_ceil(4);
        (options.column_cache, options.materialized_view_rewrite) = (false, false);
        let placement = Ok(Placement::of_server(pool, SERVER_USER));
        let place = self.admission.place(|_, _| placement, &mut options, &HashSet::new());
        let caller =
            Caller::new(&identity, nyala_catalog::DEFAULT_DATABASE.to_owned(), String::new());
        self.query_from(sql, (&identity, caller), options, place)
    }

    fn query_from(
        &self,
        sql: &str,
        (identity, caller): (&Arc<Identity>, Caller),
        options: QueryOptions,
        (placement, of_pool): (Result<Placement, String>, Allowance),
    ) -> Query {
        let functions = caller.context(&options);
        let budgets = of_pool.budget.into_iter().chain([Arc::clone(&self.memory)]);
        let origin = Origin::new(sql, Arc::clone(identity), options, functions, placement);
        Query::new(origin, QueryPool::new(budgets, of_pool.query_limit), self.cpu_share())
    }

    pub(crate) fn session_rows(&self) -> Vec<SessionRow> {
        // A session may be dropped here, which takes this lock.
        let sessions = Vec::from_iter(self.sessions.lock().values().cloned());
        let row = |session: Arc<Session>| {
            let (identity, (statement_count, active_micros)) =
                (&session.identity, *session.activity.lock());
            SessionRow {
                id: session.id.to_string(),
                user: identity.user.clone(),
                proxy: identity.proxy.clone().unwrap_or_default(),
                client: identity.client.clone(),
                protocol: identity.protocol.to_owned(),
                coordinator: self.coordinator_name(),
                database: session.database(),
                started_micros: session.started_micros,
                active_micros,
                statement_count,
            }
        };
        sessions.iter().filter_map(Weak::upgrade).map(row).collect()
    }
}

/// What functions may know of a statement, beside its options.
#[derive(Serialize, Deserialize)]
pub(crate) struct Caller {
    user: String,
    database: String,
    session_id: String,
    coordinator: Option<String>,
    start_micros: i64,
}

impl Caller {
    fn new(identity: &Identity, database: String, session_id: String) -> Self {
        let coordinator = sysinfo::System::host_name().ok();
        Self {
            user: identity.user.clone(),
            database,
            session_id,
            coordinator,
            start_micros: now_micros(),
        }
    }

    pub fn of(context: &Context) -> Self {
        let Context { user, database, session_id, coordinator, start_micros, .. } = context.clone();
        Self { user, database, session_id, coordinator, start_micros }
    }

    pub fn context(&self, options: &QueryOptions) -> Context {
        Context {
            start_micros: self.start_micros,
            pretended_now: options.now_string.map(|time| time.and_utc().timestamp_micros()),
            time_zone: options.timezone,
            unix_time_zone: match options.use_local_tz_for_unix_timestamp_conversions {
                true => options.timezone,
                false => Default::default(),
            },
            decimal_v1: !options.decimal_v2,
            ndv_scale: options.default_ndv_scale,
            allow_unsafe_casts: options.allow_unsafe_casts,
            expand_complex_types: options.expand_complex_types,
            utf8_mode: options.utf8_mode,
            appx_count_distinct: options.appx_count_distinct,
            values_stmt_avoid_lossy_char_padding: options.values_stmt_avoid_lossy_char_padding,
            user: self.user.clone(),
            database: self.database.clone(),
            session_id: self.session_id.clone(),
            coordinator: self.coordinator.clone(),
            ..Default::default()
        }
    }
}

pub(crate) struct CloseOnDrop<'a>(pub Option<&'a Query>);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(query) = self.0 {
            query.close();
        }
    }
}
