"""Questions about the server that need a connection outside the pool."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import asyncpg

from queuescope.shared.base.database_url import DatabaseUrl

_BACKEND = "SELECT pg_backend_pid()"


async def is_silent(url: DatabaseUrl, seconds: float) -> bool:
    """A refusal is an answer too."""
    with suppress(OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError):
        try:
            async with asyncio.timeout(seconds), _connection(url) as connection:
                await connection.execute("SELECT")
        except TimeoutError:
            return True
    return False


async def shares_sessions(url: DatabaseUrl) -> bool:
    """Whether a pooler hands one client's session to another between transactions."""
    async with _connection(url) as first, _connection(url) as second:
        backend = await first.fetchval(_BACKEND)
        if await second.fetchval(_BACKEND) == backend:
            return True
        async with second.transaction():
            return bool(
                await second.fetchval(_BACKEND) == backend or await first.fetchval(_BACKEND) != backend
            )


@asynccontextmanager
async def _connection(url: DatabaseUrl) -> AsyncIterator["asyncpg.Connection[asyncpg.Record]"]:
    # Named statements would stay behind in a pooler's sessions.
    connection = await asyncpg.connect(
        **url.connect_options, statement_cache_size=0, command_timeout=url.connect_options["timeout"]
    )
    try:
        yield connection
    finally:
        connection.terminate()
