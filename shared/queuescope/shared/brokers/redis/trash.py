"""Puts messages from the trash back into a Redis queue, each where it was and none twice.

A message's anchor is the nearest message ahead of it that stayed in the queue. It goes back behind that one, by
a rotation of the list. If no anchor is left, as after a purge, all are older than what waits and go to the front.
"""

import struct
from collections.abc import Collection
from contextlib import aclosing

from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.ports.journal import Chunk, Journal, TrashedChunk
from queuescope.shared.brokers.ports.purge import FOREIGN_TRASH
from queuescope.shared.brokers.ports.unacked import UnackedMessages
from queuescope.shared.brokers.redis.fence import FENCE, FINISH_LIST, Fence, FencedProgress, state_key
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.lists import ROTATED_ENTRIES, ROTATION, ListCursor, QueueScan
from queuescope.shared.brokers.redis.receipts import packed_receipt, read_receipt, receipts_key, seal
from queuescope.shared.brokers.redis.staging import staging_key
from queuescope.shared.protocol.entries import message_key

_RESTORING = FENCE + load_script(__file__, "restoring")
_RESTORE = _RESTORING + load_script(__file__, "restore")
_MERGE = _RESTORING + ROTATION + load_script(__file__, "merge")


class RedisTrash:
    def __init__(self, keyspace: RedisKeys, unacked: UnackedMessages) -> None:
        self._keyspace = keyspace
        self._unacked = unacked

    async def check_restorable(self, queue: str, list_keys: list[str]) -> None:
        if not list_keys:
            raise Conflict(FOREIGN_TRASH)
        async with self._keyspace.link.attempt() as client:
            await client.ping()

    async def restore(self, journal: Journal) -> None:
        fence = Fence(self._keyspace, journal)
        if progress := await fence.claim():
            await _UndoAttempt(fence, self._unacked).run(progress)


class _UndoAttempt:
    def __init__(self, fence: Fence, unacked: UnackedMessages) -> None:
        assert fence.journal.undo_of
        self._fence = fence
        self._journal = fence.journal
        self._keyspace = fence.keyspace
        self._unacked = unacked
        self._removal_id = fence.journal.undo_of
        self._receipt: dict[int, int] = {}
        # Set where the receipt alone cannot say which messages are missing.
        self._is_in_doubt = False
        self._waiting_keys: set[int] = set()
        self._held_ids: set[str] = set()
        # Of the list that is going round: how many entries are still to judge, and those of them that are read.
        self._left = 0
        self._front: list[bytes] = []
        # The foremost anchor in that list, until the trash has been put back as far as that.
        self._first_anchor = 0

    async def run(self, progress: FencedProgress) -> None:
        journal = self._journal
        trash = await self._reconcile()
        for index in range(progress.lists_done, len(journal.list_keys)):
            due = [
                each
                for each in trash
                if each.list_index == index and self._receipt.get(each.number, 0) < each.size
            ]
            is_rotating = progress.is_rotating and index == progress.lists_done
            if due or is_rotating:
                await self._restore_list(index, due, is_rotating)
                await self._fence.run_step(FINISH_LIST, [], index + 1)

    async def _reconcile(self) -> list[TrashedChunk]:
        """Makes the journal agree with the receipt, which an earlier attempt or a rollback may have left apart."""
        journal, trash = self._journal, await self._journal.trashed_chunks()
        receipt = await read_receipt(self._keyspace, self._removal_id)
        self._receipt = receipt or {}
        is_unknown = receipt is None and any(each.has_anchors for each in trash)
        if is_unknown or any(each.restored > self._receipt.get(each.number, 0) for each in trash):
            await journal.rewind_trash({each.number: self._receipt.get(each.number, 0) for each in trash})
        self._is_in_doubt = receipt is None or await journal.follows_rollback()
        if self._is_in_doubt:
            await self._find_those_on_broker()
        if receipt is None:
            await self._drop_revived_keys()
            await seal(self._fence, self._removal_id, 0)
        for each in trash:
            if each.restored < (back := self._receipt.get(each.number, 0)):
                await journal.note_back(await journal.trash_chunk(each.number), back)
        return trash

    async def _find_those_on_broker(self) -> None:
        """The queue first, since a message goes from there to a worker."""
        lengths = await self._keyspace.lengths(self._journal.list_keys)
        async for _, entries in QueueScan(self._keyspace.link, lengths).chunks():
            self._waiting_keys.update(map(message_key, entries))
            await self._fence.keep_lock()
        self._held_ids = {each.header.task_id for each in await self._unacked.read() if each.header}

    async def _drop_revived_keys(self) -> None:
        """A snapshot from the middle of the removal brings them back. All that they hold is in the trash."""
        state = state_key(self._keyspace, self._removal_id)
        async with self._keyspace.link.attempt() as client:
            await client.delete(state, *(staging_key(state, n) for n in range(len(self._journal.list_keys))))

    async def _restore_list(self, index: int, due: list[TrashedChunk], is_rotating: bool) -> None:
        journal, key = self._journal, self._journal.list_keys[index]
        awaited: set[int] = set()
        for each in due:
            if each.has_anchors:
                awaited.update((await journal.anchors(each.number))[self._receipt.get(each.number, 0) :])
        awaited.discard(0)
        old_anchor, new_anchor = await self._continuation(due[0]) if due else (0, 0)
        if new_anchor:
            awaited.discard(old_anchor)
            if not is_rotating:
                awaited.add(new_anchor)
        try:
            self._first_anchor = 0 if is_rotating or journal.error else await self._find_first(key, awaited)
            if is_rotating or self._first_anchor:
                is_rotating = True
                await self._step(key, 0, [], self._receipt)
                for each in [] if journal.error else due:
                    chunk = await journal.trash_chunk(each.number)
                    anchors = chunk.anchors or [0] * each.size
                    if new_anchor:
                        anchors = [new_anchor if anchor == old_anchor else anchor for anchor in anchors]
                    await self._merge(key, chunk, anchors, awaited)
            elif not journal.error:
                for each in reversed(due):
                    await self._push_to_front(key, await journal.trash_chunk(each.number))
        except Conflict as refusal:
            await journal.give_up(str(refusal))
        while is_rotating and self._left > 0:
            await self._step(key, len(await self._read_front(key)), [], self._receipt)

    async def _continuation(self, first: TrashedChunk) -> tuple[int, int]:
        """The anchor of the last message that is back, and that message, which the rest of its run now follows."""
        number, back = first.number, self._receipt.get(first.number, 0)
        if not back:
            number, back = number - 1, self._receipt.get(number - 1, 0)
        if not (back and first.has_anchors):
            return 0, 0
        chunk = await self._journal.trash_chunk(number)
        if chunk.list_index != first.list_index:
            return 0, 0
        return chunk.anchors[back - 1], message_key(chunk.messages[back - 1])

    async def _find_first(self, key: str, anchors: Collection[int]) -> int:
        length = (await self._keyspace.lengths([key])).get(key, 0) if anchors else 0
        async with aclosing(ListCursor(self._keyspace.link, key).chunks(length)) as chunks:
            async for _, entries in chunks:
                if found := next(filter(anchors.__contains__, map(message_key, entries)), 0):
                    return found
                await self._fence.keep_lock()
        return 0

    async def _push_to_front(self, key: str, chunk: Chunk) -> None:
        start, size, present = (
            self._receipt.get(chunk.number, 0),
            len(chunk.messages),
            await self._present(chunk),
        )
        missing = [chunk.messages[at] for at in reversed(range(start, size)) if at not in present]
        receipt = self._receipt | {chunk.number: size}
        await self._fence.run_step(_RESTORE, *self._restoring(key, receipt), *missing)
        self._receipt = receipt
        await self._journal.note_back(chunk, size, present)

    async def _merge(self, key: str, chunk: Chunk, anchors: list[int], awaited: set[int]) -> None:
        """`awaited` holds the anchors that have yet to go round."""
        at, size, present = self._receipt.get(chunk.number, 0), len(anchors), await self._present(chunk)
        for anchor in anchors[at:] if self._first_anchor else ():
            if anchor == self._first_anchor:
                self._first_anchor = 0
                break
            awaited.discard(anchor)  # workers have taken it, and all that was ahead of it
        try:
            while at < size:
                front, passed, inserts = await self._read_front(key), 0, []
                if not front:
                    awaited.clear()
                while at < size:
                    if anchors[at] not in awaited:
                        if at not in present:
                            inserts.append((passed, chunk.messages[at]))
                        at += 1
                    elif passed == len(front):
                        break
                    elif (met := message_key(front[passed])) in awaited and met != anchors[at]:
                        awaited.discard(anchors[at])  # a later anchor has come first, so this one has gone
                    else:
                        awaited.discard(met)
                        passed += 1
                await self._step(key, passed, inserts, self._receipt | {chunk.number: at})
        except Conflict:
            await self._journal.note_back(chunk, self._receipt.get(chunk.number, 0), present)
            raise
        await self._journal.note_back(chunk, size, present)

    async def _read_front(self, key: str) -> list[bytes]:
        if self._left <= 0:
            self._front = []
        elif not self._front:
            self._front = await ListCursor(self._keyspace.link, key).peek(min(self._left, ROTATED_ENTRIES))
        return self._front

    async def _step(
        self, key: str, passed: int, inserts: list[tuple[int, bytes]], receipt: dict[int, int]
    ) -> None:
        """Takes `passed` entries round, and with them each insert, after as many of them as it says."""
        last = self._front[passed - 1] if passed else b""
        places = struct.pack(f">{len(inserts)}H", *(after for after, _ in inserts))
        self._left = await self._fence.run_for_number(
            _MERGE, *self._restoring(key, receipt), passed, last, places, *(raw for _, raw in inserts)
        )
        self._receipt, self._front = receipt, self._front[passed:]

    def _restoring(self, key: str, receipt: dict[int, int]) -> tuple[list[str], str, bytes, bytes]:
        keys = [key, receipts_key(self._keyspace)]
        return keys, self._removal_id, packed_receipt(self._receipt), packed_receipt(receipt)

    async def _present(self, chunk: Chunk) -> set[int]:
        """The indexes of the messages that wait already, or that a worker has taken since the removal."""
        if not self._is_in_doubt:
            return set()
        taken = self._held_ids.intersection(chunk.task_ids) | await self._journal.taken_since(chunk.task_ids)
        return {
            at
            for at, raw in enumerate(chunk.messages)
            if chunk.task_ids[at] in taken or message_key(raw) in self._waiting_keys
        }
