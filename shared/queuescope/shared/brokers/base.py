"""The interface of every broker adapter. Failures surface as BrokerUnavailable."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.health import BrokerHealth
from queuescope.shared.brokers.ports.browse import Browse
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.brokers.ports.census import Counting
from queuescope.shared.brokers.ports.control import Control
from queuescope.shared.brokers.ports.edit import Edit
from queuescope.shared.brokers.ports.events import Events
from queuescope.shared.brokers.ports.identity import BrokerIdentity
from queuescope.shared.brokers.ports.peek import Peek
from queuescope.shared.brokers.ports.publish import Publish
from queuescope.shared.brokers.ports.purge import Purge
from queuescope.shared.brokers.ports.unacked import UnackedMessages
from queuescope.shared.protocol.routing import Binding
from queuescope.shared.protocol.traits import Traits

ONLY_NAMED_QUEUES = "A queue is listed only if the settings, a worker or a task's event names it."
CONNECT_SECONDS = 2.0
CALL_SECONDS = 2.8
# The most message bytes that one call carries.
CHUNK_BYTES = 2 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Depth:
    ready: int | None
    exists: bool | None
    consumers: int | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Interest:
    """What is known of a queue from elsewhere than the broker."""

    # Settings or workers name it, so it may be declared at any time.
    is_named: bool = False
    workers: frozenset[str] = frozenset()
    # Its runs that are recorded as queued.
    recorded: int = 0


class Broker(ABC):
    # Why nothing at all can be read from this transport, if so.
    unsupported: str | None = None
    traits = Traits()

    identity: BrokerIdentity
    control: Control | Unsupported
    events: Events | Unsupported = Unsupported("Celery sends no events over this transport.")
    unacked: UnackedMessages | Unsupported = Unsupported(
        "Only Redis shows unacknowledged messages. RabbitMQ requeues them itself when a worker disconnects."
    )
    peek: Peek | Unsupported = Unsupported("This broker cannot show a message without delivering it.")
    browse: Browse | Unsupported
    counting: Counting | Unsupported = Unsupported("Only RabbitMQ needs an operation to count a queue.")
    edit: Edit | Unsupported
    publish: Publish | Unsupported = Unsupported("Queuescope can send tasks only on Redis and RabbitMQ.")
    # Every transport can purge. Not every one has `purge.trash`.
    purge: Purge

    def __init__(self, address: BrokerAddress, settings: Settings) -> None:
        self.address = address
        self.settings = settings
        self.transport = address.transport
        self.bindings: Collection[Binding] = ()
        self.browse = Unsupported(f"The {self.transport} transport cannot show messages without taking them.")
        self.edit = Unsupported(
            f"Only Redis and RabbitMQ can change chosen messages in a queue, and this broker is {self.transport}. "
            "Cancel the tasks, or purge the queue."
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def depths(self, queues: Collection[str]) -> dict[str, Depth]:
        """Passive: declares nothing."""

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    async def describe(self) -> tuple[dict[str, Any], list[str]]:
        """The health details and warnings."""

    async def discover(self, known: Collection[str], *, thorough: bool) -> set[str]:
        """Queues and bindings that one bounded look at the broker shows."""
        return set()

    async def find_queues(self, known: Collection[str]) -> set[str]:
        """Every queue that the broker has shown so far. The sampler calls this each second, to search on."""
        return set()

    @property
    def unlisted_reason(self) -> str | None:
        """Why `find_queues` may miss queues, if it may."""
        return f"The {self.transport} transport does not name its queues. {ONLY_NAMED_QUEUES}"

    async def watch_depths(self, queues: Mapping[str, Interest], *, patrols: bool) -> dict[str, Depth]:
        """For reading again and again: where asking disturbs the broker, this asks only with a reason."""
        return await self.depths(queues)

    async def remove_plugin_routes(self) -> None:
        """Removes the ways by which workers with the plugin reach Queuescope, unless another listens there."""
        return

    def adopt(self, transport_options: Mapping[str, Any]) -> None:
        """Takes the options that workers reported, where the settings leave them open."""
        return

    async def health(self) -> BrokerHealth:
        health = BrokerHealth(transport=self.transport, url=self.address.masked_url, reachable=False)
        try:
            async with deadline(self.address):
                await self.ping()
                health.reachable = True
                began = time.perf_counter()
                await self.ping()  # again, so that connecting is not counted
                health.latency_ms = round((time.perf_counter() - began) * 1000, 2)
                health.details, health.warnings = await self.describe()
        except BrokerUnavailable as error:
            health.error = str(error)
        return health


@asynccontextmanager
async def deadline(
    address: BrokerAddress, seconds: float | None = CALL_SECONDS, *driver_errors: type[BaseException]
) -> AsyncIterator[None]:
    """Bounds a block of broker calls, and turns its failures into BrokerUnavailable."""
    failures: tuple[type[BaseException], ...] = (OSError, *driver_errors)
    try:
        async with asyncio.timeout(seconds):
            yield
    except failures as error:
        raise BrokerUnavailable(
            f"Cannot use the broker at {address.masked_url}: {address.describe(error)}."
        ) from None
