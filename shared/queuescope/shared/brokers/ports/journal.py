"""What an adapter knows of the operation that it carries out, and where it records each step."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from queuescope.shared.brokers.ports.shelf import Shelf
from queuescope.shared.protocol.entries import Identity

QUEUE_IS_LOCKED = "Another installation of Queuescope is changing this queue."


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
    # As given to `store`, if any were.
    anchors: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class TrashedChunk:
    """A chunk in the trash, without its contents."""

    number: int
    list_index: int
    size: int
    # How many messages from its start are back.
    restored: int
    has_anchors: bool


class Journal(Protocol):
    """An attempt can end at any await, and the next gets the journal as it was last written.

    Every write raises TakenOver once a later attempt has begun.
    """

    id: str
    attempt: int
    queue: str
    list_keys: list[str]
    permanent: bool
    undo_of: str | None
    error: str | None
    rolled_back: bool
    # The adapter keeps these three up to date.
    total: int
    scanned: int
    missed: int
    # What is recorded so far.
    affected: int
    chunks: int

    @property
    def shelf(self) -> Shelf: ...

    @property
    def trash_seconds(self) -> float:
        """How long the trash is kept; 0 for ever."""

    async def renew(self) -> None:
        """Proves that this attempt still owns the operation."""

    async def has_left_broker(self) -> bool:
        """Whether any attempt has finished the work on the broker."""

    async def has_ended_here(self, operation_id: str) -> bool:
        """Whether that is an operation of this installation whose work on the broker is done."""

    async def give_up(self, reason: str) -> None:
        """What is already off the queue still goes to the trash, and then the operation ends as failed."""

    def note_queue_changed(self) -> None:
        """For a change that shows long before the operation ends."""

    async def store(
        self,
        list_index: int,
        identities: list[Identity],
        messages: list[bytes] | None,
        anchors: list[int] | None = None,
    ) -> None:
        """Once this returns, the broker may forget the messages. Their anchors say where an undo puts them."""

    async def store_count(self, removed: int, began_at: datetime) -> None:
        """For a broker that says only how many messages it removed."""

    async def last_chunk(self) -> Chunk | None: ...

    async def own_chunk(self, number: int) -> Chunk: ...

    async def note_rollback(self) -> None:
        """The broker is without writes that it had confirmed."""

    async def note_lost(self, count: int) -> None:
        """These left the queue, and vanished before they could be stored."""

    async def trash_numbers(self) -> list[int]:
        """For an undo, the chunks that are still to put back."""

    async def trash_chunk(self, number: int) -> Chunk: ...

    async def note_restored(self, chunk: Chunk) -> None:
        """Takes the chunk out of the trash."""

    async def trashed_chunks(self) -> list[TrashedChunk]:
        """For an undo that keeps the trash, and so goes by this and the methods below."""

    async def anchors(self, number: int) -> list[int]: ...

    async def note_back(self, chunk: Chunk, count: int, skipped: Collection[int] = ()) -> None:
        """The chunk's first `count` messages are back. Those at the skipped indexes needed no putting back."""

    async def rewind_trash(self, restored: Mapping[int, int]) -> None:
        """Notes a rollback: of each chunk, no more than so many are back, whatever earlier undos did."""

    async def follows_rollback(self) -> bool:
        """Whether an operation on the queue has met a rollback since the removal began."""

    async def taken_since(self, task_ids: list[str]) -> set[str]:
        """Those that a worker is known to have received since the removal began."""
