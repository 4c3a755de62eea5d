"""Listens to Redis pub/sub and cuts what arrives into segments, without ever waiting on anything else."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from queuescope.ingest.source import BATCH_BYTES, BATCH_SECONDS, SILENCE_SECONDS
from queuescope.shared.base.service import in_background
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.brokers.redis.layout import escape_glob


@dataclass(slots=True)
class Segment:
    """Raw messages. Together with the segments before it, it holds all that was published up to `until`."""

    messages: list[bytes]
    size_bytes: int
    since: float
    until: float


class Subscription:
    """Redis answers a PING in order with the messages, so each answer proves that none before it is missing."""

    def __init__(self, broker: RedisBroker, deliver: Callable[[Segment], None]) -> None:
        self._broker = broker
        self._deliver = deliver
        self._unanswered_pings = 0

    async def listen(self) -> None:
        """Delivers an empty segment once subscribed. Ends only by raising."""
        link = self._broker.link
        async with link.attempt() as client:
            pool = client.connection_pool
            connection = await pool.get_connection()
        try:
            async with link.attempt():
                await connection.send_command("PSUBSCRIBE", *(patterns := self._patterns()))
                for _ in patterns:
                    await connection.read_response()
            async with (
                link.attempt(None),
                asyncio.timeout(None) as silence,
                in_background(self._keep_pinging(connection, silence)),
            ):
                await self._read(connection)
        finally:
            await connection.disconnect(nowait=True)
            await pool.release(connection)

    def _patterns(self) -> list[str]:
        broker = self._broker
        channels = broker.keys.layout.fanout_channels(
            broker.settings.event_exchange, broker.link.db, sentinel=broker.transport == "sentinel"
        )
        return [escape_glob(channel) + suffix for channel in channels for suffix in ("/*", "")]

    async def _keep_pinging(self, connection: Any, silence: asyncio.Timeout) -> None:
        # Counting pings rather than seconds means that a pause of our own is not mistaken for silence.
        self._unanswered_pings = 0
        try:
            while self._unanswered_pings * BATCH_SECONDS < SILENCE_SECONDS and connection.is_connected:
                await asyncio.sleep(BATCH_SECONDS)
                self._unanswered_pings += 1
                await connection.send_command("PING", repr(time.time()), check_health=False)
        except Exception:
            await asyncio.sleep(BATCH_SECONDS)  # the reader fails too, and knows why
        silence.reschedule(0)

    async def _read(self, connection: Any) -> None:
        since = time.time()
        self._deliver(Segment([], 0, since, since))
        messages: list[bytes] = []
        size_bytes = 0
        try:
            while True:
                reply = await connection.read_response(timeout=math.inf)
                if len(reply) == 4:
                    messages.append(reply[3])
                    size_bytes += len(reply[3])
                    if size_bytes < BATCH_BYTES:
                        continue
                    # Not yet proven complete. Its sliver of time shows as a gap if the segment is lost.
                    until = since + 1e-4
                else:
                    until = max(float(reply[1]), since)
                self._unanswered_pings = 0
                self._deliver(Segment(messages, size_bytes, since, until))
                messages, size_bytes, since = [], 0, until
        finally:
            self._deliver(Segment(messages, size_bytes, since, since))
