"""A full worker holds due tasks while another consumer of their queue has free slots."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from queuescope.sampler.doctor import advice
from queuescope.sampler.doctor.facts import LISTED, Facts, commonest, free_slots
from queuescope.sampler.doctor.wording import some_of
from queuescope.shared.base.wording import counted
from queuescope.shared.doctor.findings import Finding, Fix
from queuescope.shared.held.departures import by_our_clock
from queuescope.shared.workers.prefetch import read_prefetch
from queuescope.shared.workers.reports import TakenTask, WorkerConfig, WorkerReport


def find_starvation(facts: Facts, standing: Iterable[Finding]) -> Iterator[Finding]:
    """A new finding needs a free slot at both polls, and a standing one at either.

    The idle workers still run the tasks that they get, and a poll that lands on one must not end the finding.
    """
    starving = {(each.queue, each.worker) for each in standing if each.kind == "prefetch_starvation"}
    # By queue and worker: the free slots at the earlier poll, and now.
    free: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for name, before, report in facts.steady_workers():
        for queue in (set(before.queue_names) & set(report.queue_names)) - facts.paused:
            free[queue][name] = free_slots(before), free_slots(report)
    for name, before, report in facts.steady_workers():
        if len(report.running or ()) < (report.concurrency or 0):
            continue
        held_before = {task.task_id for task in before.reserved or ()}
        limited = report.config.rate_limits if report.config else {}
        held: dict[str, list[TakenTask]] = defaultdict(list)
        for task in report.reserved or ():
            if task.queue and task.task_name not in limited:
                held[task.queue].append(task)
        for queue, tasks in held.items():
            is_idle = any if (queue, name) in starving else all
            idle = {
                other: slots[1] or slots[0]
                for other, slots in free[queue].items()
                if other != name and is_idle(slots)
            }
            if idle and any(task.task_id in held_before for task in tasks):
                yield _finding(facts, name, report, queue, tasks, idle)


def _finding(
    facts: Facts, name: str, report: WorkerReport, queue: str, held: list[TakenTask], idle: dict[str, int]
) -> Finding:
    running = report.running or []
    prefetch = read_prefetch(report, facts.traits)
    idle_slots = sum(idle.values())
    return Finding(
        kind="prefetch_starvation",
        severity="critical",
        queue=queue,
        worker=name,
        summary=(
            f"{name} holds {counted(len(held), 'task')} of {queue} ({some_of(t.task_name for t in held)}) "
            f"behind {some_of(task.task_name for task in running)}, "
            f"while {some_of(idle)} {'has' if len(idle) == 1 else 'have'} {counted(idle_slots, 'free slot')}."
        ),
        evidence={
            "held": len(held),
            "idle_slots": idle_slots,
            "held_by_name": commonest(task.task_name for task in held),
            "tasks": [{"task_id": task.task_id, "task_name": task.task_name} for task in held[:LISTED]],
            "running": [_running(facts, name, task) for task in running[:LISTED]],
            "idle_workers": dict(list(idle.items())[:LISTED]),
            "concurrency": report.concurrency,
            "prefetch_multiplier": prefetch and prefetch.multiplier,
            "prefetch_window": prefetch and prefetch.window,
        },
        fixes=_fixes(facts, name, report, queue, held),
        will_not_help=[
            advice.FAIR_WILL_NOT_HELP,
            advice.concurrency_will_not_help(report.pool),
            "More workers, a pause or a purge: none of these reaches what a worker already holds.",
        ],
        since=facts.earlier.began_at,
    )


def _running(facts: Facts, name: str, task: TakenTask) -> dict[str, Any]:
    started_at = task.started_at and by_our_clock(facts.workers[name], task.started_at)
    seconds = started_at and round(max((facts.seen.began_at - started_at).total_seconds(), 0), 1)
    return {"task_id": task.task_id, "task_name": task.task_name, "running_seconds": seconds}


def _fixes(facts: Facts, name: str, report: WorkerReport, queue: str, held: list[TakenTask]) -> list[Fix]:
    blocking = {task.task_name for task in report.running or ()}
    # Those that have kept their slot for a whole poll are the long ones.
    ran_before = {task.task_id for task in facts.earlier.poll.reports[name].running or ()}
    long = {t.task_name for t in report.running or () if t.task_id in ran_before and t.queue == queue}
    fixes = []
    if long and any(task.task_name not in long for task in held):
        fixes.append(advice.split_queues(queue, sorted(long)))
    if prefetch := read_prefetch(report, facts.traits):
        late = prefetch.acks_late or blocking <= set((report.config or WorkerConfig()).late_ack_tasks)
        fixes += advice.prefetch_less(
            prefetch, runs_late_ack=late, traits=facts.traits, version=facts.version_of(name)
        )
    fixes += advice.grow_pool(name, report, len(held))
    give_back = advice.give_back(name, report)
    return give_back + fixes if report.plugin else fixes + give_back
