"""Sends a task that a worker has registered, with arguments in JSON."""

import json
import math
import uuid
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, NoReturn

from kombu.utils.json import loads as read_as_worker
from pydantic import BeforeValidator, Field, field_validator

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.retries.examining import accepted_content_type, missing_queues
from queuescope.api.features.workers.orders import live_workers
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import Input
from queuescope.api.web.outputs import Output
from queuescope.shared.base.errors import BrokerUnavailable, Conflict, InvalidField, NotFound
from queuescope.shared.base.masking import displayable
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.publish import Refused
from queuescope.shared.protocol.composing import new_message
from queuescope.shared.protocol.messages import label
from queuescope.shared.protocol.shown_arguments import celery_text
from queuescope.shared.runs.resending import note_sending
from queuescope.shared.runs.rows import Texts
from queuescope.shared.workers.answers import ask_registered
from queuescope.shared.workers.reports import WorkerReport, load_workers

_DEEPEST = 50


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _from_text(value: Any) -> Any:
    """A form and the command line give JSON as text."""
    try:
        value = json.loads(value, parse_constant=_refuse_constant) if isinstance(value, str) else value
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    _check(value, 0)
    try:
        read_as_worker(json.dumps(value))
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError):
        raise ValueError(
            "a worker would discard the task, since Celery cannot read an object in it that has "
            "the keys __type__ and __value__"
        ) from None
    return value


def _check(value: Any, depth: int) -> None:
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} levels deep")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number in it is too large")
    if isinstance(value, int) and not abs(value) < 2**63:
        raise ValueError("a number beyond 64 bits would not arrive exactly")
    if isinstance(value, str):
        value.encode()
    for item in (
        [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        _check(item, depth + 1)


class SendTask(Input):
    args: Annotated[list[Any], BeforeValidator(_from_text)] = []
    kwargs: Annotated[dict[str, Any], BeforeValidator(_from_text)] = {}
    queue: str | None = Field(None, description="By default, where the workers' own settings route it.")
    task_id: uuid.UUID | None = Field(
        None, description="With an id of your own, a repeated request sends nothing."
    )
    dry_run: bool = Field(False, description="Only check it.")

    @field_validator("queue")
    @classmethod
    def _refuse_unstorable(cls, value: Any) -> Any:
        """The arguments go to the broker, and so need not fit the database's columns."""
        return super()._refuse_unstorable(value)


class Sent(Output):
    task_id: str
    task_name: str
    queue: str
    dry_run: bool
    warnings: list[str]


async def send_task(call: Call, task_name: str, request: SendTask) -> Sent:
    context, task_name = call.context, label(task_name.strip())
    publish = require(context.broker.publish)
    queue, warnings = await _choose_queue(context, task_name, request.queue)
    if not (content_type := await accepted_content_type(context)):
        raise Conflict("The workers do not all accept JSON. Add json to their accept_content.")
    task_id = str(request.task_id or uuid.uuid4())
    answer = Sent(
        task_id=task_id, task_name=task_name, queue=queue, dry_run=request.dry_run, warnings=warnings
    )
    if request.dry_run:
        return answer
    texts = (celery_text(tuple(request.args)), celery_text(request.kwargs))
    message = new_message(
        task_name, task_id, (request.args, request.kwargs), texts, content_type=content_type
    )
    args, kwargs = map(displayable, texts) if context.settings.store_args else ("", "")
    if not await note_sending(
        context.database, task_id, Texts(task_name, task_id, "", args, kwargs, 0, queue, ""), call.username
    ):
        raise Conflict(f"A task with the id {task_id} has been sent already.")
    details = {"task_id": task_id, "queue": queue} | ({"args": args, "kwargs": kwargs} if args else {})
    try:
        await publish.send_one((queue, message))
    except (Refused, BrokerUnavailable) as error:
        details["error"] = str(error)
        if isinstance(error, Refused):
            raise Conflict(f"The task was not sent. {error}") from None
        raise BrokerUnavailable(f"{error} The task {task_id} may or may not have been sent.") from None
    finally:
        context.forget_readings()
        await record_audit(context.database, call.username, "send_task", task_name, details)
    return answer


async def _choose_queue(context: Context, task_name: str, chosen: str | None) -> tuple[str, list[str]]:
    registered = await ask_registered(require(context.broker.control), await live_workers(context))
    knowing = {name for name, tasks in registered.items() if task_name in tasks}
    if not knowing or task_name.startswith("celery."):
        raise NotFound(f"No worker that answered has registered a task called {task_name!r}.")
    workers = await load_workers(context.database, context.settings.worker_silence_seconds)
    reports = {
        worker.name: worker.report for worker in workers if worker.report and worker.name in registered
    }
    consumers: dict[str, set[str]] = {}
    for name, report in reports.items():
        for consumed in report.queues or ():
            consumers.setdefault(consumed.name, set()).add(name)
    able = sorted(queue for queue, names in consumers.items() if names & knowing)
    queue = chosen or _routed_queue(
        task_name, {name: reports[name] for name in knowing & reports.keys()}, able
    )
    queue = queue if queue in able else queue.strip()
    if queue not in able or await missing_queues(context, {queue}):
        advice = (
            f"Choose one of {', '.join(able)}." if able else "None of them consumes any queue at present."
        )
        problem = (
            f"no worker that knows the task consumes {label(queue)!r}" if queue else "its route is not known"
        )
        raise InvalidField("queue", f"is {'invalid' if chosen else 'needed'}: {problem}. {advice}")
    unable = sorted(consumers[queue] - knowing)
    return queue, [f"{name} consumes {queue!r} too, and would discard this task." for name in unable[:5]]


def _routed_queue(task_name: str, reports: Mapping[str, WorkerReport], able: list[str]) -> str:
    """Empty if it is in doubt."""
    routed = {
        next(
            (queue for pattern, queue in config.routes if fnmatchcase(task_name, pattern)),
            able[0] if len(able) == 1 else config.default_queue or "celery",
        )
        for report in reports.values()
        if (config := report.config)
    } or set(able)
    return routed.pop() if len(routed) == 1 else ""
