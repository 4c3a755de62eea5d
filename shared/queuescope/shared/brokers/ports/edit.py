"""Changing chosen messages of a queue, and leaving the others as they are."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.queues import QueueChanger
from queuescope.shared.protocol.entries import Selector


@dataclass(frozen=True)
class Remove:
    """The journal gets each message whole, and `Trash.restore` puts it back."""


@dataclass(frozen=True)
class Reroute:
    target: str


@dataclass(frozen=True)
class Expire:
    """The message keeps its place, and the worker that takes it revokes it."""

    expiry: str


Alteration = Remove | Reroute | Expire


class Edit(QueueChanger):
    @abstractmethod
    async def apply(
        self,
        journal: Journal,
        selector: Selector,
        change: Alteration,
        *,
        only_first: bool = False,
        on_claimed: Callable[[], Awaitable[None]] | None = None,
    ) -> bool:
        """Goes on from where the last attempt ended. False if it gave up without reaching the queue.

        `on_claimed` runs once this attempt owns the queue, before it changes anything there.
        """
