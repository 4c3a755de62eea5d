"""Finds the times of the week at which a task arrives."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from queuescope.shared.schedules.rhythms import (
    DAY,
    DAY_MINUTES,
    WEEK,
    WEEK_MINUTES,
    Rhythm,
    local_minute,
    moment_of,
    zones_that_change,
)
from queuescope.shared.schedules.turns import Coverage

_NEAR_MINUTES = 2
_CHANCE = 2e-5
_SHARE = 0.8
# In minutes of the UTC week: when it is the weekend somewhere, and when it is so nearly everywhere.
_WEEKEND_SOMEWHERE = (4 * DAY_MINUTES + 720, 480)
_WEEKEND_EVERYWHERE = range(5 * DAY_MINUTES + 480, 6 * DAY_MINUTES + 720)


class _Attendance(NamedTuple):
    """By minute of the week: how often the task came, and how often it provably did not."""

    hits: Counter[int]
    misses: Counter[int]

    @property
    def kept(self) -> set[int]:
        return {slot for slot, count in self.hits.items() if count >= self.misses[slot]}

    @property
    def score(self) -> int:
        return sum(self.hits[slot] - self.misses[slot] for slot in self.kept)

    def unseen(self, times: Iterable[int]) -> set[int]:
        """The slots at these times of day that have not come round yet."""
        slots = {day * DAY_MINUTES + time for day in range(7) for time in times}
        return slots - self.hits.keys() - self.misses.keys()

    def times_of_day(self) -> tuple[set[int], set[int]]:
        return {slot % DAY_MINUTES for slot in self.hits}, {slot % DAY_MINUTES for slot in self.misses}


def find_calendar(arrivals: Sequence[float], coverage: Coverage) -> Rhythm | None:
    if len(arrivals) < 3 or arrivals[-1] - arrivals[0] < DAY:
        return None
    found = [each for zone in _zones(arrivals) if (each := _calendar_in(zone, arrivals, coverage))]
    return max(found, key=lambda each: each[0])[1] if found else None


def with_rests(period: float, arrivals: Sequence[float], coverage: Coverage) -> Rhythm:
    """A short interval, and the quarter-hours in which it runs if that is not all of them."""
    quarters = range(0, DAY_MINUTES, 15)
    by_zone = {
        zone: _attend(zone, {local_minute(zone, at) // 15 * 15 for at in arrivals}, quarters, 900, coverage)
        for zone in _zones(arrivals)
    }
    zone = max(by_zone, key=lambda zone: by_zone[zone].score)
    seen = by_zone[zone]
    came, stayed_away = seen.times_of_day()
    slots = seen.kept | seen.unseen(set(quarters) - (stayed_away - came))
    if len(slots) == 7 * len(quarters):
        return Rhythm(period_seconds=period, steady=True)
    return Rhythm(period_seconds=period, steady=True, zone=zone, slots=sorted(slots))


def _zones(arrivals: Sequence[float]) -> list[str]:
    """UTC comes first, so that it wins a tie."""
    return ["UTC", *zones_that_change(arrivals[0], arrivals[-1])]


def _calendar_in(zone: str, arrivals: Sequence[float], coverage: Coverage) -> tuple[int, Rhythm] | None:
    minutes = _snapped([local_minute(zone, at) for at in arrivals])
    days_at = Counter(minute % DAY_MINUTES for minute in set(minutes))
    times = {time for time, days in days_at.items() if days > 1}
    if sum(minute % DAY_MINUTES in times for minute in minutes) < _SHARE * len(minutes):
        return None
    seen = _attend(zone, set(minutes), times, 60, coverage)
    slots = seen.kept
    explained = [minute % WEEK_MINUTES in slots for minute in minutes]
    hits, misses = (sum(counts[slot] for slot in slots) for counts in seen)
    chance = min(len(times) * (2 * _NEAR_MINUTES + 1) / DAY_MINUTES, 1)
    if (
        sum(explained) < _SHARE * len(minutes)
        or sum(explained[-3:]) < 2
        or hits < _SHARE * (hits + misses)
        or (hits - len(times) - (len(minutes) - sum(explained))) * math.log(chance) > math.log(_CHANCE)
        # Every other day looks like Monday, Wednesday and Friday until a week has passed.
        or (len(times) == 1 and seen.misses and arrivals[-1] - arrivals[0] < WEEK - DAY / 2)
    ):
        return None
    # Until the first weekend shows otherwise, a task may be one for working days.
    works_weekends = any(slot in _WEEKEND_EVERYWHERE for slot in slots)
    start, end = _WEEKEND_SOMEWHERE
    slots |= {slot for slot in seen.unseen(times) if works_weekends or end <= slot < start}
    ordered = sorted(slots)
    period = median_low(after - before for before, after in pairwise([*ordered, ordered[0] + WEEK_MINUTES]))
    return seen.score - len(times), Rhythm(period_seconds=60 * period, zone=zone, slots=ordered)


def _snapped(minutes: list[int]) -> list[int]:
    """Moves each to the commonest time of day close by."""
    counts = Counter(minute % DAY_MINUTES for minute in minutes)
    shifts: dict[int, int] = {}
    for time in sorted(counts, key=lambda time: (-counts[time], time)):
        if time not in shifts:
            for shift in range(-_NEAR_MINUTES, _NEAR_MINUTES + 1):
                shifts.setdefault((time - shift) % DAY_MINUTES, shift)
    return [minute + shifts[minute % DAY_MINUTES] for minute in minutes]


def _attend(zone: str, came: set[int], times: Iterable[int], seconds: int, coverage: Coverage) -> _Attendance:
    """Looks only between the first arrival and the last, so a silence that still lasts teaches nothing."""
    seen, first, last = _Attendance(Counter(), Counter()), min(came), max(came)
    for midnight in range(first - first % DAY_MINUTES, last + 1, DAY_MINUTES):
        for minute in (midnight + time for time in times):
            if minute in came:
                seen.hits[minute % WEEK_MINUTES] += 1
            elif first < minute < last:
                at = moment_of(zone, minute)
                if not coverage.missed_seconds(at, at + seconds):
                    seen.misses[minute % WEEK_MINUTES] += 1
    return seen
