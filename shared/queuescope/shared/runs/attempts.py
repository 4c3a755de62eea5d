"""Tells a run's attempts apart, from its steps alone.

One worker's steps share a clock, so they are joined first. Only then are workers and senders compared.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from queuescope.shared.protocol.events import RECEIVED, REQUEUED, RETRIED, REVOKED, SENT, STARTED
from queuescope.shared.runs.steps import AT, GIVEN_BACK, KIND, NUMBER, Step

# Workers that receive a task this close together got copies of one broadcast.
_BROADCAST_SECONDS = 2
# A sender stamps its event after it has sent the message, which may have run by then.
_STAMPING_SECONDS = 2


@dataclass(slots=True, eq=False)
class Attempt:
    """One delivery of the task to a worker, or a message that still waits for one."""

    retries: int
    worker: str = ""
    requested_by: str = ""
    eta: float | None = None
    sent_at: float | None = None
    received_at: float | None = None
    started_at: float | None = None
    # The latest of the steps that ended it. Celery reports some endings twice.
    end: Step | None = None
    steps: list[Step] = field(default_factory=list)

    @property
    def is_final(self) -> bool:
        return self.end is not None and self.end[KIND] >= REVOKED

    @property
    def is_given_back(self) -> bool:
        return self.end is not None and (self.end[KIND], self.end[NUMBER]) == (REQUEUED, GIVEN_BACK)

    def is_copy_of(self, other: "Attempt") -> bool:
        if not (self.received_at and other.received_at) or self.worker == other.worker:
            return False
        earlier, later = sorted((self, other), key=lambda attempt: attempt.received_at or 0)
        return (
            self.retries == other.retries
            and abs(self.received_at - other.received_at) < _BROADCAST_SECONDS
            and not (earlier.end and earlier.end[KIND] == REQUEUED)
            and later.sent_at in (None, earlier.sent_at)
        )

    def take_sending(self, step: Step) -> None:
        at, _, _, requested_by, eta = step
        self.sent_at, self.eta = self.sent_at or at, self.eta or max(eta, 0) or None
        self.requested_by = self.requested_by or requested_by
        self.steps.append(step)


def attempts_of(steps: Sequence[Step]) -> list[Attempt]:
    """Oldest first. `steps` are in order of time, and each ends up in exactly one attempt."""
    attempts: list[Attempt] = []
    begun_by: list[Step] = []
    # What follows a request to send it again has nothing to do with what came before.
    for request in [step for step in steps if step[NUMBER] < 0 and step[KIND] == SENT]:
        before = [step for step in steps if step[AT] <= -request[NUMBER]]
        attempts += _attempts_of_one_message([*begun_by, *before])
        begun_by = [request]
        steps = [step for step in steps[len(before) :] if step is not request]
    return attempts + _attempts_of_one_message([*begun_by, *steps] if begun_by else steps)


def _attempts_of_one_message(steps: Sequence[Step]) -> list[Attempt]:
    """With those of the retries and replacements that it led to."""
    attempts = _without_unused(_deliveries(steps))
    sendings = [step for step in steps if step[KIND] == SENT]
    for index, step in enumerate(sendings, 1):
        _place_sending(attempts, step, sum(later[2] == step[2] for later in sendings[index:]))
    if len(attempts) > 1:
        _order(attempts)
        for earlier, later in pairwise(attempts):
            if not later.sent_at and later.is_copy_of(earlier):
                later.sent_at = earlier.sent_at
    return attempts


def _deliveries(steps: Sequence[Step]) -> list[Attempt]:
    deliveries: list[Attempt] = []
    by_worker: dict[str, list[Attempt]] = defaultdict(list)
    announced_retries = 0
    last_sent_at = 0.0
    for step in steps:
        at, kind, retries, worker, eta = step
        if kind <= RECEIVED:
            announced_retries = retries
        if kind == SENT:
            last_sent_at = at
            continue
        own = by_worker[worker]
        attempt = None if kind == RECEIVED else _continued(own, kind, announced_retries, last_sent_at)
        if attempt is None:
            attempt = Attempt(announced_retries, worker)
            own.append(attempt)
            deliveries.append(attempt)
        attempt.steps.append(step)
        if kind == RECEIVED:
            attempt.received_at, attempt.eta = at, eta or None
        elif kind == STARTED:
            attempt.started_at = at
        else:
            attempt.end = step
            if kind == RETRIED:
                if not attempt.received_at and not attempt.started_at and last_sent_at:
                    attempt.retries = max(announced_retries - 1, 0)
                announced_retries = max(announced_retries, attempt.retries + 1)
    return deliveries


def _continued(own: list[Attempt], kind: int, announced_retries: int, last_sent_at: float) -> Attempt | None:
    """The attempt of one worker that its next step belongs to, or None if that begins a new one."""
    unended = [attempt for attempt in reversed(own) if not attempt.end]
    if kind == STARTED:
        return next((attempt for attempt in unended if not attempt.started_at), None)
    running = [attempt for attempt in unended if attempt.started_at]
    if kind == RETRIED:
        # The next attempt is sent, and may even start, before the event that ends this one.
        running = [attempt for attempt in running if attempt.retries < announced_retries] or running
    elif unended and unended[0] is own[-1]:
        return (
            own[-1] if kind == REVOKED or not running or own[-1].retries > running[0].retries else running[0]
        )
    elif own and own[-1].end and own[-1].is_final and own[-1].end[AT] > last_sent_at:
        # An earlier attempt that never ended was killed, unless the two ran side by side.
        side_by_side = running and own[-1].end[KIND] == kind != REVOKED and own[-1].end[4]
        return running[0] if side_by_side else own[-1]
    return next(iter(running or unended), None)


def _without_unused(deliveries: list[Attempt]) -> list[Attempt]:
    """A delivery that never started, and was followed by another of the same message, was no attempt."""
    kept: list[Attempt] = []
    for attempt in deliveries:
        last = kept[-1] if kept else None
        is_unused = last and not last.started_at and (not last.end or last.is_given_back)
        if last and is_unused and last.retries == attempt.retries:
            attempt.steps[:0] = kept.pop().steps
        kept.append(attempt)
    return kept


def _place_sending(attempts: list[Attempt], step: Step, more_to_come: int) -> None:
    at, _, retries, requested_by, number = step
    alike = [attempt for attempt in attempts if attempt.retries == retries]
    sent = [index for index, attempt in enumerate(alike) if attempt.sent_at]
    previous = alike[sent[-1]] if sent else None
    if previous and (not previous.worker or (previous.requested_by and not previous.end)):
        previous.take_sending(step)  # it is the same message, or one more that waits beside it
        return
    free = alike[sent[-1] + 1 :] if sent else alike
    free = free[: max(len(free) - more_to_come, 1)]
    sent_by = at if requested_by else at - _STAMPING_SECONDS
    if number < 0:
        chosen = next(iter(free), None)
    elif previous or requested_by:
        later = [each for each in free if each.steps[0][AT] >= sent_by]
        chosen = min(later, key=lambda each: abs(each.steps[0][AT] - at), default=None)
    else:
        chosen = next((each for each in free if not each.end or each.end[AT] >= sent_by), None)
    # By the sender's clock it was sent after it had arrived, so that clock is ahead.
    if not chosen and free and not requested_by and (not previous or previous.is_final):
        chosen = None if previous and free[0].is_copy_of(previous) else free[0]
    if not chosen:
        chosen = Attempt(retries)
        attempts.append(chosen)
    chosen.take_sending(step)


def _order(attempts: list[Attempt]) -> None:
    """By time, except that a retry follows what it retries, even if its worker's clock is behind."""
    began: dict[Attempt, float] = {}
    first_retried: dict[int, Attempt] = {}
    for attempt in sorted(attempts, key=lambda attempt: attempt.retries):
        at = attempt.steps[0][AT]
        if (before := first_retried.get(attempt.retries - 1)) and before.worker not in ("", attempt.worker):
            at = max(at, began[before])
        began[attempt] = at
        if not attempt.is_final:
            first_retried.setdefault(attempt.retries, attempt)
    attempts.sort(key=lambda attempt: (began[attempt], attempt.retries))
