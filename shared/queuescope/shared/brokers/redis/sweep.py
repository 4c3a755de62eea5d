"""The sampler's steady search of the whole keyspace: for lists that hold tasks, and for bindings."""

import time
from collections.abc import Collection
from itertools import islice

from queuescope.shared.base.masking import storable
from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.redis.discovery import NUMBERED
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.layout import RedisLayout, escape_glob
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.protocol.messages import TaskHeader, parse_task_header
from queuescope.shared.protocol.routing import is_our_own

# One call holds Redis for about ten milliseconds.
_KEYS_PER_SCAN = 10_000
_MOST_SCANS_PER_STEP = 25
_LIST_PASS_SECONDS = 40
_BINDING_PASS_SECONDS = 400
_LISTS_PER_CALL = 500
_MOST_OTHER_LISTS = 200_000
# Redis keeps no list for an empty queue, and one that drains should not drop off the page at once.
_DRAINED_SECONDS = 3600
_ENVELOPE_LISTS = load_script(__file__, "envelope_lists")


class PacedScan:
    """Spreads each pass over `pass_seconds`, whatever the number of keys."""

    def __init__(self, link: RedisLink, pass_seconds: float, rest_seconds: float) -> None:
        self._link = link
        self._pass_seconds = pass_seconds
        self._rest_seconds = rest_seconds
        self._cursor = 0
        self._began = float("-inf")

    async def step(self, match: str, kind: str) -> list[bytes]:
        if not self._cursor:
            if time.monotonic() - self._began < self._rest_seconds:
                return []
            self._began = time.monotonic()
        keys: list[bytes] = []
        for _ in range(_MOST_SCANS_PER_STEP):
            # A cursor counts with its bits reversed, so it tells which share of the keys is done.
            done = int(f"{self._cursor:064b}"[::-1], 2) / 2**64
            if done > (time.monotonic() - self._began) / self._pass_seconds:
                break
            async with self._link.attempt() as client:
                self._cursor, found = await client.scan(self._cursor, match, _KEYS_PER_SCAN, kind)
            keys += found
            if not self._cursor:
                break
        return keys


class RedisSweep:
    def __init__(self, keys: RedisKeys, rest_seconds: float) -> None:
        self._keys = keys
        self._rest_seconds = rest_seconds
        self._lists = PacedScan(keys.link, _LIST_PASS_SECONDS, min(2 * rest_seconds, 10))
        self._tables = PacedScan(keys.link, _BINDING_PASS_SECONDS, 6 * rest_seconds)
        self._reread_at = 0.0
        # Each list of tasks, with its queue and when it was last seen.
        self._task_lists: dict[str, tuple[str, float]] = {}
        # The hashes of the other lists' names, oldest first.
        self._other_lists: dict[int, None] = {}

    async def step(self, known: Collection[str]) -> set[str]:
        """Cheap enough to call every second. Returns every queue found so far."""
        layout, discovery = self._keys.layout, self._keys.discovery
        now = time.monotonic()
        tables = await self._tables.step(escape_glob(layout.binding_key("")) + "*", "set")
        if reread := now >= self._reread_at:
            self._reread_at = now + 2 * self._rest_seconds
            # A list may have come to hold tasks since it was looked into.
            for oldest in list(islice(self._other_lists, 1)):
                del self._other_lists[oldest]
        await discovery.follow(layout, tables, known, reread=reread)

        unknown = []
        for raw in await self._lists.step(escape_glob(layout.global_keyprefix) + "*", "list"):
            key = storable(raw.decode(errors="replace"))
            if key in self._task_lists:
                self._task_lists[key] = self._task_lists[key][0], now
            elif hash(key) not in self._other_lists and key.encode() == raw:
                unknown.append(key)
        for start in range(0, len(unknown), _LISTS_PER_CALL):
            await self._look_into(unknown[start : start + _LISTS_PER_CALL], now)
        self._task_lists = {
            key: found
            for key, found in self._task_lists.items()
            if now - found[1] < _DRAINED_SECONDS and key.startswith(layout.global_keyprefix)
        }
        return {binding.queue for binding in discovery.bindings} | {q for q, _ in self._task_lists.values()}

    async def _look_into(self, keys: list[str], now: float) -> None:
        link = self._keys.link
        likely = {keys[index - 1] for index in await link.run(_ENVELOPE_LISTS, keys)}
        for key in keys:
            if key in likely:
                async with link.attempt() as client, client.pipeline(transaction=False) as pipeline:
                    ends = await pipeline.lindex(key, -1).lindex(key, 0).execute(raise_on_error=False)
                if not (entries := [end for end in ends if isinstance(end, bytes)]):
                    continue
                header = next(filter(None, map(parse_task_header, entries)), None)
                if header and (queue := await self._queue_of(key, header)):
                    self._task_lists[key] = queue, now
                    continue
            if len(self._other_lists) < _MOST_OTHER_LISTS:
                self._other_lists[hash(key)] = None

    async def _queue_of(self, key: str, header: TaskHeader) -> str | None:
        """None for a list of our own, or of a fleet with a longer key prefix."""
        layout, discovery = self._keys.layout, self._keys.discovery
        name = key.removeprefix(layout.global_keyprefix)
        if is_our_own(name):
            return None
        if name == header.routing_key or name in discovery.queues:
            return name
        for sep in (layout.sep, RedisLayout().sep, *discovery.seps):
            if name[-1:].isdecimal() and name[:-1].endswith(sep):
                name = name[: -1 - len(sep)]
                discovery.seps.add(sep)
                break
        else:
            numbered = NUMBERED.fullmatch(name)
            if numbered and (numbered[1] == header.routing_key or numbered[1] in discovery.queues):
                name = numbered[1]
                discovery.seps.add(numbered[2])
        if header.routing_key and (prefix := name.removesuffix(header.routing_key)) not in ("", name):
            theirs = RedisLayout(global_keyprefix=layout.key(prefix))
            async with self._keys.link.attempt() as client:
                if await client.exists(theirs.binding_key(header.exchange or header.routing_key)):
                    return None
        return name or None
