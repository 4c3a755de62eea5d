"""Reads what messages say of their workflows: those at the fronts of a few queues, and those that were kept."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from queuescope.api.features.browsing.known_queues import known_queue
from queuescope.api.features.workflows.family import queries
from queuescope.api.web.context import Call, Context
from queuescope.api.web.readings import page_reading
from queuescope.shared.base.database import Database
from queuescope.shared.brokers.ports.browse import Scanner
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.protocol.canvas import Outline, read_outline
from queuescope.shared.protocol.entries import load_envelope
from queuescope.shared.queues.listing import QueueState
from queuescope.shared.runs.kept_messages import read_messages

MOST_QUEUES = 8
MOST_MESSAGES = 1_000
_MOST_KEPT = 200
_MOST_BYTES = 4 * 1024 * 1024
# Other scans may hold the turn for long.
_PATIENCE_SECONDS = 3


@dataclass
class Sighted:
    # Each with its queue.
    messages: list[tuple[str | None, Outline]] = field(default_factory=list)
    # Why there may be more.
    notes: list[str] = field(default_factory=list)


def stall_of(queue: QueueState | None) -> str | None:
    """Why nothing leaves a queue that has messages, in words that follow its name."""
    if not queue or queue.depth == 0:
        return None
    if queue.paused:
        return "is paused"
    is_unheard = queue.consumers is None and queue.running is not None and not queue.workers
    return "has no worker" if queue.consumers == 0 or is_unheard else None


async def read_queues(call: Call) -> dict[str, QueueState]:
    return {queue.name: queue for queue in (await call.context.queues.read(call.max_age_seconds)).queues}


async def look_at_messages(
    call: Call, queues: Collection[QueueState], wanted_first: Collection[str | None] = ()
) -> Sighted:
    browse = call.context.broker.browse
    scanner = browse if isinstance(browse, Unsupported) else browse.scanner
    filled = [queue for queue in queues if queue.depth]
    if not filled:
        return Sighted()
    if isinstance(scanner, Unsupported):
        return Sighted(notes=["This broker's waiting messages cannot be read without disturbing them."])
    filled.sort(key=lambda queue: (queue.name not in wanted_first, not stall_of(queue), queue.depth))
    sighted, partly = Sighted(), [queue.name for queue in filled[MOST_QUEUES:]]
    names = [queue.name for queue in filled[:MOST_QUEUES]]
    reads = (
        page_reading(
            call.context,
            ("outlines", name),
            partial(_read_front, call.context, scanner, name),
            call.max_age_seconds,
        )
        for name in names
    )
    for name, reading in zip(names, await asyncio.gather(*reads), strict=True):
        outlines, is_whole = reading.value or ([], False)
        sighted.messages += ((name, outline) for outline in outlines)
        partly += () if is_whole else (name,)
    if partly:
        more = " and others" if partly[3:] else ""
        sighted.notes.append(f"Not every waiting message was read, on {', '.join(partly[:3])}{more}.")
    return sighted


async def read_kept_outlines(database: Database, task_ids: Sequence[str]) -> list[Outline]:
    """From the messages that the plugin sent of failed and running tasks, in this order until a limit."""
    if not task_ids:
        return []
    kept = [row[0] for row in await database.fetch(queries["kept"], task_ids[:_MOST_KEPT], _MOST_BYTES)]
    envelopes = await read_messages(database, kept) if kept else {}
    return [outline for each in kept if (outline := read_outline(envelopes.get(each)))]


async def _read_front(context: Context, scanner: Scanner, name: str) -> tuple[list[Outline], bool]:
    """Also tells whether that was the whole queue."""
    outlines: list[Outline] = []
    count = size = 0
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS), scanner.scan(await known_queue(context, name)) as scan:
            async for _, entries in scan.chunks(limit=MOST_MESSAGES + 1):
                outlines += filter(None, (read_outline(load_envelope(raw)) for raw in entries))
                count, size = count + len(entries), size + sum(map(len, entries))
                if size > _MOST_BYTES:
                    return outlines, False
            return outlines, count <= MOST_MESSAGES and not scan.is_approximate
    return outlines, False
