"""Looking at the messages that wait in a queue."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.brokers.ports.queues import KnownQueue
from queuescope.shared.protocol.arguments import shown_arguments
from queuescope.shared.protocol.entries import (
    Identity,
    Match,
    Selector,
    envelope_key,
    identify,
    is_envelope_cancelled,
    load_envelope,
)
from queuescope.shared.protocol.messages import TaskHeader, read_task_header


@dataclass(frozen=True)
class Waiting:
    """What a listing shows of a message. It keeps no body, since one can take megabytes."""

    position: int
    identity: Identity
    size_bytes: int | None
    header: TaskHeader | None
    args: str | None
    kwargs: str | None
    key: int
    is_cancelled: bool
    match: Match | None

    @classmethod
    def of(
        cls,
        position: int,
        identity: Identity,
        envelope: Any,
        size_bytes: int | None,
        *,
        show_args: bool,
        match: Match | None = None,
    ) -> Self:
        args, kwargs = shown_arguments(envelope) if show_args and identity[1] else (None, None)
        header, key = read_task_header(envelope), envelope_key(identity[0], envelope)
        return cls(
            position, identity, size_bytes, header, args, kwargs, key, is_envelope_cancelled(envelope), match
        )

    @classmethod
    def of_entry(cls, position: int, raw: bytes, selector: Selector) -> Self:
        identity, envelope = identify(raw), load_envelope(raw)
        match = selector.explain(identity, envelope)
        return cls.of(position, identity, envelope, len(raw), show_args=selector.show_args, match=match)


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

    def chunks(self, offset: int = 0, limit: int | None = None) -> AsyncIterator[tuple[int, list[bytes]]]:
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
