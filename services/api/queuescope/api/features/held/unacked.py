"""The list of unacknowledged messages."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from queuescope.api.features.held.reading import UnackedMessage, held_reading, read_held
from queuescope.api.features.held.runs import HeldRun, find_held_runs
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import AnySpelling, PageQuery
from queuescope.api.web.readings import shared_reading
from queuescope.shared.base.clock import now
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.held.state import UnackedState, eta_beyond_visibility_timeout, redelivery_at
from queuescope.shared.protocol.messages import LATEST_EPOCH_SECONDS, moment


class HeldQuery(PageQuery):
    limit: Annotated[int, Field(ge=1, le=1000)] = 500
    queue: str | None = None


class UnackedQuery(HeldQuery):
    state: Annotated[UnackedState | None, AnySpelling] = None


class UnackedEntry(BaseModel):
    tag: str
    task_id: str | None
    task_name: str | None
    queue: str | None
    age_seconds: float = Field(description="Since a worker took it.")
    eta: datetime | None
    run_status: str | None
    worker: str | None
    state: UnackedState
    reason: str
    redelivery_at: datetime | None = Field(description="The earliest time at which kombu puts it back.")
    redelivery_overdue: bool = Field(description="Redelivery happens only while some worker runs.")
    eta_beyond_visibility_timeout: bool = Field(description="It will be delivered again before its ETA.")


class UnackedPage(BaseModel):
    supported: bool
    reason: str | None = None
    visibility_timeout_seconds: float | None = None
    total: int | None = None
    states: dict[UnackedState, int] = Field({}, description="Counted before the `state` filter.")
    entries: list[UnackedEntry] = []


@shared_reading
async def _judged_reading(context: Context) -> tuple[list[UnackedMessage], float]:
    """Every message, since the page counts them by state, and the visibility timeout."""
    reading = await read_held(context)
    assert reading.entries is not None and reading.visibility_timeout_seconds is not None
    return await reading.judge(context.database, reading.entries), reading.visibility_timeout_seconds


async def count_states(context: Context, tags: Collection[str]) -> Counter[str]:
    """Of the messages with those tags that are still unacknowledged."""
    reading = await held_reading(context).get()
    entries = [entry for entry in reading.entries or () if entry.tag in tags]
    return Counter(str(each.verdict.state) for each in await reading.judge(context.database, entries))


async def list_unacked(call: Call, query: UnackedQuery) -> UnackedPage:
    if isinstance(unacked := call.context.broker.unacked, Unsupported):
        return UnackedPage(supported=False, reason=unacked.reason)
    judged, timeout = await _judged_reading(call.context).get(call.max_age_seconds)
    messages = [message for message in judged if query.queue in (None, message.queue)]
    counts = Counter(message.verdict.state for message in messages)
    messages = [message for message in messages if query.state in (None, message.verdict.state)]
    page = messages[query.offset : query.offset + query.limit]
    runs = await find_held_runs(
        call.context.database, (m.entry.header.task_id for m in page if m.entry.header)
    )
    return UnackedPage(
        supported=True,
        visibility_timeout_seconds=timeout,
        total=len(messages),
        states={state: counts[state] for state in UnackedState},
        entries=[_unacked_entry(message, runs, timeout) for message in page],
    )


def _unacked_entry(message: UnackedMessage, runs: dict[str, HeldRun], timeout_seconds: float) -> UnackedEntry:
    entry, header, seconds = message.entry, message.entry.header, now().timestamp()
    run = runs.get(header.task_id) if header else None
    due = redelivery_at(entry, timeout_seconds)
    return UnackedEntry(
        tag=entry.tag,
        task_id=header.task_id if header else None,
        task_name=header.task_name if header else None,
        queue=message.queue,
        age_seconds=round(max(seconds - entry.taken_at, 0), 3),
        eta=moment(header.eta) if header else None,
        run_status=run.status if run else None,
        **message.verdict._asdict(),
        redelivery_at=moment(due) if due < LATEST_EPOCH_SECONDS else None,
        redelivery_overdue=due < seconds,
        eta_beyond_visibility_timeout=eta_beyond_visibility_timeout(entry, timeout_seconds),
    )
