"""How much disk the history takes, and how much it will take at today's pace."""

from datetime import datetime

from pydantic import BaseModel, Field

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.runs.conversion import conversion_progress
from queuescope.shared.runs.segments import KINDS, retention_seconds

# With fewer runs, the size of the empty tables would be mistaken for theirs.
_ENOUGH_RUNS = 1_000
_DAY_SECONDS = 86_400

_queries = load_queries(__file__, "size")


class KindSize(BaseModel):
    runs: int
    bytes: int
    retention_days: float = Field(description="0 keeps all.")
    runs_per_day: int | None = Field(description="Over the last day. Null in the first ten minutes.")


class HistorySize(BaseModel):
    runs: int
    bytes: int = Field(description="Of all runs, with their indexes.")
    database_bytes: int
    oldest_at: datetime | None
    succeeded: KindSize
    unsuccessful: KindSize = Field(description="Failed, revoked, rejected, lost and unknown runs.")
    bytes_per_day: int | None = Field(description="Null until there are enough runs to go by.")
    projected_bytes: int | None = Field(
        description="Where the size settles at that pace. Null also when runs are kept for ever."
    )
    unconverted_runs: int | None = Field(
        description="An estimate, while runs of an older schema are converted."
    )


async def read_history_size(settings: Settings, database: Database) -> HistorySize:
    stored = {row["kind"]: row for row in await database.fetch(_queries["by_kind"])}
    live_runs, live_bytes, database_bytes, oldest_at = (await database.fetch(_queries["rest"]))[0]
    per_day = await database.fetchrow(_queries["per_day"])
    retention = retention_seconds(settings)
    kinds = {
        kind: KindSize(
            runs=stored[kind]["runs"],
            bytes=stored[kind]["bytes"],
            retention_days=retention[kind] / _DAY_SECONDS,
            runs_per_day=round(per_day[kind]) if per_day else None,
        )
        for kind in KINDS
    }
    bytes_per_day, projected_bytes = _outlook(list(kinds.values()))
    converting = await conversion_progress(database)
    unconverted = converting.of_about - converting.runs if converting else None
    return HistorySize(
        runs=live_runs + sum(kind.runs for kind in kinds.values()) + (unconverted or 0),
        bytes=live_bytes + sum(row["bytes"] for row in stored.values()),
        database_bytes=database_bytes,
        oldest_at=oldest_at,
        bytes_per_day=bytes_per_day,
        projected_bytes=projected_bytes,
        unconverted_runs=unconverted,
        **kinds,
    )


def _outlook(kinds: list[KindSize]) -> tuple[int | None, int | None]:
    runs = sum(kind.runs for kind in kinds)
    if runs < _ENOUGH_RUNS or any(kind.runs_per_day is None for kind in kinds):
        return None, None
    average = sum(kind.bytes for kind in kinds) / runs
    growth = [
        ((kind.runs_per_day or 0) * (kind.bytes / kind.runs if kind.runs >= _ENOUGH_RUNS else average), kind)
        for kind in kinds
    ]
    is_bounded = all(kind.retention_days for daily, kind in growth if daily)
    settled = round(sum(daily * kind.retention_days for daily, kind in growth))
    return round(sum(daily for daily, _ in growth)), settled if is_bounded else None
