"""Who can have taken a queue's messages without saying so."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from queuescope.shared.held.departures import HEARTBEAT_SECONDS, Departure
from queuescope.shared.held.observation import Observation
from queuescope.shared.held.state import Evidence
from queuescope.shared.workers.reports import WorkerReport

_DOUBT_FACTOR = 15


class Takers(NamedTuple):
    # What workers that answer may hold without listing it: any task, ETA tasks, or those of some names.
    hides_any: bool
    hides_delayed: bool
    hidden_names: set[str]
    # One that answers, and sends no task events.
    unreporting: str | None
    # What was sent before then may be with a worker that has fallen silent.
    silent_until: datetime | None
    # Consumers that have never answered.
    has_strangers: bool


def doubt_period(evidence: Evidence) -> timedelta:
    """How long a run waits for a holder that nothing connects it with."""
    return timedelta(seconds=_DOUBT_FACTOR * evidence.silence_seconds)


def takers_of(
    queue: str | None, seen: Observation, evidence: Evidence, departed: Sequence[Departure]
) -> Takers:
    """The queue None stands for any. `departed` are the silent workers that may be alive."""
    answering = {name: report for name, report in seen.poll.reports.items() if _consumes(report, queue)}
    # Where the broker shows what is unacknowledged, workers need only say what they run.
    listing = list(answering.values()) if seen.unacked is None else []
    beating = [Departure(worker=worker) for worker in seen.silent if evidence.is_live(worker)]
    silent = [*departed, *(each for each in beating if each.worker.report)]
    signs = [
        each.last_sign_at
        for each in silent
        if _consumes(each.worker.report, queue) and _may_hold_unreported(each, seen, evidence)
    ]
    margin = timedelta(seconds=HEARTBEAT_SECONDS + evidence.silence_seconds / 4)
    perhaps_busy = sum(each.may_be_busy and not each.worker.said_goodbye for each in silent)
    return Takers(
        hides_any=any(report.running is None for report in answering.values())
        or any(report.reserved is None or report.config is None for report in listing),
        hides_delayed=any(report.delayed is None for report in listing),
        hidden_names={
            name
            for report in listing
            if report.config and not report.lists_limited
            for name in report.config.rate_limits
        },
        unreporting=min(
            (name for name, report in answering.items() if not _sends_events(report)), default=None
        ),
        silent_until=max(signs) + margin if signs else None,
        has_strangers=any(seen.unheard_consumers(each) for each in ([queue] if queue else seen.depths))
        or (seen.poll.listeners or 0) > len(seen.poll.reports) + perhaps_busy
        or any(each.worker.report is None for each in beating),
    )


def _may_hold_unreported(departure: Departure, seen: Observation, evidence: Evidence) -> bool:
    worker, poll = departure.worker, seen.poll
    if not departure.may_be_busy and _sends_events(worker.report):
        return False
    may_be_connected = worker.report is not None or (poll.listeners or 0) > len(poll.reports)
    if departure.may_be_busy and may_be_connected and not (worker.said_goodbye or departure.replaced_at):
        return True
    return seen.began_at - departure.last_sign_at < doubt_period(evidence)


def _consumes(report: WorkerReport | None, queue: str | None) -> bool:
    if queue is None or report is None or report.queues is None:
        return True
    return queue in (report.tracking.queues if report.tracking else report.queue_names)


def _sends_events(report: WorkerReport | None) -> bool:
    return bool(report and report.tracking and report.tracking.sends_events)
