"""Each kind of rule at its limits, and what a verdict does to incidents."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuescope.sampler.alerts.checks import Assessment, Check, check_rule, judge_growth
from queuescope.sampler.alerts.facts import AlertFacts
from queuescope.sampler.alerts.transitions import Memory, Patience, explain_unchecked, plan_transitions
from queuescope.shared.alerts.kinds import PARAMETERS, QueueGrowing
from queuescope.shared.brokers.health import BrokerHealth
from queuescope.shared.doctor.findings import Finding, Findings
from queuescope.shared.queues.listing import BrokerState, QueueList, QueueState
from queuescope.shared.runs.figures import RunFigures
from queuescope.shared.runs.ingest_status import Gap, IngestStatus, Replica
from queuescope.shared.runs.percentiles import Percentiles

NOW = datetime(2026, 1, 1, tzinfo=UTC)
CLIMB = [20 * minute for minute in range(16)]


def grows(depths):
    """One depth a minute, the last one now. None is a missing sample."""
    first = 1 - len(depths)
    samples = [(60 * minute, depth) for minute, depth in enumerate(depths, first) if depth is not None]
    return judge_growth(QueueGrowing(), samples, 0).firing


GROWTH = {
    "a steady climb": (CLIMB, True),
    "a deep and level queue": ([5000] * 16, False),
    "noise around a level": ([100, 130, 90, 140, 95, 150, 105, 160] * 2, False),
    "a climb with three small falls": ([0, 20, 15, 40, 60, 55, 80, 100, 95, *range(120, 260, 20)], True),
    "a climb with four small falls": ([0, 20, 15, 40, 35, 60, 55, 80, 75, *range(120, 260, 20)], False),
    "a short dip of half the rise": ([*CLIMB[:9], 10, *CLIMB[10:]], True),
    "a dip of more than half the rise": ([*CLIMB[:9], 9, *CLIMB[10:]], False),
    "a sawtooth": ([0, 100, 200, 300] * 4, False),
    "a climb that drains": ([*CLIMB[:12], 150, 90, 30, 0], False),
    "a climb that mostly drains at once": ([*CLIMB[:15], 100], False),
    "a single jump that stays": ([0] * 8 + [500] * 8, True),
    "a single jump that is gone": ([0] * 8 + [500] + [0] * 7, False),
    "a rise of 50": ([0] * 15 + [50], True),
    "a rise of 49": ([0] * 15 + [49], False),
    "a climb before the window": (CLIMB + [300] * 15, False),
    "no samples": ([], None),
    "two samples": ([0, *[None] * 14, 300], None),
    "three samples": ([0, *[None] * 13, 280, 300], True),
    "samples over 7 minutes": (CLIMB[:8], None),
    "samples over 8 minutes": (CLIMB[:9], True),
    "samples until 7 minutes ago": (CLIMB + [None] * 7, True),
    "samples until 8 minutes ago": (CLIMB + [None] * 8, None),
}


@pytest.mark.parametrize("course", GROWTH)
def test_growth(course):
    depths, firing = GROWTH[course]
    assert grows(depths) is firing


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(0, 40), min_size=16, max_size=16), st.integers(0, 10**9))
def test_a_queue_that_never_falls_fires_on_its_rise_alone(steps, level):
    depths = [level + sum(steps[1 : count + 1]) for count in range(16)]
    assert grows(depths) is (depths[-1] - level >= 50)
    assert grows(depths[::-1]) is False


def queue(name="q", **fields):
    idle = {"depth": 0, "exists": True, "oldest_age_seconds": None, "unknown": {}}
    return QueueState.model_construct(name=name, **idle | fields)


def runs(succeeded=0, failed=0, p95=None):
    wait = Percentiles(runs=succeeded + failed, p95=p95)
    return {15: {"q": RunFigures.model_construct(succeeded=succeeded, failed=failed, wait=wait)}}


def facts(*queues, transport="redis", error=None, details=(), subscribed=(True,), gaps=(), **more):
    broker = BrokerState(transport=transport, error=error, unsupported=False, workers_replied=None)
    replicas = [Replica.model_construct(subscribed=each, error=None) for each in subscribed]
    return AlertFacts(
        taken_at=NOW,
        queues=QueueList.model_construct(broker=broker, queues=queues or [queue()]),
        health=BrokerHealth(
            transport=transport, url="", reachable=not error, error=error, details=dict(details)
        ),
        ingest=IngestStatus.model_construct(replicas=replicas, lag_seconds=0, gaps=gaps),
        **{"carries_events": True, "keeps_empty_queues": False, "findings": None, "runs": runs()} | more,
    )


def memory(used, limit):
    return facts(details={"memory": {"used_bytes": used, "limit_bytes": limit}})


UNREAD = queue(depth=None, unknown={"depth": "Down.", "oldest_age_seconds": "Down."})
GAP = [Gap(start=NOW - timedelta(minutes=9), end=NOW - timedelta(minutes=1), reason="")]
VERDICTS = [
    ("queue_backlog", facts(queue(depth=1000)), True),
    ("queue_backlog", facts(queue(depth=999)), False),
    ("queue_backlog", facts(UNREAD, error="Down."), None),
    ("queue_wait", facts(runs=runs(5, p95=60)), True),
    ("queue_wait", facts(runs=runs(5, p95=59.9)), False),
    ("queue_wait", facts(runs=runs(4, p95=600)), False),
    ("queue_wait", facts(queue(oldest_age_seconds=60), subscribed=()), True),
    ("queue_wait", facts(queue(oldest_age_seconds=59)), False),
    ("queue_wait", facts(queue(oldest_age_seconds=59, oldest_age_is_lower_bound=True)), None),
    ("queue_wait", facts(UNREAD, error="Down."), None),
    ("queue_wait", facts(subscribed=()), None),
    ("failure_rate", facts(runs=runs(8, 2)), True),
    ("failure_rate", facts(runs=runs(9, 2)), False),
    ("failure_rate", facts(runs=runs(0, 9)), False),
    ("failure_rate", facts(runs=runs(0, 9), gaps=GAP), None),
    ("failure_rate", facts(runs=runs(0, 10), gaps=GAP), True),
    ("failure_rate", facts(runs=runs(50), subscribed=(False,)), None),
    ("failure_rate", facts(runs={}), None),
    ("broker_unreachable", facts(error="Down."), True),
    ("broker_unreachable", facts(), False),
    ("broker_memory", memory(80, 100), True),
    ("broker_memory", memory(79, 100), False),
    ("broker_memory", facts(error="Down."), None),
    ("broker_memory", facts(details={"alarms": {"memory": True, "disk": False}}), True),
    ("broker_memory", facts(details={"alarms": {"memory": False, "disk": True}}), False),
    ("broker_memory", facts(details={"management": "unreachable"}), None),
    ("ingest_stalled", facts(subscribed=()), True),
    ("ingest_stalled", facts(subscribed=(False,)), True),
    ("ingest_stalled", facts(subscribed=(False, True)), False),
    ("ingest_stalled", facts(subscribed=(False,), error="Down."), None),
]


@pytest.mark.parametrize(("kind", "known", "firing"), VERDICTS)
def test_each_kind_at_its_default_limit(kind, known, firing):
    (verdict,) = check_rule(PARAMETERS[kind](), "*", known).verdicts.values()
    assert verdict.firing is firing and verdict.text


def test_a_pattern_chooses_queues_and_an_exact_name_is_never_a_pattern():
    known = facts(*map(queue, ("mail", "mail.eu", "Mail", "jobs[1]", "jobs1")))

    def chosen(pattern):
        return set(check_rule(PARAMETERS["queue_backlog"](), pattern, known).verdicts)

    assert (chosen("mail*"), chosen("mail")) == ({"mail", "mail.eu"}, {"mail"})
    assert chosen("mail, jobs1 ,") == {"mail", "jobs1"}
    assert "jobs[1]" in chosen("jobs[1]")


def test_a_finding_fires_from_its_own_start_and_is_unknown_where_the_doctor_is_blind():
    def plan(findings, open_subjects=()):
        check = check_rule(PARAMETERS["doctor"](), "*", facts(findings=findings))
        return plan_transitions(check, open_subjects, Memory(), Patience(120, 0), NOW.timestamp())

    def found(key, seconds):
        since = NOW - timedelta(seconds=seconds)
        return Finding.model_construct(key=key, summary="Stuck.", queue="q", since=since)

    both = plan(Findings.model_construct(findings=[found("old", 120), found("new", 119)]))
    assert (list(both.active), list(both.pending)) == (["old"], ["new"])
    assert list(plan(Findings(), ["old"]).resolved) == ["old"]
    assert not plan(None, ["old"]).resolved
    assert not plan(Findings(unchecked=["The broker is down."]), ["old"]).resolved


def test_trouble_must_last_and_no_data_neither_opens_nor_resolves():
    course = [(True, False), (True, False), (None, False), (True, False), (False, False)]
    course += [(True, False), (True, False), (True, True), (None, True), (None, True), (False, False)]
    opened, pending = {}, {}
    for minute, (firing, is_open) in enumerate(course):
        plan = plan_transitions(
            Check({"": Assessment(firing, "Why.")}), opened, Memory(pending), Patience(120, 0), 60 * minute
        )
        opened, pending = plan.active, plan.pending
        assert bool(opened) is is_open, minute


@pytest.mark.parametrize(
    ("kind", "known"),
    [
        ("broker_memory", memory(79, 0)),
        ("broker_memory", facts(details={"management": "not configured"})),
        ("ingest_stalled", facts(subscribed=(), transport="sqs", carries_events=False)),
        ("doctor", facts(transport="sqs", carries_events=False)),
    ],
)
def test_a_rule_that_cannot_apply_is_not_unchecked(kind, known):
    check = check_rule(PARAMETERS[kind](), "*", known)
    assert check.inapplicable and explain_unchecked(check) is None


def follow(course):
    """One check every 5 s, with the default patience. Gives each incident's start, opening, end and resolution."""
    incidents, opened, memory = [], {}, Memory()
    for step, firing in enumerate(course):
        plan = plan_transitions(
            Check({"": Assessment(firing, "Why.")}), opened, memory, Patience(60, 120, 15), 5 * step
        )
        opened, memory = plan.active, Memory(plan.pending, plan.clearing)
        incidents += [[began, 5 * step] for began in plan.began.values()]
        for ending in plan.resolved.values():
            incidents[-1] += [ending.at, 5 * step]
    return incidents


def test_a_figure_that_hovers_at_its_limit_is_one_incident_and_a_blip_is_none():
    assert follow([True, False] * 60 + [False] * 30) == [[0, 60, 595, 715]]
    assert follow(([True] * 2 + [False] * 8) * 10) == []


def test_an_incident_lasts_as_long_as_its_trouble():
    assert follow([False] + [True] * 22 + [False] * 30) == [[5, 65, 115, 235]]
