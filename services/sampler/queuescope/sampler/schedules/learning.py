"""Decides which rhythm, if any, a task's arrivals have, and which of them are worth keeping."""

from collections.abc import Sequence
from itertools import pairwise

from queuescope.sampler.schedules.calendars import find_calendar, with_rests
from queuescope.sampler.schedules.intervals import find_interval, fits, tolerance, watched_gaps
from queuescope.shared.schedules.rhythms import DAY, EARLY_SECONDS, QUARTER, WEEK, Rhythm
from queuescope.shared.schedules.turns import Coverage

LATEST = 64
# Over three weeks of quarter-hours.
MOST_KEPT = 2_200

_REMEMBERED_SECONDS = 5 * WEEK + DAY
# Several entries of beat can send one task at once, with different arguments.
_TOGETHER_SECONDS = 2
_MOST_TOGETHER = 10
_SHORTEST_SHARED_PERIOD = 30


def learn(arrivals: Sequence[float], coverage: Coverage, known: Rhythm | None = None) -> Rhythm | None:
    """`known` is what was learned before. It stands through an outage or a few runs by hand."""
    if not arrivals:
        return None
    turns = [at for before, at in pairwise([0, *arrivals]) if at - before > _TOGETHER_SECONDS]
    gaps = watched_gaps(arrivals[-LATEST:], coverage)
    period = find_interval(gaps)
    if period is None and len(arrivals[-LATEST:]) <= _MOST_TOGETHER * _count_since(
        turns, arrivals[-LATEST:][0]
    ):
        shared_gaps = watched_gaps(turns[-LATEST:], coverage)
        if shared_gaps and max(shared_gaps[-3:]) >= _SHORTEST_SHARED_PERIOD:
            gaps, period = shared_gaps, find_interval(shared_gaps)
    elif period is None:
        turns = []
    if period is None and known and known.steady and _mostly_fit(gaps, known.period_seconds):
        period = known.period_seconds
    if period and period <= QUARTER:
        found: Rhythm | None = with_rests(period, arrivals, coverage)
    else:
        found = _slow_rhythm(turns, period, coverage, known)
    if found:
        return found.model_copy(update={"since": known.since if known else arrivals[0]})
    return known if known and _still_holds(known, turns or arrivals, gaps) else None


def has_news(known: Rhythm, before: Sequence[float], arrivals: Sequence[float]) -> bool:
    """A short interval that keeps time teaches something only once in each quarter-hour."""
    if before[-1:] == arrivals[-1:]:
        return False
    if not (known.steady and before and len(arrivals) > 1):
        return True
    is_on_time = fits(arrivals[-1] - arrivals[-2], known.period_seconds)
    return not is_on_time or _quarter(before[-1]) != _quarter(arrivals[-1])


def worth_keeping(arrivals: Sequence[float], rhythm: Rhythm | None) -> list[float]:
    older, latest = arrivals[:-LATEST], list(arrivals[-LATEST:])
    if not (rhythm and older):
        return latest
    older = [at for at in older if at > latest[-1] - _REMEMBERED_SECONDS]
    if rhythm.steady:
        older = sorted({_quarter(at): at for at in reversed(older)}.values())
    return [*older, *latest][-MOST_KEPT:]


def _slow_rhythm(
    turns: Sequence[float], period: float | None, coverage: Coverage, known: Rhythm | None
) -> Rhythm | None:
    interval = Rhythm(period_seconds=period) if period else None
    if period and period not in (DAY, WEEK) and all(fits(g, period) for g in watched_gaps(turns, coverage)):
        return interval
    # The shorter looks follow a schedule that was moved.
    for days in (36, 15.5, 8.5, *([3.5] if known and known.period_seconds <= DAY else [])):
        if calendar := find_calendar([at for at in turns if at > turns[-1] - days * DAY], coverage):
            is_even = period and period < DAY and len(calendar.slots) * period >= WEEK
            return interval if is_even else calendar
    return interval


def _quarter(at: float) -> float:
    return (at + EARLY_SECONDS) // QUARTER


def _count_since(times: Sequence[float], start: float) -> int:
    return sum(at >= start for at in times)


def _mostly_fit(gaps: Sequence[float], period: float) -> bool:
    latest = gaps[-12:]
    return 3 * sum(fits(gap, period) for gap in latest) >= len(latest)


def _still_holds(known: Rhythm, turns: Sequence[float], gaps: Sequence[float]) -> bool:
    if not known.is_by_the_clock:
        return _mostly_fit(gaps, known.period_seconds)
    latest, near = turns[-12:], 3 * tolerance(DAY)
    return 3 * sum(known.due_after(at - near) <= at + near for at in latest) >= len(latest)
