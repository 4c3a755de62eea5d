"""Celery's remote control."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from queuescope.shared.protocol.messages import label

REPLY_SECONDS = 1.0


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


class StoredRevokes(Protocol):
    async def exist(self) -> bool: ...

    async def task_ids(self) -> list[str]: ...


class Control(ABC):
    @abstractmethod
    async def ask(self, command: Command, timeout_seconds: float = REPLY_SECONDS) -> Replies:
        """Sends a command and collects replies. Unlike Celery's client, never redelivers a task."""

    @abstractmethod
    async def tell(self, command: Command) -> None:
        """Sends a command and asks for no reply."""

    async def answer_starting_workers(self, revokes: StoredRevokes) -> None:
        """Gives workers the revokes before their first task, where a cancel cannot be put in the message."""
        return
