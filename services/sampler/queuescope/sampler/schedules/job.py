"""Studies the task names whose runs have changed, and marks the schedules that have missed a turn."""

import asyncio
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import asyncpg

from queuescope.sampler.schedules.learning import LATEST, MOST_KEPT, has_news, learn, worth_keeping
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.schedules.rhythms import Rhythm
from queuescope.shared.schedules.turns import Coverage, Turn, next_turn

_NAMES_AT_ONCE = 100
_OUTCOMES = 20
_LONGEST_REST_SECONDS = 300
_LONGEST_LAG_SECONDS = 900
# A run's time moves back a little when its sent event is stored after its received one.
_SAME_RUN_SECONDS = 0.4
_UNKNOWN: Mapping[str, Any] = defaultdict(lambda: None, arrivals=[], recent=[], lag_seconds=0)

_queries = load_queries(__file__, "rhythms")


class ScheduleKeeper:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._changed_since = datetime.fromtimestamp(0, UTC)

    async def study(self) -> None:
        """It may take a tenth of the time."""
        began = time.monotonic()
        await self.study_some()
        await asyncio.sleep(min(9 * (time.monotonic() - began), 10))

    async def study_some(self) -> int:
        database, began_at = self._database, now()
        # Read before the runs, so that these hold every arrival up to its end.
        coverage = await Coverage.read(database)
        stored_until = datetime.fromtimestamp(coverage.end, UTC)
        chosen = await database.fetch(_queries["to_study"], self._changed_since, stored_until, _NAMES_AT_ONCE)
        if names := [row["task_name"] for row in chosen]:
            known = {row["task_name"]: dict(row) for row in await database.fetch(_queries["known"], names)}
            runs = await self._latest_runs(names, LATEST)
            rows = [
                await self._study_name(name, counted_at, known.get(name, _UNKNOWN), runs[name], coverage)
                for name, counted_at in chosen
            ]
            async with database.transaction() as connection:
                await connection.executemany(_queries["store"], rows)
        if len(chosen) < _NAMES_AT_ONCE:
            self._changed_since = began_at - timedelta(seconds=2 * _LONGEST_REST_SECONDS)
        return len(chosen)

    async def forget(self) -> None:
        await self._database.execute(_queries["forget_ended"])
        await self._database.execute(_queries["forget_names"])

    async def _latest_runs(self, names: list[str], most: int) -> dict[str, list[asyncpg.Record]]:
        """Oldest first."""
        runs = defaultdict(list)
        rows = await self._database.fetch(_queries["latest_runs"], names, most)
        for row in sorted(rows, key=lambda row: row["at"]):
            runs[row["name"]].append(row)
        return runs

    async def _study_name(
        self,
        name: str,
        counted_at: datetime | None,
        known: Mapping[str, Any],
        runs: list[asyncpg.Record],
        coverage: Coverage,
    ) -> tuple[Any, ...]:
        stated, before = (Rhythm(**known[key]) if known[key] else None for key in ("stated", "learned"))
        arrivals, learned = _merged(known["arrivals"], runs), before
        if not before or has_news(before, known["arrivals"], arrivals):
            await asyncio.sleep(0)
            learned = learn(arrivals, coverage, before)
            is_unbroken = before and runs and runs[0]["at"] <= (known["last_at"] or 0)
            # Whether it is a schedule at certain hours only shows further back.
            if len(runs) == LATEST and not is_unbroken and (learned or _may_hide_hours(known, arrivals)):
                arrivals = _merged(arrivals, (await self._latest_runs([name], MOST_KEPT))[name])
                learned = learn(arrivals, coverage, before or learned)
        # Beat sends no task from within another, but a user may state any.
        own = [run for run in runs if stated or not run["is_child"]]
        last_at = max(own[-1]["at"] if own else 0, known["last_at"] or 0) or None
        lag = known["lag_seconds"]
        if last_at and known["last_at"] and last_at > known["last_at"] + 0.001:
            lag = max(coverage.end - last_at, 0) if coverage.end - last_at < _LONGEST_LAG_SECONDS else 0
        if not before and learned and _was_forgotten(arrivals, known):
            arrivals, learned = [], None
        rhythm = stated or learned
        turn = _turn(rhythm, last_at, lag, known, coverage) if rhythm else None
        succeeded = (
            run["finished_at"] for run in runs if run["status"] == "succeeded" and run["finished_at"]
        )
        return (
            name,
            known["stated"],
            learned and learned.model_dump(exclude_defaults=True),
            worth_keeping(arrivals, learned),
            _outcomes(known["recent"], own) if rhythm else [],
            own[-1]["queue"] if own else known["queue"],
            any(run["was_sent"] for run in own[-3:]) if own else bool(known["sends_seen"]),
            last_at,
            max(succeeded, default=None),
            lag,
            turn and turn.due_at,
            turn and turn.late_at,
            bool(turn and turn.late_at <= coverage.end),
            bool(turn and turn.excused),
            counted_at,
            _rest_seconds(runs, rhythm),
        )


def _merged(stored: Sequence[float], runs: Sequence[asyncpg.Record]) -> list[float]:
    read = [run["at"] for run in runs if not run["is_child"]]

    def was_read(at: float) -> bool:
        index = bisect_left(read, at - _SAME_RUN_SECONDS)
        return index < len(read) and read[index] <= at + _SAME_RUN_SECONDS

    return sorted([*(at for at in stored if not was_read(at)), *read])


def _may_hide_hours(known: Mapping[str, Any], arrivals: Sequence[float]) -> bool:
    """A slow name that is met for the first time gets one long look."""
    return not known["arrivals"] and len(arrivals) > 1 and arrivals[-1] - arrivals[0] > 6 * 3600


def _was_forgotten(arrivals: Sequence[float], known: Mapping[str, Any]) -> bool:
    """A schedule that was forgotten comes back only with a new run."""
    return not known["arrivals"] and arrivals[-1] <= (known["last_at"] or 0) + 0.001


def _turn(
    rhythm: Rhythm, last_at: float | None, lag: float, known: Mapping[str, Any], coverage: Coverage
) -> Turn:
    since = last_at or known["stated_at"]
    if known["next_at"] and since <= (known["last_at"] or since) + 0.001 and since < coverage.start:
        # Retention has dropped the record of that time, so what was concluded then stands.
        if known["late"]:
            return Turn(known["next_at"], known["late_at"], known["excused"])
        if known["excused"] or known["next_at"] < coverage.start:
            coverage = replace(coverage, gaps=[(since, coverage.start), *coverage.gaps])
    return next_turn(rhythm, since, coverage, lag)


def _outcomes(stored: list[dict[str, Any]], runs: Sequence[asyncpg.Record]) -> list[dict[str, Any]]:
    """Newest first. The stored ones outlive their runs."""
    outcomes = {each["task_id"]: each for each in stored}
    for run in runs[-_OUTCOMES:]:
        outcomes[run["task_id"]] = {key: run[key] for key in ("task_id", "at", "status", "runtime_seconds")}
    return sorted(outcomes.values(), key=lambda each: -each["at"])[:_OUTCOMES]


def _rest_seconds(runs: Sequence[asyncpg.Record], rhythm: Rhythm | None) -> float:
    """Busy names are the costly ones to read, and the least likely to be schedules."""
    if len(runs) < LATEST:
        return 0
    is_busy = runs[-1]["at"] - runs[0]["at"] < LATEST / 2
    if rhythm:
        return 10 if is_busy else 0
    return _LONGEST_REST_SECONDS if is_busy else 30
