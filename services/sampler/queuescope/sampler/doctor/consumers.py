"""Work waits on the broker, and nobody listens or a listener takes nothing."""

from collections import Counter
from collections.abc import Iterator

from queuescope.sampler.doctor.broker_setup import reads_other_lists
from queuescope.sampler.doctor.facts import LISTED, Facts, free_slots, ready
from queuescope.sampler.doctor.wording import celery, some_of
from queuescope.shared.base.wording import counted
from queuescope.shared.doctor.findings import Finding, Fix
from queuescope.shared.held.counts import count_taken
from queuescope.shared.workers.prefetch import is_celery_5_6_or_later, read_prefetch
from queuescope.shared.workers.reports import WorkerReport

MANY_DELAYED = 500


def find_missing_consumers(facts: Facts) -> Iterator[Finding]:
    seen = facts.seen
    held, others = count_taken(seen, facts.silence_seconds)
    # It sends heartbeats and answers no question, so it may consume anything.
    mute = any(worker.report is None and worker.is_online(facts.silence_seconds) for worker in seen.silent)
    # Their last reply came as they stopped, and named no queue.
    cut_short = [worker for worker in seen.silent if worker.report and not worker.report.queues]
    for queue, depth in sorted(seen.depths.items()):
        waiting = facts.waiting(queue)
        if not waiting or waiting < ready(facts.earlier, queue):
            continue
        known = held.get(queue, others)
        may_listen = known.running is None or mute if depth.consumers is None else depth.consumers
        if known.workers or may_listen:
            continue
        former = [worker for worker in seen.silent if worker.report and queue in worker.report.queue_names]
        # A restart leaves a queue alone for a moment.
        if any(worker.silent_seconds < facts.silence_seconds / 2 for worker in (*former, *cut_short)):
            continue
        yield Finding(
            kind="no_consumer",
            severity="critical",
            queue=queue,
            summary=f"No worker consumes {queue}, which has {counted(waiting, 'message')} waiting.",
            evidence={"depth": waiting, "former_workers": [worker.name for worker in former[:LISTED]]},
            fixes=_consumer_fixes(queue, min(seen.poll.reports, default=None)),
            since=facts.earlier.began_at,
        )


def _consumer_fixes(queue: str, live_worker: str | None) -> list[Fix]:
    fixes = [
        Fix(
            title="Start a worker for the queue",
            command=celery("worker", "-Q", queue),
            cost="One more worker. If the queue's name is a mistake, correct the producer's route instead.",
        )
    ]
    if live_worker:
        fixes.append(
            Fix(
                title="Add the queue to a running worker that knows these tasks",
                command=celery("control", "add_consumer", queue, "--destination", live_worker),
                cost="Lasts until that worker restarts. A worker discards tasks that it does not know.",
                first_aid=True,
            )
        )
    return fixes


def find_stalled_workers(facts: Facts) -> Iterator[Finding]:
    """Those that take nothing, and those that ETA tasks fill, which is one reason for taking nothing."""
    steady = list(facts.steady_workers())
    working = {q for _, a, b in steady if a.tasks_started != b.tasks_started for q in b.queue_names}
    for name, before, report in steady:
        ignored = [
            queue
            for queue in report.queue_names
            if queue in before.queue_names
            and facts.waiting(queue)
            # A queue that shrinks while no task starts is being emptied of revoked or expired ones.
            and (queue in working or facts.waiting(queue) >= ready(facts.earlier, queue))
        ]
        stalled = bool(ignored) and _took_nothing(before, report)
        if stalled and _is_full_of_delayed(facts, report):
            yield _hoarding(facts, name, report, ignored)
            continue
        if (report.delayed_count or 0) >= MANY_DELAYED:
            yield _hoarding(facts, name, report, [])
        if stalled and not _may_hold_rate_limited(facts, report) and not reads_other_lists(facts, report):
            yield from (_not_consuming(facts, name, report, queue) for queue in ignored)


def _took_nothing(before: WorkerReport, report: WorkerReport) -> bool:
    return (
        bool(free_slots(before) and free_slots(report))
        and before.tasks_started == report.tasks_started
        # The count rises with each ETA task that it takes.
        and before.prefetch_count == report.prefetch_count
    )


def _is_full_of_delayed(facts: Facts, report: WorkerReport) -> bool:
    """ETA tasks normally widen the window. Not past a limit, nor on quorum queues or RabbitMQ 4."""
    prefetch = read_prefetch(report, facts.traits)
    if not (prefetch and report.delayed_count):
        return False
    window = (
        report.prefetch_count
        if facts.traits.window_grows
        else min(prefetch.window, report.prefetch_count or 0)
    )
    unacknowledged = report.delayed_count + sum(not task.acknowledged for task in report.running or ())
    return 0 < (window or 0) <= unacknowledged


def _may_hold_rate_limited(facts: Facts, report: WorkerReport) -> bool:
    """Such tasks fill the window and show in no reply. The first of each name always starts."""
    if report.config is None:
        return True
    limited = report.config.rate_limits.keys() & set(report.started_names)
    if facts.seen.unacked is None or not limited:
        return bool(limited)
    return any(entry.header and entry.header.task_name in limited for entry in facts.seen.unacked)


def _not_consuming(facts: Facts, name: str, report: WorkerReport, queue: str) -> Finding:
    waiting, slots = facts.waiting(queue), free_slots(report)
    return Finding(
        kind="worker_not_consuming",
        severity="critical",
        queue=queue,
        worker=name,
        summary=(
            f"{name} is not consuming: it answers, lists {queue} and has {counted(slots, 'free slot')}, "
            f"but takes nothing with {counted(waiting, 'message')} waiting."
        ),
        evidence={
            "depth": waiting,
            "idle_slots": slots,
            "running": len(report.running or ()),
            "prefetch_count": report.prefetch_count,
            "broker_consumers": facts.seen.depths[queue].consumers,
        },
        fixes=[
            Fix(
                title="Restart the worker",
                command=celery("control", "shutdown", "--destination", name),
                cost="It finishes its running tasks first, and its supervisor must start it again.",
            )
        ],
        will_not_help=["A liveness check that pings the worker: it answers pings in this state."],
        since=facts.earlier.began_at,
    )


def _hoarding(facts: Facts, name: str, report: WorkerReport, blocked: list[str]) -> Finding:
    groups, count = report.delayed_groups or [], report.delayed_count or 0
    names: Counter[str] = Counter()
    for group in groups:
        names.update({group.task_name: group.count} if group.task_name else {})
    limit = report.config.eta_task_limit if report.config else None
    queues = {group.queue for group in groups}
    effect = (
        f"They fill its prefetch window, so it takes nothing from {some_of(blocked)}."
        if blocked
        else "They stay in its memory, and all go back to the broker when it restarts."
    )
    fixes = [
        Fix(
            title="Send delayed tasks to a queue with its own workers",
            command=celery("worker", "-Q", "delayed"),
            cost="A second deployment, and queue='delayed' on each call with an ETA or a countdown.",
        ),
        Fix(
            title="Keep distant work in your database, and send it when it is due",
            cost="A table, and a periodic task that reads it.",
        ),
    ]
    if blocked and limit is not None:
        setting = f"worker_eta_task_limit = {max(10 * limit, MANY_DELAYED)}"
        raising = Fix(title="Raise the limit", setting=setting, cost="A restart, and more memory.")
        if not facts.traits.window_grows:
            raising.cost += " It may not help on RabbitMQ 4 or a quorum queue, where the window cannot grow."
        fixes.insert(0 if facts.traits.window_grows else 1, raising)
    elif not blocked and limit is None and is_celery_5_6_or_later(facts.version_of(name)):
        fixes.append(
            Fix(
                title="Cap what the worker holds",
                setting=f"worker_eta_task_limit = {MANY_DELAYED // 2}",
                cost="Needs Celery 5.6 or later. It caps the whole window: at the cap, other work waits too.",
            )
        )
    return Finding(
        kind="eta_hoarding",
        severity="critical" if blocked else "warning",
        queue=next(iter(queues)) if len(queues) == 1 else None,
        worker=name,
        summary=f"{name} holds {counted(count, 'task')} until their ETA. {effect}",
        evidence={
            "delayed": count,
            "delayed_by_name": dict(names.most_common(LISTED)),
            "latest_eta": max((group.latest_eta for group in groups if group.latest_eta), default=None),
            "eta_task_limit": limit,
            "blocked_queues": blocked[:LISTED],
        },
        fixes=fixes,
        will_not_help=[] if blocked else ["A lower multiplier: each ETA task widens the window by one."],
        key=f"eta_hoarding:{name}",
        since=facts.earlier.began_at,
    )
