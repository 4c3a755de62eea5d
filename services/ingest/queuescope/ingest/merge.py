"""Joins a task's news with its stored run.

A run keeps the set of its steps, and its columns are a function of that set. That is why the order of
events, their repetition and the replica that writes them make no difference.
"""

from collections.abc import Sequence
from typing import Any

from queuescope.ingest.batch import News
from queuescope.shared.protocol.events import RECEIVED, SENT, STARTED, SUCCEEDED
from queuescope.shared.runs.attempts import attempts_of
from queuescope.shared.runs.causes import occurrences_of
from queuescope.shared.runs.errors import unwrapped
from queuescope.shared.runs.failure_groups import Recount, changes_between
from queuescope.shared.runs.progress import follow
from queuescope.shared.runs.rows import Row, Texts, history_of, make_row, texts_of
from queuescope.shared.runs.steps import AT, KIND, History, Step
from queuescope.shared.runs.tallying import Standing, Tallies, tally_change

_NO_NAMING = (0, 0, 0.0, "", "", "")
_NO_CALL = (0.0, "", "")
_NO_TEXT = (0.0, "")


def merge(
    task_id: str, news: News, stored: Row | None, tallies: Tallies, failures: list[Recount]
) -> Row | None:
    """None when nothing is new. How the run changed is added to `tallies` and `failures`."""
    new_steps, call, route, result, new_errors, naming = news
    known, before = History(), None
    if stored:
        known, old = history_of(stored), texts_of(stored)
        naming, call, route, result = _with_stored(naming, call, route, result, old, known.steps)
        if known.steps:
            old_attempts = attempts_of(known.steps)
            before = Standing(old.queue, old.name, known, old_attempts, follow(old_attempts))
    _, since, until = known.forgotten
    if until:
        new_steps = [step for step in new_steps if not since <= step[AT] <= until]
    distinct = {*known.steps, *new_steps}
    # Of two replicas that read one start, only one may have known that its clock was off.
    steps = sorted(distinct - {(*step[:4], 0.0) for step in distinct if step[KIND] == STARTED and step[4]})
    errors = known.errors
    if new_errors:
        errors = sorted(
            {error[AT]: error for error in sorted([*errors, *map(unwrapped, new_errors)])}.values()
        )
    _, _, _, name, root_id, parent_id = naming or _NO_NAMING
    _, args, kwargs = call or _NO_CALL
    queue_named_at, queue = route or _NO_TEXT
    texts = Texts(name, root_id, parent_id, args, kwargs, queue_named_at, queue, (result or _NO_TEXT)[1])
    if (
        before
        and len(steps) == len(known.steps)
        and texts.queue == before.queue
        and len(errors) == len(known.errors)
    ):
        return None
    history = History(steps, errors, known.forgotten)
    attempts = attempts_of(steps)
    run = follow(attempts)
    tally_change(before, Standing(texts.queue, texts.name, history, attempts, run), tallies)
    if errors:
        # A run of schema 5 has no causes, and has not been counted.
        counted = (
            occurrences_of(before.name, before.attempts, known.errors)
            if before and stored and stored.causes
            else ()
        )
        failures += changes_between(counted, occurrences_of(texts.name, attempts, errors), task_id, queue)
    return make_row(task_id, history, attempts, run, texts, stored)


def _with_stored(
    naming: Any, call: Any, route: Any, result: Any, old: Texts, known: Sequence[Step]
) -> tuple[Any, Any, Any, Any]:
    """A stored text's time is that of the step which brought it."""
    if calls := [step for step in known if step[KIND] <= RECEIVED]:
        rank = min((retries, kind, at) for at, kind, retries, _, _ in calls)
        if not naming or naming[:3] >= rank:
            naming = (*rank, old.name, old.root_id, old.parent_id)
        call = max(call, (calls[-1][AT], old.args, old.kwargs))
    elif old.name:
        # Only its message has been seen, and that bears the name which its sender gave.
        naming = (0, SENT, 0.0, old.name, *(naming or _NO_NAMING)[4:])
    if old.result:
        result = max(
            result, (max((step[AT] for step in known if step[KIND] == SUCCEEDED), default=0.0), old.result)
        )
    return naming, call, max(route, (old.queue_named_at, old.queue)), result
