"""Enqueues a message from Python with one plain INSERT, beside the application's own work.

    DATABASE_URL=... python3 enqueue.py EXCHANGE ROUTING_KEY
"""

import json
import os
import sys
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote, urlparse


def connect(url: str) -> tuple[Any, str]:
    """Returns a DB-API connection, and how its driver writes a parameter."""
    parts = urlparse(url)
    if parts.scheme == "sqlite":
        import sqlite3

        return sqlite3.connect(parts.path), "?"
    if parts.scheme == "mysql":
        import pymysql

        connection = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=parts.username,
            password=unquote(parts.password or ""),
            database=parts.path.lstrip("/"),
        )
        return connection, "%s"
    import psycopg

    return psycopg.connect(url, options="-c timezone=UTC"), "%s"


def main(exchange: str, routing_key: str) -> None:
    connection, p = connect(os.environ["DATABASE_URL"])
    cursor = connection.cursor()
    body = json.dumps({"order": 7}).encode()

    # Three columns are enough.
    cursor.execute(
        f"INSERT INTO surehop_outbox (exchange, routing_key, body) VALUES ({p}, {p}, {p})",
        (exchange, routing_key, body),
    )

    in_a_second = datetime.now(UTC) + timedelta(seconds=1)
    row = {
        "exchange": exchange,
        "routing_key": routing_key,
        "body": body,
        "message_id": "timeout-7",
        "content_type": "application/json",
        "headers": json.dumps({"tenant": "acme", "attempt": 1}),
        "properties": json.dumps({"correlation_id": "checkout-7", "app_id": "shop"}),
        "mandatory": True,
        "ordering_key": "order-7",
        "deliver_at": in_a_second.strftime("%Y-%m-%d %H:%M:%S.%f"),
        "timer_key": "order-7",
    }
    cursor.execute(
        f"INSERT INTO surehop_outbox ({', '.join(row)}) VALUES ({', '.join([p] * len(row))})",
        tuple(row.values()),
    )
    connection.commit()


if __name__ == "__main__":
    main(*sys.argv[1:])
