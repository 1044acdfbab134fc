package nyala;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** One of nyala's types. */
final class SqlType {
  /** Their order gives their codes. */
  enum Kind {
    VOID, BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, STRING, BINARY, DATE, TIMESTAMP,
    DECIMAL, ARRAY, MAP, STRUCT
  }

  final Kind kind;
  final List<SqlType> parts = new ArrayList<>();
  /** Of a struct's parts. */
  final List<String> names = new ArrayList<>();
  int precision;
  int scale;

  SqlType(Kind kind) {
    this.kind = kind;
  }

  static SqlType read(ByteBuffer request) {
    SqlType type = new SqlType(Kind.values()[request.get()]);
    if (type.kind == Kind.DECIMAL) {
      type.precision = request.get();
      type.scale = request.get();
    }
    if (type.kind == Kind.STRUCT) type.names.addAll(Server.readTexts(request));
    int parts = type.kind == Kind.ARRAY ? 1 : type.kind == Kind.MAP ? 2 : type.names.size();
    while (type.parts.size() < parts) type.parts.add(read(request));
    return type;
  }

  void write(Answer answer) {
    answer.room().put((byte) kind.ordinal());
    if (kind == Kind.DECIMAL) answer.room().put((byte) precision).put((byte) scale);
    if (kind == Kind.STRUCT) answer.room().putInt(names.size());
    names.forEach(answer::text);
    for (SqlType part : parts) part.write(answer);
  }

  /** Of a DECIMAL's digits. */
  int widthBytes() {
    return precision <= 18 ? 8 : 16;
  }
}
