"""Each task name before and after a moment, ranked by what changed most."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from queuescope.api.features.insights.changes import FEWEST_RUNS, Change, Side, find_changes, least_score
from queuescope.api.features.insights.marks import Mark, list_marks, read_mark
from queuescope.api.features.insights.ranges import Name, Start, moment_at
from queuescope.api.features.insights.series import Figures
from queuescope.api.features.insights.watched import Watched, read_watched
from queuescope.api.web.context import Context
from queuescope.api.web.inputs import Input
from queuescope.api.web.windows import Hours
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import InvalidField
from queuescope.shared.runs.grains import open_end
from queuescope.shared.runs.ingest_status import Gap
from queuescope.shared.runs.percentiles import bucket_counts
from queuescope.shared.runs.trends import read_grains, read_sums

# A rate needs this much time, with no more than this share of it in gaps.
_SHORTEST_SECONDS = 60
_MOST_MISSED = 0.05


class CompareQuery(Input):
    at: Start | None = Field(None, description="A date, or a time ago such as `2h`. It overrides `mark`.")
    mark: int | None = Field(None, description="A mark's id. With neither this nor `at`, the latest mark.")
    hours: Hours = Field(1, description="How far to look on each side.")
    queue: Name | None = None
    task_name: Name | None = None

    @model_validator(mode="after")
    def _check_moment(self) -> Self:
        if self.at and self.at > now():
            raise InvalidField("at", "is in the future. A time without a zone is read as UTC.")
        return self


class Period(BaseModel):
    start: datetime
    end: datetime


class TaskComparison(BaseModel):
    task_name: str | None
    verdict: Literal["changed", "no_clear_change", "too_few_runs"]
    changes: list[Change] = Field(description="Only those too large for chance, the weightiest first.")
    before: Figures
    after: Figures


class Comparison(BaseModel):
    at: datetime | None = Field(description="Null if no moment was given and there is no mark.")
    mark: Mark | None = None
    before: Period | None = None
    after: Period | None = Field(
        None, description="The time between the two is left out, since its figures mix both sides."
    )
    tasks: list[TaskComparison] = []
    gaps: list[Gap] = []


async def compare(context: Context, query: CompareQuery) -> Comparison:
    database = context.database
    mark = None
    if query.at:
        at = until = query.at
    else:
        marks = (
            await list_marks(database, limit=1)
            if query.mark is None
            else [await read_mark(database, query.mark)]
        )
        if not marks:
            return Comparison(at=None)
        mark = marks[0]
        at, until = mark.at, mark.until
    grains, seconds, present = await read_grains(database), query.hours * 3600, now().timestamp()
    ended, began = grains.floor(at.timestamp()), grains.ceil(until.timestamp())
    first, last = grains.floor(ended - seconds, seconds), grains.ceil(began + seconds, seconds)
    before = Period(start=moment_at(first), end=moment_at(ended))
    after = Period(start=moment_at(began), end=moment_at(max(min(last, present), began)))
    watched = await read_watched(database, before.start, after.end)
    bounds = [first, ended, began, last if last < present else open_end(present)]
    rows = await read_sums(
        database, "by_time_and_task_name", bounds, queue=query.queue, task_name=query.task_name
    )
    tasks = _rank(rows, _rate_seconds(before, watched), _rate_seconds(after, watched))
    return Comparison(at=at, mark=mark, before=before, after=after, tasks=tasks, gaps=watched.gaps)


def _rate_seconds(period: Period, watched: Watched) -> float | None:
    seconds = watched.seconds(period.start, period.end)
    is_whole = watched.missed_seconds(period.start, period.end) <= _MOST_MISSED * seconds
    return seconds if is_whole and seconds >= _SHORTEST_SECONDS else None


def _rank(
    rows: Sequence[Any], before_seconds: float | None, after_seconds: float | None
) -> list[TaskComparison]:
    earlier, later = ({row["task_name"]: row for row in rows if row["slot"] == slot} for slot in (0, 2))
    names = sorted(earlier.keys() | later.keys())
    least = least_score(len(names))
    tasks = []
    for name in names:
        before, after = _side(earlier.get(name), before_seconds), _side(later.get(name), after_seconds)
        runs = before.figures.ended, after.figures.ended
        changes = find_changes(before, after, least)
        if changes or any(runs):
            unchanged = "too_few_runs" if min(runs) < 2 * FEWEST_RUNS else "no_clear_change"
            tasks.append(
                TaskComparison(
                    task_name=name or None,
                    verdict="changed" if changes else unchanged,
                    changes=changes,
                    before=before.figures,
                    after=after.figures,
                )
            )
    return sorted(
        tasks,
        key=lambda task: (
            -task.changes[0].weight if task.changes else 0,
            -task.before.ended - task.after.ended,
        ),
    )


def _side(row: Any, seconds: float | None) -> Side:
    rows = [] if row is None else [row]
    runtimes, waits = (bucket_counts(b"".join(each[name] for each in rows)) for name in ("runtime", "wait"))
    return Side(Figures.of(rows), runtimes, waits, seconds)
