"""Send a push for each alert: once, in the customer's daytime, unless it has expired or been cleared.

python push_consumer.py 127.0.0.1:9092 churn.alerts https://push.example.org/send
"""

import json
import sqlite3
import sys
from datetime import UTC, datetime
from urllib.request import Request, urlopen
from zoneinfo import ZoneInfo

from confluent_kafka import Consumer

DAYTIME = range(9, 21)
SETTINGS = {"group.id": "push", "isolation.level": "read_committed", "enable.auto.commit": False}


def remember(queue: sqlite3.Connection, record: dict) -> None:
    if record["type"] == "alert":  # the id makes a redelivery harmless
        row = (record["id"], record["customer"], json.dumps(record))
        queue.execute("insert or ignore into alerts values (?, ?, ?, 0)", row)
    elif record["type"] == "cleared":
        queue.execute("update alerts set done = 1 where id = ?", (record["alert_id"],))
    elif record["type"] == "erased":
        queue.execute("delete from alerts where customer = ?", (record["customer"],))


def send_due(queue: sqlite3.Connection, url: str) -> None:
    for key, text, done in queue.execute("select id, alert, done from alerts").fetchall():
        alert, now = json.loads(text), datetime.now(UTC)
        if datetime.fromisoformat(alert["expires_at"]) <= now:
            queue.execute("delete from alerts where id = ?", (key,))
        elif not done and now.astimezone(ZoneInfo(alert["time_zone"])).hour in DAYTIME:
            headers = {"Content-Type": "application/json", "Idempotency-Key": key}
            urlopen(Request(url, text.encode(), headers), timeout=10).close()
            queue.execute("update alerts set done = 1 where id = ?", (key,))


def main(broker: str, topic: str, url: str) -> None:
    queue = sqlite3.connect("pushes.db", isolation_level=None)
    queue.execute("create table if not exists alerts (id primary key, customer, alert, done)")
    start = {"bootstrap.servers": broker, "auto.offset.reset": "earliest"}
    consumer = Consumer({**SETTINGS, **start})
    consumer.subscribe([topic])
    while True:
        messages = [message for message in consumer.consume(1000, 1.0) if not message.error()]
        for message in messages:
            remember(queue, json.loads(message.value() or b""))
        if messages:
            consumer.commit(asynchronous=False)
        if len(messages) < 1000 and consumer.assignment():  # no backlog, in which a `cleared` could wait
            send_due(queue, url)


if __name__ == "__main__":
    main(*sys.argv[1:])
