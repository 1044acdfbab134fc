//! The `nyala` binary, run as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

/// A working directory, which comes to hold the default data folder.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn nyala(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nyala"));
        command.args(arguments).env_clear().current_dir(self.0.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &[&str]) -> Output {
        self.nyala(arguments).output().unwrap()
    }

    #[track_caller]
    fn stdout(&self, arguments: &[&str]) -> String {
        succeeded(self.run(arguments))
    }

    #[track_caller]
    fn stderr(&self, arguments: &[&str], status: i32) -> String {
        let output = self.run(arguments);
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{stderr}");
        stderr
    }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_format_prints_the_same_rows() {
    let folder = Folder::new();
    let sql = r#"VALUES (1.50 AS n, 'a,"b"' AS s, true AS b), (NULL, 'c\td', NULL)"#;
    let printed = |format| folder.stdout(&["sql", "-q", sql, "--format", format]);
    let table = r#"+------+-------+------+
|    n | s     | b    |
+------+-------+------+
| 1.50 | a,"b" | true |
| NULL | c\td  | NULL |
+------+-------+------+
"#;
    assert_eq!(printed("table"), table);
    assert_eq!(printed("csv"), "n,s,b\n1.50,\"a,\"\"b\"\"\",true\nNULL,c\td,NULL\n");
    assert_eq!(printed("tsv"), "n\ts\tb\n1.50\t\"a,\"\"b\"\"\"\ttrue\nNULL\t\"c\td\"\tNULL\n");
    let json = r#"[{"n":1.50,"s":"a,\"b\"","b":true},
 {"n":null,"s":"c\td","b":null}]
"#;
    assert_eq!(printed("json"), json);
}

#[test]
fn an_empty_result_keeps_its_header_unless_told_otherwise() {
    let folder = Folder::new();
    let none = ["sql", "-q", "SELECT 1 AS n LIMIT 0"];
    assert_eq!(folder.stdout(&[&none[..], &["--format=csv"]].concat()), "n\n");
    assert_eq!(folder.stdout(&[&none[..], &["--format=json"]].concat()), "[]\n");
    assert_eq!(folder.stdout(&[&none[..], &["--no-header"]].concat()), "");
}

#[test]
fn bytes_survive_csv_and_cannot_drive_a_terminal_from_a_table() {
    let folder = Folder::new();
    let select = ["sql", "--no-header", "-q", "SELECT unhex('ff1b5b324ac29b')"];
    let csv = folder.run(&[&select[..], &["--format=csv"]].concat());
    assert_eq!(csv.stdout, b"\xff\x1b[2J\xc2\x9b\n");
    assert_eq!(folder.stdout(&select).lines().nth(1), Some(r"| \xff\u{1b}[2J\u{9b} |"));
    assert!(!folder.stderr(&["sql", "-q", "SELECT \x1b[2J"], 1).contains('\x1b'));
}

#[test]
fn a_script_from_windows_runs_from_a_file_or_a_pipe() {
    let folder = Folder::new();
    let script = "\u{feff}SELECT 1; -- one;\r\n\r\nSELECT\r\n  ';';\r\nquit;\r\nSELECT 3;\r\n";
    folder.write("script.sql", script);
    let plain = ["sql", "--format=csv", "--no-header"];
    assert_eq!(folder.stdout(&[&plain[..], &["-f", "script.sql"]].concat()), "1\n;\n");

    let mut child = folder.nyala(&plain).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    assert_eq!(succeeded(child.wait_with_output().unwrap()), "1\n;\n");
}

#[test]
fn an_error_ends_the_script_and_says_where() {
    let folder = Folder::new();
    let script =
        "CREATE TABLE t (n INT);\nINSERT INTO t VALUES (1);\nSELECT * FROM u;\nDROP TABLE t";
    let stderr = folder.stderr(&["sql", "-q", script], 1);
    assert!(stderr.starts_with("ERROR: AnalysisException: "), "{stderr}");
    assert!(stderr.ends_with("(in the statement that starts on line 3)\n"), "{stderr}");
    assert_eq!(folder.stdout(&["sql", "--format=csv", "-q", "SELECT n FROM t"]), "n\n1\n");
    assert!(folder.stderr(&["sql", "-f", "absent.sql"], 1).contains("read 'absent.sql'"));
}

#[test]
fn an_endless_result_streams_until_its_reader_leaves() {
    let folder = Folder::new();
    let tables: Vec<_> = (0..20).map(|index| format!("t t{index}")).collect();
    let sql =
        format!("WITH t AS (VALUES (7 AS n), (7), (7), (7)) SELECT t0.n FROM {}", tables.join(","));
    for format in ["table", "csv", "json"] {
        let mut child = folder.nyala(&["sql", "--format", format, "-q", &sql]).spawn().unwrap();
        let row = BufReader::new(child.stdout.take().unwrap()).lines().nth(5).unwrap().unwrap();
        assert!(row.contains('7'), "{row}");
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(141), &b""[..]));
    }
}

#[test]
fn the_command_line_overrides_the_environment_which_overrides_the_flag_file() {
    let folder = Folder::new();
    let flags = "# Ours.\r\n-default_query_options=mt_dop=1\r\n\r\n--format csv\r\n--no_header\r\n";
    folder.write("flags", flags);
    let mt_dop = |variable: Option<&str>, flag: Option<&str>| {
        let mut command = folder.nyala(&["sql", "-flagfile=flags", "-q", "SET"]);
        command.args(flag).envs(variable.map(|list| ("NYALA_DEFAULT_QUERY_OPTIONS", list)));
        let listed = succeeded(command.output().unwrap());
        assert!(!listed.starts_with("option,"));
        listed.lines().find(|line| line.starts_with("MT_DOP,")).unwrap().to_owned()
    };
    assert_eq!(mt_dop(None, None), "MT_DOP,1,REGULAR");
    assert_eq!(mt_dop(Some("mt_dop=2"), None), "MT_DOP,2,REGULAR");
    assert_eq!(
        mt_dop(Some("mt_dop=2"), Some("-default_query_options=mt_dop=3")),
        "MT_DOP,3,REGULAR"
    );
}

#[test]
fn flags_that_are_wrong_or_unsupported_are_refused_with_the_reason() {
    let folder = Folder::new();
    folder.write("typo", "-mem_limit=1g\n-mem_limt=2g\n");
    folder.write("pools", "-admission_order=lifo\n");
    folder.write("short", "secret\n");
    folder.write(
        "exposed",
        "-role=executor\n-bind=0.0.0.0\n-allow_unauthenticated\n-state_url=sqlite://state.db\n",
    );
    folder.write("secret", "a secret that is long enough\n");
    folder.write(
        "unshared",
        "-bind=0.0.0.0\n-allow_unauthenticated\n-state_url=sqlite://state.db\n-cluster_secret_file=secret\n",
    );
    let refusals = [
        ("--flagfile=unshared", "needs --warehouse-dir"),
        ("--hostname=localhost:27000", "without a port"),
        ("--role=executor", "give each the same --state-url"),
        ("--executor-group=a,b", "expected one name"),
        ("--cluster-secret-file=short", "at least 16 bytes"),
        ("--flagfile=exposed", "needs --cluster-secret-file"),
        ("--flagfile=pools", "expected lanes or fifo"),
        ("--hive-metastore=127.0.0.1:1", "expected thrift://HOST:PORT"),
        ("--flagfile=typo", "line 2: 'nyala serve' takes no flag '-mem_limt'"),
        ("--mem-limit=lots", "expected a size"),
        ("--default-query-options=mt_dp=1", "Did you mean MT_DOP?"),
    ];
    for (flag, reason) in refusals {
        let stderr = folder.stderr(&["serve", flag], 2);
        assert!(stderr.contains(reason), "{stderr}");
    }
    assert!(!folder.0.path().join("nyala-data").exists());
}

#[test]
fn a_statement_is_logged_on_one_line_with_its_query_id() {
    let output = Folder::new().run(&["sql", "--log-level=info", "-q", "SELECT\n1"]);
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(log.lines().filter(|line| line.contains("query{id=")).count(), 2, "{log}");
    assert_eq!(log.lines().count(), 2, "{log}");
    assert!(log.contains(r#"sql="SELECT\n1""#), "{log}");
}

#[test]
fn the_server_stops_cleanly_on_either_signal() {
    let folder = Folder::new();
    // Below the ports that the system hands out, and apart for test runs that overlap.
    let offset = format!("--port-offset=-{}", 1000 + std::process::id() % 10_000);
    for signal in ["TERM", "INT"] {
        let mut server = folder.nyala(&["serve", "--role=both", &offset]).spawn().unwrap();
        let mut log = BufReader::new(server.stderr.take().unwrap());
        let mut lines = log.by_ref().lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("127.0.0.1:")), "it never listened");
        let kill = format!("kill -s {signal} {}", server.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert!(lines.last().unwrap().ends_with("stopped"));
        assert!(server.wait().unwrap().success());
    }
}

#[test]
fn the_demo_loads_tpch_and_never_overwrites_it() {
    let folder = Folder::new();
    let demo = ["demo", "--scale=0.001", "--data-dir=it's here"];
    let shown = folder.stdout(&demo);
    assert!(shown.contains("| INDONESIA ") && shown.contains("| MACHINERY "), "{shown}");
    assert!(folder.stderr(&demo, 1).contains("Database already exists: tpch"));

    let sql = "SELECT count(*), count(l_comment), sum(l_quantity) FROM tpch.lineitem";
    let totals = folder.stdout(&["sql", demo[2], "--format=csv", "--no-header", "-q", sql]);
    assert_eq!(totals, "6005,6005,152398.00\n");
}
