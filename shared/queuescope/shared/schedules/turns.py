"""A schedule's next turn, and when it is missed. Only a time whose events are all stored can prove that."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.schedules.rhythms import DAY, EARLY_SECONDS, HOUR, Rhythm, zones_that_change

_queries = load_queries(__file__, "coverage")


@dataclass(frozen=True)
class Coverage:
    """The time whose events are stored, in epoch seconds."""

    start: float = 0
    end: float = 0
    gaps: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    async def read(cls, database: Database) -> Self:
        row = await database.fetchrow(_queries["read"])
        assert row
        return cls(row["start"] or 0, row["end"] or 0, list(zip(row["starts"], row["ends"], strict=True)))

    def missed_seconds(self, start: float, end: float) -> float:
        return sum(max(0, min(end, until) - max(start, since)) for since, until in self.gaps)


class Turn(NamedTuple):
    due_at: float
    late_at: float
    # An earlier turn fell in a gap.
    excused: bool


def next_turn(rhythm: Rhythm, last_at: float, coverage: Coverage, lag_seconds: float = 0) -> Turn:
    # A run that comes a little early is still that turn's.
    early = min(rhythm.period_seconds / 4, 180) if rhythm.is_by_the_clock else 0
    due, excused = rhythm.due_after(last_at + early), False
    if (
        rhythm.slots
        and due - last_at <= HOUR + early < rhythm.period_seconds / 2
        and _clocks_change(last_at, due)
    ):
        due = rhythm.due_after(due)
    for since, until in coverage.gaps:
        if since < _late_at(rhythm, last_at, due) and until > due - max(early, EARLY_SECONDS):
            due, excused = rhythm.due_after(until + early), True
    return Turn(due, _late_at(rhythm, last_at, due) + lag_seconds, excused)


def _late_at(rhythm: Rhythm, last_at: float, due: float) -> float:
    late_at = due + rhythm.grace
    if rhythm.steady and due > last_at + rhythm.period_seconds:
        # After a rest, only the quarter-hour of the first run is known.
        late_at += rhythm.period_seconds
    # A learned time may be a local one, which the next change of the clocks makes an hour later.
    may_be_local = rhythm.since is not None and due - last_at > 1.5 * HOUR
    if may_be_local and _clocks_change(last_at, due):
        late_at += HOUR
    return late_at


def _clocks_change(start: float, end: float) -> bool:
    return bool(zones_that_change(start - DAY / 2, end + DAY / 2))
