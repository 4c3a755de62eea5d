"""Puts unacknowledged messages back on their queues."""

from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.held.reading import HeldReading, UnackedMessage, stored_evidence
from queuescope.api.features.held.runs import find_held_runs
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import Input
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import BrokerUnavailable, Conflict
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.unacked import UnackedMessages
from queuescope.shared.held.state import Evidence, UnackedState
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.runs.writes import mark_queued
from queuescope.shared.workers.holdings import look_at_workers
from queuescope.shared.workers.polls import Poll
from queuescope.shared.workers.reports import Worker
from queuescope.shared.workers.topology import adopt_topology


class RestoreRequest(Input):
    tags: Annotated[
        list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255)]],
        Field(min_length=1, max_length=1000),
    ]
    force: bool = Field(False, description="Also restores held and unknown messages, which may run twice.")


class Refusal(BaseModel):
    tag: str
    reason: str


class Restoration(BaseModel):
    restored: list[str] = Field([], description="Tags. Each of these tasks may now run twice.")
    missing: list[str] = Field([], description="Tags that were acknowledged or restored meanwhile.")
    refused: list[Refusal] = []


async def restore_messages(call: Call, request: RestoreRequest) -> Restoration:
    context, unacked = call.context, require(call.context.broker.unacked)
    tags, force = dict.fromkeys(request.tags), request.force
    try:
        messages = await _judge_afresh(context, unacked, set(tags))
    except BrokerUnavailable as error:
        raise Conflict(f"Nothing was restored, because the workers could not be asked. {error}") from None
    runs = await find_held_runs(
        context.database, (m.entry.header.task_id for m in messages if m.entry.header)
    )
    restored_at = now()
    restored, reasons = await _restore_each(unacked, messages, force=force)
    if restored:
        context.forget_readings()
        queues = {m.entry.header.task_id: m.queue for m in restored if m.entry.header and m.queue}
        details = {"restored": len(restored), "force": force, "task_ids": list(queues)}
        async with context.database.transaction() as connection:
            await mark_queued(
                connection, {runs[id_]: queues[id_] for id_ in queues.keys() & runs}, restored_at
            )
            target = ", ".join(sorted(set(queues.values())))
            await record_audit(connection, call.username, "restore_unacked", target, details)
    done = {message.entry.tag for message in restored}
    return Restoration(
        restored=[tag for tag in tags if tag in done],
        missing=[tag for tag in tags if tag not in done and tag not in reasons],
        refused=[Refusal(tag=tag, reason=reasons[tag]) for tag in tags if tag in reasons],
    )


async def _judge_afresh(context: Context, unacked: UnackedMessages, tags: set[str]) -> list[UnackedMessage]:
    broker = context.broker
    topology = await adopt_topology(context.database, broker)
    # Read before asking: a delivery that begins later is not the one that the caller saw.
    entries = [entry for entry in await unacked.read() if entry.tag in tags]
    await broker.discover({entry.header.exchange for entry in entries if entry.header}, thorough=True)
    routes = Routes({*topology.bindings, *broker.bindings})
    poll = await look_at_workers(context.database, broker, broker.bindings)
    evidence = _with_poll(await stored_evidence(context.settings, context.database), poll)
    return await HeldReading(evidence, routes=routes).judge(context.database, entries)


def _with_poll(stored: Evidence, poll: Poll) -> Evidence:
    polled_at, workers = now(), dict(stored.by_name)
    for name, report in poll.reports.items():
        new = Worker(name=name, version=None, heard_at=None, replied_at=None, said_goodbye=False, report=None)
        workers[name] = workers.get(name, new).model_copy(update={"replied_at": polled_at, "report": report})
    return replace(stored, workers=list(workers.values()), replied=poll.reports.keys(), polled_at=polled_at)


async def _restore_each(
    unacked: UnackedMessages, messages: list[UnackedMessage], *, force: bool
) -> tuple[list[UnackedMessage], dict[str, str]]:
    """The restored messages, and by tag why others were refused."""
    restored, reasons = [], {}
    outage = None
    # Newest first, so that the oldest ends up at the very front.
    for message in reversed(messages):
        try:
            queue = _destination(message, force=force)
            if outage:
                raise Conflict(f"It was not tried. {outage}")
            if await unacked.push_back(message.entry, queue):
                restored.append(message)
        except Conflict as refusal:
            reasons[message.entry.tag] = str(refusal)
        except BrokerUnavailable as error:
            outage = error
            reasons[message.entry.tag] = (
                f"The broker did not confirm it; it is either restored or still held. {error}"
            )
    return restored, reasons


def _destination(message: UnackedMessage, *, force: bool) -> str:
    header, (state, reason, _) = message.entry.header, message.verdict
    if state == UnackedState.RUNNING or header is None:
        raise Conflict(reason)
    if message.queue is None:
        raise Conflict(
            f"The exchange {header.exchange!r} and routing key {header.routing_key!r} "
            "do not lead to exactly one known queue."
        )
    if state != UnackedState.ORPHANED and not force:
        raise Conflict(f"{reason} Restoring it needs force, and it may then run twice.")
    return message.queue
