"""Turning events on, and limiting a task's rate, for every worker."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.workers.asking import ask_workers
from queuescope.api.features.workers.listing import list_workers
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import Input
from queuescope.shared.base.errors import Conflict, NotFound
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.workers.answers import Answer, ask_registered
from queuescope.shared.workers.orders import Order, OrderKind, enforce_order, give_order, list_orders

_RATE = re.compile(r"(\d{1,9}(?:\.\d{1,6})?)\s*(?:/|per)\s*(s|sec|second|m|min|minute|h|hr|hour)")


def _as_rate(typed: str) -> str:
    found = _RATE.fullmatch(typed.strip().lower())
    # Celery reads 0 as no limit, the opposite of what it seems to say.
    if not (found and float(found[1])):
        raise ValueError("it must be more than 0 a second, minute or hour, as in 10/m")
    return f"{found[1]}/{found[2][0]}"


Rate = Annotated[str, AfterValidator(_as_rate)]


class EventSwitch(Input):
    enabled: bool = Field(True, description="False turns them off only where Queuescope turned them on.")


class RateLimit(Input):
    rate: Rate | None = Field(description="For each worker, not for all together. Null lifts the limit.")


class Answers(BaseModel):
    workers: list[Answer] = Field(description="Those that did not answer are told again by the sampler.")


class OrderList(BaseModel):
    items: list[Order]


async def orders_in_force(context: Context) -> list[Order]:
    return [order for order in await list_orders(context.database) if order.value]


async def switch_events(call: Call, switch: EventSwitch) -> Answers:
    if call.context.settings.enable_events and not switch.enabled:
        raise Conflict("The setting enable_events keeps events on. Remove it first.")
    return await _order(
        call, "events", "", "on" if switch.enabled else None, await live_workers(call.context)
    )


async def limit_rate(call: Call, task_name: str, limit: RateLimit) -> Answers:
    context, names = call.context, await live_workers(call.context)
    if not any(order.task_name == task_name for order in await orders_in_force(context)):
        registered = await ask_registered(require(context.broker.control), names)
        if not any(task_name in tasks for tasks in registered.values()):
            raise NotFound(f"No worker that answered knows a task called {task_name!r}.")
    return await _order(call, "rate_limit", task_name, limit.rate, names)


async def live_workers(context: Context) -> set[str]:
    poll = await ask_workers(context)
    listed = (await list_workers(context)).workers
    return {*poll.reports, *(worker.name for worker in listed if worker.online is not False)}


async def _order(call: Call, kind: OrderKind, task_name: str, value: str | None, names: set[str]) -> Answers:
    database = call.context.database
    async with database.transaction() as connection:
        await give_order(connection, kind, task_name, value, call.username)
        await record_audit(connection, call.username, f"set_{kind}", task_name or "workers", {"to": value})
    return Answers(
        workers=await enforce_order(database, require(call.context.broker.control), kind, task_name, names)
    )
