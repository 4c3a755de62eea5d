"""The rules on made-up polls, for what real workers cannot be made to do on cue."""

from datetime import timedelta

import pytest

from queuescope.sampler.doctor.consumers import MANY_DELAYED, find_missing_consumers, find_stalled_workers
from queuescope.sampler.doctor.facts import Facts
from queuescope.sampler.doctor.persistence import Persistence
from queuescope.sampler.doctor.starvation import find_starvation
from queuescope.shared.base.clock import now
from queuescope.shared.brokers.base import Depth
from queuescope.shared.brokers.rabbitmq.broker import RabbitBroker
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.doctor.findings import Finding
from queuescope.shared.held.observation import Observation
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.workers.polls import Poll
from queuescope.shared.workers.reports import ConsumedQueue, TakenTask, Worker, WorkerConfig, WorkerReport

START, POLL = now(), timedelta(seconds=5)
QUEUE = ConsumedQueue(
    name="q", exchange="", exchange_type="direct", routing_keys=[], queue_type=None, temporary=False
)


def tasks(name, count):
    return [TakenTask(task_id=f"{name}{n}", task_name=name, queue="q") for n in range(count)]


def report(**fields):
    idle = {"running": [], "reserved": [], "delayed": [], "queues": [QUEUE], "config": WorkerConfig()}
    return WorkerReport(**idle | {"pool": "prefork", "concurrency": 1, "prefetch_count": 4} | fields)


def hoarder(**fields):
    return report(**{"running": tasks("long", 1), "reserved": tasks("short", 4)} | fields)


def facts(before, after=None, on_redis=True, version="5.6.2", depth=0):
    def observe(reports, at):
        workers = [
            Worker(name=name, version=version, heard_at=at, replied_at=at, said_goodbye=False, report=each)
            for name, each in reports.items()
        ]
        unacked = [] if on_redis else None
        traits = RabbitBroker.traits if unacked is None else RedisBroker.traits
        return Observation(
            at, START, Poll(reports, 0, None), workers, {"q": Depth(depth, True)}, unacked, Routes([]), traits
        )

    return Facts(observe(after or before, START + POLL), observe(before, START), set(), 60)


def advice(finding):
    return "\n".join(f"{fix.setting} {fix.command}" for fix in finding.fixes)


@pytest.mark.parametrize(
    ("on_redis", "version", "offered"),
    [
        (True, "5.6.0", True),
        (True, "5.10.1rc1", True),
        (True, "6.0", True),
        (True, "5.5.3", False),
        (True, "4.9", False),
        (True, None, False),
        (False, "5.7.0", False),
    ],
)
def test_prefetch_is_disabled_only_on_redis_from_5_6(on_redis, version, offered):
    (finding,) = find_starvation(facts({"a": hoarder(), "b": report()}, None, on_redis, version), [])
    assert ("worker_disable_prefetch" in finding.model_dump_json()) == offered
    assert "task_routes" in finding.fixes[0].setting


@pytest.mark.parametrize(
    ("fields", "present", "absent"),
    [
        ({}, "worker_prefetch_multiplier = 1", "YOUR_APP worker --prefetch-multiplier"),
        ({"prefetch_count": 16}, "YOUR_APP worker --prefetch-multiplier 1", "worker_prefetch_multiplier"),
        ({"prefetch_count": 1}, "task_acks_late", "worker_prefetch_multiplier"),
        ({"config": WorkerConfig(acks_late=True)}, "worker_prefetch_multiplier = 1", "task_acks_late"),
        ({"config": WorkerConfig(late_ack_tasks=["long"])}, "pool_grow 1", "task_acks_late"),
        ({"pool": "thread"}, "task_acks_late", "pool_grow"),
        ({"reserved": tasks("long", 4)}, "task_acks_late", "task_routes"),
    ],
)
def test_advice_leaves_out_what_is_in_force_or_would_do_nothing(fields, present, absent):
    (finding,) = find_starvation(facts({"a": hoarder(**fields), "b": report()}), [])
    assert present in advice(finding)
    assert absent not in advice(finding)


def test_a_task_has_run_for_as_long_whatever_its_workers_clock_says():
    (long,) = tasks("long", 1)
    long.started_at = START - timedelta(seconds=600)
    known = facts({"a": hoarder(running=[long]), "b": report()})
    known.workers["a"].clock_offset_seconds = -600
    (finding,) = find_starvation(known, [])
    assert finding.evidence["running"][0]["running_seconds"] == POLL.total_seconds()


def test_tasks_in_motion_or_rate_limited_are_not_starving():
    before = {"a": hoarder(), "b": report()}
    for after in (
        hoarder(reserved=tasks("others", 4)),
        hoarder(pid=2),
        hoarder(config=WorkerConfig(rate_limits={"short": "1/m"})),
    ):
        assert list(find_starvation(facts(before, before | {"a": after}), [])) == []


def test_a_moments_work_on_the_idle_worker_neither_raises_nor_ends_a_finding():
    idle, busy = {"a": hoarder(), "b": report()}, {"a": hoarder(), "b": report(running=tasks("quick", 1))}
    standing = list(find_starvation(facts(idle), []))
    for polls in (facts(idle, busy), facts(busy, idle)):
        assert list(find_starvation(polls, [])) == []
        (finding,) = find_starvation(polls, standing)
        assert finding.evidence["idle_workers"] == {"b": 1}
    assert list(find_starvation(facts(busy), standing)) == []
    assert list(find_starvation(facts(idle, idle | {"a": hoarder(reserved=[])}), standing)) == []


@pytest.mark.parametrize(("version", "offered"), [("5.6.2", True), ("5.5.3", False), (None, False)])
def test_an_eta_limit_is_offered_only_from_5_6(version, offered):
    full = report(delayed=tasks("later", MANY_DELAYED), prefetch_count=MANY_DELAYED + 4)
    (finding,) = find_stalled_workers(facts({"a": full}, version=version))
    assert (finding.kind, finding.severity) == ("eta_hoarding", "warning")
    assert ("worker_eta_task_limit" in advice(finding)) == offered


def test_only_a_worker_with_free_slots_that_starts_nothing_is_not_consuming():
    def kinds(before, after):
        return [finding.kind for finding in find_stalled_workers(facts({"a": before}, {"a": after}, depth=9))]

    assert kinds(report(), report()) == ["worker_not_consuming"]
    assert kinds(hoarder(), hoarder()) == []
    assert kinds(report(tasks_started=1), report(tasks_started=2)) == []


def test_a_finding_must_last_and_then_outlives_a_missing_reply():
    persistence = Persistence(POLL)

    def check(poll, suspected, blind=False):
        at = START + poll * POLL
        finding = Finding(
            kind="no_consumer", severity="critical", summary="", evidence={}, fixes=[], since=at
        )
        return [each.since for each in persistence.confirm([finding] * suspected, at, partly_blind=blind)]

    assert [check(0, True), check(1, False), check(2, True), check(3, True)] == [[]] * 4
    since = [START + 2 * POLL]
    assert [check(4, True), check(5, False, blind=True), check(6, False), check(7, True)] == [
        since,
        since,
        [],
        since,
    ]
    assert check(12, False, blind=True) == []


@pytest.mark.parametrize("last_report", [report(), report(queues=None), report(queues=[])])
@pytest.mark.parametrize(("seconds_ago", "kinds"), [(5, []), (40, ["no_consumer"])])
def test_a_worker_that_stopped_gets_time_to_restart(last_report, seconds_ago, kinds):
    known, at = facts({}, depth=3), now() - timedelta(seconds=seconds_ago)
    known.seen.workers.append(
        Worker(name="a", version=None, heard_at=at, replied_at=at, said_goodbye=True, report=last_report)
    )
    assert [finding.kind for finding in find_missing_consumers(known)] == kinds
