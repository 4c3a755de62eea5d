"""Gives a run the attempt that somebody has asked for, just before its message is sent."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.protocol.events import RECEIVED, SENT
from queuescope.shared.runs.attempts import attempts_of
from queuescope.shared.runs.failure_groups import count_failures, failures_in
from queuescope.shared.runs.progress import follow
from queuescope.shared.runs.rows import Row, Texts, history_of, make_row, texts_of
from queuescope.shared.runs.stamps import seconds_of, to_microsecond, use_stamps
from queuescope.shared.runs.steps import AT, History
from queuescope.shared.runs.store import RunStore
from queuescope.shared.runs.tallying import Standing, Tallies, add_tallies, tally_change

RETRYABLE = ("failed", "lost", "rejected")
_BEFORE_ANY_STEP = 1.0


class Resending(NamedTuple):
    queue: str
    # The time of the run's latest step when it was examined.
    seen_until: float


async def note_resendings(
    connection: Connection, store: RunStore, runs: Mapping[str, Resending], username: str
) -> set[str]:
    """In a transaction, on a connection that uses stamps. Returns the runs that took it."""
    await store.begin(connection)
    tallies: Tallies = []
    changed = [
        (
            (table, row),
            _sent(task_id, row, texts_of(row)._replace(queue=runs[task_id].queue), username, tallies),
        )
        for task_id, (table, row) in (await store.find(connection, list(runs))).items()
        if _still_awaits_retry(row, runs[task_id].seen_until)
    ]
    await store.write(connection, [], changed)
    await add_tallies(connection, tallies)
    await count_failures(connection, failures_in(row for (_, before), row in changed if not before.causes))
    return {row.task_id for _, row in changed}


def _still_awaits_retry(row: Row, seen_until: float) -> bool:
    """Late events of the attempt that ended may still come. Only a new attempt, or another outcome, counts."""
    if row.status not in RETRYABLE or row.cancel_requested_at:
        return False
    return not any(
        at > seen_until and (kind == RECEIVED or (kind == SENT and requested_by))
        for at, kind, _, requested_by, _ in history_of(row).steps
    )


async def note_sending(database: Database, task_id: str, texts: Texts, username: str) -> bool:
    """Records a new run. False if there is one with this id already."""
    store = RunStore()
    tallies: Tallies = []
    async with database.second_pool(1, use_stamps) as stamped, stamped.transaction() as connection:
        await store.begin(connection)
        if await store.find(connection, [task_id]):
            return False
        await store.write(connection, [_sent(task_id, None, texts, username, tallies)], [])
        await add_tallies(connection, tallies)
    return True


def _sent(task_id: str, row: Row | None, texts: Texts, username: str, tallies: Tallies) -> Row:
    known, before = history_of(row) if row else History(), None
    if row and known.steps:
        old_attempts = attempts_of(known.steps)
        before = Standing(row.queue or "", texts.name, known, old_attempts, follow(old_attempts))
    latest = known.steps[-1][AT] if known.steps else _BEFORE_ANY_STEP
    marked = seconds_of(row.marked_at) if row and row.marked_at else 0
    # After all that is known, even if the worker's clock is ahead.
    at = to_microsecond(max(time.time(), latest + 0.001, marked + 0.001))
    history = known._replace(steps=[*known.steps, (at, SENT, 0, username, -latest)])
    # A requested sending changes no earlier attempt, nor the errors that are counted under a known queue.
    attempts = [*(before.attempts if before else ()), *attempts_of(history.steps[-1:])]
    tallied = history._replace(errors=()) if before and before.queue else history
    run = follow(attempts)
    tally_change(before, Standing(texts.queue, texts.name, tallied, attempts, run), tallies)
    return make_row(task_id, history, attempts, run, texts._replace(queue_named_at=at), row)
