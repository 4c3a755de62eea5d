"""The list of runs."""

from aiohttp import web

from queuescope.api.features.runs.filters import Dates, RunFilter
from queuescope.api.features.runs.finding import RunQuery, find_runs
from queuescope.api.features.runs.models import CANCELLABLE, UNFINISHED, Status
from queuescope.api.features.runs.sorting import Sort
from queuescope.api.pages.frame import Pages, render
from queuescope.api.web.context import Call
from queuescope.api.web.readings import Reading, page_reading
from queuescope.shared.runs.ingest_status import read_ingest_status

routes = Pages()


@routes.page("/tasks")
async def tasks_page(call: Call, request: web.Request, query: RunQuery) -> web.Response:
    typed = {
        name: value
        for name, value in request.query.items()
        if value.strip() and name in RunFilter.model_fields
    }
    typed.pop("status", None)
    statuses = query.status or []
    is_finished_tab = bool(statuses) and set(statuses).isdisjoint(UNFINISHED)
    if is_finished_tab and (query.date_from or query.date_to):
        query.dates = query.dates or Dates.ENDED
    if query.q:
        # By what was typed, since `1h` means another moment each time.
        key = ("search", request.query_string)
        reading = await page_reading(
            call.context, key, lambda: find_runs(call.context, query), call.max_age_seconds
        )
    else:
        reading = Reading(await find_runs(call.context, query))
    page, since = reading.value, query.date_from
    if page and page.items and page.next_cursor and query.sort == Sort.NEWEST:
        since = page.items[-1].first_seen_at
    selected = typed | {"status": ",".join(statuses), "dates": query.dates}
    return render(
        call,
        "tasks",
        reading=reading,
        query=query,
        typed=typed,
        selected={name: value for name, value in selected.items() if value},
        statuses=list(Status),
        unfinished=UNFINISHED,
        cancellable=CANCELLABLE,
        is_finished_tab=is_finished_tab,
        gaps=(await read_ingest_status(call.context.database, since)).gaps,
    )
