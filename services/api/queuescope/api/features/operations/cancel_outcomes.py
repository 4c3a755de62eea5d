"""What a cancel will really do to each task, which depends on whether it runs, and on what kind of pool."""

from collections import defaultdict
from collections.abc import Iterable

from asyncpg import Record

from queuescope.api.features.operations.cancel_models import CANCEL_LIMIT, Outcome, OutcomeName
from queuescope.api.web.context import Context
from queuescope.shared.workers.reports import load_workers

_Fate = tuple[OutcomeName, str]
# The ids of the tasks that each fate awaits.
Fates = dict[_Fate, list[str]]

_WAITING: _Fate = ("will_not_run", "Not started, as far as is recorded, and will not run.")
# Celery looks for a revoke only before it hands a task to the pool, and a threads pool takes them all at once.
_ON_THREADS: _Fate = ("may_finish", "Prefetched by a threads pool, which runs it in spite of a cancel.")


async def foresee_fates(context: Context, runs: Iterable[Record], *, terminate: bool) -> Fates:
    reports = {worker.name: worker.report for worker in await load_workers(context.database) if worker.report}
    # A worker without task events shows what it runs only when it is asked.
    polled = {task.task_id: name for name, report in reports.items() for task in report.running or ()}
    on_threads = {
        task.task_id
        for report in reports.values()
        if report.pool == "thread"
        for task in report.reserved or ()
    }
    groups: Fates = defaultdict(list)
    for run in runs:
        task_id = run["task_id"]
        fate = _ON_THREADS if task_id in on_threads else _WAITING
        if run["status"] == "started" or (run["status"] == "queued" and task_id in polled):
            report = reports.get(run["worker"] or polled.get(task_id, ""))
            fate = fate_of_running(report.pool if report else None, terminate=terminate)
        groups[fate].append(task_id)
    return groups


def unterminable(fates: Fates) -> set[str]:
    return {each for (outcome, _), ids in fates.items() if outcome == "cannot_be_terminated" for each in ids}


def outcomes_of(fates: Fates) -> list[Outcome]:
    return [
        Outcome(outcome=outcome, text=text, count=len(task_ids), task_ids=task_ids[:CANCEL_LIMIT])
        for (outcome, text), task_ids in fates.items()
    ]


async def warn_of_threads(context: Context, queue: str) -> list[str]:
    names = [
        worker.name
        for worker in await load_workers(context.database, context.settings.worker_silence_seconds)
        if worker.report and worker.report.pool == "thread" and queue in worker.report.queue_names
    ]
    warning = "A threads pool runs the tasks that it has prefetched in spite of a cancel. That applies to"
    return [f"{warning} {', '.join(names)}."] if names else []


def fate_of_running(pool: str | None, *, terminate: bool) -> _Fate:
    if pool in ("thread", "solo"):
        name = "threads" if pool == "thread" else pool
        return "cannot_be_terminated", f"Running, and will finish: a {name} pool cannot terminate a task."
    if pool == "prefork":
        if terminate:
            return "terminated", "Running, and terminated in the middle of the work."
        return "will_finish", "Running, and will finish unless terminated."
    where = f"on a {pool} pool" if pool else "on a worker whose pool is not known"
    if terminate:
        return "may_finish", f"Running {where}, and may finish although told to terminate."
    return "will_finish", f"Running {where}, and will finish. Terminating may not stop it there."
