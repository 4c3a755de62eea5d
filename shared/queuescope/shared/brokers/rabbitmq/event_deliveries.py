"""Takes deliveries off the socket before the driver sees them.

The driver spends three times as much CPU on a delivery's frames as ingest does on everything else. It still
gets every other frame, so connecting, declaring, acknowledging and heartbeats remain its work.
"""

import asyncio
import struct
from collections.abc import Callable
from functools import lru_cache

from pamqp.header import ContentHeader

from queuescope.shared.brokers.rabbitmq.tap import (
    BODY,
    FRAME_START,
    HEADER,
    HEARTBEAT,
    LONG,
    METHOD,
    READ_BYTES,
    SocketTap,
)
from queuescope.shared.protocol.messages import UNREADABLE

# (delivery tag, body, content type, compression)
OnDelivery = Callable[[int, bytes, str | None, object], None]

_BASIC_DELIVER = struct.pack(">HH", 60, 60)


class DeliveryTap(SocketTap):
    """For a connection that has one consumer and never publishes."""

    def __init__(self, on_delivery: OnDelivery) -> None:
        super().__init__()
        self._on_delivery = on_delivery

    async def _read(self, socket: asyncio.StreamReader, driver: asyncio.StreamReader) -> None:
        splitter = FrameSplitter(self._on_delivery, driver.feed_data)
        while data := await socket.read(READ_BYTES):
            splitter.feed(data)


class FrameSplitter:
    def __init__(self, on_delivery: OnDelivery, on_other_frame: Callable[[bytes], None]) -> None:
        self._on_delivery = on_delivery
        self._on_other_frame = on_other_frame
        self._unread = b""
        self._tag = self._bytes_left = 0
        self._format: tuple[str | None, object] = (None, None)
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> None:
        data = self._unread + data
        start, size = 0, len(data)
        while start + FRAME_START.size <= size:
            kind, _, length = FRAME_START.unpack_from(data, start)
            payload = start + FRAME_START.size
            end = payload + length
            if kind > HEARTBEAT:
                raise ConnectionError("the server does not speak AMQP 0-9-1")
            if end >= size:
                break
            if kind == BODY:
                self._pieces.append(data[payload:end])
                self._bytes_left -= length
            elif kind == HEADER:
                (self._bytes_left,) = LONG.unpack_from(data, payload + 4)
                self._format = _body_format(data[payload + 12 : end])
            elif kind == METHOD and data.startswith(_BASIC_DELIVER, payload):
                # The tag follows the consumer's name, which starts with its length.
                (self._tag,) = LONG.unpack_from(data, payload + 5 + data[payload + 4])
            else:
                self._on_other_frame(data[start : end + 1])
            if HEADER <= kind <= BODY and not self._bytes_left:
                self._on_delivery(self._tag, b"".join(self._pieces), *self._format)
                self._pieces.clear()
            start = end + 1
        self._unread = data[start:]


@lru_cache(maxsize=1024)
def _body_format(properties: bytes) -> tuple[str | None, object]:
    """All of a worker's events have the same properties, so they are parsed once."""
    header = ContentHeader()
    try:
        header.unmarshal(bytes(12) + properties)
    except (*UNREADABLE, struct.error):
        return None, None
    return header.properties.content_type, (header.properties.headers or {}).get("compression")
