//! Random reports on a star of tables that is large enough for the rewrites that go by estimates.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{compare, without_rewrites};
use crate::warehouse::Warehouse;

/// Some keys are NULL, repeated or without a match, on either side.
const TABLES: [&str; 4] = [
    "create view digits as select * from (values (0 d), (1), (2), (3), (4), (5), (6), (7), (8), (9)) v",
    "create table sales stored as parquet as
     select nullif(n * 7 % 11, 3) item, nullif(n % 4, 0) shop, nullif(n * n % 13, 1) units,
            cast(nullif(n % 17, 2) / 4 as decimal(9, 2)) price, cast(n % 5 as double) weight
     from (select cast(a.d * 100 + b.d * 10 + c.d as int) n from digits a, digits b, digits c) v",
    "create table items stored as parquet as
     select cast(nullif(d, 5) div 2 * 2 + d div 8 as int) id, d % 3 size,
            if(d % 4 = 0, null, concat('a name that is long ', cast(d % 3 as string))) name,
            cast(d % 2 as string) brand
     from digits",
    "create table shops stored as parquet as
     select cast(d + 2 as int) id, if(d = 1, null, 'north') region from digits where d < 3",
];

fn pick(choices: &[&'static str], rng: &mut StdRng) -> &'static str {
    choices.choose(rng).unwrap()
}

fn totals(rng: &mut StdRng) -> String {
    let kinds = ["join", "join", "join", "left join", "right join", "full join"];
    let items = pick(&["item = i.id", "item = i.id", "item = i.id and units > size"], rng);
    let from = format!(
        "sales {} items i on {items} {} shops s on shop = s.id where {}",
        pick(&kinds, rng),
        pick(&kinds, rng),
        pick(
            &[
                "true",
                "true",
                "size < 2",
                "units > 20",
                "s.id is null",
                "item not in (select id from shops)"
            ],
            rng
        ),
    );
    let keys = ["name", "brand", "region", "size", "shop", "upper(name)", "nvl(region, 'none')"];
    let keys: Vec<_> = keys.choose_multiple(rng, 2).copied().collect();
    let grouping = pick(
        &["#, @", "#, @", "#, @", "rollup(#, @)", "cube(#, @)", "grouping sets ((#), (@))"],
        rng,
    );
    let mut call = || {
        let arguments = [
            "units",
            "price",
            "price",
            "weight",
            "size",
            "1",
            "nvl(units, 7)",
            "price * units",
            "case when brand = '1' then price end",
            "case when size > 0 then units else 0 end",
        ];
        let function =
            pick(&["sum(", "sum(", "avg(", "count(", "min(", "max(", "count(distinct "], rng);
        match pick(&arguments, rng) {
            "1" if function == "count(" => "count(*)".to_owned(),
            argument => format!("{function}{argument})"),
        }
    };
    let grouping = grouping.replace('#', keys[0]).replace('@', keys[1]);
    format!(
        "select {} a, {} b, {} x, {} y from {from} group by {grouping}",
        keys[0],
        keys[1],
        call(),
        call()
    )
}

fn report(rng: &mut StdRng) -> String {
    let totals = totals(rng);
    match rng.random_range(0..6) {
        0 => format!(
            "select l.a, l.x, r.y from ({totals}) l join ({totals}) r on l.a = r.a and l.b <= r.b"
        ),
        1 => format!("select x, y from ({totals}) t where a is not null"),
        2 => format!(
            "select * from (select *, {}() over ({} order by {} {}, y) place from ({totals}) t) r where place {}",
            pick(&["rank", "dense_rank"], rng),
            pick(&["", "partition by a"], rng),
            pick(&["x", "b"], rng),
            pick(&["asc", "desc", "asc nulls first", "desc nulls last"], rng),
            pick(&["= 1", "<= 2", "< 4"], rng),
        ),
        _ => totals,
    }
}

#[test]
fn rewrites_that_go_by_estimates_change_no_answer() {
    let warehouse = Warehouse::new();
    TABLES.iter().for_each(|sql| drop(warehouse.rows(sql)));
    warehouse.rows("compute stats sales");
    let generate = |seed| report(&mut StdRng::seed_from_u64(seed));
    compare(&warehouse, [0, 64], generate, |sql| without_rewrites(&warehouse, sql));

    let signs = ["partial sum", "merged avg", "NUMBER KEYS", "UNION", "PER-PARTITION", "ANTI JOIN"];
    let plans = (0..60).flat_map(|seed| warehouse.rows(&format!("explain {}", generate(seed))));
    let seen = plans.flat_map(|line| signs.into_iter().filter(move |sign| line.contains(sign)));
    assert_eq!(BTreeSet::from_iter(seen), BTreeSet::from(signs));
}
