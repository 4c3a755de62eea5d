"""Reads the messages that workers have taken from Redis and not yet acknowledged."""

import asyncio
from dataclasses import dataclass

from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.redis.layout import RedisLayout
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.protocol.messages import UNREADABLE, TaskHeader, load_json, read_task_header

CHUNK_BYTES = 2 * 1024 * 1024
_TAGS_PER_CALL = 1_000
READ_FIELDS = load_script(__file__, "read_fields")


@dataclass(frozen=True, slots=True)
class Unacked:
    tag: str
    # By the worker's clock.
    taken_at: float
    header: TaskHeader | None


class UnackedReader:
    """Remembers each tag's header, so that a message crosses the network once however long it is held."""

    def __init__(self, link: RedisLink) -> None:
        self._link = link
        self._known: dict[bytes, Unacked] = {}
        self._lock = asyncio.Lock()

    async def read(self, layout: RedisLayout) -> list[Unacked]:
        """Oldest first."""
        async with self._lock:
            taken = await self._tags(layout)
            # A tag that was taken again may belong to a message that was moved in between.
            known = {tag: e for tag, e in self._known.items() if taken.get(tag) == e.taken_at}
            self._known = known
            unread = [tag for tag in taken if tag not in known]
            position = 0
            while tags := unread[position : position + _TAGS_PER_CALL]:
                values = await self._link.run(
                    READ_FIELDS, [layout.key(layout.unacked_key)], [CHUNK_BYTES, *tags]
                )
                position += len(values)
                for tag, raw in zip(tags, values, strict=False):
                    if raw:
                        known[tag] = Unacked(tag.decode(errors="replace"), taken[tag], _header(raw))
            return sorted(known.values(), key=lambda entry: entry.taken_at)

    async def _tags(self, layout: RedisLayout) -> dict[bytes, float]:
        tags: dict[bytes, float] = {}
        cursor = 0
        while True:
            async with self._link.attempt() as client:
                cursor, found = await client.zscan(
                    layout.key(layout.unacked_index_key), cursor, count=_TAGS_PER_CALL
                )
            tags.update(found)
            if not cursor:
                return tags


def _header(raw: bytes) -> TaskHeader | None:
    try:
        return read_task_header(load_json(raw)[0])
    except UNREADABLE:
        return None
