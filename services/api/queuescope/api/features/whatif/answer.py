"""Answers a what-if question from a queue's recorded runs and its workers."""

import asyncio
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, Field

from queuescope.api.features.whatif.fleet import Fleet, ModelledWorker
from queuescope.api.features.whatif.predict import (
    MAX_CUSTOM_SCENARIOS,
    MIN_RUNS,
    Match,
    Prediction,
    is_close,
    predict,
)
from queuescope.api.features.whatif.process import predict_apart, recording_of
from queuescope.api.features.whatif.scenarios import Scenario
from queuescope.api.web.context import Context, Kept
from queuescope.api.web.inputs import Input
from queuescope.api.web.windows import MOST_HOURS
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import Throttled
from queuescope.shared.queues.snapshots import fresh_seconds
from queuescope.shared.runs.timings import read_timings
from queuescope.shared.workers.prefetch import read_prefetch
from queuescope.shared.workers.reports import load_workers

MOST_RUNS = 100_000
_PATIENCE_SECONDS = 5
_turn = Kept(lambda _: asyncio.Lock())


class OwnScenario(Scenario, Input):
    """A change to every worker of the queue. A field that is left out keeps each worker's own value."""


class WhatIfBody(Input):
    minutes: Annotated[float, Field(gt=0, le=60 * MOST_HOURS)] = 60
    scenarios: list[OwnScenario] = Field(
        [], max_length=MAX_CUSTOM_SCENARIOS, description="Tried after the default scenarios."
    )


class WhatIfAnswer(BaseModel):
    queue: str
    since: datetime
    runs: int
    truncated: bool = Field(description=f"Only the latest {MOST_RUNS:,} runs were replayed; see `since`.")
    reason: str | None = Field(description="Why there are no scenarios, such as not enough data.")
    summary: str | None = Field(None, description="Which scenarios help most.")
    fleet: list[ModelledWorker] = Field(description="The workers of the scenario `current`.")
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
    consumers = await _read_fleet(context, queue, timings.keys())
    if runs < MIN_RUNS:
        outcome = predict(queue, recording_of(timings), consumers)
    else:
        outcome = await predict_apart(queue, timings, consumers, body.scenarios)
    return WhatIfAnswer(
        queue=queue,
        since=since,
        runs=outcome.runs,
        truncated=runs == MOST_RUNS,
        reason=outcome.reason,
        summary=_summary(outcome.scenarios),
        fleet=list(consumers.workers),
        match=outcome.match,
        scenarios=list(outcome.scenarios),
    )


def _summary(scenarios: Iterable[Prediction]) -> str | None:
    """Waits that differ by less than the model's error count as equal."""
    p95s = {scenario.name: scenario.wait.p95 for scenario in scenarios if scenario.wait}
    if not p95s:
        return None
    lowest = min(p95s.values())
    best = [name for name, p95 in p95s.items() if is_close(lowest, p95)]
    if "current" in best:
        return "No scenario noticeably shortens the p95 wait of the runs that have finished."
    return (
        f"The p95 wait falls from {p95s['current']:,.2f} s to about {lowest:,.2f} s with: {', '.join(best)}."
    )


async def _read_fleet(context: Context, queue: str, task_names: Collection[str]) -> Fleet:
    """The queue's online workers or, when it has none, those that it had last."""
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
    return Fleet(broker.traits, tuple(workers), broker.transport)
