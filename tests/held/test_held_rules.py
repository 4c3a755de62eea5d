import json
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.held.state import (
    Evidence,
    Receipt,
    eta_beyond_visibility_timeout,
    judge,
    receipt_for,
    shortest_visibility_timeout,
)
from queuescope.shared.protocol.events import RECEIVED, RETRIED, SENT, STARTED
from queuescope.shared.protocol.messages import TaskHeader
from queuescope.shared.protocol.redelivery import redelivered_message
from queuescope.shared.runs.ingest_status import Gap, IngestStatus
from queuescope.shared.workers.reports import TakenTask, Worker, WorkerReport

NOW = datetime(2024, 2, 1, tzinfo=UTC)
TAKEN = NOW.timestamp() - 300
ENTRY = Unacked("tag", TAKEN, TaskHeader("id", "tasks.add", None, 0, 0, "", "celery"))
TASK = TakenTask(task_id="id", task_name="tasks.add", queue="celery")


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def evidence(silent=100, replied=False, polling=1000, stored=0, gap=None, report=None, **fields):
    worker = {
        "name": "a",
        "version": None,
        "heard_at": ago(silent),
        "replied_at": ago(silent),
        "said_goodbye": False,
        "report": WorkerReport(**{"pool": "prefork", "uptime_seconds": 5000} | (report or {})),
    }
    ingest = IngestStatus(
        replicas=[],
        lag_seconds=0,
        buffered_events=0,
        malformed_events=0,
        stored_until=ago(stored),
        gaps=[Gap(start=ago(gap[0]), end=ago(gap[1]), reason="")] if gap else [],
    )
    replies = {"a"} if replied else set()
    return Evidence([Worker(**worker | fields)], replies, NOW, polling and ago(polling), 60, ingest)


@pytest.mark.parametrize(
    ("known", "state", "words"),
    [
        ({}, "orphaned", "never said goodbye"),
        ({"silent": 60}, "orphaned", "60 s"),
        ({"silent": 59}, "unknown", "stopped answering"),
        ({"polling": 59}, "unknown", "stopped answering"),
        ({"polling": None}, "unknown", "not polling"),
        ({"said_goodbye": True}, "unknown", "said goodbye"),
        ({"report": {"pool": "solo"}}, "unknown", "solo"),
        ({"report": {"pool": None}}, "unknown", "solo"),
        ({"heard_at": None}, "unknown", "no heartbeats"),
        ({"gap": (110, 90)}, "unknown", "events were missed"),
        ({"stored": 99}, "unknown", "events were missed"),
        ({"gap": (50, 40)}, "orphaned", "never said goodbye"),
        ({"report": {"running": [TASK]}}, "orphaned", "never said goodbye"),
        ({"name": "b"}, "unknown", "neither a heartbeat nor a reply"),
        ({"heard_at": ago(1)}, "held", "alive"),
        ({"silent": 0, "replied": True}, "held", "rate-limited"),
        ({"silent": 0, "replied": True, "report": {"reserved": [TASK]}}, "held", "prefetched"),
        ({"silent": 0, "replied": True, "report": {"delayed": [TASK]}}, "held", "ETA"),
        (
            {"silent": 0, "replied": True, "report": {"running": [TASK], "delayed": [TASK]}},
            "running",
            "running",
        ),
        ({"silent": 0, "replied": True, "report": {"uptime_seconds": 200}}, "unknown", "restarted"),
        ({"silent": 0, "replied": True, "online_at": ago(299)}, "unknown", "restarted"),
        ({"online_at": ago(200)}, "unknown", "restarted"),
    ],
)
def test_the_state_of_a_message_that_a_worker_received(known, state, words):
    verdict = judge(ENTRY, Receipt("a", started=False), evidence(**known))
    assert (verdict.state, verdict.worker) == (state, "a")
    assert words in verdict.reason


def test_a_started_task_is_running_even_when_its_workers_reply_is_unreadable():
    assert judge(ENTRY, Receipt("a", started=True), evidence(silent=1)).state == "running"


def test_without_events_or_a_header_nothing_is_orphaned():
    assert judge(ENTRY, None, evidence()).state == "unknown"
    assert judge(replace(ENTRY, header=None), Receipt("a", started=True), evidence()).state == "unknown"


def test_only_events_of_this_delivery_name_its_worker():
    first = [(TAKEN - 9, SENT, 0, "", 0), (TAKEN - 8, RECEIVED, 0, "a", 0), (TAKEN - 7, STARTED, 0, "a", 0)]
    received = [*first, (TAKEN + 0.001, RECEIVED, 0, "b", 0)]
    started = [*received, (TAKEN + 1, STARTED, 0, "b", 0)]
    assert receipt_for(ENTRY, first) is None
    assert receipt_for(ENTRY, received) == Receipt("b", started=False)
    assert receipt_for(ENTRY, started) == Receipt("b", started=True)
    next_attempt = [(TAKEN + 2, RETRIED, 0, "b", 0), (TAKEN + 3, RECEIVED, 1, "c", 0)]
    assert receipt_for(ENTRY, started + next_attempt) == Receipt("b", started=False)


@pytest.mark.parametrize(("eta", "beyond"), [(None, False), (TAKEN + 5, False), (TAKEN + 5.1, True)])
def test_an_eta_beyond_the_visibility_timeout(eta, beyond):
    assert eta_beyond_visibility_timeout(replace(ENTRY, header=replace(ENTRY.header, eta=eta)), 5) is beyond


def test_the_shortest_visibility_timeout_rules():
    long, default = (WorkerReport(transport_options=each) for each in ({"visibility_timeout": 43_200}, {}))
    assert shortest_visibility_timeout([long, WorkerReport()], 7) == 43_200
    assert shortest_visibility_timeout([long, default], 7) == 3600
    assert shortest_visibility_timeout([], 7) == 7


def test_marking_a_message_redelivered_changes_no_other_byte():
    message = (
        '{"body":"\\"headers\\": {é\\/","headers":{"n":123456789012345678901234567890,"f":1.10,"l":[],'
        '"s":"\\ud800","stamps":{"redelivered":false}%s},"properties":{"delivery_info":{"redelivered": %s}}}'
    )
    stored = f'[{message % ("", "null")}, "", "celery"]'.encode()
    assert redelivered_message(stored) == (message % (', "redelivered": true', "true")).encode()


def test_marking_agrees_with_decoding_the_message():
    chance = random.Random(1)
    values = [None, {}, [], 1.5, "}", '"{\\', "日本", {"headers": {"redelivered": 0}}]
    for _ in range(300):
        names = chance.sample(["redelivered", "headers", "é", "a,b"], chance.randint(0, 4))
        headers = {name: chance.choice(values) for name in names}
        message = {"body": chance.choice(values), "headers": headers, "properties": {"delivery_info": {}}}
        stored = json.dumps(
            [message, "{", ""], indent=chance.choice([None, 1]), ensure_ascii=chance.random() < 0.5
        )
        headers["redelivered"] = message["properties"]["delivery_info"]["redelivered"] = True
        assert json.loads(redelivered_message(stored.encode())) == message
