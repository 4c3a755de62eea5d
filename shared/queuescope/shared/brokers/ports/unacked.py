"""The messages that workers have taken and not yet acknowledged, on a broker that shows them."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from queuescope.shared.protocol.entries import Selector
from queuescope.shared.protocol.messages import TaskHeader


@dataclass(frozen=True, slots=True)
class Unacked:
    tag: str
    # By the worker's clock.
    taken_at: float
    header: TaskHeader | None
    size_bytes: int = 0
    # Another serializer can carry arguments that a worker is unable to put in a reply.
    is_json: bool = True


class Rewrite(NamedTuple):
    tag: str
    stored: bytes
    changed: str


class UnackedMessages(ABC):
    @property
    @abstractmethod
    def visibility_timeout_seconds(self) -> float:
        """By Queuescope's own transport options."""

    @abstractmethod
    async def read(self) -> list[Unacked]:
        """Oldest first."""

    @abstractmethod
    async def push_back(self, entry: Unacked, queue: str) -> bool:
        """Puts it at the front of the queue. False when that delivery is over."""

    @abstractmethod
    def plan_expiries(
        self, tags: Sequence[str], selector: Selector, expiry: str
    ) -> AsyncIterator[list[Rewrite]]:
        """Batches of the changes that would expire the selected messages. Changes nothing."""

    @abstractmethod
    async def rewrite(self, rewrites: Sequence[Rewrite]) -> list[bool]:
        """For each, False if the message had changed or gone."""
