"""Where an operation keeps messages that it has taken off a queue, until it has put each in its place."""

from collections.abc import AsyncIterator
from typing import Protocol


class Shelf(Protocol):
    """Parcels of messages, numbered from 0. Every write raises TakenOver once a later attempt has begun."""

    async def read_progress(self) -> bytes | None: ...

    async def save_progress(self, progress: bytes, *, may_repeat: bool) -> None:
        """With `may_repeat`, the operation's report says that some messages may now exist twice."""

    async def put(self, number: int, messages: list[bytes]) -> None:
        """Replaces a parcel of that number."""

    async def get(self, number: int) -> list[bytes]:
        """Empty if there is no such parcel, or no longer."""

    async def clear(self, number: int, note: bytes | None = None) -> None:
        """Forgets the parcel's messages. The note lasts as long as the operation."""

    def notes(self, *, of_undone: bool = False) -> AsyncIterator[bytes]:
        """In order. For an undo, `of_undone` gives those of the operation that it undoes."""
