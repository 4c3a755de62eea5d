"""Telling a copy of a database from its original, so that only one of them acts on the broker.

A restored dump always starts as a copy, because an original that is silent may only be restarting. A copy of
the server's files looks like a failover, and counts as a copy if the original is running beside it.
"""

import asyncio
import time
from datetime import datetime

from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.ports.events import buffer_name
from queuescope.shared.brokers.ports.identity import PRESENCE_LAPSE_SECONDS, BrokerIdentity
from queuescope.shared.installation.record import Installation, last_ingest_report

COPY_NOTICE = (
    "This database is a copy. The original's pauses, cancels, undo and alert notifications are off here. "
    "If it replaces the original, run `queuescope restored`."
)
_LOOK_SECONDS = 1

_queries = load_queries(__file__, "copies")


async def settle_origin(database: Database, identity: BrokerIdentity) -> Installation:
    """Makes the database a copy if it is one, and otherwise notes the server that it is on now."""
    ends = time.monotonic() + PRESENCE_LAPSE_SECONDS
    reported_at = await last_ingest_report(database)
    while not (installation := await Installation.load(database)).is_on_noted_server:
        if installation.is_restored_dump:
            await become_copy(database, installation)
        elif not await _has_rival(database, identity, installation, reported_at):
            await installation.note_database(database)
        elif time.monotonic() > ends:
            await become_copy(database, installation)
        else:
            # After a failover the rival is one of our own services, which notes the new server or lets go.
            await asyncio.sleep(_LOOK_SECONDS)
    return installation


async def _has_rival(
    database: Database, identity: BrokerIdentity, installation: Installation, reported_at: datetime | None
) -> bool:
    if installation.noted_database_ids:
        return await identity.is_present(installation.id)
    # In a rolling upgrade, the ingest that reads the buffer reports to this database.
    return (
        installation.predates_marks
        and await last_ingest_report(database) == reported_at
        and await identity.first_buffer(buffer_name(installation.id)) == "read"
    )


async def is_running(installation_id: str, identity: BrokerIdentity) -> bool:
    return (
        await identity.is_present(installation_id)
        or await identity.first_buffer(buffer_name(installation_id)) == "read"
    )


async def become_copy(database: Database, installation: Installation) -> None:
    """Does nothing if another service has settled the matter since `installation` was read."""
    async with database.transaction() as connection:
        await connection.execute(_queries["lock"])
        current = await Installation.load(connection)
        if (current.id, current.is_on_noted_server) == (installation.id, installation.is_on_noted_server):
            await connection.execute(_queries["become_copy"])
            await current.note_database(connection)


async def become_original(database: Database) -> None:
    """The id stays new, in case the original returns."""
    async with database.transaction() as connection:
        await connection.execute(_queries["lock"])
        await connection.execute(_queries["become_original"])


async def list_interrupted_queues(database: Database) -> list[str]:
    return [row["queue"] for row in await database.fetch(_queries["list_interrupted_queues"])]


async def resume_operations(database: Database) -> int:
    """Apart from `become_original`, since the original has usually finished them after the dump."""
    return await database.execute(_queries["resume_operations"])


async def refuse_inherited(database: Database, created_at: datetime) -> None:
    """For an undo: the original has the same trash, and both would put it back."""
    copied_at = (await Installation.load(database)).copied_at
    if copied_at and created_at < copied_at:
        raise Conflict(f"Only the original installation can undo that. {COPY_NOTICE}")
