package nyala;

import static org.apache.hadoop.hive.serde2.objectinspector.primitive.PrimitiveObjectInspectorUtils.*;

import java.math.BigInteger;
import java.math.RoundingMode;
import java.nio.ByteBuffer;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.hadoop.hive.common.type.HiveDecimal;
import org.apache.hadoop.hive.serde2.objectinspector.ListObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.MapObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.PrimitiveObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.StructField;
import org.apache.hadoop.hive.serde2.objectinspector.StructObjectInspector;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfoUtils;
import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.io.Text;

/** Sends what a function gives, in whatever form its inspector describes. */
final class Results {
  interface Writer {
    void write(Object value, Answer answer);
  }

  static SqlType typeOf(ObjectInspector inspector) {
    String name = TypeInfoUtils.getBaseName(inspector.getTypeName().split("<")[0]);
    SqlType type;
    try {
      boolean isText = name.endsWith("char");
      type = new SqlType(SqlType.Kind.valueOf(isText ? "STRING" : name.toUpperCase(Locale.ROOT)));
    } catch (IllegalArgumentException unknown) {
      throw new Server.Refusal("it gives a value of Hive's type " + name + ", which nyala lacks");
    }
    if (type.kind == SqlType.Kind.DECIMAL) {
      type.precision = ((PrimitiveObjectInspector) inspector).precision();
      type.scale = ((PrimitiveObjectInspector) inspector).scale();
    }
    for (StructField field : fieldsOf(inspector)) type.names.add(field.getFieldName());
    for (ObjectInspector part : partsOf(inspector)) type.parts.add(typeOf(part));
    return type;
  }

  static Writer writerOf(ObjectInspector inspector, SqlType type) {
    if (type.kind == SqlType.Kind.VOID || inspector.getTypeName().equals("void")) {
      return (value, answer) -> answer.room().put(Answer.NULL);
    }
    Writer present =
        inspector instanceof PrimitiveObjectInspector
            ? scalarWriter((PrimitiveObjectInspector) inspector, type)
            : nestedWriter(inspector, type);
    return (value, answer) -> {
      if (value == null) answer.room().put(Answer.NULL);
      else present.write(value, answer);
    };
  }

  private static ByteBuffer present(Answer answer) {
    return answer.room().put(Answer.PRESENT);
  }

  private static Writer scalarWriter(PrimitiveObjectInspector of, SqlType type) {
    switch (type.kind) {
      case BOOLEAN: return (value, to) -> present(to).put((byte) (getBoolean(value, of) ? 1 : 0));
      case TINYINT: return (value, to) -> present(to).put(getByte(value, of));
      case SMALLINT: return (value, to) -> present(to).putShort(getShort(value, of));
      case INT: return (value, to) -> present(to).putInt(getInt(value, of));
      case BIGINT: return (value, to) -> present(to).putLong(getLong(value, of));
      case FLOAT: return (value, to) -> present(to).putFloat(getFloat(value, of));
      case DOUBLE: return (value, to) -> present(to).putDouble(getDouble(value, of));
      case DECIMAL: return (value, to) -> decimal(getHiveDecimal(value, of), type, to);
      case DATE:
        return (value, to) ->
            present(to).putInt((int) LocalDate.parse(getString(value, of)).toEpochDay());
      case TIMESTAMP: return (value, to) -> present(to).putLong(micros(getString(value, of)));
      case BINARY:
        return (value, to) -> {
          BytesWritable bytes = getBinary(value, of);
          present(to);
          to.bytes(bytes.getBytes(), 0, bytes.getLength());
        };
      default:
        return (value, to) -> {
          present(to);
          if (value instanceof Text) to.bytes(((Text) value).getBytes(), 0, ((Text) value).getLength());
          else to.text(getString(value, of));
        };
    }
  }

  private static long micros(String text) {
    LocalDateTime time = LocalDateTime.parse(text.replace(' ', 'T'));
    return time.toEpochSecond(ZoneOffset.UTC) * 1_000_000 + time.getNano() / 1000;
  }

  /** As in Hive, one that its type cannot hold is NULL. */
  private static void decimal(HiveDecimal value, SqlType type, Answer answer) {
    BigInteger digits =
        value == null
            ? null
            : value.bigDecimalValue().setScale(type.scale, RoundingMode.HALF_UP).unscaledValue();
    if (digits == null || digits.abs().compareTo(BigInteger.TEN.pow(type.precision)) >= 0) {
      answer.room().put(Answer.NULL);
      return;
    }
    ByteBuffer buffer = present(answer).putLong(digits.longValue());
    if (type.widthBytes() > Long.BYTES) buffer.putLong(digits.shiftRight(Long.SIZE).longValue());
  }

  private static Writer nestedWriter(ObjectInspector inspector, SqlType type) {
    List<Writer> parts = new ArrayList<>();
    for (ObjectInspector part : partsOf(inspector)) {
      parts.add(writerOf(part, type.parts.get(parts.size())));
    }
    List<? extends StructField> fields = fieldsOf(inspector);
    return (value, answer) -> {
      present(answer);
      if (inspector instanceof StructObjectInspector) {
        for (int at = 0; at < parts.size(); at++) {
          Object member = ((StructObjectInspector) inspector).getStructFieldData(value, fields.get(at));
          parts.get(at).write(member, answer);
        }
        return;
      }
      if (inspector instanceof ListObjectInspector) {
        for (Object item : ((ListObjectInspector) inspector).getList(value)) {
          parts.get(0).write(item, answer);
        }
      } else {
        for (Map.Entry<?, ?> entry : ((MapObjectInspector) inspector).getMap(value).entrySet()) {
          present(answer);
          parts.get(0).write(entry.getKey(), answer);
          parts.get(1).write(entry.getValue(), answer);
        }
      }
      answer.room().put(Answer.END_OF_LIST);
    };
  }

  private static List<? extends StructField> fieldsOf(ObjectInspector inspector) {
    return inspector instanceof StructObjectInspector
        ? ((StructObjectInspector) inspector).getAllStructFieldRefs()
        : new ArrayList<>();
  }

  private static List<ObjectInspector> partsOf(ObjectInspector inspector) {
    List<ObjectInspector> parts = new ArrayList<>();
    if (inspector instanceof ListObjectInspector) {
      parts.add(((ListObjectInspector) inspector).getListElementObjectInspector());
    } else if (inspector instanceof MapObjectInspector) {
      parts.add(((MapObjectInspector) inspector).getMapKeyObjectInspector());
      parts.add(((MapObjectInspector) inspector).getMapValueObjectInspector());
    }
    for (StructField field : fieldsOf(inspector)) parts.add(field.getFieldObjectInspector());
    return parts;
  }
}
