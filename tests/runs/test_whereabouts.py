"""The rules for a run that is found nowhere."""

from datetime import UTC, datetime, timedelta

import pytest

from queuescope.sampler.whereabouts import Unfinished, Whereabouts
from queuescope.shared.brokers.base import Depth
from queuescope.shared.held.departures import Departure, Departures
from queuescope.shared.held.observation import Observation
from queuescope.shared.held.state import Evidence
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.protocol.traits import Traits
from queuescope.shared.runs.ingest_status import Gap, IngestStatus
from queuescope.shared.workers.polls import Poll
from queuescope.shared.workers.reports import TakenTask, Tracking, Worker, WorkerConfig, WorkerReport

NOW = datetime(2024, 2, 1, tzinfo=UTC)
RUNNING = [TakenTask(task_id="id", task_name="pay", queue="q", acknowledged=True)]
LATE = [RUNNING[0].model_copy(update={"acknowledged": False})]


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def worker(silent=0, version="5.7.0", goodbye=False, beats=True, events=True, **fields):
    report = {"pid": 1, "uptime_seconds": 90_000, "pool": "prefork", "config": WorkerConfig()}
    report |= {"running": [], "reserved": [], "delayed": []} | fields
    tracking = Tracking(polled_at=ago(silent), sends_events=events, queues=["q"])
    return Worker(
        name="a",
        version=version,
        heard_at=ago(silent) if beats else None,
        replied_at=ago(silent),
        said_goodbye=goodbye,
        report=WorkerReport(**report, tracking=tracking),
    )


def ending(
    *workers, status="started", age=300, gap=None, ready=0, consumers=0, before=None, unplugged=False, **run
):
    """On a broker like RabbitMQ, which shows no unacknowledged message."""
    reports = {each.name: each.report for each in workers if each.replied_at == NOW}
    depths = {"q": Depth(ready, True, consumers)}
    seen = Observation(
        NOW, ago(90_000), Poll(reports, 0, None), list(workers), depths, None, Routes(), Traits()
    )
    gaps = [Gap(start=ago(gap[0]), end=ago(gap[1]), reason="")] if gap else []
    ingest = IngestStatus(
        replicas=[], lag_seconds=0, buffered_events=0, malformed_events=0, stored_until=NOW, gaps=gaps
    )
    predecessors = [Departure(worker=before, replaced_at=ago(90))] if before else []
    keys = {each.key for each in predecessors or [Departure(worker=each) for each in workers]}
    departures = Departures(predecessors=predecessors, disconnected=keys if unplugged else set())
    evidence = Evidence(workers, reports.keys(), NOW, seen.polling_since, 60, ingest, departures)
    unfinished = Unfinished("id", "pay", status, "q", "a", ago(age), ago(age), **run)
    return Whereabouts(seen, evidence, set(), set() if ready else {"q"}).ending_of(unfinished)


DEAD = worker(100, running=RUNNING)
REBORN = worker(uptime_seconds=90)
LIMITS = WorkerConfig(rate_limits={"pay": "1/h"})
CASES = {
    "killed": (ending(DEAD), "lost"),
    "killed, behind a deep queue": (ending(DEAD, ready=9), "lost"),
    "killed and restarted": (ending(REBORN, before=DEAD, unplugged=True), "lost"),
    "a twin of the same name": (ending(REBORN, before=DEAD), None),
    "killed in a gap": (ending(worker(100, running=RUNNING), gap=(110, 90)), None),
    "killed after it had ended unseen": (ending(worker(100)), "unknown"),
    "killed, with a late acknowledgement that waits": (ending(worker(100, running=LATE), ready=9), None),
    "killed, and delivered again unseen": (ending(worker(100, running=LATE)), "unknown"),
    "killed, on old threads": (ending(worker(100, "5.6.2", pool="thread", running=RUNNING)), "unknown"),
    "a long warm shutdown": (ending(worker(9000, goodbye=True, running=RUNNING), age=9100), None),
    "no heartbeats": (ending(worker(9000, beats=False, running=RUNNING), age=9100), None),
    "a blocked green pool": (ending(worker(100, pool="gevent", running=RUNNING)), None),
    "a killed green pool": (ending(worker(100, pool="gevent", running=RUNNING), unplugged=True), "lost"),
    "hours on a solo pool": (ending(worker(9000, pool="solo"), status="queued", age=9000), None),
    "sent after a solo pool fell silent": (ending(worker(9000, pool="solo"), status="queued"), "unknown"),
    "ignored": (ending(worker()), "unknown"),
    "perhaps retried in a gap": (ending(worker(), gap=(200, 190), ready=9), None),
    "an unreadable reply": (ending(worker(running=None)), None),
    "a worker that was never heard": (ending(), None),
    "expired or purged": (ending(worker(), status="queued"), "unknown"),
    "with a stranger": (ending(status="queued", consumers=1), None),
    "long with a stranger": (ending(status="queued", consumers=1, age=1000), "unknown"),
    "rate-limited": (ending(worker(config=LIMITS, lists_limited=False), status="queued"), None),
    "a retry of unknown delay": (ending(worker(), status="retried"), None),
    "among unlisted ETA tasks": (ending(worker(delayed=None), status="queued", eta=ago(100)), None),
}


@pytest.mark.parametrize("case", CASES)
def test_a_verdict_needs_proof(case):
    verdict, status = CASES[case]
    assert (verdict and verdict.status) == status


def test_the_reason_names_the_likely_cause():
    assert "threads pool" in ending(worker(version="5.3.6", pool="thread")).reason
    assert "Events were missed" in ending(worker(), gap=(200, 190)).reason
    assert "sends no task events" in ending(worker(events=False), status="queued").reason
