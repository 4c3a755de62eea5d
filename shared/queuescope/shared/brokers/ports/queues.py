"""A queue, as the ports that read or change its messages take it."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Protocol

from queuescope.shared.brokers.ports.journal import Journal


class KnownQueue(Protocol):
    """A queue's name, and what an adapter may need to know that the broker does not say."""

    @property
    def name(self) -> str: ...

    async def all_names(self) -> Collection[str]:
        """Of every known queue."""

    async def declared_types(self) -> set[str | None]:
        """The types that workers gave this queue; None for a worker that gave none."""


@dataclass(frozen=True)
class Extent:
    """What an operation has to go through. `list_keys` is empty where a queue is all of one piece."""

    total: int
    list_keys: list[str] = field(default_factory=list)


class QueueChanger(ABC):
    @abstractmethod
    async def measure(self, queue: KnownQueue) -> Extent:
        """Changes nothing, and raises if the queue cannot be worked on."""

    async def foresee(self, queue: str, *, target: str | None = None, adding: int = 0) -> list[str]:
        """What to warn of before the confirmation. Raises what the operation would refuse.

        `adding` messages go to the target or, without one, to the queue itself.
        """
        return []

    async def clean_up(self, journal: Journal) -> None:
        """Drops what the operation kept on the broker, once the journal says that its work there is done."""
        return
