"""The PostgreSQL pool. Every outage surfaces as DatabaseUnavailable."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

import asyncpg
import orjson

from queuescope.shared.base.database_probes import is_silent, shares_sessions
from queuescope.shared.base.database_url import malformed, parse_database_url
from queuescope.shared.base.errors import DatabaseUnavailable, InvalidInput
from queuescope.shared.base.masking import describe_error
from queuescope.shared.base.readings import SharedReading

if TYPE_CHECKING:
    Connection = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.Connection

OnConnect = Callable[["asyncpg.Connection[asyncpg.Record]"], Awaitable[None]]

COMMAND_TIMEOUT_SECONDS = 60
# A request that has waited this long asks whether the server answers at all, and gives that question the rest.
_SUSPICION_SECONDS = 0.75
_SILENCE_SECONDS = 3.0
# How long a finding of silence, or a read-only session, is trusted.
_RECHECK_SECONDS = 1.0

_OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InternalClientError,
)
_IS_READ_ONLY = "SELECT WHERE current_setting('transaction_read_only')::bool"
_somebody_waits = ContextVar("somebody_waits", default=False)


@contextmanager
def somebody_waiting() -> Iterator[None]:
    """Within this, a frozen server fails a call in under 4 s. A slow query on a live server runs on."""
    token = _somebody_waits.set(True)
    try:
        yield
    finally:
        _somebody_waits.reset(token)


class Database:
    """Connects on first use. Values for `jsonb` go in and come out as Python objects."""

    def __init__(self, url: str, max_connections: int = 10, on_connect: OnConnect | None = None) -> None:
        self._given_url = url
        self.url = parse_database_url(url)
        self._on_connect = on_connect
        self._has_own_sessions = False
        self._read_only_at: float | None = None
        self._answered_at = self._silent_at = float("-inf")
        self._silence = SharedReading(self._probe_silence)
        self._pool = asyncpg.create_pool(
            **self.url.connect_options,
            min_size=0,
            max_size=max_connections,
            command_timeout=COMMAND_TIMEOUT_SECONDS,
            init=self._prepare,
            reset=_keep_session,
        )

    def second_pool(self, max_connections: int, on_connect: OnConnect) -> "Database":
        return Database(self._given_url, max_connections, on_connect)

    async def __aenter__(self) -> Self:
        await self._pool
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pool.close(), 2)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        held: list[Connection] = []
        try:
            async with self._unless_silent(held):
                held.append(await self._acquire())
                yield held[0]
            self._answered_at = time.monotonic()
        except asyncpg.ReadOnlySQLTransactionError as error:
            self._note_read_only()
            raise self._unavailable(error) from None
        except _OUTAGES as error:
            raise self._unavailable(error) from None
        except asyncpg.InterfaceError as error:
            if isinstance(error, ValueError):
                raise
            raise self._unavailable(error) from None
        finally:
            if held:
                with suppress(*_OUTAGES, asyncpg.InterfaceError):
                    await self._pool.release(held[0], timeout=2)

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

    async def takes_writes(self) -> bool:
        if read_only := await self.execute(_IS_READ_ONLY):
            self._note_read_only()
        return not read_only

    def _note_read_only(self) -> None:
        self._read_only_at = self._read_only_at or time.monotonic()

    async def _acquire(self) -> Connection:
        if self._read_only_at and time.monotonic() - self._read_only_at > _RECHECK_SECONDS:
            # A session stays read-only, or on the old primary, after the cause has passed.
            self._read_only_at = None
            await self._pool.expire_connections()
        try:
            return await self._pool.acquire(timeout=2 * self.url.connect_options["timeout"])
        except ValueError:
            # The parser's own message can quote a piece of the password.
            raise malformed(self.url.masked) from None
        except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise self._unavailable(error) from None

    @asynccontextmanager
    async def _unless_silent(self, held: list[Connection]) -> AsyncIterator[None]:
        if not _somebody_waits.get():
            yield
            return
        if time.monotonic() - self._silent_at < _RECHECK_SECONDS:
            raise TimeoutError
        async with asyncio.timeout(None) as limit:
            watch = asyncio.create_task(self._end_on_silence(limit, held))
            try:
                yield
            finally:
                watch.cancel()

    async def _end_on_silence(self, limit: asyncio.Timeout, held: list[Connection]) -> None:
        while True:
            await asyncio.sleep(_SUSPICION_SECONDS)
            if await self._silence.get(_SUSPICION_SECONDS / 2, patience_seconds=0):
                break
        if not held:
            limit.reschedule(0)
            return
        # Cancelling a query, or rolling back, would wait for the server again.
        with suppress(asyncpg.InterfaceError):
            held[0].terminate()

    async def _probe_silence(self) -> bool:
        began = time.monotonic()
        silent = await is_silent(self.url, _SILENCE_SECONDS) and self._answered_at < began
        if silent:
            self._silent_at = time.monotonic()
        return silent

    def _unavailable(self, error: BaseException) -> DatabaseUnavailable:
        silent = isinstance(error, TimeoutError) or time.monotonic() - self._silent_at < _RECHECK_SECONDS
        cause = "it did not answer in time" if silent else describe_error(error)
        return DatabaseUnavailable(f"Cannot use the database at {self.url.masked}: {cause}.")

    async def _prepare(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        try:
            await self._require_own_session(connection)
            await connection.set_type_codec(
                "jsonb",
                schema="pg_catalog",
                format="binary",
                encoder=lambda value: b"\x01" + orjson.dumps(value),
                decoder=lambda data: orjson.loads(data[1:]),
            )
            # Optional filters are written `$1 IS NULL OR …`, which only a plan made for the values can drop.
            # The idle limit frees the row locks of a replica whose network went silent.
            status = await connection.execute(
                "SET plan_cache_mode = force_custom_plan; SET jit = off; SET timezone = 'UTC';"
                f"SET idle_in_transaction_session_timeout = '60s'; {_IS_READ_ONLY}"
            )
            if status == "SELECT 1":
                self._note_read_only()
            if self._on_connect:
                await self._on_connect(connection)
        except BaseException:
            connection.terminate()  # the pool's polite close would wait for a frozen server
            raise

    async def _require_own_session(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        if self._has_own_sessions:
            return
        # A pooler makes up the process id that it tells its clients.
        status = await connection.execute(f"SELECT WHERE pg_backend_pid() <> {connection.get_server_pid()}")
        if status == "SELECT 1" and await shares_sessions(self.url):
            raise InvalidInput(
                f"The database at {self.url.masked} is behind a pooler in transaction mode, such as PgBouncer. "
                "Queuescope keeps prepared statements and settings in its sessions. Connect straight to "
                "PostgreSQL, or set pool_mode = session for this database."
            )
        self._has_own_sessions = True


async def _keep_session(_connection: object) -> None:
    """The default reset costs a round trip for each use, and would undo `_prepare`."""
