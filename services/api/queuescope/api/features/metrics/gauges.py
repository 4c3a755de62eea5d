"""The present state of the queues, the workers, the broker, the doctor and ingest, as metric families."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import get_args

from queuescope.api.features.metrics.exposition import family, single
from queuescope.api.features.workers.presence import RollCall
from queuescope.shared.brokers.health import BrokerHealth
from queuescope.shared.doctor.findings import Findings, Kind, Severity
from queuescope.shared.protocol.routing import without_worker
from queuescope.shared.queues.listing import QueueList, QueueState
from queuescope.shared.runs.ingest_status import IngestStatus
from queuescope.shared.workers.reports import Worker

_QUEUE_FIELDS = {
    "depth": "Ready messages in the broker.",
    "exists": "1 if the broker has the queue. Redis has none while it is empty.",
    "consumers": "Consumers, as the broker counts them.",
    "recorded_queued": "Runs recorded as queued.",
    "reserved": "Due tasks that workers hold and have not started.",
    "running": "Tasks that workers are running.",
    "delayed": "Tasks that workers hold for an ETA.",
    "oldest_age_seconds": "Age of the oldest ready message.",
    "oldest_age_is_lower_bound": "1 if the oldest ready message may be older than its age says.",
    "in_per_second": "Tasks sent each second.",
    "out_per_second": "Tasks started each second.",
    "drain_seconds": "Time until the queue is empty, at the present rates.",
    "paused": "1 if the queue is paused.",
}
_CONSUMING = "Workers that consume the queue."
_WAITS = {"wait": "Wait", "broker_wait": "Wait in the broker", "buffer_wait": "Wait in a worker's buffer"}
_BROKER_DETAILS = {
    ("server", "uptime_seconds"): ("uptime_seconds", "Time since the broker started."),
    ("memory", "used_bytes"): ("memory_used_bytes", "Memory that Redis uses."),
    ("memory", "evicted_keys"): ("evicted_keys_total", "Keys that Redis has evicted."),
    ("clients", "connected"): ("clients_connected", "Connections to Redis."),
    ("clients", "blocked"): ("clients_blocked", "Connections that wait in a blocking command."),
    ("clients", "rejected"): ("rejected_connections_total", "Connections that Redis has refused."),
}


def queue_families(listing: QueueList) -> Iterator[str]:
    queues = [({"queue": queue.name}, queue) for queue in listing.queues if not _is_left_behind(queue)]
    for field, description in _QUEUE_FIELDS.items():
        yield family(
            f"queuescope_queue_{field}", description, [(q, getattr(state, field)) for q, state in queues]
        )
    yield family(
        "queuescope_queue_outstanding",
        "Ready, reserved and running tasks.",
        [(labels, _outstanding(state)) for labels, state in queues],
    )
    for field, what in _WAITS.items():
        waits = [(labels, wait) for labels, state in queues if (wait := getattr(state, field))]
        for figure in ("p50", "p95", "max"):
            yield family(
                f"queuescope_queue_{field}_{figure}_seconds",
                f"{what}, {figure}, of the runs that started in the last 15 minutes.",
                [(labels, getattr(wait, figure)) for labels, wait in waits],
            )
    yield family(
        "queuescope_queue_wait_runs",
        "Runs that the waits were measured on.",
        [(labels, state.wait.runs) for labels, state in queues if state.wait],
    )
    yield single(
        "queuescope_recorded_queued_unassigned",
        "Runs recorded as queued whose queue is unknown.",
        listing.recorded_queued_unassigned,
    )
    yield single(
        "queuescope_workers_replied", "Workers that answered the last poll.", listing.broker.workers_replied
    )


def consumer_families(listing: QueueList, workers: list[Worker], roll_call: RollCall) -> Iterator[str]:
    """The workers of each queue, and celery-exporter's counts for it."""
    queues = [queue for queue in listing.queues if not _is_left_behind(queue)]
    unheard = [
        worker.report for worker in workers if worker.report and roll_call.may_be_there_unheard(worker)
    ]
    uncounted = {name for report in unheard for name in report.queue_names}
    slots = {worker.name: worker.report.concurrency if worker.report else None for worker in workers}

    def consuming(queue: QueueState) -> int | None:
        return len(queue.workers) if roll_call.is_fresh and queue.name not in uncounted else None

    def processes(queue: QueueState) -> int | None:
        counts = [slots.get(name) for name in queue.workers]
        return None if consuming(queue) is None or None in counts else sum(filter(None, counts))

    figures: tuple[tuple[str, str, Callable[[QueueState], int | None]], ...] = (
        ("queue_length", _QUEUE_FIELDS["depth"], lambda queue: queue.depth),
        ("active_consumer_count", _QUEUE_FIELDS["consumers"], lambda queue: queue.consumers),
        ("active_worker_count", _CONSUMING, consuming),
        ("active_process_count", "The slots of those workers.", processes),
    )
    for name, description, figure in figures:
        yield family(f"celery_{name}", description, [({"queue_name": q.name}, figure(q)) for q in queues])
    yield family("queuescope_queue_workers", _CONSUMING, [({"queue": q.name}, consuming(q)) for q in queues])


def _is_left_behind(queue: QueueState) -> bool:
    """The empty queue of one worker that is gone. Every replaced pod would add such series."""
    return without_worker(queue.name) != queue.name and not (queue.workers or queue.depth)


def _outstanding(queue: QueueState) -> int | None:
    if queue.depth is None or queue.reserved is None or queue.running is None:
        return None
    return queue.depth + queue.reserved + queue.running


def worker_families(workers: list[Worker], roll_call: RollCall) -> Iterator[str]:
    """As in celery-exporter, `hostname` is what follows the @, so a host's workers are added up."""
    replied = set(roll_call.last_poll.workers_replied if roll_call.last_poll and roll_call.is_fresh else ())
    hosts: dict[str, list[Worker]] = {}
    for worker in workers:
        hosts.setdefault(worker.name.split("@", 1)[-1], []).append(worker)
    up, active = [], []
    for host, members in hosts.items():
        labels = {"hostname": host}
        present = [worker for worker in members if roll_call.presence_of(worker).online is not False]
        if not present:
            up.append((labels, 0))
        elif any(roll_call.presence_of(worker).online for worker in present):
            up.append((labels, 1))
            known = [worker for worker in present if not roll_call.only_passed_by(worker)]
            running = [w.report.running if w.report and w.name in replied else None for w in known]
            if None not in running:
                active.append((labels, sum(len(tasks or ()) for tasks in running)))
    yield family("celery_worker_up", "1 if a worker on the host is online.", up)
    yield family("celery_worker_tasks_active", "Tasks that the host's workers are running.", active)


def broker_families(health: BrokerHealth, unsupported: bool) -> Iterator[str]:
    details = health.details
    yield single(
        "queuescope_broker_up", "1 if the broker answers.", None if unsupported else health.reachable
    )
    latency_seconds = None if health.latency_ms is None else health.latency_ms / 1000
    yield single("queuescope_broker_latency_seconds", "Round trip of a ping.", latency_seconds)
    warnings = len(health.warnings) if health.reachable and not health.error else None
    yield single("queuescope_broker_warnings", "Warnings in the broker's health.", warnings)
    for (section, key), (name, description) in _BROKER_DETAILS.items():
        yield single(f"queuescope_broker_{name}", description, details.get(section, {}).get(key))
    limit_bytes = details.get("memory", {}).get("limit_bytes") or None
    yield single("queuescope_broker_memory_limit_bytes", "Redis's maxmemory, if it has one.", limit_bytes)
    yield family(
        "queuescope_broker_alarm",
        "1 while RabbitMQ blocks publishers for lack of the resource.",
        [({"resource": resource}, raised) for resource, raised in details.get("alarms", {}).items()],
    )


def finding_families(findings: Findings | None) -> Iterator[str]:
    if findings is None:
        return
    counts = Counter((finding.kind, finding.severity) for finding in findings.findings)
    # Where the doctor could not look, finding nothing is no zero.
    pairs = (
        list(counts) if findings.unchecked else [(k, s) for k in get_args(Kind) for s in get_args(Severity)]
    )
    yield family(
        "queuescope_findings",
        "The doctor's findings.",
        [({"kind": kind, "severity": severity}, counts[kind, severity]) for kind, severity in pairs],
    )
    yield single(
        "queuescope_doctor_unchecked", "Things that the doctor could not check.", len(findings.unchecked)
    )


def ingest_families(status: IngestStatus) -> Iterator[str]:
    subscribed = sum(replica.subscribed for replica in status.replicas)
    stored_until = status.stored_until.timestamp() if status.stored_until else None
    for name, description, value in (
        ("replicas", "Ingest replicas that are running.", len(status.replicas)),
        ("replicas_subscribed", "Ingest replicas that are subscribed to events.", subscribed),
        ("lag_seconds", "How far ingest is behind.", status.lag_seconds),
        ("buffered_events", "Events received and not yet stored.", status.buffered_events),
        ("malformed_events_total", "Events that could not be read.", status.malformed_events),
        ("stored_until_timestamp_seconds", "Apart from gaps, events up to then are stored.", stored_until),
        ("gaps", "Times in the last 15 minutes when events may have been missed.", len(status.gaps)),
    ):
        yield single(f"queuescope_ingest_{name}", description, value)
