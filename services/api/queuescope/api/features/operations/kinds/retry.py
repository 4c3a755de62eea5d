"""Sends failed runs again, each exactly once.

A batch is first recorded, in one transaction with its runs' new attempts, and then sent with a receipt. So an
attempt that takes over offers the last batch again, and the broker takes it only if it has no receipt for it.
"""

import asyncio
import json
import time
from typing import Any, NamedTuple

import zstandard
from asyncpg import Record

from queuescope.api.features.operations.journal import Intent, Job
from queuescope.api.features.operations.kinds.base import OperationKind
from queuescope.api.features.operations.models import Operation
from queuescope.api.features.retries.examining import Options, Retryable, Verdict, count, examine
from queuescope.api.features.retries.outcomes import Counts
from queuescope.api.features.retries.state import QUERIES, RetryState
from queuescope.api.web.context import Context
from queuescope.api.web.roles import Role
from queuescope.shared.base.database import Database
from queuescope.shared.brokers.base import CHUNK_BYTES
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.journal import TakenOver
from queuescope.shared.brokers.ports.publish import Outgoing, Refused, Sender
from queuescope.shared.protocol.composing import afresh
from queuescope.shared.runs.kept_messages import read_messages
from queuescope.shared.runs.resending import note_resendings
from queuescope.shared.runs.stamps import use_stamps
from queuescope.shared.runs.store import RunStore
from queuescope.shared.workers.topology import adopt_topology

BATCH_RUNS = 1_000
_TURN_SECONDS = 0.25
_UNSENT = "Runs of that batch may show as queued without being so. Those become unknown in the end."


class RetryKind(OperationKind):
    role = Role.OPERATOR
    # Never applied: a batch changes its runs as it is recorded.
    run_change = "undo"

    async def preview(self, context: Context, intent: Intent, answer: Operation) -> None:
        return

    async def carry_out(self, job: Job) -> None:
        if job.error:
            return
        context = job.context
        await adopt_topology(context.database, context.broker)
        try:
            async with (
                require(context.broker.publish).open_sender(job.id) as sender,
                context.database.second_pool(1, use_stamps) as stamped,
            ):
                await _Retry(job, sender, stamped).run()
        except Refused as refusal:
            await job.give_up(f"{refusal} {_UNSENT}" if job.affected else str(refusal))

    async def clean_up(self, job: Job) -> None:
        await job.context.database.execute(QUERIES["clean_up"], job.id)
        await require(job.context.broker.publish).clean_up(job.id)

    def report(self, row: Record, operation: Operation) -> None:
        state = RetryState.model_validate(row["retry"])
        show_counts(operation, state.counts, state.options)
        operation.stopped_by = row["stopped_by"]
        operation.scanned = state.position
        if operation.state == "running":
            operation.progress = round(state.position / row["total"], 3)

    def audit_details(self, row: Record) -> dict[str, Any]:
        state = RetryState.model_validate(row["retry"])
        return state.selection | {
            "count": row["affected"],
            "by_source": state.counts.by_source,
            "skipped": +state.counts.skipped or None,
            "sent_to": state.options.queue,
            "per_second": state.options.per_second,
            "stopped_by": row["stopped_by"],
        }


def show_counts(operation: Operation, counts: Counts, options: Options) -> None:
    operation.count = operation.matched = operation.affected = counts.by_source.total()
    operation.by_source, operation.skipped = counts.sources(), counts.skips()
    operation.by_queue = dict(counts.by_queue.most_common())
    operation.queue = next(iter(counts.by_queue)) if len(counts.by_queue) == 1 else options.queue or ""
    operation.in_chords, operation.per_second = counts.in_chords, options.per_second
    operation.warnings += counts.warnings()


class _Batch(NamedTuple):
    verdicts: list[Verdict]
    # Both by task id: the runs that can be retried, and the messages of those that still have one.
    chosen: dict[str, Retryable]
    ready: dict[str, Outgoing]


class _Retry:
    def __init__(self, job: Job, sender: Sender, stamped: Database) -> None:
        self._job = job
        self._database = job.context.database
        self._sender = sender
        self._stamped = stamped
        self._store = RunStore()

    async def run(self) -> None:
        job = self._job
        state = await self._resume()
        per_second = state.options.per_second
        size = most = min(max(int(per_second * _TURN_SECONDS), 1), BATCH_RUNS) if per_second else BATCH_RUNS
        due_at, read_ahead = 0.0, None
        try:
            while state.position < job.total and not await self._is_stopped():
                if (wait := due_at - time.monotonic()) > 0:
                    await asyncio.sleep(min(wait, _TURN_SECONDS))
                    continue
                began = time.monotonic()
                batch = await (read_ahead or self._read(state, size))
                # Large messages make short batches, and then examining a full one each time would be a waste.
                size = min(2 * len(batch.verdicts), most)
                messages = await self._record(state, batch)
                # A paced retry would only let what it has read grow old.
                if not per_second and state.position < job.total:
                    read_ahead = asyncio.create_task(self._read(state, size))
                if messages:
                    await self._sender.send(job.chunks - 1, messages)
                    job.note_queue_changed()
                due_at = began + len(messages) / per_second if per_second else 0
        finally:
            if read_ahead:
                read_ahead.cancel()
                await asyncio.gather(read_ahead, return_exceptions=True)

    async def _is_stopped(self) -> bool:
        return bool(await self._database.fetchval(QUERIES["is_stopped"], self._job.id))

    async def _resume(self) -> RetryState:
        job = self._job
        if not (row := await self._database.fetchrow(QUERIES["resume"], job.id, job.attempt)):
            raise TakenOver
        job.affected, job.chunks = row["affected"], row["chunks"]
        if last := await self._database.fetchrow(QUERIES["last_batch"], job.id):
            await self._sender.send(last["number"], json.loads(zstandard.decompress(last["messages"])))
        return RetryState.model_validate(row["retry"])

    async def _read(self, state: RetryState, size: int) -> _Batch:
        task_ids = await self._database.fetchval(QUERIES["next_targets"], self._job.id, state.position, size)
        verdicts = _within_bytes(await examine(self._job.context, task_ids, state.options))
        chosen = {each.run["task_id"]: each for each in verdicts if isinstance(each, Retryable)}
        kept = await read_messages(self._database, [key for key, each in chosen.items() if not each.call])
        ready = {
            task_id: (each.queue, envelope)
            for task_id, each in chosen.items()
            if (envelope := afresh(kept[task_id]) if task_id in kept else each.rebuilt())
        }
        return _Batch(verdicts, chosen, ready)

    async def _record(self, state: RetryState, batch: _Batch) -> list[Outgoing]:
        job = self._job
        verdicts, chosen, ready = batch
        resendings = {task_id: chosen[task_id].resending() for task_id in ready}
        async with self._stamped.transaction() as connection:
            noted = await note_resendings(connection, self._store, resendings, job.username)
            task_ids = [task_id for task_id in ready if task_id in noted]
            messages = [ready[task_id] for task_id in task_ids]
            count(
                state.counts,
                [each for each in verdicts if isinstance(each, str) or each.run["task_id"] in noted],
            )
            state.counts.skipped["retried_meanwhile"] += len(chosen) - len(noted)
            state.position += len(verdicts)
            packed = zstandard.compress(json.dumps(messages).encode(), 1)
            chunks = await connection.fetchval(
                QUERIES["add_batch"], job.id, job.attempt, state.model_dump(), task_ids, packed
            )
            if chunks is None:
                raise TakenOver
        job.chunks, job.affected, job.scanned = chunks, job.affected + len(messages), state.position
        return messages


def _within_bytes(verdicts: list[Verdict]) -> list[Verdict]:
    size_bytes = 0
    for index, verdict in enumerate(verdicts):
        size_bytes += verdict.size_bytes if isinstance(verdict, Retryable) else 0
        if size_bytes > CHUNK_BYTES:
            return verdicts[: max(index, 1)]
    return verdicts
