"""One lazily opened AMQP connection, for any RabbitMQ URL that Celery takes."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection
from aio_pika.connection import make_url
from aiormq.connection import TransportFactory
from aiormq.exceptions import AMQPChannelError, AMQPError, ChannelInvalidStateError
from yarl import URL

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.base import CALL_SECONDS, CONNECT_SECONDS, deadline
from queuescope.shared.brokers.tls import tls_context

# RuntimeError is aio-pika's word for a connection that closed under it.
DRIVER_ERRORS = (AMQPError, ChannelInvalidStateError, RuntimeError, EOFError)
_HEARTBEAT_SECONDS = 10


class RabbitLink:
    def __init__(self, address: BrokerAddress, purpose: str, *, publishes: bool = False) -> None:
        # Replaces the driver's way of opening a socket, for the next connection.
        self.transport_factory: TransportFactory | None = None
        self.address = address
        self._purpose = purpose
        self._publishes = publishes
        self._endpoints = [_url_and_tls(endpoint) for endpoint in address.endpoints]
        self._connection: AbstractConnection | None = None
        self._lock = asyncio.Lock()
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def attempt(self, seconds: float | None = CALL_SECONDS) -> AsyncIterator[AbstractConnection]:
        """Yields the connection for one bounded block. Driver errors become BrokerUnavailable."""
        async with deadline(self.address, seconds, *DRIVER_ERRORS):
            connection = await self._connected()
            try:
                yield connection
            except AMQPChannelError:
                raise
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if task and not task.cancelling():
                    # The driver cancels its callers when the connection drops.
                    self.discard(connection)
                    raise ConnectionError("the connection was lost") from None
                # During an alarm RabbitMQ blocks publishers and does not notice them leave, so new
                # connections would pile up. Heartbeats close a publishing connection that is really dead.
                if not self._publishes:
                    self.discard(connection)
                raise
            except (OSError, *DRIVER_ERRORS):
                self.discard(connection)
                raise

    @asynccontextmanager
    async def channel(self, seconds: float | None = CALL_SECONDS) -> AsyncIterator[AbstractChannel]:
        """A disposable channel with publisher confirms, within one attempt."""
        async with self.attempt(seconds) as connection:
            channel = await connection.channel()
            try:
                yield channel
            except asyncio.CancelledError:
                self._close_later(channel)
                raise
            except BaseException:
                await _close_quietly(channel)
                raise
            await _close_quietly(channel)

    def discard(self, connection: AbstractConnection) -> None:
        if connection is self._connection:
            self._connection = None
            self._close_later(connection)

    async def close(self) -> None:
        if self._connection:
            self.discard(self._connection)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _close_later(self, resource: AbstractConnection | AbstractChannel) -> None:
        task = asyncio.create_task(_close_quietly(resource))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def _connected(self) -> AbstractConnection:
        async with self._lock:
            current = self._connection
            if current and current.transport and not current.transport.connection.is_closed:
                return current
            for left in reversed(range(len(self._endpoints))):
                try:
                    self._connection = await self._connect(*self._endpoints[0])
                    break
                except (OSError, *DRIVER_ERRORS):
                    self._endpoints.append(self._endpoints.pop(0))
                    if not left:
                        raise
            assert self._connection
            return self._connection

    async def _connect(self, url: URL, tls: ssl.SSLContext | None) -> AbstractConnection:
        name = f"queuescope {self._purpose}"
        connection = aio_pika.Connection(url, ssl_context=tls, client_properties={"connection_name": name})
        connection.kwargs["transport_factory"] = self.transport_factory
        await connection.connect(CONNECT_SECONDS / min(len(self._endpoints), 3))
        return connection


async def _close_quietly(resource: AbstractConnection | AbstractChannel) -> None:
    with suppress(OSError, *DRIVER_ERRORS):
        await asyncio.wait_for(resource.close(), 1)


def _url_and_tls(endpoint: Any) -> tuple[URL, ssl.SSLContext | None]:
    url = make_url(
        host=endpoint.hostname or "localhost",
        port=endpoint.port or (5671 if endpoint.ssl else 5672),
        login=endpoint.userid or "guest",
        password=endpoint.password or "guest",
        virtualhost=endpoint.virtual_host or "/",
        ssl=bool(endpoint.ssl),
        heartbeat=_HEARTBEAT_SECONDS,
    )
    method = (endpoint.login_method or "PLAIN").upper()
    if method not in ("PLAIN", "AMQPLAIN", "EXTERNAL"):
        raise InvalidInput(f"The login method {method} is not supported. Use PLAIN or EXTERNAL.")
    # AMQPLAIN sends the same name and password as PLAIN, which the driver speaks.
    url = url.update_query(auth="external" if method == "EXTERNAL" else "plain")
    return url, tls_context(endpoint.ssl) if endpoint.ssl else None
