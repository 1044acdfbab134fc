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
        history.record(&record, &format!("select '\0{number}'"));
        if number % 50 == 49 {
            history.flush().await;
        }
    }
    history.learn(PLAN, sized(f64::INFINITY), 1.0);
    history.flush().await;
    assert_eq!(history.predict(Signature(0), sized(1.0)), None);
    drop(history);

    let history = History::open(&state).await.unwrap();
    assert_eq!(history.profile("299").await.unwrap().unwrap(), "select '\u{fffd}299'");
    assert_eq!(history.profile("0").await.unwrap(), None);
    assert_eq!(history.predict(Signature(299), sized(1.0)), Some(299.0));
    let sql = "SELECT (SELECT count(*) FROM history_lessons), count(*) * max(size_bytes) FROM history_queries";
    let tables = state.for_history().await.unwrap();
    let (lessons, bytes): (i64, i64) = sqlx::query_as(sql).fetch_one(tables.pool()).await.unwrap();
    assert_eq!(lessons, MAX_LESSONS as i64);
    assert!((MAX_STORED_BYTES / 2..=MAX_STORED_BYTES).contains(&bytes), "{bytes}");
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
