package nyala;

import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;

/** Sends an answer in pieces, so that its size takes none of this JVM's memory. */
final class Answer {
  /** One of these is before each value. */
  static final byte NULL = 0, PRESENT = 1, END_OF_LIST = 2;

  private static final byte MORE = 0, DONE = 1, THROWN = 2, BROKEN = 3;
  private static final int HEADER_BYTES = 5;
  private static final int MAX_MESSAGE_CHARS = 2000;

  private final OutputStream output;
  private final ByteBuffer piece = ByteBuffer.allocate(256 << 10).order(ByteOrder.LITTLE_ENDIAN);
  private int sentAtTick;

  Answer(OutputStream output) {
    this.output = output;
    piece.position(HEADER_BYTES);
  }

  /** The buffer, with room for a few bytes. */
  ByteBuffer room() {
    if (piece.remaining() < 32) send(MORE);
    return piece;
  }

  void flag(boolean flag) {
    room().put((byte) (flag ? 1 : 0));
  }

  void bytes(byte[] bytes, int start, int length) {
    room().putInt(length);
    while (length > 0) {
      int step = Math.min(length, room().remaining());
      piece.put(bytes, start, step);
      start += step;
      length -= step;
    }
  }

  void text(String text) {
    byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
    bytes(bytes, 0, bytes.length);
  }

  /** Tells the caller, now and then, that the work has not hung. */
  void noteProgress() {
    if (sentAtTick != Server.ticks) send(MORE);
  }

  void finish() {
    send(DONE);
  }

  void fail(String message, boolean isBroken) {
    String start = message.substring(0, Math.min(message.length(), MAX_MESSAGE_CHARS));
    piece.position(HEADER_BYTES);
    piece.put(start.getBytes(StandardCharsets.UTF_8));
    send(isBroken ? BROKEN : THROWN);
  }

  private void send(byte status) {
    piece.put(0, status).putInt(1, piece.position() - HEADER_BYTES);
    try {
      output.write(piece.array(), 0, piece.position());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    piece.position(HEADER_BYTES);
    sentAtTick = Server.ticks;
  }
}
