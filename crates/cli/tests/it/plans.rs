//! A snapshot of the plan for each rewrite. `cargo insta review` shows and accepts changes.

use crate::warehouse::Warehouse;

/// A small star: 100,000 sales, in ten yearly partitions, of 1,000 items in 10 shops.
fn star() -> Warehouse {
    let warehouse = Warehouse::new();
    for sql in [
        "set mt_dop = 2",
        "create view digits as select * from (values (0 d), (1), (2), (3), (4), (5), (6), (7), (8), (9)) v",
        "create table shops stored as parquet as select d id, d % 2 region from digits",
        "create table items stored as parquet as
         select cast(a.d * 100 + b.d * 10 + c.d as int) id, cast(a.d * 10 + b.d as int) brand
         from digits a, digits b, digits c",
        "create table sales partitioned by (yr) stored as parquet as
         select items.id item, shops.id shop, cast(brand + d as int) amount, cast(2010 + d as int) yr
         from items, shops, digits",
        "create table visits (os string, item int, at timestamp) partitioned by (dt string) stored as parquet",
        "insert into visits partition (dt) values ('a', 1, null, '2020-12-31'), ('b', 2, null, '2021-01-01'),
         ('c', 3, null, 'unknown')",
        "create table orders stored as parquet as
         select named_struct('name', 'a', 'zip', 1) buyer, array(named_struct('sku', 1, 'note', 'b')) lines",
    ] {
        warehouse.rows(sql);
    }
    warehouse
}

const CASES: &[(&str, &str)] = &[
    ("between", "select id from items where brand not between 10 and 19"),
    ("fold_constants", "select id from items where 2 * 3 + 1 < brand"),
    ("common_conjuncts", "select id from items where (brand = 1 and id < 12) or (id > 17 and brand = 1)"),
    ("conditionals", "select id from items where if(1 > 2, id, brand) + coalesce(null, id) = case when true then 9 else id end"),
    ("equalities_to_in", "select id from items where brand = 1 or 2 = brand or brand in (3, 4)"),
    ("count_constant", "select count(1), count(null) from items where brand = 1"),
    ("distinct_from", "select id from items where id <=> id and brand is distinct from null"),
    ("push_not", "select id from items where not (brand < 5 or id = 70)"),
    (
        "time_round_trips",
        "select os from visits where cast(cast(at as string) as timestamp) > cast(to_date(at) as timestamp)
         and cast(unix_timestamp(os, 'yyyyMMdd') as timestamp) is null",
    ),
    (
        "infer_predicates",
        "select amount from sales join (select id from items where id = 2012 or id < 2011) i on yr = id",
    ),
    (
        "remove_unused_joins",
        "select os from visits v left join items on v.item = id left join sales on id = sales.item group by os",
    ),
    (
        "date_filter_prunes_partitions",
        "select os from visits where to_date(cast(dt as timestamp)) >= cast('2021-01-01' as timestamp)",
    ),
    ("prune_fields", "select buyer.zip, sku from orders, orders.lines"),
    ("limit_windows", "select row_number() over (order by amount) from sales limit 3"),
    ("join_order", "select count(*) from shops, items, sales where shop = shops.id and item = items.id and brand = 7"),
    ("straight_join", "select straight_join count(*) from shops, sales where shop = id"),
    ("prune_partitions", "select amount from sales where yr between 2012 and 2010 + 3 and shop = 1"),
    ("filter_through_join_key", "select brand from sales join items on item = id where item < 10"),
    ("outer_join_to_inner", "select amount from sales full join items on item = id where brand > 90 and shop = 1"),
    (
        "or_implies_filters",
        "select amount from sales, items
         where (item = id and brand = 1 and shop = 2) or (item = id and brand = 3 and shop = 4)",
    ),
    ("semi_join_builds_the_smaller_side", "select id from items where brand = 1 and id in (select item from sales)"),
    ("null_aware_anti_join", "select id from items where brand not in (select id from shops)"),
    ("correlated_aggregate", "select id from items where brand = 1 and id < (select max(amount) from sales where item = id)"),
    ("correlated_by_inequality", "select (select count(*) from items where brand < shops.id) from shops"),
    (
        "shared_with_clause",
        "with totals as (select yr, shop, sum(amount) total from sales group by 1, 2)
         select a.total - b.total from totals a join totals b using (shop) where a.yr = 2011 and b.yr = 2010",
    ),
    ("several_distinct_aggregates", "select count(distinct id), count(distinct brand) from items"),
    ("empty_branches", "select id from items where 1 = 2 union all select id from shops"),
    ("top_n_of_analytic", "select rank() over (partition by shop order by amount) r from sales order by r limit 5"),
    ("aggregate_early", "select region, avg(amount), sum(if(region = 1, item, null)) from sales join shops on shop = id group by 1"),
    ("cascade_rollup", "select yr, shop, avg(amount) from sales group by rollup(yr, shop)"),
    ("number_strings", "select os, amount, stddev(shop) from sales join visits using (item) group by 1, 2"),
    ("limit_ranks", "select * from (select rank() over (partition by shop order by amount) r from sales) v where r < 3"),
    ("outer_to_anti", "select brand, shops.id from items left join shops using (id) where shops.id is null"),
    (
        "share_repeats",
        "select total from (select shop, sum(amount) total from sales group by 1) a
         where total > (select avg(total) from (select shop, sum(amount) total from sales s group by 1) b)",
    ),
    (
        "inline_expanding_joins",
        "with pairs as (select a.id x, b.id y from items a join items b using (brand))
         select id from shops where region = 1 and id in (select x from pairs) and id in (select y from pairs)",
    ),
    ("common_expressions", "select sum(id * brand), max(id * brand + 1), min(if(id > 1, 5 / id, 5 / id + 1)) from items"),
];

#[test]
fn computed_statistics_tell_frequent_values_from_rare_ones() {
    let warehouse = star();
    warehouse.rows(
        "create table skewed stored as parquet as
         select if(id < 900, 0, id * id) n, concat(if(id % 4 = 0, 'web', 'shop'), '_', cast(id as string)) s from items",
    );
    warehouse.rows("compute stats skewed");
    let cases = [
        ("n = 0", 900),
        ("n = 810000", 1),
        ("n > 900000", 51),
        ("n < 9", 900),
        ("s like 'web%'", 250),
    ];
    for (predicate, rows) in cases {
        let plan = warehouse.rows(&format!("explain select n from skewed where {predicate}"));
        let estimate: i32 = plan.last().unwrap().rsplit('=').next().unwrap().parse().unwrap();
        assert!((estimate - rows).abs() <= rows / 10, "{predicate}: {estimate}");
    }
}

#[test]
fn plans() {
    let warehouse = star();
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for &(name, sql) in CASES {
        // File sizes, and so the estimates, depend on the Parquet library's version.
        let lines = warehouse.rows(&format!("explain {sql}"));
        let plan: Vec<_> = lines
            .iter()
            .skip_while(|line| line.starts_with("Estimate") || *line == "(empty)")
            .filter_map(|line| line.split(" size=").next())
            .collect();
        let sql = sql.split_whitespace().collect::<Vec<_>>().join(" ");
        settings.bind(|| insta::assert_snapshot!(name, format!("{sql}\n\n{}", plan.join("\n"))));
    }
}
