"""Applies the numbered files in `migrations/`, under a lock, so that any number of services may start."""

from pathlib import Path

import asyncpg
import structlog

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.resources import load_queries

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
_LONGEST_MIGRATION_SECONDS = 3600

_queries = load_queries(__file__, "schema_migrations")
_log = structlog.get_logger()


async def migrate(database: Database) -> list[str]:
    """Returns the names of the migrations that it applied."""
    async with database.transaction() as connection:
        await connection.execute(_queries["lock"], timeout=_LONGEST_MIGRATION_SECONDS)
        try:
            # Asking first lets a role without CREATE run on a schema that is up to date.
            if not await connection.fetchval(_queries["exists"]):
                await connection.execute(_queries["create"])
            pending = await list_pending(connection)
            for version, path in pending.items():
                await connection.execute(path.read_text(encoding="utf-8"), timeout=_LONGEST_MIGRATION_SECONDS)
                await connection.execute(_queries["record"], version)
                _log.debug("migration_applied", name=path.stem)
        except (asyncpg.InsufficientPrivilegeError, asyncpg.DuplicateTableError) as error:
            raise Conflict(
                f"Cannot migrate the database: {error}. Queuescope needs a database or schema of its own, "
                "and a role that may create tables there."
            ) from None
    return [path.stem for path in pending.values()]


async def list_pending(database: Database | Connection) -> dict[int, Path]:
    """The migrations that the database lacks, by version. Only reads, and refuses a newer schema."""
    known = {int(path.name.partition("_")[0]): path for path in MIGRATIONS}
    if not await database.fetchval(_queries["exists"]):
        return known
    applied = {row["version"] for row in await database.fetch(_queries["list"])}
    if newer := applied - known.keys():
        raise Conflict(
            f"The database has schema version {max(newer)}, and this Queuescope knows only up to "
            f"{max(known)}. Upgrade Queuescope."
        )
    return {version: path for version, path in known.items() if version not in applied}
