"""A broker offers each capability as its port, or as the reason why it cannot."""

from dataclasses import dataclass
from typing import Literal, TypeVar

from queuescope.shared.base.errors import Conflict

Port = TypeVar("Port")


@dataclass(frozen=True)
class Unsupported:
    """False in a test, so `if broker.control:` tells the two apart, also for the type checker."""

    reason: str

    def __bool__(self) -> Literal[False]:
        return False


def require(capability: Port | Unsupported) -> Port:
    if isinstance(capability, Unsupported):
        raise Conflict(capability.reason)
    return capability
