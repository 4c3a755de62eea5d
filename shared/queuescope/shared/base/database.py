"""The PostgreSQL pool. Every outage surfaces as DatabaseUnavailable."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import asyncpg
import orjson

from queuescope.shared.base.errors import DatabaseUnavailable, InvalidInput
from queuescope.shared.base.masking import describe_error, mask_url

if TYPE_CHECKING:
    Connection = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.Connection

OnConnect = Callable[["asyncpg.Connection[asyncpg.Record]"], Awaitable[None]]

CONNECT_TIMEOUT_SECONDS = 5
COMMAND_TIMEOUT_SECONDS = 60

_OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InternalClientError,
)


class Database:
    """Connects on first use. Values for `jsonb` go in and come out as Python objects."""

    def __init__(self, url: str, max_connections: int = 10, on_connect: OnConnect | None = None) -> None:
        if not url.lower().startswith(("postgres://", "postgresql://")):
            raise InvalidInput(f"The database URL {mask_url(url)} must start with postgresql://.")
        self._url = url
        self._masked_url = mask_url(url)
        self._pool = asyncpg.create_pool(
            url,
            min_size=0,
            max_size=max_connections,
            timeout=CONNECT_TIMEOUT_SECONDS,
            command_timeout=COMMAND_TIMEOUT_SECONDS,
            init=partial(_prepare, on_connect),
            reset=_keep_session,
        )

    def second_pool(self, max_connections: int, on_connect: OnConnect) -> "Database":
        return Database(self._url, max_connections, on_connect)

    async def __aenter__(self) -> Self:
        await self._pool
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pool.close(), 2)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            connection = await self._pool.acquire(timeout=2 * CONNECT_TIMEOUT_SECONDS)
        except ValueError:
            # The parser's own message can quote a piece of the password.
            raise InvalidInput(
                f"The database URL {self._masked_url} is malformed. Percent-encode special characters."
            ) from None
        except (*_OUTAGES, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise self._unavailable(error) from None
        try:
            yield connection
        except _OUTAGES as error:
            raise self._unavailable(error) from None
        except asyncpg.InterfaceError as error:
            if isinstance(error, ValueError):
                raise
            raise self._unavailable(error) from None
        finally:
            with suppress(*_OUTAGES, asyncpg.InterfaceError):
                await self._pool.release(connection, timeout=2)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection, connection.transaction():
            yield connection

    async def fetch(self, query: str, *arguments: Any) -> list[asyncpg.Record]:
        async with self.connection() as connection:
            return await connection.fetch(query, *arguments)

    async def fetchrow(self, query: str, *arguments: Any) -> asyncpg.Record | None:
        async with self.connection() as connection:
            return await connection.fetchrow(query, *arguments)

    async def fetchval(self, query: str, *arguments: Any) -> Any:
        async with self.connection() as connection:
            return await connection.fetchval(query, *arguments)

    async def execute(self, query: str, *arguments: Any) -> int:
        """Returns how many rows the statement changed."""
        async with self.connection() as connection:
            count = (await connection.execute(query, *arguments)).rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    def _unavailable(self, error: BaseException) -> DatabaseUnavailable:
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else describe_error(error)
        return DatabaseUnavailable(f"Cannot use the database at {self._masked_url}: {cause}.")


async def _prepare(on_connect: OnConnect | None, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
    await connection.set_type_codec(
        "jsonb",
        schema="pg_catalog",
        format="binary",
        encoder=lambda value: b"\x01" + orjson.dumps(value),
        decoder=lambda data: orjson.loads(data[1:]),
    )
    # Optional filters are written `$1 IS NULL OR …`, which only a plan made for the values can drop.
    # The idle limit frees the row locks of a replica whose network went silent.
    await connection.execute(
        "SET plan_cache_mode = force_custom_plan; SET jit = off; SET timezone = 'UTC';"
        "SET idle_in_transaction_session_timeout = '60s'"
    )
    if on_connect:
        await on_connect(connection)


async def _keep_session(_connection: object) -> None:
    """The default reset costs a round trip for each use, and would undo `_prepare`."""
