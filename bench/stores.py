#!/usr/bin/env python3
"""Runs a command beside a throwaway HDFS and MinIO on loopback, with HADOOP_CONF_DIR set for them.

NYALA_SERVICES names the folder in which `.ci/services` has installed them.
"""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from hive import site_xml

HOST = "127.0.0.1"
START_TIMEOUT_S = 120
NAME_SERVICE = "lake"
BUCKET, ACCESS_KEY, SECRET_KEY = "lake", "testkey", "testsecret"
HADOOP = "org.apache.hadoop"

_given_ports: set[int] = set()


def services() -> Path:
    return Path(os.environ["NYALA_SERVICES"])


def free_address() -> str:
    """Never one twice, as the system may give a port again before its server has started."""
    while True:
        with socket.create_server((HOST, 0)) as free:
            port = free.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return f"{HOST}:{port}"


def listens(address: str) -> bool:
    host, port = address.split(":")
    with socket.create_connection((host, int(port))):
        return True


def wait_for(what: str, is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            if is_ready():
                return
        time.sleep(0.1)
    raise TimeoutError(f"{what} did not start")


@contextmanager
def process(command: list[str], log: Path, **variables: str) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("ab") as output:
        child = subprocess.Popen(
            command, stdout=output, stderr=output, env={**os.environ, **variables}
        )
    try:
        yield child
    finally:
        child.kill()
        child.wait()


@contextmanager
def minio(folder: Path) -> Iterator[dict[str, str]]:
    """Gives S3A's settings for it."""
    address = free_address()
    (folder / "minio" / BUCKET).mkdir(parents=True)
    program = str(services() / "minio/bin/minio")
    flags = ["--address", address, "--certs-dir", str(folder / "certs"), "--quiet"]

    def is_ready() -> bool:
        with closing(HTTPConnection(address)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200

    with process(
        [program, "server", *flags, str(folder / "minio")],
        folder / "minio.log",
        MINIO_ROOT_USER=ACCESS_KEY,
        MINIO_ROOT_PASSWORD=SECRET_KEY,
        MINIO_UPDATE="off",
        MINIO_CALLHOME_ENABLE="off",
        MINIO_BROWSER="off",
    ):
        wait_for("MinIO", is_ready)
        yield {
            "fs.s3a.endpoint": f"http://{address}",
            "fs.s3a.endpoint.region": "us-east-1",
            "fs.s3a.path.style.access": "true",
            "fs.s3a.access.key": ACCESS_KEY,
            "fs.s3a.secret.key": SECRET_KEY,
        }


class Hdfs:
    """A name service of two NameNodes, which share a folder of edits, and one DataNode."""

    url = f"hdfs://{NAME_SERVICE}"

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._name_nodes: dict[str, subprocess.Popen[bytes]] = {}
        self._addresses = {name: free_address() for name in ("a", "b")}
        self.client_settings = {
            "fs.defaultFS": self.url,
            "dfs.replication": "1",
            "dfs.nameservices": NAME_SERVICE,
            f"dfs.ha.namenodes.{NAME_SERVICE}": "a,b",
            f"dfs.client.failover.proxy.provider.{NAME_SERVICE}": (
                f"{HADOOP}.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
            ),
        } | {
            f"dfs.namenode.rpc-address.{NAME_SERVICE}.{name}": address
            for name, address in self._addresses.items()
        }

    def start(self) -> None:
        own = self._folder / "hdfs"
        (own / "edits").mkdir(parents=True)
        settings = self.client_settings | {
            "dfs.namenode.shared.edits.dir": f"file://{own}/edits",
            "dfs.namenode.safemode.extension": "0",
            "dfs.ha.standby.checkpoints": "false",
            "dfs.heartbeat.interval": "1",
            "dfs.datanode.hostname": HOST,
        }
        for name in self._addresses:
            settings[f"dfs.namenode.http-address.{NAME_SERVICE}.{name}"] = free_address()
            settings[f"dfs.namenode.name.dir.{NAME_SERVICE}.{name}"] = f"file://{own}/{name}"
        self._configure(settings)

        def name_node(name: str) -> list[str]:
            return ["hdfs.server.namenode.NameNode", "-D", f"dfs.ha.namenode.id={name}"]

        self.run(*name_node("a"), "-format", "-force")
        shutil.copytree(own / "a", own / "b")
        for name in self._addresses:
            self._name_nodes[name] = self._launch(name, *name_node(name))
        self._launch("data", "hdfs.server.datanode.DataNode")
        self._activate("a")
        wait_for(
            "HDFS", lambda: "Live datanodes (1)" in self._try("hdfs.tools.DFSAdmin", "-report")
        )

    def fail_over(self) -> None:
        """Kills the first NameNode, so it can be done once."""
        self._name_nodes["a"].kill()
        self._name_nodes["a"].wait()
        self._activate("b")

    def shell(self, *arguments: str) -> str:
        """As `hdfs dfs`."""
        return self.run("fs.FsShell", *arguments)

    def run(self, *command: str) -> str:
        return subprocess.check_output(self._java(*command), text=True)

    def _configure(self, settings: dict[str, str]) -> None:
        own = self._folder / "hdfs"
        # The jar lacks the web pages, but the servers need their folders.
        for page in ("hdfs", "datanode", "static"):
            (own / "webapps" / page).mkdir(parents=True)
        settings = settings | {"hadoop.tmp.dir": str(own), "fs.trash.interval": "60"}
        for kind in ("address", "http.address", "ipc.address"):
            settings[f"dfs.datanode.{kind}"] = free_address()
        # HDFS's defaults, such as to listen on every interface, override core-site.xml.
        for file in ("core-site.xml", "hdfs-site.xml"):
            (own / file).write_text(site_xml(settings))

    def _activate(self, name: str) -> None:
        wait_for("a NameNode", lambda: listens(self._addresses[name]))
        self.run("hdfs.tools.DFSHAAdmin", "-transitionToActive", "--forceactive", name)

    def _try(self, *command: str) -> str:
        return subprocess.run(self._java(*command), capture_output=True, text=True).stdout

    def _launch(self, name: str, *command: str) -> subprocess.Popen[bytes]:
        return self._stack.enter_context(
            process(self._java(*command), self._folder / f"{name}.log")
        )

    def _java(self, program: str, *arguments: str) -> list[str]:
        jars = services() / "hadoop"
        options = [
            "-XX:TieredStopAtLevel=1",
            "-Xmx512m",
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
        ]
        classes = f"{self._folder / 'hdfs'}:{jars}/*"
        return ["java", *options, "-cp", classes, f"{HADOOP}.{program}", *arguments]


class Lake:
    def __init__(self, folder: Path, hdfs: Hdfs, s3a: dict[str, str]) -> None:
        self.folder, self.hdfs = folder, hdfs
        self.bucket_url = f"s3a://{BUCKET}"
        (folder / "conf").mkdir()
        (folder / "conf/core-site.xml").write_text(site_xml(s3a))
        (folder / "conf/hdfs-site.xml").write_text(site_xml(hdfs.client_settings))
        self.variables = {
            "HADOOP_CONF_DIR": str(folder / "conf"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        # For Spark and the metastore, which have no S3A.
        self.jars = sorted((services() / "s3fs").iterdir())
        self.java_settings = hdfs.client_settings | {
            "fs.s3a.impl": "io.trino.hdfs.s3.TrinoS3FileSystem",
            "mapreduce.outputcommitter.factory.scheme.s3a": (
                f"{HADOOP}.mapreduce.lib.output.FileOutputCommitterFactory"
            ),
            "trino.s3.endpoint": s3a["fs.s3a.endpoint"],
            "trino.s3.path-style-access": "true",
            "trino.s3.access-key": ACCESS_KEY,
            "trino.s3.secret-key": SECRET_KEY,
        }


@contextmanager
def running() -> Iterator[Lake]:
    with tempfile.TemporaryDirectory(prefix="nyala-lake-") as name, ExitStack() as stack:
        folder = Path(name)
        hdfs = Hdfs(folder, stack)
        hdfs.start()
        yield Lake(folder, hdfs, stack.enter_context(minio(folder)))


def main() -> int:
    if not sys.argv[1:]:
        sys.exit(f"{__doc__}\nUsage: stores.py COMMAND...")
    with running() as lake:
        return subprocess.call(sys.argv[1:], env={**os.environ, **lake.variables})


if __name__ == "__main__":
    sys.exit(main())
