"""What workers hold: unacknowledged messages and delayed tasks."""

from aiohttp import web

from queuescope.api.features.held.delayed import list_delayed
from queuescope.api.features.held.restore import RestoreRequest, restore_messages
from queuescope.api.features.held.run_now import run_now
from queuescope.api.features.held.unacked import HeldQuery, UnackedQuery, count_states, list_unacked
from queuescope.api.features.runs.finding import find_runs_by_id
from queuescope.api.pages.frame import ById, Confirmable, Pages, ask, done, link, render, report
from queuescope.api.web.context import Call
from queuescope.api.web.readings import page_reading
from queuescope.api.web.roles import Role

routes = Pages()


class RestoreForm(Confirmable, RestoreRequest):
    pass


@routes.page("/held")
async def stuck_page(call: Call, query: UnackedQuery) -> web.Response:
    reading = await page_reading(
        call.context, ("stuck", *query), lambda: list_unacked(call, query), call.max_age_seconds
    )
    entries = reading.value.entries if reading.value else []
    runs = await find_runs_by_id(call.context, [entry.task_id for entry in entries if entry.task_id])
    return render(call, "stuck", reading=reading, query=query, runs=runs)


@routes.page("/held/delayed")
async def delayed_page(call: Call, query: HeldQuery) -> web.Response:
    reading = await page_reading(
        call.context, ("delayed", *query), lambda: list_delayed(call, query), call.max_age_seconds
    )
    tasks = reading.value.tasks if reading.value else []
    runs = await find_runs_by_id(call.context, [task.task_id for task in tasks])
    return render(call, "delayed", reading=reading, query=query, runs=runs)


@routes.post("/held/restore", role=Role.OPERATOR)
async def restore(call: Call, form: RestoreForm) -> web.Response:
    if form.confirmed:
        return report(call, "sheets/restored", result=await restore_messages(call, form))
    tags = set(form.tags)
    states = await count_states(call.context, tags)
    return render(call, "sheets/restore", tags=form.tags, states=states, gone=len(tags) - states.total())


@routes.post("/tasks/run-now", role=Role.OPERATOR)
async def run_task_now(call: Call, query: ById, form: Confirmable) -> web.Response:
    if not form.confirmed:
        detail = f"Task {query.id} starts as soon as its worker has a free slot, and not again at its ETA."
        return ask(call, "Run this task now?", detail, "Run now", link(call, "/tasks/run-now", id=query.id))
    hurried = await run_now(call, query.id)
    titles = {True: f"{hurried.worker} runs it now", False: "Nothing to do", None: "No answer"}
    return done(call, titles[hurried.started], hurried.reason or "")
