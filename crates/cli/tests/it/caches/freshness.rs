//! Writes of every kind between queries, which views and both caches answer: none is ever stale.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::total;
use crate::cluster::run_to_end;
use crate::warehouse::Warehouse;

const REPORT: &str = "SELECT sum(amount * weight) FROM facts JOIN weights USING (kind)";

#[test]
fn every_answer_follows_the_last_write() {
    let warehouse =
        Warehouse::configured(|config| config.default_options.disable_codegen_rows_threshold = 0);
    let folder = warehouse.folder().join("facts");
    fs::create_dir(&folder).unwrap();
    for sql in [
        &format!(
            "CREATE EXTERNAL TABLE facts (kind INT, amount INT) PARTITIONED BY (day INT) \
                  ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' LOCATION '{}' CACHED IN 'memory'",
            folder.display()
        ),
        "CREATE TABLE weights (kind INT PRIMARY KEY, weight INT) CACHED IN 'ssd'",
        "INSERT INTO weights VALUES (0, 1), (1, 1), (2, 1)",
        "CREATE MATERIALIZED VIEW v AS SELECT facts.kind, sum(amount * weight) FROM facts JOIN weights USING (kind) GROUP BY 1",
    ] {
        warehouse.rows(sql);
    }
    // By day: the rows that nyala wrote, and the one in a file that another program keeps writing over.
    let mut facts = BTreeMap::<usize, (Vec<(usize, i64)>, Option<(usize, i64)>)>::new();
    let (mut weights, mut random, mut uses) = ([Some(1); 3], StdRng::seed_from_u64(10), [0; 3]);
    for step in 0..120 {
        let (day, kind, amount) =
            (random.random_range(0..3), random.random_range(0..3), random.random_range(1..10));
        let insert = |how| {
            warehouse.rows(&format!(
                "INSERT {how} facts PARTITION (day = {day}) VALUES ({kind}, {amount})"
            ))
        };
        match random.random_range(0..12) {
            0 | 1 => _ = (insert("INTO"), facts.entry(day).or_default().0.push((kind, amount))),
            2 => _ = (insert("OVERWRITE"), facts.insert(day, (vec![(kind, amount)], None))),
            3..=5 if let Some((_, foreign)) = facts.get_mut(&day) => {
                fs::write(folder.join(format!("day={day}/foreign")), format!("{kind},{amount}\n"))
                    .unwrap();
                *foreign = Some((kind, amount));
            }
            6 => {
                _ = (
                    warehouse.rows(&format!("UPSERT INTO weights VALUES ({kind}, {amount})")),
                    weights[kind].replace(amount),
                )
            }
            7 => {
                _ = (
                    warehouse.rows(&format!("DELETE FROM weights WHERE kind = {kind}")),
                    weights[kind].take(),
                )
            }
            8 if facts.remove(&day).is_some() => {
                warehouse.rows(&format!("ALTER TABLE facts DROP PARTITION (day = {day})"));
                fs::remove_dir_all(folder.join(format!("day={day}"))).unwrap();
            }
            9 => _ = warehouse.rows("OPTIMIZE TABLE weights"),
            _ => {}
        }
        if random.random_bool(0.5) {
            warehouse.rows("REFRESH MATERIALIZED VIEW v");
        }
        for (keeps_results, filter) in
            [(true, String::new()), (false, format!(" WHERE day = {day}")), (true, String::new())]
        {
            let rows = facts.iter().filter(|(own, _)| filter.is_empty() || **own == day);
            let rows = rows.flat_map(|(_, (written, foreign))| written.iter().chain(foreign));
            let sum = rows
                .filter_map(|(kind, amount)| Some(amount * weights[*kind]?))
                .reduce(|a, b| a + b);
            warehouse.rows(&format!("SET RESULT_CACHE={keeps_results}"));
            let (query, answer) = run_to_end(&warehouse, &format!("{REPORT}{filter}"));
            assert_eq!(
                answer,
                [sum.map_or("NULL".to_owned(), |sum| sum.to_string())],
                "step {step}{filter}"
            );
            let profile = query.profile();
            let used = [
                profile.contains("v is used"),
                profile.contains("Result Cache"),
                total(&query, "memory_cache_bytes") > 0,
            ];
            uses.iter_mut().zip(used).for_each(|(count, is_used)| *count += u32::from(is_used));
        }
    }
    assert!(uses.iter().all(|count| *count > 30), "{uses:?}");
}

#[test]
fn no_answer_is_older_than_a_write_that_another_session_has_finished() {
    const WRITES: u64 = 40;
    let writer = Warehouse::configured(|config| config.default_options.result_cache = true);
    writer
        .rows("CREATE TABLE t (n INT) PARTITIONED BY (p INT) STORED AS PARQUET CACHED IN 'memory'");
    writer.rows("CREATE MATERIALIZED VIEW v AS SELECT count(n) AS c FROM t");
    let (engine, finished) = (Arc::clone(&writer.engine), AtomicU64::new(0));
    let repeat = |sql: &str| {
        let (runtime, session) = (
            tokio::runtime::Builder::new_current_thread().build().unwrap(),
            engine.session("reader"),
        );
        while let least @ ..WRITES = finished.load(SeqCst) {
            let query = runtime.block_on(session.execute(sql, &[])).unwrap();
            let batch = runtime.block_on(query.next_batch()).unwrap().unwrap();
            let count = nyala_types::Value::from_array(batch.column(0), 0).as_int();
            assert!(
                count.is_none_or(
                    |count| (least..=finished.load(SeqCst) + 1).contains(&(count as u64))
                ),
                "{count:?} after {least}"
            );
        }
    };
    std::thread::scope(|scope| {
        for sql in ["SELECT count(n) FROM t", "SELECT c FROM v", "REFRESH MATERIALIZED VIEW v"] {
            scope.spawn(|| repeat(sql));
        }
        for write in 0..WRITES {
            let outcome =
                writer.run(&format!("INSERT INTO t PARTITION (p = {}) VALUES (1)", write % 4));
            finished.store(if outcome.is_ok() { write + 1 } else { WRITES }, SeqCst);
            outcome.unwrap();
        }
    });
}

#[test]
fn a_default_that_changes_in_a_schema_file_is_seen() {
    let warehouse = Warehouse::configured(|config| config.default_options.result_cache = true);
    let record = |more: &str| {
        format!(r#"{{"type":"record","name":"r","fields":[{{"name":"a","type":"int"}}{more}]}}"#)
    };
    let (folder, schema) = (warehouse.folder().join("t"), warehouse.folder().join("t.avsc"));
    let declare = |default: u8| {
        let field = format!(r#",{{"name":"b","type":"int","default":{default}}}"#);
        std::fs::write(&schema, record(&field)).unwrap();
    };
    let (stored, sync, one_row) = (record(""), [7; 16], [2, 2, 2]);
    let length = [(stored.len() * 2) as u8, 1];
    let header = [&b"Obj\x01\x02\x16avro.schema"[..], &length, stored.as_bytes(), &[0]].concat();
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("rows"), [&header[..], &sync, &one_row, &sync].concat()).unwrap();
    declare(1);
    warehouse.rows(&format!(
        "CREATE EXTERNAL TABLE t (a INT, b INT) STORED AS AVRO LOCATION '{}' CACHED IN 'memory' \
         TBLPROPERTIES ('avro.schema.url' = 'file://{}')",
        folder.display(),
        schema.display()
    ));
    assert_eq!(warehouse.rows("SELECT a, b FROM t"), ["1 1"]);
    declare(2);
    assert_eq!(warehouse.rows("SELECT a, b FROM t"), ["1 2"]);
}
