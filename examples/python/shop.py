"""The unpaid order that closes itself, with nothing but psycopg and an HTTP server.

    DATABASE_URL=postgres://... python3 shop.py PORT SECONDS_TO_PAY [QUEUE]

docs/languages.md shows what runs beside it.
"""

import json
import os
import sys
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

import psycopg

Connection = psycopg.Connection[Any]

PORT = int(sys.argv[1])
TIME_TO_PAY = timedelta(seconds=float(sys.argv[2]))
QUEUE = sys.argv[3] if len(sys.argv) > 3 else "orders.timeout"
CONSUMER = "close-orders"


def transaction() -> Connection:
    """Commits when its `with` ends, unless by an exception. A busy service would use a pool."""
    return psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=5)


def place(tx: Connection, order: int) -> str:
    tx.execute("INSERT INTO orders VALUES (%s, 'unpaid')", [order])
    tx.execute(
        "SELECT surehop_outbox_enqueue('', %s, %s, delay => %s, timer_key => %s)",
        [QUEUE, json.dumps({"order": order}), TIME_TO_PAY, f"order-{order}"],
    )
    return "placed"


def pay(tx: Connection, order: int) -> str:
    update = "UPDATE orders SET status = 'paid' WHERE id = %s AND status = 'unpaid'"
    if tx.execute(update, [order]).rowcount == 0:
        return "not open"
    # If it is too late, the timeout finds the order paid, and leaves it.
    in_time = tx.execute("SELECT surehop_outbox_cancel(%s)", [f"order-{order}"]).fetchall()[0][0]
    return "paid, and its timeout is cancelled" if in_time else "paid"


def close_if_unpaid(tx: Connection, message_id: str, digest: str, order: int) -> str:
    claim = tx.execute("SELECT surehop_inbox_claim_message(%s, %s, %s)", [CONSUMER, message_id, digest])
    if not claim.fetchall()[0][0]:
        return "a duplicate"
    tx.execute("UPDATE orders SET status = 'closed' WHERE id = %s AND status = 'unpaid'", [order])
    return "handled"


def keep_inbox_clean() -> None:
    while True:
        deleted = 0
        try:
            with transaction() as tx:
                deleted = tx.execute("SELECT surehop_inbox_clean(%s)", [CONSUMER]).fetchall()[0][0]
        except psycopg.Error as error:
            print("cannot clean the inbox:", error, file=sys.stderr)
        time.sleep(0 if deleted == 1000 else 60)


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Keeps connections alive.
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            with transaction() as tx:
                status, answer = 200, self.route(tx, body)
        except psycopg.OperationalError as error:
            status, answer = 503, str(error)  # The database is down, so this uses no retry.
        except (ValueError, KeyError, TypeError, psycopg.DataError) as error:
            status, answer = 422, repr(error)  # No retry would help.
        except psycopg.Error as error:
            status, answer = 500, str(error)
        reply = f"{answer}\n".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def route(self, tx: Connection, body: bytes) -> str:
        match self.path.split("/")[1:]:
            case ["orders", order]:
                return place(tx, int(order))
            case ["orders", order, "payment"]:
                return pay(tx, int(order))
            case ["timeouts"]:
                message_id = unquote(self.headers["Surehop-Message-Id"])
                digest = self.headers["Surehop-Digest"]
                return close_if_unpaid(tx, message_id, digest, json.loads(body)["order"])
        raise ValueError(f"no such path: {self.path}")


if __name__ == "__main__":
    with transaction() as setup:
        setup.execute("CREATE TABLE IF NOT EXISTS orders (id bigint PRIMARY KEY, status text)")
    threading.Thread(target=keep_inbox_clean, daemon=True).start()
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Shop)
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
