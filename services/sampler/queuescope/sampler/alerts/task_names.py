"""Checks the rules that name tasks: `task_silent`, and the waits and failure rates of some tasks only."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from queuescope.sampler.alerts.checks import Assessment, Check, check_rule, matches
from queuescope.sampler.alerts.facts import AlertFacts
from queuescope.shared.alerts import kinds
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.wording import duration
from queuescope.shared.queues.listing import QueueState
from queuescope.shared.runs.figures import COUNTS, DURATIONS, RunFigures
from queuescope.shared.runs.percentiles import Percentiles, approximate_percentiles
from queuescope.shared.schedules.turns import Coverage

_MOST_SILENT_NAMES = 500
_INGEST_BEHIND_SECONDS = 30
_NO_TASK = "No known task matches the pattern."

_queries = load_queries(__file__, "task_names")


class TaskChecks:
    def __init__(self, database: Database) -> None:
        self._database = database
        # By pattern: until when the names that match it are kept, and those.
        self._names: dict[str, tuple[float, list[str]]] = {}

    async def _matching(self, pattern: str) -> list[str]:
        began = time.monotonic()
        self._names = {key: kept for key, kept in self._names.items() if kept[0] > began}
        if pattern not in self._names:
            parts = {part.strip() for part in pattern.split(",")} - {""}
            names = {part for part in parts if not set(part) & set("*?[")}
            if names != parts:
                known = await self._database.fetchval(_queries["names"])
                names |= {name for name in known if matches(pattern, name)}
            # Matching very many names is slow, so it takes at most a two-hundredth of the time.
            self._names[pattern] = (began + min(200 * (time.monotonic() - began), 60), sorted(names))
        return self._names[pattern][1]

    async def check_silence(self, parameters: kinds.TaskSilent, facts: AlertFacts) -> Check:
        names = await self._matching(parameters.task_names)
        if not names:
            return Check({}, Assessment(None, _NO_TASK))
        if len(names) > _MOST_SILENT_NAMES:
            return Check(
                {}, Assessment(None, f"It matches {len(names):,} tasks; the most is {_MOST_SILENT_NAMES}.")
            )
        coverage = await Coverage.read(self._database)
        since = facts.taken_at - timedelta(minutes=parameters.minutes)
        rows = await self._database.fetch(_queries["successes"], names, since)
        at = facts.taken_at.timestamp()
        return Check({row[0]: judge_silence(parameters, *row, coverage=coverage, at=at) for row in rows})

    async def check_narrowed(
        self, parameters: kinds.QueueWait | kinds.FailureRate, queue_pattern: str, facts: AlertFacts
    ) -> Check:
        names, minutes = await self._matching(parameters.task_names), parameters.minutes
        if not names:
            return Check({}, Assessment(None, _NO_TASK))
        runs, queues = {}, facts.queues
        if minutes in facts.runs:
            since = facts.taken_at - timedelta(minutes=minutes)
            rows = await self._database.fetch(_queries["figures"], since, names)
            runs[minutes] = {queue: _figures(*sums) for queue, *sums in rows}
        if isinstance(parameters, kinds.QueueWait):
            slow = [
                each.name for each in queues.queues if (each.oldest_age_seconds or 0) >= parameters.seconds
            ]
            rows = await self._database.fetch(_queries["oldest_waiting"], slow, names) if slow else []
            ages = {row["queue"]: row["age_seconds"] for row in rows}
            narrowed = [
                _with_age(each, ages.get(each.name)) if each.name in slow else each for each in queues.queues
            ]
            queues = queues.model_copy(update={"queues": narrowed})
        check = check_rule(parameters, queue_pattern, replace(facts, runs=runs, queues=queues))
        verdicts = {
            queue: each
            if each.firing is None
            else each._replace(text=f"For {parameters.task_names}: {each.text}")
            for queue, each in check.verdicts.items()
        }
        return check._replace(verdicts=verdicts)


def judge_silence(
    parameters: kinds.TaskSilent,
    name: str,
    succeeded_at: float | None,
    is_accounted_for: bool,
    *,
    coverage: Coverage,
    at: float,
) -> Assessment:
    """A task `is_accounted_for` when it has a schedule whose latest turn fell outside the gaps in events."""
    allowed = parameters.minutes * 60
    if succeeded_at and succeeded_at > at - allowed:
        return Assessment(False, f"{name} last succeeded {duration(at - succeeded_at)} ago.")
    if coverage.end < at - _INGEST_BEHIND_SECONDS:
        return Assessment(None, "Ingest is down or behind, so recent runs are unknown.")
    since = succeeded_at or coverage.start
    if coverage.end - since < allowed:
        if succeeded_at:
            return Assessment(False, f"{name} last succeeded {duration(at - succeeded_at)} ago.")
        return Assessment(
            None, f"No success of {name} is recorded, but events go back only {duration(at - since)}."
        )
    missed = coverage.missed_seconds(coverage.end - allowed, coverage.end)
    if missed and not is_accounted_for:
        return Assessment(
            None, f"Events were missed for {duration(missed)}, in which {name} may have succeeded."
        )
    silence = f"{'' if succeeded_at else 'at least '}{duration(coverage.end - since)}"
    what = f"No success of {name} is recorded" if missed else f"{name} has not succeeded"
    began = datetime.fromtimestamp(since + allowed, UTC)
    return Assessment(True, f"{what} for {silence}; the limit is {duration(allowed)}.", since=began)


def _figures(succeeded: int, failed: int, waits: bytes) -> RunFigures:
    unused = dict.fromkeys(COUNTS, 0) | dict.fromkeys(DURATIONS, Percentiles())
    wanted = {"succeeded": succeeded, "failed": failed, "wait": approximate_percentiles(waits)}
    return RunFigures.model_validate(unused | wanted)


def _with_age(queue: QueueState, recorded_seconds: float | None) -> QueueState:
    """A recorded run may have left the queue unseen, but it cannot be there and older than the oldest message."""
    age = recorded_seconds and min(recorded_seconds, queue.oldest_age_seconds or 0)
    return queue.model_copy(update={"oldest_age_seconds": age})
