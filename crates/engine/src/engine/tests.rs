//! The life of a statement, with futures standing in for plans where SQL cannot reach.

use std::future::pending;

use tokio::sync::oneshot;

use super::*;
use crate::QueryState;
use crate::rows::Rows;

async fn open() -> (tempfile::TempDir, Arc<Engine>) {
    let folder = tempfile::tempdir().unwrap();
    let engine = Engine::open(Config::new(folder.path())).await.unwrap();
    (folder, engine)
}

fn launch<F>(engine: &Arc<Engine>, work: impl FnOnce(Arc<Query>) -> F) -> Arc<Query>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let query = Arc::new(engine.session("tester").new_query(
        "",
        QueryOptions::default(),
        &Default::default(),
    ));
    engine.launch(Arc::clone(&query), work(Arc::clone(&query)).boxed()).unwrap();
    query
}

#[tokio::test]
async fn a_panic_fails_its_own_query_and_no_other() {
    let (_folder, engine) = open().await;
    let (release, released) = oneshot::channel();
    let bystander = launch(&engine, |_| released.map(Result::unwrap));
    let broken = launch(&engine, |query| async move {
        query.send(Rows::summary("partial").batch).await;
        tokio::task::block_in_place(|| panic!("index {} is out of range", query.warnings().len()))
    });

    broken.ended().await;
    assert_eq!(broken.next_batch().await, Err(Error::Internal("index 0 is out of range".into())));
    release.send(Ok(())).unwrap();
    assert_eq!(bystander.ready().await, Ok(()));
}

#[tokio::test]
async fn a_commit_outlasts_cancel_close_and_shutdown() {
    let (_folder, engine) = open().await;
    let (begin, begun) = oneshot::channel();
    let (release, released) = oneshot::channel();
    let query = launch(&engine, |query| async move {
        begin.send(query.begin_commit()).unwrap();
        query.record_write(released.await.unwrap());
        Ok(())
    });
    begun.await.unwrap().unwrap();

    query.cancel();
    query.close();
    let mut shutdown = engine.shutdown().boxed();
    assert!((&mut shutdown).now_or_never().is_none());
    release.send([(String::new(), 3)].into()).unwrap();
    shutdown.await;
    assert_eq!(query.state(), QueryState::Finished);
    assert_eq!(query.rows_modified().unwrap()[""], 3);
}

#[tokio::test]
async fn a_cancelled_statement_cannot_begin_to_commit() {
    let (_folder, engine) = open().await;
    let query = launch(&engine, |_| pending());
    query.cancel();
    assert_eq!(query.begin_commit(), Err(Error::Cancelled));
}

#[tokio::test]
async fn shutdown_stops_running_statements_and_refuses_new_ones() {
    let (_folder, engine) = open().await;
    let query = launch(&engine, |_| pending());
    engine.shutdown().await;
    assert_eq!(query.state(), QueryState::Failed(Error::ShuttingDown));
    let refused = engine.session("late").execute("SET", &[]).await;
    assert_eq!(refused.err(), Some(Error::ShuttingDown));
}

#[tokio::test]
async fn the_last_200_ended_queries_and_all_running_ones_can_be_looked_up() {
    let (_folder, engine) = open().await;
    let running = launch(&engine, |_| pending());
    let mut ended = Vec::new();
    for _ in 0..201 {
        ended.push(engine.session("tester").execute("SET mt_dop=1", &[]).await.unwrap().id());
    }
    assert!(engine.query(running.id()).is_some());
    assert!(engine.query(ended[0]).is_none());
    assert!(ended[1..].iter().all(|id| engine.query(*id).is_some()));
}
