"""Counts for a dry run which messages an operation would reach."""

from collections import Counter

from queuescope.api.features.browsing.known_queues import known_queue
from queuescope.api.features.operations.journal import Intent
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context
from queuescope.shared.protocol.entries import is_in_workflow


async def count_matches(context: Context, intent: Intent, answer: Operation) -> Counter[bool | None]:
    """Returns them by `is_in_workflow`. A broker that cannot be scanned leaves the answer as it is."""
    browse, selector = context.broker.browse, intent.selector(context)
    in_workflow: Counter[bool | None] = Counter()
    if not (browse and browse.scanner):
        return in_workflow
    async with browse.scanner.scan(await known_queue(context, intent.queue)) as scan:
        async for _, entries in scan.chunks():
            answer.scanned += len(entries)
            matches = entries if selector.selects_all else [entries[at] for at, _ in selector.select(entries)]
            in_workflow.update(map(is_in_workflow, matches))
    answer.matched, answer.in_workflows = in_workflow.total(), in_workflow[True]
    return in_workflow
