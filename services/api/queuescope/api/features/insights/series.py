"""Counts, runtimes and waits over time, for one task name or for all."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, Field

from queuescope.api.features.insights.marks import Mark, list_marks
from queuescope.api.features.insights.ranges import Name, Range, moment_at
from queuescope.api.features.insights.watched import Watched, read_watched
from queuescope.api.web.context import Context
from queuescope.shared.runs.figures import COUNTS
from queuescope.shared.runs.grains import GRAINS, Grains
from queuescope.shared.runs.ingest_status import Gap
from queuescope.shared.runs.percentiles import Percentiles, approximate_percentiles
from queuescope.shared.runs.trends import read_grains, read_sums

_MOST_POINTS = 200
# Each is a few spans of one grain.
_STEPS = sorted((*GRAINS, 120, 600, 900, 7200, 8 * 3600))


class TrendQuery(Range):
    queue: Name | None = None
    task_name: Name | None = None


class RunCounts(BaseModel):
    sent: int
    started: int
    succeeded: int
    failed: int
    revoked: int
    rejected: int
    retried: int = Field(description="Attempts that ended in a retry. The other counts are of runs.")


class Figures(RunCounts):
    runtime: Percentiles
    wait: Percentiles

    @classmethod
    def of(cls, rows: Sequence[Any]) -> "Figures":
        return cls(
            **{name: max(sum(row[name] for row in rows), 0) for name in COUNTS},
            runtime=approximate_percentiles(b"".join(row["runtime"] for row in rows)),
            wait=approximate_percentiles(b"".join(row["wait"] for row in rows)),
        )

    @property
    def ended(self) -> int:
        return self.succeeded + self.failed + self.revoked + self.rejected

    @property
    def failure_rate(self) -> float | None:
        return self.failed / (self.succeeded + self.failed) if self.succeeded + self.failed else None


class Point(BaseModel):
    start: datetime
    end: datetime
    seconds: float = Field(
        description="The part of it since records began and until now. Divide by it for a rate."
    )
    has_gap: bool = Field(description="Events may have been missed, so the counts are lower bounds.")
    figures: Figures | None = Field(
        description="Null where nothing is known, as opposed to nothing having run."
    )


class Trend(BaseModel):
    start: datetime
    end: datetime
    recorded_since: datetime | None
    total: Figures
    points: list[Point] = Field(description="Older ones may be longer, where only longer spans are kept.")
    gaps: list[Gap]
    marks: list[Mark]


async def read_trend(context: Context, query: TrendQuery) -> Trend:
    database = context.database
    start, end = query.moments()
    bounds = point_bounds(await read_grains(database), start.timestamp(), end.timestamp())
    rows = await read_sums(database, "by_time", bounds, queue=query.queue, task_name=query.task_name)
    moments = [moment_at(bound) for bound in bounds]
    watched = await read_watched(database, moments[0], moments[-1])
    by_slot = {row["slot"]: row for row in rows}
    return Trend(
        start=moments[0],
        end=moments[-1],
        recorded_since=watched.since,
        total=Figures.of(rows),
        points=[_point(*span, by_slot.get(slot), watched) for slot, span in enumerate(pairwise(moments))],
        gaps=watched.gaps,
        marks=await list_marks(database, moments[0], moments[-1]),
    )


def point_bounds(grains: Grains, start: float, end: float) -> list[int]:
    """Fixed to the clock, so that points hold still from one refresh to the next."""
    step = next(each for each in _STEPS if (end - start) / each <= _MOST_POINTS)
    bounds = [grains.floor(start // step * step)]
    while (at := bounds[-1]) < end:
        bounds.append(grains.ceil((at // step + 1) * step))
    return bounds


def _point(start: datetime, end: datetime, row: Any, watched: Watched) -> Point:
    seconds, missed = watched.seconds(start, end), watched.missed_seconds(start, end)
    is_known = row is not None or missed < seconds / 2
    if row is not None and not seconds:
        # Events can be older than the first record, when they waited in a buffer.
        seconds = (end - start).total_seconds()
    figures = Figures.of([] if row is None else [row]) if is_known else None
    return Point(start=start, end=end, seconds=round(seconds, 3), has_gap=missed > 0, figures=figures)
