"""Figures by task name."""

from collections.abc import Callable
from typing import Literal

from aiohttp import web

from queuescope.api.features.insights.by_task import InsightsQuery, TaskInsight, read_insights
from queuescope.api.pages.frame import Pages, render
from queuescope.api.web.context import Call
from queuescope.api.web.readings import page_reading

routes = Pages()

_MOST_ROWS = 300
_ORDERS: dict[str, Callable[[TaskInsight], float | None]] = {
    "runs": lambda task: task.runs,
    "failures": lambda task: task.failure_rate,
    "failed": lambda task: task.failed,
    "retries": lambda task: task.retried,
    "runtime": lambda task: task.runtime.p95,
    "wait": lambda task: task.wait.p95,
    "worst_wait": lambda task: task.wait.max,
}


class InsightsView(InsightsQuery):
    sort: Literal["runs", "failures", "failed", "retries", "runtime", "wait", "worst_wait"] = "runs"


@routes.page("/insights")
async def insights_page(call: Call, query: InsightsView) -> web.Response:
    key = ("insights", query.hours, query.queue, query.task_name)
    reading = await page_reading(
        call.context, key, lambda: read_insights(call.context, query), call.max_age_seconds
    )
    tasks = sorted(
        reading.value.tasks if reading.value else [], key=lambda task: -(_ORDERS[query.sort](task) or 0)
    )
    queues = await call.context.queues.names()
    return render(call, "insights", reading=reading, tasks=tasks[:_MOST_ROWS], query=query, queues=queues)
