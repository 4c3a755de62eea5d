"""Polls the workers and the broker, from this one place, and shares what it sees through the database."""

import time
from dataclasses import replace
from datetime import datetime

from queuescope.sampler.oldest import find_oldest
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.base import Broker
from queuescope.shared.held.counts import count_taken
from queuescope.shared.held.departures import follow_departures
from queuescope.shared.held.observation import Observation
from queuescope.shared.protocol.routing import is_task_queue
from queuescope.shared.protocol.transport_options import ADOPTED_OPTIONS
from queuescope.shared.queues.listing import QueueReader
from queuescope.shared.queues.snapshots import TakenWork
from queuescope.shared.workers.dialects import DialectFinder
from queuescope.shared.workers.holdings import add_holdings
from queuescope.shared.workers.polls import Poll, add_configs, poll_workers
from queuescope.shared.workers.replies import bindings_of
from queuescope.shared.workers.reports import Worker, load_workers
from queuescope.shared.workers.topology import Topology, adopt_topology

_CONFIG_SECONDS = 60
_REMEMBERED_SECONDS = 86_400

_queries = load_queries(__file__, "watching")


class Watcher:
    def __init__(self, settings: Settings, database: Database, broker: Broker, queues: QueueReader) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._queues = queues
        self._dialects = DialectFinder(database, broker, settings.worker_silence_seconds)
        self._latest: Observation | None = None
        self._polling_since: datetime | None = None
        self._last_arrival: datetime | None = None
        self._poll_at = self._configs_at = 0.0

    @property
    def latest(self) -> Observation | None:
        """None until a poll has worked, and whenever the last one failed."""
        return self._latest

    def poll_within(self, seconds: float) -> None:
        self._poll_at = min(self._poll_at, time.monotonic() + seconds)

    async def poll_when_due(self) -> None:
        arrival = await self._database.fetchval(_queries["last_arrival"])
        if time.monotonic() < self._poll_at and arrival == self._last_arrival:
            return
        self._last_arrival = arrival
        self._poll_at = time.monotonic() + self._settings.worker_poll_interval_seconds
        try:
            await self._observe()
        except Exception:
            self._latest = self._polling_since = None
            self._poll_at = 0
            raise

    async def _observe(self) -> None:
        database, broker = self._database, self._broker
        began_at = now()
        topology = await adopt_topology(database, broker)
        before = await load_workers(database, _REMEMBERED_SECONDS)
        poll = await self._poll(before, topology)
        # Silence proves nothing while nobody is asked.
        self._polling_since = began_at if poll.unasked else self._polling_since or began_at

        consumed = [queue for report in poll.reports.values() for queue in report.queues or ()]
        broker.adopt(_transport_options(poll, topology))
        topology = await self._learn(poll, topology)

        depths = await self._queues.depths({queue.name for queue in consumed})
        unacked = await broker.unacked.read() if broker.unacked else None
        await add_holdings(database, broker, poll, before, topology.routes(), unacked)
        await self._store_reports(poll)
        seen = Observation(
            began_at=began_at,
            polling_since=self._polling_since,
            poll=poll,
            unacked=unacked,
            depths=depths,
            workers=await load_workers(database, _REMEMBERED_SECONDS),
            routes=topology.routes(),
            traits=broker.traits,
        )
        departures = await follow_departures(database, before, seen)
        seen = replace(seen, disconnected=departures.names_disconnected(seen.silent))
        queues, others = count_taken(seen, self._settings.worker_silence_seconds)
        last = await TakenWork.load(database)
        oldest = await find_oldest(database, broker, depths, last.oldest if last else {})
        await TakenWork(
            workers_replied=sorted(poll.reports),
            polling_since=seen.polling_since,
            queues=queues,
            others=others,
            oldest=oldest,
        ).save(database)
        self._latest = seen
        await self._learn_dialect(seen, topology)

    async def _learn_dialect(self, seen: Observation, topology: Topology) -> None:
        poll = seen.poll
        dialect = await self._dialects.find(
            poll.reports,
            seen.workers,
            unanswered=poll.listeners and max(poll.listeners - len(poll.reports) - poll.unreadable, 0),
            is_consumed=not poll.unreadable and any(depth.consumers for depth in seen.depths.values()),
        )
        if dialect != topology.dialect:
            await topology.model_copy(update={"dialect": dialect, "taken_at": now()}).save(self._database)
            self._poll_at = 0

    async def _poll(self, before: list[Worker], topology: Topology) -> Poll:
        poll = await poll_workers(self._broker, bindings=topology.bindings)
        # A process that begins to listen in the middle of a poll misses `stats`. Without the pid from that
        # reply, it would be taken for the process that had its name before.
        identified = {worker.name for worker in before if worker.report and worker.report.pid}
        while missed := {name for name, report in poll.reports.items() if report.pid is None} & identified:
            # Another may begin during the next poll, but each is asked again only once.
            identified -= missed
            poll = await poll_workers(self._broker, bindings=topology.bindings)
        refresh = time.monotonic() >= self._configs_at
        if refresh:
            self._configs_at = time.monotonic() + _CONFIG_SECONDS
        await add_configs(self._broker, poll, before, refresh=refresh)
        return poll

    async def _store_reports(self, poll: Poll) -> None:
        if names := sorted(poll.reports):
            reports = [poll.reports[name].model_dump_json() for name in names]
            await self._database.execute(_queries["store_reports"], names, reports, poll.answered_at)

    async def _learn(self, poll: Poll, topology: Topology) -> Topology:
        reports = [report for _, report in sorted(poll.reports.items())]
        configs = [report.config for report in reports if report.config]
        consumed = [queue for report in reports for queue in report.queues or ()]
        sightings = {
            *((queue.name, "workers") for queue in consumed if not queue.temporary),
            *((name, "routed") for config in configs for name in config.routed_queues),
            *((name, "configured") for config in configs for name in config.configured_queues),
        }
        if rows := sorted(sighting for sighting in sightings if is_task_queue(sighting[0])):
            await self._database.execute(_queries["note_sightings"], *zip(*rows, strict=True))

        # Redis's own bindings are what really routes there; a worker's replace what was remembered.
        current = bindings_of(consumed) | set(self._broker.bindings)
        described = {binding.queue for binding in current}
        listed = set(await self._queues.names()) - described
        learned = Topology(
            taken_at=topology.taken_at,
            dialect=topology.dialect,
            transport_options=_transport_options(poll, topology),
            bindings=sorted(current | {binding for binding in topology.bindings if binding.queue in listed}),
            default_queue=configs[0].default_queue if configs else topology.default_queue,
        )
        if learned != topology:
            learned.taken_at = now()
            await learned.save(self._database)
        return learned


def _transport_options(poll: Poll, topology: Topology) -> dict[str, object]:
    """The options of most workers, with kombu's defaults filled in, since those are then confirmed too."""
    reported = [
        r.transport_options for _, r in sorted(poll.reports.items()) if r.transport_options is not None
    ]
    if not reported:
        return topology.transport_options
    return ADOPTED_OPTIONS | max(reported, key=reported.count)
