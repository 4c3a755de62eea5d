"""One scrape. Everything in it comes from the broker or the database, so every API replica gives the same."""

import asyncio
from datetime import timedelta
from itertools import chain

from queuescope.api.features.health.broker import broker_health
from queuescope.api.features.metrics import gauges
from queuescope.api.features.metrics.exposition import encoded, family, single
from queuescope.api.features.metrics.task_counters import TaskCounters
from queuescope.api.features.workers.presence import LISTED_SECONDS, RollCall
from queuescope.api.web.context import Context, Kept
from queuescope.api.web.readings import shared_reading
from queuescope.shared.base.clock import now
from queuescope.shared.base.resources import load_queries
from queuescope.shared.doctor.findings import Findings
from queuescope.shared.queues.snapshots import WAIT_WINDOW_SECONDS, fresh_seconds
from queuescope.shared.runs.ingest_status import read_ingest_status
from queuescope.shared.workers.reports import load_workers

# A worker that is gone reads 0 for this long, and then has no series.
GONE_WORKER_SECONDS = 5 * 60

_queries = load_queries(__file__, "metrics")
_counters = Kept(lambda context: TaskCounters(context.database))


@shared_reading
async def scrape(context: Context) -> list[bytes]:
    """The text in pieces, which are never joined, since together they can be many megabytes."""
    state, counters = await asyncio.gather(_render_state(context), _counters(context).render())
    return [state, *counters]


async def _render_state(context: Context) -> bytes:
    settings, database = context.settings, context.database
    listing, health = await asyncio.gather(context.queues.read(), broker_health(context).get())
    roll_call = await RollCall.read(context)
    workers = [
        worker
        for worker in await load_workers(database, LISTED_SECONDS)
        if worker.silent_seconds < settings.worker_silence_seconds + GONE_WORKER_SECONDS
        or roll_call.may_be_there_unheard(worker)
    ]
    ingest = await read_ingest_status(database, now() - timedelta(seconds=WAIT_WINDOW_SECONDS))
    rules = await database.fetch(_queries["rules"], fresh_seconds(settings))
    incidents = await database.fetch(_queries["incidents"], fresh_seconds(settings))
    channels = await database.fetch(_queries["channels"])
    writable, led = await database.takes_writes(), await database.fetchval(_queries["sampler"])
    alerts = [
        family(
            "queuescope_incidents_open",
            "Open incidents of an enabled alert rule.",
            [({"rule": name, "kind": kind, "queue": queue}, n) for name, kind, queue, n in incidents],
        ),
        family(
            "queuescope_alert_rule_unchecked",
            "1 if all or part of the rule could not be checked.",
            [({"rule": rule["name"], "kind": rule["kind"]}, rule["unchecked"]) for rule in rules],
        ),
        family(
            "queuescope_alert_deliveries_failing",
            "Notifications that failed and are being retried.",
            [({"channel": name}, failing) for name, failing in channels],
        ),
        single("queuescope_database_up", "1 if the database takes writes.", writable),
        single("queuescope_sampler_up", "1 if a sampler leads, and can write.", writable and led),
    ]
    families = chain(
        gauges.queue_families(listing),
        gauges.consumer_families(listing, workers, roll_call),
        gauges.worker_families(workers, roll_call),
        gauges.broker_families(health, listing.broker.unsupported),
        gauges.finding_families(await Findings.load_fresh(database, settings)),
        gauges.ingest_families(ingest),
        alerts,
    )
    return encoded("".join(families))
