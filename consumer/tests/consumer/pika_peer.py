"""Another client, on the other end of a queue: pika_peer.py URL ACTION QUEUE"""

import sys
from datetime import datetime
from decimal import Decimal

import pika

url, action, queue = sys.argv[1:]
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()

if action == "receive":
    _, got, body = next(channel.consume(queue, auto_ack=True, inactivity_timeout=60))
    assert isinstance(got.headers.pop("surehop-publish-number"), int)
    assert isinstance(got.headers.pop("surehop-sent-at"), int)
    print(body, got.message_id, got.content_type, got.type, got.delivery_mode, ascii(got.headers))
elif action == "send-binary":
    channel.confirm_delivery()
    for name in ["message_id", "correlation_id"]:
        channel.basic_publish("", queue, "binary", pika.BasicProperties(**{name: b"\xff\xfe"}))
    channel.basic_publish("", queue, "binary", pika.BasicProperties(headers={b"\xe9": 1}))
elif action == "send-too-deep":
    nested = b"V"
    for _ in range(70):
        nested = b"A" + len(nested).to_bytes(4) + nested
    table = b"\x01n" + nested

    class TooDeep(pika.BasicProperties):
        """Written by hand, as pika refuses to."""

        def encode(self):
            return [self.FLAG_HEADERS.to_bytes(2), len(table).to_bytes(4), table]

    channel.confirm_delivery()
    channel.basic_publish("", queue, "deep", TooDeep())
else:
    typed = {
        "decimal": Decimal("19.99"),
        "long": 2**40,
        "when": datetime(2030, 1, 1),
        "bytes": b"\xff\x00",
        "nested": {"list": [1, "two", None, False]},
        "surehop-ordering-key": 42,
    }
    odd = {"x-retry-count": "many", "x-death": "garbage", "x-delivery-count": -1}
    channel.confirm_delivery()
    for body, properties in [
        ("bare", {}),
        ("bare", {}),
        ("typed", {"headers": typed, "app_id": "pika", "timestamp": 2**50, "priority": 200}),
        ("odd counts", {"headers": odd, "expiration": "600000"}),
        ("unsendable", {"correlation_id": "a\x00b"}),
    ]:
        channel.basic_publish("", queue, body, pika.BasicProperties(**properties), mandatory=True)
