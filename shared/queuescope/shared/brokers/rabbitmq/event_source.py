"""Events from RabbitMQ: one durable queue, shared by all replicas and acknowledged only once stored."""

import asyncio
import random
import time
from contextlib import suppress
from typing import Any, Generic

from aio_pika.abc import AbstractConnection
from aiormq.abc import AbstractChannel
from aiormq.exceptions import ChannelNotFoundEntity

from queuescope.shared.base.service import DRAIN_SECONDS
from queuescope.shared.brokers.ports.events import (
    BATCH_BYTES,
    BATCH_SECONDS,
    RECONNECT_SECONDS,
    SILENCE_SECONDS,
    Batch,
    EventSource,
    Intake,
)
from queuescope.shared.brokers.rabbitmq.event_deliveries import DeliveryTap
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.protocol.messages import UNREADABLE, decode_body

# The most that a quorum queue gives one consumer.
_PREFETCH = 2_000
_BUFFER_BYTES = 512 * 1024 * 1024
_UNUSED_SECONDS = 6 * 3600
_PROBE_SECONDS = 1
_TURN_SECONDS = (2, 6)
_TYPICAL_MESSAGE_BYTES = 500
_OVERFLOW = "The event queue on RabbitMQ was full, and dropped its oldest events."


class RabbitSource(EventSource, Generic[Batch]):
    def __init__(self, intake: Intake[Batch], link: RabbitLink, exchange: str) -> None:
        super().__init__()
        self._builder = intake.builder
        self._write = intake.write
        self._link = link
        self._tap = link.transport_factory = DeliveryTap(self._on_delivery)
        self._exchange = wire_name(exchange)
        self._queue = intake.buffer_name
        self._cap_bytes = _BUFFER_BYTES if intake.buffer_bytes is None else intake.buffer_bytes
        # Where our next span of covered time begins; None after a break.
        self._covered_until = intake.stored_until
        self._held = self._builder.empty()
        self._last_tag = self._held_messages = self._unfolded_bytes = self._doubtful_batches = 0
        self._messages_seen, self._bytes_seen = 1, _TYPICAL_MESSAGE_BYTES
        self._half_full = asyncio.Event()
        self._consumer: str | None = None
        self._next_turn_at = 0.0

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._consume()
                except Exception as error:
                    if not self.subscribed:
                        # The broker itself may be down, and then workers have nowhere to send events.
                        self._covered_until = None
                    self.lost_connection(error)
                    self.buffered_events = self.lag_seconds = None
                await asyncio.sleep(RECONNECT_SECONDS)
        finally:
            await self._link.close()
            self._tap.stop()

    async def _consume(self) -> None:
        async with self._link.attempt(2 * SILENCE_SECONDS) as connection:
            channel = await self._declare(connection)
            self._take()  # what an earlier channel delivered will be delivered again
            await self._probe(channel)
            await channel.basic_qos(prefetch_count=_PREFETCH)
            await self._take_turn(channel)
        self.subscribed = True
        self.trouble.clear()
        try:
            async with self._link.attempt(None):
                await self._keep_storing(channel)
        except asyncio.CancelledError:
            # Whatever this cannot store goes back to the queue.
            with suppress(Exception):
                await asyncio.wait_for(self._store(channel, *self._take()), DRAIN_SECONDS / 2)
            raise
        finally:
            self._link.discard(connection)

    async def _declare(self, connection: AbstractConnection) -> AbstractChannel:
        async def open_channel() -> AbstractChannel:
            return await (await connection.channel(publisher_confirms=False)).get_underlay_channel()

        channel = await open_channel()
        try:
            await channel.queue_declare(self._queue, passive=True)
        except ChannelNotFoundEntity:
            self._covered_until = None
            channel = await open_channel()
            arguments: dict[str, Any] = {
                # Events are transient, so a classic queue would lose them when the broker restarts.
                "x-queue-type": "quorum",
                "x-max-length-bytes": self._cap_bytes,
                "x-overflow": "drop-head",
                "x-expires": _UNUSED_SECONDS * 1000,
                # -1 is unlimited on RabbitMQ 4, but drops on the first requeue on 3.10.
                "x-delivery-limit": 1_000_000,
            }
            await channel.queue_declare(self._queue, durable=True, arguments=arguments)
        await channel.exchange_declare(self._exchange, exchange_type="topic", durable=True)
        await channel.queue_bind(self._queue, self._exchange, "#")
        self._covered_until = self._covered_until or time.time()
        return channel

    async def _take_turn(self, channel: AbstractChannel) -> None:
        """The newest consumer gets all that it has room for, and the other replicas the rest.

        Among equals RabbitMQ deals messages out one by one, and every replica would then write every run.
        """
        arguments: dict[str, Any] = {"x-priority": int(time.time())}
        self._consumer = (
            await channel.basic_consume(self._queue, _never_called, arguments=arguments)
        ).consumer_tag
        self._next_turn_at = time.monotonic() + random.uniform(*_TURN_SECONDS)

    def _on_delivery(self, tag: int, body: bytes, content_type: str | None, compression: object) -> None:
        try:
            self._builder.add(decode_body(body, content_type, compression))
        except UNREADABLE:
            self._builder.count_malformed()
        self._last_tag = tag
        self._held_messages += 1
        self._unfolded_bytes += len(body)
        if self._unfolded_bytes > BATCH_BYTES:
            self._cut_text()
        if self._held_messages == _PREFETCH // 2:
            self._half_full.set()

    def _cut_text(self) -> None:
        batch = self._builder.take()
        batch.merge(self._held)
        self._held = batch
        self._bytes_seen += self._unfolded_bytes
        self._unfolded_bytes = 0

    def _take(self) -> tuple[Batch, int]:
        self._cut_text()
        taken = self._held, self._last_tag
        self._messages_seen += self._held_messages
        self._held, self._last_tag, self._held_messages = self._builder.empty(), 0, 0
        self._half_full.clear()
        return taken

    async def _keep_storing(self, channel: AbstractChannel) -> None:
        probed_at = 0.0
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._half_full.wait(), BATCH_SECONDS)
            caught_up_at = None
            if (began := time.time()) - probed_at >= _PROBE_SECONDS:
                probed_at = began
                caught_up_at = None if await self._probe(channel) else began
            if turn_is_due := time.monotonic() >= self._next_turn_at:
                await asyncio.wait_for(channel.basic_cancel(self._consumer or ""), SILENCE_SECONDS)
            batch, last_tag = self._take()
            self._cover(batch, caught_up_at)
            await self._store(channel, batch, last_tag)
            if turn_is_due:
                await asyncio.wait_for(self._take_turn(channel), SILENCE_SECONDS)

    async def _store(self, channel: AbstractChannel, batch: Batch, last_tag: int) -> None:
        # While the database is away the messages stay with us: requeueing would spend their delivery limit.
        began = time.monotonic()
        await self._write(batch)
        if time.monotonic() - began > BATCH_SECONDS:
            await self._probe(channel)  # before an acknowledgement lets a queue that filled up drain again
        if last_tag:
            await asyncio.wait_for(channel.basic_ack(last_tag, multiple=True), SILENCE_SECONDS)

    async def _probe(self, channel: AbstractChannel) -> int:
        """How many messages wait. Also notices a silent connection, and a queue that was deleted."""
        declared = await asyncio.wait_for(channel.queue_declare(self._queue, passive=True), SILENCE_SECONDS)
        self.buffered_events = declared.message_count or 0
        # RabbitMQ does not say when it drops messages, so a queue near its cap counts as dropping.
        if self.buffered_events * self._bytes_seen / self._messages_seen > 0.8 * self._cap_bytes:
            self._doubtful_batches = 2  # the hole lies between the messages that we hold and the next
        return self.buffered_events

    def _cover(self, batch: Batch, caught_up_at: float | None) -> None:
        now = time.time()
        times = batch.event_times()
        # The median, so that one machine's wrong clock does not pass for lag or for progress.
        reached = caught_up_at or (min(sorted(times)[len(times) // 2], now) if times else None)
        if reached is None:
            return
        self.lag_seconds = round(now - reached, 3) if self.buffered_events else 0
        since = self._covered_until or reached
        if self._doubtful_batches:
            self._doubtful_batches -= 1
            self.note_gap(_OVERFLOW, reached)
        elif reached > since:
            batch.covers.append((since, reached))
        self._covered_until = max(since, reached)


async def _never_called(_message: object) -> None:
    """The tap takes the deliveries before the driver sees them."""
