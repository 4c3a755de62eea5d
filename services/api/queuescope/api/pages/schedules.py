"""Schedules, and the dialogs that state and dismiss them."""

from typing import Annotated

from aiohttp import web
from pydantic import Field

from queuescope.api.features.doctor.diagnosis import read_diagnosis
from queuescope.api.features.schedules import stating
from queuescope.api.features.schedules.listing import ScheduleQuery, list_schedules, read_schedule
from queuescope.api.features.schedules.stating import Statement
from queuescope.api.pages.frame import Confirmable, Pages, ask, done, link, render
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Input
from queuescope.api.web.roles import Role

routes = Pages()


class SchedulesView(ScheduleQuery):
    limit: Annotated[int, Field(ge=1, le=200)] = 50


class Named(Input):
    task_name: str


class StatementForm(Confirmable):
    task_name: str = ""
    period_seconds: str | None = None
    cron: str | None = None
    timezone: str | None = None
    grace_seconds: str | None = None


class Stored(Input):
    of: str | None = None


@routes.page("/schedules")
async def schedules_page(call: Call, query: SchedulesView) -> web.Response:
    listed = await list_schedules(call.context, query)
    findings = (await read_diagnosis(call.context)).findings if listed.late else []
    stopped = next((finding for finding in findings if finding.kind == "beat_stopped"), None)
    return render(call, "schedules", listed=listed, query=query, stopped=stopped)


@routes.post("/schedules/state", role=Role.OPERATOR)
async def state(call: Call, query: Stored, form: StatementForm) -> web.Response:
    if not form.confirmed:
        schedule = await read_schedule(call.context, query.of) if query.of else None
        return render(call, "sheets/schedule", schedule=schedule)
    statement = Statement.parse(form.model_dump(exclude={"confirmed", "task_name"}, exclude_none=True))
    schedule = await stating.state_schedule(call, form.task_name, statement)
    return done(call, f"Saved {schedule.task_name}", f"It is expected {schedule.description}.")


@routes.post("/schedules/withdraw", role=Role.OPERATOR)
async def withdraw(call: Call, query: Named, form: Confirmable) -> web.Response:
    if not form.confirmed:
        detail = "Queuescope goes back to the rhythm that it learns from the runs, if they have one."
        action = link(call, "/schedules/withdraw", task_name=query.task_name)
        return ask(call, f"Remove the stated schedule of {query.task_name}?", detail, "Remove", action)
    await stating.withdraw_statement(call, query.task_name)
    return done(call, f"Removed the stated schedule of {query.task_name}")


@routes.post("/schedules/dismiss", role=Role.OPERATOR)
async def dismiss(call: Call, query: Named) -> web.Response:
    await stating.set_dismissed(call, query.task_name, dismissed=True)
    return done(call, f"Dismissed {query.task_name}", "It still runs, but is never called late.")


@routes.post("/schedules/watch", role=Role.OPERATOR)
async def watch(call: Call, query: Named) -> web.Response:
    await stating.set_dismissed(call, query.task_name, dismissed=False)
    return done(call, f"Watching {query.task_name} again")
