"""Commands for one worker. Each is checked before it is sent, and confirmed by what the worker then reports."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from pydantic import Field, model_validator

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.workers.asking import answering_worker, ask_worker
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import Input
from queuescope.shared.base.errors import BrokerUnavailable, Conflict, InvalidField, NotFound
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import Command
from queuescope.shared.protocol.messages import UNREADABLE
from queuescope.shared.workers.answers import Answer
from queuescope.shared.workers.reports import WorkerReport

_CONFIRM_SECONDS = 4


class QueueChoice(Input):
    queue: str = Field(min_length=1, max_length=255)


class Bounds(Input):
    min: int = Field(ge=0, le=1000)
    max: int = Field(ge=1, le=1000)

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.min > self.max:
            raise ValueError("The minimum is above the maximum")
        return self


async def shut_down(call: Call, name: str) -> Answer:
    await answering_worker(call.context, name)
    # It acts before it would reply, and from then on answers nothing.
    answer = await _command(call, name, "shutdown", {}, lambda report: report.pid is None)
    if answer.done:
        answer.message = "It has stopped answering, and exits once its running tasks end."
    return answer


async def add_queue(call: Call, name: str, choice: QueueChoice) -> Answer:
    context = call.context
    known = {each.name: each for each in (await context.queues.read()).queues}
    # A name may hold spaces, but those around a new one are a slip that would make a queue nobody sends to.
    queue = choice.queue if choice.queue in known else choice.queue.strip()
    if not queue:
        raise InvalidField("queue", "is required.")
    if queue in (await answering_worker(context, name)).queue_names:
        raise Conflict(f"{name} consumes {queue!r} already.")
    if queue in known and known[queue].paused:
        raise Conflict(f"{queue!r} is paused. Resume it first.")
    arguments = {"queue": queue} | await _declaration(context, queue)
    return await _command(call, name, "add_consumer", arguments, lambda report: queue in report.queue_names)


async def drop_queue(call: Call, name: str, queue: str) -> Answer:
    if queue not in (await answering_worker(call.context, name)).queue_names:
        raise NotFound(f"{name} does not consume {queue!r}.")

    def has_stopped(report: WorkerReport) -> bool:
        return report.queues is not None and queue not in report.queue_names

    return await _command(call, name, "cancel_consumer", {"queue": queue}, has_stopped)


async def set_bounds(call: Call, name: str, bounds: Bounds) -> Answer:
    if (await answering_worker(call.context, name)).autoscale_max is None:
        raise Conflict(f"{name} was not started with --autoscale. Resize its pool instead.")
    return await _command(
        call, name, "autoscale", bounds.model_dump(), lambda report: report.autoscale_max == bounds.max
    )


async def _declaration(context: Context, queue: str) -> dict[str, Any]:
    """As its other consumers have it. A broker closes the channel of a worker that declares a queue differently."""
    replies = await require(context.broker.control).ask(Command("active_queues"))
    for queues in replies.by_worker.values():
        with suppress(*UNREADABLE, StopIteration):
            known = next(each for each in queues if each["name"] == queue)
            route = {"exchange": known["exchange"]["name"], "exchange_type": known["exchange"]["type"]}
            return route | {
                name: known[name] for name in ("routing_key", "durable", "auto_delete", "queue_arguments")
            }
    return {}


async def _command(
    call: Call, name: str, method: str, arguments: dict[str, Any], has_obeyed: Callable[[WorkerReport], bool]
) -> Answer:
    context = call.context
    replies = await require(context.broker.control).ask(Command(method, arguments, [name]))
    answer = Answer.of(name, replies.by_worker.get(name))
    # A worker says "ok" before it acts. The command is out, so an outage must not keep it from the audit log.
    if answer.done is not False:
        answer.done, ends = None, time.monotonic() + _CONFIRM_SECONDS
        with suppress(BrokerUnavailable):
            while not answer.done and time.monotonic() < ends:
                await asyncio.sleep(0.1)
                answer.done = has_obeyed(await ask_worker(context, name)) or None
        if not answer.done:
            answer.message = "It was told, and has not been seen to obey. Its log may say why."
    given = {key: arguments[key] for key in ("queue", "min", "max") if key in arguments}
    await record_audit(
        context.database, call.username, method, name, given | answer.model_dump(exclude={"worker"})
    )
    return answer
