"""Remembers the queues that the broker names, and forgets those that have vanished from it."""

from contextlib import suppress

from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.base import Broker
from queuescope.shared.queues.listing import QueueReader
from queuescope.shared.workers.topology import adopt_topology

_queries = load_queries(__file__, "discovery")
_sightings = load_queries(__file__, "watching")


class QueueFinder:
    def __init__(self, database: Database, broker: Broker, queues: QueueReader) -> None:
        self._database = database
        self._broker = broker
        self._queues = queues
        self._found: set[str] | None = None

    async def find(self) -> None:
        await adopt_topology(self._database, self._broker)
        # The broker's health says so when it, or its management API, is down.
        with suppress(BrokerUnavailable):
            self._found = await self._broker.find_queues(await self._queues.names())
            names = sorted(self._found)
            await self._database.execute(_sightings["note_sightings"], names, ["broker"] * len(names))

    async def forget_vanished(self, max_age_seconds: float) -> None:
        listing = await self._queues.read(max_age_seconds)
        missing = {queue.name for queue in listing.queues if queue.exists is False}
        # Where an empty queue is no queue at all, being missing is nothing unusual.
        vanished = missing if self._broker.traits.keeps_empty_queues else set()
        unnamed = set() if self._found is None else missing - self._found
        await self._database.execute(_queries["forget"], list(vanished), list(unnamed), listing.measured_at)
