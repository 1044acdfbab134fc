use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use nyala_state::StateStore;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(1);

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    async fn join(
        &self,
        secret: &str,
        change: impl FnOnce(&mut Node),
    ) -> Result<(Arc<Cluster>, UnboundedReceiver<Channel>)> {
        self.join_at(TcpListener::bind("127.0.0.1:0").await.unwrap(), secret, change).await
    }

    async fn join_at(
        &self,
        listener: TcpListener,
        secret: &str,
        change: impl FnOnce(&mut Node),
    ) -> Result<(Arc<Cluster>, UnboundedReceiver<Channel>)> {
        let state = StateStore::open(&format!("sqlite://{}/state.db", self.0.path().display()))
            .await
            .unwrap();
        let mut node = Node {
            id: rand::random::<u64>().to_string(),
            address: listener.local_addr().unwrap().to_string(),
            version: "1".into(),
            is_coordinator: true,
            is_executor: true,
            group: "g".into(),
            min_group_size: 1,
            memory_bytes: 1,
            cores: 1,
            phase: Phase::Active,
        };
        change(&mut node);
        Cluster::join(
            node,
            listener,
            state,
            Settings { secret: Secret::new(secret.as_bytes()), tls: None, node_timeout: TIMEOUT },
        )
        .await
    }
}

async fn eventually(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(30));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn standing(of: &Cluster, seen_by: &Cluster) -> Option<Standing> {
    seen_by
        .members()
        .into_iter()
        .find(|member| member.node.id == of.own().id)
        .map(|member| member.standing)
}

#[tokio::test]
async fn channels_keep_their_order_and_say_how_they_ended() {
    let site = Site::new();
    let ((a, _), (b, mut accepted)) =
        (site.join("s", |_| {}).await.unwrap(), site.join("s", |_| {}).await.unwrap());
    let link = a.link(b.own()).await.unwrap();
    let (first, mut second) = (link.open(), link.open());
    let large = Bytes::from(vec![7; 5 << 20]);
    first.sender().send_with(&1, large.clone());
    first.sender().send(&2);
    drop(first);

    let (mut first, other_end) = (accepted.recv().await.unwrap(), accepted.recv().await.unwrap());
    assert_eq!(first.next().await, Ok((1, large)));
    assert_eq!(first.next().await, Ok((2, Bytes::new())));
    assert_eq!(first.next::<i32>().await, Err(Ended::Closed));
    other_end.sender().send(&"back");
    assert_eq!(second.next::<String>().await.unwrap().0, "back");
    b.leave().await;
    assert!(matches!(second.receive().await, Err(Ended::Lost(_))));
    assert!(matches!(link.open().receive().await, Err(Ended::Lost(_))));
}

#[tokio::test]
async fn a_node_without_the_secret_is_refused() {
    let (site, other_site) = (Site::new(), Site::new());
    let (member, mut accepted) = site.join("secret", |_| {}).await.unwrap();
    for secret in ["", "other"] {
        let refusal = site.join(secret, |_| {}).await.err().unwrap().to_string();
        assert!(refusal.contains("different cluster secrets"), "{refusal}");
    }
    let (outsider, _) = other_site.join("other", |_| {}).await.unwrap();
    assert!(matches!(outsider.link(member.own()).await, Err(Error::Refused { .. })));
    assert!(matches!(member.link(outsider.own()).await, Err(Error::Refused { .. })));

    // A frame that would open a channel, in place of a greeting.
    let mut stranger = TcpStream::connect(&member.own().address).await.unwrap();
    stranger.write_all(&[&[1][..], &[0; 24], b"\n"].concat()).await.unwrap();
    stranger.read_to_end(&mut Vec::new()).await.unwrap();
    assert!(accepted.try_recv().is_err());
    assert_eq!(member.members().len(), 1);
}

#[tokio::test]
async fn another_version_is_refused_with_the_reason_and_has_its_own_lease() {
    let site = Site::new();
    let (old, _) = site.join("s", |_| {}).await.unwrap();
    let (new, _) = site.join("s", |node| node.version = "2".into()).await.unwrap();
    let refusal = old.link(new.own()).await.err().unwrap().to_string();
    assert!(refusal.ends_with("version 2 cannot work with version 1"), "{refusal}");
    eventually(|| matches!(standing(&new, &old), Some(Standing::Refused(_)))).await;
    for cluster in [old, new] {
        eventually(|| cluster.executors()["g"].len() == 1 && cluster.lease().is_some()).await;
        assert_eq!(cluster.lease().unwrap().holder, cluster.own().id);
    }
}

#[tokio::test]
async fn the_lease_passes_on_when_its_holder_falls_silent() {
    let site = Site::new();
    let ((first, _), (second, _)) =
        (site.join("", |_| {}).await.unwrap(), site.join("", |_| {}).await.unwrap());
    let before = second.lease().unwrap();
    assert_eq!(before.holder, first.own().id);
    first.stopping().cancel();
    eventually(|| second.lease().is_some_and(|lease| lease.holder == second.own().id)).await;
    assert!(first.lease().is_none() && second.lease().unwrap().token > before.token);
    eventually(|| standing(&first, &second) == Some(Standing::Lost)).await;
}

#[tokio::test]
async fn avoided_and_draining_executors_get_no_work() {
    let site = Site::new();
    let ((a, _), (b, _)) =
        (site.join("", |_| {}).await.unwrap(), site.join("", |_| {}).await.unwrap());
    let usable = || a.executors().get("g").map_or(0, Vec::len);
    eventually(|| usable() == 2).await;
    a.avoid(&b.own().id, "a test says so");
    assert_eq!(usable(), 1);
    eventually(|| usable() == 2).await;
    b.begin_draining().await;
    eventually(|| standing(&b, &a) == Some(Standing::Draining)).await;
    assert_eq!(usable(), 1);
    a.begin_draining().await;
    assert_eq!(a.executors()["g"][0].node.id, a.own().id);
}

#[tokio::test]
async fn a_node_that_replaces_another_does_not_try_its_secret_on_itself() {
    let site = Site::new();
    let _member = site.join("secret", |_| {}).await.unwrap();
    let (replaced, _) = site.join("secret", |_| {}).await.unwrap();
    replaced.stopping().cancel();
    let listener = loop {
        match TcpListener::bind(&replaced.own().address).await {
            Ok(listener) => break listener,
            Err(_) => tokio::task::yield_now().await,
        }
    };
    assert!(matches!(site.join_at(listener, "other", |_| {}).await, Err(Error::Refused { .. })));
}
