"""Reads a Redis queue where it lies."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from queuescope.shared.brokers.ports.browse import Browse, Look, Waiting
from queuescope.shared.brokers.ports.queues import KnownQueue
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.lists import QueueScan, queue_lengths
from queuescope.shared.protocol.entries import Selector


class RedisBrowse(Browse):
    def __init__(self, keyspace: RedisKeys) -> None:
        self._keyspace = keyspace
        # One walk through a whole queue at a time, so that several together do not crowd out the workers.
        self._turn = asyncio.Lock()
        self.scanner = self

    @asynccontextmanager
    async def scan(self, queue: KnownQueue) -> AsyncIterator[QueueScan]:
        async with self._turn:
            yield QueueScan(self._keyspace.link, await queue_lengths(self._keyspace, queue))

    async def look(self, queue: KnownQueue, selector: Selector, offset: int, limit: int) -> Look:
        if not selector.selects_all:
            return await self._search(queue, selector, offset, limit)
        lengths = await queue_lengths(self._keyspace, queue)
        look = Look(sum(lengths.values()))
        async for first, entries in QueueScan(self._keyspace.link, lengths).chunks(offset, limit):
            look.messages += (
                Waiting.of_entry(position, raw, selector) for position, raw in enumerate(entries, first)
            )
        return look

    async def _search(self, queue: KnownQueue, selector: Selector, offset: int, limit: int) -> Look:
        async with self.scan(queue) as scan:
            look = Look(0, scan=scan)
            async for first, entries in scan.chunks():
                matches = selector.select(entries)
                for index, _ in matches[max(offset - look.total, 0) :][: limit - len(look.messages)]:
                    look.messages.append(Waiting.of_entry(first + index, entries[index], selector))
                look.total += len(matches)
        return look
