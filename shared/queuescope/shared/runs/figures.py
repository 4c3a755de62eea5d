"""Counts, waits and runtimes over a window: the one computation behind queues, insights, metrics and alerts."""

from datetime import UTC, datetime
from typing import Literal

import numpy as np
from pydantic import BaseModel

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.grains import open_end
from queuescope.shared.runs.percentiles import Percentiles, approximate_percentiles, exact_percentiles
from queuescope.shared.runs.trends import read_grains, read_sums

EXACT_RUNS = 50_000
COUNTS = ("sent", "started", "succeeded", "failed", "revoked", "rejected", "retried")
DURATIONS = ("wait", "broker_wait", "buffer_wait", "runtime")

_queries = load_queries(__file__, "rollups")


class RunFigures(BaseModel):
    sent: int
    started: int
    succeeded: int
    failed: int
    revoked: int
    rejected: int
    # Attempts that ended in a retry. The other counts are of runs.
    retried: int = 0
    wait: Percentiles
    broker_wait: Percentiles
    buffer_wait: Percentiles
    runtime: Percentiles

    @property
    def failure_rate(self) -> float | None:
        ended = self.succeeded + self.failed
        return self.failed / ended if ended else None


async def window_start(database: Database, since: datetime) -> datetime:
    """`since`, moved back by a few percent at most to where a span starts, or further in old history."""
    grains = await read_grains(database)
    return datetime.fromtimestamp(grains.floor(since.timestamp(), (now() - since).total_seconds()), UTC)


async def read_run_figures(
    database: Database,
    since: datetime,
    group_by: Literal["queue", "task_name"],
    *,
    queue: str | None = None,
    task_name: str | None = None,
) -> dict[str, RunFigures]:
    """Durations are of the runs that started since then. An unknown queue or task name is ''."""
    by_queue = group_by == "queue"
    bounds = [(await read_grains(database)).floor(since.timestamp()), open_end(now().timestamp())]
    rows = await read_sums(
        database, "by_queue" if by_queue else "by_task_name", bounds, queue=queue, task_name=task_name
    )
    exact_queues = await _small_queues(database, bounds, queue, task_name, each_alone=by_queue)
    exact = {}
    if exact_queues:
        for row in await database.fetch(_queries["durations"], since, by_queue, exact_queues, task_name):
            wait, buffer_wait, runtime = np.frombuffer(row["durations"], ">f8").reshape(-1, 3).T
            columns = (wait, wait - buffer_wait, buffer_wait, runtime)
            exact[row["name"]] = dict(zip(DURATIONS, map(exact_percentiles, columns), strict=True))
    figures = {}
    for row in rows:
        name = row["name"]
        if name in exact:
            durations = exact[name]
        elif name in exact_queues if by_queue else exact_queues:
            durations = dict.fromkeys(DURATIONS, Percentiles())
        else:
            durations = {column: approximate_percentiles(row[column]) for column in DURATIONS}
        figures[name] = RunFigures(**{column: max(row[column], 0) for column in COUNTS}, **durations)
    return figures


async def _small_queues(
    database: Database, bounds: list[int], queue: str | None, task_name: str | None, *, each_alone: bool
) -> list[str]:
    """The queues whose runs are few enough to read one by one."""
    sizes = await read_sums(database, "sizes", bounds, queue=queue)
    if not each_alone:
        # A task name's runs are spread over the queues, so it is all of them or none.
        own = (
            await read_sums(database, "sizes", bounds, queue=queue, task_name=task_name)
            if task_name
            else sizes
        )
        wanted = {row["queue"]: row["started"] for row in own if row["started"]}
        few = sum(wanted.values()) <= EXACT_RUNS
        cheap = sum(row["started"] for row in sizes if row["queue"] in wanted) <= 2 * EXACT_RUNS
        return list(wanted) if few and cheap else []
    chosen, budget = [], 4 * EXACT_RUNS
    for row in sizes:
        budget -= row["started"]
        if row["started"] > EXACT_RUNS or budget < 0:
            break
        chosen.append(row["queue"])
    return chosen
