"""Looking at the messages that wait in a queue."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.brokers.ports.queues import KnownQueue
from queuescope.shared.protocol.entries import Identity, Selector, shown_arguments
from queuescope.shared.protocol.messages import TaskHeader, read_task_header


@dataclass(frozen=True)
class Waiting:
    """What a listing shows of a message. It keeps no body, since one can take megabytes."""

    position: int
    identity: Identity
    size_bytes: int
    header: TaskHeader | None
    args: str | None
    kwargs: str | None

    @classmethod
    def of(
        cls, position: int, identity: Identity, envelope: Any, size_bytes: int, *, show_args: bool
    ) -> Self:
        args, kwargs = shown_arguments(envelope) if show_args and identity[1] else (None, None)
        return cls(position, identity, size_bytes, read_task_header(envelope), args, kwargs)


@dataclass
class Look:
    total: int
    messages: list[Waiting] = field(default_factory=list)
    approximate: bool = False
    reason: str | None = None
    side_effects: list[str] = field(default_factory=list)
    # The scan behind it, if the whole queue was read.
    scan: "Scan | None" = None


@dataclass(frozen=True)
class Disturbance:
    """What to tell a person before a look."""

    title: str
    text: str


class Scan(Protocol):
    """One read of a whole queue, no further than it reached at the start."""

    # By the monotonic clock.
    began: float
    is_approximate: bool

    def chunks(self) -> AsyncIterator[tuple[int, list[bytes]]]:
        """Entries as `protocol.entries` reads them, each chunk with its position in the queue."""


class Scanner(Protocol):
    def scan(self, queue: KnownQueue) -> AbstractAsyncContextManager[Scan]:
        """Changes nothing. Waits for its turn."""


class Browse(ABC):
    # Reads whole queues without disturbing them.
    scanner: Scanner | Unsupported
    # Set where a look has side effects, and so must be asked for.
    disturbance: Disturbance | None = None

    @abstractmethod
    async def look(
        self, queue: KnownQueue, selector: Selector, offset: int, limit: int
    ) -> Look | Unsupported:
        """A page of the matches, next to run first, or why this queue is not read."""
