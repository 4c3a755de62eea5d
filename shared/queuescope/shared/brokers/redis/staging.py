"""The lists on which messages wait between a queue and the journal.

What a script takes off a queue goes, in the same script, onto a staging list. From there it is stored in
PostgreSQL and only then dropped, so a crash at any point leaves each message in one place.
"""

import asyncio
from contextlib import suppress

import msgpack

from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.ports.journal import Chunk
from queuescope.shared.brokers.redis.fence import FENCE, Fence, Progress
from queuescope.shared.brokers.redis.lists import ListCursor
from queuescope.shared.protocol.entries import Identity, identify

_UNSTAGE = FENCE + load_script(__file__, "unstage")


class Staging:
    """One list for each of the queue's. It holds whole messages, or only each message's id and name."""

    def __init__(self, fence: Fence, *, holds_messages: bool) -> None:
        self._fence = fence
        self._journal = fence.journal
        self._holds_messages = holds_messages

    def key(self, index: int) -> str:
        return f"{self._fence.state_key}.list{index}"

    async def settle(self, progress: Progress) -> None:
        """Drops the chunk that an earlier attempt stored and had no time to drop."""
        last = await self._journal.last_chunk()
        if last and await self._is_still_staged(last, progress.chunks_settled):
            await self._fence.run_step(_UNSTAGE, [self.key(last.list_index)], last.number, len(last.task_ids))

    async def peek(self, index: int) -> list[bytes]:
        return await self._cursor(index).peek()

    async def store(self, index: int, entries: list[bytes]) -> None:
        """Moves what `peek` gave into the journal."""
        journal = self._journal
        await journal.store(index, self._identify(entries), entries if self._holds_messages else None)
        await self._fence.run_step(_UNSTAGE, [self.key(index)], journal.chunks - 1, len(entries))

    async def drain(self, index: int, is_complete: asyncio.Event) -> None:
        """Stores entries as they are staged, until no more can come."""
        while True:
            was_complete = is_complete.is_set()
            if entries := await self.peek(index):
                await self.store(index, entries)
            elif was_complete:
                return
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(is_complete.wait(), 0.05)

    async def _is_still_staged(self, chunk: Chunk, chunks_settled: int | None) -> bool:
        if chunks_settled is not None:
            return chunk.number == chunks_settled
        # It is the first chunk, or Redis has evicted the state, so only the entries themselves can tell.
        entries = await self._cursor(chunk.list_index).peek(1)
        return [task_id for task_id, _ in self._identify(entries)] == chunk.task_ids[:1]

    def _cursor(self, index: int) -> ListCursor:
        return ListCursor(self._fence.keyspace.link, self.key(index))

    def _identify(self, entries: list[bytes]) -> list[Identity]:
        return list(map(identify if self._holds_messages else msgpack.unpackb, entries))
