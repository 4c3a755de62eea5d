"""Stores one depth sample for each queue and interval, and the broker's health. No reading, no row."""

import time
from datetime import UTC, datetime

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.base import Broker
from queuescope.shared.queues.listing import QueueReader

_queries = load_queries(__file__, "samples")


class Sampling:
    def __init__(
        self, database: Database, broker: Broker, queues: QueueReader, interval_seconds: float
    ) -> None:
        self._database = database
        self._broker = broker
        self._queues = queues
        self._interval_seconds = interval_seconds
        self._sampled_at: datetime | None = None

    async def sample_when_due(self) -> None:
        # Every sampler names an interval by its start, so the primary key keeps one row for it.
        sampled_at = datetime.fromtimestamp(
            time.time() // self._interval_seconds * self._interval_seconds, UTC
        )
        if sampled_at == self._sampled_at or self._broker.unsupported:
            return
        depths = {
            queue.name: queue.depth
            for queue in (await self._queues.read()).queues
            # Where a drained queue vanishes, a missing one is a true zero.
            if queue.depth is not None and (queue.exists or not self._broker.traits.keeps_empty_queues)
        }
        await self._database.execute(_queries["add_depths"], sampled_at, list(depths), list(depths.values()))
        health = await self._broker.health()
        memory = health.details.get("memory", {})
        await self._database.execute(
            _queries["add_health"],
            sampled_at,
            health.reachable,
            health.latency_ms,
            memory.get("used_bytes"),
            memory.get("limit_bytes"),
            health.details.get("clients", {}).get("connected"),
        )
        self._sampled_at = sampled_at
