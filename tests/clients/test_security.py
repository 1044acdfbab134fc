"""TLS, LDAP and privileges, through every protocol and page."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

import adbc_driver_flightsql.dbapi as flight
import pytest
from credentials import GROUPS, PEOPLE, USERS, directory, login_of, make_certificates, password_of
from serving import (
    ENDLESS_WORK,
    HOST,
    HTTP_PORT,
    PATIENCE_SECONDS,
    Server,
    add_digits,
    program,
    serving,
    wait_until,
)

POOLS = """<allocations><queue name="root"><aclSubmitApps> </aclSubmitApps>
  <queue name="default"><aclSubmitApps>*</aclSubmitApps></queue>
  <queue name="analysis"><aclSubmitApps> analysts</aclSubmitApps></queue>
</queue><queuePlacementPolicy>
  <rule name="specified" create="false"/><rule name="default"/>
</queuePlacementPolicy></allocations>"""


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def ldap(tmp_path_factory, tls):
    with directory(tmp_path_factory.mktemp("ldap"), tls) as uris:
        yield uris


def as_user(user, password=None, **settings):
    password = password_of(user) if password is None else password
    return {"auth_mechanism": "LDAP", "user": user, "password": password, **settings}


@pytest.fixture(scope="module")
def secured(tmp_path_factory, tls, ldap):
    folder = tmp_path_factory.mktemp("secured")
    (folder / "pools.xml").write_text(POOLS)
    flags = [
        *tls.flags,
        "--enable-ldap-auth",
        f"--ldap-uri={ldap[0]}",
        f"--ldap-ca-certificate={tls.authority}",
        f"--ldap-bind-pattern=uid=#UID,{PEOPLE}",
        f"--ldap-group-search-basedn={GROUPS}",
        "--admin-groups=admins",
        "--authorized-proxy-user-config=hue=bob",
        "--authorized-proxy-group-config=hue=analysts",
        f"--fair-scheduler-allocation-path={folder}/pools.xml",
        "--log-level=debug",
    ]
    with serving(folder, *flags, authority=tls.authority) as server:
        add_digits(server, **as_user("root"))
        server.rows(
            "create database hr",
            "create table hr.staff as select 'eve' as name, 100 as pay",
            "create view hr.names as select name from hr.staff",
            "create role analysis",
            "grant role analysis to group analysts",
            "grant select on table digits to role analysis",
            "grant select (name) on table hr.staff to role analysis",
            "grant select on table hr.names to user bob",
            **as_user("root"),
        )
        yield server


@contextmanager
def adbc(server, user, password=None):
    settings = {"adbc.flight.sql.client_option.tls_root_certs": server.authority.read_text()}
    if user:
        settings |= {"username": user, "password": password or password_of(user)}
    with flight.connect(server.flight_url, db_kwargs=settings, autocommit=True) as connection:
        yield connection


def over_binary(server, user, sql, password=None):
    return server.rows(sql, **(as_user(user, password) if user else {}))


def over_http(server, user, sql, password=None):
    # impyla loses a refusal in an error of its own.
    login = user and (user, password or password_of(user))
    if (status := server.request("POST", "/cliservice", login, port=HTTP_PORT)[0]) != 400:
        raise RuntimeError(status)
    return server.rows(sql, use_http_transport=True, **as_user(user, password))


def over_flight(server, user, sql, password=None):
    with adbc(server, user, password) as connection, connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall()


def in_editor(server, user, sql, password=None):
    login = user and (user, password or password_of(user))
    status, body = server.request("POST", "/editor", login, body=json.dumps({"sql": sql}))
    outcome = json.loads(body) if status == 200 else {"error": f"{status} {body.decode()}"}
    if outcome["error"]:
        raise RuntimeError(outcome["error"])
    return [tuple(row) for row in outcome["rows"]]


PROTOCOLS = [over_binary, over_http, over_flight, in_editor]

# Who may run each statement. The rest of root, ada, bob and mallory are denied.
ALLOWED = {
    "select 'eve'": "root ada bob mallory",
    "select name from hr.staff": "root ada",
    "select name from hr.names": "root bob",
    "select name from hr.staff where pay > 0": "root",
    "select 'eve' from hr.names where 100 in (select pay from hr.staff)": "root",
    "select distinct 'eve' from sys.audit": "root",
}


@pytest.mark.parametrize("run", PROTOCOLS)
@pytest.mark.parametrize("user", ["root", "ada", "bob", "mallory"])
def test_every_protocol_has_the_same_denials(secured, run, user):
    for sql, allowed in ALLOWED.items():
        if user in allowed.split():
            assert run(secured, user, sql) == [("eve",)]
        else:
            with pytest.raises(Exception, match=f"AuthorizationException: User '{user}'"):
                run(secured, user, sql)


@pytest.mark.parametrize("run", PROTOCOLS)
def test_every_protocol_needs_the_right_password(secured, run):
    with pytest.raises(Exception, match="needs a login|401"):
        run(secured, None, "select 1")
    with pytest.raises(Exception, match="password is wrong|401"):
        run(secured, "ada", "select 1", password_of("bob"))
    assert run(secured, "Ada", "select user()", password_of("ada")) == [("ada",)]


@pytest.mark.parametrize("user", ["bob", "", "*", "bob ", f"bob,{PEOPLE}"])
def test_no_odd_name_or_empty_password_logs_in(secured, user):
    password = "" if user == "bob" else password_of("bob")
    assert secured.get("/queries", login=(user, password))[0] == 401


def test_metadata_calls_list_only_what_the_user_may_use(secured):
    for user, tables, columns in [("root", 2, 2), ("ada", 1, 1), ("mallory", 0, 0)]:
        with secured.connect(**as_user(user)) as connection, connection.cursor() as cursor:
            cursor.get_tables("hr")
            assert len(cursor.fetchall()) == tables
            assert cursor.database_exists("hr") == (tables > 0)
            if columns:
                assert len(cursor.get_table_schema("staff", "hr")) == columns
        with adbc(secured, user) as connection:
            (catalog,) = connection.adbc_get_objects(db_schema_filter="hr").read_all().to_pylist()
            listed = [it for db in catalog["catalog_db_schemas"] for it in db["db_schema_tables"]]
            staff = [it["table_columns"] for it in listed if it["table_name"] == "staff"]
            assert (len(listed), sum(map(len, staff))) == (tables, columns)


def test_every_page_is_only_for_those_who_may_see_it(secured):
    with secured.connect(**as_user("ada")) as connection, connection.cursor() as cursor:
        cursor.execute_async(ENDLESS_WORK)
        (running,) = secured.data("/queries?user=ada", login=login_of("root"))["in_flight"]
        about = f"?query_id={running['id']}"
        pages = {
            "/healthz": "stranger root ada bob",
            "/metrics": "stranger root ada bob",
            "/audit": "root",
            f"/query{about}": "root ada",
            f"/query_profile_plain_text{about}": "root ada",
        }
        lists = ["/queries?user=ada", "/workload?", "/admission?", "/sessions?"]
        for path in [*lists, "/backends", "/tables?database=hr", "/loads", "/editor"]:
            pages[path] = "root ada bob"
        for path, allowed in pages.items():
            for user in ["stranger", "root", "ada", "bob"]:
                status, _ = secured.get(path, login=None if user == "stranger" else login_of(user))
                assert status == (200 if user in allowed else 401 if user == "stranger" else 403)

        for path in lists:
            for user, sees_ada in [("root", True), ("ada", True), ("bob", False)]:
                shown = json.dumps(secured.data(path, login=login_of(user)))
                assert ('"ada"' in shown) == sees_ada, (path, user)
        shown = secured.data("/tables?database=hr", login=login_of("bob"))["tables"]
        assert [table["name"] for table in shown] == ["hr.names"]

        for login, status in [(None, 401), (login_of("bob"), 403)]:
            assert secured.request("POST", "/load/hr/staff", login, body='{"id": 9}')[0] == status
        assert secured.request("POST", f"/cancel_query{about}")[0] == 401
        assert secured.request("POST", f"/cancel_query{about}", login_of("bob"))[0] == 403
        assert cursor.is_executing()
        assert secured.request("POST", f"/cancel_query{about}", login_of("ada"))[0] == 200
        with pytest.raises(Exception, match="Cancelled"):
            cursor.fetchall()
    (denial,) = secured.data("/audit?user=bob&limit=1", login=login_of("root"))["events"]
    assert (denial["action"], denial["outcome"], denial["client"]) == (
        "/cancel_query",
        "denied",
        HOST,
    )


def test_a_handle_is_no_use_to_another_user(secured):
    with secured.connect(**as_user("root")) as own, secured.connect(**as_user("bob")) as other:
        cursor, borrower = own.cursor(), other.cursor()
        borrower.session.handle, kept = cursor.session.handle, borrower.session.handle
        with pytest.raises(Exception, match="Invalid session id"):
            borrower.execute("select * from hr.staff")
        borrower.session.handle = kept
        cursor.close()
        borrower.close()


def test_only_a_listed_proxy_acts_for_others(secured):
    def user_seen(proxy, user):
        with secured.connect(**as_user(proxy)) as connection:
            cursor = connection.cursor(configuration={"impala.doas.user": user})
            cursor.execute("select effective_user(), 'through a proxy'")
            (row,) = cursor.fetchall()
            cursor.close()
            return row[0]

    assert [user_seen("hue", user) for user in ("bob", "ada")] == ["bob", "ada"]
    for proxy, user in [("hue", "root"), ("bob", "ada")]:
        with pytest.raises(Exception, match=f"'{proxy}' is not authorized to delegate to '{user}'"):
            user_seen(proxy, user)
    with pytest.raises(Exception, match="limited to 256 bytes"):
        user_seen("hue", "x" * 3_000_000)
    by_url = as_user("hue", use_http_transport=True, http_path="cliservice?doAs=ada")
    assert secured.rows("select name from hr.staff", **by_url) == [("eve",)]
    audit = "select distinct user_name, outcome from sys.audit where proxy = 'hue' order by 1"
    expected = [("ada", "allowed"), ("bob", "allowed"), ("root", "denied")]
    assert over_binary(secured, "root", audit) == expected


def test_a_pool_goes_by_the_groups_of_whoever_has_logged_in(secured):
    statements = ["set request_pool=analysis", "select 1"]
    assert secured.rows(*statements, **as_user("ada")) == [(1,)]
    with secured.connect(**as_user("bob")) as connection, connection.cursor(user="ada") as cursor:
        cursor.execute(statements[0])
        with pytest.raises(Exception, match="bob"):
            cursor.execute(statements[1])
    denials = secured.data("/audit?user=bob&outcome=denied", login=login_of("root"))["events"]
    assert "root.analysis" in denials[0]["reason"]


@pytest.mark.parametrize("protocol", ["hs2", "hs2-http"])
def test_impala_shell_logs_in_over_tls(secured, protocol, tmp_path):
    (tmp_path / "password").write_text(password_of("ada"), encoding="utf-8")
    port = secured.port if protocol == "hs2" else secured.http_port
    flags = ["--ssl", f"--ca_cert={secured.authority}", "-l", "-u", "ada", f"--protocol={protocol}"]
    shell = subprocess.run(
        [program("IMPALA_SHELL"), "-i", f"{HOST}:{port}", *flags, "-B", "-q", "select user()"]
        + [f"--ldap_password_cmd=cat {tmp_path}/password"],
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        env={**os.environ, "HOME": str(tmp_path)},
    )
    assert shell.stdout == "ada\n", shell.stderr


def test_no_password_is_written_down(secured):
    assert over_http(secured, "hue", "select 1") == [(1,)]
    secured.get("/queries", login=("hue", password_of("root")))
    secured.data("/audit", login=login_of("root"))
    written = b"".join(
        path.read_bytes() for path in [secured.log, *secured.folder.glob("data/*.history.db*")]
    )
    assert b"LOGIN" in written
    assert [user for user in USERS if password_of(user).encode() in written] == []


def test_a_search_finds_the_entry_after_start_tls(tls, ldap, tmp_path):
    (tmp_path / "searcher").write_text(password_of("hue") + "\r\n", encoding="utf-8-sig")
    flags = [
        *("--enable-ldap-auth", f"--ldap-uri={ldap[1]}", "--ldap-tls", "--admin-users=*"),
        *(f"--ldap-user-search-basedn={PEOPLE}", f"--ldap-bind-dn=uid=hue,{PEOPLE}"),
        f"--ldap-bind-password-file={tmp_path}/searcher",
    ]
    with serving(tmp_path, *flags, f"--ldap-ca-certificate={tls.authority}") as server:
        assert over_binary(server, "ada", "select user()") == [("ada",)]
        assert server.get("/queries", login=("ad*", password_of("ada")))[0] == 401
    stranger = make_certificates(tmp_path / "stranger").authority
    with serving(tmp_path, *flags, f"--ldap-ca-certificate={stranger}") as server:
        assert server.get("/queries", login=login_of("ada"))[0] == 503
        server.wait_for_log("invalid peer certificate")


def test_a_password_file_is_followed_and_guessing_is_slowed(tmp_path):
    def htpasswd(*arguments):
        subprocess.run(["htpasswd", *arguments], check=True, capture_output=True)

    file = tmp_path / "passwords"
    htpasswd("-cbB", file, "root", "first")
    with serving(tmp_path, f"--password-file={file}", "--admin-groups=root") as server:
        assert over_binary(server, "root", "show roles", "first") == []
        htpasswd("-bB", file, "root", "second")
        assert server.get("/queries", login=("root", "first"))[0] == 401
        assert server.get("/queries", login=("root", "second"))[0] == 200

        started = time.monotonic()
        assert {server.get("/queries", login=("root", f"{n}"))[0] for n in range(6)} == {401}
        assert time.monotonic() - started > 0.25 + 0.5 + 1


def test_nodes_speak_tls_and_check_certificates(tls, tmp_path):
    shared = [f"--state-url=sqlite://{tmp_path}/state.db", f"--warehouse-dir={tmp_path}/warehouse"]
    stranger = make_certificates(tmp_path / "stranger")

    def node(name, role, certificates):
        flags = [*shared, f"--role={role}", *certificates.flags]
        return serving(tmp_path / name, *flags, authority=certificates.authority)

    with (
        node("coordinator", "coordinator", tls) as coordinator,
        node("one", "executor", tls),
        node("two", "executor", tls),
        node("three", "executor", stranger),
    ):

        def states():
            return sorted(it["state"] for it in coordinator.data("/backends")["backends"])

        wait_until(lambda: states() == ["active"] * 3 + ["unreachable"])
        assert "invalid peer certificate" in json.dumps(coordinator.data("/backends"))
        add_digits(coordinator)
        join = "select count(*) from digits a join /* +shuffle */ digits b on a.d = b.d"
        assert coordinator.rows("set exec_single_node_rows_threshold=0", join) == [(10,)]


# Each is refused before anything listens.
@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--bind=0.0.0.0", "--allow-unauthenticated"),
        ("--bind=0.0.0.0 --password-file=/dev/null --admin-users=a", "--ssl-server-certificate"),
        ("--password-file=/dev/null", "--admin-users"),
        ("--admin-users=a", "need authentication"),
        ("--password-file=/nowhere", "Could not use the password file"),
        ("--ssl-server-certificate=/dev/null --ssl-private-key=/dev/null", "it has none"),
        ("--enable-ldap-auth --ldap-uri=ldap://127.0.0.1", "--ldap-tls"),
        ("--enable-ldap-auth --ldap-uri=ldaps://127.0.0.1 --ldap-bind-pattern=uid=a", "#UID"),
        ("--enable-kerberos-auth", "--keytab-file"),
    ],
)
def test_unsafe_flags_are_refused(flags, reason, tmp_path):
    # No folder can be made under a file, so the server could not start even if the check failed.
    server = Server(tmp_path, *flags.split(), "--data-dir=/dev/null/data")
    assert server.process.wait(PATIENCE_SECONDS) == 2
    assert reason in server.log.read_text()
