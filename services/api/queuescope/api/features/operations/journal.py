"""An operation's row in PostgreSQL, as seen by the attempt that is carrying it out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal, Self

import msgpack
import zstandard
from asyncpg import Record

from queuescope.api.features.operations.models import KindName
from queuescope.api.features.operations.shelf import StoredShelf
from queuescope.api.web.context import Context
from queuescope.shared.base.database import Connection
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.ports.journal import Chunk, TakenOver, TrashedChunk
from queuescope.shared.protocol.entries import Identity, Selector

LEASE_SECONDS = 5

Scope = Literal["message", "matching", "queue", "runs"]

QUERIES = load_queries(__file__, "journal")


@dataclass(kw_only=True)
class Intent:
    """What was asked for, once it is checked. In the order of the `begin` query."""

    kind: KindName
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
    message_ids: list[str] | None = None

    @property
    def wants_one(self) -> bool:
        """Even if the queue holds it twice."""
        return self.scope == "message" or len(self.message_ids or ()) == 1

    def selector(self, context: Context) -> Selector:
        return Selector(
            task_name=self.task_name,
            q=self.q,
            task_ids=self.task_ids,
            message_ids=self.message_ids,
            show_args=context.settings.queue_browser_show_args,
            skips_cancelled=self.kind == "cancel" and self.scope != "runs",
        )


@dataclass(kw_only=True)
class Job(Intent):
    """One attempt at an operation, and the `Journal` that the broker's ports are given."""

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
    rolled_back: bool

    @classmethod
    def of(cls, context: Context, row: Record) -> Self:
        return cls(
            context=context, **{each.name: row[each.name] for each in fields(cls) if each.name != "context"}
        )

    @property
    def did_nothing(self) -> bool:
        return bool(self.error) and not self.affected

    @property
    def shelf(self) -> StoredShelf:
        return StoredShelf(self.context.database, self.id, self.attempt, self.undo_of)

    @property
    def trash_seconds(self) -> float:
        return self.context.settings.trash_retention_hours * 3600

    async def write(self, query: str, *arguments: Any) -> None:
        if not await self.context.database.execute(QUERIES[query], self.id, self.attempt, *arguments):
            raise TakenOver

    async def renew(self) -> None:
        await self.write("renew", LEASE_SECONDS, self.scanned, self.missed, self.total)

    async def has_left_broker(self) -> bool:
        return bool(await self.context.database.fetchval(QUERIES["has_left_broker"], self.id))

    async def has_ended_here(self, operation_id: str) -> bool:
        return bool(await self.context.database.fetchval(QUERIES["has_ended_here"], operation_id))

    def note_queue_changed(self) -> None:
        self.context.forget_readings()

    async def give_up(self, reason: str) -> None:
        await self.write("give_up", reason)
        self.error = reason

    async def store(
        self,
        list_index: int,
        identities: list[Identity],
        messages: list[bytes] | None,
        anchors: list[int] | None = None,
    ) -> None:
        packed = zstandard.compress(msgpack.packb(messages), 1) if messages and not self.permanent else None
        task_ids, task_names = zip(*identities, strict=True)
        async with self.context.database.connection() as connection:
            await self._add_chunk(
                connection,
                list_index,
                task_ids,
                task_names,
                packed,
                msgpack.packb(anchors) if anchors and packed else None,
            )

    async def store_count(self, removed: int, began_at: datetime) -> None:
        self.affected = self.scanned = self.total = removed
        self.chunks = await self.context.database.execute(
            QUERIES["add_guessed_chunks"], self.id, self.attempt, removed, self.queue, began_at
        )

    async def last_chunk(self) -> Chunk | None:
        row = await self.context.database.fetchrow(QUERIES["last_chunk"], self.id) if self.chunks else None
        return _read_chunk(row) if row else None

    async def own_chunk(self, number: int) -> Chunk:
        if row := await self.context.database.fetchrow(QUERIES["chunk"], self.id, number):
            return _read_chunk(row)
        raise TakenOver

    async def note_rollback(self) -> None:
        await self.write("note_rollback")
        self.rolled_back = True

    async def note_lost(self, count: int) -> None:
        await self.write("note_lost", count)

    async def trash_numbers(self) -> list[int]:
        return list(await self.context.database.fetchval(QUERIES["trash_numbers"], self.undo_of))

    async def trash_chunk(self, number: int) -> Chunk:
        if row := await self.context.database.fetchrow(QUERIES["trash_chunk"], self.undo_of, number):
            return _read_chunk(row)
        raise TakenOver

    async def note_restored(self, chunk: Chunk) -> None:
        self.scanned = self.affected + len(chunk.task_ids)
        async with self.context.database.transaction() as connection:
            await self._add_chunk(connection, chunk.list_index, chunk.task_ids, chunk.task_names, None)
            await connection.execute(QUERIES["empty_trash_chunk"], self.undo_of, chunk.number)

    async def trashed_chunks(self) -> list[TrashedChunk]:
        return await read_trashed_chunks(self.context, self.undo_of)

    async def anchors(self, number: int) -> list[int]:
        return list(
            msgpack.unpackb(await self.context.database.fetchval(QUERIES["anchors"], self.undo_of, number))
        )

    async def note_back(self, chunk: Chunk, count: int, skipped: Collection[int] = ()) -> None:
        async with self.context.database.transaction() as connection:
            start = await connection.fetchval(
                QUERIES["note_back"], self.undo_of, chunk.number, count, self.id
            )
            if start is None:
                return
            self.scanned = self.affected + count - start
            task_ids, task_names = chunk.task_ids[start:count], chunk.task_names[start:count]
            await self._add_chunk(connection, chunk.list_index, task_ids, task_names, None)
            if spared := sum(start <= at < count for at in skipped):
                await connection.execute(QUERIES["count_skipped"], self.id, spared)

    async def rewind_trash(self, restored: Mapping[int, int]) -> None:
        await self.write("rewind_trash", list(restored), list(restored.values()))
        self.rolled_back = True

    async def follows_rollback(self) -> bool:
        return bool(await self.context.database.fetchval(QUERIES["follows_rollback"], self.undo_of))

    async def taken_since(self, task_ids: list[str]) -> set[str]:
        return set(await self.context.database.fetchval(QUERIES["taken_since"], self.undo_of, task_ids))

    async def _add_chunk(
        self,
        connection: Connection,
        list_index: int,
        task_ids: Any,
        task_names: Any,
        packed: bytes | None,
        anchors: bytes | None = None,
    ) -> None:
        columns = (list_index, task_ids, task_names, packed, self.scanned, anchors)
        if await connection.execute(QUERIES["add_chunk"], self.id, self.attempt, *columns) != "INSERT 0 1":
            raise TakenOver
        self.chunks += 1
        self.affected += len(task_ids)


async def read_trashed_chunks(context: Context, removal_id: str | None) -> list[TrashedChunk]:
    return [TrashedChunk(*row) for row in await context.database.fetch(QUERIES["trashed_chunks"], removal_id)]


def _read_chunk(row: Record) -> Chunk:
    messages = msgpack.unpackb(zstandard.decompress(row["messages"])) if row["messages"] else []
    anchors = msgpack.unpackb(row["anchors"]) if row["anchors"] else []
    return Chunk(row["number"], row["list_index"], row["task_ids"], row["task_names"], messages, anchors)
