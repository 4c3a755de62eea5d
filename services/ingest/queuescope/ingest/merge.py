"""The rule that makes a run from its events.

A run keeps the set of its steps, and its columns are a function of that set. That is why the order of
events, their repetition and the replica that writes them make no difference.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack

from queuescope.ingest.batch import News, Step
from queuescope.shared.tallies import (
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
_EXCEPTION_CLASS = re.compile(r"[A-Za-z_][\w.]{0,79}")


class Stored(NamedTuple):
    """The columns that a merge reads, in the order of the `lock_runs` query. Unknown text is ''."""

    task_id: str
    history: bytes
    task_name: str
    args: str
    kwargs: str
    root_id: str
    parent_id: str
    queue: str
    queue_named_at: float
    result: str
    exception: str
    traceback: str
    status: str
    marked_at: float | None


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
        if step[1] >= REVOKED:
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
                    if not started:
                        worker = host
        elif kind >= REVOKED or (last_final and at > last_final[0]):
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


def _stored_news(stored: Stored) -> News:
    steps = msgpack.unpackb(stored.history, use_list=False)
    latest = {step[1]: step[0] for step in steps}
    called_at = max(latest.get(SENT, 0), latest.get(RECEIVED, 0))
    erred_at = max(latest.get(FAILED, 0), latest.get(RETRIED, 0))
    return [
        steps,
        (called_at, stored.task_name, stored.args, stored.kwargs, stored.root_id, stored.parent_id),
        (stored.queue_named_at, stored.queue),
        (latest.get(SUCCEEDED, 0), stored.result),
        (erred_at, stored.exception, stored.traceback),
    ]


_NO_CALL = (0, "", "", "", "", "")
_NO_TEXT = (0, "")
_NO_ERROR = (0, "", "")


def merge(task_id: str, news: News, stored: Stored | None, tallies: list[Any]) -> tuple[Any, ...] | None:
    """Returns the run's columns in the order of the `batch` query, or None when nothing is new.

    Appends the change to `tallies`, as plain tuples in the shape of `Tally`.
    """
    new_steps, call, route, result, error = news
    known: Sequence[Step] = ()
    if stored:
        known, *texts = _stored_news(stored)
        call, route, result, error = map(max, news[1:], texts)
    steps = sorted({*known, *new_steps})
    first_seen_at = steps[0][0]
    del steps[:-MOST_STEPS]
    fresh = [step for step in steps if step not in known] if known else steps
    _, name, args, kwargs, root_id, parent_id = call or _NO_CALL
    queue_named_at, queue = route or _NO_TEXT
    if stored and not fresh and queue == stored.queue:
        return None
    run = follow(steps)
    erred_at, exception, traceback = error or _NO_ERROR
    succeeded_at, result_text = result or _NO_TEXT
    if erred_at < succeeded_at:
        exception = traceback = ""
    if run.status != "succeeded":
        result_text = ""

    exception_class = _exception_class(exception) if exception else ""
    if stored and known:
        before = follow(known)
        # Events that came before the run's name or queue were counted without it.
        relabelled = bool((name and not stored.task_name) or (queue and not stored.queue))
        taken_back = known if relabelled else ()
        old_class = _exception_class(stored.exception)
        tallies.append(
            _tally(-1, stored.queue, stored.task_name, before, taken_back, old_class, relabelled, relabelled)
        )
        new_wait = relabelled or before.wait_seconds is None or before.started_at != run.started_at
        new_runtime = relabelled or before.runtime_seconds is None
        counted = steps if relabelled else fresh
        tallies.append(_tally(1, queue, name, run, counted, exception_class, new_wait, new_runtime))
    else:
        tallies.append(_tally(1, queue, name, run, steps, exception_class, True, True))

    last_event_at = steps[-1][0]
    keeps_mark = bool(
        stored and stored.marked_at and not run.finished_at and last_event_at <= stored.marked_at
    )
    return (
        task_id,
        keeps_mark,
        first_seen_at,
        last_event_at,
        f"{task_id}\n{name}\n{args}\n{kwargs}\n{exception[:200]}".lower(),
        name,
        queue,
        queue_named_at,
        *run,
        root_id,
        parent_id,
        args,
        kwargs,
        result_text,
        exception,
        traceback,
        _pack(steps),
    )


def _tally(
    sign: int,
    queue: str,
    name: str,
    run: Progress,
    counted: Sequence[Step],
    exception_class: str,
    counts_wait: bool,
    counts_runtime: bool,
) -> tuple[Any, ...]:
    status, _, _, _, sent, _, started, finished, runtime, wait, buffer_wait = run
    kinds = bytes([step[1] for step in counted])
    times = (sent, started, finished, wait, buffer_wait, runtime)
    return (sign, queue, name, status, *times, kinds, exception_class, counts_wait, counts_runtime)


def _exception_class(exception: str) -> str:
    found = _EXCEPTION_CLASS.match(exception)
    return found[0] if found else ""
