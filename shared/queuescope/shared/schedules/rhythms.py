"""When a task is due: by an interval, by times of the week, or by a cron expression. Times are epoch seconds."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, islice, pairwise
from statistics import median_low
from zoneinfo import ZoneInfo

from cronsim import CronSim
from pydantic import BaseModel

from queuescope.shared.base.wording import duration

HOUR, DAY, WEEK = 3600, 86_400, 604_800
QUARTER = 900
DAY_MINUTES, WEEK_MINUTES = 1440, 10_080
# Events do not tell beat's time zone. One zone stands for all those that change their clocks with it.
CHANGING_ZONES = (
    *("Europe/Berlin", "America/New_York", "Australia/Sydney", "Pacific/Auckland"),
    *("America/Santiago", "Asia/Jerusalem", "Africa/Cairo"),
)
# A run that is sent on the minute can be stamped a moment before it.
EARLY_SECONDS = 5

_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
# 1970 began on a Thursday.
_MONDAY = 4 * DAY


def offset_seconds(zone: str, at: float) -> float:
    offset = datetime.fromtimestamp(at, ZoneInfo(zone)).utcoffset()
    return offset.total_seconds() if offset else 0


def local_minute(zone: str, at: float) -> int:
    """Minutes on the zone's clocks since some Monday's midnight."""
    return int((at + EARLY_SECONDS + offset_seconds(zone, at + EARLY_SECONDS) - _MONDAY) // 60)


def moment_of(zone: str, minute: int) -> float:
    return datetime.fromtimestamp(minute * 60 + _MONDAY, UTC).replace(tzinfo=ZoneInfo(zone)).timestamp()


def zones_that_change(start: float, end: float) -> list[str]:
    return [zone for zone in CHANGING_ZONES if offset_seconds(zone, start) != offset_seconds(zone, end)]


def cron_turns(cron: str, zone: str, after: float) -> Iterator[float]:
    turns = CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(zone)))
    # Given a day of the month and one of the week, cron takes either, but Celery needs both.
    turns.day_and = True
    return (turn.timestamp() for turn in turns)


class Rhythm(BaseModel):
    # The usual time between two runs.
    period_seconds: float
    cron: str | None = None
    zone: str = "UTC"
    # Minutes of the week, in order. With `steady` they are the quarter-hours in which the interval runs.
    slots: list[int] = []
    steady: bool = False
    grace_seconds: float | None = None
    # When a learned rhythm was first seen.
    since: float | None = None

    @classmethod
    def of_cron(cls, cron: str, zone: str, at: float) -> "Rhythm":
        gaps = [after - before for before, after in pairwise(islice(cron_turns(cron, zone, at), 16))]
        return cls(period_seconds=median_low(gaps), cron=cron, zone=zone)

    @property
    def is_by_the_clock(self) -> bool:
        return bool(self.cron or (self.slots and not self.steady))

    @property
    def grace(self) -> float:
        if self.grace_seconds is not None:
            return self.grace_seconds
        # Long enough for a restart of beat, except where that would be many turns.
        period = self.period_seconds
        return max(5, min(2 * period, 120), min(period / 10, QUARTER))

    def due_after(self, at: float) -> float:
        if self.cron:
            return next(cron_turns(self.cron, self.zone, at))
        if self.is_by_the_clock:
            return self._slot_after(at)
        due = at + self.period_seconds
        if not self.slots or local_minute(self.zone, due) // 15 * 15 % WEEK_MINUTES in self.slots:
            return due
        return self._slot_after(due)

    def describe(self, at: float) -> str:
        if self.cron:
            _, _, day, _, weekday = self.cron.split()
            if "*" not in (day, weekday):
                return f"by {self.cron} ({self.zone})"
            text = CronSim(self.cron, datetime.fromtimestamp(at, UTC)).explain()
            return f"{text[:1].lower()}{text[1:]} ({self.zone})"
        if not self.is_by_the_clock:
            period = self.period_seconds
            every = f"{period:g} s" if period < 10 else duration(period)
            return f"every {every}{', at certain hours' if self.slots else ''}"
        # The zone only stands in for the real one, so the times are given as they now fall in UTC.
        shift = round(offset_seconds(self.zone, at) / 60)
        slots = [divmod((slot - shift) % WEEK_MINUTES, DAY_MINUTES) for slot in self.slots]
        days, minutes = (sorted(set(column)) for column in zip(*slots, strict=True))
        if len(minutes) > 4 or len(days) * len(minutes) != len(slots):
            return f"{len(slots):,} times a week, mostly {duration(self.period_seconds)} apart"
        times = ", ".join(f"{minute // 60:02}:{minute % 60:02}" for minute in minutes)
        return f"{_name_days(days)} at {times} UTC{'' if self.zone == 'UTC' else ', with daylight saving'}"

    def _slot_after(self, at: float) -> float:
        week, minute = divmod(local_minute(self.zone, at), WEEK_MINUTES)
        index = bisect_right(self.slots, minute)
        while True:
            weeks, position = divmod(index, len(self.slots))
            # In the hour that comes twice, a later minute can be an earlier moment.
            if (due := moment_of(self.zone, (week + weeks) * WEEK_MINUTES + self.slots[position])) > at:
                return due
            index += 1


def _name_days(days: Sequence[int]) -> str:
    if len(days) == 7:
        return "daily"
    spans = [[_DAYS[day] for _, day in span] for _, span in groupby(enumerate(days), lambda p: p[1] - p[0])]
    return ", ".join(f"{span[0]} to {span[-1]}" if len(span) > 2 else ", ".join(span) for span in spans)
