"""An attempt's hold on an operation's state in Redis. Its scripts change nothing after a takeover."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from queuescope.shared.base.errors import BrokerUnavailable, Conflict
from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.ports.journal import Journal, TakenOver
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.lists import OPERATION_KEYS
from queuescope.shared.brokers.redis.results import UnknownScriptResult

FENCE = load_script(__file__, "fence")
_CLAIM = load_script(__file__, "claim")
_REFUSALS = {b"OOM": "it is at maxmemory", b"WRONGTYPE": "a key that should be a list is of another type"}


@dataclass(frozen=True)
class Progress:
    """How far earlier attempts got."""

    # None before the first chunk, and once Redis has evicted the state.
    chunks_settled: int | None
    lists_done: int
    is_rotating: bool


class Fence:
    def __init__(self, keyspace: RedisKeys, journal: Journal) -> None:
        self.keyspace = keyspace
        self.journal = journal
        self.state_key = keyspace.layout.key(OPERATION_KEYS + journal.id)

    async def claim(self) -> Progress | None:
        """None if the operation was given up instead."""
        journal = self.journal
        try:
            saved = await self.run(_CLAIM, [])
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
            case [bytes() | None as chunks, bytes() | None as lists_done, bytes() | None as behind]:
                return Progress(int(chunks) if chunks else None, int(lists_done or 0), behind is not None)
        raise UnknownScriptResult(saved)

    async def drop_state(self) -> None:
        async with self.keyspace.link.attempt() as client:
            await client.delete(self.state_key)

    async def run(self, script: str, keys: Sequence[str], *arguments: Any) -> int | list[Any]:
        """Raises Conflict if Redis refused the messages."""
        link = self.keyspace.link
        match await link.run(script, [self.state_key, *keys], [self.journal.attempt, *arguments]):
            case None:
                raise TakenOver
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
