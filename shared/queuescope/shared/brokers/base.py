"""The interface of every broker adapter. Failures surface as BrokerUnavailable."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.health import BrokerHealth
from queuescope.shared.protocol.messages import label
from queuescope.shared.protocol.routing import Binding

CONNECT_SECONDS = 2.0
CALL_SECONDS = 2.8
REPLY_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Depth:
    ready: int | None
    exists: bool | None
    consumers: int | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Command:
    """A remote control command. `destination` None addresses every worker, and an empty list none."""

    method: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    destination: Collection[str] | None = None

    def payload(self) -> dict[str, Any]:
        destination = None if self.destination is None else list(self.destination)
        return {"method": self.method, "arguments": dict(self.arguments), "destination": destination}

    @property
    def addresses_nobody(self) -> bool:
        # Celery would send an empty list to every worker.
        return self.destination is not None and not self.destination


@dataclass
class Replies:
    by_worker: dict[str, Any] = field(default_factory=dict)
    unreadable: int = 0
    # How many connections heard the command, where the broker says.
    listeners: int | None = None

    def add(self, reply: Any) -> None:
        self.by_worker.update({label(name): answer for name, answer in reply.items()})

    def complete_for(self, command: Command) -> bool:
        if command.destination is not None and self.by_worker.keys() >= set(command.destination):
            return True
        return self.listeners is not None and len(self.by_worker) + self.unreadable >= self.listeners


class Broker(ABC):
    # Why nothing at all can be read from this transport, if so.
    unsupported: str | None = None
    # Whether workers can be asked, and events heard.
    reaches_workers = True

    def __init__(self, address: BrokerAddress, settings: Settings) -> None:
        self.address = address
        self.settings = settings
        self.transport = address.transport
        self.bindings: Collection[Binding] = ()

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
        """Queues that the broker itself names. Only the sampler pays for a thorough look."""
        return set()

    def adopt(self, transport_options: Mapping[str, Any]) -> None:
        """Takes the options that workers reported, where the settings leave them open."""
        return

    async def ask(self, command: Command, timeout_seconds: float = REPLY_SECONDS) -> Replies:
        """Sends a command and collects replies. Unlike Celery's client, never redelivers a task."""
        raise BrokerUnavailable(f"Workers cannot be reached over the {self.transport} transport.")

    async def tell(self, command: Command) -> None:
        """Sends a command and asks for no reply."""
        raise BrokerUnavailable(f"Workers cannot be reached over the {self.transport} transport.")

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
