"""Asks workers what they hold, and keeps only listed, harmless fields of their replies."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import REPLY_SECONDS, Command, Replies
from queuescope.shared.protocol.messages import UNREADABLE, epoch_seconds, label, moment
from queuescope.shared.protocol.routing import Binding, Routes, configured_queues, routed_queues
from queuescope.shared.protocol.transport_options import ADOPTED_OPTIONS
from queuescope.shared.workers.reports import ConsumedQueue, TakenTask, WorkerConfig, WorkerReport

Parsed = TypeVar("Parsed")

_REGISTERED = re.compile(r"(.*) \[(?:rate_limit=(\S+) )?acks_late=(\w+)\]", re.DOTALL)
_OLD_NAMES = {
    "worker_prefetch_multiplier": "CELERYD_PREFETCH_MULTIPLIER",
    "task_acks_late": "CELERY_ACKS_LATE",
    "worker_send_task_events": "CELERY_SEND_EVENTS",
    "task_send_sent_event": "CELERY_SEND_TASK_SENT_EVENT",
    "task_default_queue": "CELERY_DEFAULT_QUEUE",
    "task_routes": "CELERY_ROUTES",
    "task_queues": "CELERY_QUEUES",
}


@dataclass
class Poll:
    reports: dict[str, WorkerReport]
    # Replies in a format that Queuescope does not load, such as pickle.
    unreadable: int
    # Connections that heard the poll, where the broker says.
    listeners: int | None

    @property
    def running_ids(self) -> set[str]:
        return {task.task_id for report in self.reports.values() for task in report.running or ()}


async def poll_workers(
    broker: Broker,
    *,
    delayed: bool = True,
    destination: Collection[str] | None = None,
    timeout_seconds: float = REPLY_SECONDS,
    bindings: Iterable[Binding] = (),
) -> Poll:
    """Leaves `config` to `ask_configs`. A worker with very many ETA tasks is slow to list the delayed.

    `bindings` name the queue of a task that a worker holds from a queue that it no longer consumes.
    """
    known = Routes(bindings)
    methods = ["stats", "active_queues", "active", "reserved", *(["scheduled"] if delayed else ())]
    answers = await _ask_all(
        broker, [Command(method, {}, destination) for method in methods], timeout_seconds
    )
    names = {name for replies in answers for name in replies.by_worker}
    reports = {
        name: _report(
            {m: replies.by_worker.get(name) for m, replies in zip(methods, answers, strict=True)}, known
        )
        for name in names
    }
    return Poll(reports, answers[0].unreadable, answers[0].listeners)


async def ask_configs(broker: Broker, names: Collection[str]) -> dict[str, WorkerConfig]:
    registered = Command("registered", {"taskinfoitems": ["rate_limit", "acks_late"]}, names)
    confs, tasks = await _ask_all(broker, [Command("conf", {}, names), registered], REPLY_SECONDS)
    # Without its tasks we could not tell which are rate-limited, so the whole is unknown.
    configs = {
        name: _unless_unreadable(_config, confs.by_worker.get(name) or {}, lines)
        for name, lines in tasks.by_worker.items()
    }
    return {name: config for name, config in configs.items() if config}


def bindings_of(queues: Iterable[ConsumedQueue]) -> set[Binding]:
    return {
        Binding(queue.exchange, queue.exchange_type, key, queue.name)
        for queue in queues
        for key in queue.routing_keys
    }


async def _ask_all(broker: Broker, commands: list[Command], timeout_seconds: float) -> list[Replies]:
    asked = (require(broker.control).ask(command, timeout_seconds) for command in commands)
    answers = await asyncio.gather(*asked, return_exceptions=True)
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
    return [answer for answer in answers if isinstance(answer, Replies)]


def _unless_unreadable(parse: Callable[..., Parsed], reply: Any, *more: Any) -> Parsed | None:
    if reply is None or (isinstance(reply, dict) and reply.keys() == {"error"}):
        return None
    try:
        return parse(reply, *more)
    except UNREADABLE:
        return None


def _report(replies: dict[str, Any], known: Routes) -> WorkerReport:
    report = _unless_unreadable(_from_stats, replies["stats"]) or WorkerReport()
    report.queues = _unless_unreadable(_queues, replies["active_queues"])
    routes = Routes(bindings_of(report.queues or ()))
    only_queue = report.queue_names[0] if len(report.queue_names) == 1 else None

    def held(request: dict[str, Any], eta: str | None = None) -> TakenTask:
        delivery = request.get("delivery_info") or {}
        route = delivery.get("exchange") or "", delivery.get("routing_key") or ""
        return TakenTask(
            task_id=label(request["id"]),
            task_name=label(request["name"]),
            queue=routes.queue_for(*route) or known.queue_for(*route) or only_queue,
            started_at=moment(request.get("time_start")),
            eta=moment(epoch_seconds(eta)),
            acknowledged=bool(request.get("acknowledged")),
        )

    report.running = _unless_unreadable(lambda tasks: [held(task) for task in tasks], replies["active"])
    reserved = _unless_unreadable(lambda tasks: [held(task) for task in tasks], replies["reserved"])
    # The two replies are moments apart, so a task that started in between is in both.
    running = {task.task_id for task in report.running or ()}
    report.reserved = reserved and [task for task in reserved if task.task_id not in running]
    report.delayed = _unless_unreadable(
        lambda timers: [held(timer["request"], timer["eta"]) for timer in timers], replies.get("scheduled")
    )
    return report


def _from_stats(stats: dict[str, Any]) -> WorkerReport:
    pool = stats["pool"]
    options = (stats.get("broker") or {}).get("transport_options") or {}
    implementation = re.search(r"(\w+):", pool.get("implementation", ""))
    return WorkerReport(
        pid=stats.get("pid"),
        uptime_seconds=stats.get("uptime"),
        pool=implementation[1] if implementation else None,
        # max-concurrency stays stale after the pool has grown or shrunk.
        concurrency=len(pool["processes"]) if "processes" in pool else pool.get("max-concurrency"),
        autoscale_max=(stats.get("autoscaler") or {}).get("max"),
        prefetch_count=stats.get("prefetch_count"),
        tasks_started=sum((stats.get("total") or {}).values()),
        started_names=[label(name) for name in stats.get("total") or ()],
        transport_options={name: options[name] for name in ADOPTED_OPTIONS if name in options},
    )


def _queues(queues: list[dict[str, Any]]) -> list[ConsumedQueue]:
    return [
        ConsumedQueue(
            name=label(queue["name"]),
            exchange=label((queue.get("exchange") or {}).get("name") or ""),
            exchange_type=label((queue.get("exchange") or {}).get("type") or "direct"),
            routing_keys=[label(each.get("routing_key") or "") for each in queue.get("bindings") or [queue]],
            queue_type=(queue.get("queue_arguments") or {}).get("x-queue-type"),
            temporary=bool(queue.get("auto_delete") or queue.get("exclusive")),
        )
        for queue in queues
    ]


def _config(conf: dict[str, Any], registered: list[str]) -> WorkerConfig:
    def setting(name: str) -> Any:
        # Django projects spell settings CELERY_TASK_ROUTES, and older ones CELERY_ROUTES.
        spellings = (name, f"CELERY_{name.upper()}", _OLD_NAMES.get(name, name))
        return next((conf[each] for each in spellings if conf.get(each) is not None), None)

    tasks = [found for line in registered if (found := _REGISTERED.fullmatch(line))]
    return WorkerConfig(
        prefetch_multiplier=setting("worker_prefetch_multiplier"),
        acks_late=bool(setting("task_acks_late")),
        disable_prefetch=bool(setting("worker_disable_prefetch")),
        eta_task_limit=setting("worker_eta_task_limit"),
        sends_task_events=bool(setting("worker_send_task_events")),
        sends_sent_events=bool(setting("task_send_sent_event")),
        default_queue=setting("task_default_queue"),
        routed_queues=sorted(routed_queues(setting("task_routes"))),
        configured_queues=sorted(configured_queues(setting("task_queues"))),
        rate_limits={label(task[1]): label(task[2]) for task in tasks if task[2] not in (None, "0")},
        late_ack_tasks=[label(task[1]) for task in tasks if task[3] == "True"],
        task_count=len(registered),
    )
