"""The times for which the figures can be trusted to be complete."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.ingest_status import Gap, read_ingest_status

_LONGEST_LAG = timedelta(seconds=30)

_queries = load_queries(__file__, "watched")


@dataclass(frozen=True)
class Watched:
    since: datetime | None
    gaps: list[Gap]

    def seconds(self, start: datetime, end: datetime) -> float:
        """How much of a range lies between the first record and now, gaps included."""
        return max((min(end, now()) - max(start, self.since or end)).total_seconds(), 0)

    def missed_seconds(self, start: datetime, end: datetime) -> float:
        overlaps = (min(gap.end or end, end) - max(gap.start, start) for gap in self.gaps)
        return sum(max(overlap.total_seconds(), 0) for overlap in overlaps)


async def read_watched(database: Database, start: datetime, end: datetime) -> Watched:
    gaps = (await read_ingest_status(database, start)).gaps
    limits = await database.fetchrow(_queries["limits"])
    assert limits
    if (summed_until := limits["summed_until"]) and now() - summed_until > _LONGEST_LAG:
        reason = (
            "The sampler has not added up the events since then. They are stored, and count once it does."
        )
        gaps.insert(0, Gap(start=summed_until, end=None, reason=reason))
    return Watched(limits["recorded_since"], [gap for gap in gaps if gap.start < end])
