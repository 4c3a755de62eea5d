"""Changes chosen messages of a Redis queue: a few where they lie, and many by taking each list round once."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgpack

from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.ports.edit import Alteration, Edit, Expire, Remove, Reroute
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.queues import Extent, KnownQueue
from queuescope.shared.brokers.redis.fence import FENCE, FINISH_LIST, Fence, FencedProgress
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.lists import (
    POSITIONS,
    ROTATED_ENTRIES,
    ROTATION,
    ListCursor,
    measure_lists,
)
from queuescope.shared.brokers.redis.results import UnknownScriptResult
from queuescope.shared.brokers.redis.staging import Staging
from queuescope.shared.protocol.entries import Identity, Selector, message_key
from queuescope.shared.protocol.rewriting import expired, rerouted

# Up to this many matches in a list are changed where they are; a list of ids may have up to the second.
_FEW_MATCHES, _FEW_IDS = 200, 1_000
_GONE, _ADRIFT = -1, -2

_CHANGES = FENCE + load_script(__file__, "changes")
_CHANGE_IN_PLACE = _CHANGES + POSITIONS + load_script(__file__, "change_in_place")
_ROTATE = _CHANGES + ROTATION + load_script(__file__, "rotate")
_SCRIPT_ACTIONS = {Remove: "delete", Reroute: "move", Expire: "cancel"}


class _Rewrite(NamedTuple):
    """In the order in which `changes.lua` takes it."""

    entry: bytes
    becomes: bytes = b""
    staged_record: bytes = b""


class RedisEdit(Edit):
    def __init__(self, keyspace: RedisKeys) -> None:
        self._keyspace = keyspace

    async def measure(self, queue: KnownQueue) -> Extent:
        return await measure_lists(self._keyspace, queue)

    async def clean_up(self, journal: Journal) -> None:
        await Fence(self._keyspace, journal).drop_state()

    async def apply(
        self,
        journal: Journal,
        selector: Selector,
        change: Alteration,
        *,
        only_first: bool = False,
        on_claimed: Callable[[], Awaitable[None]] | None = None,
    ) -> bool:
        fence = Fence(self._keyspace, journal)
        if not (progress := await fence.claim()):
            return False
        staging = Staging(fence, holds_messages=isinstance(change, Remove))
        await staging.settle(progress)
        if on_claimed:
            await on_claimed()
        await EditAttempt(fence, staging, selector, change, only_first).run(progress)
        await staging.close()
        return True


class EditAttempt:
    def __init__(
        self, fence: Fence, staging: Staging, selector: Selector, change: Alteration, only_first: bool = False
    ) -> None:
        self._fence = fence
        self._journal = fence.journal
        self._keyspace = fence.keyspace
        self._staging = staging
        self._selector = selector
        self._change = change
        self._action = _SCRIPT_ACTIONS[type(change)]
        self._only_first = only_first
        # The key of the last message that stays in the list, which an undo puts the next match behind.
        self._anchor = 0

    async def run(self, progress: FencedProgress) -> None:
        for index in range(len(self._journal.list_keys)):
            is_taken = asyncio.Event()
            if self._journal.error or index < progress.lists_done:
                is_taken.set()
            async with asyncio.TaskGroup() as group:
                group.create_task(self._staging.drain(index, is_taken))
                if not is_taken.is_set():
                    await self._take(index, progress if index == progress.lists_done else None)
                    is_taken.set()

    async def _take(self, index: int, progress: FencedProgress | None) -> None:
        is_rotating = bool(progress and progress.is_rotating)
        journal, staging_key = self._journal, self._staging.key(index)
        lengths = await self._keyspace.lengths([journal.list_keys[index], staging_key])
        length = lengths.get(journal.list_keys[index], 0)
        has_its_message = self._only_first and (
            staging_key in lengths or (journal.affected and not journal.rolled_back)
        )
        scanned, self._anchor = journal.scanned, 0
        try:
            if is_rotating or (
                length > 0 and not has_its_message and not await self._change_few(index, length)
            ):
                journal.scanned, self._anchor = scanned, progress.anchor if progress else 0
                await self._rotate(index)
        except Conflict as refusal:
            await journal.give_up(str(refusal))
        await self._fence.run_step(FINISH_LIST, [], index + 1)

    async def _change_few(self, index: int, length: int) -> bool:
        """Leaves every other entry where it is. False if the rest needs a rotation."""
        journal, cursor = self._journal, self._cursor(index)
        allowance = min(max(self._selector.id_count, _FEW_MATCHES), _FEW_IDS)
        while length > 0 and (entries := await cursor.peek(length)):
            length -= len(entries)
            rewrites, unchangeable = self._decide(entries)
            allowance -= len(rewrites)
            if cursor.is_adrift or (allowance < 0 and not self._only_first):
                return False
            journal.missed += unchangeable
            now_there: list[bytes | None] = list(entries)
            first = cursor.position
            for at, rewrite in rewrites.items():
                position = await self._fence.run_for_number(
                    _CHANGE_IN_PLACE,
                    self._keys(index),
                    self._action,
                    max(first + at, 0),
                    *rewrite,
                    least=_ADRIFT,
                )
                if position == _ADRIFT:
                    return False
                journal.missed += position == _GONE
                if self._only_first:
                    return True
                stays = isinstance(self._change, Expire) and position != _GONE
                now_there[at] = rewrite.becomes if stays else None
                if position != _GONE:
                    first = position - at - (not stays)
            journal.scanned += len(entries)
            await self._fence.keep_lock()
            cursor.advance([raw for raw in now_there if raw is not None])
        return True

    async def _rotate(self, index: int) -> None:
        journal, left = self._journal, ROTATED_ENTRIES
        while left > 0 and (entries := await self._cursor(index).peek(min(left, ROTATED_ENTRIES))):
            rewrites, unchangeable = self._decide(entries)
            parts = (part for rewrite in rewrites.values() for part in rewrite)
            judged = (len(entries), entries[-1], self._anchor)
            match await self._fence.run(_ROTATE, self._keys(index), self._action, *judged, *parts):
                case [int(left), int(passed), int(changed)]:
                    journal.scanned += passed
                    if passed:
                        journal.missed += unchangeable + max(len(rewrites) - changed, 0)
                case unknown:
                    raise UnknownScriptResult(unknown)

    def _cursor(self, index: int) -> ListCursor:
        return ListCursor(self._keyspace.link, self._journal.list_keys[index])

    def _keys(self, index: int) -> list[str]:
        list_keys = self._journal.list_keys
        source = destination = list_keys[index]
        if isinstance(self._change, Reroute):
            # The first list has no suffix, and the others' suffix is their priority.
            destination = self._keyspace.layout.key(self._change.target) + source.removeprefix(list_keys[0])
        return [source, self._staging.key(index), destination]

    def _decide(self, entries: list[bytes]) -> tuple[dict[int, _Rewrite], int]:
        """The rewrites by index, and how many matches cannot be changed."""
        matches, change = self._selector.select(entries), self._change
        if isinstance(change, Remove):
            return self._removals(entries, matches), 0
        rewrites, unchangeable = {}, 0
        for at, identity in matches:
            raw = entries[at]
            becomes = (
                rerouted(raw, change.target) if isinstance(change, Reroute) else expired(raw, change.expiry)
            )
            if becomes is None:
                unchangeable += 1
            elif isinstance(change, Reroute) or becomes != raw:
                rewrites[at] = _Rewrite(raw, becomes, msgpack.packb(identity))
        return rewrites, unchangeable

    def _removals(self, entries: list[bytes], matches: list[tuple[int, Identity]]) -> dict[int, _Rewrite]:
        removals: dict[int, _Rewrite] = {}
        record = self._staging.record_of_anchor(self._anchor)
        for at, _ in matches:
            if at and at - 1 not in removals:
                self._anchor = message_key(entries[at - 1])
                record = self._staging.record_of_anchor(self._anchor)
            removals[at] = _Rewrite(entries[at], b"", record)
        if len(entries) - 1 not in removals:
            self._anchor = message_key(entries[-1])
        return removals
