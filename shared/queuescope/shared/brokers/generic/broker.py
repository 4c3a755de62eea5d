"""Any other kombu transport: depth, purge and reachability, through one thread so that calls cannot pile up."""

import asyncio
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import kombu
from kombu.exceptions import ChannelError

from queuescope.shared.base.errors import BrokerUnavailable, NotFound
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.base import CALL_SECONDS, CONNECT_SECONDS, Broker, Depth, deadline
from queuescope.shared.brokers.counted_purge import PURGE_SECONDS
from queuescope.shared.brokers.generic.purge import GenericPurge
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.brokers.ports.identity import BrokerIdentity, Place, server_addresses

Result = TypeVar("Result")
_MISSING = Depth(0, exists=False, reason="The queue does not exist on the broker.")


class GenericBroker(Broker):
    def __init__(self, address: BrokerAddress, settings: Settings) -> None:
        super().__init__(address, settings)
        self.identity = BrokerIdentity(_place(address, settings))
        self.control = Unsupported(f"Workers cannot be reached over the {self.transport} transport.")
        self.purge = GenericPurge(self, self._remove_all)
        if self.transport in ("memory", "filesystem"):
            self.unsupported = f"The {self.transport} transport has no server that Queuescope could ask."
        self._connection: Any = None
        self._running: Future[Any] | None = None

    async def close(self) -> None:
        if self._connection:
            with suppress(BrokerUnavailable):
                await self._call(lambda _channel: self._disconnect())

    async def depths(self, queues: Collection[str]) -> dict[str, Depth]:
        return await self._call(lambda channel: {queue: _depth(channel, queue) for queue in queues})

    async def _remove_all(self, queue: str) -> int:
        """Returns the broker's own count of what it removed."""

        def remove(channel: Any) -> int | None:
            depth = _depth(channel, queue)
            if not depth.exists:
                return None
            removed = channel.queue_purge(queue) or 0
            # SQS gives no count, and kombu's is the sum of ten readings of the depth.
            return depth.ready if self.transport == "sqs" else removed

        removed = await self._call(remove, PURGE_SECONDS)
        if removed is None:
            raise NotFound(f"The queue {queue!r} does not exist on the broker.")
        return int(removed)

    async def ping(self) -> None:
        await self.depths([self.settings.task_default_queue])

    async def describe(self) -> tuple[dict[str, Any], list[str]]:
        return {"note": f"Queuescope has no details for the {self.transport} transport."}, []

    async def _call(self, work: Callable[[Any], Result], seconds: float = CALL_SECONDS) -> Result:
        if self.unsupported:
            raise BrokerUnavailable(self.unsupported)
        async with deadline(self.address, seconds, Exception):
            while self._running and not self._running.done():
                await asyncio.sleep(0.02)
            future: Future[Result] = Future()
            future.set_running_or_notify_cancel()
            self._running = future
            # A daemon thread, since an executor's would keep the process alive while the broker hangs.
            threading.Thread(target=self._run, args=(work, future), daemon=True).start()
            return await asyncio.wrap_future(future)

    def _run(self, work: Callable[[Any], Result], future: Future[Result]) -> None:
        try:
            if not self._connection:
                options = {"max_retries": 0} | _quick_options(self.transport)
                self._connection = kombu.Connection(
                    self.address.url,
                    userid=self.settings.broker_user,
                    password=self.settings.broker_password,
                    ssl=self.settings.broker_use_ssl,
                    connect_timeout=CONNECT_SECONDS,
                    transport_options=options | self.settings.broker_transport_options,
                )
            future.set_result(work(self._connection.default_channel))
        except Exception as error:
            self._disconnect()
            future.set_exception(error)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        with suppress(Exception):
            connection.release()


def _place(address: BrokerAddress, settings: Settings) -> Place:
    options = settings.broker_transport_options
    path = (address.endpoints[0].virtual_host or "").strip("/")
    parts = (address.transport, path, options.get("region"), options.get("queue_name_prefix"))
    return Place(space=" ".join(map(str, filter(None, parts))), servers=server_addresses(address.endpoints))


def _quick_options(transport: str) -> dict[str, Any]:
    limits = {"connect_timeout": CONNECT_SECONDS, "read_timeout": 10, "retries": {"total_max_attempts": 1}}
    return {"client-config": limits} if transport == "sqs" else {}


def _depth(channel: Any, queue: str) -> Depth:
    # On SQS even a passive declare creates the queue, so look its name up first.
    if resolve := getattr(channel, "_resolve_queue_url", None):
        try:
            resolve(queue)
        except Exception as error:
            if type(error).__name__ in ("DoesNotExistQueueException", "UndefinedQueueException"):
                return _MISSING
            raise
    try:
        return Depth(channel.queue_declare(queue, passive=True).message_count, exists=True)
    except ChannelError:
        return _MISSING
