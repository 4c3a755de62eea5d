"""A RabbitMQ message as bytes: its encoded properties and its body. The trash stores the msgpack of that pair.

The properties are in AMQP 0-9-1's own encoding, as in a content header: 16 bits of flags, then the values.
They are changed by cutting and splicing, so whatever is not meant to change stays the same to the byte.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgpack
import orjson
import pybase64
from amqp.exceptions import FrameSyntaxError
from amqp.serialization import decode_properties_basic

from queuescope.shared.protocol.entries import Identity, unreadable
from queuescope.shared.protocol.messages import UNREADABLE, label, read_task_header, task_fields
from queuescope.shared.protocol.rewriting import expired

RawMessage = tuple[bytes, bytes]

_MALFORMED = (*UNREADABLE, struct.error, FrameSyntaxError)
_SIZE = struct.Struct(">I")
_HAS_HEADERS, _HAS_USER = 0x2000, 0x0010
# The bytes that each property takes, from the highest flag. 0 is a short string, and None the headers.
_PROPERTY_BYTES = (0, 0, None, 1, 1, 0, 0, 0, 0, 8, 0, 0)
# The bytes that each type of header value takes. The other types start with their size.
_VALUE_BYTES = dict(zip(b"VtbBsUuIifDlLdT", (0, 1, 1, 1, 2, 2, 2, 4, 4, 4, 5, 8, 8, 8, 8), strict=True))
# A quorum queue adds the counts. With CC, RabbitMQ would hand out further copies of a message.
_DELIVERY_HEADERS = (b"x-delivery-count", b"x-acquired-count", b"CC")


def pack_record(message: RawMessage) -> bytes:
    return bytes(msgpack.packb(message))


def unpack_record(record: bytes) -> RawMessage:
    properties, body = msgpack.unpackb(record)
    return properties, body


def envelope_of(body: bytes, content_type: str | None, headers: Any, priority: int | None) -> dict[str, Any]:
    """In the form that kombu uses on Redis, so that one reader serves both."""
    # AMQP's own tag changes with each delivery. This one tells apart messages that share a task id.
    given = headers or {}
    tag = f"{zlib.crc32(body)} {priority or 0} {given.get('retries')} {given.get('eta')}"
    return {
        "body": pybase64.b64encode_as_string(body),
        "content-type": content_type,
        "headers": headers,
        "properties": {"body_encoding": "base64", "priority": priority, "delivery_tag": tag},
    }


def as_envelope(message: RawMessage) -> dict[str, Any]:
    found = {}
    with suppress(*_MALFORMED):
        found = decode_properties_basic(message[0], 0)[0]
    return envelope_of(
        message[1], found.get("content_type"), found.get("application_headers"), found.get("priority")
    )


def identify(message: RawMessage) -> Identity:
    properties = message[0]
    # Finding two headers costs a tenth of decoding them all.
    if b"\x04langS" in properties:
        task_id, task_name = _only_text(properties, b"\x02idS"), _only_text(properties, b"\x04taskS")
        if task_id and task_name:
            return task_id, task_name
    return identify_envelope(as_envelope(message), message[1])


def identify_envelope(envelope: dict[str, Any], body: bytes) -> Identity:
    header = read_task_header(envelope)
    return (header.task_id, header.task_name) if header else unreadable(body)


def read_expiry(message: RawMessage) -> object:
    """The task's `expires`, in either protocol."""
    if b"\x07expiresV" in message[0] and b"\x07expiresS" not in message[0]:
        return None
    with suppress(*_MALFORMED):
        return task_fields(as_envelope(message)).get("expires")
    return None


def with_expiry(message: RawMessage, expiry: str) -> RawMessage | None:
    """None if it is no task that can be rewritten."""
    properties, body = message
    with suppress(*_MALFORMED):
        headers = dict(_headers(properties))
        if b"task" in headers:
            headers[b"expires"] = b"\x07expiresS" + _SIZE.pack(len(expiry)) + expiry.encode()
            return _with_headers(properties, b"".join(headers.values())), body
        envelope = as_envelope(message)
        envelope["headers"] = {"compression": (envelope["headers"] or {}).get("compression")}
        if rewritten := expired(orjson.dumps(envelope), expiry):
            return properties, pybase64.b64decode(orjson.loads(rewritten)["body"])
    return None


def without_delivery_headers(properties: bytes) -> bytes:
    if b"-count" not in properties and b"\x02CC" not in properties:
        return properties
    with suppress(*_MALFORMED):
        kept = (entry for name, entry in _headers(properties) if name not in _DELIVERY_HEADERS)
        return _with_headers(properties, b"".join(kept))
    return properties


def sendable_by(user: str, properties: bytes) -> bytes:
    """RabbitMQ refuses a message whose `user_id` is not its sender's, so another user's is left out."""
    if not properties[1] & _HAS_USER:
        return properties
    start, end = _span(properties, _HAS_USER)
    if properties[start + 1 : end] == user.encode():
        return properties
    return bytes((properties[0], properties[1] & ~_HAS_USER)) + properties[2:start] + properties[end:]


def _only_text(properties: bytes, start: bytes) -> str | None:
    """None unless it occurs exactly once, for a nested table or a value could imitate it."""
    at = properties.find(start)
    if at < 0 or at != properties.rfind(start):
        return None
    at += len(start) + _SIZE.size
    text = properties[at : at + int.from_bytes(properties[at - _SIZE.size : at])]
    return label(text.decode()) if text.isascii() else None


def _span(properties: bytes, flag: int) -> tuple[int, int]:
    """Where a property lies. Empty if it is absent."""
    flags, start = int.from_bytes(properties[:2]), 2
    for place, size in enumerate(_PROPERTY_BYTES):
        end = start
        if flags & 0x8000 >> place:
            is_table = size is None
            end += 4 + _SIZE.unpack_from(properties, start)[0] if is_table else size or 1 + properties[start]
        if flag == 0x8000 >> place:
            break
        start = end
    return start, end


def _headers(properties: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each name, with its whole encoded entry."""
    start, table_end = _span(properties, _HAS_HEADERS)
    start += _SIZE.size
    while start < table_end:
        kind = start + 1 + properties[start]
        size = _VALUE_BYTES.get(properties[kind])
        end = kind + 1 + (4 + _SIZE.unpack_from(properties, kind + 1)[0] if size is None else size)
        yield properties[start + 1 : kind], properties[start:end]
        start = end


def _with_headers(properties: bytes, table: bytes) -> bytes:
    start, end = _span(properties, _HAS_HEADERS)
    return (
        properties[:start] + _SIZE.pack(len(table)) + table + properties[end:] if end > start else properties
    )
