"""One run, and cancelling."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from aiohttp import web

from queuescope.api.features.operations.cancel_models import CANCEL_LIMIT, BulkCancel
from queuescope.api.features.operations.run_cancels import cancel_many
from queuescope.api.features.runs.filters import RunFilter
from queuescope.api.features.runs.finding import find_runs_by_id, read_run
from queuescope.api.features.runs.links import links_for
from queuescope.api.features.runs.models import CANCELLABLE, UNFINISHED, Attempt, Run
from queuescope.api.features.workflows.relatives import read_relatives
from queuescope.api.pages.frame import ById, Confirmable, Pages, render, report
from queuescope.api.web.context import Call
from queuescope.api.web.roles import Role
from queuescope.shared.base.wording import duration
from queuescope.shared.runs.ingest_status import read_ingest_status

routes = Pages()


class CancelForm(Confirmable):
    task_ids: list[str] | None = None
    terminate: bool = False
    limit: int = CANCEL_LIMIT


@dataclass(frozen=True)
class Step:
    at: datetime
    label: str
    tone: str = ""
    note: str = ""


@routes.page("/task")
async def task_page(call: Call, query: ById) -> web.Response:
    run = await read_run(call.context, query.id)
    gaps = (await read_ingest_status(call.context.database, run.first_seen_at)).gaps
    return render(
        call,
        "task",
        run=run,
        links=links_for(call.context.settings, run),
        relatives=await read_relatives(call.context.database, run),
        timelines=[(attempt, timeline(run, attempt)) for attempt in run.attempts],
        is_unfinished=run.status in UNFINISHED,
        is_cancellable=run.status in CANCELLABLE,
        gaps=[gap for gap in gaps if not run.finished_at or gap.start < run.finished_at],
    )


@routes.post("/tasks/cancel", role=Role.OPERATOR)
async def cancel(call: Call, query: RunFilter, form: CancelForm) -> web.Response:
    wanted = query.model_dump(exclude_none=True)
    body = form.model_dump(exclude={"confirmed"}) | {"filter": wanted or None, "dry_run": not form.confirmed}
    result = await cancel_many(call, BulkCancel.parse(body))
    if form.confirmed:
        return report(call, "sheets/cancelled", result=result)
    selected = await find_runs_by_id(call.context, set(form.task_ids or ()))
    names = Counter((run.task_name, run.status) for run in selected.values() if run.status in CANCELLABLE)
    return render(call, "sheets/cancel", result=result, wanted=wanted, task_ids=form.task_ids, names=names)


def timeline(run: Run, attempt: Attempt) -> list[Step]:
    sent, received, started, ended = (
        attempt.sent_at,
        attempt.received_at,
        attempt.started_at,
        attempt.finished_at,
    )
    is_last = attempt is run.attempts[-1]
    ran = (ended - started).total_seconds() if started and ended else None
    if ended == run.finished_at and run.runtime_seconds is not None:
        ran = run.runtime_seconds
    sending = f"to {run.queue}" if run.queue and is_last else ""
    if attempt.requested_by:
        sending += f" at the request of {attempt.requested_by}"
    outcome = attempt.outcome or ""
    steps = [
        (sent, "Sent", "", sending),
        (received, "Received", "", f"by {attempt.worker}" if attempt.worker else ""),
        (attempt.eta, "Due", "", "its ETA"),
        (started, "Started", "started", _waited(attempt)),
        (is_last and run.cancel_requested_at, "Cancel requested", "warning", ""),
        (
            ended or (is_last and outcome == run.status and run.finished_at),
            outcome.capitalize(),
            outcome,
            "" if ran is None else f"ran for {duration(ran)}",
        ),
    ]
    return sorted(
        (Step(at, *rest) for at, *rest in steps if isinstance(at, datetime)), key=lambda step: step.at
    )


def _waited(attempt: Attempt) -> str:
    started = attempt.started_at

    def since(*moments: datetime | None) -> float:
        return max((started - max(filter(None, moments))).total_seconds(), 0) if started else 0

    if not attempt.sent_at:
        buffered = attempt.received_at and duration(since(attempt.received_at, attempt.eta))
        return f"waited {buffered} in the worker's buffer" if buffered else ""
    wait = since(attempt.sent_at, attempt.eta)
    waited = f"waited {duration(wait)} before starting"
    if attempt.received_at:
        in_buffer = since(attempt.sent_at, attempt.eta, attempt.received_at)
        waited += (
            f": {duration(wait - in_buffer)} on the broker, {duration(in_buffer)} in the worker's buffer"
        )
    return waited
