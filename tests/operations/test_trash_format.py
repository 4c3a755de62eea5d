"""The bytes in which the trash keeps a RabbitMQ message are a stored format."""

from datetime import UTC, datetime
from decimal import Decimal

import msgpack
import zstandard
from amqp import Message

from queuescope.shared.brokers.rabbitmq.records import pack_record, without_delivery_headers
from tests.support.backlog import operate, undo
from tests.support.queues import wait_for_queue

AT = datetime(2020, 1, 2, tzinfo=UTC)
BODY = b"[[], {}, {}]"
HEADERS = {
    "task": "tasks.succeed",
    "id": "old",
    "ratio": 0.1,
    "big": 2**40,
    "price": Decimal("1.25"),
    "at": AT,
    "nested": {"list": [1, "é", None, True, bytearray(b"\xff")]},
}
PROPERTIES = {
    "content_type": "application/json",
    "content_encoding": "utf-8",
    "delivery_mode": 2,
    "priority": 0,
    "correlation_id": "old",
    "reply_to": "caller",
    "expiration": "600000",
    "message_id": "m",
    "app_id": "shop",
}
# That message, as commit dcdb4e3 stored it.
RELEASED_RECORD = bytes.fromhex(
    "92c4c3ffe8106170706c69636174696f6e2f6a736f6e057574662d3800000081047461736b530000000d7461736b732e7375"
    "636365656402696453000000036f6c6405726174696f643fb999999999999a036269674c0000010000000000057072696365"
    "44020000007d02617454000000005e0d3280066e6573746564460000001f046c697374410000001549000000015300000002"
    "c3a95674015300000001ff0200036f6c640663616c6c657206363030303030016d000000005e0d328001740473686f70c40c"
    "5b5b5d2c207b7d2c207b7d5d"
)


def test_a_message_is_stored_in_the_released_format():
    headers = HEADERS | {"nested": {"list": [1, "é", None, True, b"\xff"]}, "x-delivery-count": 2}
    message = Message(**PROPERTIES, application_headers=headers, timestamp=int(AT.timestamp()), type="t")
    properties = without_delivery_headers(message._serialize_properties())
    assert pack_record((properties, BODY)) == RELEASED_RECORD


async def test_released_trash_is_put_back_exactly(stack, amqp_url, producer, database):
    api, app = await stack(amqp_url, services=["api"]), producer(amqp_url)
    app.send_task("tasks.succeed", task_id="old")
    await wait_for_queue(api, "celery", depth=1)
    purge = await operate(api, "/api/queues/celery/purge")
    released = zstandard.compress(msgpack.packb([RELEASED_RECORD]), 1)
    await database.execute("UPDATE operation_chunks SET messages = $1", released)

    await undo(api, purge)
    with app.connection_for_read() as connection:
        message = connection.default_channel.basic_get("celery", no_ack=True)
    assert message.body == BODY.decode()
    assert message.properties == PROPERTIES | {
        # py-amqp reads a time without its zone.
        "application_headers": HEADERS | {"at": AT.replace(tzinfo=None)},
        "timestamp": AT.timestamp(),
        "type": "t",
    }
