"""Standing orders, which the API gives and the sampler repeats to workers that start later.

Lifting one puts back what each worker had before, so a limit in the task's own code comes back into force.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.ports.control import Command, Control
from queuescope.shared.workers.answers import Answer, ask_registered

OrderKind = Literal["events", "rate_limit"]
# By worker: its own value, and the one that it was given.
_Changed = dict[str, tuple[str | None, str | None]]

_queries = load_queries(__file__, "orders")


class Order(BaseModel):
    kind: OrderKind
    task_name: str
    value: str | None
    given_by: str
    given_at: datetime


async def list_orders(database: Database) -> list[Order]:
    return [Order(**row) for row in await database.fetch(_queries["list"])]


async def events_turned_on(database: Database) -> set[str]:
    """The workers that turned their events on because they were told to."""
    return {row["name"] for row in await database.fetch(_queries["events_turned_on"])}


async def give_order(
    store: Connection | Database, kind: OrderKind, task_name: str, value: str | None, username: str
) -> None:
    await store.execute(_queries["give"], kind, task_name, value, username)


async def enforce_order(
    database: Database, control: Control, kind: OrderKind, task_name: str, names: Collection[str]
) -> list[Answer]:
    """Under the order's lock, so that a late repeat cannot follow its lifting."""
    async with database.transaction() as connection:
        if not (row := await connection.fetchrow(_queries["lock"], kind, task_name)):
            return []
        value, changed = row
        if kind == "events":
            answers = await _switch_events(control, bool(value), changed, names)
        else:
            answers = await _limit_rate(control, task_name, value, changed, names)
        await connection.execute(_queries["note_changed"], kind, task_name, changed)
    return sorted(answers, key=lambda answer: answer.worker)


async def _switch_events(
    control: Control, on: bool, changed: _Changed, names: Collection[str]
) -> list[Answer]:
    told = [name for name in names if on or name in changed]
    replies = await control.ask(Command("enable_events" if on else "disable_events", {}, told))
    answers = [Answer.of(name, replies.by_worker.get(name)) for name in told]
    for answer in answers:
        if answer.done and not on:
            del changed[answer.worker]
        elif answer.done and "already" not in answer.message:
            changed[answer.worker] = (None, "on")
    return answers


async def _limit_rate(
    control: Control, task_name: str, rate: str | None, changed: _Changed, names: Collection[str]
) -> list[Answer]:
    registered = await ask_registered(control, names)
    answers = [Answer.of(name, None) for name in names if name not in registered]
    owed: dict[str | None, list[str]] = defaultdict(list)
    # A worker logs a traceback for a task that it does not know.
    for name, present in (
        (name, tasks[task_name]) for name, tasks in registered.items() if task_name in tasks
    ):
        own, given = changed.pop(name, (present, present))
        own = own if present == given else present  # otherwise it has restarted
        wanted = rate or own
        if wanted != own or wanted != present:
            changed[name] = (own, present)
        if wanted == present:
            answers.append(Answer(worker=name, done=True, message=f"its limit is already {wanted or 'none'}"))
        else:
            owed[wanted].append(name)
    for wanted, group in owed.items():
        replies = await control.ask(
            Command("rate_limit", {"task_name": task_name, "rate_limit": wanted}, group)
        )
        for name in group:
            answers.append(answer := Answer.of(name, replies.by_worker.get(name)))
            if answer.done and not rate:
                del changed[name]
            elif rate and answer.done is not False:
                changed[name] = (changed[name][0], rate)
    return answers
