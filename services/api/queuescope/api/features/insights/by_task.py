"""Counts, failure rates, runtimes and waits by task name."""

from datetime import datetime

from pydantic import BaseModel, Field

from queuescope.api.features.insights.ranges import Name
from queuescope.api.features.insights.series import RunCounts
from queuescope.api.web.context import Context
from queuescope.api.web.windows import Window
from queuescope.shared.runs.figures import read_run_figures, window_start
from queuescope.shared.runs.ingest_status import Gap, read_ingest_status
from queuescope.shared.runs.percentiles import Percentiles


class InsightsQuery(Window):
    queue: str | None = None
    task_name: Name | None = None


class TaskInsight(RunCounts):
    task_name: str | None
    runs: int = Field(description="Those that ended in the window.")
    failure_rate: float | None = Field(description="Failed, out of those that failed or succeeded.")
    runtime: Percentiles
    wait: Percentiles
    broker_wait: Percentiles
    buffer_wait: Percentiles


class Insights(BaseModel):
    since: datetime = Field(description="Up to a few percent earlier than asked: old figures come in spans.")
    tasks: list[TaskInsight]
    gaps: list[Gap]


async def read_insights(context: Context, query: InsightsQuery) -> Insights:
    database = context.database
    since = await window_start(database, query.since())
    figures = await read_run_figures(
        database, since, "task_name", queue=query.queue, task_name=query.task_name
    )
    tasks = [
        TaskInsight(
            task_name=name or None,
            runs=each.succeeded + each.failed + each.revoked + each.rejected,
            failure_rate=each.failure_rate,
            **dict(each),
        )
        for name, each in figures.items()
    ]
    tasks = [task for task in tasks if task.runs or task.sent or task.started or task.retried]
    tasks.sort(key=lambda task: (-task.runs, task.task_name or ""))
    return Insights(since=since, tasks=tasks, gaps=(await read_ingest_status(database, since)).gaps)
