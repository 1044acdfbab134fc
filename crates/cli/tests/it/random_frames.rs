//! Seeded random window frames must hold the rows that their definition gives.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::warehouse::Warehouse;

const ROWS: usize = 24;

/// `None` is unbounded.
type Offset = Option<i64>;

struct Window {
    is_range: bool,
    descending: bool,
    nulls_first: bool,
    start: Offset,
    end: Offset,
}

impl Window {
    fn random(rng: &mut StdRng) -> Self {
        let mut offsets = [(); 2].map(|()| rng.random_range(-3..=3));
        offsets.sort_unstable();
        let [start, end] = offsets.map(|offset| rng.random_bool(0.75).then_some(offset));
        Self {
            is_range: rng.random(),
            descending: rng.random(),
            nulls_first: rng.random(),
            start,
            end,
        }
    }

    fn sql(&self, key: &str) -> String {
        let bound = |offset: Offset, unbounded: &str| match offset {
            None => format!("unbounded {unbounded}"),
            Some(0) => "current row".to_owned(),
            Some(offset @ ..0) => format!("{} preceding", -offset),
            Some(offset) => format!("{offset} following"),
        };
        format!(
            "partition by id % 2 order by {key} {} nulls {}{} between {} and {}",
            if self.descending { "desc" } else { "asc" },
            if self.nulls_first { "first" } else { "last" },
            if self.is_range { " range" } else { ", id rows" },
            bound(self.start, "preceding"),
            bound(self.end, "following"),
        )
    }

    /// The rows in the frame of row `id`, in the window's order.
    fn frame(&self, keys: &[Option<i64>], id: usize) -> Vec<usize> {
        // NULL is further from every number than any offset reaches.
        let place = |row: usize| match keys[row] {
            Some(key) if self.descending => -key,
            Some(key) => key,
            None if self.nulls_first => -1000,
            None => 1000,
        };
        let partition = (0..ROWS).filter(|row| row % 2 == id % 2);
        let position = |row: usize| match self.is_range {
            true => place(row),
            false => {
                partition.clone().filter(|&other| (place(other), other) < (place(row), row)).count()
                    as i64
            }
        };
        let is_within = |row: &usize| {
            let distance = position(*row) - position(id);
            let are_null_peers = self.is_range && keys[*row].is_none() && keys[id].is_none();
            are_null_peers
                || self.start.is_none_or(|start| distance >= start)
                    && self.end.is_none_or(|end| distance <= end)
        };
        let mut frame: Vec<_> = partition.clone().filter(is_within).collect();
        frame.sort_by_key(|&row| place(row));
        frame
    }
}

/// Makes the table `t`, and returns its keys.
fn random_table(warehouse: &Warehouse, rng: &mut StdRng) -> Vec<Option<i64>> {
    let keys: Vec<_> =
        (0..ROWS).map(|_| rng.random_bool(0.8).then(|| rng.random_range(0..9))).collect();
    let rows = keys.iter().enumerate().map(|(id, key): (usize, &Option<i64>)| {
        format!("({id}, {}, {})", key.map_or("null".to_owned(), |key| key.to_string()), 1 << id)
    });
    warehouse.rows("create table t (id int, k int, bit bigint)");
    warehouse.rows(&format!("insert into t values {}", rows.collect::<Vec<_>>().join(", ")));
    keys
}

#[test]
fn frames_hold_the_rows_within_their_bounds() {
    let (warehouse, mut rng) = (Warehouse::new(), StdRng::seed_from_u64(1));
    let keys = random_table(&warehouse, &mut rng);
    for _ in 0..200 {
        let window = Window::random(&mut rng);
        let key =
            ["k", "cast(k as double)", "days_add(date '2024-02-25', k)"].choose(&mut rng).unwrap();
        let sql =
            format!("select zeroifnull(sum(bit) over ({})) from t order by id", window.sql(key));
        warehouse.rows(&format!("set batch_size = {}", [0, 1, 3].choose(&mut rng).unwrap()));
        let bits = |id| window.frame(&keys, id).iter().map(|row| 1 << row).sum::<u64>();
        let expected: Vec<_> = (0..ROWS).map(|id| bits(id).to_string()).collect();
        assert_eq!(warehouse.rows(&sql), expected, "{sql}");
    }
}

#[test]
fn first_and_last_values_are_the_ends_of_the_frame() {
    let (warehouse, mut rng) = (Warehouse::new(), StdRng::seed_from_u64(2));
    let keys = random_table(&warehouse, &mut rng);
    for _ in 0..300 {
        let mut window = Window { is_range: false, ..Window::random(&mut rng) };
        window.start = window.start.filter(|_| rng.random());
        window.end = window.end.filter(|_| rng.random());
        let (is_last, ignores_nulls): (bool, bool) = rng.random();
        let value = ["id", "cast(id as string)", "cast(id as decimal(20, 0))"];
        let sql = format!(
            "select {}(if(id % 3 = 1, {}, null){}) over ({}) from t order by id",
            if is_last { "last_value" } else { "first_value" },
            value.choose(&mut rng).unwrap(),
            if ignores_nulls { " ignore nulls" } else { "" },
            window.sql("k"),
        );
        warehouse.rows(&format!("set batch_size = {}", [0, 1, 3].choose(&mut rng).unwrap()));
        let has_value = |row: &usize| row % 3 == 1;
        let end = |id| {
            let frame = window.frame(&keys, id).into_iter();
            let mut rows = frame.filter(|row| !ignores_nulls || has_value(row));
            let end = if is_last { rows.next_back() } else { rows.next() };
            end.filter(has_value).map_or("NULL".to_owned(), |row| row.to_string())
        };
        assert_eq!(warehouse.rows(&sql), (0..ROWS).map(end).collect::<Vec<_>>(), "{sql}");
    }
}
