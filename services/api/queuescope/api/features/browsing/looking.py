"""The messages and the census of a queue."""

import time
from collections import Counter
from collections.abc import Iterable

from queuescope.api.features.browsing.known_queues import known_queue
from queuescope.api.features.browsing.models import (
    Census,
    Matched,
    Message,
    MessagePage,
    MessageQuery,
    TaskCount,
)
from queuescope.api.features.browsing.recorded import count_waiting, find_waiting
from queuescope.api.features.runs.finding import find_runs_by_id
from queuescope.api.web.context import Context
from queuescope.shared.base.clock import now
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.wording import counted
from queuescope.shared.brokers.ports.browse import Scan, Waiting
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.brokers.ports.census import MOST_TASK_NAMES, NameCounts
from queuescope.shared.protocol.entries import Selector, identify, is_cancelled
from queuescope.shared.protocol.messages import moment

_CHANGED = "The queue was rearranged, or emptied quickly, while it was read."

_queries = load_queries(__file__, "looking")


async def list_messages(
    context: Context, queue: str, query: MessageQuery, *, may_disturb: bool = True
) -> MessagePage:
    browse, show_args = context.broker.browse, context.settings.queue_browser_show_args
    selector = Selector(task_name=query.task_name, q=query.q, show_args=show_args)
    if isinstance(browse, Unsupported):
        return MessagePage(args_visible=show_args, supported=False, reason=browse.reason)
    # A disturbing look reaches only the first few messages, so a search is better off without it.
    if isinstance(browse.scanner, Unsupported) and not (
        browse.disturbance and may_disturb and selector.selects_all
    ):
        return await _list_runs(context, queue, selector, query, browse.scanner)
    look = await browse.look(await known_queue(context, queue), selector, query.offset, query.limit)
    if isinstance(look, Unsupported):
        return await _list_runs(context, queue, selector, query, look)
    page = MessagePage(
        source="broker",
        args_visible=show_args,
        total=look.total,
        approximate=look.approximate,
        reason=look.reason,
        side_effects=look.side_effects,
        messages=[summarise(each) for each in look.messages],
    )
    if look.scan and await _was_disturbed(context, queue, look.scan):
        page.approximate, page.reason = True, _CHANGED
    await _add_runs(context, page.messages)
    return page


async def _list_runs(
    context: Context, queue: str, selector: Selector, query: MessageQuery, no_look: Unsupported
) -> MessagePage:
    depth = (await context.broker.depths([queue]))[queue]
    if depth.ready is None:
        return MessagePage(args_visible=selector.show_args, supported=False, reason=depth.reason)
    found = await find_waiting(context, queue, depth.ready, selector, query.offset, query.limit)
    messages = [summarise(each) for each in found.page]
    await _add_runs(context, messages)
    for message in messages:
        message.unreadable = False
        if message.run:
            message.eta, message.retries = message.run.eta, message.run.retries
    return MessagePage(
        source="runs",
        args_visible=selector.show_args,
        total=found.matched,
        approximate=True,
        unrecorded=found.unrecorded,
        reason=_from_runs(no_look, found.unrecorded),
        messages=messages,
    )


def _from_runs(no_look: Unsupported, unrecorded: int) -> str:
    reason = f"{no_look.reason} So this comes from the recorded runs that no worker has received."
    if unrecorded:
        reason += (
            f" They say too little about {counted(unrecorded, 'waiting message')}. An exact census records each "
            "message's name, and with task_send_sent_event = True producers report its arguments too."
        )
    return reason


async def take_census(context: Context, queue: str) -> Census:
    browse = context.broker.browse
    if isinstance(browse, Unsupported):
        return Census(supported=False, reason=browse.reason)
    if isinstance(browse.scanner, Unsupported):
        return await _census_of_runs(context, queue, browse.scanner)
    counts = NameCounts()
    async with browse.scanner.scan(await known_queue(context, queue)) as scan:
        async for _, entries in scan.chunks():
            for raw in entries:
                counts.add(identify(raw)[1], 1, len(raw), is_cancelled(raw))
    approximate = await _was_disturbed(context, queue, scan)
    tasks = task_counts(counts.rows())
    return Census(
        source="broker",
        reason=_CHANGED if approximate else None,
        approximate=approximate,
        total=sum(each.count for each in tasks),
        cancelled=sum(each.cancelled for each in tasks),
        tasks=tasks,
    )


def task_counts(rows: Iterable[tuple[str | None, int, int, int]]) -> list[TaskCount]:
    return [
        TaskCount(task_name=name, count=count, bytes=size_bytes, cancelled=cancelled)
        for name, count, size_bytes, cancelled in rows
    ]


async def _census_of_runs(context: Context, queue: str, no_scan: Unsupported) -> Census:
    depth = (await context.broker.depths([queue]))[queue].ready
    rows = await count_waiting(context, queue, depth, MOST_TASK_NAMES)
    counts = Counter({row["task_name"]: row["count"] for row in rows})
    cancelled = Counter({row["task_name"]: row["cancelled"] for row in rows})
    counts += Counter({None: max((depth or 0) - counts.total(), 0)})
    return Census(
        source="runs",
        reason=_from_runs(no_scan, counts[None]),
        approximate=True,
        total=counts.total(),
        cancelled=cancelled.total(),
        tasks=[
            TaskCount(task_name=name, count=n, cancelled=cancelled[name], bytes=None)
            for name, n in counts.most_common()
        ],
    )


async def _was_disturbed(context: Context, queue: str, scan: Scan) -> bool:
    return scan.is_approximate or bool(
        await context.database.fetchval(_queries["was_changed_since"], queue, time.monotonic() - scan.began)
    )


async def _add_runs(context: Context, messages: list[Message]) -> None:
    runs = await find_runs_by_id(context, {message.task_id for message in messages}) if messages else {}
    for message in messages:
        message.run = run = runs.get(message.task_id)
        if run and not context.settings.queue_browser_show_args:
            run.args = run.kwargs = None
        if run and run.cancel_requested_at:
            message.cancelled = True
        if run and run.sent_at:
            message.sent_at = run.sent_at
            message.age_seconds = round(max((now() - run.sent_at).total_seconds(), 0), 3)


def summarise(waiting: Waiting) -> Message:
    task_id, task_name = waiting.identity
    header = waiting.header
    return Message(
        position=waiting.position,
        task_id=task_id,
        task_name=task_name,
        message_id=f"{waiting.key:016x}",
        unreadable=task_name is None,
        cancelled=waiting.is_cancelled,
        priority=header.priority if header else None,
        eta=moment(header.eta) if header else None,
        retries=header.retries if header else None,
        size_bytes=waiting.size_bytes,
        args=waiting.args,
        kwargs=waiting.kwargs,
        match=Matched(**waiting.match._asdict()) if waiting.match else None,
    )
