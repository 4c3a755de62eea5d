"""A RabbitMQ message as the trash stores it: a msgpack pair of its encoded properties and its body.

The properties are in AMQP 0-9-1's own encoding, as in a content header: 16 bits of flags, then the values.
"""

import calendar
from datetime import datetime
from typing import Any

import msgpack
from aiormq.abc import DeliveredMessage
from amqp.serialization import dumps
from pamqp.commands import Basic

# In the order of their flags, from the highest bit, each with py-amqp's letter for its type.
_PROPERTIES = {
    "content_type": "s",
    "content_encoding": "s",
    "headers": "F",
    "delivery_mode": "o",
    "priority": "o",
    "correlation_id": "s",
    "reply_to": "s",
    "expiration": "s",
    "message_id": "s",
    "timestamp": "L",
    "message_type": "s",
    "user_id": "s",
    "app_id": "s",
    "cluster_id": "s",
}


class EncodedProperties(Basic.Properties):
    """Sends properties as they were stored. pamqp would round floats in headers, and add a message id."""

    def __init__(self, encoded: bytes) -> None:
        super().__init__()
        self._encoded = encoded

    def marshal(self) -> bytes:
        return self._encoded


def pack_record(message: DeliveredMessage) -> bytes:
    return bytes(msgpack.packb([encode_properties(message.header.properties), message.body]))


def unpack_record(record: bytes) -> tuple[EncodedProperties, bytes]:
    properties, body = msgpack.unpackb(record)
    return EncodedProperties(properties), body


def encode_properties(properties: Basic.Properties) -> bytes:
    values: dict[str, Any] = dict(iter(properties))
    # A quorum queue adds its count of deliveries.
    values["headers"] = {
        name: _encodable(value)
        for name, value in (properties.headers or {}).items()
        if name != "x-delivery-count"
    }
    if isinstance(sent_at := values["timestamp"], datetime):
        values["timestamp"] = calendar.timegm(sent_at.utctimetuple())
    present = [name for name in _PROPERTIES if values[name] not in (None, "")]
    flags = sum(0x8000 >> place for place, name in enumerate(_PROPERTIES) if name in present)
    letters = "".join(_PROPERTIES[name] for name in present)
    return bytes(dumps("B" + letters, [flags, *(values[name] for name in present)]))


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return bytes(value) if isinstance(value, bytearray) else value
