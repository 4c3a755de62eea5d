"""Whether a worker's rate-limited tasks are all known. It lists none of them, and its stats do not count them."""

from datetime import datetime, timedelta

from queuescope.shared.workers.receipts import MARGIN, Coverage
from queuescope.shared.workers.reports import WorkerReport
from queuescope.shared.workers.subjects import Subject, has_free_slot

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def account_for_limited(subject: Subject, coverage: Coverage | None) -> None:
    report, tracking, previous = subject.report, subject.tracking, subject.previous
    last = previous.tracking if previous else None
    if has_free_slot(report):
        tracking.idle_since = (last.idle_since if last and subject.is_steady else None) or tracking.polled_at
    # The first task of each name starts at once, and one that is held back starts within its interval.
    interval = _longest_interval(report)
    has_none = interval is None or (
        tracking.idle_since is not None and tracking.polled_at - tracking.idle_since > interval + MARGIN
    )
    if has_none:
        tracking.limited_known_at = tracking.polled_at
    else:
        tracking.limited_known_at = last.limited_known_at if last else None
    report.lists_limited = has_none or _is_followed(subject, coverage, tracking.limited_known_at)


def _is_followed(subject: Subject, coverage: Coverage | None, known_at: datetime | None) -> bool:
    if not (coverage and subject.tracking.sends_events):
        return False
    return coverage.since <= (known_at or subject.started_at)


def _longest_interval(report: WorkerReport) -> timedelta | None:
    """Between two starts of a rate-limited task that it has run. None if it has run none."""
    limits = report.config.rate_limits if report.config else {}
    intervals = [_interval(limits[name]) for name in report.started_names if name in limits]
    return max(filter(None, intervals), default=None)


def _interval(rate: str) -> timedelta | None:
    count, _, unit = rate.partition("/")
    try:
        return timedelta(seconds=_SECONDS[unit] / float(count))
    except (ArithmeticError, KeyError, ValueError):
        return None
