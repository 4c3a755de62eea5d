"""Events from RabbitMQ: one capped queue, shared by all replicas and acknowledged only once stored."""

import asyncio
import random
import time
from contextlib import suppress
from typing import Any, Generic

from aiormq.abc import AbstractChannel

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.service import DRAIN_SECONDS
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.ports.events import (
    BATCH_BYTES,
    BATCH_SECONDS,
    RECONNECT_SECONDS,
    SILENCE_SECONDS,
    Batch,
    EventSource,
    Intake,
)
from queuescope.shared.brokers.rabbitmq.channels import open_channel
from queuescope.shared.brokers.rabbitmq.event_deliveries import DeliveryTap
from queuescope.shared.brokers.rabbitmq.event_queues import OVERFLOW, EventQueues
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.protocol.messages import UNREADABLE, decode_body

# CloudAMQP's shared plans close a connection that holds more.
_PREFETCH = 1_000
_BUFFER_BYTES = 512 * 1024 * 1024
_PROBE_SECONDS = 1
_TURN_SECONDS = (2, 6)
# A replica has no consumer while it stores the last batch of its turn, so one look proves little.
_IDLE_LOOKS = 3


class RabbitSource(EventSource, Generic[Batch]):
    def __init__(self, intake: Intake[Batch], address: BrokerAddress, exchange: str) -> None:
        super().__init__()
        self._intake = intake
        self._builder = intake.builder
        self._link = RabbitLink(address, "ingest")
        self._witness_link = RabbitLink(address, "ingest witness", publishes=True)
        self._tap = self._link.transport_factory = DeliveryTap(self._on_delivery)
        self._queues = EventQueues(intake.buffer_name, exchange)
        self._cap_bytes = _BUFFER_BYTES if intake.buffer_bytes is None else intake.buffer_bytes
        # Settled once, so that replicas with different settings do not undo each other's work for ever.
        self._cap_is_settled = False
        self._queue = self._queues.main
        # Where our next span of covered time begins.
        self._covered_until = 0.0
        self._broker_was_away = False
        self._held = self._builder.empty()
        self._last_tag = self._held_messages = self._unfolded_bytes = self._bytes_seen = self._idle_looks = 0
        self._full = asyncio.Event()
        self._consumer: str | None = None
        self._next_turn_at = 0.0
        self._placing_witness: asyncio.Task[None] | None = None

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._consume()
                    await self._link.close()
                except Exception as error:
                    # The broker itself may be down, and then workers have nowhere to send events.
                    self._broker_was_away = not self.subscribed
                    self.lost_connection(error)
                    self.buffered_events = self.lag_seconds = None
                    await asyncio.sleep(RECONNECT_SECONDS)
        finally:
            if self._placing_witness:
                self._placing_witness.cancel()
            await asyncio.gather(self._link.close(), self._witness_link.close())
            self._tap.stop()

    async def _consume(self) -> None:
        """Returns when the queues have to be set up afresh."""
        async with self._link.attempt(2 * SILENCE_SECONDS) as connection:
            channel = await open_channel(connection)
            loss = await self._queues.set_up(connection, channel, self._cap_bytes)
            self._cap_is_settled = self._cap_is_settled or await self._queues.has_cap(
                connection, self._cap_bytes
            )
            await channel.basic_qos(prefetch_count=_PREFETCH)
        # What an earlier connection delivered is still stored, since a restart may have taken the rest.
        self._last_tag = self._held_messages = 0
        try:
            await self._resume_coverage(loss)
            async with self._link.attempt(None):
                await self._keep_storing(channel)
        except asyncio.CancelledError:
            # Whatever this cannot store goes back to the queue.
            with suppress(Exception):
                await asyncio.wait_for(self._store(channel, *self._take()), DRAIN_SECONDS / 2)
            raise
        finally:
            self._link.discard(connection)

    async def _resume_coverage(self, loss: str | None) -> None:
        # Read after the signs of a loss: whoever clears those has stored past the hole first.
        stored_until = await self._intake.stored_until()
        if loss:
            self._skip(loss)
        elif stored_until is None or self._broker_was_away:
            self._covered_until = time.time()
        else:
            self._covered_until = max(self._covered_until, stored_until)
        if stored_until is None or (self._queues.is_first_use and not loss):
            await asyncio.wait([self._place_witness()], timeout=1)

    def _skip(self, reason: str) -> None:
        """Only the present is sure to lie after every lost event, whatever the senders' clocks say."""
        self._covered_until = time.time()
        self.note_gap(reason, self._covered_until)

    async def _take_turn(self, channel: AbstractChannel) -> None:
        """The newest consumer gets all that it has room for, and the other replicas the rest.

        Among equals RabbitMQ deals messages out one by one, and every replica would then write every run.
        """
        arguments: dict[str, Any] = {"x-priority": int(time.time())}
        async with asyncio.timeout(SILENCE_SECONDS):
            consuming = await channel.basic_consume(self._queue, _never_called, arguments=arguments)
        self._consumer = consuming.consumer_tag
        self._next_turn_at = time.monotonic() + random.uniform(*_TURN_SECONDS)

    async def _end_turn(self, channel: AbstractChannel) -> None:
        await asyncio.wait_for(channel.basic_cancel(self._consumer or ""), SILENCE_SECONDS)
        await self._store(channel, *self._take())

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
        if self._held_messages == _PREFETCH:
            self._full.set()

    def _cut_text(self) -> None:
        batch = self._builder.take()
        batch.merge(self._held)
        self._held = batch
        self._bytes_seen += self._unfolded_bytes
        self._unfolded_bytes = 0

    def _take(self) -> tuple[Batch, int]:
        self._cut_text()
        taken = self._held, self._last_tag
        self._held, self._last_tag, self._held_messages = self._builder.empty(), 0, 0
        self._full.clear()
        return taken

    async def _keep_storing(self, channel: AbstractChannel) -> None:
        # The retired queues hold the oldest events.
        undrained = [*self._queues.retired, self._queues.main]
        self._queue = undrained.pop(0)
        await self._take_turn(channel)
        self.subscribed, self._broker_was_away = True, False
        self.trouble.clear()
        probed_at = 0.0
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._full.wait(), BATCH_SECONDS)
            if (began := time.time()) - probed_at < _PROBE_SECONDS:
                await self._store(channel, *self._take())
                continue
            probed_at = began
            waiting = await self._probe(channel)
            batch, last_tag = self._take()
            self._cover(batch, None if waiting or undrained else began)
            await self._store(channel, batch, last_tag)
            async with asyncio.timeout(SILENCE_SECONDS):
                await self._renew_signs(channel, may_reset=bool(batch.covers), caught_up=not waiting)
            if undrained and not waiting:
                await self._end_turn(channel)
                self._queue = undrained.pop(0)
                await self._take_turn(channel)
            elif not waiting and await self._tidy_queues(channel):
                return
            elif time.monotonic() >= self._next_turn_at:
                await self._end_turn(channel)
                await self._take_turn(channel)

    async def _store(self, channel: AbstractChannel, batch: Batch, last_tag: int) -> None:
        await self._intake.write(batch)
        if last_tag:
            await asyncio.wait_for(channel.basic_ack(last_tag, multiple=True), SILENCE_SECONDS)

    async def _probe(self, channel: AbstractChannel) -> int:
        """How many messages wait. Also notices a drop, a silent connection, and a queue that was deleted."""
        async with asyncio.timeout(SILENCE_SECONDS):
            self.buffered_events = (await channel.queue_declare(self._queue, passive=True)).message_count or 0
            if await self._queues.has_dropped(channel):
                self._skip(OVERFLOW)
        return self.buffered_events

    def _cover(self, batch: Batch, caught_up_at: float | None) -> None:
        now = time.time()
        times = batch.event_times()
        # The median, so that one machine's wrong clock does not pass for lag or for progress.
        reached = caught_up_at or (min(sorted(times)[len(times) // 2], now) if times else None)
        if reached is not None:
            self.lag_seconds = round(now - reached, 3) if self.buffered_events else 0
        if self._queue == self._queues.quorum:
            # That queue marks no drops. It can have had one only if it was full, which draining it shows.
            if not self.buffered_events and self._bytes_seen > 0.8 * self._cap_bytes:
                self._skip("The event queue of the earlier version was full or nearly so.")
        elif reached is not None and reached > self._covered_until:
            batch.covers.append((self._covered_until, reached))
            self._covered_until = reached

    async def _renew_signs(self, channel: AbstractChannel, *, may_reset: bool, caught_up: bool) -> None:
        """The signs of a loss stay until the database has the gap, so that a crash cannot hide it."""
        dropped, witnessed = await self._queues.read_signs(channel)
        if may_reset and dropped and caught_up:
            await self._queues.clear_drop(channel)
        if may_reset and not witnessed:
            self._place_witness()

    def _place_witness(self) -> asyncio.Task[None]:
        async def place() -> None:
            with suppress(BrokerUnavailable):
                await self._queues.place_witness(self._witness_link)
            await self._witness_link.close()

        if not self._placing_witness or self._placing_witness.done():
            self._placing_witness = asyncio.create_task(place())
        return self._placing_witness

    async def _tidy_queues(self, channel: AbstractChannel) -> bool:
        """Deletes drained queues, then gives the main one our cap. True if there is one to drain now."""
        queues = self._queues
        if queues.retired:
            async with asyncio.timeout(SILENCE_SECONDS):
                found = await channel.queue_declare(queues.retired[0], passive=True)
                self._idle_looks = 0 if found.message_count or found.consumer_count else self._idle_looks + 1
                if self._idle_looks == _IDLE_LOOKS:
                    self._idle_looks = 0
                    await channel.queue_delete(queues.retired.pop(0))
            # Another replica gave back what it held.
            return bool(found.message_count)
        if self._cap_is_settled:
            return False
        await asyncio.wait_for(queues.divert_to_spare(channel, self._cap_bytes), SILENCE_SECONDS)
        is_drained = not await self._probe(channel)
        await self._end_turn(channel)
        if is_drained:
            await asyncio.wait_for(queues.replace_main(channel, self._cap_bytes), SILENCE_SECONDS)
            self._cap_is_settled = True
        return True


async def _never_called(_message: object) -> None:
    """The tap takes the deliveries before the driver sees them."""
