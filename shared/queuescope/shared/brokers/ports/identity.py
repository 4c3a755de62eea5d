"""The identity capability: which broker this is, and whether an installation has been here or runs here now.

An installation leaves a *mark*, which outlasts it, and keeps a *presence*, which lapses when it stops.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

MARK_PREFIX = "queuescope.installation."
# A presence that nobody renews is gone by then, even if its holder's machine vanished.
PRESENCE_LAPSE_SECONDS = 40

BufferState = Literal["missing", "idle", "read", "unknown"]


class Place(BaseModel):
    """Where a broker is, without its credentials."""

    # The part of a server that Celery uses, such as a database number or a virtual host.
    space: str
    servers: list[str]

    def overlaps(self, other: "Place") -> bool:
        return self.space == other.space and not set(self.servers).isdisjoint(other.servers)

    def __str__(self) -> str:
        return f"{' or '.join(self.servers)} ({self.space})"


@dataclass(frozen=True)
class Server:
    """The process that answers at a place."""

    # Its own name, then that of any server whose data it took over.
    names: tuple[str, ...]
    uptime_seconds: float


class BrokerIdentity:
    """As it stands, for a transport that can keep no mark and is known by its place alone."""

    def __init__(self, place: Place) -> None:
        self.place = place

    async def server(self) -> Server | None:
        return None

    async def is_marked(self, installation: str) -> bool:
        return False

    async def is_present(self, installation: str) -> bool:
        """Whether another process keeps the presence."""
        return False

    async def arrive(self, installation: str) -> None:
        """Leaves the mark, and takes the presence if it can."""

    async def stay(self, installation: str) -> bool:
        """Renews the presence, with one command at most. False when it takes `arrive` to do that."""
        return True

    async def leave(self, installation: str) -> None:
        """Ends the presence."""

    async def unmark(self, installation: str) -> None:
        pass

    async def first_buffer(self, name: str) -> BufferState:
        """Version 0.1 left no mark, so its event buffer is the only sign of it."""
        return "unknown"


def server_addresses(endpoints: Iterable[Any], default_port: int | None = None) -> list[str]:
    """Takes kombu's connections."""

    def address(endpoint: Any) -> str:
        host = endpoint.hostname or "localhost"
        if "://" in host:  # a socket or a nested URL, either of which may hold a password
            return host.partition("://")[2].rpartition("@")[2].partition("?")[0]
        host = "localhost" if host in ("127.0.0.1", "::1") else host.lower()
        port = endpoint.port or default_port
        return f"{host}:{port}" if port else host

    return sorted({address(endpoint) for endpoint in endpoints})
