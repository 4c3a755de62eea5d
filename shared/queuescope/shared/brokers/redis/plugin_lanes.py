"""Hears the worker plugin on Redis. Every replica stores what it hears, so none needs a lease or the stream."""

import asyncio
from collections import deque
from contextlib import suppress

import orjson
import pybase64
import structlog

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.service import Trouble, in_background
from queuescope.shared.brokers.ports.events import BATCH_BYTES, BATCH_SECONDS, LANE_BYTES, Keep, Lane
from queuescope.shared.brokers.redis.fanout import hear_fanout
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.protocol.messages import UNREADABLE

_RECONNECT_SECONDS = 1
_log = structlog.get_logger()


async def hear_lane(keys: RedisKeys, exchange: str, lane: Lane, keep: Keep) -> None:
    waiting = _Waiting(lane)
    async with in_background(waiting.keep_storing(keep)):
        while True:
            # What waits for the database outlasts a lost connection.
            try:
                await hear_fanout(keys, exchange, waiting.add)
            except BrokerUnavailable as error:
                waiting.trouble.report(error)
            await asyncio.sleep(_RECONNECT_SECONDS)


class _Waiting:
    """Listening never waits for the database, for Redis would cut the subscriber off."""

    def __init__(self, lane: Lane) -> None:
        self.trouble = Trouble(f"hear_{lane}")
        self._lane = lane
        self._bodies: deque[bytes] = deque()
        self._size_bytes = self._dropped = 0

    def add(self, envelope: bytes) -> None:
        self.trouble.clear()
        with suppress(*UNREADABLE):
            self._bodies.append(pybase64.b64decode(orjson.loads(envelope)["body"]))
            self._size_bytes += len(self._bodies[-1])
        while self._size_bytes > LANE_BYTES[self._lane]:
            self._size_bytes -= len(self._bodies.popleft())
            self._dropped += 1

    async def keep_storing(self, keep: Keep) -> None:
        while True:
            await asyncio.sleep(0 if self._size_bytes > BATCH_BYTES else BATCH_SECONDS / 2)
            bodies, before = [], self._size_bytes
            while self._bodies and before - self._size_bytes < BATCH_BYTES:
                bodies.append(self._bodies.popleft())
                self._size_bytes -= len(bodies[-1])
            if bodies:
                await keep(bodies)
            if self._dropped:
                _log.warning("plugin_batches_dropped", lane=self._lane, count=self._dropped)
                self._dropped = 0
