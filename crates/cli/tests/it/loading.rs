//! Load jobs, against the broker that the Kafka client has for tests. It listens on loopback.

use std::fs;
use std::sync::Arc;

use krafka::error::ErrorCode;
use krafka::producer::Producer;
use krafka::testing::{ApiKey, Control, FakeBroker};
use krafka::{Kafka, Record};
use nyala_catalog::TableName;
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

use crate::lifecycle::wait_until;
use crate::warehouse::Warehouse;

struct Site {
    _jobs: AbortOnDropHandle<()>,
    warehouse: Warehouse,
    broker: FakeBroker,
    kafka: Kafka,
    producer: Producer,
    runtime: Runtime,
}

impl Site {
    /// With a topic `events` of two partitions, and a table `t`.
    fn new(columns: &str) -> Self {
        let (runtime, warehouse) = (Runtime::new().unwrap(), Warehouse::new());
        let broker = runtime.block_on(FakeBroker::start()).unwrap();
        broker.create_topic("events", 2);
        let kafka = runtime.block_on(broker.kafka().connect()).unwrap();
        let producer = runtime.block_on(kafka.producer().build()).unwrap();
        warehouse.rows(&format!("CREATE TABLE t {columns} STORED AS PARQUET"));
        let engine = Arc::clone(&warehouse.engine);
        let jobs = runtime.spawn(async move { nyala_jobs::keep_loading(&engine).await });
        Self { _jobs: AbortOnDropHandle::new(jobs), warehouse, broker, kafka, producer, runtime }
    }

    fn create_job(&self, settings: &str) {
        self.warehouse.rows(&format!(
            "CREATE LOAD JOB j INTO t FROM KAFKA ('brokers' = '{}', 'topic' = 'events', 'interval.ms' = '10' {settings})",
            self.broker.bootstrap_servers()
        ));
    }

    fn send(&self, record: Record) {
        _ = self.runtime.block_on(self.producer.send(record)).unwrap();
    }

    /// Until SHOW LOAD JOBS has that text.
    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(|| self.warehouse.rows("SHOW LOAD JOBS")[0].contains(text));
    }
}

fn event(partition: i32, json: impl AsRef<[u8]>) -> Record {
    Record::new("events", json.as_ref().to_vec()).partition(partition)
}

#[test]
fn bad_events_are_kept_with_their_reasons_and_stop_nothing() {
    let site = Site::new(
        "(id INT, seen TIMESTAMP, n INT DEFAULT 7, code VARCHAR(3) DEFAULT 'abc', maps ARRAY<MAP<INT, INT>>, PRIMARY KEY (id, p)) PARTITIONED BY (p STRING)",
    );
    let bad: [(&[u8], _); 10] = [
        (br#"{"id": 2, "p": "a", "code": "abcd"}"#, "Column code: it is too long for VARCHAR(3)"),
        (b"{\"id\": 1,", "It is not one JSON object"),
        (b"[1]", "It is not one JSON object"),
        (b"{\"id\": \"\xff\"}", "It is not valid UTF-8"),
        (br#"{"other": 1}"#, "None of its keys names a column"),
        (br#"{"id": 3000000000, "p": "a"}"#, "Column id: "),
        (br#"{"id": 2, "p": "a", "seen": "noon"}"#, "Column seen: "),
        (br#"{"p": "a"}"#, "Column id: it must have a value"),
        (br#"{"id": 2, "p": ""}"#, "Column p: it must have a value"),
        (br#"{"id": 2, "p": "a", "maps": [{"": 1}]}"#, "Column maps: "),
    ];
    bad.iter().for_each(|(json, _)| site.send(event(0, json)));
    site.send(Record::tombstone("events", "key").partition(1));
    site.send(event(1, r#"{"id": 1, "p": "a/b", "n": 1}"#));
    site.send(event(
        1,
        r#"{"ID": 1, "p": "a/b", "seen": "2024-01-01T02:00:00+01:00", "more": {}}"#,
    ));
    site.create_job("");
    site.wait_for("RUNNING 2 11 0");

    assert_eq!(
        site.warehouse.rows("SELECT id, seen, n, code, p FROM t"),
        ["1 2024-01-01 01:00:00 7 abc a/b"]
    );
    let rejects = site
        .warehouse
        .run("SELECT reason, event FROM t_rejects ORDER BY kafka_partition, kafka_offset")
        .unwrap();
    for ((json, reason), row) in bad.iter().zip(&rejects) {
        assert!(row[0].starts_with(reason) && row[1] == String::from_utf8_lossy(json), "{row:?}");
    }
    assert_eq!(rejects[bad.len()], ["It has no value", "NULL"]);
}

#[test]
fn only_committed_transactions_are_loaded() {
    let site = Site::new("(id INT)");
    site.create_job("");
    site.runtime.block_on(async {
        let producer = site.kafka.producer().build_transactional("writer").await.unwrap();
        for id in 0..4 {
            producer.begin().unwrap();
            _ = producer.send(event(0, format!(r#"{{"id": {id}}}"#))).await.unwrap();
            if id % 2 == 0 {
                producer.commit().await.unwrap()
            } else {
                producer.abort().await.unwrap()
            }
        }
    });
    site.send(event(0, r#"{"id": 9}"#));
    site.wait_for("RUNNING 3 0 0");
    assert_eq!(site.warehouse.rows("SELECT id FROM t ORDER BY id"), ["0", "2", "9"]);
}

#[test]
fn a_job_goes_on_where_it_was_paused_and_tells_what_kafka_deleted() {
    let site = Site::new("(id INT)");
    let send = |partition, id: u32| site.send(event(partition, format!(r#"{{"id": {id}}}"#)));
    send(0, 0);
    site.create_job(", 'start' = 'latest'");
    site.wait_for("RUNNING");
    send(0, 1);
    site.wait_for("RUNNING 1 0");
    site.warehouse.rows("PAUSE LOAD JOB j");

    (2..5).for_each(|id| send(0, id));
    (5..10).for_each(|id| send(1, id));
    site.broker.with_state(|state| {
        state
            .topics
            .get_mut("events")
            .unwrap()
            .partitions
            .iter_mut()
            .for_each(|it| it.log_start_offset = 4);
    });
    // As a real one would answer.
    site.broker.on_once(ApiKey::Fetch, |_| Control::Error(ErrorCode::OffsetOutOfRange));
    site.wait_for("PAUSED 1 0");
    site.warehouse.rows("RESUME LOAD JOB j");
    site.wait_for("RUNNING 3 2");
    assert_eq!(site.warehouse.rows("SELECT id FROM t ORDER BY id"), ["1", "4", "9"]);
    assert_eq!(
        site.warehouse.rows("SELECT kafka_offset, reason FROM t_rejects WHERE kafka_partition = 0"),
        ["2 Kafka deleted the events from this offset to 3 before they were loaded"]
    );
}

#[test]
fn a_job_finds_new_partitions_and_notices_a_new_topic() {
    let site = Site::new("(id INT)");
    (0..3).for_each(|_| site.send(event(0, r#"{"id": 1}"#)));
    site.create_job("");
    site.wait_for("RUNNING 3 0");
    site.broker.add_partitions("events", 3);
    let kafka = site.runtime.block_on(site.broker.kafka().connect()).unwrap();
    let producer = site.runtime.block_on(kafka.producer().build()).unwrap();
    _ = site.runtime.block_on(producer.send(event(2, r#"{"id": 2}"#))).unwrap();
    site.wait_for("RUNNING 4 0");

    site.warehouse.rows("PAUSE LOAD JOB j");
    site.broker.delete_topic("events");
    site.broker.create_topic("events", 1);
    site.warehouse.rows("RESUME LOAD JOB j");
    site.wait_for("Partition 0 ends before the job's offset 3");
}

#[test]
fn a_job_says_why_it_fails_and_loses_nothing() {
    let site = Site::new("(id INT)");
    site.send(event(0, r#"{"id": 1}"#));
    site.broker.require_sasl_plain("loader", "right");
    let file = site.warehouse.folder().join("password");
    fs::write(&file, "wrong\n").unwrap();
    site.create_job(&format!(
        ", 'sasl.mechanism' = 'plain', 'sasl.user' = 'loader', 'sasl.password.file' = '{}'",
        file.display()
    ));
    site.wait_for("authentication");

    site.warehouse.rows("DROP TABLE t");
    site.warehouse.rows("CREATE TABLE t (id INT) STORED AS PARQUET");
    fs::write(&file, "right\n").unwrap();
    site.wait_for("default.t is not the table that the job was made for");
    site.warehouse.rows("RESUME LOAD JOB j");
    site.wait_for("RUNNING 1 0 0");
    assert_eq!(site.warehouse.rows("SELECT id FROM t"), ["1"]);
}

#[test]
fn the_last_event_of_a_key_stays_even_if_the_write_spills() {
    for order in ["id", "n"] {
        let warehouse = Warehouse::new();
        warehouse.rows(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, n INT, pad STRING) SORT BY ({order})"
        ));
        warehouse.rows("SET MEM_LIMIT=12m");
        let pad = "x".repeat(200);
        let lines = String::from_iter(
            (0..60_000)
                .map(|n| format!("{{\"id\": {}, \"n\": {}, \"pad\": \"{pad}\"}}\n", n % 100, -n)),
        );
        let name = TableName { database: "default".into(), table: "t".into() };
        warehouse.runtime.block_on(warehouse.session.load_lines(name, lines.into())).unwrap();
        assert_eq!(warehouse.rows("SELECT count(*), max(n) FROM t"), ["100 -59900"]);
        let spills = "SELECT spilled_bytes > 0 FROM sys.queries WHERE statement LIKE 'LOAD JSON%'";
        // In another order than the key's, the earlier events are dropped before the sort.
        assert!(order == "n" || warehouse.rows(spills) == ["true"]);
    }
}
