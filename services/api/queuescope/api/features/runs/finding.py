"""Finds runs: by id, or by a filter with search and paging."""

import base64
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any

import orjson
from asyncpg import Record
from pydantic import AfterValidator, BaseModel, Field

from queuescope.api.web.context import Context
from queuescope.api.web.inputs import Choice, EndMoment, Input, Moment, parse_moment
from queuescope.shared.base.errors import InvalidInput, NotFound
from queuescope.shared.base.masking import storable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.messages import label

# Counting stops here, and the planner's estimate takes over.
EXACT_TOTAL = 1_000
# A search tries the newest runs first, because reading all of them takes a scan.
_NEWEST_SEARCHED = (2_000, 20_000)

_queries = load_queries(__file__, "runs")


def matching_query(query: str) -> str:
    return _queries["matching"] + query


class Status(Choice):
    QUEUED = "queued"
    STARTED = "started"
    RETRIED = "retried"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REVOKED = "revoked"
    REJECTED = "rejected"
    LOST = "lost"


UNFINISHED = (Status.QUEUED, Status.STARTED, Status.RETRIED)


class Run(BaseModel):
    task_id: str
    task_name: str | None
    status: Status
    queue: str | None
    worker: str | None
    args: str | None
    kwargs: str | None
    result: str | None
    exception: str | None
    traceback: str | None
    retries: int
    eta: datetime | None
    first_seen_at: datetime
    sent_at: datetime | None
    received_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    runtime_seconds: float | None
    wait_seconds: float | None
    broker_wait_seconds: float | None
    buffer_wait_seconds: float | None
    root_id: str | None
    parent_id: str | None
    cancel_requested_at: datetime | None


Trimmed = Annotated[str, AfterValidator(str.strip), Field(max_length=500)]


class RunFilter(Input):
    status: Status | None = None
    task_name: Trimmed | None = None
    queue: str | None = None
    worker: Trimmed | None = None
    q: Trimmed | None = Field(None, description="Part of the id, name, shown arguments or exception.")
    date_from: Moment | None = Field(None, description="Dates apply to when a run was first seen.")
    date_to: EndMoment | None = None


class RunQuery(RunFilter):
    limit: Annotated[int, Field(ge=1, le=1000)] = 50
    offset: Annotated[int, Field(ge=0, le=100_000, description="Further than this, use `cursor`.")] = 0
    cursor: str | None = None


class RunPage(BaseModel):
    items: list[Run]
    total: int
    total_is_estimate: bool
    next_cursor: str | None


def filter_arguments(context: Context, wanted: RunFilter) -> list[Any]:
    """$1 to $8 of the `matching` query."""
    if wanted.date_from and wanted.date_to and wanted.date_from > wanted.date_to:
        raise InvalidInput("The field date_from is later than date_to.")
    return [
        wanted.status,
        wanted.task_name or None,
        wanted.queue or None,
        wanted.worker or None,
        wanted.q.lower() if wanted.q else None,
        wanted.date_from,
        wanted.date_to,
        context.settings.queue_browser_show_args,
    ]


async def find_runs_by_id(context: Context, task_ids: Collection[str]) -> dict[str, Run]:
    rows = await context.database.fetch(_queries["by_id"], list(task_ids))
    return {row["task_id"]: _run(context, row) for row in rows}


async def read_run(context: Context, task_id: str) -> Run:
    spellings = [label(task_id), label(task_id.strip().lower())]
    runs = await find_runs_by_id(context, spellings)
    if not runs:
        raise NotFound(f"No run of the task {label(task_id)!r} is recorded.")
    return runs.get(spellings[0]) or runs[spellings[1]]


async def find_runs(context: Context, query: RunQuery) -> RunPage:
    if query.cursor and query.offset:
        raise InvalidInput("Give either offset or cursor, not both.")
    arguments = filter_arguments(context, query)
    # One more than asked for tells whether there is a next page.
    page = (*_read_cursor(query.cursor), query.limit + 1, query.offset)
    find = _search if query.q else _list
    task_ids, total, is_estimate = await find(context, arguments, page)
    runs = await find_runs_by_id(context, task_ids[: query.limit])
    items = [runs[task_id] for task_id in task_ids if task_id in runs]
    more = len(task_ids) > query.limit and items
    return RunPage(
        items=items,
        total=total,
        total_is_estimate=is_estimate,
        next_cursor=_cursor_after(items[-1]) if more else None,
    )


async def _list(context: Context, arguments: list[Any], page: tuple[Any, ...]) -> tuple[list[str], int, bool]:
    database = context.database
    task_ids, total = (
        await database.fetch(matching_query(_queries["page"]), *arguments, *page, EXACT_TOTAL + 1)
    )[0]
    if total <= EXACT_TOTAL:
        return task_ids, total, False
    return task_ids, max(await _estimate(context, arguments), total), True


async def _estimate(context: Context, arguments: list[Any]) -> int:
    plan = await context.database.fetchval(_queries["explain"] + matching_query(_queries["all"]), *arguments)
    return int(orjson.loads(plan)[0]["Plan"]["Plan Rows"])


async def _search(
    context: Context, arguments: list[Any], page: tuple[Any, ...]
) -> tuple[list[str], int, bool]:
    database = context.database
    unsearched = [*arguments[:4], None, *arguments[5:]]
    search = matching_query(_queries["search"])
    for count in _NEWEST_SEARCHED:
        since = await database.fetchval(
            matching_query(_queries["start_of_newest"]), *unsearched, *page[:2], count
        )
        if not since:
            break
        newest = [*arguments[:5], since, *arguments[6:]]
        task_ids, found = (await database.fetch(search, *newest, *page, False))[0]
        if len(task_ids) == page[2]:
            scale = max(await _estimate(context, unsearched) / count, 1)
            return task_ids, round(found * scale), True
    task_ids, total = (await database.fetch(search, *arguments, *page, True))[0]
    return task_ids, total, False


def _run(context: Context, row: Record) -> Run:
    run = Run(**row)
    if not context.settings.queue_browser_show_args and run.started_at is None:
        run.args = run.kwargs = None
    return run


def _cursor_after(run: Run) -> str:
    return base64.urlsafe_b64encode(orjson.dumps([run.first_seen_at, run.task_id])).decode().rstrip("=")


def _read_cursor(cursor: str | None) -> tuple[datetime | None, str | None]:
    if not cursor:
        return None, None
    try:
        seen_at, task_id = orjson.loads(base64.urlsafe_b64decode(cursor.strip() + "=="))
        return parse_moment(seen_at), storable(task_id)
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput("The cursor is not one that this API gave out.") from None
