"""Counts for a dry run which messages an operation would reach."""

from collections import Counter

from queuescope.api.features.browsing.known_queues import known_queue
from queuescope.api.features.browsing.looking import summarise
from queuescope.api.features.browsing.models import Example
from queuescope.api.features.browsing.recorded import find_waiting
from queuescope.api.features.operations.journal import Intent
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context
from queuescope.shared.base.wording import counted
from queuescope.shared.brokers.ports.browse import Waiting
from queuescope.shared.protocol.entries import is_cancelled, is_in_workflow

EXAMPLES = 5


async def count_matches(context: Context, intent: Intent, answer: Operation) -> Counter[bool | None]:
    """Returns them by `is_in_workflow`. A broker that cannot be scanned is judged by its recorded runs."""
    browse, selector = context.broker.browse, intent.selector(context)
    in_workflow: Counter[bool | None] = Counter()
    if not (browse and browse.scanner):
        if not selector.selects_all:
            await _count_recorded(context, intent, answer)
        return in_workflow
    skips_cancelled, selector.skips_cancelled = selector.skips_cancelled, False
    async with browse.scanner.scan(await known_queue(context, intent.queue)) as scan:
        async for first, entries in scan.chunks():
            answer.scanned += len(entries)
            matches = entries if selector.selects_all else [entries[at] for at, _ in selector.select(entries)]
            if skips_cancelled:
                live = [raw for raw in matches if not is_cancelled(raw)]
                answer.already_cancelled += len(matches) - len(live)
                matches = live
            if intent.wants_one:
                matches = matches[: 1 - in_workflow.total()]
            for raw in matches[: EXAMPLES - len(answer.examples)]:
                answer.examples.append(_example(Waiting.of_entry(first, raw, selector)))
            in_workflow.update(map(is_in_workflow, matches))
    answer.matched, answer.in_workflows = in_workflow.total(), in_workflow[True]
    return in_workflow


async def _count_recorded(context: Context, intent: Intent, answer: Operation) -> None:
    selector = intent.selector(context)
    found = await find_waiting(context, intent.queue, intent.total, selector, limit=EXAMPLES)
    answer.matched, answer.already_cancelled = found.matched, found.already_cancelled
    answer.examples = [_example(each) for each in found.page]
    answer.unrecorded = (
        0 if 0 < selector.id_count <= found.matched + found.already_cancelled else found.unrecorded
    )
    answer.warnings.append(
        "This count comes from recorded runs. The action itself reads every message, and takes each that matches."
    )
    if answer.unrecorded:
        answer.warnings.append(
            f"The recorded runs say too little about {counted(answer.unrecorded, 'waiting message')}, which may "
            "match too. An exact census records their task names and ids."
        )


def _example(waiting: Waiting) -> Example:
    return Example(**summarise(waiting).model_dump(include=set(Example.model_fields)))
