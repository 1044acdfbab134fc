"""The console in Chromium. With SCREENSHOTS=FOLDER, it leaves a picture of each page there."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect, sync_playwright
from serving import (
    ENDLESS_WORK,
    HOST,
    HTTP_PORT,
    WEB_PORT,
    add_digits,
    cross_join,
    number,
    serving,
    wait_until,
)

MARKUP = "\"'></td></svg></title><img src=x onerror=alert(1)><script>alert(2)</script>"
JOIN = """select region, count(*) as visits, max(page) as last_page
from visits join regions using (region_id)
where page = 7
group by region
order by visits desc"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("console")) as server:
        add_digits(server)

        def run(user, *statements):
            server.rows(*statements, auth_mechanism="PLAIN", user=user, password="none")

        run(
            "loader",
            f"""create table visits partitioned by (day) stored as parquet as
                select n % 5 as region_id, n % 97 as page, n div 5000 as day
                from (select {number(5)} as n from {cross_join(5)}) numbers""",
            """create table regions as
                select d as region_id, concat('r', cast(d as string)) as region from digits""",
            """create materialized view visits_by_region as
                select region_id, count(*) from visits group by region_id""",
        )
        run("ada", JOIN, JOIN.replace("7", "8"), "select count(*) from regions")
        run(MARKUP, f"select d as `{MARKUP}` from digits `{MARKUP}`")
        for user, table in [("bob", "visit"), ("ada", "region"), (MARKUP, f"`{MARKUP}`")]:
            with pytest.raises(Exception, match="Could not resolve"):
                run(user, f"select * from {table}")
        yield server


@pytest.fixture(scope="module")
def browser():
    # It can look up no name but that of the tests' own other site.
    flags = [f"--host-resolver-rules=MAP other.test {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}"]
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=path, args=[*flags, "--no-proxy-server"])


@pytest.fixture
def page(browser, console):
    context = browser.new_context(base_url=console.url, viewport={"width": 1366, "height": 768})
    page, problems = context.new_page(), []
    page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda it: "Content Security Policy" in it.text and problems.append(it.text))
    yield page
    context.close()
    assert problems == []


def id_of(console, search):
    return console.data(f"/queries?{search}")["completed"][0]["id"]


def photograph(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


PAGES = {
    "/queries": "select count(*) from regions",
    "/query": "Remedy: Add a filter on day",
    "/workload": "AnalysisException: Could not resolve table reference",
    "/admission": "Mean number of queries",
    "/backends": "this server",
    "/sessions": "hs2",
    "/tables": "default.visits",
    "/loads": "CREATE LOAD JOB",
    "/views": "default.visits_by_region",
    "/audit": "SELECT on default.regions",
    "/editor": "Ctrl+Enter",
}


@pytest.mark.parametrize("path", PAGES)
def test_each_page_fits_a_laptop_in_light_and_dark_and_has_its_data(page, console, path):
    url = f"{path}?query_id={id_of(console, 'text=page%20=%207')}" if path == "/query" else path
    requested, backgrounds = [], []
    page.on("request", lambda request: requested.append(request.url))
    with console.connect() as connection, connection.cursor(user=MARKUP):
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            page.goto(url)
            expect(page.locator("main")).to_contain_text(PAGES[path])
            assert page.evaluate("document.documentElement.scrollWidth") <= 1366
            assert page.locator("main img, main script").count() == 0
            backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            photograph(page, f"{path[1:]}-{scheme}")
    assert backgrounds[0] != backgrounds[1]
    assert all(it.startswith(console.url) for it in requested)
    assert console.data(url)


def test_the_chosen_theme_stays(page):
    page.goto("/")
    page.click("#theme")
    page.click("text=Nodes")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"user": "ada"}, 4),
        ({"user": "ada", "state": "failed"}, 1),
        ({"user": "ada", "table": "visits"}, 2),
        ({"user": "ada", "pool": "default-pool"}, 3),
        ({"text": "PAGE = 8"}, 1),
        ({"user": MARKUP, "text": MARKUP}, 2),
        ({"user": "ada", "until": "2020-01-01T00:00"}, 0),
        ({"user": "ada", "since": "2020-01-01T00:00"}, 4),
    ],
)
def test_queries_are_searched(page, fields, count):
    page.goto("/queries")
    for name, value in fields.items():
        field = page.locator(f"[name={name}]")
        field.select_option(value) if name == "state" else field.fill(value)
    with page.expect_navigation():
        page.click("text=Search")
    expect(page.locator("#found tr")).to_have_count(count)
    for name, value in fields.items():
        expect(page.locator(f"[name={name}]")).to_have_value(value)


def test_older_queries_are_on_the_next_page(page):
    page.goto("/queries?user=ada&limit=3")
    page.click("text=Older")
    expect(page.locator("#found tr")).to_have_count(1)
    assert page.goto("/queries?since=yesterday").status == 400
    expect(page.get_by_role("alert")).to_contain_text("expected a time in UTC")


def test_a_search_goes_on_by_itself_to_the_oldest_query(page, tmp_path):
    fill = """
        with recursive numbers (n) as (
            select 1 union all select n + 1 from numbers where n < 300000)
        insert into history_statements (id, started_micros, elapsed_micros, cpu_micros, peak_bytes,
            estimated_bytes, user_name, pool, state, statement)
        select n, n, 0, 0, 0, 0, 'ada', '', 'finished',
            iif(n % 100000 = 1, 'needle ' || n, hex(zeroblob(100))) from numbers"""
    with serving(tmp_path) as own:
        with closing(sqlite3.connect(tmp_path / "data/state.history.db")) as history:
            history.executescript(fill)
        page.goto(f"{own.url}/queries?text=needle")
        expect(page.locator("#found .sql")).to_have_text(
            ["needle 200001", "needle 100001", "needle 1"]
        )
        expect(page.locator("#older")).to_have_count(0)


def test_a_query_that_was_tried_again_says_why(page, console):
    with pytest.raises(Exception, match="Memory limit exceeded"):
        console.rows("set mem_limit=1k", "select page as starved from visits order by 1")
    page.goto(f"/query?query_id={id_of(console, 'text=starved')}")
    expect(page.locator("#retries li")).to_have_count(1)
    expect(page.locator("#error")).to_contain_text("Memory limit exceeded")


def test_a_query_s_page_has_its_plan_timeline_and_text(page, console):
    page.goto("/workload")
    page.click("#shapes >> text=last_page")
    expect(page.locator("#found tr")).to_have_count(2)
    page.locator("#found .sql").last.click()
    expect(page.locator("#sql")).to_have_text(JOIN)
    expect(page.locator(".operator.flagged")).to_contain_text("default.visits")
    expect(page.locator(".operator.flagged")).to_contain_text("1.03K rows est.")
    expect(page.locator(".operator", has_text="HASH JOIN")).to_contain_text("5 rows")
    expect(page.locator("#timeline")).to_contain_text("Completed admission")

    for state in ("finished", "failed"):
        page.goto(f"/query?query_id={id_of(console, f'text=onerror&state={state}')}")
        expect(page.locator("#sql")).to_contain_text(MARKUP)
        assert page.locator("main img, main script").count() == 0


def test_a_query_appears_while_it_runs_and_can_be_cancelled(page, console):
    page.goto("/queries?text=d11")
    with console.connect() as connection, connection.cursor() as cursor:
        cursor.execute_async(ENDLESS_WORK)
        expect(page.locator("#in-flight .tag")).to_have_text("running")
        photograph(page, "queries-running")
        page.click("#in-flight .sql")
        page.click("text=Cancel")
        expect(page.locator("h1 .tag")).to_have_text("cancelled")
        with pytest.raises(Exception, match="Cancelled"):
            cursor.fetchall()


def test_the_editor_runs_shows_and_stops(page, console):
    def run(sql):
        page.fill("textarea", sql)
        page.press("textarea", "Control+Enter")

    page.goto("/editor")
    run(f"set mt_dop=1; select d `{MARKUP}`, null n, '<b>' b from digits order by 1 limit 3")
    expect(page.locator("#result th")).to_have_text([MARKUP, "n", "b"])
    expect(page.locator("#result tbody tr").last.locator("td")).to_have_text(["2", "NULL", "<b>"])
    photograph(page, "editor-result")
    run("select * from visits")
    expect(page.locator("#result")).to_contain_text("The first 1000 rows")
    run("selec 1")
    expect(page.locator("#result")).to_contain_text("Did you mean SELECT?")

    run(ENDLESS_WORK)
    wait_until(lambda: console.data("/queries?text=d11")["in_flight"])
    page.click("text=Stop")
    wait_until(lambda: not console.data("/queries?text=d11")["in_flight"])


def test_a_page_of_another_site_runs_no_sql(page, console):
    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    targets = [f"{console.url}/editor", f"http://{HOST}:{console.http_port}/cliservice"]
    post = """url => fetch(url, {method: "POST", mode: "no-cors",
        body: '{"sql": "create database f"}'})"""
    with HTTPServer((HOST, 0), OtherSite) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        for host in ("other.test", HOST):
            page.goto(f"http://{host}:{site.server_port}/")
            for target in targets:
                with page.expect_response(target) as answer:
                    page.evaluate(post, target)
                assert answer.value.status == 403
        site.shutdown()

    # The other site's name now leads to the server itself.
    for port, path in [(WEB_PORT, "/editor"), (HTTP_PORT, "/")]:
        assert page.goto(f"http://other.test:{port + console.offset}{path}").status == 403
        status = """path => fetch(path, {method: "POST", body: '{"sql": "create database f"}',
            headers: {"Content-Type": "application/json"}}).then(it => it.status, () => 403)"""
        assert page.evaluate(status, path) == 403
    assert console.rows("show databases like 'f'") == []


def test_statistics_follow_a_load_within_a_minute_whoever_makes_it(console, tmp_path):
    def wait_for_rows(count):
        wait_until(lambda: console.rows("show table stats loaded")[0][0] == count)

    console.rows(
        f"create external table loaded (n bigint) stored as parquet location '{tmp_path}'",
        f"insert into loaded select {number(5)} from {cross_join(5)}",
    )
    wait_for_rows(100_000)
    pq.write_table(pa.table({"n": range(2345)}), tmp_path / "of_another_program.parquet")
    wait_for_rows(102_345)
    (table,) = [it for it in console.data("/tables")["tables"] if it["name"] == "default.loaded"]
    assert table["row_count"] == 102_345
