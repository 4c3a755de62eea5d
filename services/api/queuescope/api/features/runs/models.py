"""A run as the API gives it."""

from datetime import datetime

from asyncpg import Record
from pydantic import BaseModel, Field

from queuescope.api.web.inputs import Choice
from queuescope.shared.protocol.events import EVENT_NAMES
from queuescope.shared.protocol.messages import moment
from queuescope.shared.runs import attempts
from queuescope.shared.runs.errors import exception_type
from queuescope.shared.runs.histories import history_in
from queuescope.shared.runs.progress import current_attempt, error_of, numbers_of
from queuescope.shared.runs.steps import AT, KIND, History


class Status(Choice):
    QUEUED = "queued"
    STARTED = "started"
    RETRIED = "retried"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REVOKED = "revoked"
    REJECTED = "rejected"
    IGNORED = "ignored"
    LOST = "lost"
    UNKNOWN = "unknown"


UNFINISHED = (Status.QUEUED, Status.STARTED, Status.RETRIED)
# What ended unseen may have been put back, or be with a consumer that reports nothing.
CANCELLABLE = (*UNFINISHED, Status.UNKNOWN)


class Attempt(BaseModel):
    number: int
    worker: str | None
    requested_by: str | None = Field(description="Who asked Queuescope to send it.")
    sent_at: datetime | None = Field(
        description="Null also when the broker delivered the same message again."
    )
    eta: datetime | None
    received_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    outcome: str | None = Field(
        description="succeeded, failed, retried, requeued, revoked, rejected, ignored, lost or unknown. "
        "Null until it ends."
    )
    exception: str | None
    traceback: str | None


class ReportedProgress(BaseModel):
    state: str
    meta: str | None
    current: float | None
    total: float | None
    reported_at: datetime


class Run(BaseModel):
    task_id: str
    task_name: str | None
    status: Status
    reason: str | None = Field(description="Why it was revoked, lost or unknown.")
    queue: str | None
    worker: str | None
    args: str | None
    kwargs: str | None
    args_shortened: bool = Field(description="Whether `args` or `kwargs` show only a part of the arguments.")
    result: str | None
    exception_type: str | None
    exception: str | None
    traceback: str | None
    retries: int
    eta: datetime | None
    first_seen_at: datetime
    sent_at: datetime | None
    received_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    runtime_seconds: float | None
    wait_seconds: float | None
    broker_wait_seconds: float | None
    buffer_wait_seconds: float | None
    root_id: str | None
    parent_id: str | None
    cancel_requested_at: datetime | None
    progress: ReportedProgress | None = Field(
        description="The current attempt's latest `update_state`, until it succeeds. Needs the worker plugin."
    )
    attempts: list[Attempt] = Field(description="Oldest first: the first, and the latest twenty.")


def run_in(row: Record, *, shows_waiting_args: bool) -> Run:
    """`row` has the columns of the `by_id` query."""
    run = Run(**row, attempts=_attempts(history_in(row), row["status"] if row["marked_at"] else None))
    if row["is_unconverted"] and run.exception:
        run.exception_type = exception_type(run.exception) or None
    if not shows_waiting_args and run.started_at is None:
        run.args = run.kwargs = None
    return run


def _attempts(history: History, marked_as: str | None) -> list[Attempt]:
    found = attempts.attempts_of(history.steps)
    described = []
    for number, attempt in zip(numbers_of(found, history), found, strict=True):
        _, exception, traceback = error_of(attempt, history.errors) or (0, "", "")
        described.append(
            Attempt(
                number=number,
                worker=attempt.worker or None,
                requested_by=attempt.requested_by or None,
                sent_at=moment(attempt.sent_at),
                eta=moment(attempt.eta),
                received_at=moment(attempt.received_at),
                started_at=moment(attempt.started_at),
                finished_at=moment(attempt.end[AT]) if attempt.end else None,
                outcome=_outcome(attempt, found, marked_as),
                exception=exception or None,
                traceback=traceback or None,
            )
        )
    return described


def _outcome(attempt: attempts.Attempt, found: list[attempts.Attempt], marked_as: str | None) -> str | None:
    if attempt.end:
        return EVENT_NAMES[attempt.end[KIND]]
    current = current_attempt(found)
    later = found[found.index(attempt) + 1 :]
    if attempt is current or not later or attempt.is_copy_of(current):
        if marked_as == Status.QUEUED:
            return Status.UNKNOWN if attempt.started_at else None
        return marked_as
    return Status.RETRIED if later[0].retries > attempt.retries else Status.UNKNOWN
