"""Reads the fronts of Redis lists, and finds lists and prefixes that nobody reads."""

import asyncio
from collections.abc import Collection
from itertools import islice

from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.base import CHUNK_BYTES
from queuescope.shared.brokers.ports.peek import Front, Peek
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.layout import ALL_STEPS, RedisLayout, escape_glob
from queuescope.shared.protocol.messages import TaskHeader, parse_task_header

_PARALLEL_READS = 4
_READ_LIST = load_script(__file__, "read_list")


class RedisPeek(Peek):
    def __init__(self, keys: RedisKeys, control_exchange: str) -> None:
        self._keys = keys
        self._mailbox = f"{control_exchange}.pidbox"

    @property
    def key_prefix(self) -> str:
        return self._keys.layout.global_keyprefix

    async def fronts(self, queues: Collection[str]) -> list[Front]:
        owners = {each.key: queue for queue in queues for each in self._keys.lists(queue)}
        filled = iter([key for key, length in (await self._keys.lengths(owners)).items() if length > 0])
        fronts: list[Front] = []
        while chunk := list(islice(filled, _PARALLEL_READS)):
            found = await asyncio.gather(*(self._headers(key, 1) for key in chunk))
            for key, headers in zip(chunk, found, strict=True):
                fronts += [Front(owners[key], header.task_id if header else None) for header in headers]
        return fronts

    async def ready_ids(self, queue: str, most: int) -> set[str] | None:
        ids = set()
        for key, length in (await self._keys.lengths(each.key for each in self._keys.lists(queue))).items():
            headers = await self._headers(key, length) if 0 < length <= most else []
            if len(headers) != length or not all(headers) or await self._headers(key, 1) != headers[:1]:
                return None
            ids |= {header.task_id for header in headers if header}
        return ids

    async def stray_lists(self, queues: Collection[str]) -> dict[str, dict[str, int]]:
        keys = self._keys
        seps = sorted({keys.layout.sep, RedisLayout().sep, *keys.seps_seen})
        owners = {
            each.key: queue
            for queue in queues
            for each in set(keys.possible_lists(queue, ALL_STEPS, seps)) - set(keys.lists(queue))
        }
        strays: dict[str, dict[str, int]] = {}
        for key, length in (await keys.lengths(owners)).items():
            if length > 0:
                strays.setdefault(owners[key], {})[key] = length
        return strays

    async def other_key_prefixes(self) -> list[str]:
        suffix = RedisLayout().binding_key(self._mailbox)
        async with self._keys.link.attempt() as client:
            _, keys = await client.scan(0, f"*{escape_glob(suffix)}", 5_000)
        prefixes = {key.decode(errors="replace").removesuffix(suffix) for key in keys}
        return sorted(prefixes - {self.key_prefix})

    async def _headers(self, key: str, count: int) -> list[TaskHeader | None]:
        """The next messages of a list. For a few thousand at most: see `read_list.lua`."""
        headers: list[TaskHeader | None] = []
        while (wanted := min(count - len(headers), 250)) and (
            entries := await self._keys.link.run(_READ_LIST, [key], [len(headers), wanted, CHUNK_BYTES])
        ):
            headers += map(parse_task_header, entries)
        return headers
