"""A queue's running and waiting runs. Starvation is among these, and shows in no finished run yet."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import numpy as np

from queuescope.api.features.whatif.recording import Row
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.timings import Timings

_queries = load_queries(__file__, "unfinished")


class Unfinished(NamedTuple):
    running: list[Row]
    waiting: list[Row]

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
    return Unfinished(
        running, [(name, due, expected.get(name, typical), seconds - due) for name, due in rows]
    )
