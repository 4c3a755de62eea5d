"""The messages that workers have taken from Redis and not yet acknowledged."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.base import CHUNK_BYTES
from queuescope.shared.brokers.ports.unacked import Rewrite, Unacked, UnackedMessages
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.layout import RedisLayout
from queuescope.shared.brokers.redis.results import UnknownScriptResult
from queuescope.shared.protocol.entries import Selector
from queuescope.shared.protocol.messages import UNREADABLE, load_json, read_task_header
from queuescope.shared.protocol.redelivery import redelivered_message
from queuescope.shared.protocol.rewriting import expired

_TAGS_PER_CALL = 1_000
# The whole index is scanned at every reading. One call holds Redis for a few milliseconds.
_TAGS_PER_SCAN = 10_000
_REWRITES_PER_CALL = 500
# A cancel rewrites a message, and may do so between the read and the script.
_PUSH_ATTEMPTS = 3
_READ_FIELDS = load_script(__file__, "read_fields")
_PUSH_BACK = load_script(__file__, "push_back")
_REPLACE = load_script(__file__, "replace_unacked")


class RedisUnacked(UnackedMessages):
    """Remembers each tag's header, so that a message crosses the network once however long it is held."""

    def __init__(self, keys: RedisKeys) -> None:
        self._keys = keys
        self._link = keys.link
        self._known: dict[bytes, Unacked] = {}
        self._lock = asyncio.Lock()

    @property
    def visibility_timeout_seconds(self) -> float:
        return self._keys.layout.visibility_timeout

    async def read(self) -> list[Unacked]:
        layout = self._keys.layout
        async with self._lock:
            taken = await self._tags(layout)
            # A tag that was taken again may belong to a message that was moved in between.
            known = {tag: e for tag, e in self._known.items() if taken.get(tag) == e.taken_at}
            self._known = known
            unread = [tag for tag in taken if tag not in known]
            position = 0
            while tags := unread[position : position + _TAGS_PER_CALL]:
                values = await self._link.run(
                    _READ_FIELDS, [layout.key(layout.unacked_key)], [CHUNK_BYTES, *tags]
                )
                position += len(values)
                for tag, raw in zip(tags, values, strict=False):
                    if raw:
                        known[tag] = _entry(tag.decode(errors="replace"), taken[tag], raw)
            return sorted(known.values(), key=lambda entry: entry.taken_at)

    async def push_back(self, entry: Unacked, queue: str) -> bool:
        layout, seps = self._keys.layout, self._keys.seps_seen
        sep = next(iter(seps)) if len(seps) == 1 and not layout.knows("sep") else None
        list_key = layout.list_key(queue, layout.step_for(entry.header.priority if entry.header else 0), sep)
        keys = [self._hash_key, layout.key(layout.unacked_index_key), list_key]
        for _ in range(_PUSH_ATTEMPTS):
            async with self._link.attempt() as client:
                stored = await client.hget(self._hash_key, entry.tag)
            if stored is None:
                return False
            arguments = [entry.tag, repr(entry.taken_at), stored, redelivered_message(stored)]
            match await self._link.run(_PUSH_BACK, keys, arguments):
                case b"restored":
                    return True
                case b"missing":
                    return False
                case b"not_a_list":
                    raise Conflict(f"The Redis key {list_key!r}, where it belongs, is not a list.")
                case b"changed":
                    continue
                case unknown:
                    raise UnknownScriptResult(unknown)
        raise Conflict("The message keeps being rewritten. Try again.")

    async def plan_expiries(
        self, tags: Sequence[str], selector: Selector, expiry: str
    ) -> AsyncIterator[list[Rewrite]]:
        position = 0
        while batch := tags[position : position + _REWRITES_PER_CALL]:
            values = await self._link.run(_READ_FIELDS, [self._hash_key], [CHUNK_BYTES, *batch])
            position += len(values)
            if rewrites := [
                Rewrite(tag, value, changed)
                for tag, value in zip(batch, values, strict=False)
                if value and (changed := _expire_value(value, selector, expiry))
            ]:
                yield rewrites

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> list[bool]:
        arguments = [part for rewrite in rewrites for part in rewrite]
        return [bool(done) for done in await self._link.run(_REPLACE, [self._hash_key], arguments)]

    @property
    def _hash_key(self) -> str:
        return self._keys.layout.key(self._keys.layout.unacked_key)

    async def _tags(self, layout: RedisLayout) -> dict[bytes, float]:
        tags: dict[bytes, float] = {}
        cursor = 0
        while True:
            async with self._link.attempt() as client:
                cursor, found = await client.zscan(
                    layout.key(layout.unacked_index_key), cursor, count=_TAGS_PER_SCAN
                )
            tags.update(found)
            if not cursor:
                return tags


def _entry(tag: str, taken_at: float, raw: bytes) -> Unacked:
    try:
        envelope = load_json(raw)[0]
        is_json = envelope.get("content-type") == "application/json"
        return Unacked(tag, taken_at, read_task_header(envelope), len(raw), is_json)
    except UNREADABLE:
        return Unacked(tag, taken_at, None)


def _expire_value(value: bytes, selector: Selector, expiry: str) -> str | None:
    with suppress(*UNREADABLE):
        envelope, *routing = json.loads(value)
        raw = json.dumps(envelope).encode()
        if selector.select([raw]) and (changed := expired(raw, expiry)) and changed != raw:
            return json.dumps([json.loads(changed), *routing])
    return None
