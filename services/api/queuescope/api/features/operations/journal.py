"""An operation's row in PostgreSQL, as seen by the attempt that is carrying it out."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal, Self

import msgpack
import zstandard
from asyncpg import Record

from queuescope.api.features.operations.models import Kind
from queuescope.api.web.context import Context
from queuescope.shared.base.database import Connection
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.entries import Identity, Selector

LEASE_SECONDS = 5

Scope = Literal["message", "matching", "queue", "runs"]

QUERIES = load_queries(__file__, "journal")


class TakenOver(Exception):
    """A later attempt carries on, and this one must stop."""


@dataclass(kw_only=True)
class Plan:
    """In the order of the `begin` query."""

    kind: Kind
    scope: Scope
    queue: str
    target: str | None = None
    task_name: str | None = None
    q: str | None = None
    task_ids: list[str] | None = None
    permanent: bool = False
    list_keys: list[str]
    undo_of: str | None = None
    username: str
    total: int

    def selector(self, context: Context) -> Selector:
        show_args = context.settings.queue_browser_show_args
        return Selector(task_name=self.task_name, q=self.q, task_ids=self.task_ids, show_args=show_args)


@dataclass(kw_only=True)
class Job(Plan):
    context: Context
    id: str
    attempt: int
    created_at: datetime
    phase: str
    error: str | None
    scanned: int
    missed: int
    affected: int
    chunks: int

    @classmethod
    def of(cls, context: Context, row: Record) -> Self:
        return cls(
            context=context, **{each.name: row[each.name] for each in fields(cls) if each.name != "context"}
        )

    async def write(self, query: str, *arguments: Any) -> None:
        if not await self.context.database.execute(QUERIES[query], self.id, self.attempt, *arguments):
            raise TakenOver

    async def renew(self) -> None:
        await self.write("renew", LEASE_SECONDS, self.scanned, self.missed, self.total)

    async def give_up(self, reason: str) -> None:
        """What is already off the queue still goes to the trash, and then the operation ends as failed."""
        await self.write("give_up", reason)
        self.error = reason

    async def store(self, list_index: int, identities: list[Identity], messages: list[bytes] | None) -> None:
        """Once this returns, the broker may forget the messages."""
        packed = zstandard.compress(msgpack.packb(messages), 1) if messages and not self.permanent else None
        task_ids, task_names = zip(*identities, strict=True)
        async with self.context.database.connection() as connection:
            await self._add_chunk(connection, list_index, task_ids, task_names, packed)

    async def last_chunk(self) -> Record | None:
        return await self.context.database.fetchrow(QUERIES["last_chunk"], self.id) if self.chunks else None

    async def trash_numbers(self) -> list[int]:
        """For an undo, the chunks that are still to put back."""
        return list(await self.context.database.fetchval(QUERIES["trash_numbers"], self.undo_of))

    async def trash_chunk(self, number: int) -> Record:
        if chunk := await self.context.database.fetchrow(QUERIES["trash_chunk"], self.undo_of, number):
            return chunk
        raise TakenOver

    async def note_restored(self, number: int, chunk: Record) -> None:
        self.scanned = self.affected + len(chunk["task_ids"])
        async with self.context.database.transaction() as connection:
            await self._add_chunk(
                connection, chunk["list_index"], chunk["task_ids"], chunk["task_names"], None
            )
            await connection.execute(QUERIES["empty_trash_chunk"], self.undo_of, number)

    async def _add_chunk(
        self, connection: Connection, list_index: int, task_ids: Any, task_names: Any, packed: bytes | None
    ) -> None:
        columns = (list_index, task_ids, task_names, packed, self.scanned)
        if await connection.execute(QUERIES["add_chunk"], self.id, self.attempt, *columns) != "INSERT 0 1":
            raise TakenOver
        self.chunks += 1
        self.affected += len(task_ids)


def unpack_messages(chunk: Record) -> list[bytes]:
    return list(msgpack.unpackb(zstandard.decompress(chunk["messages"])))
