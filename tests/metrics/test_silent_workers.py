"""A solo or green pool says nothing while it is busy, so its silence makes figures unknown, never zero."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from queuescope.api.features.metrics import gauges
from queuescope.api.features.workers.presence import RollCall
from queuescope.shared.base.clock import now
from queuescope.shared.held.counts import count_taken
from queuescope.shared.held.departures import Departure, Departures
from queuescope.shared.held.observation import Observation
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.protocol.traits import Traits
from queuescope.shared.queues.snapshots import TakenWork
from queuescope.shared.workers.polls import Poll
from queuescope.shared.workers.reports import ConsumedQueue, Worker, WorkerReport
from tests.metrics.scraping import Scrape

CASES = [
    *((pool, False, None) for pool in ("solo", "gevent", "eventlet")),
    *((pool, True, 0) for pool in ("solo", "gevent", "eventlet")),
    *((pool, False, 0) for pool in ("prefork", "thread")),
]


def silent_worker(pool, is_disconnected):
    at = now() - timedelta(seconds=200)
    queue = ConsumedQueue(
        name="q", exchange="q", exchange_type="direct", routing_keys=["q"], queue_type=None, temporary=False
    )
    report = WorkerReport(pool=pool, concurrency=4, queues=[queue])
    worker = Worker(
        name="a@host", version=None, heard_at=at, replied_at=at, said_goodbye=False, report=report
    )
    return worker, Departures(disconnected={Departure(worker=worker).key} if is_disconnected else set())


@pytest.mark.parametrize(("pool", "is_disconnected", "expected"), CASES)
def test_metrics_read_zero_only_for_a_worker_that_is_gone(pool, is_disconnected, expected):
    worker, departures = silent_worker(pool, is_disconnected)
    roll_call = RollCall(TakenWork(polling_since=now() - timedelta(hours=1)), True, None, departures, 60)
    listing = SimpleNamespace(queues=[SimpleNamespace(name="q", workers=[], depth=0, consumers=None)])
    families = (
        *gauges.worker_families([worker], roll_call),
        *gauges.consumer_families(listing, [worker], roll_call),
    )
    found = Scrape("".join(families))
    names = ("celery_worker_up", "celery_active_worker_count", "celery_active_process_count")
    assert [found.total(name) for name in (*names, "queuescope_queue_workers")] == [expected] * 4


@pytest.mark.parametrize(("pool", "is_disconnected", "expected"), CASES)
def test_nothing_runs_in_a_queue_only_if_its_silent_worker_is_gone(pool, is_disconnected, expected):
    worker, departures = silent_worker(pool, is_disconnected)
    seen = Observation(
        began_at=now(),
        polling_since=now() - timedelta(hours=1),
        poll=Poll({}, 0, listeners=1),
        workers=[worker],
        depths={},
        unacked=[],
        routes=Routes(),
        traits=Traits(),
        disconnected=departures.names_disconnected([worker]),
    )
    queues, others = count_taken(seen, 60)
    assert queues.get("q", others).running == expected
    assert seen.is_dead(worker, 60) == (expected == 0)
