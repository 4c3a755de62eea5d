"""Runs: the list, one run, and cancelling."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from aiohttp import web

from queuescope.api.features.operations.cancel_models import BulkCancel
from queuescope.api.features.operations.run_cancels import cancel_many
from queuescope.api.features.runs.finding import (
    UNFINISHED,
    Run,
    RunFilter,
    RunQuery,
    Status,
    find_runs,
    find_runs_by_id,
    read_run,
)
from queuescope.api.pages.frame import Confirmable, Pages, render, report
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Input
from queuescope.api.web.readings import Reading, page_reading
from queuescope.api.web.roles import Role
from queuescope.shared.base.wording import duration
from queuescope.shared.runs.ingest_status import read_ingest_status

routes = Pages()


class OneTask(Input):
    id: str


class CancelForm(Confirmable):
    task_ids: list[str] | None = None
    terminate: bool = False


@dataclass(frozen=True)
class Step:
    at: datetime
    label: str
    tone: str = ""
    note: str = ""


@routes.page("/tasks")
async def tasks_page(call: Call, request: web.Request, query: RunQuery) -> web.Response:
    if query.q:
        key = ("search", *query)
        reading = await page_reading(
            call.context, key, lambda: find_runs(call.context, query), call.max_age_seconds
        )
    else:
        reading = Reading(await find_runs(call.context, query))
    runs = reading.value.items if reading.value else []
    since = (
        runs[-1].first_seen_at if runs and reading.value and reading.value.next_cursor else query.date_from
    )
    return render(
        call,
        "tasks",
        reading=reading,
        query=query,
        typed={
            name: value for name, value in request.query.items() if value and name in RunFilter.model_fields
        },
        statuses=list(Status),
        unfinished=UNFINISHED,
        gaps=(await read_ingest_status(call.context.database, since)).gaps,
    )


@routes.page("/task")
async def task_page(call: Call, query: OneTask) -> web.Response:
    run = await read_run(call.context, query.id)
    gaps = (await read_ingest_status(call.context.database, run.first_seen_at)).gaps
    return render(
        call,
        "task",
        run=run,
        steps=timeline(run),
        is_unfinished=run.status in UNFINISHED,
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
    names = Counter((run.task_name, run.status) for run in selected.values() if run.status in UNFINISHED)
    return render(call, "sheets/cancel", result=result, wanted=wanted, task_ids=form.task_ids, names=names)


def timeline(run: Run) -> list[Step]:
    waited = "" if run.wait_seconds is None else f"waited {duration(run.wait_seconds)} before starting"
    if run.broker_wait_seconds is not None and run.buffer_wait_seconds is not None:
        on_broker, in_buffer = duration(run.broker_wait_seconds), duration(run.buffer_wait_seconds)
        waited += f": {on_broker} on the broker, {in_buffer} in the worker's buffer"
    ran = "" if run.runtime_seconds is None else f"ran for {duration(run.runtime_seconds)}"
    steps = [
        (run.sent_at, "Sent", "", f"to {run.queue}" if run.queue else ""),
        (run.received_at, "Received", "", f"by {run.worker}" if run.worker else ""),
        (run.eta, "Due", "", "its ETA"),
        (run.started_at, "Started", "started", waited),
        (run.cancel_requested_at, "Cancel requested", "warning", ""),
        (run.finished_at, run.status.capitalize(), run.status, ran),
    ]
    return sorted((Step(at, *rest) for at, *rest in steps if at), key=lambda step: step.at)
