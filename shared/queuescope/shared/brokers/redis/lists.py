"""Reads Redis lists in bounded chunks, while workers and producers shift them."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator

from queuescope.shared.base.errors import Conflict, InvalidInput
from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.base import CHUNK_BYTES
from queuescope.shared.brokers.ports.queues import Extent, KnownQueue
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.brokers.redis.results import UnknownScriptResult

# Lua can pass at most 8,000 values to one command.
CHUNK_ENTRIES = 2_000
# Rotating an entry blocks Redis about twice as long as reading it.
ROTATED_ENTRIES = 1_000
OPERATION_KEYS = "queuescope.operation."
POSITIONS = load_script(__file__, "positions")
ROTATION = load_script(__file__, "rotation")
_READ_AFTER = POSITIONS + load_script(__file__, "read_after")


async def queue_lengths(keyspace: RedisKeys, queue: KnownQueue) -> dict[str, int]:
    """Every list of the queue, in the order in which workers empty them."""
    if queue.name.startswith(OPERATION_KEYS):
        raise InvalidInput(f"{queue.name!r} is one of Queuescope's own keys, not a queue.")
    if not keyspace.layout.knows("sep"):
        known = {queue.name, *await queue.all_names()}
        await keyspace.discovery.look(keyspace.layout, known, thorough=not keyspace.seps_seen)
    keys = [each.key for each in keyspace.lists(queue.name)]
    lengths = await keyspace.lengths(keys)
    if lengths.get(keys[0]) == -1:
        raise Conflict(f"The Redis key named {queue.name!r} is not a list, so it is not a queue.")
    return {key: lengths.get(key, 0) for key in keys if lengths.get(key) != -1}


async def measure_lists(keyspace: RedisKeys, queue: KnownQueue) -> Extent:
    lengths = await queue_lengths(keyspace, queue)
    return Extent(sum(lengths.values()), list(lengths))


class ListCursor:
    """Finds its place again by the last entry that it read, since positions fall as workers pop."""

    def __init__(self, link: RedisLink, key: str, position: int = 0) -> None:
        self._link = link
        self._key = key
        self._anchor: list[bytes] = []
        self.position = position
        # The list shifted too far between two reads, so entries may have been skipped.
        self.is_adrift = False

    async def peek(self, most: int = CHUNK_ENTRIES) -> list[bytes]:
        """The entries from `position` on, which this brings up to date."""
        arguments = [self.position, min(most, CHUNK_ENTRIES), CHUNK_BYTES, *self._anchor]
        match await self._link.run(_READ_AFTER, [self._key], arguments):
            case [int(position), 0 | 1 as adrift, list(entries)]:
                self.position = position
                self.is_adrift |= bool(adrift)
                return entries
            case unknown:
                raise UnknownScriptResult(unknown)

    def advance(self, entries: list[bytes]) -> None:
        """Past what `peek` gave, as those entries are now."""
        self.position += len(entries)
        self._anchor = entries[-1:] or self._anchor

    async def chunks(self, most: int) -> AsyncGenerator[tuple[int, list[bytes]]]:
        """Each with its position. Redis reads the next while the caller works on one."""
        entries = await self.peek(most) if most > 0 else []
        while entries:
            first, most = self.position, most - len(entries)
            self.advance(entries)
            following = asyncio.ensure_future(self.peek(most)) if most > 0 else None
            try:
                await asyncio.sleep(0)
                yield first, entries
                entries = await following if following else []
            finally:
                if following:
                    following.cancel()


class QueueScan:
    """One read of a whole queue, no further than it reached at the start."""

    def __init__(self, link: RedisLink, lengths: dict[str, int]) -> None:
        self._link = link
        self._lengths = lengths
        self.began = time.monotonic()
        self.is_approximate = False

    async def chunks(
        self, offset: int = 0, limit: int | None = None
    ) -> AsyncIterator[tuple[int, list[bytes]]]:
        """Each with its position in the queue."""
        ahead = 0
        for key, length in self._lengths.items():
            skipped = max(offset - ahead, 0)
            end = length if limit is None else min(length, offset + limit - ahead)
            cursor = ListCursor(self._link, key, skipped)
            async for first, entries in cursor.chunks(end - skipped):
                yield ahead + first, entries
            self.is_approximate |= cursor.is_adrift
            ahead += length
