"""The events capability. An adapter hears events and buffers them; ingest lends it folding and storing."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

from queuescope.shared.base.service import Trouble

BATCH_SECONDS = 0.25
BATCH_BYTES = 4 * 1024 * 1024
RECONNECT_SECONDS = 0.5
# A connection that delivers nothing for this long, not even the answer to a probe, is given up.
SILENCE_SECONDS = 5


# The two exchanges of the worker plugin. Each is buffered apart, so that neither can push out Celery's events.
Lane = Literal["notes", "messages"]
LANE_BYTES: dict[Lane, int] = {"notes": 16 * 1024 * 1024, "messages": 128 * 1024 * 1024}
# Takes the bodies of broker messages, and returns once they are stored, however long that takes.
Keep = Callable[[list[bytes]], Awaitable[None]]


def lane_exchange(event_exchange: str, lane: Lane) -> str:
    return f"queuescope.{event_exchange}.{lane}"


def buffer_name(installation_id: str) -> str:
    return f"queuescope.events.{installation_id}"


class EventBatch(Protocol):
    events: int
    malformed: int
    # Spans of time all of whose events are in this batch or in an earlier one.
    covers: list[tuple[float, float]]

    def merge(self, other: Self) -> None: ...

    def take_own_runs_from(self, later: Self) -> None: ...

    def event_times(self) -> list[float]:
        """The time of one event for each run and each worker, by the senders' clocks."""

    def pack(self) -> bytes: ...


Batch = TypeVar("Batch", bound=EventBatch)
Built = TypeVar("Built", bound=EventBatch, covariant=True)


class Builder(Protocol[Built]):
    def add(self, message: Any) -> None:
        """Folds a decoded message, which holds one event or a list of them, into the next batch."""

    def count_malformed(self) -> None: ...

    def take(self) -> Built: ...

    def empty(self) -> Built: ...

    def unpack(self, packed: bytes, events: int) -> Built:
        """If the bytes cannot be read, the batch counts their `events` as malformed."""


@dataclass(frozen=True)
class Intake(Generic[Batch]):
    """What one replica of ingest gives to its source."""

    builder: Builder[Batch]
    # Returns once the batch is stored, however long that takes.
    write: Callable[[Batch], Awaitable[None]]
    replica_id: str
    # Of the buffer on the broker, which all replicas of an installation share.
    buffer_name: str
    # None leaves the size of that buffer to the adapter.
    buffer_bytes: int | None
    # Reads the end of the time whose events are stored already, however long that takes.
    stored_until: Callable[[], Awaitable[float | None]]


class EventSource(ABC):
    def __init__(self) -> None:
        self.trouble = Trouble("listen")
        self.role = "consumer"
        self.subscribed = False
        self.buffered_events: int | None = None
        self.lag_seconds: float | None = None
        # Kept until the database takes them.
        self.gap_notes: deque[tuple[float, str]] = deque(maxlen=200)

    @abstractmethod
    async def run(self) -> None:
        """Stores events until cancelled, then drains."""

    def is_ready(self) -> bool:
        return self.subscribed

    def note_gap(self, reason: str, at: float | None = None) -> None:
        self.gap_notes.append((at or time.time(), reason))

    def lost_connection(self, error: Exception) -> None:
        if self.subscribed or not self.trouble.problem:
            self.note_gap(f"Ingest was cut off from the broker. {error}")
        self.subscribed = False
        self.trouble.report(error)


class Events(Protocol):
    def open_source(self, intake: Intake[Batch]) -> AbstractAsyncContextManager[EventSource]: ...

    async def hear_arrivals(self, announce: Callable[[str], None]) -> None:
        """Names each worker the moment that it comes online, with no buffer between. Ends only by raising."""

    async def hear_plugin(self, buffer: str, lane: Lane, keep: Keep) -> None:
        """Passes on what workers with the plugin send, perhaps more than once. Ends only by raising."""

    async def ignore_plugin(self, buffer: str, lane: Lane) -> None:
        """Removes what an earlier `hear_plugin` left to collect that lane on the broker."""

    async def has_buffer(self, name: str) -> bool:
        """Whether any part of the buffer is on the broker."""

    async def remove_buffer(self, name: str) -> None:
        """Removes all of it, with the events that wait there. A running ingest makes it anew."""
