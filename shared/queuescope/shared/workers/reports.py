"""Workers as they are stored: their heartbeats, and the harmless fields of their last replies."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "workers")


class TakenTask(BaseModel):
    task_id: str
    task_name: str
    queue: str | None
    started_at: datetime | None = None
    eta: datetime | None = None
    acknowledged: bool = False


class ConsumedQueue(BaseModel):
    name: str
    exchange: str
    exchange_type: str
    routing_keys: list[str]
    # RabbitMQ's x-queue-type, when the worker declares one.
    queue_type: str | None
    temporary: bool


class WorkerConfig(BaseModel):
    """Fields that the worker's configuration leaves unset are None. Command-line options do not show here."""

    prefetch_multiplier: int | None = None
    acks_late: bool = False
    disable_prefetch: bool = False
    eta_task_limit: int | None = None
    sends_task_events: bool = False
    sends_sent_events: bool = False
    default_queue: str | None = None
    routed_queues: list[str] = []
    routes: list[tuple[str, str]] = []
    configured_queues: list[str] = []
    rate_limits: dict[str, str] = {}
    late_ack_tasks: list[str] = []
    task_count: int = 0
    accept_content: list[str] | None = None


class DelayedGroup(BaseModel):
    queue: str | None
    task_name: str | None
    count: int
    latest_eta: datetime | None = None


class Rest(BaseModel):
    """A time in which a worker is not asked for one of its lists."""

    until: datetime
    # Replies that never came, lately.
    failures: int
    reason: str


class Tracking(BaseModel):
    """What one poll of a worker's process hands to the next."""

    polled_at: datetime
    # The lists reflect every event up to then.
    listed_at: datetime | None = None
    online_at: datetime | None = None
    # As seen, since `-E` shows in no reply.
    sends_events: bool | None = None
    # Set once proven, since a multiplier from the command line shows in no reply either.
    multiplier: int | None = None
    # All that it has consumed. It keeps what it took from a queue that was then paused.
    queues: list[str] = []
    rests: dict[str, Rest] = {}
    # Since then it has had a free slot, and has started nothing.
    idle_since: datetime | None = None
    # When it was last proven to hold back no task under a rate limit.
    limited_known_at: datetime | None = None


class PluginReport(BaseModel):
    version: str
    protocol: int
    off: dict[str, str] = Field(
        {}, description="The features that are off in this worker, each with the reason."
    )
    holds_tasks: bool = Field(True, description="Besides running ones.")
    stopping: bool = Field(False, description="It is finishing its tasks in a warm shutdown.")
    holding_back: bool = Field(False, description="It gave tasks back, and takes none until a slot is free.")
    dropped: int = Field(0, description="Messages and notes that it could not send.")


class WorkerReport(BaseModel):
    """One poll of a worker. A part whose reply was missing or unreadable is None: unknown, not empty."""

    pid: int | None = None
    uptime_seconds: int | None = None
    pool: str | None = None
    concurrency: int | None = None
    autoscale_max: int | None = None
    prefetch_count: int | None = None
    tasks_started: int | None = None
    started_names: list[str] = []
    transport_options: dict[str, Any] | None = None
    queues: list[ConsumedQueue] | None = None
    running: list[TakenTask] | None = None
    reserved: list[TakenTask] | None = None
    delayed: list[TakenTask] | None = None
    # Tasks that a rate limit holds back although a slot is free. Only events and the plugin show them.
    limited: list[TakenTask] = []
    # Whether none of them can be missing from `limited` and `reserved`.
    lists_limited: bool = True
    # Stands in for `delayed` when the tasks are counted but not listed.
    delayed_summary: list[DelayedGroup] | None = None
    # Why `reserved` or `delayed` is None.
    unlisted_reason: str | None = None
    config: WorkerConfig | None = None
    plugin: PluginReport | None = None
    tracking: Tracking | None = None

    @property
    def queue_names(self) -> list[str]:
        return [queue.name for queue in self.queues or ()]

    @property
    def taken(self) -> list[TakenTask]:
        return [*(self.running or ()), *(self.reserved or ()), *(self.delayed or ()), *self.limited]

    @property
    def delayed_groups(self) -> list[DelayedGroup] | None:
        if self.delayed is None:
            return self.delayed_summary
        etas: dict[tuple[str | None, str], list[datetime | None]] = defaultdict(list)
        for task in self.delayed:
            etas[task.queue, task.task_name].append(task.eta)
        return [
            DelayedGroup(
                queue=queue, task_name=name, count=len(each), latest_eta=max(filter(None, each), default=None)
            )
            for (queue, name), each in etas.items()
        ]

    @property
    def delayed_count(self) -> int | None:
        if self.delayed is not None:
            return len(self.delayed)
        return None if self.delayed_summary is None else sum(group.count for group in self.delayed_summary)

    def count_by_queue(self, part: str) -> Counter[str | None] | None:
        """Of `running`, `reserved` or `delayed`. The queue None has the tasks whose queue is unknown."""
        if part == "delayed":
            groups = self.delayed_groups
            return None if groups is None else sum((Counter({g.queue: g.count}) for g in groups), Counter())
        if (tasks := getattr(self, part)) is None:
            return None
        return Counter(task.queue for task in (*tasks, *(self.limited if part == "reserved" else ())))

    def is_same_process(self, earlier: "WorkerReport") -> bool:
        return earlier.pid == self.pid and (earlier.uptime_seconds or 0) <= (self.uptime_seconds or 0)


class Worker(BaseModel):
    name: str
    version: str | None
    heard_at: datetime | None
    replied_at: datetime | None
    # By its own clock: when it last started or reconnected, and when it last said goodbye.
    online_at: datetime | None = None
    offline_at: datetime | None = None
    # How far its clock is ahead of ours, give or take the time that a heartbeat travels.
    clock_offset_seconds: float = 0
    # It sent worker-offline, as a worker does at the start of a warm shutdown, and nothing since.
    said_goodbye: bool
    # The queues that a pause has stopped it from consuming.
    paused_queues: list[str] = []
    # From its last reply, at `replied_at`.
    report: WorkerReport | None

    @property
    def last_sign_at(self) -> datetime:
        """A worker is stored for a heartbeat or a reply, so it has at least one of the two."""
        return max(filter(None, (self.heard_at, self.replied_at)))

    @property
    def silent_seconds(self) -> float:
        return (now() - self.last_sign_at).total_seconds()

    @property
    def may_be_busy(self) -> bool:
        """A task that computes keeps a green pool from answering, just as any task does a solo pool."""
        return self.report is None or self.report.pool not in ("prefork", "thread")

    def is_online(self, silence_seconds: float) -> bool:
        return not self.said_goodbye and self.silent_seconds < silence_seconds


async def load_workers(database: Database, seen_within_seconds: float = 7 * 86_400) -> list[Worker]:
    rows = await database.fetch(_queries["list"], seen_within_seconds)
    return [Worker.model_validate(dict(row)) for row in rows]
