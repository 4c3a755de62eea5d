"""Works out each queue's rates and recent waits for every reader."""

import time
from datetime import datetime, timedelta

from queuescope.sampler.jobs.rollups import absorb_tallies
from queuescope.sampler.trend import Trend
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.queues.listing import QueueReader
from queuescope.shared.queues.snapshots import WAIT_WINDOW_SECONDS, Flow, Flows
from queuescope.shared.runs.figures import RunFigures, read_run_figures
from queuescope.shared.runs.ingest_status import read_ingest_status

_RUNS_READ_PER_SECOND = 10_000

_queries = load_queries(__file__, "rollups")


class FlowKeeper:
    def __init__(self, database: Database, queues: QueueReader) -> None:
        self._database = database
        self._queues = queues
        self._trends: dict[str, Trend] = {}
        self._figures: dict[str, RunFigures] = {}
        self._figures_due_at = 0.0

    async def refresh(self) -> None:
        listing = await self._queues.read(max_age_seconds=0.5)
        trends, falls = {}, {}
        for queue in listing.queues:
            if queue.depth is not None:
                trend = trends[queue.name] = self._trends.get(queue.name) or Trend()
                trend.add(listing.measured_at.timestamp(), queue.depth)
                if queue.depth and (fall := trend.fall_per_second()) is not None:
                    falls[queue.name] = fall
        self._trends = trends
        await absorb_tallies(self._database)
        await _save_flows(self._database, await self._recent_figures(), falls)

    async def _recent_figures(self) -> dict[str, RunFigures]:
        """Exact percentiles read every run, and the more runs there are the slower they change."""
        if time.monotonic() >= self._figures_due_at:
            began = time.monotonic()
            self._figures = await read_run_figures(self._database, _window_start(), "queue")
            runs_read = sum(
                each.runtime.runs for each in self._figures.values() if not each.runtime.approximate
            )
            self._figures_due_at = began + runs_read / _RUNS_READ_PER_SECOND
        return self._figures


def _window_start() -> datetime:
    return now() - timedelta(seconds=WAIT_WINDOW_SECONDS)


async def _save_flows(database: Database, figures: dict[str, RunFigures], falls: dict[str, float]) -> None:
    rates = {
        queue: (arriving, leaving) for queue, arriving, leaving in await database.fetch(_queries["rates"])
    }
    gaps = (await read_ingest_status(database, _window_start())).gaps
    deaf = any(gap.end is None for gap in gaps)
    queues = {}
    for queue, recent in figures.items():
        arriving, leaving = (None, None) if deaf else (round(rate, 3) for rate in rates.get(queue, (0, 0)))
        queues[queue] = Flow(in_per_second=arriving, out_per_second=leaving, recent=recent)
    await Flows(queues=queues, fall_per_second=falls, has_gap=bool(gaps)).save(database)
