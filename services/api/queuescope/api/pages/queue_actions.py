"""Acting on a queue and its messages, and following or undoing the operations that result."""

from aiohttp import web

from queuescope.api.features.browsing.models import MessageFilter
from queuescope.api.features.held import pauses
from queuescope.api.features.operations import reports, requests
from queuescope.api.features.operations.models import Action, BulkAction, OperationQuery, Preview, Removal
from queuescope.api.pages.frame import ByName, Confirmable, Pages, render, report
from queuescope.api.pages.queues import find_queue
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import PageQuery
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import InvalidInput

routes = Pages()


class MessageChoice(ByName, MessageFilter):
    action: Action


class MessageForm(Confirmable):
    task_ids: list[str] | None = None
    message_ids: list[str] | None = None
    target: str | None = None
    permanent: bool = False


class PurgeForm(Confirmable):
    typed_name: str = ""
    permanent: bool = False


class OneOperation(PageQuery):
    id: str


@routes.post("/queue/messages", role=Role.OPERATOR)
async def act_on_messages(call: Call, query: MessageChoice, form: MessageForm) -> web.Response:
    if query.action is Action.MOVE and not form.target:
        call.require(Role.ADMIN)
        targets = [
            queue
            for queue in (await call.context.queues.read(call.max_age_seconds)).queues
            if queue.name != query.name
        ]
        return render(call, "sheets/move_target", query=query, form=form, targets=targets)
    wanted = query.model_dump(include={"task_name", "q"}, exclude_none=True)
    action = BulkAction.parse(
        form.model_dump(exclude={"confirmed"})
        | {"action": query.action, "filter": wanted or None, "dry_run": not form.confirmed}
    )
    operation = await requests.act_on_matching(call, query.name, action)
    if form.confirmed:
        return report(call, "sheets/operation", operation=operation)
    return render(call, "sheets/act_on_messages", operation=operation, query=query, form=form)


@routes.post("/queue/purge", role=Role.ADMIN)
async def purge(call: Call, query: ByName, form: PurgeForm) -> web.Response:
    if not form.confirmed:
        has_trash = bool(call.context.broker.purge.trash)
        operation = await requests.purge(call, query.name, Removal(dry_run=True, permanent=not has_trash))
        return render(call, "sheets/purge", operation=operation, has_trash=has_trash)
    # A name can hold line breaks and runs of spaces, which a page does not show.
    if form.typed_name.split() != query.name.split():
        raise InvalidInput(f"That is not the queue's name, so nothing was purged. Type {query.name}.")
    operation = await requests.purge(call, query.name, Removal(permanent=form.permanent))
    return report(call, "sheets/operation", operation=operation)


@routes.post("/queue/census", role=Role.OPERATOR)
async def count_exactly(call: Call, query: ByName, form: Confirmable) -> web.Response:
    operation = await requests.count_exactly(call, query.name, Preview(dry_run=not form.confirmed))
    if form.confirmed:
        return report(call, "sheets/operation", operation=operation)
    return render(call, "sheets/census", operation=operation)


@routes.post("/queue/pause", role=Role.OPERATOR)
async def pause(call: Call, query: ByName, form: Confirmable) -> web.Response:
    if not form.confirmed:
        return render(
            call,
            "sheets/pause",
            queue=find_queue((await call.context.queues.read(call.max_age_seconds)).queues, query.name),
        )
    return report(call, "sheets/paused", result=await pauses.pause_queue(call, query.name))


@routes.post("/queue/resume", role=Role.OPERATOR)
async def resume(call: Call, query: ByName) -> web.Response:
    return report(call, "sheets/paused", result=await pauses.resume_queue(call, query.name))


@routes.page("/operations")
async def operations_page(call: Call, query: OperationQuery) -> web.Response:
    return render(call, "operations", listing=await reports.list_operations(call.context, query), query=query)


@routes.page("/operation")
async def operation_page(call: Call, query: OneOperation) -> web.Response:
    operation = await reports.read_operation(call.context, query.id)
    task_ids = await reports.list_task_ids(call.context, query.id, query)
    return render(call, "operation", operation=operation, task_ids=task_ids, query=query)


@routes.post("/operation/undo", role=Role.ADMIN)
async def undo(call: Call, query: OneOperation, form: Confirmable) -> web.Response:
    operation = await requests.undo(call, query.id, Preview(dry_run=not form.confirmed))
    if form.confirmed:
        return report(call, "sheets/operation", operation=operation)
    return render(call, "sheets/undo", operation=operation, operation_id=query.id)
