"""An asyncio Redis client for any Redis URL that Celery takes: plain, TLS, socket, failover or Sentinel."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from kombu.utils.imports import symbol_by_name
from kombu.utils.url import url_to_parts
from redis import exceptions
from redis.asyncio import Redis, Sentinel
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript
from redis.credentials import CredentialProvider

from queuescope.shared.base.errors import BrokerUnavailable, InvalidInput
from queuescope.shared.base.masking import describe_error
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.base import CALL_SECONDS, CONNECT_SECONDS, deadline
from queuescope.shared.brokers.redis.master import MasterGuard, tells_of_failover
from queuescope.shared.brokers.tls import tls_options

# Short enough to pass over two dead addresses within one call's deadline.
_PROBE_SECONDS = 0.7
_ROLE_CHECK_SECONDS = 5
# Without these, each connection would send CLIENT SETINFO. Celery 5.5 holds redis-py at 5.2.
_UNANNOUNCED = (
    {"driver_info": None}
    if "driver_info" in inspect.signature(Redis.__init__).parameters
    else {"lib_name": None, "lib_version": None}
)


async def _take_connection(pool: Any) -> Any:
    # Only redis-py 5.2 wants a command's name, and later releases warn of one.
    name = inspect.signature(pool.get_connection).parameters.get("command_name")
    return await pool.get_connection(*(["PING"] if name and name.default is name.empty else []))


def _common_options() -> dict[str, Any]:
    return {
        "protocol": 2,
        # Deadlines are set around whole calls. A retry could repeat a script that already ran.
        "socket_timeout": None,
        "retry": Retry(NoBackoff(), 0),
        "socket_connect_timeout": CONNECT_SECONDS,
        **_UNANNOUNCED,
    }


class RedisLink:
    def __init__(self, address: BrokerAddress, transport_options: Mapping[str, Any]) -> None:
        self.address = address
        self._sentinels: list[Redis] = []
        self._guard = MasterGuard()
        self._role_checks: asyncio.Task[None] | None = None
        try:
            if address.transport == "sentinel":
                self._clients = [self._through_sentinels(transport_options)]
            else:
                self._clients = [Redis(**self._options(endpoint)) for endpoint in address.endpoints]
        except TypeError as error:
            raise InvalidInput(f"An option for {address.masked_url} is not valid: {error}.") from None
        self._chosen = len(self._clients) == 1
        self._scripts: dict[str, AsyncScript] = {}
        self.client = self._clients[0]

    @property
    def db(self) -> int:
        return int(self.client.connection_pool.connection_kwargs["db"])

    @asynccontextmanager
    async def attempt(self, seconds: float | None = CALL_SECONDS) -> AsyncIterator[Any]:
        """Yields the client for one bounded block of commands. Driver errors become BrokerUnavailable."""
        async with deadline(self.address, seconds, exceptions.RedisError):
            if not self._role_checks:
                self._role_checks = asyncio.create_task(self._keep_checking_role())
            if not self._chosen:
                await self._choose()
            try:
                yield self.client
            except (exceptions.ConnectionError, exceptions.TimeoutError, asyncio.CancelledError):
                # The idle connections may be just as dead, and each would cost a later call its deadline.
                await self.client.connection_pool.disconnect(inuse_connections=False)
                self._chosen = len(self._clients) == 1
                raise
            except exceptions.ResponseError as error:
                if tells_of_failover(error):
                    await self._guard.drop_all()
                    self._chosen = len(self._clients) == 1
                raise

    @asynccontextmanager
    async def own_connection(self) -> AsyncIterator[Any]:
        """For a subscriber. It is closed afterwards, so that no other caller gets it with the subscription."""
        async with self.attempt() as client:
            pool = client.connection_pool
            connection = await _take_connection(pool)
        try:
            yield connection
        finally:
            await connection.disconnect(nowait=True)
            await pool.release(connection)

    async def run(self, script: str, keys: Sequence[str | bytes], args: Sequence[Any] = ()) -> Any:
        """Runs a Lua script as one attempt."""
        async with self.attempt() as client:
            if script not in self._scripts:
                self._scripts[script] = client.register_script(script)
            return await self._scripts[script](keys, args, client)

    async def close(self) -> None:
        if checks := self._role_checks:
            self._role_checks = None
            checks.cancel()
            await asyncio.wait([checks], timeout=1)
        for client in (*self._clients, *self._sentinels):
            with suppress(exceptions.RedisError, OSError):
                await client.aclose(close_connection_pool=True)

    async def _keep_checking_role(self) -> None:
        """A link that only reads or listens would never be told that its server was demoted."""
        while self._role_checks:
            await asyncio.sleep(_ROLE_CHECK_SECONDS)
            if self._guard.has_connections:
                with suppress(BrokerUnavailable):
                    await self._check_role()

    async def _check_role(self) -> None:
        async with self.attempt() as client:
            connection = await _take_connection(client.connection_pool)
            try:
                await self._guard.examine(connection)
            finally:
                await client.connection_pool.release(connection)

    def _options(self, endpoint: Any) -> dict[str, Any]:
        return _client_options(endpoint) | {"redis_connect_func": self._guard.greet}

    async def _choose(self) -> None:
        # The one in use goes first, since leaving it costs the subscriber a gap.
        for client in sorted(self._clients, key=lambda each: each is not self.client):
            self.client = client
            with suppress(exceptions.RedisError, OSError):
                await asyncio.wait_for(self.client.ping(), _PROBE_SECONDS)
                self._chosen = True
                return

    def _through_sentinels(self, transport_options: Mapping[str, Any]) -> Redis:
        if not transport_options.get("master_name"):
            raise InvalidInput('A sentinel:// broker needs {"master_name": "…"} in broker_transport_options.')
        options = self._options(self.address.endpoints[0])
        del options["host"], options["port"]
        quick = {"socket_timeout": _PROBE_SECONDS, "socket_connect_timeout": _PROBE_SECONDS}
        own = dict(transport_options.get("sentinel_kwargs") or {})
        if own.get("ssl"):
            own |= _tls_options({name: v for name, v in own.items() if name.startswith("ssl_")} or True)
        manager = Sentinel(
            [(each.hostname or "127.0.0.1", each.port or 26379) for each in self.address.endpoints],
            min_other_sentinels=transport_options.get("min_other_sentinels", 0),
            sentinel_kwargs=_common_options() | own | quick,
            **options,
        )
        self._sentinels = manager.sentinels
        master: Redis = manager.master_for(transport_options["master_name"])
        return master


def _client_options(endpoint: Any) -> dict[str, Any]:
    options = _common_options()
    if "://" in (endpoint.hostname or ""):
        parts = url_to_parts(endpoint.hostname)
        database = parts.query.get("virtual_host")
        options |= {
            "unix_socket_path": f"/{parts.path}",
            "username": parts.username or endpoint.userid,
            "password": parts.password or endpoint.password,
        }
    else:
        database = endpoint.virtual_host
        options |= {"host": endpoint.hostname or "127.0.0.1", "port": endpoint.port or 6379}
        options |= {"username": endpoint.userid, "password": endpoint.password, "socket_keepalive": True}
    if endpoint.credential_provider:
        provider = _credential_provider(endpoint.credential_provider)
        options |= {"username": None, "password": None, "credential_provider": provider}
    number = str(database or "").strip("/ ") or "0"
    if not number.isdecimal():
        raise InvalidInput(
            "The Redis database in the broker URL must be a number, as in redis://host:6379/0."
        )
    return options | {"db": int(number)} | _tls_options(endpoint.ssl)


def _credential_provider(name: str) -> CredentialProvider:
    try:
        provider = symbol_by_name(name)()
    except Exception as error:
        raise InvalidInput(
            f"Cannot load the credential provider {name!r} ({describe_error(error)})."
        ) from None
    if not isinstance(provider, CredentialProvider):
        raise InvalidInput(f"The credential provider {name!r} is not a redis.CredentialProvider.")
    return provider


def _tls_options(given: bool | dict[str, Any]) -> dict[str, Any]:
    if not given:
        return {}
    return {f"ssl_{name}": value for name, value in tls_options(given).items() if name != "ssl"} | {
        "ssl": True
    }
