"""Works out each queue's rates and recent waits for every reader."""

from datetime import timedelta

from queuescope.sampler.jobs.rollups import absorb_tallies
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.queues.snapshots import WAIT_WINDOW_SECONDS, Flow, Flows
from queuescope.shared.runs.figures import read_run_figures
from queuescope.shared.runs.ingest_status import read_ingest_status

_queries = load_queries(__file__, "rollups")


async def refresh_flows(database: Database) -> None:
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
    await Flows(queues=queues, has_gap=bool(gaps)).save(database)
