"""An asyncio Redis client for any Redis URL that Celery takes: plain, TLS, socket, failover or Sentinel."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from kombu.utils.url import url_to_parts
from redis import exceptions
from redis.asyncio import Redis, Sentinel
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.brokers.address import BrokerAddress, verify_mode
from queuescope.shared.brokers.base import CALL_SECONDS, CONNECT_SECONDS, deadline

# Short enough to pass over two dead addresses within one call's deadline.
_PROBE_SECONDS = 0.7


def _common_options() -> dict[str, Any]:
    return {
        "protocol": 2,
        # Deadlines are set around whole calls. A retry could repeat a script that already ran.
        "socket_timeout": None,
        "retry": Retry(NoBackoff(), 0),
        "socket_connect_timeout": CONNECT_SECONDS,
        "driver_info": None,
    }


class RedisLink:
    def __init__(self, address: BrokerAddress, transport_options: Mapping[str, Any]) -> None:
        self.address = address
        self._sentinels: list[Redis] = []
        try:
            if address.transport == "sentinel":
                self._clients = [self._through_sentinels(transport_options)]
            else:
                self._clients = [Redis(**_client_options(endpoint)) for endpoint in address.endpoints]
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
            if not self._chosen:
                await self._choose()
            try:
                yield self.client
            except (exceptions.ConnectionError, exceptions.TimeoutError, asyncio.CancelledError):
                # The idle connections may be just as dead, and each would cost a later call its deadline.
                await self.client.connection_pool.disconnect(inuse_connections=False)
                self._chosen = len(self._clients) == 1
                raise

    async def run(self, script: str, keys: Sequence[str | bytes], args: Sequence[Any] = ()) -> Any:
        """Runs a Lua script as one attempt."""
        async with self.attempt() as client:
            if script not in self._scripts:
                self._scripts[script] = client.register_script(script)
            return await self._scripts[script](keys, args, client)

    async def close(self) -> None:
        for client in (*self._clients, *self._sentinels):
            with suppress(exceptions.RedisError, OSError):
                await client.aclose(close_connection_pool=True)

    async def _choose(self) -> None:
        for client in self._clients:
            self.client = client
            with suppress(exceptions.RedisError, OSError):
                await asyncio.wait_for(self.client.ping(), _PROBE_SECONDS)
                self._chosen = True
                return

    def _through_sentinels(self, transport_options: Mapping[str, Any]) -> Redis:
        if not transport_options.get("master_name"):
            raise InvalidInput('A sentinel:// broker needs {"master_name": "…"} in broker_transport_options.')
        options = _client_options(self.address.endpoints[0])
        del options["host"], options["port"]
        quick = {"socket_timeout": _PROBE_SECONDS, "socket_connect_timeout": _PROBE_SECONDS}
        manager = Sentinel(
            [(each.hostname or "127.0.0.1", each.port or 26379) for each in self.address.endpoints],
            min_other_sentinels=transport_options.get("min_other_sentinels", 0),
            sentinel_kwargs=_common_options() | (transport_options.get("sentinel_kwargs") or {}) | quick,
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
            "username": parts.username,
            "password": parts.password,
        }
    else:
        database = endpoint.virtual_host
        options |= {"host": endpoint.hostname or "127.0.0.1", "port": endpoint.port or 6379}
        options |= {"username": endpoint.userid, "password": endpoint.password, "socket_keepalive": True}
    number = str(database or "").strip("/ ") or "0"
    if not number.isdecimal():
        raise InvalidInput(
            "The Redis database in the broker URL must be a number, as in redis://host:6379/0."
        )
    return options | {"db": int(number)} | _tls_options(endpoint.ssl)


def _tls_options(given: bool | dict[str, Any]) -> dict[str, Any]:
    if not given:
        return {}
    # Like kombu, a bare rediss:// URL checks no certificate.
    options: dict[str, Any] = dict(given) if isinstance(given, dict) else {"ssl_cert_reqs": "none"}
    options["ssl_cert_reqs"] = verify_mode(options.get("ssl_cert_reqs", "required"))
    if options["ssl_cert_reqs"] == ssl.CERT_NONE:
        options["ssl_check_hostname"] = False
    return options | {"ssl": True}
