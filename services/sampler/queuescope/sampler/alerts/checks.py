"""Judges each kind of rule against the facts."""

from collections.abc import Callable
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any, NamedTuple

from queuescope.sampler.alerts.facts import AlertFacts, Samples
from queuescope.shared.alerts import kinds
from queuescope.shared.queues.listing import QueueState

_QUEUE_IS_GONE = "The queue is gone, or the rule no longer covers it."


class Assessment(NamedTuple):
    # None means "could not check", and `text` then says why.
    firing: bool | None
    text: str
    queue: str | None = None
    # When the trouble began, if the facts say so.
    since: datetime | None = None


class Check(NamedTuple):
    verdicts: dict[str, Assessment]
    # For a subject that has an open incident and no verdict.
    others: Assessment = Assessment(False, "The rule no longer covers it.")
    # Why the rule can never fire as things are set up.
    inapplicable: str | None = None


def check_rule(parameters: kinds.Parameters, pattern: str, facts: AlertFacts) -> Check:
    if reason := _why_inapplicable(parameters, facts):
        return Check({}, Assessment(False, reason), inapplicable=reason)
    if isinstance(parameters, kinds.DoctorFinding):
        return _check_findings(pattern, facts)
    if not parameters.takes_queue_pattern:
        return Check({"": _FOR_THE_WHOLE[type(parameters)](parameters, facts)})
    verdicts = {}
    if isinstance(parameters, kinds.FailureRate):
        # Runs fail on queues that the broker no longer has, and on '' when producers send no events.
        names = {queue.name for queue in facts.queues.queues} | set(facts.runs.get(parameters.minutes, ()))
        verdicts = {name: _failure_rate(parameters, name, facts) for name in names if matches(pattern, name)}
    else:
        judge = _FOR_A_QUEUE[type(parameters)]
        for queue in facts.queues.queues:
            is_gone = queue.exists is False and facts.keeps_empty_queues
            if matches(pattern, queue.name) and not is_gone:
                verdicts[queue.name] = judge(parameters, queue, facts)
    check = Check({name: verdicts[name]._replace(queue=name or None) for name in sorted(verdicts)})
    if isinstance(parameters, kinds.FailureRate):
        blind = _why_runs_are_unknown(parameters.minutes, False, facts)
    else:
        blind = facts.queues.broker.error
    return check._replace(others=Assessment(None, blind) if blind else Assessment(False, _QUEUE_IS_GONE))


def _why_inapplicable(parameters: kinds.Parameters, facts: AlertFacts) -> str | None:
    details, transport = facts.health.details, facts.health.transport
    if isinstance(parameters, kinds.BrokerMemory):
        if details.get("memory", {}).get("limit_bytes") == 0:
            return "Redis has no maxmemory to compare with."
        if details.get("management") == "not configured":
            return "RabbitMQ's memory alarm shows only with rabbitmq_management_url."
    if parameters.needs_workers and not facts.carries_events:
        return f"The {transport} transport carries no events, and does not reach workers."
    return None


def matches(pattern: str, queue: str) -> bool:
    """A name can itself hold a comma or a bracket, so the exact name always matches."""
    parts = (part.strip() for part in pattern.split(","))
    return queue == pattern or any(part and (queue == part or fnmatchcase(queue, part)) for part in parts)


def judge_growth(parameters: kinds.QueueGrowing, samples: Samples, now_seconds: float) -> Assessment:
    window = parameters.minutes * 60
    samples = [sample for sample in samples if sample[0] >= now_seconds - window]
    if (
        len(samples) < 3
        or samples[-1][0] - samples[0][0] < window / 2
        or now_seconds - samples[-1][0] > window / 2
    ):
        return Assessment(None, f"There are too few recent depth samples for {parameters.minutes:g} min.")
    depths = [depth for _, depth in samples]
    rise = depths[-1] - depths[0]
    drops = [before - after for before, after in pairwise(depths) if after < before]
    firing = (
        rise >= parameters.min_increase
        and 5 * len(drops) <= len(depths) - 1
        and max(drops, default=0) <= rise / 2
    )
    course = "climbed" if firing else "is not climbing steadily: it went"
    return Assessment(
        firing, f"Depth {course} from {depths[0]:,} to {depths[-1]:,} in {parameters.minutes:g} min."
    )


def _growth(parameters: kinds.QueueGrowing, queue: QueueState, facts: AlertFacts) -> Assessment:
    samples = facts.samples[parameters.minutes].get(queue.name, [])
    return judge_growth(parameters, samples, facts.taken_at.timestamp())


def _backlog(parameters: kinds.QueueBacklog, queue: QueueState, _facts: AlertFacts) -> Assessment:
    if queue.depth is None:
        return Assessment(None, queue.unknown["depth"])
    return Assessment(
        queue.depth >= parameters.depth, f"Depth is {queue.depth:,}; the limit is {parameters.depth:,}."
    )


def _wait(parameters: kinds.QueueWait, queue: QueueState, facts: AlertFacts) -> Assessment:
    limit = f"the limit is {parameters.seconds:,g} s"
    age = queue.oldest_age_seconds
    if age is not None and age >= parameters.seconds:
        at_least = "at least " if queue.oldest_age_is_lower_bound else ""
        return Assessment(True, f"The oldest message has waited {at_least}{age:,.0f} s; {limit}.")
    figures = facts.runs.get(parameters.minutes, {}).get(queue.name)
    p95 = figures.wait.p95 if figures and figures.wait.runs >= parameters.min_runs else None
    if unknown := _why_runs_are_unknown(parameters.minutes, p95 is not None, facts):
        return Assessment(None, unknown)
    if p95 is not None and p95 >= parameters.seconds:
        return Assessment(True, f"The p95 wait over {parameters.minutes:g} min is {p95:,.1f} s; {limit}.")
    if unknown := queue.unknown.get("oldest_age_seconds"):
        return Assessment(None, unknown)
    if queue.oldest_age_is_lower_bound:
        return Assessment(
            None, "The oldest message has no recorded send time, so it may be older than it seems."
        )
    return Assessment(
        False, f"Neither the p95 wait nor the oldest message reaches {parameters.seconds:,g} s."
    )


def _failure_rate(parameters: kinds.FailureRate, queue: str, facts: AlertFacts) -> Assessment:
    figures = facts.runs.get(parameters.minutes, {}).get(queue)
    failed, ended = (figures.failed, figures.failed + figures.succeeded) if figures else (0, 0)
    enough = ended >= parameters.min_runs
    if unknown := _why_runs_are_unknown(parameters.minutes, enough, facts):
        return Assessment(None, unknown)
    runs = "runs" if queue else "runs on unknown queues"
    return Assessment(
        enough and 100 * failed >= parameters.percent * ended,
        f"{failed:,} of {ended:,} {runs} failed in {parameters.minutes:g} min; "
        f"the limit is {parameters.percent:g}% of at least {parameters.min_runs:,}.",
    )


def _why_runs_are_unknown(minutes: float, has_enough: bool, facts: AlertFacts) -> str | None:
    """Few runs are a fact only if ingest was listening for the whole window."""
    window, ingest = timedelta(minutes=minutes), facts.ingest
    if not any(replica.subscribed for replica in ingest.replicas):
        return "Ingest is not receiving events, so recent runs are unknown."
    if (ingest.lag_seconds or 0) > window.total_seconds() / 2:
        return "Ingest is too far behind to tell."
    if minutes not in facts.runs:
        return "The figures of recent runs are not ready."
    if not has_enough and any(not gap.end or gap.end > facts.taken_at - window for gap in ingest.gaps):
        return f"Events were missed in the last {minutes:g} min, and too few runs are recorded to tell."
    return None


def _reachability(_parameters: kinds.BrokerUnreachable, facts: AlertFacts) -> Assessment:
    if facts.health.reachable:
        return Assessment(False, "The broker answers.")
    return Assessment(None if facts.queues.broker.unsupported else True, facts.health.error or "")


def _memory(parameters: kinds.BrokerMemory, facts: AlertFacts) -> Assessment:
    health = facts.health
    if alarms := health.details.get("alarms"):
        return Assessment(
            alarms["memory"], f"RabbitMQ's memory alarm is {'on' if alarms['memory'] else 'off'}."
        )
    memory = health.details.get("memory", {})
    used, limit = memory.get("used_bytes"), memory.get("limit_bytes")
    if used is not None and limit:
        text = f"Redis uses {used / limit:.0%} of maxmemory; the limit is {parameters.percent:g}%."
        return Assessment(100 * used >= parameters.percent * limit, text)
    if "management" in health.details:
        return Assessment(None, f"RabbitMQ's management API is {health.details['management']}.")
    return Assessment(None, health.error or "The broker does not report its memory.")


def _ingest(_parameters: kinds.IngestStalled, facts: AlertFacts) -> Assessment:
    replicas = facts.ingest.replicas
    if listening := [replica for replica in replicas if replica.subscribed]:
        if all(replica.error for replica in listening):
            return Assessment(True, f"Ingest is listening, but cannot store runs. {listening[0].error}")
        return Assessment(False, "Ingest is listening.")
    if not replicas:
        return Assessment(True, "No ingest replica is running, so runs are not being recorded.")
    if not facts.health.reachable:
        return Assessment(None, "Ingest is running, and the broker is unreachable.")
    return Assessment(True, f"No ingest replica is subscribed to events. {replicas[0].error or ''}".strip())


def _check_findings(pattern: str, facts: AlertFacts) -> Check:
    if facts.findings is None:
        return Check({}, Assessment(None, "The doctor has no recent check."))
    verdicts = {
        finding.key: Assessment(True, finding.summary, finding.queue, finding.since)
        for finding in facts.findings.findings
        if matches(pattern, finding.queue or "")
    }
    if facts.findings.unchecked:
        return Check(verdicts, Assessment(None, " ".join(facts.findings.unchecked)))
    return Check(verdicts, Assessment(False, "The doctor no longer finds this."))


_FOR_A_QUEUE: dict[type, Callable[[Any, QueueState, AlertFacts], Assessment]] = {
    kinds.QueueBacklog: _backlog,
    kinds.QueueWait: _wait,
    kinds.QueueGrowing: _growth,
}
_FOR_THE_WHOLE: dict[type, Callable[[Any, AlertFacts], Assessment]] = {
    kinds.BrokerUnreachable: _reachability,
    kinds.BrokerMemory: _memory,
    kinds.IngestStalled: _ingest,
}
