"""Celery's remote control."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

import msgpack
import orjson

from queuescope.shared.protocol.messages import label

REPLY_SECONDS = 1.0
INSIST_SECONDS = 0.005

Serializer = Literal["json", "msgpack"]


def starting_exchange(control_exchange: str) -> str:
    return f"queuescope.{control_exchange}.starting"


class Encoded(NamedTuple):
    body: bytes
    content_type: str
    content_encoding: str


@dataclass(frozen=True)
class Command:
    """A remote control command. `destination` None addresses every worker, and an empty list none."""

    method: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    destination: Collection[str] | None = None
    # None leaves it to the dialect.
    serializer: Serializer | None = None
    # A question lapses with its timeout. A lasting command waits for a busy worker.
    lasting: bool = False
    # Whose replies are enough, when that is not everybody addressed.
    awaited: Collection[str] | None = None

    def encode(self, **reply_fields: Any) -> Encoded:
        destination = None if self.destination is None else list(self.destination)
        payload = {"method": self.method, "arguments": dict(self.arguments), "destination": destination}
        if self.serializer == "msgpack":
            return Encoded(msgpack.packb(payload | reply_fields), "application/x-msgpack", "binary")
        return Encoded(orjson.dumps(payload | reply_fields), "application/json", "utf-8")

    @property
    def addresses_nobody(self) -> bool:
        # Celery would send an empty list to every worker.
        return self.destination is not None and not self.destination


@dataclass(frozen=True)
class Dialect:
    """How workers are addressed. One logs a traceback for any command outside its `accept_content`."""

    # What every worker accepts. None when there is no such serializer.
    shared: Serializer | None = "json"
    # Then each worker's own. None for one that accepts nothing that Queuescope speaks.
    by_worker: dict[str, Serializer | None] = field(default_factory=dict)


@dataclass
class Replies:
    by_worker: dict[str, Any] = field(default_factory=dict)
    unreadable: int = 0
    # How many connections heard the command, where the broker says.
    listeners: int | None = None
    size_bytes: dict[str, int] = field(default_factory=dict)

    def add(self, reply: Any, size_bytes: int) -> None:
        for name, answer in reply.items():
            self.by_worker[label(name)], self.size_bytes[label(name)] = answer, size_bytes

    def complete_for(self, command: Command) -> bool:
        awaited = command.destination if command.awaited is None else command.awaited
        if awaited is not None and self.by_worker.keys() >= set(awaited):
            return True
        return self.listeners is not None and len(self.by_worker) + self.unreadable >= self.listeners


class StoredRevokes(Protocol):
    async def exist(self) -> bool: ...

    async def task_ids(self) -> list[str]: ...


class Control(ABC):
    dialect = Dialect()
    # Whether a command can reach one worker without every other having to decode it.
    reaches_singly = False

    async def ask(self, command: Command, timeout_seconds: float = REPLY_SECONDS) -> Replies:
        """Sends a command and collects replies. Unlike Celery's client, never redelivers a task."""
        return (await self.ask_each([command], timeout_seconds))[0]

    @abstractmethod
    async def ask_each(
        self, commands: Sequence[Command], timeout_seconds: float = REPLY_SECONDS
    ) -> list[Replies]:
        """As `ask`, for commands that workers take in this order, and that share one reply queue."""

    @abstractmethod
    async def insist(self, command: Command, timeout_seconds: float) -> Replies:
        """Repeats a harmless question until the first reply, for a worker that is just about to listen."""

    @abstractmethod
    async def tell(self, command: Command) -> None:
        """Sends a command and asks for no reply."""

    @abstractmethod
    async def hear_starting_workers(self, hear: Callable[[bytes], None]) -> None:
        """Passes on what workers with the plugin ask as they start, for as long as the connection lasts."""

    async def answer_starting_workers(self, revokes: StoredRevokes) -> None:
        """Gives workers the revokes before their first task, where a cancel cannot be put in the message."""
        return

    def in_dialect(self, command: Command) -> list[Command]:
        """The command once for each serializer that its workers need."""
        if command.addresses_nobody:
            return []
        if command.serializer or self.dialect.shared:
            return [replace(command, serializer=command.serializer or self.dialect.shared)]
        spoken: dict[Serializer | None, list[str]] = defaultdict(list)
        for name in command.destination or self.dialect.by_worker:
            spoken[self.dialect.by_worker.get(name, "json")].append(name)
        return [replace(command, serializer=each, destination=spoken[each]) for each in spoken if each]
