"""Has the worker that holds a task for its ETA start it at once."""

from collections import Counter
from collections.abc import Mapping

from pydantic import BaseModel, Field

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.held.runs import HeldRun, find_held_runs
from queuescope.api.web.context import Call
from queuescope.shared.base.errors import Conflict, NotFound
from queuescope.shared.base.wording import counted
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.workers import plugin
from queuescope.shared.workers.holdings import look_at_workers
from queuescope.shared.workers.reports import WorkerReport
from queuescope.shared.workers.topology import adopt_topology

_DUE_ALREADY = "It no longer waits for an ETA."


class Hurried(BaseModel):
    task_id: str
    worker: str | None
    started: bool | None = Field(description="Whether this request ended its wait. Null without an answer.")
    reason: str | None = Field(description="Why it did not, or what the task may still wait for.")


async def run_now(call: Call, task_id: str) -> Hurried:
    database, broker = call.context.database, call.context.broker
    control, task_id = require(broker.control), task_id.strip()
    run = (await find_held_runs(database, [task_id])).get(task_id)
    if run and run.cancel_requested_at:
        raise Conflict(f"Task {task_id} has been cancelled.")
    topology = await adopt_topology(database, broker)
    poll = await look_at_workers(database, broker, topology.bindings)
    if poll.unasked:
        raise Conflict(poll.unasked)
    reports = poll.reports
    timers = await plugin.find_timers(control, plugin.able_workers(reports, "run_now"), task_id)
    copies = +Counter(
        {
            name: sum(task.task_id == task_id for task in report.delayed or ())
            for name, report in reports.items()
        }
        | {name: each.copies for name, each in timers.items()}
    )
    if not copies:
        return _without_timer(task_id, run, reports)
    if copies.total() > 1:
        raise Conflict(
            f"The broker delivered task {task_id} more than once, and workers hold "
            f"{counted(copies.total(), 'timer')} for it. It would run again at its ETA. Cancel it, and send it anew."
        )
    [name] = copies
    if name not in timers:
        reason = plugin.why_unable(name, reports[name], "run_now")
        raise Conflict(reason or f"{name} did not answer. A solo worker cannot while it runs a task.")
    hurried = _hurried(task_id, name, await plugin.fire_timer(control, name, task_id))
    if hurried.started is not False:
        await record_audit(
            database, call.username, "run_now", task_id, hurried.model_dump(exclude={"task_id"})
        )
    return hurried


def _hurried(task_id: str, name: str, timer: plugin.Timers | None) -> Hurried:
    reason: str | None
    if timer is None:
        reason = "The worker did not answer. It may still start the task."
    elif not timer.started:
        reason = _DUE_ALREADY
    else:
        reason = "It still waits its turn under the task's rate limit." if timer.rate_limited else None
    return Hurried(task_id=task_id, worker=name, started=timer and timer.started, reason=reason)


def _without_timer(task_id: str, run: HeldRun | None, reports: Mapping[str, WorkerReport]) -> Hurried:
    holders = (name for name, report in reports.items() if any(t.task_id == task_id for t in report.taken))
    holder = next(holders, None)
    if holder or (run and run.status not in ("queued", "retried")):
        return Hurried(task_id=task_id, worker=holder, started=False, reason=_DUE_ALREADY)
    if run is None:
        raise NotFound(f"No worker holds a task {task_id!r}, and no run has that id.")
    raise Conflict(
        f"No worker with the plugin holds task {task_id} for an ETA. It may be on the broker still, have just run, "
        f"or be with a worker that lacks the plugin. {plugin.HOW_TO_INSTALL}"
    )
