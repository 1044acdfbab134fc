"""A topic on librdkafka's mock of a broker, which listens on loopback in this process."""

from __future__ import annotations

import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import kafka_relay
from confluent_kafka import Producer

TOPIC = "events"
# As the mock makes them. It keeps only the last 5 MB of each.
PARTITIONS = 4


class Topic:
    def __init__(self) -> None:
        settings: dict[str, Any] = {"test.mock.num.brokers": 1, "log_level": 3}
        self.producer = Producer({**settings, "compression.type": "lz4", "linger.ms": 20})
        (broker,) = self.producer.list_topics(TOPIC, timeout=10).brokers.values()
        command = [sys.executable, kafka_relay.__file__, str(broker.port)]
        self._relay = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._relay.stdout
        port = int(self._relay.stdout.readline())
        self.settings = f"'brokers' = '{broker.host}:{port}', 'topic' = '{TOPIC}'"


class Feeder(threading.Thread):
    """Sends numbered events at a steady rate, in chunks that take the partitions in turn."""

    def __init__(self, topic: Topic, rate: int, event: Callable[[int, int], str]) -> None:
        super().__init__(daemon=True)
        self.chunk_events = max(rate // 100, 1)
        # When each chunk was due, so that a feeder that falls behind hides no delay.
        self.due_times: list[float] = []
        self._producer, self._event, self._should_stop = topic.producer, event, False
        self._period = self.chunk_events / rate

    def run(self) -> None:
        start, produce, event = time.monotonic(), self._producer.produce, self._event
        while not self._should_stop:
            chunk = len(self.due_times)
            self.due_times.append(start + chunk * self._period)
            time.sleep(max(self.due_times[-1] - time.monotonic(), 0))
            partition = chunk % PARTITIONS
            for number in range(chunk * self.chunk_events, (chunk + 1) * self.chunk_events):
                produce(TOPIC, event(number, partition), partition=partition)
            self._producer.poll(0)

    def finish(self) -> int:
        """Returns how many it has sent."""
        self._should_stop = True
        self.join()
        self._producer.flush()
        return len(self.due_times) * self.chunk_events
