"""The lists on which messages wait between a queue and the journal.

What a script takes off a queue goes, in the same script, onto a staging list. From there it is stored in
PostgreSQL and only then dropped, so a crash at any point leaves each message in one place. If Redis goes back
in time, messages that are stored come through again, and are recognised.
"""

import asyncio
from collections.abc import Hashable
from contextlib import suppress

import msgpack

from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.base import CHUNK_BYTES
from queuescope.shared.brokers.redis.fence import FENCE, Fence, FencedProgress
from queuescope.shared.brokers.redis.lists import CHUNK_ENTRIES, POSITIONS, ListCursor
from queuescope.shared.brokers.redis.receipts import seal
from queuescope.shared.brokers.redis.results import UnknownScriptResult
from queuescope.shared.protocol.entries import Identity, identify, message_key

_READ_STAGED = FENCE + POSITIONS + load_script(__file__, "read_staged")
_UNSTAGE = FENCE + load_script(__file__, "unstage")
_ANCHOR_BYTES = 8


def staging_key(state_key: str, index: int) -> str:
    return f"{state_key}.list{index}"


class Staging:
    """One list for each of the queue's. It holds whole messages, or only each message's id and name."""

    def __init__(self, fence: Fence, *, holds_messages: bool) -> None:
        self._fence = fence
        self._journal = fence.journal
        self._holds_messages = holds_messages
        self._fills_trash = holds_messages and not self._journal.permanent
        # No message can start with this by chance.
        self._anchor_mark = self._journal.id.encode()[-12:]
        # After a rollback, what the journal has: message keys if it has messages, and else task ids.
        self._stored: set[Hashable] = set()

    def key(self, index: int) -> str:
        return staging_key(self._fence.state_key, index)

    def record_of_anchor(self, anchor: int) -> bytes:
        """What goes before a staged message, to say which message it followed."""
        return self._anchor_mark + anchor.to_bytes(_ANCHOR_BYTES)

    def is_stored(self, raw: bytes) -> bool:
        return (message_key(raw) if self._fills_trash else identify(raw)[0]) in self._stored

    async def settle(self, progress: FencedProgress) -> None:
        """Brings Redis's count of chunks in line with the journal's."""
        journal, staged = self._journal, []
        last = await journal.last_chunk()
        if last and progress.chunks_settled == last.number and not journal.rolled_back:
            # An attempt that stored a chunk may have had no time to drop it.
            cursor = ListCursor(self._fence.keyspace.link, self.key(last.list_index))
            staged = [raw async for _, entries in cursor.chunks(len(last.task_ids)) for raw in entries]
            if [identity[0] for identity in self._unpack(staged)[0]] != last.task_ids:
                staged = []
        if last and progress.chunks_settled != journal.chunks:
            if not staged:
                await journal.note_rollback()
            await self._drop(last.list_index, staged, progress.chunks_settled)
        for number in range(journal.chunks if journal.rolled_back else 0):
            chunk = await journal.own_chunk(number)
            self._stored.update(map(message_key, chunk.messages) if self._fills_trash else chunk.task_ids)

    async def peek(self, index: int) -> list[bytes]:
        arguments = (self._journal.chunks, CHUNK_ENTRIES, CHUNK_BYTES)
        entries = await self._fence.run(_READ_STAGED, [self.key(index)], *arguments)
        if not isinstance(entries, list):
            raise UnknownScriptResult(entries)
        return entries

    async def store(self, index: int, entries: list[bytes]) -> None:
        """Moves what `peek` gave into the journal."""
        chunks_before = self._journal.chunks
        identities, messages, anchors = self._unpack(
            [entry for entry in entries if not self._was_stored(entry)] if self._stored else entries
        )
        if identities:
            await self._journal.store(index, identities, messages or None, anchors or None)
        await self._drop(index, entries, chunks_before)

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

    async def close(self) -> int:
        """Once every list is drained. Returns how many entries were staged and never read: Redis has lost those."""
        journal = self._journal
        removal_id = journal.id if self._fills_trash and journal.chunks else None
        if (lost := await seal(self._fence, removal_id, journal.chunks) - journal.affected) > 0:
            await journal.note_lost(lost)
        return max(lost, 0)

    async def _drop(self, index: int, entries: list[bytes], chunks_before: int) -> None:
        counts = (chunks_before, self._journal.chunks, len(entries))
        await self._fence.run_step(_UNSTAGE, [self.key(index)], *counts, entries[-1] if entries else b"")

    def _was_stored(self, entry: bytes) -> bool:
        identities, messages, _ = self._unpack([entry])
        return self.is_stored(messages[0]) if messages else identities[0][0] in self._stored

    def _unpack(self, entries: list[bytes]) -> tuple[list[Identity], list[bytes], list[int]]:
        if not self._holds_messages:
            return list(map(msgpack.unpackb, entries)), [], []
        mark, start = self._anchor_mark, len(self._anchor_mark)
        end = start + _ANCHOR_BYTES
        messages = [entry[end:] if entry.startswith(mark) else entry for entry in entries]
        anchors = [int.from_bytes(entry[start:end]) if entry.startswith(mark) else 0 for entry in entries]
        return list(map(identify, messages)), messages, anchors
