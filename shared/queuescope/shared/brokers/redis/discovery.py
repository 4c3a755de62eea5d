"""Finds queues, bindings and separators on Redis, a bounded piece of the keyspace at a time."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

from queuescope.shared.base.masking import storable
from queuescope.shared.brokers.redis.layout import RedisLayout, escape_glob, split_binding
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.protocol.messages import parse_task_header
from queuescope.shared.protocol.routing import Binding, has_plain_name, is_task_queue

_KEYS_PER_SCAN = 1_000
_REREAD_TABLES = 2
NUMBERED = re.compile(r"(.*[^\W_])([\W_]{1,4})\d", re.DOTALL)


class RedisDiscovery:
    def __init__(self, link: RedisLink, event_exchange: str) -> None:
        self._link = link
        self._event_exchange = event_exchange
        self._cursor = 0
        # The bindings of each exchange that was read, the least recently read first.
        self._tables: dict[str, set[Binding]] = {}
        self.bindings: set[Binding] = set()
        self.queues: set[str] = set()
        self.seps: set[str] = set()

    async def look(self, layout: RedisLayout, known: Collection[str], *, thorough: bool) -> None:
        keys = await self._scan(layout, steps=20 if thorough else 1)
        unread = self._new_exchanges(layout, keys)
        if thorough:
            # Celery names an automatic queue's exchange after it, so those need no scan.
            unread |= {*self._tables, *known}
        await self._read_bindings(layout, sorted(unread), known)
        await self._find_seps(layout, keys)

    async def follow(
        self, layout: RedisLayout, table_keys: list[bytes], known: Collection[str], *, reread: bool
    ) -> None:
        """Reads the bindings that are new, and with `reread` a few of the others."""
        unread = self._new_exchanges(layout, _names(layout, table_keys)) | (set(known) - self._tables.keys())
        if reread:
            self._tables = {name: table for name, table in self._tables.items() if table or name in known}
            unread.update(islice(self._tables, _REREAD_TABLES))
        await self._read_bindings(layout, sorted(unread), known)

    def _new_exchanges(self, layout: RedisLayout, keys: list[str]) -> set[str]:
        marker = layout.binding_key("").removeprefix(layout.global_keyprefix)
        found = (key.removeprefix(marker) for key in keys if key.startswith(marker))
        return {
            e for e in found if not self._tables.get(e) and is_task_queue(e) and e != self._event_exchange
        }

    async def _scan(self, layout: RedisLayout, steps: int) -> list[str]:
        keys: list[str] = []
        for _ in range(steps):
            async with self._link.attempt() as client:
                match = escape_glob(layout.global_keyprefix) + "*"
                self._cursor, found = await client.scan(self._cursor, match, _KEYS_PER_SCAN)
            keys += _names(layout, found)
            if not self._cursor:
                break
        return keys

    async def _read_bindings(self, layout: RedisLayout, exchanges: list[str], known: Collection[str]) -> None:
        if exchanges:
            async with self._link.attempt() as client, client.pipeline(transaction=False) as pipeline:
                for exchange in exchanges:
                    pipeline.srandmember(layout.binding_key(exchange), _KEYS_PER_SCAN)
                tables = await pipeline.execute()
            for exchange, members in zip(exchanges, tables, strict=True):
                self._tables.pop(exchange, None)
                self._tables[exchange] = set(self._parse(layout, exchange, members))
            self.bindings = set().union(*self._tables.values())
        self.queues = {binding.queue for binding in self.bindings} | set(known)

    def _parse(self, layout: RedisLayout, exchange: str, members: list[bytes]) -> Iterator[Binding]:
        for member in members:
            if parsed := split_binding(storable(member.decode(errors="replace")), [layout.sep, *self.seps]):
                sep, (routing_key, pattern, queue) = parsed
                if has_plain_name(queue):
                    self.seps.add(sep)
                    yield Binding(exchange, "topic" if pattern else "direct", routing_key, queue)

    async def _find_seps(self, layout: RedisLayout, keys: list[str]) -> None:
        """A list of tasks called <known queue><punctuation><digit> shows a separator that is in use."""
        for key in keys:
            numbered = NUMBERED.fullmatch(key) if key[-1:].isdigit() and key not in self.queues else None
            if numbered and numbered[1] in self.queues and numbered[2] not in self.seps:
                async with self._link.attempt() as client:
                    is_list = await client.type(layout.key(key)) == b"list"
                    if is_list and parse_task_header(await client.lindex(layout.key(key), -1) or b""):
                        self.seps.add(numbered[2])


def _names(layout: RedisLayout, keys: list[bytes]) -> list[str]:
    return [key.decode(errors="replace").removeprefix(layout.global_keyprefix) for key in keys]
