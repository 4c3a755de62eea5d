"""Retrying failed runs, and stopping a retry."""

from aiohttp import web

from queuescope.api.features.operations import run_retries
from queuescope.api.features.operations.retry_models import BulkRetry
from queuescope.api.features.runs.filters import RunFilter
from queuescope.api.pages.frame import ById, Confirmable, Pages, render, report
from queuescope.api.web.context import Call
from queuescope.api.web.roles import Role

routes = Pages()


class RetryForm(Confirmable):
    task_ids: list[str] | None = None
    queue: str | None = None
    per_second: float | None = None
    from_shown_arguments: bool = False
    unless_retried_since: str | None = None


@routes.post("/tasks/retry", role=Role.OPERATOR)
async def retry(call: Call, query: RunFilter, form: RetryForm) -> web.Response:
    wanted = query.model_dump(mode="json", exclude_none=True)
    body = form.model_dump(exclude={"confirmed"}) | {"filter": wanted or None, "dry_run": not form.confirmed}
    operation = await run_retries.retry_many(call, BulkRetry.parse(body))
    if form.confirmed:
        return report(call, "sheets/operation", operation=operation)
    queues = await call.context.queues.names()
    return render(call, "sheets/retry", operation=operation, wanted=wanted, form=form, queues=sorted(queues))


@routes.post("/tasks/retry-preview", role=Role.OPERATOR)
async def preview_again(call: Call, query: RunFilter, form: RetryForm) -> web.Response:
    return await retry(call, query, form.model_copy(update={"confirmed": False}))


@routes.post("/operation/stop", role=Role.OPERATOR)
async def stop(call: Call, query: ById) -> web.Response:
    return report(call, "sheets/operation", operation=await run_retries.stop(call, query.id))
