"""Reads Celery's wire formats without running anything: only JSON and MessagePack are ever decoded."""

import hashlib
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgpack
import orjson
import pybase64

from queuescope.shared.base.masking import CUT_MARK, storable

LABEL_LIMIT = 255
LATEST_EPOCH_SECONDS = 253_370_000_000.0  # late in the year 9998, so that every time fits a datetime
_LARGEST_BODY_BYTES = 16 * 1024 * 1024

_BODY_START = b'{"body": "'
_AFTER_JSON_BODY = b'", "content-encoding": "utf-8", "content-type": "application/json"'

# What reading a stranger's data can raise.
UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, zlib.error)


def load_json(data: bytes | str) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        # Celery writes with the standard module, which allows NaN, huge integers and lone surrogates.
        return json.loads(data)


def decode_body(
    body: bytes,
    content_type: str | None,
    compression: object = None,
    limit: int = _LARGEST_BODY_BYTES,
    load: Callable[[bytes], Any] = load_json,
) -> Any:
    if compression:
        # Despite its name, kombu's application/x-gzip is zlib. Other methods fail here as unreadable.
        body = zlib.decompressobj().decompress(body, limit)
    if content_type == "application/json":
        return load(body)
    if content_type == "application/x-msgpack":
        return msgpack.unpackb(body)
    raise ValueError(f"Queuescope does not decode {content_type}")


def decode_envelope_body(
    envelope: dict[str, Any], limit: int = _LARGEST_BODY_BYTES, load: Callable[[bytes], Any] = load_json
) -> Any:
    """The payload of a message in the JSON envelope that kombu uses on Redis."""
    body = envelope["body"]
    encoded = envelope["properties"].get("body_encoding") == "base64"
    return decode_body(
        pybase64.b64decode(body) if encoded else body.encode(),
        envelope["content-type"],
        (envelope.get("headers") or {}).get("compression"),
        limit,
        load,
    )


def decode_envelope(raw: bytes) -> Any:
    """Most of an event's envelope says nothing, so the usual kind is opened without parsing it."""
    end = raw.find(b'"', len(_BODY_START))
    if raw.startswith(_BODY_START) and raw.startswith(_AFTER_JSON_BODY, end):
        try:
            return orjson.loads(pybase64.b64decode(raw[len(_BODY_START) : end]))
        except ValueError:
            pass  # compressed, or not plain JSON
    return decode_envelope_body(load_json(raw))


def label(value: object) -> str:
    """An id or a name as it is stored: short enough to index, and still distinct when cut."""
    text = storable(str(value))
    if len(text) <= LABEL_LIMIT:
        return text
    return f"{text[:200]}{CUT_MARK} {hashlib.sha256(text.encode()).hexdigest()[:16]}"


def epoch_seconds(iso_time: str | None) -> float | None:
    if not iso_time:
        return None
    moment = datetime.fromisoformat(iso_time)
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return min(max(seconds, 1.0), LATEST_EPOCH_SECONDS)


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


@dataclass(frozen=True, slots=True)
class TaskHeader:
    """What a message says about its task, without the arguments."""

    task_id: str
    task_name: str
    eta: float | None
    retries: int
    priority: int
    exchange: str
    routing_key: str


def task_fields(envelope: Any) -> Any:
    """Where the task's id, name and times stand: in the headers, or with protocol 1 in the body."""
    headers = envelope.get("headers") or {}
    return headers if "task" in headers else decode_envelope_body(envelope)


def read_task_header(envelope: Any) -> TaskHeader | None:
    """Reads either protocol from a Redis envelope. None when it is not a readable Celery task."""
    try:
        fields = task_fields(envelope)
        properties = envelope["properties"]
        delivery = properties.get("delivery_info") or {}
        return TaskHeader(
            task_id=label(fields["id"]),
            task_name=label(fields["task"]),
            eta=epoch_seconds(fields.get("eta")),
            retries=int(fields.get("retries") or 0),
            priority=min(max(int(properties.get("priority") or 0), 0), 9),
            exchange=label(delivery.get("exchange") or ""),
            routing_key=label(delivery.get("routing_key") or ""),
        )
    except UNREADABLE:
        return None


def parse_task_header(raw: bytes) -> TaskHeader | None:
    try:
        return read_task_header(load_json(raw))
    except UNREADABLE:
        return None
