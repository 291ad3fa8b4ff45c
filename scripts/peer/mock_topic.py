"""Runs librdkafka's mock cluster, and sends it clicks at a steady rate.

    python mock_topic.py RATE USERS ITEMS

Prints the broker's address. Each line of its input is sent too, and the first starts the clicks.
"""

import queue
import random
import sys
import threading
import time

from confluent_kafka import Producer

TOPIC, TICK_S, DISTINCT_ROWS = "clicks", 0.02, 2_000_000


def main() -> None:
    rate, users, items = map(int, sys.argv[1:])
    chance = random.Random(1)
    # Users are drawn evenly, so nearly every message changes another row.
    rows = [
        f"1 {int(chance.random() < 0.2)} 1 {chance.randrange(users)} "
        f"1 {users + int(items * chance.random() ** 3)} 1 {users + items + row % 24}".encode()
        for row in range(DISTINCT_ROWS)
    ]
    producer = Producer(
        {
            "test.mock.num.brokers": 1,
            "linger.ms": 20,
            "log_level": 3,
            "delivery.report.only.error": True,
        }
    )
    broker = next(iter(producer.list_topics(TOPIC, timeout=30).brokers.values()))
    print(f"{broker.host}:{broker.port}", flush=True)
    lines: queue.Queue[str] = queue.Queue(1000)

    def read() -> None:
        for line in sys.stdin:
            lines.put(line)

    threading.Thread(target=read, daemon=True).start()
    producer.produce(TOPIC, lines.get())
    start, sent = time.monotonic(), 0
    while True:
        while not lines.empty():
            producer.produce(TOPIC, lines.get())
        due = int(rate * (time.monotonic() - start))
        for number in range(sent, due):
            producer.produce(TOPIC, rows[number % DISTINCT_ROWS])
        sent = due
        producer.poll(0)
        time.sleep(TICK_S)


if __name__ == "__main__":
    main()
