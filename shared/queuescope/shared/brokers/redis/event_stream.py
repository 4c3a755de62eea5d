"""The capped Redis Stream that holds batches until a replica has stored them, and the relay's lease."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from redis.exceptions import ResponseError

from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.base import CALL_SECONDS
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.brokers.redis.results import UnknownScriptResult

LEASE_SECONDS = 2.0
_GROUP = "writers"
_ABANDONED_SECONDS = 6 * 3600
_CLAIM_AFTER_SECONDS = 5
_ENTRIES_PER_READ = 4
_BLOCK_SECONDS = 1
_CONFIRM_LEASE_SECONDS = 10

_HOLD_LEASE, _APPEND, _REMOVE, _MEASURE = (
    load_script(__file__, name) for name in ("hold_lease", "append_batch", "remove_batches", "measure_stream")
)


class Entry(NamedTuple):
    id: bytes
    events: int
    packed: bytes


def stream_keys(name: str) -> list[str]:
    """The stream, its count of events, and the lease."""
    return [name, f"{name}.count", f"{name}.lease"]


class EventStream:
    def __init__(self, link: RedisLink, name: str, replica_id: str, cap_bytes: int) -> None:
        self._link = link
        *self._keys, self._lease = stream_keys(name)
        self._replica_id = replica_id
        self._configured_cap_bytes = self._cap_bytes = cap_bytes
        self._surely_held_until = self._confirm_at = 0.0

    async def hold_lease(self, seconds: float = LEASE_SECONDS) -> bool:
        began = time.monotonic()
        surely_held_until, self._surely_held_until = self._surely_held_until, 0.0
        holds = False
        # A lease that has not lapsed is still ours, unless Redis lost it. Two then relay until the next check.
        if seconds and began < min(surely_held_until, self._confirm_at):
            async with self._link.attempt() as client:
                holds = (
                    await client.expire(self._lease, int(seconds)) and time.monotonic() < surely_held_until
                )
        if not holds:
            holds = _yes_or_no(
                await self._link.run(_HOLD_LEASE, [self._lease], [self._replica_id, int(seconds * 1000)])
            )
            self._confirm_at = began + _CONFIRM_LEASE_SECONDS
        if holds:
            self._surely_held_until = began + seconds
        return holds

    async def append(self, packed: bytes, events: int) -> bool:
        """False when the stream is full."""
        arguments = [packed, events, self._cap_bytes, _ABANDONED_SECONDS, _GROUP]
        return _yes_or_no(await self._link.run(_APPEND, self._keys, arguments))

    async def read(self, *, claim: bool) -> list[Entry] | None:
        """New entries, or with `claim` first those that a dead replica left. None while there is no stream."""
        stream = self._keys[0]
        async with self._link.attempt(CALL_SECONDS + _BLOCK_SECONDS) as client:
            try:
                found = []
                if claim:
                    idle = _CLAIM_AFTER_SECONDS * 1000
                    _, found, *_ = await client.xautoclaim(
                        stream, _GROUP, self._replica_id, idle, count=_ENTRIES_PER_READ
                    )
                if not found:
                    streams = await client.xreadgroup(
                        _GROUP, self._replica_id, {stream: ">"}, _ENTRIES_PER_READ, _BLOCK_SECONDS * 1000
                    )
                    found = [entry for _, entries in streams or () for entry in entries]
            except ResponseError as error:
                if "NOGROUP" in str(error) or "no longer exists" in str(error):
                    return None
                raise
        return [Entry(id_, int(fields[b"events"]), fields[b"batch"]) for id_, fields in found if fields]

    async def remove(self, entries: Iterable[Entry]) -> None:
        pairs = [value for entry in entries for value in (entry.id, entry.events)]
        await self._link.run(_REMOVE, self._keys, [_GROUP, *pairs])

    async def measure(self) -> tuple[int, float]:
        """The events that wait, and how long the oldest has waited."""
        events, age_ms = await self._link.run(_MEASURE, self._keys)
        return max(events, 0), max(age_ms, 0) / 1000

    async def tidy(self) -> None:
        """Keeps the cap under a tenth of maxmemory, and forgets replicas that are long gone."""
        async with self._link.attempt() as client:
            limit = (await client.info("memory")).get("maxmemory")
            self._cap_bytes = min(
                self._configured_cap_bytes, limit // 10 if limit else self._configured_cap_bytes
            )
            if await client.exists(self._keys[0]):
                for consumer in await client.xinfo_consumers(self._keys[0], _GROUP):
                    if not consumer["pending"] and consumer["idle"] > 600_000:
                        await client.xgroup_delconsumer(self._keys[0], _GROUP, consumer["name"])


def _yes_or_no(result: object) -> bool:
    if result not in (0, 1):
        raise UnknownScriptResult(result)
    return result == 1
