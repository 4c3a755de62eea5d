"""What waits to be sent. It is bounded, and adding to it never waits for the broker."""

from __future__ import annotations

import base64
import json
import threading
import time
from collections import deque
from typing import Any

from kombu.utils.json import dumps

from queuescope_worker.arrivals import queue_of

MESSAGE_LIMIT_BYTES = 1024 * 1024

_LANE_BYTES = 32 * 1024 * 1024
_BATCH_BYTES = 256 * 1024
# About what an entry takes in memory besides a message's body.
_ENTRY_BYTES = 2048
_PROPERTIES = ("correlation_id", "reply_to", "priority", "delivery_mode")
# They describe one delivery. kombu has already decompressed the body.
_DELIVERY_HEADERS = ("compression", "redelivered", "x-delivery-count", "x-acquired-count")


class Lane:
    """Filled from any thread, and emptied by the courier."""

    def __init__(self, purpose: str) -> None:
        self.purpose = purpose
        self.dropped = 0
        self._entries: deque[tuple[dict[str, Any], Any, int]] = deque()
        self._size = 0
        self._lock = threading.Lock()
        self._batch: str | None = None

    def add(self, event: dict[str, Any], message: Any = None) -> None:
        size = _ENTRY_BYTES + (len(message.body) if message else 0)
        with self._lock:
            if self._size + size > _LANE_BYTES:
                self.dropped += 1
                return
            self._size += size
            self._entries.append((event, message, size))

    def next_batch(self) -> str | None:
        """A JSON list of events. It is the same one until `sent` is called."""
        parts: list[str] = []
        length = 0
        while self._batch is None and self._entries and length < _BATCH_BYTES:
            with self._lock:
                event, message, size = self._entries.popleft()
                self._size -= size
            try:
                parts.append(json.dumps(event | {"message": _envelope(message)} if message else event))
                length += len(parts[-1])
            except (TypeError, ValueError, LookupError):
                self.dropped += 1
        if parts:
            self._batch = f"[{','.join(parts)}]"
        return self._batch

    def sent(self) -> None:
        self._batch = None


class Outbox:
    def __init__(self, hostname: str) -> None:
        self._hostname = hostname
        self._notes, self._messages = self.lanes = Lane("notes"), Lane("messages")

    @property
    def dropped(self) -> int:
        return sum(lane.dropped for lane in self.lanes)

    def add_note(self, kind: str, task_id: str, retries: int, **fields: Any) -> None:
        self._notes.add(self._event(kind, task_id, retries) | fields)

    def add_message(self, reason: str, task_id: str, retries: int, message: Any) -> None:
        size = len(message.body)
        fields = {"reason": reason, "queue": queue_of(message), "size": size, "message": None}
        event = self._event("message", task_id, retries) | fields
        self._messages.add(event, message if size <= MESSAGE_LIMIT_BYTES else None)

    def _event(self, kind: str, task_id: str, retries: int) -> dict[str, Any]:
        return {
            "type": f"queuescope-{kind}",
            "uuid": task_id,
            "retries": retries,
            "hostname": self._hostname,
            "timestamp": time.time(),
        }


def retries_of(request: Any) -> int:
    return request.request_dict.get("retries") or 0


def body_of(message: Any) -> bytes:
    """py-amqp has decoded a body that is text."""
    body = message.body
    return body.encode(message.content_encoding or "utf-8") if isinstance(body, str) else bytes(body)


def headers_of(message: Any) -> dict[str, Any]:
    return {name: value for name, value in message.headers.items() if name not in _DELIVERY_HEADERS}


def _envelope(message: Any) -> dict[str, Any]:
    """As kombu stores a message on Redis."""
    properties = {name: message.properties[name] for name in _PROPERTIES if name in message.properties}
    route = {name: message.delivery_info.get(name) for name in ("exchange", "routing_key")}
    return {
        "body": base64.b64encode(body_of(message)).decode(),
        "content-type": message.content_type,
        "content-encoding": message.content_encoding,
        "headers": json.loads(dumps(headers_of(message))),
        "properties": properties | {"body_encoding": "base64", "delivery_info": route},
    }
