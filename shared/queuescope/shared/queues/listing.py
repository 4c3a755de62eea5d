"""The queue list: depths read from the broker now, joined with what was recorded."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.readings import SharedReading
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.base import Broker, Depth, Interest, deadline
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.protocol.routing import configured_queues, is_task_queue, routed_queues
from queuescope.shared.queues.snapshots import Flows, Taken, TakenWork, fresh_seconds
from queuescope.shared.runs.percentiles import Percentiles
from queuescope.shared.workers.topology import Topology, adopt_topology

Source = Literal["default", "configured", "routed", "runs", "workers", "broker"]
_SOURCE_ORDER: tuple[Source, ...] = get_args(Source)
_TAKEN = ("reserved", "running", "delayed")

NO_POLL = "No recent poll of the workers: the sampler is down or cannot reach the broker."
_NOT_DRAINING = "It is not draining."
_NO_SAMPLER = "The sampler, which works out waits and rates, is not running."
_NO_SENT_EVENTS = "No task was recorded on this queue lately. Producers need task_send_sent_event = True."

_queries = load_queries(__file__, "queues")


class QueueState(BaseModel):
    name: str
    sources: list[Source]
    depth: int | None
    exists: bool | None
    reason: str | None
    consumers: int | None
    recorded_queued: int
    reserved: int | None
    running: int | None
    delayed: int | None
    workers: list[str]
    oldest_age_seconds: float | None = None
    oldest_age_is_lower_bound: bool = False
    in_per_second: float | None = None
    out_per_second: float | None = None
    drain_seconds: float | None = None
    wait: Percentiles | None = None
    broker_wait: Percentiles | None = None
    buffer_wait: Percentiles | None = None
    paused: bool
    unknown: dict[str, str] = Field({}, description="For each figure that is null, the reason.")

    @property
    def is_stalled(self) -> bool:
        return self.unknown.get("drain_seconds") == _NOT_DRAINING


class BrokerState(BaseModel):
    transport: str
    error: str | None
    unsupported: bool
    workers_replied: int | None = Field(description="To the last poll; null when there is no recent one.")
    unlisted_reason: str | None = Field(
        None, description="Why the broker may have queues that are not listed."
    )


class QueueList(BaseModel):
    measured_at: datetime
    broker: BrokerState
    queues: list[QueueState]
    recorded_queued_unassigned: int
    has_gap: bool = Field(description="Events may have been missed in the last 15 minutes.")


class QueueReader:
    def __init__(
        self, settings: Settings, database: Database, broker: Broker, *, patrols: bool = False
    ) -> None:
        """`patrols` is for the sampler, which searches the broker for queues and notices those that expire."""
        self._patrols = patrols
        self._settings = settings
        self._database = database
        self._broker = broker
        self._list = SharedReading(self._read)
        self._recorded = SharedReading(self._count_recorded)

    async def read(self, max_age_seconds: float = 0) -> QueueList:
        """Never fails because of the broker. The result is shared, so leave it unchanged."""
        return await self._list.get(max_age_seconds)

    async def names(self) -> list[str]:
        """The queues that are known without asking the broker."""
        topology = await Topology.load(self._database) or Topology()
        sources, _ = await self._known_queues(topology, await self.taken_work(), {})
        return sorted(sources)

    async def depths(self, consumed: Collection[str]) -> dict[str, Depth]:
        """Of every known queue, and of those that workers have just said they consume."""
        work, recorded = await self.taken_work(), await self._recorded_queued()
        sources, _ = await self._known_queues(
            await Topology.load(self._database) or Topology(), work, recorded
        )
        for name in consumed:
            sources[name].add("workers")
        return await self._watch_depths(sources, work, recorded)

    def forget(self) -> None:
        """Call after changing a queue."""
        self._list.forget()
        self._recorded.forget()

    async def taken_work(self) -> TakenWork | None:
        return await TakenWork.load(self._database, fresh_seconds(self._settings))

    def taken(self, work: TakenWork | None, queue: str) -> Taken:
        if work:
            return work.queues.get(queue, work.others)
        control = self._broker.control
        reason = control.reason if isinstance(control, Unsupported) else NO_POLL
        return Taken(reserved=None, running=None, delayed=None, reason=reason)

    async def _read(self) -> QueueList:
        topology = await adopt_topology(self._database, self._broker)
        work = await self.taken_work()
        flows = await Flows.load(self._database, fresh_seconds(self._settings))
        recorded = await self._recorded_queued()
        sources, paused = await self._known_queues(topology, work, recorded)
        depths: dict[str, Depth] = {}
        error = None
        try:
            async with deadline(self._broker.address):
                for name in () if self._patrols else await self._broker.discover(sources, thorough=False):
                    sources[name].add("broker")
                depths = await self._watch_depths(sources, work, recorded)
        except BrokerUnavailable as failure:
            error = str(failure)
        unread = Depth(None, exists=None, reason=error)
        queues = []
        for name in sorted(sources):
            depth, taken = depths.get(name, unread), self.taken(work, name)
            state = QueueState(
                name=name,
                sources=[source for source in _SOURCE_ORDER if source in sources[name]],
                depth=depth.ready,
                exists=depth.exists,
                reason=depth.reason,
                consumers=depth.consumers,
                recorded_queued=recorded.get(name, 0),
                reserved=taken.reserved,
                running=taken.running,
                delayed=taken.delayed,
                workers=taken.workers,
                paused=name in paused,
                unknown={field: taken.reason or "" for field in _TAKEN if getattr(taken, field) is None},
            )
            _add_oldest(state, work)
            _add_flow(state, flows)
            _add_drain(state, flows)
            queues.append(state)
        return QueueList(
            measured_at=now(),
            broker=BrokerState(
                transport=self._broker.transport,
                error=error,
                unsupported=bool(self._broker.unsupported),
                workers_replied=len(work.workers_replied) if work else None,
                unlisted_reason=self._broker.unlisted_reason,
            ),
            queues=queues,
            recorded_queued_unassigned=recorded.get(None, 0),
            has_gap=bool(flows and flows.has_gap),
        )

    async def _watch_depths(
        self, sources: dict[str, set[str]], work: TakenWork | None, recorded: dict[str | None, int]
    ) -> dict[str, Depth]:
        interests = {
            name: Interest(
                is_named=not known_from <= {"runs", "broker"},
                workers=frozenset(self.taken(work, name).workers),
                recorded=recorded.get(name, 0),
            )
            for name, known_from in sources.items()
        }
        return await self._broker.watch_depths(interests, patrols=self._patrols)

    async def _recorded_queued(self) -> dict[str | None, int]:
        # Counting a deep backlog is slow, so it may take at most a twentieth of the time.
        return await self._recorded.get(min(20 * self._recorded.last_cost_seconds, 5))

    async def _count_recorded(self) -> dict[str | None, int]:
        return {row["queue"]: row["runs"] for row in await self._database.fetch(_queries["count_queued"])}

    async def _known_queues(
        self, topology: Topology, work: TakenWork | None, recorded: dict[str | None, int]
    ) -> tuple[dict[str, set[str]], set[str]]:
        settings = self._settings
        sources: dict[str, set[str]] = defaultdict(set)
        adopted = None if "task_default_queue" in settings.model_fields_set else topology.default_queue
        named: dict[Source, Iterable[str]] = {
            "default": [adopted or settings.task_default_queue],
            "configured": configured_queues(settings.task_queues),
            "routed": routed_queues(settings.task_routes),
            "runs": [name for name in recorded if name and is_task_queue(name)],
            "workers": [name for name, taken in work.queues.items() if taken.workers] if work else [],
        }
        for source, names in named.items():
            for name in names:
                sources[name].add(source)
        paused = set()
        for name, source in await self._database.fetch(_queries["list_sightings"]):
            if source == "paused":
                paused.add(name)
            if source in _SOURCE_ORDER and source != "workers":
                sources[name].add(source)
            elif "workers" not in sources[name]:
                sources[name].add("configured")  # in a worker that is gone or paused
        return sources, paused


def _add_oldest(state: QueueState, work: TakenWork | None) -> None:
    if state.depth is None:
        state.unknown["depth"] = state.unknown["oldest_age_seconds"] = state.reason or ""
    elif state.depth and work and (oldest := work.oldest.get(state.name)):
        # As of the poll: since then the message may have been taken.
        state.oldest_age_seconds = round(max((work.taken_at - oldest.since).total_seconds(), 0), 3)
        state.oldest_age_is_lower_bound = oldest.is_lower_bound
    elif state.depth:
        state.unknown["oldest_age_seconds"] = "No send time is recorded for the waiting messages yet."


def _add_flow(state: QueueState, flows: Flows | None) -> None:
    flow = flows.queues.get(state.name) if flows else None
    if flow:
        state.in_per_second, state.out_per_second = flow.in_per_second, flow.out_per_second
        recent = flow.recent
        state.wait, state.broker_wait, state.buffer_wait = recent.wait, recent.broker_wait, recent.buffer_wait
    elif flows:
        state.wait = state.broker_wait = state.buffer_wait = Percentiles()
        if "runs" in state.sources:
            state.in_per_second = state.out_per_second = 0.0
    else:
        state.unknown["wait"] = _NO_SAMPLER
    if state.in_per_second is None or state.out_per_second is None:
        reason = "Events were missed just now." if flow else _NO_SENT_EVENTS if flows else _NO_SAMPLER
        state.unknown |= dict.fromkeys(("in_per_second", "out_per_second"), reason)


def _add_drain(state: QueueState, flows: Flows | None) -> None:
    fall = flows.fall_per_second.get(state.name) if flows else None
    if state.depth == 0:
        state.drain_seconds = 0
    elif state.depth is None:
        state.unknown["drain_seconds"] = state.reason or ""
    elif state.paused or state.consumers == 0 or fall == 0:
        state.unknown["drain_seconds"] = _NOT_DRAINING
    elif fall:
        state.drain_seconds = round(state.depth / fall, 1)
    else:
        state.unknown["drain_seconds"] = (
            "Its depth has not been watched for long enough." if flows else _NO_SAMPLER
        )
