"""One AMQP channel whose messages stay the bytes that RabbitMQ sent.

The driver would decode and encode every header, which changes some values and is several times too slow
for a deep queue. It still opens the connection, and keeps it alive.
"""

import asyncio
import struct
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import pamqp.frame
from pamqp.base import Frame
from pamqp.commands import Basic, Channel, Queue

from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.records import RawMessage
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

NOT_FOUND, LOCKED = 404, 405

_CHANNEL = 1
_HEADER_START = struct.Struct(">BHIHHQ")  # a frame's start, then class, weight and the body's size
_END = b"\xce"
_A_HEARTBEAT = FRAME_START.pack(HEARTBEAT, 0, 0) + _END
_RETURN, _DELIVER, _GET_OK, _GET_EMPTY = (struct.pack(">HH", 60, method) for method in (50, 60, 71, 72))
_DECLARE_OK = struct.pack(">HH", 50, 11)
# Every server takes frames of 4,096 bytes.
_BODY_PIECE_BYTES = 4088


class WireRefusal(Exception):
    """RabbitMQ closed the channel. The next call opens it again."""

    def __init__(self, code: int | None, text: str | None) -> None:
        super().__init__(text)
        self.code = code


class Delivery(NamedTuple):
    tag: int
    is_redelivered: bool
    message: RawMessage


class Wire(SocketTap):
    def __init__(self) -> None:
        super().__init__()
        self.deliveries: list[Delivery] = []
        # Gets that found the queue empty, and published messages that reached no queue.
        self.empty_gets = self.returned = 0
        self.is_open = False
        self._replies: deque[Frame] = deque()
        self._failure: Exception | None = None
        self._news = asyncio.Event()
        # The message that is arriving. A returned one has the tag 0.
        self._tag = self._bytes_left = 0
        self._is_redelivered = False
        self._properties = b""
        self._pieces: list[bytes] = []

    async def call(self, method: Frame) -> Any:
        if not self.is_open:
            self.is_open = True
            await self.call(Channel.Open())
        self.send(method)
        while not self._replies:
            await self.wait()
        return self._replies.popleft()

    def send(self, method: Frame, times: int = 1) -> None:
        self._write(pamqp.frame.marshal(method, _CHANNEL) * times)

    def publish(self, queue: str, messages: Sequence[RawMessage]) -> None:
        """If the queue is missing, `returned` goes up.

        Only the first and the last message ask to be returned, since that costs a classic queue a sixth more.
        A queue that is there for both, and yet not in between, was deleted with its messages anyway.
        """
        # The routing key is a name too, and the default exchange hands the message to that queue.
        plain, returnable = (
            pamqp.frame.marshal(Basic.Publish(routing_key=wire_name(queue), mandatory=each), _CHANNEL)
            for each in (False, True)
        )
        frames: list[bytes] = []
        for at, (properties, body) in enumerate(messages):
            method = plain if 0 < at < len(messages) - 1 else returnable
            header = _HEADER_START.pack(HEADER, _CHANNEL, 12 + len(properties), 60, 0, len(body))
            frames += (method, header, properties, _END)
            for start in range(0, len(body), _BODY_PIECE_BYTES):
                piece = body[start : start + _BODY_PIECE_BYTES]
                frames += (FRAME_START.pack(BODY, _CHANNEL, len(piece)), piece, _END)
        self._write(b"".join(frames))

    async def wait(self) -> None:
        """For the next frames. An alarm can hold them up for long, and the driver notices a dead broker."""
        if not self._failure:
            self._news.clear()
            await self._news.wait()
        if failure := self._failure:
            if isinstance(failure, WireRefusal):
                self._failure, self.is_open = None, False
                self.deliveries.clear()
            raise failure

    def _write(self, frames: bytes) -> None:
        assert self._writer
        self._writer.write(frames)

    async def _read(self, socket: asyncio.StreamReader, driver: asyncio.StreamReader) -> None:
        unread, self._failure = b"", None
        try:
            while data := await socket.read(READ_BYTES):
                unread = self._split(unread + data, driver)
                if self.is_open:
                    # RabbitMQ sends none while it is busy sending, and the driver would give it up for dead.
                    driver.feed_data(_A_HEARTBEAT)
                self._news.set()
        finally:
            self._failure = ConnectionError("the connection was lost")
            self._news.set()

    def _split(self, data: bytes, driver: asyncio.StreamReader) -> bytes:
        """Returns the unfinished frame at the end."""
        start, size = 0, len(data)
        while start + FRAME_START.size <= size:
            kind, channel, length = FRAME_START.unpack_from(data, start)
            payload = start + FRAME_START.size
            end = payload + length
            if kind > HEARTBEAT:
                raise ConnectionError("the server does not speak AMQP 0-9-1")
            if end >= size:
                break
            if channel != _CHANNEL:
                driver.feed_data(data[start : end + 1])
            elif kind == METHOD:
                self._on_method(data[start : end + 1])
            else:
                if kind == HEADER:
                    (self._bytes_left,) = LONG.unpack_from(data, payload + 4)
                    self._properties, self._pieces = data[payload + 12 : end], []
                else:
                    self._bytes_left -= length
                    self._pieces.append(data[payload:end])
                if self._tag and not self._bytes_left:
                    message = (self._properties, b"".join(self._pieces))
                    self.deliveries.append(Delivery(self._tag, self._is_redelivered, message))
            start = end + 1
        return data[start:]

    def _on_method(self, frame: bytes) -> None:
        name = frame[7:11]
        if name in (_GET_OK, _DELIVER):
            # A consumer's name, which starts with its length, comes before the tag.
            at = 11 if name == _GET_OK else 12 + frame[11]
            (self._tag,) = LONG.unpack_from(frame, at)
            self._is_redelivered = bool(frame[at + 8])
        elif name == _GET_EMPTY:
            self.empty_gets += 1
        elif name == _RETURN:
            self._tag = 0
            self.returned += 1
        else:
            self._on_reply(frame)

    def _on_reply(self, frame: bytes) -> None:
        if frame[7:11] == _DECLARE_OK:
            # The library refuses to read a Queue.DeclareOk whose name has unusual characters.
            counts = struct.unpack_from(">II", frame, 12 + frame[11])
            self._replies.append(Queue.DeclareOk("", *counts))
            return
        method = pamqp.frame.unmarshal(frame)[2]
        if isinstance(method, Channel.Close):
            self.send(Channel.CloseOk())
            self._failure = WireRefusal(method.reply_code, method.reply_text)
        elif isinstance(method, Frame) and not isinstance(method, Basic.Cancel):
            self._replies.append(method)


@asynccontextmanager
async def open_wire(address: BrokerAddress, seconds: float | None = None) -> AsyncIterator[Wire]:
    """On a connection of its own, since an alarm blocks one that publishes."""
    link, wire = RabbitLink(address, "operation"), Wire()
    link.transport_factory = wire
    try:
        async with link.attempt(seconds):
            yield wire
    finally:
        await link.close()
        wire.stop()
