"""Listens to Redis pub/sub and cuts what arrives into segments, without ever waiting on anything else."""

import asyncio
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from queuescope.shared.base.service import in_background
from queuescope.shared.brokers.ports.events import BATCH_BYTES, BATCH_SECONDS, SILENCE_SECONDS
from queuescope.shared.brokers.redis.layout import escape_glob
from queuescope.shared.brokers.redis.link import RedisLink

# A reply is [pmessage, pattern, channel, message] or [pong, what we sent].
_CHANNEL, _MESSAGE, _PINGED_AT = 2, 3, 1
# While nothing but heartbeats arrives, only one tick in this many sends a PING.
_QUIET_TICKS = 4


@dataclass(slots=True)
class Segment:
    """Raw messages. Together with the segments before it, it holds all that was published up to `until`."""

    messages: list[bytes]
    size_bytes: int
    since: float
    until: float
    # It has heartbeats at most.
    is_quiet: bool = False


def event_patterns(channels: Collection[str]) -> list[str]:
    return [escape_glob(channel) + suffix for channel in channels for suffix in ("/*", "")]


class Subscription:
    """Redis answers a PING in order with the messages, so each answer proves that none before it is missing."""

    def __init__(self, link: RedisLink, channels: Callable[[], Collection[str]]) -> None:
        self._link = link
        # Asked after each connecting, since they name the database, and a failover URL may change that.
        self._channels = channels
        self._unanswered_ticks = 0
        self._pings_owed = 0

    async def listen(self, deliver: Callable[[Segment], None]) -> None:
        """Delivers an empty segment once subscribed. Ends only by raising."""
        link = self._link
        async with link.own_connection() as connection:
            async with link.attempt():
                await connection.send_command("PSUBSCRIBE", *(patterns := event_patterns(self._channels())))
                for _ in patterns:
                    await connection.read_response()
            async with (
                link.attempt(None),
                asyncio.timeout(None) as silence,
                in_background(self._keep_pinging(connection, silence)),
            ):
                await self._read(connection, deliver)

    async def _keep_pinging(self, connection: Any, silence: asyncio.Timeout) -> None:
        # Counting ticks rather than seconds means that a pause of our own is not mistaken for silence.
        self._unanswered_ticks, self._pings_owed = 0, 2
        try:
            while self._unanswered_ticks * BATCH_SECONDS < SILENCE_SECONDS and connection.is_connected:
                await asyncio.sleep(BATCH_SECONDS)
                self._unanswered_ticks += 1
                if self._pings_owed or self._unanswered_ticks >= _QUIET_TICKS:
                    self._pings_owed = max(self._pings_owed - 1, 0)
                    await connection.send_command("PING", repr(time.time()), check_health=False)
        except Exception:
            await asyncio.sleep(BATCH_SECONDS)  # the reader fails too, and knows why
        silence.reschedule(0)

    async def _read(self, connection: Any, deliver: Callable[[Segment], None]) -> None:
        since = time.time()
        deliver(Segment([], 0, since, since))
        messages: list[bytes] = []
        size_bytes, is_quiet = 0, True
        try:
            while True:
                reply = await connection.read_response(timeout=math.inf)
                if len(reply) == _MESSAGE + 1:
                    messages.append(message := reply[_MESSAGE])
                    size_bytes += len(message)
                    if not reply[_CHANNEL].endswith(b"/worker.heartbeat"):
                        # One PING ends this segment. The relay holds that back until the next has ended.
                        is_quiet, self._pings_owed = False, 2
                    if size_bytes < BATCH_BYTES:
                        continue
                    # Not yet proven complete. Its sliver of time shows as a gap if the segment is lost.
                    until = since + 1e-4
                else:
                    until = max(float(reply[_PINGED_AT]), since)
                self._unanswered_ticks = 0
                deliver(Segment(messages, size_bytes, since, until, is_quiet))
                messages, size_bytes, since, is_quiet = [], 0, until, True
        finally:
            deliver(Segment(messages, size_bytes, since, since))
