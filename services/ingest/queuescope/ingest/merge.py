"""The rule that makes a run from its events.

A run keeps the set of its steps, and its columns are a function of that set. That is why the order of
events, their repetition and the replica that writes them make no difference.
"""

import re
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import msgpack

from queuescope.ingest.batch import AT, KIND, STEPS, News, Step
from queuescope.ingest.stamps import Stamp, stamp
from queuescope.shared.protocol.events import (
    EVENT_NAMES,
    FAILED,
    RECEIVED,
    REQUEUED,
    RETRIED,
    REVOKED,
    SENT,
    STARTED,
    SUCCEEDED,
)

# A task that retries for ever keeps its latest steps.
MOST_STEPS = 100

_pack = msgpack.Packer().pack
_kind = itemgetter(KIND)
_EXCEPTION_CLASS = re.compile(r"[A-Za-z_][\w.]{0,79}")

# A value for each of `writes.COLUMNS`, and the change as plain tuples in the shape of `Tally`.
Merged = tuple[tuple[Any, ...], tuple[tuple[Any, ...], ...]]


class Stored(NamedTuple):
    """In the order of the `read_runs` query."""

    task_id: str
    place: tuple[int, int]
    version: int
    history: bytes
    task_name: str | None
    args: str | None
    kwargs: str | None
    root_id: str | None
    parent_id: str | None
    queue: str | None
    queue_named_at: float | None
    result: str | None
    exception: str | None
    traceback: str | None
    status: str
    marked_at: Stamp | None
    marked_finished_at: Stamp | None
    first_seen_at: Stamp


class Progress(NamedTuple):
    """Where a run stands, by its steps alone. The times are those of its current attempt."""

    status: str
    worker: str | None
    retries: int
    eta: float | None
    sent_at: float | None
    received_at: float | None
    started_at: float | None
    finished_at: float | None
    runtime_seconds: float | None
    wait_seconds: float | None
    buffer_wait_seconds: float | None


def follow(steps: Sequence[Step]) -> Progress:
    """`steps` are in order of time. Only sent and received say which attempt they belong to."""
    attempt = retries_owed = 0
    eta = sent = received = started = worker = None
    retried = False
    attempt_held: dict[str, int] = {}
    last_final = None
    for step in reversed(steps):
        if step[KIND] >= REVOKED:
            last_final = step
            break
    for step in steps:
        at, kind, retries, host, number = step
        if kind <= RECEIVED:
            if retries > attempt:
                # The next attempt is announced before the retried event that ends this one.
                retries_owed += retries - attempt
                attempt = retries
                eta = sent = received = started = None
            if kind == RECEIVED:
                attempt_held[host] = retries
            if retries == attempt:
                eta = eta or number or None
                if kind == SENT:
                    sent = sent or at
                else:
                    received = received or at
                    if not last_final:
                        started = None  # received again, so it was restored or redelivered, and waits
                    if not started:
                        worker = host
        elif kind >= REVOKED or (last_final and at > last_final[AT]):
            continue
        elif kind == STARTED:
            # Workers' clocks differ, so an earlier attempt's start can sort after a later attempt's.
            if attempt_held.pop(host, attempt) == attempt:
                started, worker = at, host
        elif kind == RETRIED:
            retried = True
            if retries_owed:
                retries_owed -= 1
            else:
                attempt += 1
                eta = sent = received = started = None
        elif kind == REQUEUED and host == worker:
            started = None
    finished = runtime = wait = buffer_wait = None
    if last_final:
        finished, kind, _, host, number = last_final
        status, runtime = EVENT_NAMES[kind], number or None
        if kind != REVOKED or not worker:
            worker = host
        if kind == FAILED and started:
            runtime = finished - started
    elif started:
        status = "started"
    else:
        status = "retried" if retried and not received else "queued"
    if started and sent:
        due = max(sent, eta) if eta else sent
        wait = started - due if started > due else 0.0
        if received:
            buffer_wait = min(wait, started - received) if started > received else 0.0
    return Progress(
        status, worker or None, attempt, eta, sent, received, started, finished, runtime, wait, buffer_wait
    )


def _with_stored(news: News, stored: Stored, known: Sequence[Step]) -> News:
    """The latest of each text. A stored text's time is that of the step which brought it."""
    _, call, route, result, error = news
    latest = [0.0] * len(EVENT_NAMES)
    for step in known:
        latest[step[KIND]] = step[AT]
    called_at = max(latest[SENT], latest[RECEIVED])
    if not call or call[AT] <= called_at:
        texts = (stored.task_name, stored.args, stored.kwargs, stored.root_id, stored.parent_id)
        call = max(call, (called_at, *[text or "" for text in texts]))
    route = max(route, (stored.queue_named_at or 0, stored.queue or ""))
    if latest[SUCCEEDED]:
        result = max(result, (latest[SUCCEEDED], stored.result or ""))
    if erred_at := max(latest[FAILED], latest[RETRIED]):
        error = max(error, (erred_at, stored.exception or "", stored.traceback or ""))
    return [news[STEPS], call, route, result, error]


_NO_CALL = (0, "", "", "", "", "")
_NO_TEXT = (0, "")
_NO_ERROR = (0, "", "")


def merge(task_id: str, news: News, stored: Stored | None) -> Merged | None:
    """None when nothing is new."""
    known: Sequence[Step] = ()
    if stored:
        known = msgpack.unpackb(stored.history, use_list=False)
        news = _with_stored(news, stored, known)
    new_steps, call, route, result, error = news
    steps = sorted({*known, *new_steps})
    first_seen_at, last_event_at = stamp(steps[0][AT]), stamp(steps[-1][AT])
    if len(steps) > MOST_STEPS:
        del steps[:-MOST_STEPS]
    fresh = [step for step in steps if step not in known] if known else steps
    _, name, args, kwargs, root_id, parent_id = call or _NO_CALL
    queue_named_at, queue = route or _NO_TEXT
    if stored and not fresh and queue == (stored.queue or ""):
        return None
    run = follow(steps)
    status, worker, retries, eta, sent, received, started, finished, runtime, wait, buffer_wait = run
    erred_at, exception, traceback = error or _NO_ERROR
    succeeded_at, result_text = result or _NO_TEXT
    if erred_at < succeeded_at:
        exception = traceback = ""

    exception_class = _exception_class(exception) if exception else ""
    tallies: tuple[tuple[Any, ...], ...]
    if stored and known:
        tallies = _change(stored, known, queue, name, run, fresh, exception_class)
    else:
        tallies = (_tally(1, queue, name, run, steps, exception_class, True, True),)

    marked_at, finished_at = None, stamp(finished) if finished else None
    if stored:
        first_seen_at = min(first_seen_at, stored.first_seen_at)
        if stored.marked_at and not finished and last_event_at <= stored.marked_at:
            status, marked_at, finished_at = stored.status, stored.marked_at, stored.marked_finished_at
    row = (
        task_id,
        first_seen_at,
        last_event_at,
        f"{task_id}\n{name}\n{args}\n{kwargs}\n{exception[:200]}".lower(),
        name or None,
        queue or None,
        queue_named_at,
        status,
        marked_at,
        worker,
        retries,
        eta and stamp(eta),
        sent and stamp(sent),
        received and stamp(received),
        started and stamp(started),
        finished_at,
        runtime,
        wait,
        buffer_wait,
        root_id or None,
        parent_id or None,
        args or None,
        kwargs or None,
        (status == "succeeded" and result_text) or None,
        exception or None,
        traceback or None,
        _pack(steps),
    )
    return row, tallies


def _change(
    stored: Stored,
    known: Sequence[Step],
    queue: str,
    name: str,
    run: Progress,
    fresh: Sequence[Step],
    exception_class: str,
) -> tuple[tuple[Any, ...], ...]:
    before = follow(known)
    old_queue, old_name = stored.queue or "", stored.task_name or ""
    # Events that came before the run's name or queue were counted without it.
    relabelled = bool((name and not old_name) or (queue and not old_queue))
    taken_back = known if relabelled else ()
    old_class = _exception_class(stored.exception) if stored.exception else ""
    new_wait = relabelled or before.wait_seconds is None or before.started_at != run.started_at
    new_runtime = relabelled or before.runtime_seconds is None
    counted = (*taken_back, *fresh)
    only_sent = not (before.started_at or before.finished_at)
    if only_sent and (old_queue, old_name, before.sent_at) == (queue, name, run.sent_at):
        # The sending stays counted, so there is nothing to retract.
        return (
            _tally(1, queue, name, run, counted, exception_class, new_wait, new_runtime, counts_sent=False),
        )
    added = _tally(1, queue, name, run, counted, exception_class, new_wait, new_runtime)
    return _tally(-1, old_queue, old_name, before, taken_back, old_class, relabelled, relabelled), added


def _tally(
    sign: int,
    queue: str,
    name: str,
    run: Progress,
    counted: Sequence[Step],
    exception_class: str,
    counts_wait: bool,
    counts_runtime: bool,
    counts_sent: bool = True,
) -> tuple[Any, ...]:
    status, _, _, _, sent, _, started, finished, runtime, wait, buffer_wait = run
    kinds = bytes(map(_kind, counted))
    return (
        sign, queue, name, status, sent if counts_sent else None, started, finished, wait, buffer_wait, runtime,
        kinds, exception_class, counts_wait, counts_runtime,
    )  # fmt: skip


def _exception_class(exception: str) -> str:
    found = _EXCEPTION_CLASS.match(exception)
    return found[0] if found else ""
