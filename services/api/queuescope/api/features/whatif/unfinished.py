"""The work that a queue's finished runs leave out: what runs, what waits, and attempts that were retried."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import numpy as np

from queuescope.api.features.whatif.recording import Row
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.events import RETRIED
from queuescope.shared.runs.attempts import attempts_of
from queuescope.shared.runs.histories import read_histories
from queuescope.shared.runs.steps import AT, KIND
from queuescope.shared.runs.timings import Timings

_MOST_RETRIED_RUNS = 5_000

_queries = load_queries(__file__, "unfinished")


class Unfinished(NamedTuple):
    running: list[Row]
    waiting: list[Row]
    retried: list[Row]

    @property
    def total(self) -> int:
        return len(self.running) + len(self.waiting)


async def read_unfinished(
    database: Database,
    queue: str,
    since: datetime,
    running_ids: Collection[str],
    finished: Timings,
    most: int,
) -> Unfinished:
    """Each takes its task's mean runtime, and a running one at least what it has taken so far.

    Only what workers report counts as running, since a run whose last event was missed would seem to last for ever.
    """
    seconds = now().timestamp()
    known = {name: runs["runtime"][np.isfinite(runs["runtime"])] for name, runs in finished.items()}
    usual = {name: float(runtimes.mean()) for name, runtimes in known.items() if len(runtimes)}
    running: list[Row] = []
    longest: dict[str, float] = {}
    for name, started, wait in await database.fetch(_queries["running"], list(running_ids)):
        runtime = max(seconds - started, usual.get(name, 0))
        longest[name] = max(runtime, longest.get(name, 0))
        running.append((name, started - (wait or 0), runtime, wait))
    expected = longest | usual
    typical = float(np.median(list(expected.values()))) if expected else None
    rows = await database.fetch(_queries["waiting"], queue, since, most)
    retried = await _retried_attempts(database, queue, since)
    return Unfinished(
        retried=retried,
        running=running,
        waiting=[(name, due, expected.get(name, typical), seconds - due) for name, due in rows],
    )


async def _retried_attempts(database: Database, queue: str, since: datetime) -> list[Row]:
    names = {
        row[0]: row[1] for row in await database.fetch(_queries["retried"], queue, since, _MOST_RETRIED_RUNS)
    }
    rows: list[Row] = []
    for task_id, history in (await read_histories(database, names)).items():
        for attempt in attempts_of(history.steps):
            started, end = attempt.started_at, attempt.end
            if started and started >= since.timestamp() and end and end[KIND] == RETRIED:
                due = attempt.sent_at and max(attempt.sent_at, attempt.eta or 0)
                rows.append(
                    (names[task_id], due or started, end[AT] - started, started - due if due else None)
                )
    return rows
