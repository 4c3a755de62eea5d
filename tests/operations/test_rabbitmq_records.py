"""Reading and changing a RabbitMQ message in its encoded form."""

from decimal import Decimal

from amqp import Message
from amqp.serialization import decode_properties_basic

from queuescope.shared.brokers.rabbitmq import records

TASK = {"lang": "py", "task": "shop.sync", "id": "one", "expires": None}
ODD = {"ratio": 0.1, "big": 2**40, "price": Decimal("1.25"), "list": [1, None], "yes": True}


def encoded(headers, **properties):
    return Message(application_headers=headers, content_type="a/b", **properties)._serialize_properties()


def test_an_expiry_changes_only_its_own_header():
    properties, body = records.with_expiry((encoded(ODD | TASK | {"z": 1}, priority=3), b"x"), "2000-01-01")
    assert (properties, body) == (encoded(ODD | TASK | {"expires": "2000-01-01", "z": 1}, priority=3), b"x")
    assert records.read_expiry((properties, body)) == "2000-01-01"


def test_what_is_no_task_cannot_be_cancelled():
    for properties in (bytes(2), encoded({"note": "hello"})):
        assert records.identify((properties, b"ping"))[1] is None
        assert records.with_expiry((properties, b"ping"), "2000-01-01") is None


def test_a_nested_header_cannot_pass_for_the_id_or_the_name():
    headers = {"stamps": {"id": "other", "task": "other"}} | TASK
    assert records.identify((encoded(headers), b"")) == ("one", "shop.sync")


def test_nothing_is_sent_back_that_rabbitmq_would_refuse_or_copy():
    rest = {"timestamp": 5, "reply_to": "me", "app_id": "shop"}
    taken = encoded(TASK | {"CC": ["other"], "x-delivery-count": 3}, user_id="them", **rest)
    kept = records.without_delivery_headers(taken)
    assert records.sendable_by("us", kept) == encoded(TASK, **rest)
    assert decode_properties_basic(records.sendable_by("them", kept), 0)[0]["user_id"] == "them"
