"""Reads workers' replies, and keeps only listed, harmless fields."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from queuescope.shared.protocol.messages import UNREADABLE, epoch_seconds, label, moment
from queuescope.shared.protocol.routing import Binding, Routes, configured_queues, named_routes, routed_queues
from queuescope.shared.protocol.transport_options import ADOPTED_OPTIONS
from queuescope.shared.workers.reports import (
    ConsumedQueue,
    PluginReport,
    TakenTask,
    WorkerConfig,
    WorkerReport,
)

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


def read_report(stats: Any, active_queues: Any, active: Any, known: Routes) -> WorkerReport:
    report = _unless_unreadable(_from_stats, stats) or WorkerReport()
    report.queues = _unless_unreadable(read_queues, active_queues)
    report.running = read_tasks(active, report, known)
    return report


def read_tasks(reply: Any, report: WorkerReport, known: Routes) -> list[TakenTask] | None:
    """The reply to `active`, `reserved` or `scheduled`.

    `known` names the queue of a task that the worker holds from a queue that it no longer consumes.
    """
    routes = Routes(bindings_of(report.queues or ()))
    only_queue = report.queue_names[0] if len(report.queue_names) == 1 else None

    def taken(entry: dict[str, Any]) -> TakenTask:
        request = entry.get("request", entry)
        delivery = request.get("delivery_info") or {}
        route = delivery.get("exchange") or "", delivery.get("routing_key") or ""
        return TakenTask(
            task_id=label(request["id"]),
            task_name=label(request["name"]),
            queue=routes.queue_for(*route) or known.queue_for(*route) or only_queue,
            started_at=moment(request.get("time_start")),
            eta=moment(epoch_seconds(entry.get("eta"))),
            acknowledged=bool(request.get("acknowledged")),
        )

    return _unless_unreadable(lambda entries: [taken(entry) for entry in entries], reply)


def read_config(conf: Any, registered: Any) -> WorkerConfig | None:
    # Without its tasks we could not tell which are rate-limited, so the whole is unknown.
    return _unless_unreadable(lambda lines: _config(conf or {}, lines), registered)


def bindings_of(queues: Iterable[ConsumedQueue]) -> set[Binding]:
    return {
        Binding(queue.exchange, queue.exchange_type, key, queue.name)
        for queue in queues
        for key in queue.routing_keys
    }


def _unless_unreadable(parse: Callable[[Any], Parsed], reply: Any) -> Parsed | None:
    if reply is None or (isinstance(reply, dict) and reply.keys() == {"error"}):
        return None
    try:
        return parse(reply)
    except UNREADABLE:
        return None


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
        plugin=_unless_unreadable(_plugin, stats.get("queuescope")),
    )


def _plugin(about: dict[str, Any]) -> PluginReport:
    off = {label(feature): label(reason) for feature, reason in about["off"].items()}
    return PluginReport.model_validate(about | {"version": label(about["version"]), "off": off})


def read_queues(queues: list[dict[str, Any]]) -> list[ConsumedQueue]:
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
        routes=named_routes(setting("task_routes")),
        routed_queues=sorted(routed_queues(setting("task_routes"))),
        configured_queues=sorted(configured_queues(setting("task_queues"))),
        rate_limits={label(task[1]): label(task[2]) for task in tasks if task[2] not in (None, "0")},
        late_ack_tasks=[label(task[1]) for task in tasks if task[3] == "True"],
        task_count=len(registered),
        accept_content=accepted if isinstance(accepted := setting("accept_content"), list) else None,
    )
