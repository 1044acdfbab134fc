package nyala;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.StringJoiner;
import org.apache.hadoop.hive.ql.exec.DefaultUDFMethodResolver;
import org.apache.hadoop.hive.ql.exec.UDF;
import org.apache.hadoop.hive.serde2.typeinfo.ListTypeInfo;
import org.apache.hadoop.hive.serde2.typeinfo.MapTypeInfo;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfo;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfoFactory;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfoUtils;

/**
 * Chooses among a UDF's methods. Hive's own resolver would load every built-in of Hive, and needs
 * jars that many sites lack.
 */
final class Overloads {
  /** Each converts to those after it. */
  private static final List<String> WIDENING =
      Arrays.asList("tinyint", "smallint", "int", "bigint", "decimal", "float", "double", "string");

  /** More than any sum of places in that list, so fewer conversions always win. */
  private static final long CONVERSION = 1 << 20;

  private static final long IMPOSSIBLE = 1L << 40;

  static List<Method> of(Class<?> implementation) {
    List<Method> methods = new ArrayList<>(Arrays.asList(implementation.getMethods()));
    methods.removeIf(method -> !method.getName().equals("evaluate") || method.isBridge());
    methods.sort(Comparator.comparing(Method::toString));
    return methods;
  }

  static Method choose(UDF function, List<TypeInfo> given, boolean isExact) throws Exception {
    if (!(function.getResolver() instanceof DefaultUDFMethodResolver)) {
      return function.getResolver().getEvalMethod(given);
    }
    Method best = null;
    long lowest = isExact ? CONVERSION : IMPOSSIBLE;
    StringJoiner known = new StringJoiner(", ");
    for (Method method : of(function.getClass())) {
      StringJoiner parameters = new StringJoiner(", ", "(", ")");
      for (Class<?> type : method.getParameterTypes()) parameters.add(type.getSimpleName());
      known.add(parameters.toString());
      List<TypeInfo> taken = TypeInfoUtils.getParameterTypeInfos(method, given.size());
      if (taken == null) continue;
      long cost = method.isVarArgs() ? 1 : 0;
      for (int at = 0; at < given.size(); at++) cost += cost(given.get(at), taken.get(at));
      if (cost < lowest) {
        best = method;
        lowest = cost;
      }
    }
    if (best != null) return best;
    String types = given.toString().replace('[', '(').replace(']', ')').toUpperCase();
    String name = function.getClass().getName();
    throw new Server.Refusal(name + " has no evaluate for " + types + ", only for " + known);
  }

  private static long cost(TypeInfo given, TypeInfo taken) {
    String from = baseName(given);
    String to = baseName(taken);
    if (given instanceof ListTypeInfo && taken instanceof ListTypeInfo) {
      return cost(
          ((ListTypeInfo) given).getListElementTypeInfo(),
          ((ListTypeInfo) taken).getListElementTypeInfo());
    }
    if (given instanceof MapTypeInfo && taken instanceof MapTypeInfo) {
      MapTypeInfo one = (MapTypeInfo) given;
      MapTypeInfo other = (MapTypeInfo) taken;
      return cost(one.getMapKeyTypeInfo(), other.getMapKeyTypeInfo())
          + cost(one.getMapValueTypeInfo(), other.getMapValueTypeInfo());
    }
    if (given.equals(taken) || from.equals("decimal") && to.equals("decimal")) return 0;
    // A parameter of the class Object.
    if (taken.equals(TypeInfoFactory.unknownTypeInfo)) return 2;
    int start = WIDENING.indexOf(from);
    int end = WIDENING.indexOf(to);
    boolean converts =
        from.equals("void")
            || start >= 0 && end > start
            || from.equals("string") && Arrays.asList("double", "decimal", "varchar").contains(to)
            || to.equals("string") && Arrays.asList("date", "timestamp").contains(from);
    // Text is taken as a DOUBLE rather than as a DECIMAL.
    long place = from.equals("string") ? WIDENING.size() - end : end + 1;
    return converts ? CONVERSION + place : IMPOSSIBLE;
  }

  private static String baseName(TypeInfo type) {
    return TypeInfoUtils.getBaseName(type.getTypeName());
  }
}
