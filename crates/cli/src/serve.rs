//! `nyala serve`: the engine behind its ports, until a signal stops it.

use std::io;

use nyala_engine::{Config, Engine, PoolFiles};
use nyala_server::{Server, ServerConfig};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::flags::ServeFlags;
use crate::logging;

pub fn run(flags: ServeFlags) -> Result<()> {
    logging::start(flags.engine.log_level, logging::Level::Info);
    flags.engine.kerberos.log_in(flags.cluster.host_name())?;
    Runtime::new().map_err(Error::while_trying_to("start threads"))?.block_on(serve(flags))
}

async fn serve(flags: ServeFlags) -> Result<()> {
    let signalled = stop_on_signal().map_err(Error::while_trying_to("handle signals"))?;
    let pool_files = PoolFiles {
        fair_scheduler: flags.fair_scheduler_allocation_path,
        llama_site: flags.llama_site_path,
    };
    let clients = flags.cluster.has_clients().then_some(flags.bind);
    let security = flags.security.security(clients, flags.cluster.host_name())?;
    let between_nodes = flags.security.between_nodes(&security)?;
    let config = Config {
        pool_files,
        admission_order: flags.admission_order,
        administrators: flags.security.administrators(),
        ..flags.engine.config()
    };
    let server = ServerConfig {
        bind: flags.bind,
        port_offset: flags.port_offset,
        hs2_http_port: flags.hs2_http_port,
        flight_port: flags.flight_port,
        disconnected_session_timeout: flags.disconnected_session_timeout,
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data_dir = ?config.data_dir, "starting");
    let deadline = flags.cluster.shutdown_deadline();
    let opened = async {
        Result::<_>::Ok(match flags.cluster.config(&config, server, between_nodes)? {
            Some(cluster) => Engine::join(config, cluster).await?,
            None => Engine::open(config).await?,
        })
    };
    let Some(engine) = signalled.run_until_cancelled(opened).await.transpose()? else {
        return Ok(());
    };
    crate::allocator::keep_no_more_than(engine.memory_limit_bytes());
    let stop = CancellationToken::new();
    let drain = async {
        signalled.run_until_cancelled(nyala_jobs::run_all(&engine)).await;
        signalled.cancelled().await;
        if tokio::time::timeout(deadline, engine.drain()).await.is_err() {
            tracing::warn!("stopping with queries unfinished, as --shutdown-deadline-s has passed");
        }
        stop.cancel();
        Ok(())
    };
    let run =
        async { Server::bind(engine.clone(), server, security).await?.run(stop.clone()).await };
    let outcome = tokio::try_join!(run, drain);
    engine.shutdown().await;
    tracing::info!("stopped");
    Ok(outcome.map(drop)?)
}

/// A second signal ends the process without waiting for anything.
fn stop_on_signal() -> io::Result<CancellationToken> {
    let mut terminations = signal(SignalKind::terminate())?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminations.recv() => {}
                _ = interrupts.recv() => {}
            }
            if trigger.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("stopping");
            trigger.cancel();
        }
    });
    Ok(stop)
}
