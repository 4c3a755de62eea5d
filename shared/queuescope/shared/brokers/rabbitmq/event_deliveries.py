"""Takes deliveries off the socket before the driver sees them.

The driver spends three times as much CPU on a delivery's frames as ingest does on everything else. It still
gets every other frame, so connecting, declaring, acknowledging and heartbeats remain its work.
"""

import asyncio
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from pamqp.header import ContentHeader
from yarl import URL

from queuescope.shared.protocol.messages import UNREADABLE

# (delivery tag, body, content type, compression)
OnDelivery = Callable[[int, bytes, str | None, object], None]

_FRAME_START = struct.Struct(">BHI")  # type, channel, size; a payload and one closing byte follow
_LONG = struct.Struct(">Q")
_METHOD, _HEADER, _BODY, _HEARTBEAT = 1, 2, 3, 8
_BASIC_DELIVER = struct.pack(">HH", 60, 60)
_READ_BYTES = 256 * 1024


class DeliveryTap(TransportFactory):
    """For a connection that has one consumer and never publishes."""

    def __init__(self, on_delivery: OnDelivery) -> None:
        self._on_delivery = on_delivery
        self._pump: asyncio.Task[None] | None = None

    async def create(self, url: URL, **kwargs: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        # A delivery tag means nothing on the next connection, so the last one must deliver no more.
        self.stop()
        plain = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        socket, writer = await plain.create(url, **kwargs)
        driver = asyncio.StreamReader()
        self._pump = asyncio.create_task(self._run(socket, driver))
        return driver, writer

    def stop(self) -> None:
        if self._pump:
            self._pump.cancel()

    async def _run(self, socket: asyncio.StreamReader, driver: asyncio.StreamReader) -> None:
        splitter = FrameSplitter(self._on_delivery, driver.feed_data)
        try:
            while data := await socket.read(_READ_BYTES):
                splitter.feed(data)
        except Exception as error:
            driver.set_exception(error)
        finally:
            driver.feed_eof()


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
        while start + _FRAME_START.size <= size:
            kind, _, length = _FRAME_START.unpack_from(data, start)
            payload = start + _FRAME_START.size
            end = payload + length
            if kind > _HEARTBEAT:
                raise ConnectionError("the server does not speak AMQP 0-9-1")
            if end >= size:
                break
            if kind == _BODY:
                self._pieces.append(data[payload:end])
                self._bytes_left -= length
            elif kind == _HEADER:
                (self._bytes_left,) = _LONG.unpack_from(data, payload + 4)
                self._format = _body_format(data[payload + 12 : end])
            elif kind == _METHOD and data.startswith(_BASIC_DELIVER, payload):
                # The tag follows the consumer's name, which starts with its length.
                (self._tag,) = _LONG.unpack_from(data, payload + 5 + data[payload + 4])
            else:
                self._on_other_frame(data[start : end + 1])
            if _HEADER <= kind <= _BODY and not self._bytes_left:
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
