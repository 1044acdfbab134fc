package nyala;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Function;
import org.apache.hadoop.hive.common.type.HiveDecimal;
import org.apache.hadoop.hive.serde2.io.ByteWritable;
import org.apache.hadoop.hive.serde2.io.DoubleWritable;
import org.apache.hadoop.hive.serde2.io.HiveDecimalWritable;
import org.apache.hadoop.hive.serde2.io.ShortWritable;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspectorConverters;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspectorUtils;
import org.apache.hadoop.hive.serde2.objectinspector.PrimitiveObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.primitive.PrimitiveObjectInspectorFactory;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfo;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfoFactory;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfoUtils;
import org.apache.hadoop.io.BooleanWritable;
import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.io.FloatWritable;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;

/** The arguments of one call, as the Writables that Hive itself would pass. */
final class Arguments {
  private interface Reader extends Function<ByteBuffer, Object> {}

  private static final DateTimeFormatter TIME =
      DateTimeFormatter.ofPattern("uuuu-MM-dd HH:mm:ss.SSSSSS");

  final List<TypeInfo> types = new ArrayList<>();
  final ObjectInspector[] inspectors;
  private final Reader[] readers;

  Arguments(ByteBuffer request) {
    inspectors = new ObjectInspector[request.getInt()];
    readers = new Reader[inspectors.length];
    for (int at = 0; at < readers.length; at++) {
      SqlType type = SqlType.read(request);
      types.add(hiveType(type));
      inspectors[at] = inspectorOf(type);
      readers[at] = readerOf(type);
      if (request.get() != 0) {
        ByteBuffer constant = request.slice().order(request.order());
        Reader reader = readers[at];
        // Read again for each row, as some functions change what they are given.
        readers[at] = unused -> reader.apply(constant.duplicate().order(constant.order()));
        inspectors[at] =
            ObjectInspectorUtils.getConstantObjectInspector(inspectors[at], reader.apply(request));
      }
    }
  }

  Object[] nextRow(ByteBuffer request) {
    Object[] row = new Object[readers.length];
    for (int at = 0; at < row.length; at++) row[at] = readers[at].apply(request);
    return row;
  }

  private static TypeInfo hiveType(SqlType type) {
    List<TypeInfo> parts = new ArrayList<>();
    for (SqlType part : type.parts) parts.add(hiveType(part));
    switch (type.kind) {
      case DECIMAL: return TypeInfoFactory.getDecimalTypeInfo(type.precision, type.scale);
      case ARRAY: return TypeInfoFactory.getListTypeInfo(parts.get(0));
      case MAP: return TypeInfoFactory.getMapTypeInfo(parts.get(0), parts.get(1));
      case STRUCT: return TypeInfoFactory.getStructTypeInfo(type.names, parts);
      default: return TypeInfoFactory.getPrimitiveTypeInfo(type.kind.name().toLowerCase(Locale.ROOT));
    }
  }

  private static ObjectInspector inspectorOf(SqlType type) {
    return TypeInfoUtils.getStandardWritableObjectInspectorFromTypeInfo(hiveType(type));
  }

  private static Reader readerOf(SqlType type) {
    Reader value = valueReaderOf(type);
    return in -> in.get() == Answer.NULL ? null : value.apply(in);
  }

  private static Reader valueReaderOf(SqlType type) {
    List<Reader> parts = new ArrayList<>();
    for (SqlType part : type.parts) parts.add(readerOf(part));
    switch (type.kind) {
      case TINYINT: return in -> new ByteWritable(in.get());
      case SMALLINT: return in -> new ShortWritable(in.getShort());
      case INT: return in -> new IntWritable(in.getInt());
      case BIGINT: return in -> new LongWritable(in.getLong());
      case FLOAT: return in -> new FloatWritable(in.getFloat());
      case DOUBLE: return in -> new DoubleWritable(in.getDouble());
      case STRING: return in -> new Text(Server.readBytes(in));
      case BINARY: return in -> new BytesWritable(Server.readBytes(in));
      case DATE: return throughText(type, in -> LocalDate.ofEpochDay(in.getInt()).toString());
      case TIMESTAMP: return throughText(type, in -> timeText(in.getLong()));
      case DECIMAL: return in -> decimal(in, type);
      case ARRAY: return in -> list(in, parts.get(0));
      case MAP: return in -> map(in, parts.get(0), parts.get(1));
      case STRUCT: return in -> struct(in, parts);
      default: return in -> new BooleanWritable(in.get() != 0);
    }
  }

  /** Hive 2 and 3 have different classes and calendars for these, but read the same text. */
  private static Reader throughText(SqlType type, Reader text) {
    PrimitiveObjectInspector inspector = (PrimitiveObjectInspector) inspectorOf(type);
    ObjectInspectorConverters.Converter converter =
        ObjectInspectorConverters.getConverter(
            PrimitiveObjectInspectorFactory.javaStringObjectInspector, inspector);
    return in -> inspector.copyObject(converter.convert(text.apply(in)));
  }

  private static String timeText(long micros) {
    int nanos = (int) Math.floorMod(micros, 1_000_000L) * 1000;
    return TIME.format(
        LocalDateTime.ofEpochSecond(Math.floorDiv(micros, 1_000_000L), nanos, ZoneOffset.UTC));
  }

  private static Object decimal(ByteBuffer in, SqlType type) {
    byte[] bigEndian = new byte[type.widthBytes()];
    for (int at = bigEndian.length - 1; at >= 0; at--) bigEndian[at] = in.get();
    BigDecimal value = new BigDecimal(new BigInteger(bigEndian), type.scale);
    return new HiveDecimalWritable(HiveDecimal.create(value));
  }

  private static Object list(ByteBuffer in, Reader item) {
    List<Object> items = new ArrayList<>();
    while (in.get(in.position()) != Answer.END_OF_LIST) items.add(item.apply(in));
    in.get();
    return items;
  }

  private static Object map(ByteBuffer in, Reader key, Reader value) {
    Map<Object, Object> entries = new LinkedHashMap<>();
    for (byte mark = in.get(); mark != Answer.END_OF_LIST; mark = in.get()) {
      if (mark == Answer.PRESENT) entries.putIfAbsent(key.apply(in), value.apply(in));
    }
    return entries;
  }

  private static Object struct(ByteBuffer in, List<Reader> members) {
    List<Object> values = new ArrayList<>(members.size());
    for (Reader member : members) values.add(member.apply(in));
    return values;
  }
}
