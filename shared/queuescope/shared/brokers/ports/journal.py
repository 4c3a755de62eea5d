"""What an adapter knows of the operation that it carries out, and where it records each step."""

from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from queuescope.shared.brokers.ports.shelf import Shelf
from queuescope.shared.protocol.entries import Identity


class TakenOver(Exception):
    """A later attempt carries on, and this one must stop."""


@dataclass(frozen=True)
class Chunk:
    """Messages that were recorded together. `messages` is empty unless they are in the trash."""

    number: int
    list_index: int
    task_ids: list[str]
    task_names: list[str | None]
    messages: list[bytes]


class Journal(Protocol):
    """An attempt can end at any await, and the next gets the journal as it was last written.

    Every write raises TakenOver once a later attempt has begun.
    """

    id: str
    attempt: int
    queue: str
    list_keys: list[str]
    permanent: bool
    error: str | None
    # The adapter keeps these three up to date.
    total: int
    scanned: int
    missed: int
    # What is recorded so far.
    affected: int
    chunks: int

    @property
    def shelf(self) -> Shelf: ...

    async def renew(self) -> None:
        """Proves that this attempt still owns the operation."""

    async def has_left_broker(self) -> bool:
        """Whether any attempt has finished the work on the broker."""

    async def give_up(self, reason: str) -> None:
        """What is already off the queue still goes to the trash, and then the operation ends as failed."""

    def note_queue_changed(self) -> None:
        """For a change that shows long before the operation ends."""

    async def store(self, list_index: int, identities: list[Identity], messages: list[bytes] | None) -> None:
        """Once this returns, the broker may forget the messages."""

    async def store_count(self, removed: int, began_at: datetime) -> None:
        """For a broker that says only how many messages it removed."""

    async def last_chunk(self) -> Chunk | None: ...

    async def trash_numbers(self) -> list[int]:
        """For an undo, the chunks that are still to put back."""

    async def trash_chunk(self, number: int) -> Chunk: ...

    async def note_restored(self, chunk: Chunk) -> None:
        """Takes the chunk out of the trash."""
