"""Where a run stands, by its attempts."""

from collections.abc import Sequence
from typing import NamedTuple

from queuescope.shared.protocol.events import (
    EVENT_NAMES,
    FAILED,
    REQUEUED,
    RETRIED,
    REVOKED,
    STARTED,
    SUCCEEDED,
)
from queuescope.shared.runs.attempts import Attempt
from queuescope.shared.runs.steps import AT, CLOCKS_DIFFER_SECONDS, KIND, REVOKE_REASONS, Error, History, Step

UNFINISHED = ("queued", "started", "retried")
# A task that retries for ever keeps its first attempt, and this many of the latest.
LATEST_ATTEMPTS = 20
# Deliveries that never start make no attempts, and so need a limit of their own.
_STEPS_PER_ATTEMPT = 12


class Progress(NamedTuple):
    """The times are those of the current attempt."""

    status: str
    worker: str | None = None
    retries: int = 0
    eta: float | None = None
    sent_at: float | None = None
    received_at: float | None = None
    started_at: float | None = None
    finished_at: float | None = None
    runtime_seconds: float | None = None
    wait_seconds: float | None = None
    buffer_wait_seconds: float | None = None
    reason: str | None = None


def current_attempt(attempts: Sequence[Attempt]) -> Attempt:
    """The last one, unless the same message was delivered more than once."""
    last = attempts[-1]
    if len(attempts) == 1 or not last.worker:
        return last
    deliveries = _of_same_message(attempts, last)
    current = max(deliveries, key=lambda each: max(step for step in each.steps if step[KIND]))
    failed = (each for each in deliveries if each.end and each.end[KIND] == FAILED)
    return next((each for each in failed if current.is_final and each.is_copy_of(current)), current)


def _of_same_message(attempts: Sequence[Attempt], attempt: Attempt) -> list[Attempt]:
    """The attempt, and then those before it, back to the one that its message was sent for."""
    found = [attempt]
    for earlier in reversed(attempts[: attempts.index(attempt)]):
        if earlier.retries != attempt.retries or found[-1].sent_at not in (None, earlier.sent_at):
            break
        found.append(earlier)
    return [each for each in found if each.worker or each is attempt]


def waits(attempt: Attempt) -> tuple[float | None, float | None]:
    """From being due to starting, and the part of that in the worker's buffer."""
    started, sent, received = attempt.started_at, attempt.sent_at, attempt.received_at
    if not (started and sent):
        return None, None
    if started < sent - CLOCKS_DIFFER_SECONDS or any(
        step[KIND] == STARTED and step[4] for step in attempt.steps
    ):
        return None, None
    wait = max(round(started - max(sent, attempt.eta or 0), 6), 0.0)
    return wait, min(wait, max(round(started - received, 6), 0.0)) if received else None


def follow(attempts: Sequence[Attempt]) -> Progress:
    attempt = current_attempt(attempts)
    end, started, retries = attempt.end, attempt.started_at, attempt.retries
    if end and end[KIND] == RETRIED:
        return Progress("retried", attempt.worker, retries + 1)
    worker = attempt.worker or next((each.worker for each in reversed(attempts) if each.worker), None)
    # A message that is delivered again was sent only once, and its wait ended at its first start.
    first = attempt
    if not attempt.sent_at and len(attempts) > 1:
        first = _of_same_message(attempts, attempt)[-1]
        first = attempt if first.is_final else first
    times = (attempt.eta, first.sent_at, attempt.received_at)
    if attempt.is_given_back:
        return Progress("retried" if retries else "queued", None, retries, attempt.eta, first.sent_at)
    if end and end[KIND] == REQUEUED:
        return Progress("queued", worker, retries, *times)
    if not end and not started:
        return Progress("retried" if retries else "queued", worker, retries, *times)
    if not end:
        return Progress("started", worker, retries, *times, started, None, None, *waits(first))
    finished, kind, _, _, number = end
    runtime = round(finished - started, 6) if kind == FAILED and started else None
    if kind == SUCCEEDED:
        runtime = number or None
    reason = REVOKE_REASONS[int(number)] if kind == REVOKED else None
    wait, buffer_wait = waits(first) if started else (None, None)
    return Progress(
        EVENT_NAMES[kind], worker, retries, *times, started, finished, runtime, wait, buffer_wait, reason
    )


def error_of(attempt: Attempt, errors: Sequence[Error]) -> Error | None:
    times = {step[AT] for step in attempt.steps if step[KIND] in (RETRIED, FAILED)}
    return next((error for error in reversed(errors) if error[AT] in times), None)


def shown_error(attempts: Sequence[Attempt], errors: Sequence[Error], status: str) -> Error | None:
    """A run that has not succeeded shows its current attempt's error, or else the latest."""
    if not errors or status == "succeeded":
        return None
    return error_of(current_attempt(attempts), errors) or errors[-1]


def numbers_of(attempts: Sequence[Attempt], history: History) -> list[int]:
    forgotten = history.forgotten[0]
    return [1, *range(2 + forgotten, 1 + forgotten + len(attempts))][: len(attempts)]


def trimmed(history: History, attempts: Sequence[Attempt]) -> History:
    if len(history.steps) <= _STEPS_PER_ATTEMPT:
        return history
    count, since, until = history.forgotten
    if dropped := attempts[1:-LATEST_ATTEMPTS]:
        times = [step[AT] for attempt in dropped for step in attempt.steps]
        count, since, until = count + len(dropped), min(since or times[0], *times), max(until, *times)
    steps: set[Step] = set()
    for attempt in (attempts[0], *attempts[1:][-LATEST_ATTEMPTS:]):
        own = sorted(attempt.steps)
        steps.update(own[:2], own[-_STEPS_PER_ATTEMPT:])
    kept_times = {step[AT] for step in steps}
    errors = [error for error in history.errors if error[AT] in kept_times]
    return History(sorted(steps), errors, (count, since, until))
