"""Starts and stops a real HBase on loopback, and makes tables in it with HBase's own client.

NYALA_SERVICES names the folder in which `.ci/services` has installed it.
"""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hive import QUICK_START, site_xml
from stores import HOST, free_address, listens, process, services, wait_for

OPENED = ["java.lang", "java.lang.reflect", "java.nio", "sun.nio.ch"]
ZOOKEEPER = "org.apache.phoenix.shaded.org.apache.zookeeper.server.ZooKeeperServerMain"

# A command on each line, with bytes in hexadecimal, and a line in answer to each but `put`.
CLIENT = """
import java.io.*;
import java.util.*;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;

public class Client {
  public static void main(String[] arguments) throws Exception {
    var connection = ConnectionFactory.createConnection(HBaseConfiguration.create());
    var admin = connection.getAdmin();
    var puts = new ArrayList<Put>();
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ", -1);
      var table = TableName.valueOf(words[1]);
      var bytes = Arrays.stream(words).skip(2).map(HexFormat.of()::parseHex).toArray(byte[][]::new);
      long answer = 0;
      switch (words[0]) {
        case "create" -> {
          var definition = TableDescriptorBuilder.newBuilder(table);
          for (var family : List.of("f", "g")) {
            definition.setColumnFamily(ColumnFamilyDescriptorBuilder.of(family));
          }
          admin.createTable(definition.build(), bytes.length == 0 ? null : bytes);
        }
        case "put" -> {
          var put = new Put(bytes[0]).setDurability(Durability.SKIP_WAL);
          for (int at = 1; at < bytes.length; at += 3) {
            put.addColumn(bytes[at], bytes[at + 1], bytes[at + 2]);
          }
          puts.add(put);
          if (puts.size() < 4000) continue;
          connection.getTable(table).put(puts);
          puts.clear();
          continue;
        }
        case "finish" -> {
          connection.getTable(table).put(puts);
          puts.clear();
        }
        case "split" -> admin.splitRegionAsync(
            connection.getRegionLocator(table).getRegionLocation(bytes[0], true)
                .getRegion().getRegionName(), bytes[0]).get();
        case "reads" -> {
          for (var server : admin.getRegionServers()) {
            for (var region : admin.getRegionMetrics(server, table)) {
              answer += region.getReadRequestCount() + region.getFilteredReadRequestCount();
            }
          }
        }
      }
      System.out.println(answer);
    }
  }
}
"""


class HBase:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.class_path = f"{folder}:{services() / 'hadoop'}/*"
        zookeeper = free_address()
        self._configure(folder, zookeeper.partition(":")[2])
        servers = {
            "zookeeper": ["-Dzookeeper.jmx.log4j.disable=true", ZOOKEEPER, f"{folder}/zoo.cfg"],
            "master": ["org.apache.hadoop.hbase.master.HMaster", "start"],
            "regions": ["org.apache.hadoop.hbase.regionserver.HRegionServer", "start"],
        }
        for name, command in servers.items():
            stack.enter_context(process(self._java(*command), folder / f"{name}.log"))
            wait_for("ZooKeeper", lambda: listens(zookeeper))
        (folder / "Client.java").write_text(CLIENT)
        client = self._java(str(folder / "Client.java"))
        self._client = stack.enter_context(
            subprocess.Popen(client, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(self._client.kill)

    def create(
        self,
        table: str,
        rows: Iterable[tuple[bytes, Mapping[str, bytes]]],
        splits: Iterable[bytes] = (),
    ) -> None:
        """It has the families `f` and `g`. A row's cells are named FAMILY:QUALIFIER."""
        self._ask("create", table, *splits)
        self.put(table, rows)

    def put(self, table: str, rows: Iterable[tuple[bytes, Mapping[str, bytes]]]) -> None:
        for key, cells in rows:
            named = ([*name.encode().split(b":", 1), value] for name, value in cells.items())
            self._send("put", table, key, *(part for cell in named for part in cell))
        self._ask("finish", table)

    def split(self, table: str, key: bytes) -> None:
        self._ask("split", table, key)

    def rows_read(self, table: str) -> int:
        """By the region server's own count, since it started."""
        return self._ask("reads", table)

    def _send(self, command: str, table: str, *arguments: bytes) -> None:
        print(command, table, *(it.hex() for it in arguments), file=self._client.stdin)

    def _ask(self, command: str, table: str, *arguments: bytes) -> int:
        assert self._client.stdin and self._client.stdout
        self._send(command, table, *arguments)
        self._client.stdin.flush()
        return int(self._client.stdout.readline())

    def _java(self, *arguments: str) -> list[str]:
        opens = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in OPENED]
        return ["java", QUICK_START, "-Xmx1g", *opens, "-cp", self.class_path, *arguments]

    @staticmethod
    def _configure(folder: Path, zookeeper_port: str) -> None:
        # Not standalone, since that mode opens ZooKeeper on every interface.
        settings = {
            "hbase.rootdir": f"file://{folder}/data",
            "hbase.tmp.dir": f"{folder}/tmp",
            "hbase.cluster.distributed": "true",
            "hbase.zookeeper.quorum": HOST,
            "hbase.zookeeper.property.clientPort": zookeeper_port,
            "hbase.unsafe.stream.capability.enforce": "false",
            "hbase.wal.provider": "filesystem",
            "hbase.master.wait.on.regionservers.timeout": "500",
        }
        for role in ("master", "regionserver"):
            settings[f"hbase.{role}.port"] = free_address().partition(":")[2]
            settings[f"hbase.{role}.info.port"] = "-1"
            settings[f"hbase.{role}.ipc.address"] = HOST
            settings[f"hbase.{role}.hostname"] = "localhost"
        (folder / "hbase-site.xml").write_text(site_xml(settings))
        (folder / "zoo.cfg").write_text(
            f"clientPort={zookeeper_port}\nclientPortAddress={HOST}\n"
            f"tickTime=2000\ndataDir={folder}/zookeeper\n"
        )


@contextmanager
def running() -> Iterator[HBase]:
    with tempfile.TemporaryDirectory(prefix="nyala-hbase-") as folder, ExitStack() as stack:
        yield HBase(Path(folder), stack)
