"""The messages that an operation has taken off a queue and not yet put in their place, in PostgreSQL."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import msgpack
import zstandard

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.ports.journal import TakenOver

_NOTES_AT_ONCE = 100
_queries = load_queries(__file__, "shelf")


@dataclass(frozen=True)
class StoredShelf:
    database: Database
    operation_id: str
    attempt: int
    undo_of: str | None

    async def read_progress(self) -> bytes | None:
        progress: bytes | None = await self.database.fetchval(_queries["progress"], self.operation_id)
        return progress

    async def save_progress(self, progress: bytes, *, may_repeat: bool) -> None:
        await self._write("save_progress", progress, may_repeat)

    async def put(self, number: int, messages: list[bytes]) -> None:
        await self._write("put", number, zstandard.compress(msgpack.packb(messages), 1), None)

    async def get(self, number: int) -> list[bytes]:
        packed = await self.database.fetchval(_queries["get"], self.operation_id, number)
        return list(msgpack.unpackb(zstandard.decompress(packed))) if packed else []

    async def clear(self, number: int, note: bytes | None = None) -> None:
        await self._write("put", number, None, note)

    async def notes(self, *, of_undone: bool = False) -> AsyncIterator[bytes]:
        operation_id, after = self.undo_of if of_undone else self.operation_id, -1
        while rows := await self.database.fetch(_queries["notes"], operation_id, after, _NOTES_AT_ONCE):
            for row in rows:
                yield row["note"]
            after = rows[-1]["number"]

    async def _write(self, query: str, *arguments: Any) -> None:
        if not await self.database.execute(_queries[query], self.operation_id, self.attempt, *arguments):
            raise TakenOver
