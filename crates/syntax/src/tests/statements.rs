use crate::statement::{ColumnSource, CreateTable, FormatName, RowFormat, Set, Show, TableChange};
use crate::{Statement, ends_statement, parse, split_statements};

fn create_table(sql: &str) -> CreateTable {
    let Statement::CreateTable(table) = parse(sql).unwrap() else { panic!("not CREATE TABLE") };
    *table
}

#[test]
fn create_table_takes_every_clause() {
    let table = create_table(
        r"create external table if not exists db.t (comment int comment 'c',
            m map<string, array<struct<a: decimal(5, 2), `b c`: char(3)>>>)
          partitioned by (year int) sort by (comment) comment 'table'
          row format delimited fields terminated by '-2' escaped by '\\' lines terminated by '\001'
          stored as TextFile location '/data' tblproperties ('k' = 'v');",
    );
    let ColumnSource::List(columns) = &table.source else { panic!("no columns") };
    assert_eq!(
        crate::type_sql(&columns[1].ty),
        "MAP<STRING,ARRAY<STRUCT<a:DECIMAL(5,2),`b c`:CHAR(3)>>>"
    );
    assert!(table.external && table.if_not_exists);
    assert_eq!(columns[0].comment.as_deref(), Some("c"));
    assert_eq!(table.partition_keys[0].name.name, "year");
    assert_eq!(
        table.row_format,
        Some(RowFormat {
            field_delimiter: Some(254),
            escape: Some(b'\\'),
            line_delimiter: Some(1)
        })
    );
    assert!(matches!(table.stored_as, Some(FormatName::Keyword(word)) if word.name == "textfile"));
    assert_eq!(table.location.unwrap().value, "/data");
    assert_eq!(table.properties[0].1.value, "v");
}

#[test]
fn a_delimiter_is_a_number_before_it_is_a_character() {
    assert_eq!(
        ["1", "49", "-", "þ", "128"].map(RowFormat::parse_delimiter),
        [Some(1), Some(b'1'), Some(b'-'), Some(254), None]
    );
    for byte in 0..=u8::MAX {
        assert_eq!(RowFormat::parse_delimiter(&RowFormat::delimiter_text(byte)), Some(byte));
    }
}

#[test]
fn columns_can_come_from_a_table_a_file_or_a_query() {
    let source = |sql| create_table(sql).source;
    assert!(matches!(
        source("create table t sort by (a) like parquet"),
        ColumnSource::LikeTable(_)
    ));
    assert!(matches!(source("create table t like parquet 'f'"), ColumnSource::LikeParquet(_)));
    assert!(matches!(source("create table t like orc 'f'"), ColumnSource::LikeOrc(_)));
    assert!(matches!(
        source("create table t partitioned by (a, b) stored as parquet as select 1"),
        ColumnSource::Query { partition_keys, .. } if partition_keys.len() == 2
    ));
}

#[test]
fn a_view_keeps_its_text() {
    let sql = "create view v (a comment 'x') as\n SELECT /* why */ 'é' ; -- done";
    let Statement::CreateView(view) = parse(sql).unwrap() else { panic!("not CREATE VIEW") };
    assert_eq!(view.definition.sql, "SELECT /* why */ 'é'");
}

#[test]
fn with_before_insert_goes_to_the_query() {
    let sql = "with w as (select 1) insert overwrite table t (a) partition (p = 1, q) [noshuffle] \
               with w as (select 2) select * from w";
    let Statement::Insert(insert) = parse(sql).unwrap() else { panic!("not INSERT") };
    assert!(insert.overwrite && insert.columns.unwrap().len() == 1);
    assert!(matches!(insert.partition[..], [(_, Some(_)), (_, None)]));
    assert_eq!(
        insert.query.to_string(),
        "WITH w AS (SELECT 1) (WITH w AS (SELECT 2) SELECT * FROM w)"
    );
    let Statement::Insert(insert) = parse("insert into t (select 1)").unwrap() else { panic!() };
    assert_eq!(insert.columns, None);
}

#[test]
fn an_option_takes_a_bare_or_a_quoted_value() {
    for (written, expected) in [
        ("1.5g", "1.5g"),
        ("-1;", "-1"),
        ("Europe/Paris", "Europe/Paris"),
        ("'a;b'", "a;b"),
        ("", ""),
    ] {
        let statement = parse(&format!("set x = {written}")).unwrap();
        assert!(
            matches!(statement, Statement::Set(Set::Assign { value, .. }) if value == expected)
        );
    }
    assert_eq!(parse("set all"), Ok(Statement::Set(Set::List { all: true })));
    assert_eq!(parse("unset all"), Ok(Statement::Set(Set::ResetAll)));
}

#[test]
fn partitions_are_named_or_picked() {
    assert!(matches!(
        parse("alter table t add partition (a = 1) location 'x' partition (a = null)"),
        Ok(Statement::AlterTable { change: TableChange::AddPartitions { partitions, .. }, .. })
            if partitions.len() == 2
    ));
    assert!(matches!(
        parse("show files in t partition (a < 1, b like 'x%')"),
        Ok(Statement::Show(Show::Files { partition: Some(filter), .. })) if filter.len() == 2
    ));
}

#[test]
fn a_script_splits_only_at_bare_semicolons() {
    let script = "-- a;\nselect ';' /* ; */, `;`;; use é; /* c */ ; select 'open;";
    assert_eq!(split_statements(script), ["select ';' /* ; */, `;`", "use é", "select 'open;"]);
    assert!(ends_statement("select 1; -- done"));
    for open in ["", "select 1 -- ;", r"select '\';", "select 1; /* ;", "select 1; select"] {
        assert!(!ends_statement(open), "{open}");
    }
}

#[test]
fn a_block_keeps_its_semicolons() {
    let blocks = [
        "begin if a then null; end if; case when b then null; end case; x := t.end; end",
        "declare a int := case when b then 1 end; begin while case when c then d end loop null; end loop; end",
        "create or replace function f(a int) return int is begin <<l>> begin return 1; end l; end f",
        "explain begin null; exception when others then begin null; end; end",
        "create function f(a int) returns int return a",
        "select case when a then 1 end as begin",
        "begin",
    ];
    for separator in [";", ";\n/\n", ";\r\n/\r\n", ";\r/\r"] {
        assert_eq!(split_statements(&blocks.join(separator)), blocks);
    }
    for block in blocks {
        assert!(ends_statement(&format!("{block};")), "{block}");
        assert!(block.match_indices(';').all(|(at, _)| !ends_statement(&block[..=at])), "{block}");
    }
    assert!(ends_statement("begin if a then null; end if;\n/"));
}
