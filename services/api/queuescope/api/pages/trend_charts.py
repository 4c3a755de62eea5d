"""Draws a trend as five charts on one time axis."""

import math
from dataclasses import dataclass
from datetime import datetime

from queuescope.api.features.insights.series import Figures, Point, Trend
from queuescope.api.pages.charts import CHART_SIZE, Trace, across, draw, round_top
from queuescope.api.pages.formats import number, percent
from queuescope.shared.base.clock import now
from queuescope.shared.base.wording import duration

# Over less, the rate of the point that is still filling would jump about.
_LEAST_SECONDS = 15
_SECOND_TOPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 6, 10, 20, 40)
_DURATION_TOPS = (*_SECOND_TOPS, *(60 * minutes for minutes in (1, 2, 4, 10, 20, 40, 60)))


@dataclass(frozen=True)
class Line:
    label: str
    tone: str
    trace: Trace


@dataclass(frozen=True)
class TrendChart:
    title: str
    unit: str
    lines: list[Line]
    levels: list[str]
    readouts: list[tuple[int, str]]


@dataclass(frozen=True)
class Board:
    start: datetime
    end: datetime
    charts: list[TrendChart]
    times: list[str]
    # Left edge and width.
    gaps: list[tuple[int, int]]
    unrecorded_width: int
    # Left edge, width and label.
    marks: list[tuple[int, int, str]]


def draw_board(trend: Trend) -> Board:
    start, end = trend.start, min(trend.end, now())
    span = start.timestamp(), end.timestamp()

    def x(at: datetime) -> int:
        return min(across(at.timestamp(), span, CHART_SIZE[0]), CHART_SIZE[0])

    def band(since: datetime, until: datetime | None) -> tuple[int, int]:
        return x(since), max(x(until or end) - x(since), 2)

    points = [(x(each.start + (min(each.end, end) - each.start) / 2), each) for each in trend.points]
    marks = [(*band(mark.at, mark.until), mark.label) for mark in trend.marks]
    stamp = "%H:%M" if (end - start).total_seconds() <= 86_400 + 3600 else "%b %d %H:%M"
    notes = [_note(each, trend) for each in trend.points]
    first_known = next((each.start for each in trend.points if each.figures), end)
    return Board(
        start=start,
        end=end,
        charts=[
            _rates("Throughput", "ended", "info", points, notes),
            _rates("Failures", "failed", "failed", points, notes),
            _rates("Retries", "retried", "retried", points, notes),
            _durations("Runtime", "runtime", points, notes),
            _durations("Wait", "wait", points, notes),
        ],
        times=[f"{start + (end - start) * part / 2:{stamp}}" for part in range(2)] + [f"{end:{stamp}} UTC"],
        gaps=[band(gap.start, gap.end) for gap in trend.gaps],
        unrecorded_width=x(min(trend.recorded_since or end, first_known)),
        marks=marks,
    )


def _note(point: Point, trend: Trend) -> str:
    labels = [mark.label for mark in trend.marks if point.start <= mark.at < point.end]
    when = f"{point.start:%a %H:%M} UTC, {duration((point.end - point.start).total_seconds())}"
    return " · ".join([when, *(["events missed"] if point.has_gap else []), *labels[:2]])


def _rates(
    title: str, count: str, tone: str, points: list[tuple[int, Point]], notes: list[str]
) -> TrendChart:
    per_second = [
        getattr(each.figures, count) / each.seconds
        if each.figures and each.seconds >= _LEAST_SECONDS
        else None
        for _, each in points
    ]
    peak = max(filter(None, per_second), default=0)
    units = (("second", 1), ("minute", 60), ("hour", 3600))
    unit, seconds = next((each for each in units if peak * each[1] >= 4), units[-1])
    top = round_top(max(math.ceil(peak * seconds), 1))

    def told(figures: Figures | None) -> str:
        if not figures:
            return "unknown"
        share = f" ({percent(figures.failure_rate)})" if count == "failed" and figures.failure_rate else ""
        return f"{getattr(figures, count):,} {count}{share}"

    return TrendChart(
        title=title,
        unit=f"per {unit}",
        lines=[Line(count, tone, _trace(points, per_second, top / seconds))],
        levels=[number(level) for level in (top, top / 2, 0)],
        readouts=[
            (x, f"{told(each.figures)} · {note}") for (x, each), note in zip(points, notes, strict=True)
        ],
    )


def _durations(title: str, name: str, points: list[tuple[int, Point]], notes: list[str]) -> TrendChart:
    found = [getattr(each.figures, name) if each.figures else None for _, each in points]
    p50, p95 = ([getattr(each, which, None) for each in found] for which in ("p50", "p95"))
    peak = max(filter(None, p95), default=0)
    top = next((each for each in _DURATION_TOPS if each >= peak), 3600 * round_top(math.ceil(peak / 3600)))
    texts = [
        f"p50 {duration(each.p50)}, p95 {duration(each.p95)}, worst {duration(each.max)}"
        if each and each.runs
        else ("no timed runs" if each else "unknown")
        for each in found
    ]
    return TrendChart(
        title=title,
        unit="",
        lines=[Line("p95", "faint", _trace(points, p95, top)), Line("p50", "info", _trace(points, p50, top))],
        levels=[duration(level) for level in (top, top / 2, 0)],
        readouts=[(x, f"{text} · {note}") for (x, _), text, note in zip(points, texts, notes, strict=True)],
    )


def _trace(points: list[tuple[int, Point]], values: list[float | None], top: float) -> Trace:
    height = CHART_SIZE[1]
    stretches: list[list[tuple[int, int]]] = [[]]
    for (x, _), value in zip(points, values, strict=True):
        if value is None:
            stretches.append([])
        else:
            stretches[-1].append((x, round(height - height * value / top)))
    return draw([stretch for stretch in stretches if stretch], height)
