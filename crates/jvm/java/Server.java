package nyala;

import java.io.BufferedReader;
import java.io.DataInputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.lang.reflect.InvocationTargetException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;

/** Answers the process that started this one, with a thread for each of its connections. */
final class Server {
  /** What one connection has asked for so far. */
  interface Session extends AutoCloseable {
    void answer(ByteBuffer request, Answer answer) throws Exception;
  }

  /** Its message is whole without the name of its class. */
  static final class Refusal extends RuntimeException {
    Refusal(String message) {
      super(message);
    }
  }

  private static final int TICK_MILLIS = 200;
  private static final int MAX_IDLE_TICKS = 10 * 60 * 1000 / TICK_MILLIS;
  private static final int PASSWORD_TIMEOUT_MILLIS = 5000;
  private static final int MAX_CAUSES = 4;

  /** A clock that costs less to read for each row than the system's. */
  static volatile int ticks;

  private static int sessions;
  private static int lastBusyTick;

  static void serve(Supplier<Session> newSession) throws IOException {
    BufferedReader parent = new BufferedReader(new InputStreamReader(System.in));
    byte[] password = parent.readLine().getBytes(StandardCharsets.US_ASCII);
    new Thread(() -> endWith(parent)).start();
    try (ServerSocket door = new ServerSocket(0, 1024, InetAddress.getByName("127.0.0.1"))) {
      new Thread(Server::keepTime).start();
      System.out.println("\nnyala listens on " + door.getLocalPort());
      while (true) {
        Socket socket = door.accept();
        new Thread(() -> converse(socket, password, newSession)).start();
      }
    } finally {
      Runtime.getRuntime().halt(1);
    }
  }

  private static void endWith(BufferedReader parent) {
    try {
      parent.read();
    } catch (IOException closed) {
      // That is an end too.
    }
    Runtime.getRuntime().halt(0);
  }

  private static synchronized void keepTime() {
    try {
      while (sessions > 0 || ticks - lastBusyTick < MAX_IDLE_TICKS) {
        Server.class.wait(TICK_MILLIS);
        ticks++;
      }
    } catch (InterruptedException interrupted) {
      // Without a clock, every long call would look hung.
    }
    Runtime.getRuntime().halt(0);
  }

  private static synchronized void countSessions(int more) {
    sessions += more;
    lastBusyTick = ticks;
  }

  private static void converse(Socket socket, byte[] password, Supplier<Session> newSession) {
    try (Socket closing = socket) {
      DataInputStream input = new DataInputStream(socket.getInputStream());
      byte[] given = new byte[password.length];
      socket.setSoTimeout(PASSWORD_TIMEOUT_MILLIS);
      input.readFully(given);
      if (!MessageDigest.isEqual(given, password)) return;
      socket.setSoTimeout(0);
      socket.setTcpNoDelay(true);
      countSessions(1);
      try (Session session = newSession.get()) {
        answerAll(input, new Answer(socket.getOutputStream()), session);
      } finally {
        countSessions(-1);
      }
    } catch (IOException | UncheckedIOException ended) {
      // The parent ends a session by closing its connection.
    } catch (Exception inClosing) {
      inClosing.printStackTrace();
    }
  }

  private static void answerAll(DataInputStream input, Answer answer, Session session)
      throws IOException {
    answer.finish();
    while (true) {
      byte[] request = new byte[Integer.reverseBytes(input.readInt())];
      input.readFully(request);
      try {
        session.answer(ByteBuffer.wrap(request).order(ByteOrder.LITTLE_ENDIAN), answer);
      } catch (Throwable thrown) {
        answer.fail(describe(thrown), unwrapped(thrown) instanceof OutOfMemoryError);
        continue;
      }
      answer.finish();
    }
  }

  static Throwable unwrapped(Throwable thrown) {
    return thrown instanceof InvocationTargetException ? thrown.getCause() : thrown;
  }

  static String describe(Throwable thrown) {
    if (thrown instanceof Refusal) return thrown.getMessage();
    Throwable cause = unwrapped(thrown);
    String text = cause.toString();
    for (int depth = 0; depth < MAX_CAUSES && (cause = cause.getCause()) != null; depth++) {
      if (!text.contains(cause.toString())) text += ", caused by " + cause;
    }
    return text;
  }

  static byte[] readBytes(ByteBuffer request) {
    byte[] bytes = new byte[request.getInt()];
    request.get(bytes);
    return bytes;
  }

  static String readText(ByteBuffer request) {
    return new String(readBytes(request), StandardCharsets.UTF_8);
  }

  static List<String> readTexts(ByteBuffer request) {
    List<String> texts = new ArrayList<>();
    for (int left = request.getInt(); left > 0; left--) texts.add(readText(request));
    return texts;
  }
}
