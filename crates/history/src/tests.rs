use tempfile::TempDir;

use super::*;
use crate::lessons::MAX_LESSONS;
use crate::store::MAX_STORED_BYTES;

const PLAN: Signature = Signature(-7);

fn sized(variable: f64) -> Expected {
    Expected { fixed: 100.0, variable }
}

fn taught(runs: &[(f64, f64)]) -> Lessons {
    let mut lessons = Lessons::default();
    runs.iter().for_each(|(size, used)| lessons.learn(PLAN, sized(*size), *used, 0));
    lessons
}

#[test]
fn only_the_part_that_grows_is_scaled() {
    let week = taught(&[(70.0, 800.0)]);
    assert_eq!(week.predict(PLAN, sized(70.0)), Some(800.0));
    assert_eq!(week.predict(PLAN, sized(300.0)), Some(3100.0));
    assert_eq!(week.predict(Signature(1), sized(70.0)), None);
}

#[test]
fn one_odd_run_is_outvoted_and_a_rare_size_is_remembered() {
    let mut runs = vec![(9000.0, 5000.0)];
    runs.extend([(70.0, 800.0); 20]);
    runs.push((70.0, 99_000.0));
    let lessons = taught(&runs);
    assert_eq!(lessons.predict(PLAN, sized(70.0)), Some(800.0));
    assert_eq!(lessons.predict(PLAN, sized(9000.0)), Some(5000.0));
}

async fn outlives_its_process_and_stays_within_bounds(url: &str) {
    let state = StateStore::open(url).await.unwrap();
    let history = History::open(&state).await.unwrap();
    for number in 0..300 {
        history.lessons.lock().learn(Signature(number), sized(1.0), number as f64, number);
        let record =
            QueryRecord { id: number.to_string(), user: "a\0b".into(), ..Default::default() };
        history.record(&statement(number), &record, &format!("select '\0{number}'"));
        if number % 50 == 49 {
            history.flush().await;
        }
    }
    history.learn(PLAN, sized(f64::INFINITY), 1.0);
    history.flush().await;
    assert_eq!(history.predict(Signature(0), sized(1.0)), None);
    drop(history);

    let history = History::open(&state).await.unwrap();
    assert_eq!(history.record_of("299").await.unwrap().unwrap().1, "select '\u{fffd}299'");
    assert!(history.record_of("0").await.unwrap().is_none());
    assert_eq!(history.predict(Signature(299), sized(1.0)), Some(299.0));
    let sql = "SELECT (SELECT count(*) FROM history_lessons), count(*) * max(size_bytes) FROM history_queries";
    let tables = state.for_history().await.unwrap();
    let (lessons, bytes): (i64, i64) = sqlx::query_as(sql).fetch_one(tables.pool()).await.unwrap();
    assert_eq!(lessons, MAX_LESSONS as i64);
    assert!((MAX_STORED_BYTES / 2..=MAX_STORED_BYTES).contains(&bytes), "{bytes}");

    searches_agree_with_their_filters(&history).await;
    totals_add_up(&history).await;
    the_audit_keeps_each_row_for_its_own_time(&state).await;
}

/// Three start at the same moment, and each waits for 10 microseconds and runs for 20.
fn statement(number: i64) -> StatementRow {
    StatementRow {
        id: format!("{number:03}"),
        started_micros: number / 3 * 10,
        queued_micros: 10,
        elapsed_micros: 30,
        cpu_micros: number % 2,
        shape: 1 + number % 2,
        user_name: ["ada", "bob", "c\0"][number as usize % 3].into(),
        pool: "root.p".into(),
        state: if number % 7 == 0 { "failed" } else { "finished" }.into(),
        cause: if number % 7 == 0 { "Overflow" } else { "" }.into(),
        table_names: list_of([format!("db.t{}", number % 11)]),
        statement: format!("SELECT {number}{}", if number == 150 { "%_!" } else { "" }),
        ..StatementRow::default()
    }
}

async fn searches_agree_with_their_filters(history: &History) {
    let equal = |column, text: &str| (column, Cell::from(text.to_owned()));
    for (filter, count) in [
        (Filter::default(), 198),
        (
            Filter {
                equal: vec![equal("user_name", "ada"), equal("state", "failed")],
                ..Filter::default()
            },
            10,
        ),
        (
            Filter {
                equal: vec![equal("user_name", "c\0")],
                since_micros: Some(900),
                ..Filter::default()
            },
            10,
        ),
        (Filter { table: Some("t1".into()), ..Filter::default() }, 18),
        (
            Filter {
                table: Some("DB.t10".into()),
                before: Some(Cursor::at(500)),
                ..Filter::default()
            },
            4,
        ),
        (Filter { text: Some("0%_!".into()), ..Filter::default() }, 1),
        (Filter { text: Some("select 2".into()), ..Filter::default() }, 100),
        (
            Filter {
                text: Some("%".into()),
                equal: vec![("shape", 2.into())],
                ..Filter::default()
            },
            0,
        ),
    ] {
        let (mut found, mut rest) = (Vec::new(), filter.clone());
        loop {
            let Page { rows, next } = history.search::<StatementRow>(&rest, 7).await.unwrap();
            found.extend(rows.into_iter().map(|row| row.id));
            let Some(next) = next else { break };
            rest.before = Some(next.to_string().parse().unwrap());
        }
        let kept = (102..300).rev().map(statement).filter(|row| filter.admits(row));
        assert_eq!(found, Vec::from_iter(kept.map(|row| row.id)), "{filter:?}");
        assert_eq!(found.len(), count, "{filter:?}");
    }
}

async fn totals_add_up(history: &History) {
    let period = Period { since_micros: 400, until_micros: 1000, user: None };
    let Workload { shapes, users, errors, .. } = history.workload(period.clone()).await.unwrap();
    let figures =
        |totals: &[Totals]| Vec::from_iter(totals.iter().map(|it| (it.count, it.cpu_micros)));
    assert_eq!(figures(&shapes), [(90, 90), (90, 0)]);
    assert_eq!(figures(&users), [(60, 30); 3]);
    assert_eq!(
        (errors[0].count, &*errors[0].key, &*errors[0].example),
        (25, "Overflow", "SELECT 294")
    );

    let loads = history.loads(Period { user: Some("ada".into()), ..period }).await.unwrap();
    let Load { running, queued } = &loads.by_pool["root.p"];
    assert_eq!((&running[..4], &queued[..]), (&[0.0, 1.0, 2.0, 2.0][..], &[1.0; LOAD_STEPS][..]));
}

async fn the_audit_keeps_each_row_for_its_own_time(state: &StateStore) {
    let history = History::open(state).await.unwrap();
    for (id, expires_micros) in [("over", now_micros() - 1), ("kept", i64::MAX)] {
        history.audit(&AuditRow { id: id.into(), expires_micros, ..AuditRow::default() });
    }
    state.set_down(true);
    history.flush().await;
    state.set_down(false);
    let rows = history.search::<AuditRow>(&Filter::default(), 9).await.unwrap().rows;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row.id)), ["kept"]);
}

#[tokio::test]
async fn under_sqlite_it_has_a_file_of_its_own() {
    let folder = TempDir::new().unwrap();
    outlives_its_process_and_stays_within_bounds(&format!(
        "sqlite://{}/state.db",
        folder.path().display()
    ))
    .await;
    assert!(folder.path().join("state.history.db").is_file());
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn under_postgres_it_shares_the_database() {
    let server = std::env::var("NYALA_TEST_POSTGRES").expect("NYALA_TEST_POSTGRES is set");
    outlives_its_process_and_stays_within_bounds(&format!("{server}/postgres")).await;
}
