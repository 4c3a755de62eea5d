"""Works out each queue's rates and recent waits for every reader."""

from datetime import timedelta

from queuescope.sampler.jobs.rollups import absorb_tallies
from queuescope.sampler.trend import Trend
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.queues.listing import QueueReader
from queuescope.shared.queues.snapshots import WAIT_WINDOW_SECONDS, Flow, Flows
from queuescope.shared.runs.figures import read_run_figures
from queuescope.shared.runs.ingest_status import read_ingest_status

_queries = load_queries(__file__, "rollups")


class FlowKeeper:
    def __init__(self, database: Database, queues: QueueReader) -> None:
        self._database = database
        self._queues = queues
        self._trends: dict[str, Trend] = {}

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
        await refresh_flows(self._database, falls)


async def refresh_flows(database: Database, fall_per_second: dict[str, float] | None = None) -> None:
    await absorb_tallies(database)
    since = now() - timedelta(seconds=WAIT_WINDOW_SECONDS)
    figures = await read_run_figures(database, since, "queue")
    rates = {
        queue: (arriving, leaving) for queue, arriving, leaving in await database.fetch(_queries["rates"])
    }
    gaps = (await read_ingest_status(database, since)).gaps
    deaf = any(gap.end is None for gap in gaps)
    queues = {}
    for queue, recent in figures.items():
        arriving, leaving = (None, None) if deaf else (round(rate, 3) for rate in rates.get(queue, (0, 0)))
        queues[queue] = Flow(in_per_second=arriving, out_per_second=leaving, recent=recent)
    await Flows(queues=queues, fall_per_second=fall_per_second or {}, has_gap=bool(gaps)).save(database)
