"""A run as `stored_runs` holds it."""

from collections.abc import Sequence
from typing import NamedTuple

from queuescope.shared.protocol.events import FAILED, RETRIED
from queuescope.shared.runs.attempts import Attempt
from queuescope.shared.runs.causes import keys_of
from queuescope.shared.runs.errors import exception_type, unwrapped
from queuescope.shared.runs.number_keys import number_keys
from queuescope.shared.runs.progress import Progress, shown_error, trimmed
from queuescope.shared.runs.stamps import Stamp, seconds_of, stamp, to_microsecond
from queuescope.shared.runs.steps import AT, KIND, History, plain_steps

# When the queue was only inferred. Any event or move that names it is later.
INFERRED_AT = 1.0


class Row(NamedTuple):
    first_seen_at: Stamp
    sent_at: Stamp | None
    received_at: Stamp | None
    started_at: Stamp | None
    finished_at: Stamp | None
    runtime_seconds: float | None
    task_id: str
    status: str
    task_name: str | None
    queue: str | None
    worker: str | None
    args: str | None
    kwargs: str | None
    result: str | None
    numbers: str | None
    root_id: str | None
    parent_id: str | None
    eta: Stamp | None = None
    cancel_requested_at: Stamp | None = None
    last_event_at: Stamp | None = None
    retries: int | None = None
    wait_seconds: float | None = None
    buffer_wait_seconds: float | None = None
    queue_named_at: float | None = None
    marked_at: Stamp | None = None
    reason: str | None = None
    exception_type: str | None = None
    exception: str | None = None
    traceback: str | None = None
    earlier_exceptions: str | None = None
    causes: list[int] | None = None
    history: bytes | None = None


# Most runs need only these columns, and are written as plain tuples of them.
PLAIN_COLUMNS = Row._fields[: Row._fields.index("eta")]


class Texts(NamedTuple):
    """What is not in a run's steps. Unknown text is ''."""

    name: str
    root_id: str
    parent_id: str
    args: str
    kwargs: str
    queue_named_at: float
    queue: str
    result: str


def _plain_sent_at(row: Row) -> Stamp | None:
    return row.first_seen_at if row.received_at and row.first_seen_at < row.received_at else row.sent_at


def history_of(row: Row) -> History:
    if row.history is None:
        assert row.received_at is not None and row.started_at is not None and row.finished_at is not None
        sent, eta = (None if each is None else seconds_of(each) for each in (_plain_sent_at(row), row.eta))
        times = map(seconds_of, (row.received_at, row.started_at, row.finished_at))
        return History(
            plain_steps(sent, next(times), next(times), next(times), eta, row.worker, row.runtime_seconds)
        )
    return stored_history(row.history, row.exception, row.traceback, is_unconverted=row.numbers == "?")


def stored_history(
    packed: bytes, exception: str | None, traceback: str | None, *, is_unconverted: bool
) -> History:
    history = History.unpack(packed, exception, traceback)
    if not is_unconverted:
        return history
    # Schema 5 kept times finer than a column does, and only the latest error.
    steps = [
        (to_microsecond(at), kind, retries, worker, to_microsecond(number) if kind < RETRIED else number)
        for at, kind, retries, worker, number in history.steps
    ]
    erred = [step[AT] for step in steps if step[KIND] in (RETRIED, FAILED)]
    return History(steps, [unwrapped((erred[-1], exception, traceback or ""))] if erred and exception else ())


def texts_of(row: Row) -> Texts:
    named_at = row.queue_named_at
    if row.history is None and row.queue and named_at is None:
        named_at = INFERRED_AT if (sent_at := _plain_sent_at(row)) is None else seconds_of(sent_at)
    root_id = row.task_id if row.root_id is None and row.numbers != "?" else row.root_id
    return Texts(
        row.task_name or "", root_id or "", row.parent_id or "", row.args or "", row.kwargs or "",
        named_at or 0.0, row.queue or "", row.result or "",
    )  # fmt: skip


def make_row(
    task_id: str,
    history: History,
    attempts: Sequence[Attempt],
    run: Progress,
    texts: Texts,
    stored: Row | None,
) -> Row:
    """`attempts` and `run` follow from `history`. `stored` brings what Queuescope itself has noted."""
    name, root_id, parent_id, args, kwargs, queue_named_at, queue, result = texts
    status, worker, retries, eta, sent, received, started, finished, runtime, wait, buffer_wait, reason = run
    first_seen_at, last_event_at = stamp(history.steps[0][AT]), stamp(history.steps[-1][AT])
    finished_at = stamp(finished) if finished else None
    marked_at = cancel_requested_at = None
    if stored:
        first_seen_at, cancel_requested_at = (
            min(first_seen_at, stored.first_seen_at),
            stored.cancel_requested_at,
        )
        if stored.marked_at and last_event_at <= stored.marked_at and not _ended_since(run, stored):
            status, reason, marked_at, finished_at = (
                stored.status,
                stored.reason,
                stored.marked_at,
                stored.finished_at,
            )
            if status == "queued":
                worker = started = wait = buffer_wait = runtime = None

    history = trimmed(history, attempts)
    shown = exception = traceback = earlier = causes = None
    if history.errors:
        if shown := shown_error(attempts, history.errors, status):
            _, exception, traceback = shown
        earlier = "\n".join({text: 0 for _, text, _ in history.errors if text != exception})
        # Retrying the failures of one cause must not take along runs that went on to fail for another.
        causes = keys_of(name, [shown] if shown and status == "failed" else history.errors)
    searched = f"{name} {args} {kwargs} {exception or ''} {earlier or ''}"
    plain = (
        first_seen_at, stamp(sent) if sent else None, stamp(received) if received else None,
        stamp(started) if started else None, finished_at, runtime, task_id, status, name or None, queue or None,
        worker, args or None, kwargs or None, result or None, number_keys(searched),
        None if root_id == task_id else root_id, None if parent_id == task_id else parent_id or None,
        stamp(eta) if eta else None, cancel_requested_at,
    )  # fmt: skip
    if (
        status == "succeeded"
        and received
        and started
        and finished
        and (wait is not None or not sent)
        and (not queue or queue_named_at == (sent or INFERRED_AT))
        and (first_seen_at, last_event_at) == (stamp(history.steps[0][AT]), finished_at)
        and list(history.steps) == plain_steps(sent, received, started, finished, eta, worker, runtime)
    ):
        row = Row(*plain)
        return row._replace(sent_at=None) if sent and sent < received else row
    return Row(
        *plain, last_event_at, retries, wait, buffer_wait, queue_named_at or None, marked_at, reason,
        (exception and exception_type(exception)) or None, exception or None, traceback or None, earlier or None,
        causes, history.pack(shown),
    )  # fmt: skip


def _ended_since(run: Progress, marked: Row) -> bool:
    """An ending overrules a mark, unless the run had ended like that before it was marked."""
    if not run.finished_at:
        return False
    return all(step[AT] != run.finished_at for step in history_of(marked).steps)
