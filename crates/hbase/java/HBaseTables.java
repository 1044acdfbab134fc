package nyala;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.RegionMetrics;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.Size;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.TableNotFoundException;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.RegionLocator;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.BinaryComparator;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.FilterList;
import org.apache.hadoop.hbase.filter.FirstKeyOnlyFilter;
import org.apache.hadoop.hbase.filter.KeyOnlyFilter;
import org.apache.hadoop.hbase.filter.QualifierFilter;
import org.apache.hadoop.hbase.regionserver.NoSuchColumnFamilyException;
import org.apache.hadoop.hbase.util.Bytes;

/** One stream's reading of a table. A row exists if it has a cell that the mapping names. */
public final class HBaseTables implements Server.Session {
  private static final byte OPEN = 0, CHECK = 1, REGIONS = 2, GET = 3, SCAN = 4;
  private static final int MAX_ANSWER_BYTES = 2 << 20;
  /** For a user who may not ask. */
  private static final int ASSUMED_REGION_MEGABYTES = 1024;

  /** In the order of their codes. */
  private enum Source { KEY, TIMESTAMP, FAMILY, CELL }

  private static final class Column {
    final Source source;
    final byte[] family, qualifier;

    Column(ByteBuffer request) {
      source = Source.values()[request.getInt()];
      family = source == Source.FAMILY || source == Source.CELL ? Server.readBytes(request) : null;
      qualifier = source == Source.CELL ? Server.readBytes(request) : null;
    }
  }

  private static Connection connection;

  private Table table;
  private boolean cachesBlocks;
  private List<Column> mapped, read;
  private ResultScanner scanner;
  private Iterator<Result> rows;

  public static void main(String[] arguments) throws IOException {
    Server.serve(HBaseTables::new);
  }

  private static synchronized Connection connection() throws IOException {
    if (connection != null) return connection;
    // The client would otherwise try a ZooKeeper on this machine.
    if (ClassLoader.getSystemResource("hbase-site.xml") == null) {
      throw new Server.Refusal("no folder of --hbase-class-path holds hbase-site.xml");
    }
    Configuration settings = HBaseConfiguration.create();
    // HBase's own defaults wait for a quarter of an hour before they give up.
    preferToDefault(settings, "hbase.client.retries.number", "7");
    preferToDefault(settings, "zookeeper.recovery.retry", "2");
    return connection = ConnectionFactory.createConnection(settings);
  }

  private static void preferToDefault(Configuration settings, String name, String value) {
    String[] sources = settings.getPropertySources(name);
    if (sources == null || sources[0].endsWith("-default.xml")) settings.set(name, value);
  }

  @Override
  public void answer(ByteBuffer request, Answer answer) throws IOException {
    try {
      answer(request.get(), request, answer);
    } catch (TableNotFoundException missing) {
      throw new Server.Refusal("it does not exist");
    }
  }

  private void answer(byte operation, ByteBuffer request, Answer answer) throws IOException {
    if (operation == OPEN) {
      table = connection().getTable(TableName.valueOf(Server.readText(request)));
      cachesBlocks = request.get() != 0;
      mapped = readColumns(request);
      mapped.removeIf(column -> column.family == null);
      // A family that is added after one of its cells takes its place, but not the other way round.
      mapped.sort(Comparator.comparing(column -> column.source == Source.FAMILY));
      read = readColumns(request);
    } else if (operation == CHECK) {
      check();
    } else if (operation == REGIONS) {
      listRegions(answer);
    } else {
      int maxRows = request.getInt();
      if (operation == GET) get(request);
      if (operation == SCAN) scan(Server.readBytes(request), Server.readBytes(request), maxRows);
      sendRows(maxRows, answer);
    }
  }

  private static List<Column> readColumns(ByteBuffer request) {
    List<Column> columns = new ArrayList<>();
    for (int left = request.getInt(); left > 0; left--) columns.add(new Column(request));
    return columns;
  }

  /** Asking for the table's definition would take more privileges than reading it does. */
  private void check() throws IOException {
    byte[] anyKey = {0};
    if (mapped.isEmpty()) table.exists(new Get(anyKey));
    for (Column column : mapped) {
      try {
        table.exists(new Get(anyKey).addFamily(column.family));
      } catch (NoSuchColumnFamilyException missing) {
        throw new Server.Refusal("it has no column family " + Bytes.toStringBinary(column.family));
      }
    }
  }

  private void listRegions(Answer answer) throws IOException {
    List<HRegionLocation> locations;
    try (RegionLocator locator = connection().getRegionLocator(table.getName())) {
      locations = locator.getAllRegionLocations();
    }
    if (locations.isEmpty()) check();
    Map<ServerName, Map<String, Integer>> sizes = new HashMap<>();
    answer.room().putInt(locations.size());
    for (HRegionLocation location : locations) {
      ServerName server = location.getServerName();
      byte[] start = location.getRegion().getStartKey();
      int megabytes =
          sizes
              .computeIfAbsent(server, this::megabytesByRegion)
              .getOrDefault(location.getRegion().getRegionNameAsString(), ASSUMED_REGION_MEGABYTES);
      answer.bytes(start, 0, start.length);
      answer.text(server == null ? "" : server.getHostname());
      answer.room().putInt(megabytes);
    }
  }

  private Map<String, Integer> megabytesByRegion(ServerName server) {
    Map<String, Integer> sizes = new HashMap<>();
    if (server == null) return sizes;
    try (Admin admin = connection().getAdmin()) {
      for (RegionMetrics region : admin.getRegionMetrics(server, table.getName())) {
        double stored = region.getStoreFileSize().get(Size.Unit.MEGABYTE);
        stored = Math.max(stored, region.getUncompressedStoreFileSize().get(Size.Unit.MEGABYTE));
        double fresh = region.getMemStoreSize().get(Size.Unit.MEGABYTE);
        sizes.put(region.getNameAsString(), (int) (stored + fresh));
      }
    } catch (IOException refused) {
      System.out.println("The sizes of regions are unknown: " + Server.describe(refused));
    }
    return sizes;
  }

  private void get(ByteBuffer request) throws IOException {
    List<Get> gets = new ArrayList<>();
    for (int left = request.getInt(); left > 0; left--) {
      Get get = new Get(Server.readBytes(request));
      for (Column column : mapped) {
        if (column.source == Source.FAMILY) get.addFamily(column.family);
        else get.addColumn(column.family, column.qualifier);
      }
      gets.add(get.setFilter(unreadCellsFilter()));
    }
    Result[] found = gets.size() == 1 ? new Result[] {table.get(gets.get(0))} : table.get(gets);
    rows = Arrays.stream(found).filter(row -> !row.isEmpty()).iterator();
  }

  private void scan(byte[] start, byte[] end, int rowsAtOnce) throws IOException {
    Scan scan = new Scan().withStartRow(start).withStopRow(end);
    for (Column column : mapped) {
      if (column.source == Source.FAMILY) scan.addFamily(column.family);
      else scan.addColumn(column.family, column.qualifier);
    }
    scan.setFilter(unreadCellsFilter()).setCacheBlocks(cachesBlocks).setCaching(rowsAtOnce);
    if (scanner != null) scanner.close();
    scanner = table.getScanner(scan);
    rows = scanner.iterator();
  }

  /** Lets one of a row's other cells through, as that row may have none of those that are read. */
  private Filter unreadCellsFilter() {
    List<Filter> wanted = new ArrayList<>();
    for (Column column : read) {
      if (column.source == Source.TIMESTAMP) return null;
      if (column.source == Source.KEY) continue;
      wanted.add(new QualifierFilter(CompareOperator.EQUAL, new BinaryComparator(column.qualifier)));
    }
    if (wanted.isEmpty()) return new FilterList(new FirstKeyOnlyFilter(), new KeyOnlyFilter());
    // Testing a cell against many names takes longer than sending it.
    boolean hasFamily = mapped.get(mapped.size() - 1).source == Source.FAMILY;
    if (!hasFamily && wanted.size() * 2 > mapped.size()) return null;
    wanted.add(new FirstKeyOnlyFilter());
    return new FilterList(FilterList.Operator.MUST_PASS_ONE, wanted);
  }

  private void sendRows(int maxRows, Answer answer) {
    int count = 0;
    for (long bytes = 0; count < maxRows && bytes < MAX_ANSWER_BYTES; count++) {
      if (!rows.hasNext()) {
        answer.flag(false);
        answer.flag(false);
        return;
      }
      answer.flag(true);
      bytes += sendRow(rows.next(), answer);
    }
    answer.flag(false);
    answer.flag(true);
  }

  private long sendRow(Result row, Answer answer) {
    long bytes = 0;
    for (Column column : read) {
      boolean isCell = column.source == Source.CELL;
      Cell cell = isCell ? row.getColumnLatestCell(column.family, column.qualifier) : row.rawCells()[0];
      answer.flag(cell != null);
      if (cell == null) continue;
      if (isCell) {
        answer.bytes(cell.getValueArray(), cell.getValueOffset(), cell.getValueLength());
      } else if (column.source == Source.KEY) {
        answer.bytes(cell.getRowArray(), cell.getRowOffset(), cell.getRowLength());
      } else {
        answer.text(Long.toString(Arrays.stream(row.rawCells()).mapToLong(Cell::getTimestamp).max().getAsLong()));
      }
      bytes += isCell ? cell.getValueLength() : cell.getRowLength();
    }
    return bytes;
  }

  @Override
  public void close() throws IOException {
    if (scanner != null) scanner.close();
    if (table != null) table.close();
  }
}
