"""What a route is given: the service's resources, and who is calling."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property, partial

from queuescope.api.features.held.reading import HeldReading, read_held
from queuescope.api.features.metrics.scrape import Scraper
from queuescope.api.pages.readings import PageReadings
from queuescope.api.web.roles import Role
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Forbidden, NotSignedIn
from queuescope.shared.base.readings import SharedReading
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.health import BrokerHealth
from queuescope.shared.queues.listing import QueueReader


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    broker: Broker
    queues: QueueReader
    broker_health: SharedReading[BrokerHealth]
    what_if_turn: asyncio.Lock = field(default_factory=asyncio.Lock, kw_only=True)
    # One walk through a whole queue at a time, so that several together do not crowd out the workers.
    scan_turn: asyncio.Lock = field(default_factory=asyncio.Lock, kw_only=True)
    amqp_look_turn: asyncio.Lock = field(default_factory=asyncio.Lock, kw_only=True)
    operation_tasks: set[asyncio.Task[None]] = field(default_factory=set, kw_only=True)
    page_readings: PageReadings = field(default_factory=PageReadings, kw_only=True)

    @classmethod
    def of(cls, settings: Settings, database: Database, broker: Broker) -> "Context":
        return cls(
            settings, database, broker, QueueReader(settings, database, broker), SharedReading(broker.health)
        )

    @cached_property
    def held(self) -> SharedReading[HeldReading]:
        return SharedReading(partial(read_held, self.settings, self.database, self.broker))

    @cached_property
    def metrics(self) -> SharedReading[list[bytes]]:
        return SharedReading(Scraper(self.settings, self.database, self.queues, self.broker_health).scrape)

    def forget_readings(self) -> None:
        """Call after an action, so that nothing shows what was read before it."""
        self.page_readings.forget()
        self.queues.forget()
        self.held.forget()

    def link(self, path: str) -> str:
        return self.settings.url_prefix + path


@dataclass(frozen=True)
class Call:
    """An anonymous caller has no role, and a token's has no session."""

    context: Context
    username: str = ""
    role: Role | None = None
    session_hash: bytes | None = field(default=None, repr=False)
    # How old a reading of the broker may be. Pages set it, so that fifty open ones cost what two do.
    max_age_seconds: float = 0

    def may(self, role: Role) -> bool:
        return self.role is not None and self.role.includes(role)

    def require(self, role: Role) -> None:
        if self.role is None:
            raise NotSignedIn("Sign in, or send a token as `Authorization: Bearer <token>`.")
        if not self.may(role):
            raise Forbidden(f"This needs the {role} role, and {self.username} has the {self.role} role.")
