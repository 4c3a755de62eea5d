"""Finds runs: by id, or by a filter with search and paging."""

import asyncio
import base64
from collections.abc import Collection
from datetime import datetime
from typing import Annotated

import orjson
from pydantic import BaseModel, Field

from queuescope.api.features.runs.filters import RunFilter, filter_conditions
from queuescope.api.features.runs.matching import (
    EXACT_TOTAL,
    Conditions,
    estimate,
    matching_query,
    needs_reading,
    queries,
)
from queuescope.api.features.runs.models import Run, run_in
from queuescope.api.features.runs.searching import (
    Cursor,
    Found,
    Place,
    count_candidates,
    filter_runs,
    search_runs,
)
from queuescope.api.features.runs.sorting import Sort, sort_runs
from queuescope.api.web.context import Context
from queuescope.api.web.inputs import LARGEST_NUMBER, parse_moment
from queuescope.shared.base.errors import InvalidInput, NotFound
from queuescope.shared.base.masking import storable
from queuescope.shared.protocol.messages import label

MOST_RUNS_A_PAGE = 1000


class RunQuery(RunFilter):
    sort: Sort = Field(Sort.NEWEST, description="By `runtime` or `wait`, the longest come first.")
    limit: Annotated[int, Field(ge=1, le=MOST_RUNS_A_PAGE)] = 50
    offset: Annotated[int, Field(ge=0, le=100_000, description="Further than this, use `cursor`.")] = 0
    cursor: str | None = None


class RunPage(BaseModel):
    items: list[Run]
    total: int
    total_is_estimate: bool
    next_cursor: str | None
    searched_back_to: datetime | None = Field(
        description="Set when a search stopped short of the oldest run. `next_cursor` goes further back."
    )
    sorted_back_to: datetime | None = Field(
        description="Set when there were too many runs to sort. Those first seen before this are left out."
    )
    candidates: int | None = Field(description="With `q`, how many runs the other conditions leave.")
    candidates_shortened: int | None = Field(
        description="Those of them with shortened arguments, whose missing part cannot be searched."
    )
    candidates_since: datetime | None = Field(description="Set when only the newest candidates were counted.")


async def find_runs_by_id(context: Context, task_ids: Collection[str]) -> dict[str, Run]:
    rows = await context.database.fetch(queries["by_id"], list(task_ids))
    shows_args = context.settings.queue_browser_show_args
    return {row["task_id"]: run_in(row, shows_waiting_args=shows_args) for row in rows}


async def read_run(context: Context, task_id: str) -> Run:
    spellings = [label(task_id), label(task_id.strip().lower())]
    runs = await find_runs_by_id(context, spellings)
    if not runs:
        raise NotFound(f"No run of the task {label(task_id)!r} is recorded.")
    return runs.get(spellings[0]) or runs[spellings[1]]


async def find_runs(context: Context, query: RunQuery) -> RunPage:
    if query.cursor and query.offset:
        raise InvalidInput("Give either offset or cursor, not both.")
    conditions = filter_conditions(context, query)
    cursor = _read_cursor(query.cursor)
    is_sorted = query.sort != Sort.NEWEST
    finding, candidates = _find(context, conditions, cursor, query), None
    if query.q:
        found, candidates = await asyncio.gather(finding, count_candidates(context.database, conditions))
    else:
        found = await finding
    runs = await find_runs_by_id(context, found.task_ids)
    return RunPage(
        items=[runs[task_id] for task_id in found.task_ids if task_id in runs],
        total=found.total,
        total_is_estimate=found.total_is_estimate,
        next_cursor=_cursor_text(found.next) if found.next else None,
        searched_back_to=None if is_sorted else found.searched_back_to,
        sorted_back_to=found.searched_back_to if is_sorted else None,
        candidates=candidates.counted if candidates else None,
        candidates_shortened=candidates.shortened if candidates else None,
        candidates_since=candidates.since if candidates else None,
    )


async def _find(context: Context, conditions: Conditions, cursor: Cursor | None, query: RunQuery) -> Found:
    database, page = context.database, (cursor, query.limit, query.offset)
    if query.sort != Sort.NEWEST:
        return await sort_runs(database, conditions, query.sort, *page)
    if query.q:
        return await search_runs(database, query.q, conditions, *page)
    if needs_reading(conditions):
        return await filter_runs(database, conditions, *page)
    return await _list(context, conditions, cursor, query)


async def _list(context: Context, conditions: Conditions, cursor: Cursor | None, query: RunQuery) -> Found:
    database = context.database
    # One more than asked for tells whether there is a next page.
    page = (*(cursor.after if cursor else (None, None)), query.limit + 1, query.offset, EXACT_TOTAL + 1)
    times, task_ids, total = (await database.fetch(matching_query(queries["page"]), *conditions, *page))[0]
    places = list(map(Place, times or (), task_ids or ()))
    following = Cursor(places[query.limit - 1]) if len(places) > query.limit else None
    is_estimate = total > EXACT_TOTAL
    if is_estimate:
        total = max(await estimate(database, conditions), total)
    return Found([each.task_id for each in places[: query.limit]], total, is_estimate, following)


def _cursor_text(cursor: Cursor) -> str:
    fields = [*cursor.after, cursor.passed, cursor.has_passed_ids]
    return base64.urlsafe_b64encode(orjson.dumps(fields)).decode().rstrip("=")


def _read_cursor(text: str | None) -> Cursor | None:
    if not text:
        return None
    try:
        seen_at, task_id, passed, has_passed_ids = orjson.loads(base64.urlsafe_b64decode(text.strip() + "=="))
        if not 0 <= passed <= LARGEST_NUMBER:
            raise ValueError
        return Cursor(Place(parse_moment(seen_at), storable(task_id)), int(passed), bool(has_passed_ids))
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput("The cursor is not one that this API gave out.") from None
