"""Clients that log in with the tickets of a real KDC."""

import json
import os
import subprocess

import pytest
from secured import REALM, Realm
from serving import PATIENCE_SECONDS, WEB_PORT, program, serving


@pytest.fixture(scope="module")
def realm(tmp_path_factory):
    realm = Realm(tmp_path_factory.mktemp("kerberos") / "realm")
    realm.start()
    realm.keytab = realm.add("nyala", "impala/localhost", "HTTP/localhost")
    realm.tickets = realm.kinit("ada", realm.add("ada", "ada"))
    realm.add("other", "other/localhost")
    yield realm
    realm.stop()


def kerberized(folder, realm, *flags):
    login = [f"--principal=impala/localhost@{REALM}", f"--keytab-file={realm.keytab}"]
    flags = [*login, "--enable-kerberos-auth", "--admin-users=root", *flags]
    return serving(folder, *flags, **realm.variables, KRB5RCACHEDIR=str(folder))


@pytest.fixture(scope="module")
def secured(tmp_path_factory, realm):
    with kerberized(tmp_path_factory.mktemp("kerberized"), realm) as server:
        yield server


def with_ticket(realm, *command):
    variables = {**realm.variables, "KRB5CCNAME": realm.tickets, "HOME": str(realm.folder)}
    return subprocess.run(
        command,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def shell(server, realm, protocol, *flags):
    port = server.port if protocol == "hs2" else server.http_port
    where = ["-i", f"127.0.0.1:{port}", "--kerberos_host_fqdn=localhost", f"--protocol={protocol}"]
    return with_ticket(realm, program("IMPALA_SHELL"), *where, "-B", "-u", "root", *flags)


@pytest.mark.parametrize("protocol", ["hs2", "hs2-http"])
def test_the_shell_s_user_is_that_of_its_ticket(secured, realm, protocol):
    run = shell(secured, realm, protocol, "-k", "-q", "select user(); create database d")
    assert run.stdout == "ada\n", run.stderr
    assert "User 'ada' does not have privileges to execute 'CREATE' on: server" in run.stderr


@pytest.mark.parametrize("protocol", ["hs2", "hs2-http"])
def test_a_ticket_for_another_service_is_refused(secured, realm, protocol):
    run = shell(secured, realm, protocol, "-k", "-s", "other", "-q", "select 1")
    assert run.stdout == ""
    assert "The Kerberos ticket was refused" in run.stderr


def test_the_console_takes_spnego_and_then_its_cookie(secured, realm, tmp_path):
    url, jar = f"http://localhost:{WEB_PORT + secured.offset}", tmp_path / "cookies"
    curl = ["curl", "-sS", "--noproxy", "*", "--ipv4", f"{url}/audit"]
    denial = "User 'ada' does not have privileges"
    assert denial in with_ticket(realm, *curl, "--negotiate", "-u", ":", "-c", jar).stdout
    assert denial in with_ticket(realm, *curl, "-b", jar).stdout

    expiry, _, signature = jar.read_text().split()[-1].split(".")
    assert secured.get("/audit")[0] == 401
    as_root = {"Cookie": f"impala.auth={expiry}.cm9vdA.{signature}"}
    assert secured.get("/audit", headers=as_root)[0] == 401
    assert secured.request("POST", "/editor", ("root", ""), body=json.dumps({"sql": ""}))[0] == 401


def test_a_ticket_of_a_realm_that_is_not_trusted_is_refused(realm, tmp_path):
    with kerberized(tmp_path, realm, "--trusted-realms=ELSEWHERE.TEST") as server:
        assert "trusted realm" in shell(server, realm, "hs2", "-k", "-q", "select 1").stderr
