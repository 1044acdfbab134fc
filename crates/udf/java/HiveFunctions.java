package nyala;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.jar.JarFile;
import java.util.zip.ZipException;

/** The calls of Hive's functions that one thread of a statement makes. */
public final class HiveFunctions implements Server.Session {
  private static final byte CHECK = 0, DESCRIBE = 1, OPEN = 2;

  /** By their jars, whose names change with their contents. */
  private static final Map<List<String>, ClassLoader> LOADERS = new HashMap<>();

  private final Map<Integer, HiveFunction> opened = new HashMap<>();

  public static void main(String[] arguments) throws IOException {
    Server.serve(HiveFunctions::new);
  }

  @Override
  public void answer(ByteBuffer request, Answer answer) throws Exception {
    byte operation = request.get();
    if (operation == CHECK) {
      HiveFunction.instantiate(readClass(request));
    } else if (operation == DESCRIBE) {
      HiveFunction function =
          HiveFunction.of(readClass(request), new Arguments(request), request.get() != 0);
      answer.flag(function.givesTable());
      answer.flag(function.isVolatile());
      function.resultType().write(answer);
    } else if (operation == OPEN) {
      int number = request.getInt();
      HiveFunction function = HiveFunction.of(readClass(request), new Arguments(request), false);
      function.open(SqlType.read(request), request.get() != 0);
      opened.put(number, function);
    } else {
      HiveFunction function = opened.get(request.getInt());
      function.evaluateAll(request, request.getInt(request.limit() - Integer.BYTES), answer);
    }
  }

  @Override
  public void close() throws IOException {
    for (HiveFunction function : opened.values()) function.close();
  }

  private static Class<?> readClass(ByteBuffer request) throws IOException {
    List<String> jars = Server.readTexts(request);
    String name = Server.readText(request);
    ClassLoader loader = loaderOf(jars);
    Thread.currentThread().setContextClassLoader(loader);
    try {
      return Class.forName(name, true, loader);
    } catch (ClassNotFoundException missing) {
      String place = jars.isEmpty() ? "on" : "in its jars or on";
      throw new Server.Refusal("there is no class " + name + " " + place + " --hive-class-path");
    }
  }

  private static synchronized ClassLoader loaderOf(List<String> jars) throws IOException {
    if (!LOADERS.containsKey(jars)) {
      URL[] urls = new URL[jars.size()];
      for (int at = 0; at < urls.length; at++) {
        // A class loader would pass over it without a word.
        try (JarFile jar = new JarFile(jars.get(at))) {
          urls[at] = new File(jar.getName()).toURI().toURL();
        } catch (ZipException damaged) {
          throw new Server.Refusal("its file is no jar: " + damaged.getMessage());
        }
      }
      LOADERS.put(jars, new URLClassLoader(urls, HiveFunctions.class.getClassLoader()));
    }
    return LOADERS.get(jars);
  }
}
