"""Carries out an operation on Redis.

What a script takes off a queue goes, in the same script, onto a staging list. From there it is stored in
PostgreSQL and only then dropped, so a crash at any point leaves each message in one place.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgpack
from asyncpg import Record

from queuescope.api.features.browsing.redis_lists import OPERATION_KEYS, POSITIONS, ListCursor
from queuescope.api.features.cancelling.held import expire_held
from queuescope.api.features.held.counting import running_ids
from queuescope.api.features.operations.journal import QUERIES, Job, TakenOver, unpack_messages
from queuescope.shared.base.errors import BrokerUnavailable, Conflict
from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.protocol.entries import Identity, identify
from queuescope.shared.protocol.rewriting import expired, past_expiry, rerouted

# Up to this many matches in a list are changed where they are; a list of ids may have up to the second.
_FEW_MATCHES, _FEW_IDS = 200, 1_000
_GONE, _ADRIFT = -1, -2
# Rotating an entry blocks Redis about twice as long as reading it.
_ROTATED_ENTRIES = 1_000

_FENCE = load_script(__file__, "fence")
_CHANGES = _FENCE + load_script(__file__, "changes")
_CLAIM = load_script(__file__, "claim")
_FINISH_LIST = _FENCE + load_script(__file__, "finish_list")
_PURGE = _FENCE + load_script(__file__, "purge")
_UNSTAGE = _FENCE + load_script(__file__, "unstage")
_RESTORE = _FENCE + load_script(__file__, "restore")
_CHANGE_IN_PLACE = _CHANGES + POSITIONS + load_script(__file__, "change_in_place")
_ROTATE = _CHANGES + load_script(__file__, "rotate")

# The entry, what it becomes, and its record for the staging list.
_Change = tuple[bytes, bytes, bytes]


class RedisWork:
    def __init__(self, job: Job, broker: RedisBroker) -> None:
        self._job = job
        self._broker = broker
        self._state = broker.keys.layout.key(OPERATION_KEYS + job.id)
        self._selector = job.selector(job.context)
        self._expiry = past_expiry(job.id)
        # A move or a cancel stages only each message's id and name.
        self._stages_messages = job.kind in ("delete", "purge")

    async def run(self) -> None:
        job = self._job
        try:
            chunks_settled, lists_done, is_rotating = await self._claim()
        except BrokerUnavailable as error:
            if job.attempt > 1:
                raise
            # With nothing to finish, trying again could only strike long after it was asked for.
            await job.give_up(f"{error} Nothing was changed.")
            return
        if job.kind == "undo":
            await self._restore(chunks_settled or 0)
            return
        if (last := await job.last_chunk()) and await self._is_still_staged(last, chunks_settled):
            await self._run(_UNSTAGE, [self._staging(last["list_index"])], last["number"], last["size"])
        if job.kind == "purge" and not lists_done:
            await self._purge()
        await self._cancel_held()
        for index in range(len(job.list_keys)):
            is_taken = asyncio.Event()
            if job.kind == "purge" or job.error or index < lists_done:
                is_taken.set()
            async with asyncio.TaskGroup() as group:
                group.create_task(self._drain(index, is_taken))
                if not is_taken.is_set():
                    await self._take(index, is_rotating and index == lists_done)
                    is_taken.set()
        # Again, for what workers took meanwhile.
        await self._cancel_held()

    async def clean_up(self) -> None:
        async with self._broker.link.attempt() as client:
            await client.delete(self._state)

    async def _claim(self) -> tuple[int | None, int, bool]:
        job = self._job
        saved = await self._run(_CLAIM, [])
        # An owner that stalled until the operation was over has just made its state anew.
        try:
            await job.renew()
        except TakenOver:
            if await job.context.database.fetchval(QUERIES["has_left_broker"], job.id):
                await self.clean_up()
            raise
        return saved[0] and int(saved[0]), int(saved[1] or 0), saved[2] is not None

    async def _is_still_staged(self, chunk: Record, chunks_settled: int | None) -> bool:
        if chunks_settled is not None:
            return bool(chunk["number"] == chunks_settled)
        # It is the first chunk, or Redis has evicted the state, so only the entries themselves can tell.
        entries = await ListCursor(self._broker, self._staging(chunk["list_index"])).peek(1)
        return [task_id for task_id, _ in self._identify_staged(entries)] == [chunk["first_task_id"]]

    def _identify_staged(self, entries: list[bytes]) -> list[Identity]:
        return list(map(identify if self._stages_messages else msgpack.unpackb, entries))

    async def _run(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        result = await self._broker.link.run(script, [self._state, *keys], [self._job.attempt, *arguments])
        if result is None:
            raise TakenOver
        if isinstance(result, bytes):
            is_full = b"OOM" in result
            cause = "it is at maxmemory" if is_full else "a key that should be a list is of another type"
            raise Conflict(
                f"Redis refused the messages, because {cause}. None was lost; try again after fixing that."
            )
        return result

    def _staging(self, index: int) -> str:
        return f"{self._state}.list{index}"

    async def _purge(self) -> None:
        job = self._job
        if job.attempt > 1:
            # By now the queue may hold messages that were sent after the purge was asked for.
            if not job.chunks:
                await job.give_up("The purge was interrupted before it removed anything. Ask for it again.")
            return
        pairs = [key for index, source in enumerate(job.list_keys) for key in (source, self._staging(index))]
        job.total = await self._run(_PURGE, pairs)
        job.context.forget_readings()

    async def _cancel_held(self) -> None:
        job = self._job
        if job.kind == "cancel" and job.scope == "matching":
            held = await expire_held(job.context, self._selector, self._expiry, job.queue)
            await job.write("count_held", len(held - await running_ids(job.context)))

    async def _take(self, index: int, is_rotating: bool) -> None:
        job = self._job
        lengths = await self._broker.keys.lengths([job.list_keys[index], self._staging(index)])
        length = lengths.get(job.list_keys[index], 0)
        has_its_message = job.scope == "message" and (job.affected or self._staging(index) in lengths)
        scanned = job.scanned
        try:
            if is_rotating or (
                length > 0 and not has_its_message and not await self._change_few(index, length)
            ):
                job.scanned = scanned
                await self._rotate(index)
        except Conflict as refusal:
            await job.give_up(str(refusal))
        await self._run(_FINISH_LIST, [], index + 1)

    async def _change_few(self, index: int, length: int) -> bool:
        """Leaves every other entry where it is. False if the rest needs a rotation."""
        job = self._job
        cursor = ListCursor(self._broker, job.list_keys[index])
        allowance = min(max(len(job.task_ids or ()), _FEW_MATCHES), _FEW_IDS)
        while length > 0 and (entries := await cursor.peek(length)):
            length -= len(entries)
            changes, unchangeable = self._decide(entries)
            allowance -= len(changes)
            if cursor.is_adrift or (allowance < 0 and job.scope != "message"):
                return False
            job.missed += unchangeable
            now_there: list[bytes | None] = list(entries)
            first = cursor.position
            for at, change in changes.items():
                position = await self._run(
                    _CHANGE_IN_PLACE, self._keys(index), job.kind, max(first + at, 0), *change
                )
                if position == _ADRIFT:
                    return False
                job.missed += position == _GONE
                if job.scope == "message":
                    return True
                stays = job.kind == "cancel" and position != _GONE
                now_there[at] = change[1] if stays else None
                if position != _GONE:
                    first = position - at - (not stays)
            job.scanned += len(entries)
            cursor.advance([raw for raw in now_there if raw is not None])
        return True

    async def _rotate(self, index: int) -> None:
        job = self._job
        left = _ROTATED_ENTRIES
        while left > 0 and (
            entries := await ListCursor(self._broker, job.list_keys[index]).peek(min(left, _ROTATED_ENTRIES))
        ):
            changes, unchangeable = self._decide(entries)
            parts = (part for change in changes.values() for part in change)
            left, passed, changed = await self._run(
                _ROTATE, self._keys(index), job.kind, len(entries), entries[-1], *parts
            )
            job.scanned += passed
            if passed:
                job.missed += unchangeable + max(len(changes) - changed, 0)

    def _keys(self, index: int) -> list[str]:
        job = self._job
        source = job.list_keys[index]
        # The first list has no suffix, and the others' suffix is their priority.
        suffix = source.removeprefix(job.list_keys[0])
        return [
            source,
            self._staging(index),
            self._broker.keys.layout.key(job.target) + suffix if job.target else source,
        ]

    def _decide(self, entries: list[bytes]) -> tuple[dict[int, _Change], int]:
        """The changes by index, and how many matches cannot be changed."""
        matches = self._selector.select(entries)
        if self._job.kind == "delete":
            return {at: (entries[at], b"", b"") for at, _ in matches}, 0
        changes, unchangeable, target = {}, 0, self._job.target
        for at, identity in matches:
            raw = entries[at]
            rewritten = rerouted(raw, target) if target else expired(raw, self._expiry)
            if rewritten is None:
                unchangeable += 1
            elif target or rewritten != raw:
                changes[at] = (raw, rewritten, msgpack.packb(identity))
        return changes, unchangeable

    async def _drain(self, index: int, is_taken: asyncio.Event) -> None:
        job, staging = self._job, self._staging(index)
        while True:
            was_taken = is_taken.is_set()
            if entries := await ListCursor(self._broker, staging).peek():
                if job.kind == "purge":
                    job.scanned = job.affected + len(entries)
                    job.total = max(job.total, job.scanned)
                await job.store(
                    index, self._identify_staged(entries), entries if self._stages_messages else None
                )
                await self._run(_UNSTAGE, [staging], job.chunks - 1, len(entries))
            elif was_taken:
                return
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(is_taken.wait(), 0.05)

    async def _restore(self, chunks_settled: int) -> None:
        """They are older than all that waits now, so they go to the front: the last chunk first."""
        job = self._job
        for number in reversed(await job.trash_numbers()):
            # Even a failed undo takes out of the trash what Redis has accepted.
            if job.error and job.chunks >= chunks_settled:
                return
            chunk = await job.trash_chunk(number)
            key = job.list_keys[chunk["list_index"]]
            try:
                await self._run(_RESTORE, [key], job.chunks, *reversed(unpack_messages(chunk)))
            except Conflict as refusal:
                await job.give_up(str(refusal))
                return
            await job.note_restored(number, chunk)
