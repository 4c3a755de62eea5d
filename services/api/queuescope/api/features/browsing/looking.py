"""The messages and the census of a queue, on each kind of broker."""

import time
from collections import Counter
from typing import Any

from queuescope.api.features.browsing.models import Census, Message, MessagePage, MessageQuery, TaskCount
from queuescope.api.features.browsing.rabbitmq_queues import (
    as_envelope,
    identify_message,
    reason_not_to_read,
    take_message,
)
from queuescope.api.features.browsing.redis_lists import QueueScan, read_lengths
from queuescope.api.features.browsing.turns import amqp_look_turn, scan_turn
from queuescope.api.features.runs.finding import find_runs_by_id
from queuescope.api.web.context import Context
from queuescope.shared.base.clock import now
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.rabbitmq.broker import RabbitBroker
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.protocol.entries import Identity, Selector, identify, load_envelope, shown_arguments
from queuescope.shared.protocol.messages import moment, read_task_header

_MOST_AMQP_MESSAGES = 20
_MOST_TASK_NAMES = 10_000
_AMQP_LOOK_SECONDS = 10
_AMQP_SIDE_EFFECTS = [
    "The messages were unavailable to workers while they were read.",
    "They are now marked as redelivered.",
    "They may have moved in the queue.",
]
_AMQP_IS_OFF = (
    "RabbitMQ shows a message only by delivering it. Set queue_browser_amqp to read the first "
    f"{_MOST_AMQP_MESSAGES} messages of a classic queue and put them back."
)
_CHANGED = "The queue was rearranged, or emptied quickly, while it was read."

_queries = load_queries(__file__, "looking")


async def list_messages(context: Context, queue: str, query: MessageQuery) -> MessagePage:
    broker, show_args = context.broker, context.settings.queue_browser_show_args
    selector = Selector(task_name=query.task_name, q=query.q, show_args=show_args)
    page = MessagePage(args_visible=show_args)
    if isinstance(broker, RedisBroker):
        await _read_redis(context, broker, queue, query, selector, page)
    elif isinstance(broker, RabbitBroker) and context.settings.queue_browser_amqp:
        # Two looks at once would each hide messages from the other.
        async with amqp_look_turn(context):
            await _read_rabbitmq(context, broker, queue, query, selector, page)
    else:
        page.supported = False
        page.reason = _AMQP_IS_OFF if isinstance(broker, RabbitBroker) else _cannot_show(context)
    await _add_runs(context, page.messages)
    return page


async def take_census(context: Context, queue: str) -> Census:
    broker = context.broker
    if isinstance(broker, RabbitBroker):
        return await _census_of_runs(context, queue)
    if not isinstance(broker, RedisBroker):
        return Census(supported=False, reason=_cannot_show(context))
    counts: Counter[str | None] = Counter()
    sizes: Counter[str | None] = Counter()
    async with scan_turn(context):
        began, scan = time.monotonic(), QueueScan(broker, await read_lengths(context, broker, queue))
        async for _, entries in scan.chunks():
            for raw in entries:
                name = identify(raw)[1]
                if name not in counts and len(counts) >= _MOST_TASK_NAMES:
                    name = "(other names)"
                counts[name] += 1
                sizes[name] += len(raw)
    approximate = await _was_disturbed(context, queue, scan, began)
    return Census(
        source="broker",
        reason=_CHANGED if approximate else None,
        approximate=approximate,
        total=counts.total(),
        tasks=[TaskCount(task_name=name, count=n, bytes=sizes[name]) for name, n in counts.most_common()],
    )


async def _census_of_runs(context: Context, queue: str) -> Census:
    depth = (await context.broker.depths([queue]))[queue].ready
    rows = (
        await context.database.fetch(_queries["census_of_runs"], queue, _MOST_TASK_NAMES)
        if depth != 0
        else []
    )
    counts = Counter({row["task_name"]: row["count"] for row in rows})
    counts += Counter({None: max((depth or 0) - counts.total(), 0)})
    return Census(
        source="runs",
        reason="RabbitMQ cannot be read without taking messages, so the names come from the recorded runs that "
        "no worker has received. That needs task_send_sent_event = True.",
        approximate=True,
        total=counts.total(),
        tasks=[TaskCount(task_name=name, count=n, bytes=None) for name, n in counts.most_common()],
    )


def _cannot_show(context: Context) -> str:
    return f"The {context.broker.transport} transport cannot show messages without taking them."


async def _was_disturbed(context: Context, queue: str, scan: QueueScan, began: float) -> bool:
    return scan.is_approximate or bool(
        await context.database.fetchval(_queries["was_changed_since"], queue, time.monotonic() - began)
    )


async def _read_redis(
    context: Context,
    broker: RedisBroker,
    queue: str,
    query: MessageQuery,
    selector: Selector,
    page: MessagePage,
) -> None:
    def add(position: int, raw: bytes) -> None:
        page.messages.append(
            summarise(load_envelope(raw), identify(raw), position, len(raw), page.args_visible)
        )

    if selector.selects_all:
        lengths = await read_lengths(context, broker, queue)
        page.total = sum(lengths.values())
        async for first, entries in QueueScan(broker, lengths).chunks(query.offset, query.limit):
            for position, raw in enumerate(entries, first):
                add(position, raw)
        return
    found = 0
    async with scan_turn(context):
        began, scan = time.monotonic(), QueueScan(broker, await read_lengths(context, broker, queue))
        async for first, entries in scan.chunks():
            matches = selector.select(entries)
            for index, _ in matches[max(query.offset - found, 0) :][: query.limit - len(page.messages)]:
                add(first + index, entries[index])
            found += len(matches)
    page.total = found
    if await _was_disturbed(context, queue, scan, began):
        page.approximate, page.reason = True, _CHANGED


async def _read_rabbitmq(
    context: Context,
    broker: RabbitBroker,
    queue: str,
    query: MessageQuery,
    selector: Selector,
    page: MessagePage,
) -> None:
    depth = (await broker.depths([queue]))[queue]
    page.reason = await reason_not_to_read(context, broker, queue) if depth.ready else depth.reason
    if depth.ready is None or (depth.ready and page.reason):
        page.supported = False
        return
    matches: list[Message] = []
    page.approximate = True
    if depth.ready:
        wanted = query.offset + query.limit if selector.selects_all else _MOST_AMQP_MESSAGES
        page.side_effects = _AMQP_SIDE_EFFECTS
        if depth.ready > _MOST_AMQP_MESSAGES:
            page.reason = f"Only the first {_MOST_AMQP_MESSAGES} messages are read and searched."
        async with broker.link.channel(_AMQP_LOOK_SECONDS) as wrapper:
            channel = await wrapper.get_underlay_channel()
            for position in range(min(wanted, _MOST_AMQP_MESSAGES)):
                if not (message := await take_message(channel, queue)):
                    break
                envelope, identity = as_envelope(message), identify_message(message)
                if selector.selects_envelope(identity, envelope):
                    matches.append(
                        summarise(envelope, identity, position, len(message.body), page.args_visible)
                    )
            # A closing channel hands its messages back only after it has answered.
            await channel.basic_recover(requeue=True)
    page.total = depth.ready if selector.selects_all else len(matches)
    page.messages = matches[query.offset :][: query.limit]


async def _add_runs(context: Context, messages: list[Message]) -> None:
    runs = await find_runs_by_id(context, {message.task_id for message in messages}) if messages else {}
    for message in messages:
        message.run = run = runs.get(message.task_id)
        if run and not context.settings.queue_browser_show_args:
            run.args = run.kwargs = None
        if run and run.sent_at:
            message.sent_at = run.sent_at
            message.age_seconds = round(max((now() - run.sent_at).total_seconds(), 0), 3)


def summarise(envelope: Any, identity: Identity, position: int, size_bytes: int, show_args: bool) -> Message:
    task_id, task_name = identity
    header = read_task_header(envelope)
    args, kwargs = shown_arguments(envelope) if task_name and show_args else (None, None)
    return Message(
        position=position,
        task_id=task_id,
        task_name=task_name,
        unreadable=task_name is None,
        priority=header.priority if header else None,
        eta=moment(header.eta) if header else None,
        retries=header.retries if header else None,
        size_bytes=size_bytes,
        args=args,
        kwargs=kwargs,
    )
