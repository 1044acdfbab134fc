package example;

import java.util.*;
import org.apache.hadoop.hive.ql.exec.UDF;
import org.apache.hadoop.hive.ql.metadata.HiveException;
import org.apache.hadoop.hive.ql.udf.UDFType;
import org.apache.hadoop.hive.ql.udf.generic.GenericUDTF;
import org.apache.hadoop.hive.serde2.objectinspector.*;
import org.apache.hadoop.hive.serde2.objectinspector.primitive.PrimitiveObjectInspectorFactory;

/** Functions that misbehave, or use the rarer parts of Hive's interface. */
public class Unusual {
  /** It does as it is told where the number is 7. */
  public static class Misbehave extends UDF {
    static final List<long[]> hoard = new ArrayList<>();

    public Integer evaluate(String how, Integer number) throws Exception {
      if (number != 7) return number;
      switch (how) {
        case "throw": throw new IllegalStateException("seven is unlucky");
        case "hang": while (true) Thread.onSpinWait();
        case "exit": System.exit(3);
        case "kill": Runtime.getRuntime().halt(9);
        case "hoard": while (true) hoard.add(new long[1 << 20]);
        case "print": System.out.println("nyala listens on 1");
        default: return number;
      }
    }
  }

  public static class Slow extends UDF {
    public int evaluate(int millis) throws Exception {
      Thread.sleep(millis);
      return millis;
    }
  }

  @UDFType(deterministic = false)
  public static class ProcessId extends UDF {
    public long evaluate() {
      return ProcessHandle.current().pid();
    }
  }

  /** It gives nothing until it is closed. */
  public static class Tally extends GenericUDTF {
    private int count;

    @Override
    public StructObjectInspector initialize(ObjectInspector[] arguments) {
      return ObjectInspectorFactory.getStandardStructObjectInspector(
          List.of("seen"), List.of(PrimitiveObjectInspectorFactory.javaIntObjectInspector));
    }

    @Override
    public void process(Object[] row) {
      count++;
    }

    @Override
    public void close() throws HiveException {
      forward(new Object[] {count});
    }
  }

  public static class Kinds extends UDF {
    public String evaluate(long number) {
      return "long";
    }

    public String evaluate(Double number) {
      return "Double";
    }

    public String evaluate(String... texts) {
      return texts.length + " strings";
    }

    public Map<String, Integer> evaluate(List<String> texts) {
      Map<String, Integer> lengths = new TreeMap<>();
      texts.forEach(text -> lengths.put(text, text.length()));
      return lengths;
    }
  }
}
