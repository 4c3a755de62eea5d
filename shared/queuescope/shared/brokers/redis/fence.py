"""An attempt's hold on a Redis queue. Its scripts change nothing after a takeover, or beside another installation."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from queuescope.shared.base.errors import BrokerUnavailable, Conflict
from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.ports.journal import QUEUE_IS_LOCKED, Journal, TakenOver
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.lists import OPERATION_KEYS
from queuescope.shared.brokers.redis.results import UnknownScriptResult

FENCE = load_script(__file__, "fence")
FINISH_LIST = FENCE + load_script(__file__, "finish_list")
_KEEP_LOCK = FENCE + load_script(__file__, "keep_lock")
_RELEASE = load_script(__file__, "release")
_TURN_SECONDS = 8
_CLAIM = load_script(__file__, "claim")
_REFUSALS = {b"OOM": "it is at maxmemory", b"WRONGTYPE": "a key that should be a list is of another type"}


@dataclass(frozen=True)
class FencedProgress:
    """How far earlier attempts got."""

    chunks_settled: int
    lists_done: int
    is_rotating: bool
    # The key of the last message that the rotation left in the list, or 0.
    anchor: int


class _Locked(BrokerUnavailable):
    """An operation that has begun tries again, as it does while Redis is away."""


def state_key(keyspace: RedisKeys, operation_id: str) -> str:
    return keyspace.layout.key(OPERATION_KEYS + operation_id)


class Fence:
    def __init__(self, keyspace: RedisKeys, journal: Journal) -> None:
        self.keyspace = keyspace
        self.journal = journal
        self.state_key = state_key(keyspace, journal.id)
        self._own_keys = [self.state_key, keyspace.layout.key(f"{OPERATION_KEYS}lock.{journal.queue}")]

    async def claim(self) -> FencedProgress | None:
        """None if the operation was given up instead."""
        journal = self.journal
        try:
            saved = await self._claim_in_turn()
        except BrokerUnavailable as error:
            if journal.attempt > 1:
                raise
            # With nothing to finish, trying again could only strike long after it was asked for.
            await journal.give_up(f"{error} Nothing was changed.")
            return None
        # An owner that stalled until the operation was over has just made its state anew.
        try:
            await journal.renew()
        except TakenOver:
            if await journal.has_left_broker():
                await self.drop_state()
            raise
        match saved:
            case [
                bytes() | None as chunks,
                bytes() | None as lists_done,
                bytes() | None as behind,
                bytes() | None as anchor,
            ]:
                return FencedProgress(
                    int(chunks or 0), int(lists_done or 0), behind is not None, int(anchor or 0)
                )
        raise UnknownScriptResult(saved)

    async def _claim_in_turn(self) -> int | list[Any]:
        ends = time.monotonic() + _TURN_SECONDS
        while time.monotonic() < ends:
            with suppress(_Locked):
                return await self.run(_CLAIM, [])
            await self._drop_stale_lock()
            await asyncio.sleep(0.05)
        return await self.run(_CLAIM, [])

    async def _drop_stale_lock(self) -> None:
        """A rollback revives the lock of an operation that has ended."""
        link, lock_key = self.keyspace.link, self._own_keys[1]
        async with link.attempt() as client:
            holder = (await client.get(lock_key) or b"").decode(errors="replace")
        if await self.journal.has_ended_here(holder.rpartition(".")[2]):
            await link.run(_RELEASE, [holder, lock_key])

    async def keep_lock(self) -> None:
        """Every write does so too. This is for long reads."""
        await self.run_step(_KEEP_LOCK, [])

    async def drop_state(self) -> None:
        await self.keyspace.link.run(_RELEASE, self._own_keys)

    async def run(self, script: str, keys: Sequence[str], *arguments: Any) -> int | list[Any]:
        """Raises Conflict if Redis refused the messages."""
        link = self.keyspace.link
        match await link.run(script, [*self._own_keys, *keys], [self.journal.attempt, *arguments]):
            case None:
                # Or Redis has gone back in time. The next attempt sees that, and carries on from there.
                raise TakenOver
            case b"LOCKED":
                raise _Locked(QUEUE_IS_LOCKED)
            case int() | list() as result:
                return result
            case bytes(text) if cause := _REFUSALS.get(text):
                raise Conflict(
                    f"Redis refused the messages, because {cause}. None was lost; try again after fixing that."
                )
            case unknown:
                raise UnknownScriptResult(unknown)

    async def run_for_number(self, script: str, keys: Sequence[str], *arguments: Any, least: int = 0) -> int:
        result = await self.run(script, keys, *arguments)
        if not isinstance(result, int) or result < least:
            raise UnknownScriptResult(result)
        return result

    async def run_step(self, script: str, keys: Sequence[str], *arguments: Any) -> None:
        if (result := await self.run(script, keys, *arguments)) != 1:
            raise UnknownScriptResult(result)
