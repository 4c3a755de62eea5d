"""Workers, as of the sampler's last poll."""

from datetime import datetime

from pydantic import BaseModel, Field

from queuescope.api.features.workers.presence import LISTED_SECONDS, Presence, RollCall
from queuescope.api.web.context import Context
from queuescope.shared.base.errors import NotFound
from queuescope.shared.protocol.traits import Traits
from queuescope.shared.workers.plugin import why_unable
from queuescope.shared.workers.prefetch import read_prefetch
from queuescope.shared.workers.reports import PluginReport, TakenTask, Worker, WorkerReport, load_workers

_LISTED_TASKS = 100


class WorkerState(BaseModel):
    name: str
    online: bool | None = Field(description="Null when nothing shows either way; `reason` says why.")
    last_seen_at: datetime | None
    reason: str | None = Field(description="Why what it holds is unknown.")
    version: str | None
    pool: str | None
    queues: list[str] | None
    concurrency: int | None
    prefetch_count: int | None = Field(description="As Celery reports it: one more for each ETA task held.")
    prefetch_multiplier: int | None = Field(description="The one in force. 0 is unlimited.")
    prefetch_window: int | None = Field(description="The most unacknowledged messages. 0 is unlimited.")
    prefetch_buffer: int | None = Field(
        description="The most tasks that can wait behind full slots. Null when unlimited or unknown."
    )
    acks_late: bool | None
    prefetch_disabled: bool | None
    plugin: PluginReport | None = Field(description="Null without the worker plugin.")
    cannot_give_back: str | None = Field(description="Why not, if so.")
    running: int | None
    reserved: int | None
    delayed: int | None
    running_tasks: list[TakenTask] = Field(description=f"The first {_LISTED_TASKS}.")
    reserved_tasks: list[TakenTask] = Field(description=f"The first {_LISTED_TASKS}.")


class WorkerList(BaseModel):
    workers: list[WorkerState]


async def list_workers(context: Context) -> WorkerList:
    roll_call = await RollCall.read(context)
    states = [
        _state(worker, roll_call.presence_of(worker), context.broker.traits)
        for worker in await load_workers(context.database, LISTED_SECONDS)
        if not roll_call.only_passed_by(worker)
    ]
    return WorkerList(workers=sorted(states, key=lambda state: (True, None, False).index(state.online)))


async def find_worker(context: Context, name: str) -> WorkerState:
    for worker in (await list_workers(context)).workers:
        if worker.name == name:
            return worker
    raise NotFound(f"No worker called {name!r} was seen in the last hour.")


def _state(worker: Worker, presence: Presence, traits: Traits) -> WorkerState:
    last, reason = worker.report or WorkerReport(), presence.reason
    current = WorkerReport() if reason else last
    prefetch = read_prefetch(last, traits)
    if not reason and None in (last.running, last.reserved, last.delayed_count):
        reason = last.unlisted_reason or "A reply was missing or unreadable."
    return WorkerState(
        name=worker.name,
        online=presence.online,
        last_seen_at=worker.last_sign_at,
        reason=reason,
        version=worker.version,
        pool=last.pool,
        queues=None if last.queues is None else last.queue_names,
        concurrency=last.concurrency,
        prefetch_count=last.prefetch_count,
        prefetch_multiplier=prefetch.multiplier if prefetch else None,
        prefetch_window=prefetch.window if prefetch else None,
        prefetch_buffer=prefetch.buffer if prefetch else None,
        acks_late=last.config.acks_late if last.config else None,
        prefetch_disabled=prefetch.disabled if prefetch and last.config else None,
        plugin=last.plugin,
        cannot_give_back=why_unable(worker.name, last, "give_back"),
        running=_count(current.running),
        reserved=_count(current.reserved),
        delayed=current.delayed_count,
        running_tasks=(current.running or [])[:_LISTED_TASKS],
        reserved_tasks=(current.reserved or [])[:_LISTED_TASKS],
    )


def _count(tasks: list[TakenTask] | None) -> int | None:
    return None if tasks is None else len(tasks)
