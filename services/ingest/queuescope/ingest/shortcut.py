"""A cheaper way to what `merge` gives, for the run that nearly every task has.

Such a run is sent, received, started and succeeds, each at most once and on one worker. A test holds the two
ways to the same result.
"""

from typing import Any

import msgpack

from queuescope.ingest.batch import News
from queuescope.shared.protocol.events import RECEIVED, SENT, STARTED, SUCCEEDED
from queuescope.shared.runs.number_keys import number_keys
from queuescope.shared.runs.rows import INFERRED_AT, Row
from queuescope.shared.runs.stamps import START_OF_2000
from queuescope.shared.runs.steps import CLOCKS_DIFFER_SECONDS
from queuescope.shared.runs.tallying import Tallies

_pack = msgpack.Packer().pack
_new_row = tuple.__new__
_WHOLE = bytes((SENT, RECEIVED, STARTED, SUCCEEDED))
# The columns between the queue's time and the history.
_NO_TROUBLE = (None,) * 7


def merge_simple(task_id: str, news: News, stored: Row | None, tallies: Tallies) -> tuple[Any, ...] | None:
    """A `Row`, or only its plain columns. None when the run is not that simple, and then nothing is tallied."""
    new_steps, call, route, result, _, naming = news
    if call:
        _, args, kwargs = call
        _, _, _, name, root_id, parent_id = naming
        texts = (
            name or None, args or None, kwargs or None, None if root_id == task_id else root_id,
            None if parent_id == task_id else parent_id or None,
        )  # fmt: skip
    if stored:
        numbers, named_at, queue = stored.numbers, stored.queue_named_at or 0.0, stored.queue or ""
        kept = (stored.task_name, stored.args, stored.kwargs, stored.root_id, stored.parent_id)
        if not stored.history or stored.marked_at or stored.cancel_requested_at or stored.finished_at:
            return None
        known = msgpack.unpackb(stored.history, use_list=False)
        if type(known) is not tuple or not known or numbers == "?" or not kept[0]:
            return None
        if (call and texts != kept) or route > (named_at, queue):
            return None
        texts, steps = kept, sorted((*known, *new_steps))
    elif call:
        numbers, steps = number_keys(f"{name} {args} {kwargs}"), sorted(new_steps)
        named_at, queue = route or (0.0, "")
    else:
        return None

    sent = received = started = finished = worker = runtime = wait = buffer_wait = None
    for at, kind, retries, host, number in steps:
        if kind == SENT and not (sent or retries or number or host or finished):
            sent = at
        elif kind == RECEIVED and host and not (received or retries or number):
            received, worker = at, host
        elif kind == STARTED and host == worker and not (started or number):
            started = at
        elif kind == SUCCEEDED and host == worker and started and not finished:
            finished, runtime = at, number or None
        else:
            return None
    if finished and queue and named_at != (sent or INFERRED_AT):
        return None
    if started and sent:
        if started < sent - CLOCKS_DIFFER_SECONDS:
            return None
        wait = started - sent if started > sent else 0.0
        buffer_wait = min(wait, started - received)
    first_seen_at = round(steps[0][0] * 1e6) - START_OF_2000
    status = "succeeded" if finished else "started" if started else "queued"
    name, args, kwargs, root_id, parent_id = texts
    label = name or ""

    counted = _WHOLE if len(new_steps) == len(_WHOLE) else bytes([step[1] for step in new_steps])
    new_sent, new_wait = sent, True
    if stored:
        if stored.first_seen_at < first_seen_at or (stored.sent_at is None) != (sent is None):
            return None
        if stored.started_at and not stored.received_at:
            return None
        new_sent = None
        if stored.started_at:
            new_wait = False
            tallies.append(
                (
                    -1,
                    queue,
                    label,
                    "started",
                    None,
                    started,
                    None,
                    wait,
                    buffer_wait,
                    None,
                    b"",
                    "",
                    False,
                    False,
                )
            )
    tallies.append(
        (
            1,
            queue,
            label,
            status,
            new_sent,
            started,
            finished,
            wait,
            buffer_wait,
            runtime,
            counted,
            "",
            new_wait,
            True,
        )
    )

    sent_at = sent and round(sent * 1e6) - START_OF_2000
    received_at = received and round(received * 1e6) - START_OF_2000
    started_at = started and round(started * 1e6) - START_OF_2000
    if finished:
        return (
            first_seen_at, None if sent and sent < received else sent_at, received_at, started_at,
            round(finished * 1e6) - START_OF_2000, runtime, task_id, status, name, queue or None, worker, args, kwargs,
            result[1] or None, numbers, root_id, parent_id,
        )  # fmt: skip
    if sent_at and received_at and started_at:
        wait = max(started_at - sent_at, 0) / 1e6
        buffer_wait = min(wait, (started_at - received_at) / 1e6)
    columns = (
        first_seen_at, sent_at, received_at, started_at, None, None, task_id, status, name, queue or None, worker,
        args, kwargs, None, numbers, root_id, parent_id, None, None, round(steps[-1][0] * 1e6) - START_OF_2000, 0,
        wait, buffer_wait, named_at or None, *_NO_TROUBLE, _pack(steps),
    )  # fmt: skip
    return _new_row(Row, columns)
