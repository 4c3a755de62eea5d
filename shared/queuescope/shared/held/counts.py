"""Counts the work that workers have taken from each queue. A silent worker makes a count unknown, not zero."""

from collections import Counter, defaultdict

from queuescope.shared.held.observation import Observation
from queuescope.shared.queues.snapshots import Taken
from queuescope.shared.workers.reports import WorkerReport

_PARTS = ("reserved", "running", "delayed")
# How long a vanished machine's connection can linger on the broker.
_LINGER_SECONDS = 600


def count_taken(seen: Observation, silence_seconds: float) -> tuple[dict[str, Taken], Taken]:
    """The counts for each queue, and those for any other queue."""
    counts: Counter[tuple[str, str]] = Counter()
    consumers: dict[str, list[str]] = defaultdict(list)
    # Why a queue's part is unknown; the queue None stands for all of them.
    doubts: dict[tuple[str | None, str], str] = {}
    # On Redis the unacknowledged messages also show what workers leave out, such as rate-limited tasks.
    reported = _PARTS if seen.unacked is None else ("running",)
    for name, report in sorted(seen.poll.reports.items()):
        for queue in report.queue_names:
            consumers[queue].append(name)
        for part in reported:
            by_queue = report.count_by_queue(part)
            counts.update({(queue, part): count for queue, count in (by_queue or {}).items() if queue})
            if by_queue is None or None in by_queue or (part == "reserved" and not report.lists_limited):
                consumed = report.tracking.queues if report.tracking else report.queue_names
                doubted = [None] if report.queues is None else consumed
                doubts |= {(queue, part): _why_unknown(name, report) for queue in doubted}
    for unheard, reason in _unheard(seen, consumers, silence_seconds).items():
        doubts |= {(unheard, part): reason for part in reported}
    counts += _count_unacked(seen)

    def taken(queue: str | None) -> Taken:
        reasons = {part: doubts.get((queue, part)) or doubts.get((None, part)) for part in _PARTS}
        return Taken(
            **{part: None if reasons[part] else counts[queue or "", part] for part in _PARTS},
            reason=next(filter(None, reasons.values()), None),
            at_least=counts[queue or "", "reserved"] + counts[queue or "", "running"],
            workers=consumers.get(queue or "", []),
        )

    queues = {queue for queue, _ in (*counts, *doubts) if queue} | consumers.keys()
    return {queue: taken(queue) for queue in queues}, taken(None)


def _why_unknown(name: str, report: WorkerReport) -> str:
    if report.unlisted_reason:
        return f"{name}: {report.unlisted_reason}"
    if not report.lists_limited:
        return f"{name} may hold rate-limited tasks, which only its events would show."
    return f"The reply of {name} was missing or unreadable."


def _unheard(
    seen: Observation, consumers: dict[str, list[str]], silence_seconds: float
) -> dict[str | None, str]:
    """The queues of workers that the broker shows to be connected, and that did not answer."""
    poll = seen.poll
    if poll.unasked:
        return {None: poll.unasked}
    if poll.listeners is None:
        return {
            queue: "A consumer of this queue did not answer."
            for queue, depth in seen.depths.items()
            if (depth.consumers or 0) > len(consumers.get(queue, ()))
        }
    if poll.unreadable:
        return {None: "A worker replied in a format that Queuescope does not load, such as pickle."}
    missing = poll.listeners - len(poll.reports)
    if missing <= 0:
        return {}
    suspects = [
        worker
        for worker in seen.silent
        if not worker.said_goodbye
        and (seen.silence_may_be_work(worker) or worker.silent_seconds < _LINGER_SECONDS)
    ]
    unheard: dict[str | None, str] = {}
    for worker in suspects:
        if not seen.is_dead(worker, silence_seconds):
            known = worker.report.queue_names if worker.report and worker.report.queues else [None]
            unheard |= dict.fromkeys(known, f"{worker.name} did not answer.")
    leaving = sum(worker.said_goodbye and worker.silent_seconds < _LINGER_SECONDS for worker in seen.silent)
    if missing > len(suspects) + leaving:
        unheard[None] = "A worker is connected to the broker but did not answer."
    return unheard


def _count_unacked(seen: Observation) -> Counter[tuple[str, str]]:
    running = seen.poll.running_ids
    now = seen.began_at.timestamp()
    return Counter(
        (queue, "delayed" if header.eta and header.eta > now else "reserved")
        for entry in seen.unacked or ()
        if (header := entry.header)
        and header.task_id not in running
        and (queue := seen.routes.queue_for(header.exchange, header.routing_key, header.routing_key))
    )
