package nyala;

import java.io.IOException;
import java.lang.reflect.Constructor;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.hive.ql.exec.UDF;
import org.apache.hadoop.hive.ql.udf.UDFType;
import org.apache.hadoop.hive.ql.udf.generic.GenericUDF;
import org.apache.hadoop.hive.ql.udf.generic.GenericUDFUtils.ConversionHelper;
import org.apache.hadoop.hive.ql.udf.generic.GenericUDTF;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspectorFactory;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspectorFactory.ObjectInspectorOptions;

/** An instance of a user's class, set up for the arguments of one call. */
abstract class HiveFunction {
  final Class<?> implementation;
  final Arguments arguments;
  ObjectInspector result;
  Results.Writer writer;
  private boolean abortsOnException;
  private String firstException;

  private HiveFunction(Class<?> implementation, Arguments arguments) {
    this.implementation = implementation;
    this.arguments = arguments;
  }

  static Object instantiate(Class<?> implementation) throws Exception {
    String name = implementation.getName();
    List<Class<?>> kinds = Arrays.asList(UDF.class, GenericUDF.class, GenericUDTF.class);
    if (kinds.stream().noneMatch(kind -> kind.isAssignableFrom(implementation))) {
      throw new Server.Refusal(name + " extends none of Hive's UDF, GenericUDF and GenericUDTF");
    }
    if (UDF.class.isAssignableFrom(implementation) && Overloads.of(implementation).isEmpty()) {
      throw new Server.Refusal(name + " has no public method evaluate");
    }
    Constructor<?> constructor = implementation.getDeclaredConstructor();
    constructor.setAccessible(true);
    return constructor.newInstance();
  }

  static HiveFunction of(Class<?> implementation, Arguments arguments, boolean isExact)
      throws Exception {
    Object instance = instantiate(implementation);
    if (instance instanceof UDF) return new Simple((UDF) instance, arguments, isExact);
    if (instance instanceof GenericUDF) return new Generic((GenericUDF) instance, arguments);
    return new Table((GenericUDTF) instance, arguments);
  }

  boolean givesTable() {
    return false;
  }

  boolean isVolatile() {
    UDFType type = implementation.getAnnotation(UDFType.class);
    return type != null && (!type.deterministic() || type.stateful());
  }

  SqlType resultType() {
    return Results.typeOf(result);
  }

  void open(SqlType returns, boolean abortsOnException) {
    this.writer = Results.writerOf(result, returns);
    this.abortsOnException = abortsOnException;
  }

  final void evaluateAll(ByteBuffer request, int rows, Answer answer) throws Exception {
    Thread.currentThread().setContextClassLoader(implementation.getClassLoader());
    firstException = null;
    for (int row = 0; row < rows; row++) {
      evaluate(arguments.nextRow(request), row == rows - 1, answer);
      answer.noteProgress();
    }
    answer.flag(firstException != null);
    if (firstException != null) answer.text(firstException);
  }

  abstract void evaluate(Object[] row, boolean isLast, Answer answer) throws Exception;

  void close() throws IOException {}

  /** Returns only if the query is to go on. */
  final void noteException(Exception thrown) throws Exception {
    if (abortsOnException || Server.unwrapped(thrown) instanceof Error) throw thrown;
    if (firstException == null) firstException = Server.describe(thrown);
  }

  private abstract static class Scalar extends HiveFunction {
    Scalar(Object instance, Arguments arguments) {
      super(instance.getClass(), arguments);
    }

    abstract Object valueOf(Object[] row) throws Exception;

    @Override
    final void evaluate(Object[] row, boolean isLast, Answer answer) throws Exception {
      Object value = null;
      try {
        value = valueOf(row);
      } catch (Exception thrown) {
        noteException(thrown);
      }
      writer.write(value, answer);
    }
  }

  private static final class Simple extends Scalar {
    private final UDF function;
    private final Method method;
    private final Class<?>[] parameters;
    private final ConversionHelper conversion;

    Simple(UDF function, Arguments arguments, boolean isExact) throws Exception {
      super(function, arguments);
      this.function = function;
      method = Overloads.choose(function, arguments.types, isExact);
      method.setAccessible(true);
      parameters = method.getParameterTypes();
      conversion = new ConversionHelper(method, arguments.inspectors);
      result =
          ObjectInspectorFactory.getReflectionObjectInspector(
              method.getGenericReturnType(), ObjectInspectorOptions.JAVA);
    }

    @Override
    Object valueOf(Object[] row) throws Exception {
      Object[] converted = conversion.convertIfNecessary(row);
      for (int at = 0; at < converted.length; at++) {
        if (converted[at] == null && parameters[at].isPrimitive()) return null;
      }
      return method.invoke(function, converted);
    }
  }

  private static final class Generic extends Scalar {
    private final GenericUDF function;

    Generic(GenericUDF function, Arguments arguments) throws Exception {
      super(function, arguments);
      this.function = function;
      result = function.initialize(arguments.inspectors);
    }

    @Override
    Object valueOf(Object[] row) throws Exception {
      GenericUDF.DeferredObject[] deferred = new GenericUDF.DeferredObject[row.length];
      for (int at = 0; at < row.length; at++) {
        deferred[at] = new GenericUDF.DeferredJavaObject(row[at]);
      }
      return function.evaluate(deferred);
    }

    @Override
    void close() throws IOException {
      function.close();
    }
  }

  /** Each batch has an instance of its own, so the rows that it gives on closing have a place. */
  private static final class Table extends HiveFunction {
    private GenericUDTF function;
    private boolean isHalfWritten;

    Table(GenericUDTF function, Arguments arguments) throws Exception {
      super(function.getClass(), arguments);
      start(function);
    }

    private void start(GenericUDTF instance) throws Exception {
      List<String> names = new ArrayList<>();
      while (names.size() < arguments.inspectors.length) names.add("_col" + names.size());
      function = instance;
      result =
          function.initialize(
              ObjectInspectorFactory.getStandardStructObjectInspector(
                  names, Arrays.asList(arguments.inspectors)));
    }

    @Override
    boolean givesTable() {
      return true;
    }

    @Override
    SqlType resultType() {
      SqlType rows = new SqlType(SqlType.Kind.ARRAY);
      rows.parts.add(super.resultType());
      return rows;
    }

    @Override
    void open(SqlType returns, boolean abortsOnException) {
      super.open(returns.parts.get(0), abortsOnException);
    }

    @Override
    void evaluate(Object[] row, boolean isLast, Answer answer) throws Exception {
      if (function == null) start((GenericUDTF) instantiate(implementation));
      GenericUDTF current = function;
      if (isLast) function = null;
      current.setCollector(given -> forward(given, answer));
      answer.room().put(Answer.PRESENT);
      try {
        current.process(row);
        if (isLast) current.close();
      } catch (Exception thrown) {
        if (isHalfWritten) throw thrown;
        noteException(thrown);
      }
      answer.room().put(Answer.END_OF_LIST);
    }

    private void forward(Object given, Answer answer) {
      isHalfWritten = true;
      writer.write(given, answer);
      isHalfWritten = false;
    }
  }
}
