//! Training that repeats exactly, says how it went, and can be stopped.

use nyala_engine::Error;

use crate::lifecycle::wait_until;
use crate::warehouse::Warehouse;

const MODELS: [&str; 7] = [
    "linear_regression AS SELECT a, b, s, a * 3 - b / 7 + noise AS y FROM t",
    "logistic_regression AS SELECT a, b, s, a + noise > 5 AS y FROM t",
    "linear_svm AS SELECT a, b, s, CAST(a + noise AS INT) % 3 AS y FROM t",
    "naive_bayes AS SELECT a, b, s, a + noise > 5 AS y FROM t",
    "kmeans OPTIONS (clusters = 3, seed = 7) AS SELECT a, b, s FROM t",
    "association_rules OPTIONS (min_confidence = 0.1) AS SELECT CAST(b AS INT) % 97, CAST(a AS INT) % 6 FROM t WHERE noise > 4",
    "als OPTIONS (rank = 3, max_iterations = 2, seed = 7) AS SELECT CAST(a AS INT), s, noise FROM t",
];

/// In several files, and in an order that `order` decides.
fn fill(warehouse: &Warehouse, order: &str) {
    warehouse.rows("CREATE TABLE t (a DOUBLE, b DOUBLE, s STRING, noise DOUBLE) STORED AS PARQUET");
    for part in 0..3 {
        warehouse.rows(&format!(
            "INSERT INTO t WITH d AS (VALUES (0 AS n), (1), (2), (3), (4), (5), (6), (7), (8), (9)),
               ids AS (SELECT x.n * 100 + y.n * 10 + z.n AS id FROM d x, d y, d z)
             SELECT pmod(murmur_hash(id), 1000) / 100, nullif(exp(pmod(murmur_hash(-id), 70) / 10), 1),
               nullif(CAST(id % 4 AS STRING), '3'), pmod(fnv_hash(id), 999) / 199
             FROM ids WHERE pmod({order}, 3) = {part}"
        ));
    }
}

fn contents(warehouse: &Warehouse, model: &str) -> Vec<String> {
    warehouse.rows(&format!("CREATE OR REPLACE MODEL m USING {model}"));
    warehouse.sorted_rows("SELECT *, 1 FROM model_contents(m)")
}

#[test]
fn one_node_and_a_cluster_give_the_very_same_model_whatever_the_order_of_rows() {
    let (one, cluster) = (Warehouse::new(), Warehouse::on_cluster());
    fill(&one, "id");
    fill(&cluster, "murmur_hash(id + 1)");
    cluster.rows("SET BATCH_SIZE=100");
    [&one, &cluster].iter().for_each(|it| _ = it.rows("SET EXPAND_COMPLEX_TYPES=true"));
    for model in MODELS {
        let expected = contents(&one, model);
        assert!(
            !expected.is_empty() && !expected.concat().contains("NaN"),
            "{model}: {expected:?}"
        );
        assert_eq!(contents(&cluster, model), expected, "{model}");
    }
}

#[test]
fn a_constant_column_and_a_failure_to_converge_give_warnings() {
    let warehouse = Warehouse::new();
    fill(&warehouse, "id");
    let sql = "CREATE MODEL m USING logistic_regression OPTIONS (max_iterations = 2, l2 = 0) AS SELECT a, 1 AS one, a > 5 AS y FROM t";
    let training = warehouse.start(sql).unwrap();
    warehouse.fetch(&training).unwrap();
    let warnings = training.warnings().join("\n");
    assert!(
        warnings.contains("Column 'one' has at most one value")
            && warnings.contains("has not converged"),
        "{warnings}"
    );
    assert!(warehouse.rows("DESCRIBE MODEL m").contains(&"converged false".to_owned()));
    assert_eq!(
        warehouse.restarted().rows("SELECT predict(m, 0, 1), predict(m, 9, 1)"),
        ["false true"]
    );
}

#[test]
fn training_shows_its_progress_and_a_cancel_leaves_no_model() {
    let warehouse = Warehouse::new();
    fill(&warehouse, "id");
    let sql = "CREATE MODEL m USING als OPTIONS (max_iterations = 1000) AS SELECT CAST(b AS INT), s, a FROM t";
    let training = warehouse.start(sql).unwrap();
    wait_until(|| training.progress().0 > 1);
    assert_eq!(training.progress().1, 2001);
    assert!(training.profile().contains("of at most 2001"));
    training.cancel();
    warehouse.runtime.block_on(training.ended());
    assert_eq!(warehouse.fetch(&training), Err(Error::Cancelled));
    assert_eq!(warehouse.rows("SHOW MODELS"), [""; 0]);
}
