"""What a check could not look at. Finding nothing there is no sign of health."""

from datetime import datetime, timedelta

from queuescope.sampler.doctor.facts import is_complete
from queuescope.sampler.doctor.wording import some_of
from queuescope.shared.held.counts import count_taken
from queuescope.shared.held.departures import HEARTBEAT_SECONDS
from queuescope.shared.held.observation import Observation
from queuescope.shared.runs.ingest_status import IngestStatus

INGEST_BEHIND = timedelta(seconds=15)
_NEEDS_EVENTS = "Disabled events, mixed runtimes and clocks"


def unheard_workers(seen: Observation, silence_seconds: float) -> list[str]:
    """The workers that seem to be there, and did not answer in full."""
    return [
        *(name for name, report in seen.poll.reports.items() if not is_complete(report)),
        # One that has never answered counts only while it beats.
        *(
            worker.name
            for worker in seen.silent
            if worker.is_online(silence_seconds if worker.report else min(silence_seconds, HEARTBEAT_SECONDS))
        ),
    ]


def why_workers_unchecked(seen: Observation, silence_seconds: float) -> str | None:
    if seen.poll.unasked:
        return seen.poll.unasked
    if unheard := unheard_workers(seen, silence_seconds):
        return f"What {some_of(unheard)} holds: no complete reply."
    # However long a worker has been busy, the broker still shows its connection.
    queues, others = count_taken(seen, silence_seconds)
    reasons = (taken.reason for taken in (*queues.values(), others) if taken.running is None)
    return next((f"What a worker holds: {reason}" for reason in reasons), None)


def why_events_unchecked(seen: Observation, ingest: IngestStatus) -> str | None:
    ongoing = next((gap for gap in ingest.gaps if gap.end is None), None)
    if not ongoing and ingest.stored_until and seen.began_at - ingest.stored_until < INGEST_BEHIND:
        return None
    cause = next((replica.error for replica in ingest.replicas if replica.error), ongoing and ongoing.reason)
    return f"{_NEEDS_EVENTS}: ingest is down or behind. {cause or ''}".rstrip()


def unreporting_workers(seen: Observation) -> list[str]:
    """The workers that answer, if each has run for a while and none has a recent heartbeat."""
    reports = seen.poll.reports
    beats: list[datetime] = [each.heard_at for each in seen.workers if each.name in reports and each.heard_at]
    is_settled = any((report.uptime_seconds or 0) > 2 * HEARTBEAT_SECONDS for report in reports.values())
    return (
        sorted(reports) if is_settled and all(seen.began_at - at > 2 * INGEST_BEHIND for at in beats) else []
    )


def why_no_event_is_read(workers: list[str], ingest: IngestStatus) -> str:
    if ingest.malformed_events:
        cause = f"{ingest.malformed_events:,} could not be read; event_serializer must be json or msgpack"
    else:
        cause = "they may send none, or use another event_exchange than Queuescope"
    return f"{_NEEDS_EVENTS}: no event of {some_of(workers)} has been read; {cause}."
