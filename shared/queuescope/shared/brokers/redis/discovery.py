"""Finds queues, bindings and separators on Redis, a bounded piece of the keyspace at a time."""

import re
from collections.abc import Collection

from queuescope.shared.base.masking import storable
from queuescope.shared.brokers.redis.layout import RedisLayout, escape_glob, split_binding
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.protocol.messages import parse_task_header
from queuescope.shared.protocol.routing import Binding, is_task_queue

_KEYS_PER_SCAN = 1_000
_NUMBERED = re.compile(r"(.*[^\W_])([\W_]{1,4})\d", re.DOTALL)


class RedisDiscovery:
    def __init__(self, link: RedisLink, event_exchange: str) -> None:
        self._link = link
        self._event_exchange = event_exchange
        self._cursor = 0
        self._exchanges: set[str] = set()
        self.bindings: set[Binding] = set()
        self.queues: set[str] = set()
        self.seps: set[str] = set()

    async def look(self, layout: RedisLayout, known: Collection[str], *, thorough: bool) -> None:
        keys = await self._scan(layout, steps=20 if thorough else 1)
        marker = layout.binding_key("").removeprefix(layout.global_keyprefix)
        found = {key.removeprefix(marker) for key in keys if key.startswith(marker)}
        unread = {e for e in found - self._exchanges if is_task_queue(e) and e != self._event_exchange}
        self._exchanges |= unread
        if thorough:
            self.bindings.clear()
            # Celery names an automatic queue's exchange after it, so those need no scan.
            unread = self._exchanges | set(known)
        await self._read_bindings(layout, sorted(unread))
        self.queues = {binding.queue for binding in self.bindings} | set(known)
        await self._find_seps(layout, keys)

    async def _scan(self, layout: RedisLayout, steps: int) -> list[str]:
        keys: list[str] = []
        for _ in range(steps):
            async with self._link.attempt() as client:
                match = escape_glob(layout.global_keyprefix) + "*"
                self._cursor, found = await client.scan(self._cursor, match, _KEYS_PER_SCAN)
            keys += (key.decode(errors="replace").removeprefix(layout.global_keyprefix) for key in found)
            if not self._cursor:
                break
        return keys

    async def _read_bindings(self, layout: RedisLayout, exchanges: list[str]) -> None:
        if not exchanges:
            return
        async with self._link.attempt() as client, client.pipeline(transaction=False) as pipeline:
            for exchange in exchanges:
                pipeline.srandmember(layout.binding_key(exchange), _KEYS_PER_SCAN)
            tables = await pipeline.execute()
        for exchange, members in zip(exchanges, tables, strict=True):
            if not members:
                self._exchanges.discard(exchange)
            for member in members:
                if parsed := split_binding(
                    storable(member.decode(errors="replace")), [layout.sep, *self.seps]
                ):
                    sep, (routing_key, pattern, queue) = parsed
                    if is_task_queue(queue):
                        self.seps.add(sep)
                        self.bindings.add(
                            Binding(exchange, "topic" if pattern else "direct", routing_key, queue)
                        )

    async def _find_seps(self, layout: RedisLayout, keys: list[str]) -> None:
        """A list of tasks called <known queue><punctuation><digit> shows a separator that is in use."""
        for key in keys:
            numbered = _NUMBERED.fullmatch(key) if key[-1:].isdigit() and key not in self.queues else None
            if numbered and numbered[1] in self.queues and numbered[2] not in self.seps:
                async with self._link.attempt() as client:
                    is_list = await client.type(layout.key(key)) == b"list"
                    if is_list and parse_task_header(await client.lindex(layout.key(key), -1) or b""):
                        self.seps.add(numbered[2])
