"""Decides for each run whether it can be retried, and from what. The preview and the retry both use this."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from asyncpg import Record
from pydantic import BaseModel

from queuescope.api.features.retries.outcomes import Counts, SkipReason, Source
from queuescope.api.features.retries.result_backend import StoredCall, read_calls
from queuescope.api.web.context import Context
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.composing import CONTENT_TYPES, JSON, Envelope, new_message
from queuescope.shared.protocol.events import SENT
from queuescope.shared.protocol.shown_arguments import is_plain, read_shown
from queuescope.shared.runs.attempts import attempts_of
from queuescope.shared.runs.resending import RETRYABLE, Resending
from queuescope.shared.runs.steps import AT, History, Step
from queuescope.shared.workers.topology import adopt_topology

_NOT_SHOWN = "(not shown)"
_queries = load_queries(__file__, "examining")


class Options(BaseModel):
    queue: str | None
    per_second: float | None
    from_shown_arguments: bool
    # Epoch seconds. A run that anybody has retried since then is left alone.
    asked_at: float


@dataclass(slots=True)
class Retryable:
    run: Record
    source: Source
    queue: str
    size_bytes: int
    # None for a kept message, which is read only when it is about to be sent.
    call: StoredCall | None = None
    content_type: str = JSON

    def resending(self) -> Resending:
        return Resending(self.queue, max((step[AT] for step in _steps(self.run)), default=0.0))

    def rebuilt(self) -> Envelope | None:
        if not (call := self.call):
            return None
        # The producer may have hidden a value, so the new message shows no more than the run does.
        texts = (self.run["args"] or _NOT_SHOWN, self.run["kwargs"] or _NOT_SHOWN)
        return new_message(
            call.task_name,
            self.run["task_id"],
            (call.args, call.kwargs),
            texts,
            content_type=self.content_type,
            root_id=self.run["root_id"],
            parent_id=self.run["parent_id"],
        )


Verdict = Retryable | SkipReason


def count(counts: Counts, verdicts: Sequence[Verdict]) -> None:
    for verdict in verdicts:
        if isinstance(verdict, str):
            counts.skipped[verdict] += 1
            continue
        counts.by_source[verdict.source] += 1
        counts.by_queue[verdict.queue] += 1
        counts.in_chords += verdict.run["may_be_in_chord"]
        counts.lost += verdict.run["status"] == "lost"
        if verdict.source == "result_backend":
            counts.unconfirmed += None in (read_shown(verdict.run["args"]), read_shown(verdict.run["kwargs"]))


async def examine(context: Context, task_ids: Sequence[str], options: Options) -> list[Verdict]:
    """In the order of `task_ids`."""
    runs = {run["task_id"]: run for run in await context.database.fetch(_queries["runs"], task_ids)}
    obstacles = {task_id: _obstacle(runs.get(task_id), options) for task_id in task_ids}
    calls = await read_calls(
        context,
        [
            task_id
            for task_id, run in runs.items()
            if not obstacles[task_id] and (not run["is_kept"] or run["status"] == "lost")
        ],
    )
    content_type = await accepted_content_type(context)
    verdicts = [
        obstacles[each] or _find_source(runs[each], calls.get(each), options, content_type)
        for each in task_ids
    ]
    missing = await missing_queues(context, {each.queue for each in verdicts if isinstance(each, Retryable)})
    return [
        "missing_queue" if isinstance(each, Retryable) and each.queue in missing else each
        for each in verdicts
    ]


async def missing_queues(context: Context, queues: set[str]) -> set[str]:
    """Those that could not take a message."""
    depths = await context.broker.depths(queues) if queues else {}
    is_needed = context.broker.traits.keeps_empty_queues
    return {name for name, depth in depths.items() if depth.ready is None or (is_needed and not depth.exists)}


def _steps(run: Record) -> Sequence[Step]:
    return History.unpack(run["history"], None, None).steps


def _obstacle(run: Record | None, options: Options) -> SkipReason | None:
    if not run:
        return "unknown"
    if run["status"] not in RETRYABLE:
        return "not_failed"
    if run["is_cancelled"]:
        return "cancelled"
    is_retried = any(kind == SENT and by and at > options.asked_at for at, kind, _, by, _ in _steps(run))
    return "retried_meanwhile" if is_retried else None


def _find_source(
    run: Record, stored: StoredCall | None, options: Options, content_type: str | None
) -> Verdict:
    if stored and stored.has_succeeded:
        return "succeeded"
    queue = options.queue or run["kept_queue"] or run["queue"]
    if run["is_kept"]:
        return Retryable(run, "kept_message", queue, run["size_bytes"]) if queue else "no_queue"
    call = _find_call(run, stored, options)
    if isinstance(call, str):
        return call
    if not content_type or (content_type != JSON and not is_plain([call.args, call.kwargs])):
        return "no_serializer"
    source: Source = "result_backend" if stored else "shown_arguments"
    return Retryable(run, source, queue, call.size_bytes, call, content_type) if queue else "no_queue"


def _find_call(run: Record, stored: StoredCall | None, options: Options) -> StoredCall | SkipReason:
    args, kwargs = read_shown(run["args"]), read_shown(run["kwargs"])
    if stored:
        return stored if args in (None, stored.args) and kwargs in (None, stored.kwargs) else "sources_differ"
    if not (isinstance(args, list) and isinstance(kwargs, dict) and run["task_name"]) or _may_be_replaced(
        run
    ):
        return "too_large" if run["size_bytes"] else "no_message"
    if not options.from_shown_arguments:
        return "only_shown"
    return StoredCall(run["task_name"], args, kwargs, False, len(run["args"]) + len(run["kwargs"]))


async def accepted_content_type(context: Context) -> str | None:
    """One that every worker is known to accept, if there is any. A worker discards any other message."""
    dialect = (await adopt_topology(context.database, context.broker)).dialect
    return CONTENT_TYPES.get(dialect.shared or "")


def _may_be_replaced(run: Record) -> bool:
    """After `replace`, a run shows its first task's name with its last task's arguments."""
    return any(
        later.retries <= earlier.retries and not later.requested_by
        for earlier, later in pairwise(attempts_of(_steps(run)))
    )
