"""Gives a run the attempt that somebody has asked for, just before its message is sent again."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from queuescope.shared.base.database import Connection
from queuescope.shared.protocol.events import SENT
from queuescope.shared.runs.attempts import attempts_of
from queuescope.shared.runs.progress import follow
from queuescope.shared.runs.rows import Row, history_of, make_row, texts_of
from queuescope.shared.runs.stamps import seconds_of, to_microsecond
from queuescope.shared.runs.steps import AT
from queuescope.shared.runs.store import RunStore
from queuescope.shared.runs.tallying import Standing, Tallies, add_tallies, tally_change


class Resending(NamedTuple):
    queue: str
    # The run as it was read. One that has changed since is left alone.
    status: str
    history: bytes | None


async def note_resendings(
    connection: Connection, store: RunStore, runs: Mapping[str, Resending], username: str
) -> set[str]:
    """In a transaction, on a connection that uses stamps. Returns the runs that took it."""
    await store.begin(connection)
    tallies: Tallies = []
    changed = [
        ((table, row), _resent(row, runs[task_id].queue, username, tallies))
        for task_id, (table, row) in (await store.find(connection, list(runs))).items()
        if (row.status, row.history) == runs[task_id][1:]
    ]
    await store.write(connection, [], changed)
    await add_tallies(connection, tallies)
    return {row.task_id for _, row in changed}


def _resent(row: Row, queue: str, username: str, tallies: Tallies) -> Row:
    known, texts = history_of(row), texts_of(row)
    latest = known.steps[-1][AT] if known.steps else 0.0
    # After all that is known, even if the worker's clock is ahead.
    at = to_microsecond(max(time.time(), latest + 0.001, seconds_of(row.marked_at or 0) + 0.001))
    history = known._replace(steps=[*known.steps, (at, SENT, 0, username, -latest)])
    before = None
    if known.steps:
        old_attempts = attempts_of(known.steps)
        before = Standing(texts.queue, texts.name, known, old_attempts, follow(old_attempts))
    attempts = attempts_of(history.steps)
    run = follow(attempts)
    tally_change(before, Standing(queue, texts.name, history, attempts, run), tallies)
    return make_row(row.task_id, history, attempts, run, texts._replace(queue=queue, queue_named_at=at), row)
