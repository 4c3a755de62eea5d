"""Works out how a merge changed a run, for the rollups and counters."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack

from queuescope.shared.base.database import Connection
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.events import FAILED, RETRIED
from queuescope.shared.runs.attempts import Attempt
from queuescope.shared.runs.errors import exception_type
from queuescope.shared.runs.progress import Progress, error_of
from queuescope.shared.runs.steps import AT, KIND, History

# Plain tuples in the shape of `Tally`.
Tallies = list[tuple[Any, ...]]

_queries = load_queries(__file__, "tallying")


class Standing(NamedTuple):
    queue: str
    name: str
    history: History
    attempts: Sequence[Attempt]
    run: Progress


async def add_tallies(connection: Connection, tallies: Tallies) -> None:
    if tallies:
        await connection.execute(_queries["add"], msgpack.packb(tallies))


def tally_change(before: Standing | None, after: Standing, tallies: Tallies) -> None:
    run = after.run
    if not before:
        tallies.append(_tally(1, after, run.sent_at, _kinds(after), True, True))
    else:
        old = before.run
        # Events that came before the run's name or queue were counted without it.
        relabelled = bool((after.queue and not before.queue) or after.name != before.name)
        only_sent = not (old.started_at or old.finished_at or relabelled)
        new_wait = relabelled or old.wait_seconds is None or old.sent_at != run.sent_at
        new_runtime = relabelled or old.runtime_seconds is None
        taken_back = _kinds(before) if relabelled else b""
        counted = _kinds(after) if relabelled else _kinds(after, before)
        if only_sent and (before.queue, old.sent_at) == (after.queue, run.sent_at):
            # The sending stays counted, so there is nothing to retract.
            tallies.append(_tally(1, after, None, counted, True, True))
        else:
            tallies.append(_tally(-1, before, old.sent_at, taken_back, relabelled, relabelled))
            tallies.append(_tally(1, after, run.sent_at, counted, new_wait, new_runtime))
    if after.history.errors:
        _tally_errors(before, after, tallies)


def _kinds(standing: Standing, known: Standing | None = None) -> bytes:
    """Failures are counted by attempt instead, since Celery reports some of them twice."""
    counted = known.history.steps if known else ()
    return bytes(
        [step[KIND] for step in standing.history.steps if step[KIND] != FAILED and step not in counted]
    )


def _tally(
    sign: int, standing: Standing, sent: float | None, kinds: bytes, counts_wait: bool, counts_runtime: bool
) -> tuple[Any, ...]:
    status, _, _, _, _, _, started, finished, runtime, wait, buffer_wait, _ = standing.run
    return (
        sign, standing.queue, standing.name, status, sent, started, finished, wait, buffer_wait, runtime,
        kinds, "", counts_wait, counts_runtime,
    )  # fmt: skip


def _tally_errors(before: Standing | None, after: Standing, tallies: Tallies) -> None:
    change = _errors(after, after.queue, after.name)
    if before:
        # What was counted under a queue stays there when the run moves on to another.
        is_moved = before.queue and before.name == after.name
        change.subtract(_errors(before, after.queue if is_moved else before.queue, before.name))
    for (queue, name, retried_at, failed_with), count in change.items():
        status, kinds = ("retried", b"") if retried_at else ("", bytes([FAILED]))
        if count:
            tallies.append(
                (
                    count,
                    queue,
                    name,
                    status,
                    None,
                    None,
                    retried_at,
                    None,
                    None,
                    None,
                    kinds,
                    failed_with,
                    False,
                    False,
                )
            )


def _errors(standing: Standing, queue: str, name: str) -> Counter[tuple[str, str, float | None, str]]:
    """Each retry by its time, and each failed attempt by its exception's class."""
    found: Counter[tuple[str, str, float | None, str]] = Counter()
    for attempt in standing.attempts:
        found.update((queue, name, step[AT], "") for step in attempt.steps if step[KIND] == RETRIED)
        if any(step[KIND] == FAILED for step in attempt.steps):
            error = error_of(attempt, standing.history.errors)
            found[queue, name, None, exception_type(error[1]) if error else ""] += 1
    return found
