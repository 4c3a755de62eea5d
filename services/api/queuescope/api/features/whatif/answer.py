"""Answers a what-if question from a queue's recorded runs and its workers."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, Field

from queuescope.api.features.whatif.fleet import Fleet, ModelledWorker
from queuescope.api.features.whatif.match import Match
from queuescope.api.features.whatif.predict import (
    MAX_CUSTOM_SCENARIOS,
    Prediction,
    Question,
    predict,
)
from queuescope.api.features.whatif.process import predict_apart, recording_of
from queuescope.api.features.whatif.recording import MIN_RUNS
from queuescope.api.features.whatif.scenarios import Scenario
from queuescope.api.features.whatif.summary import sum_up
from queuescope.api.features.whatif.unfinished import read_unfinished
from queuescope.api.web.context import Context, Kept
from queuescope.api.web.inputs import Input
from queuescope.api.web.windows import MOST_HOURS
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import Throttled
from queuescope.shared.doctor.findings import Findings
from queuescope.shared.queues.snapshots import fresh_seconds
from queuescope.shared.runs.timings import read_timings
from queuescope.shared.workers.prefetch import read_prefetch
from queuescope.shared.workers.reports import load_workers

MOST_RUNS = 100_000
_MOST_WAITING = 50_000
_PATIENCE_SECONDS = 5
_turn = Kept(lambda _: asyncio.Lock())


class OwnScenario(Scenario, Input):
    """A change to every worker of the queue. A field that is left out keeps each worker's own value."""


class Traffic(Input):
    minutes: Annotated[float, Field(gt=0, le=60 * MOST_HOURS)] = 60
    load: float = Field(1, ge=0.1, le=100, description="A multiple of the recorded traffic.")
    target_wait_seconds: float | None = Field(
        None, gt=0, description="Also find how many workers keep the p95 wait within this."
    )


class WhatIfBody(Traffic):
    scenarios: list[OwnScenario] = Field(
        [], max_length=MAX_CUSTOM_SCENARIOS, description="Tried after the default scenarios."
    )


class WhatIfAnswer(BaseModel):
    queue: str
    since: datetime
    runs: int
    unfinished: int = Field(
        description="Of the runs, those that still wait or run. Their runtimes are estimates."
    )
    truncated: bool = Field(description=f"Only the latest {MOST_RUNS:,} runs were replayed; see `since`.")
    reason: str | None = Field(description="Why there are no scenarios, such as not enough data.")
    summary: str | None = Field(None, description="Which scenarios help most.")
    fleet: list[ModelledWorker] = Field(description="The workers of the scenario `current`.")
    workers_needed: int | None = Field(description="For `target_wait_seconds`. Null if no number suffices.")
    match: Match | None
    scenarios: list[Prediction]


async def predict_waits(context: Context, queue: str, body: WhatIfBody) -> WhatIfAnswer:
    """One replay runs at a time."""
    turn = _turn(context)
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await turn.acquire()
    except TimeoutError:
        raise Throttled("Other what-if replays are running. Try again in a moment.") from None
    try:
        return await _replay(context, queue, body)
    finally:
        turn.release()


async def _replay(context: Context, queue: str, body: WhatIfBody) -> WhatIfAnswer:
    since = now() - timedelta(minutes=body.minutes)
    timings = await read_timings(context.database, queue, since, MOST_RUNS)
    runs = sum(map(len, timings.values()))
    if runs == MOST_RUNS:
        since = datetime.fromtimestamp(min(each["started"].min() for each in timings.values()), UTC)
    consumers, running_ids = await _read_fleet(context, queue, timings.keys())
    unfinished = await read_unfinished(context.database, queue, since, running_ids, timings, _MOST_WAITING)
    question = Question(body.scenarios, body.load, body.target_wait_seconds)
    if runs + unfinished.total + len(unfinished.retried) < MIN_RUNS:
        outcome = predict(queue, recording_of(timings, unfinished), consumers)
    else:
        outcome = await predict_apart(queue, timings, unfinished, consumers, question)
    return WhatIfAnswer(
        queue=queue,
        since=since,
        runs=outcome.runs,
        truncated=runs == MOST_RUNS,
        reason=outcome.reason,
        summary=sum_up(outcome, question, is_hoarded=await _is_hoarded(context, queue)),
        unfinished=unfinished.total,
        workers_needed=outcome.workers_needed,
        fleet=list(consumers.workers),
        match=outcome.match,
        scenarios=list(outcome.scenarios),
    )


async def _is_hoarded(context: Context, queue: str) -> bool:
    last = await Findings.load_fresh(context.database, context.settings)
    findings = last.findings if last else []
    return any((each.kind, each.queue) == ("prefetch_starvation", queue) for each in findings)


async def _read_fleet(context: Context, queue: str, task_names: Collection[str]) -> tuple[Fleet, list[str]]:
    """The queue's online workers or, when it has none, those that it had last; and its tasks that they run."""
    broker, settings = context.broker, context.settings
    known = [
        worker
        for worker in await load_workers(context.database)
        if worker.report and queue in worker.report.queue_names
    ]
    chosen = [worker for worker in known if worker.is_online(settings.worker_silence_seconds)]
    if known and not chosen:
        last_seconds = min(worker.silent_seconds for worker in known) + fresh_seconds(settings)
        chosen = [worker for worker in known if worker.silent_seconds <= last_seconds]
    workers = []
    for worker in chosen:
        if (report := worker.report) and (prefetch := read_prefetch(report, broker.traits)):
            late = set(report.config.late_ack_tasks if report.config else ())
            acks_late = late.issuperset(task_names) if task_names and late else prefetch.acks_late
            workers.append(
                ModelledWorker(
                    worker.name,
                    prefetch.slots,
                    prefetch.multiplier,
                    acks_late,
                    prefetch.disabled,
                    worker.version,
                    prefetch.set_on_command_line,
                )
            )
    online = (
        each.report for each in chosen if each.report and each.is_online(settings.worker_silence_seconds)
    )
    running_ids = [task.task_id for report in online for task in report.running or () if task.queue == queue]
    return Fleet(broker.traits, tuple(workers), broker.transport), running_ids
