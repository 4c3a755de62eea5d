"""Events from Redis.

Pub/sub keeps nothing and sends everything to every subscriber. So every replica listens, the holder of a
lease relays folded batches into a stream, and all replicas store them as one consumer group.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import Generic, NamedTuple

import structlog

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.service import DRAIN_SECONDS, Trouble, in_background, repeat
from queuescope.shared.brokers.ports.events import (
    BATCH_SECONDS,
    RECONNECT_SECONDS,
    Batch,
    EventSource,
    Intake,
)
from queuescope.shared.brokers.redis.event_stream import LEASE_SECONDS, Entry, EventStream
from queuescope.shared.brokers.redis.event_subscription import Segment, Subscription
from queuescope.shared.protocol.messages import UNREADABLE, decode_envelope

# A standby keeps this much, to replay what the lease's holder took to its grave.
_TAIL_SECONDS = 4 * LEASE_SECONDS
_OVERLAP_SECONDS = 4 * BATCH_SECONDS
_TAIL_BYTES = 64 * 1024 * 1024
# Packed batches that the stream refused.
_SPILL_BYTES = 32 * 1024 * 1024
_IDLE_BATCH_SECONDS = 2
# However quiet it is, the stream is written this often, which creates it and keeps it from expiring.
_KEEP_STREAM_SECONDS = 60
_MEASURE_EMPTY_SECONDS = 5

_log = structlog.get_logger()


class _Spilled(NamedTuple):
    at: float
    events: int
    packed: bytes


class RedisSource(EventSource, Generic[Batch]):
    def __init__(self, intake: Intake[Batch], subscription: Subscription, stream: EventStream) -> None:
        super().__init__()
        self._builder = intake.builder
        self._write = intake.write
        self.role = "standby"
        self._subscription = subscription
        self._stream = stream
        self._stream_trouble = Trouble("event_stream")
        self._tail: deque[Segment] = deque()
        self._tail_bytes = 0
        self._arrived = asyncio.Event()
        self._held = self._builder.empty()
        self._renew_at = self._stream_retry_at = self._idle_batch_at = self._subscribed_at = 0.0
        self._spill: deque[_Spilled] = deque()
        self._spill_bytes = 0
        self._stopping = False
        self._held_is_quiet = True
        self._is_stream_empty = False
        self._appends = 0
        self._keep_stream_at = self._measure_at = 0.0
        # The quiet batch that is on its way to the database, past the stream.
        self._bypassing: _Spilled | None = None

    async def run(self) -> None:
        upkeep = repeat("measure_stream", 1, self._measure), repeat("tidy_stream", 30, self._stream.tidy)
        working = self._relay(), self._store_stream(), self._store_spill()
        async with in_background(*upkeep), in_background(*working) as workers:
            try:
                await self._listen()
            finally:
                self._stopping = True
                self._arrived.set()
                await asyncio.wait(workers, timeout=DRAIN_SECONDS / 2)

    def is_ready(self) -> bool:
        """A standby can take over whole only once it has heard all that the relay has yet to send."""
        heard_seconds = time.monotonic() - self._subscribed_at
        return self.subscribed and (self.role != "standby" or heard_seconds >= _OVERLAP_SECONDS)

    async def _listen(self) -> None:
        while True:
            try:
                await self._subscription.listen(self._receive)
            except Exception as error:
                self.lost_connection(error)
            await asyncio.sleep(RECONNECT_SECONDS)

    def _receive(self, segment: Segment) -> None:
        if not self.subscribed:
            self.subscribed, self._subscribed_at = True, time.monotonic()
        if segment.until > segment.since:
            self.trouble.clear()
        self._tail.append(segment)
        self._tail_bytes += segment.size_bytes
        oldest = segment.until - _TAIL_SECONDS if self.role == "standby" else 0
        while len(self._tail) > 1 and (self._tail_bytes > _TAIL_BYTES or self._tail[0].until < oldest):
            dropped = self._take_segment()
            if self.role != "standby":
                self.note_gap("Events arrived faster than ingest could read them.", dropped.until)
        self._arrived.set()

    def _take_segment(self) -> Segment:
        segment = self._tail.popleft()
        self._tail_bytes -= segment.size_bytes
        return segment

    async def _relay(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            last_round = self._stopping
            await self._update_role()
            while self._tail and self.role != "standby":
                segment = self._take_segment()
                if segment.is_quiet and self._may_bypass_stream():
                    self._bypass_stream(self._fold(segment))
                else:
                    await self._hold(self._fold(segment))
                self._held_is_quiet = segment.is_quiet
                if segment.until == segment.since:
                    await self._flush()  # the connection has ended, so no next batch may come
                await self._update_role()
            if last_round or self.role == "standby":
                await self._flush()
            if last_round:
                with suppress(BrokerUnavailable):
                    await self._stream.hold_lease(0)
                self.role = "stopped"
                return

    async def _update_role(self) -> None:
        """Runs only when segments arrive, so a replica that has gone deaf lets its lease lapse."""
        if time.monotonic() < self._renew_at:
            return
        try:
            role = "relay" if await self._stream.hold_lease() else "standby"
            self._renew_at = time.monotonic() + LEASE_SECONDS / 4
        except BrokerUnavailable as error:
            # Without a lease nobody knows who relays, so everybody stores; that is merely wasteful.
            role = "direct"
            self._stream_failed(error)
            self._renew_at = self._stream_retry_at
        if role != self.role:
            _log.info("role_changed", role=role)
        self.role = role

    def _stream_failed(self, error: BrokerUnavailable) -> None:
        self._stream_trouble.report(error)
        self._stream_retry_at = time.monotonic() + 3

    def _fold(self, segment: Segment) -> Batch:
        builder = self._builder
        for raw in segment.messages:
            try:
                builder.add(decode_envelope(raw))
            except UNREADABLE:
                builder.count_malformed()
        batch = builder.take()
        batch.covers.append((segment.since, segment.until))
        return batch

    def _may_bypass_stream(self) -> bool:
        """Only while the database keeps up, so that nothing earlier is overtaken and nothing piles up here."""
        is_idle = self._held_is_quiet and self._is_stream_empty and not (self._bypassing or self._spill)
        return is_idle and time.monotonic() < self._keep_stream_at

    def _bypass_stream(self, batch: Batch) -> None:
        """Heartbeats alone are not worth the dozen commands that a batch costs Redis."""
        batch.merge(self._held)
        self._held = self._builder.empty()
        self._bypassing = _Spilled(time.time(), batch.events, batch.pack())
        self._spill.append(self._bypassing)
        self._spill_bytes += len(self._bypassing.packed)

    async def _hold(self, batch: Batch) -> None:
        """Each batch waits for the next, so that a quick task cut in two by them is still written only once."""
        earlier, self._held = self._held, batch
        earlier.take_own_runs_from(batch)
        if earlier.events or earlier.malformed or time.monotonic() >= self._idle_batch_at:
            await self._send(earlier)
        else:
            batch.merge(earlier)

    async def _flush(self) -> None:
        batch, self._held = self._held, self._builder.empty()
        if batch.covers:
            await self._send(batch)

    async def _send(self, batch: Batch) -> None:
        self._idle_batch_at = time.monotonic() + _IDLE_BATCH_SECONDS
        packed = batch.pack()
        if time.monotonic() >= self._stream_retry_at:
            try:
                if late := self._bypassing:
                    # Storing it twice does no harm, and so it outlives this process.
                    self._bypassing = None
                    await self._append(late.packed, late.events)
                if await self._append(packed, batch.events):
                    self._stream_trouble.clear()
                    return
            except BrokerUnavailable as error:
                self._stream_failed(error)
        self._spill.append(_Spilled(time.time(), batch.events, packed))
        self._spill_bytes += len(packed)
        while self._spill_bytes > _SPILL_BYTES:
            dropped_at, _, dropped = self._spill.popleft()
            self._spill_bytes -= len(dropped)
            self.note_gap("The event buffer overflowed while the database was away or too slow.", dropped_at)
        await asyncio.sleep(0)

    async def _append(self, packed: bytes, events: int) -> bool:
        self._keep_stream_at = time.monotonic() + _KEEP_STREAM_SECONDS
        try:
            return await self._stream.append(packed, events)
        finally:
            self._appends += 1
            self._is_stream_empty = False

    async def _store_spill(self) -> None:
        while self._spill or self.role != "stopped":
            if self._spill:
                spilled = self._spill.popleft()
                self._spill_bytes -= len(spilled.packed)
                await self._write(self._builder.unpack(spilled.packed, spilled.events))
                if spilled is self._bypassing:
                    self._bypassing = None
            else:
                await asyncio.sleep(BATCH_SECONDS)

    async def _store_stream(self) -> None:
        claim_at = 0.0
        while True:
            last_round = self.role == "stopped"
            entries = None
            try:
                claim = time.monotonic() >= claim_at and not self._is_stream_empty
                if entries := await self._stream.read(claim=claim):
                    self._is_stream_empty = False
                    await self._write(self._merged(entries))
                    await self._stream.remove(entries)
                if claim:
                    claim_at = time.monotonic() + 1
            except BrokerUnavailable as error:
                self._stream_trouble.report(error)
            if last_round and not entries:
                return
            if entries is None:
                await asyncio.sleep(BATCH_SECONDS)

    def _merged(self, entries: list[Entry]) -> Batch:
        batches = (self._builder.unpack(entry.packed, entry.events) for entry in entries)
        whole = next(batches)
        for batch in batches:
            whole.merge(batch)
        return whole

    async def _measure(self) -> None:
        events, lag_seconds, appends = 0, 0.0, self._appends
        try:
            if not self._is_stream_empty or time.monotonic() >= self._measure_at:
                self._measure_at = time.monotonic() + _MEASURE_EMPTY_SECONDS
                events, lag_seconds = await self._stream.measure()
        except BrokerUnavailable:
            self.buffered_events = self.lag_seconds = None
            self._is_stream_empty = False
        else:
            self._is_stream_empty = not (events or lag_seconds) and appends == self._appends
            self.buffered_events = events + sum(spilled.events for spilled in self._spill)
            self.lag_seconds = max(lag_seconds, time.time() - self._spill[0].at if self._spill else 0)
