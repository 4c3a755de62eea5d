"""What a route is given: the service's resources, and who is calling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

from queuescope.api.web.roles import Role
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Forbidden, InvalidField, NotSignedIn
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.base import Broker
from queuescope.shared.queues.listing import QueueReader

_T = TypeVar("_T")


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    broker: Broker
    queues: QueueReader
    kept: dict["Kept[Any]", Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, settings: Settings, database: Database, broker: Broker) -> "Context":
        return cls(settings, database, broker, QueueReader(settings, database, broker))

    def forget_readings(self) -> None:
        """Call after an action, so that nothing shows what was read before it."""
        self.queues.forget()
        for declared, value in self.kept.items():
            if declared.forget:
                declared.forget(value)

    def link(self, path: str) -> str:
        return self.settings.url_prefix + path


class Kept(Generic[_T]):
    """Something that a feature keeps between requests, such as a lock. Each context makes it on first use.

    After an action, `forget` is called with it.
    """

    def __init__(self, make: Callable[[Context], _T], forget: Callable[[_T], None] | None = None) -> None:
        self._make = make
        self.forget = forget

    def __call__(self, context: Context) -> _T:
        if self not in context.kept:
            context.kept[self] = self._make(context)
        return cast(_T, context.kept[self])


@dataclass(frozen=True)
class Call:
    """An anonymous caller has no role, and a token's has no session."""

    context: Context
    username: str = ""
    role: Role | None = None
    session_hash: bytes | None = field(default=None, repr=False)
    # How old a reading of the broker may be. Pages set it, so that fifty open ones cost what two do.
    max_age_seconds: float = 0
    # What the frame around a page shows.
    surroundings: Mapping[str, Any] = field(default_factory=dict)
    # The dates in a page's link that could not be used. The page is shown without them.
    bad_dates: Sequence[InvalidField] = ()

    @property
    def is_vouched_for(self) -> bool:
        """By an identity provider or a proxy."""
        return self.username.startswith("sso:")

    def may(self, role: Role) -> bool:
        return self.role is not None and self.role.includes(role)

    def require(self, role: Role) -> None:
        if self.role is None:
            raise NotSignedIn("Sign in, or send a token as `Authorization: Bearer <token>`.")
        if not self.may(role):
            raise Forbidden(f"This needs the {role} role, and {self.username} has the {self.role} role.")
