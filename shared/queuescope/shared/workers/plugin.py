"""What Queuescope asks of a worker's plugin. Its commands go only to workers whose `stats` say that they have it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, Field

from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.masking import displayable
from queuescope.shared.brokers.ports.control import Command, Control
from queuescope.shared.protocol.messages import UNREADABLE, label, moment
from queuescope.shared.workers.reports import TakenTask, WorkerReport
from queuescope.shared.workers.subjects import MOST_LISTED, Subject, has_free_slot

Feature = Literal["held", "give_back", "run_now"]

HOW_TO_INSTALL = "Install queuescope-worker, and start the worker with `--include queuescope_worker`."

_PROTOCOL = 1
_ACTION_SECONDS = 8
_KEPT_BECAUSE = {
    "unsafe_queue": "Their queue is a broadcast or temporary one, or has a limit that could drop them.",
    "revoked": "They are revoked, which the next worker might not know.",
    "run_now": "They were told to run now, and elsewhere would wait for their ETA again.",
    "not_its_own": "The broker has delivered them again, or no longer lists them as this worker's.",
    "broker_error": "The broker refused them. See the worker's log.",
}


class KeptTasks(BaseModel):
    count: int
    reason: str


class GivenBack(BaseModel):
    worker: str
    count: int | None = Field(description="Tasks that are back on the broker. Null without an answer.")
    task_ids: list[str] = Field([], description="The first 1,000.")
    remaining: int = Field(0, description="Tasks that it is still returning.")
    kept: list[KeptTasks] = []
    holding_back: bool | None = Field(None, description="It takes no more until it has a free slot.")
    reason: str | None = Field(None, description="Why nothing came back.")


def why_unable(name: str, report: WorkerReport, feature: Feature) -> str | None:
    plugin = report.plugin
    if plugin is None:
        return f"This needs the worker plugin, which {name} does not have. {HOW_TO_INSTALL}"
    if plugin.protocol != _PROTOCOL:
        return f"{name} has version {plugin.version} of the plugin, which needs a newer Queuescope."
    if feature in plugin.off:
        return f"{name} cannot do this. {plugin.off[feature]}"
    if plugin.stopping and feature != "held":
        return f"{name} is shutting down, and returns what it holds once its running tasks have ended."
    return None


def able_workers(reports: Mapping[str, WorkerReport], feature: Feature) -> list[str]:
    return [name for name, report in reports.items() if not why_unable(name, report, feature)]


async def add_plugin_lists(control: Control, subjects: Collection[Subject]) -> set[str]:
    """Returns the workers whose rate-limited tasks are now known."""
    able = {each.name: each for each in subjects if not why_unable(each.name, each.report, "held")}
    known = {name for name, each in able.items() if each.report.plugin and not each.report.plugin.holds_tasks}
    for name in known:
        able[name].report.reserved, able[name].report.delayed = [], []
    commands = [
        Command(
            "queuescope_held",
            {"delayed": delayed, "most": MOST_LISTED},
            [name for name in able.keys() - known if able[name].has_too_many_etas != delayed],
        )
        for delayed in (True, False)
    ]
    for replies in await control.ask_each(commands):
        for name in replies.by_worker.keys() & able.keys():
            with suppress(*UNREADABLE):
                if _take_lists(able[name].report, replies.by_worker[name]):
                    known.add(name)
    return known


def _take_lists(report: WorkerReport, answer: dict[str, Any]) -> bool:
    running, reserved, delayed, limited = (
        None if answer[part] is None else [_taken(*row[:6]) for row in answer[part]]
        for part in ("running", "reserved", "delayed", "rate_limited")
    )
    report.running = report.running if running is None else running
    report.reserved = report.reserved if reserved is None else reserved
    report.delayed = report.delayed if delayed is None else delayed
    report.limited = limited or []
    return limited is not None


def _taken(task_id: Any, name: Any, queue: Any, started: Any, eta: Any, acknowledged: Any) -> TakenTask:
    return TakenTask(
        task_id=label(task_id),
        task_name=label(name),
        queue=None if queue is None else label(queue),
        started_at=moment(started),
        eta=moment(eta),
        acknowledged=bool(acknowledged),
    )


async def give_back(
    control: Control,
    reports: Mapping[str, WorkerReport],
    names: Collection[str],
    queues: Collection[str] | None = None,
) -> dict[str, GivenBack | Conflict]:
    """Has the named workers return what waits for a slot, or only what came from `queues`."""
    affected = set(queues or (queue for name in names for queue in reports[name].queue_names))
    # Otherwise the tasks might only move to the buffer of another worker that is just as busy.
    neighbours = [
        name
        for name in able_workers(reports, "give_back")
        if name not in names
        and affected & set(reports[name].queue_names)
        and not has_free_slot(reports[name])
    ]
    await control.ask(
        Command("queuescope_give_back", {"queues": sorted(affected), "only_new": True}, neighbours)
    )
    command = Command("queuescope_give_back", {"queues": queues and sorted(queues)}, names)
    answers = (await control.ask(command, _ACTION_SECONDS)).by_worker
    return {name: _refusal(name, answers.get(name)) or _given_back(name, answers.get(name)) for name in names}


def _refusal(name: str, answer: Any) -> Conflict | None:
    if isinstance(answer, dict) and "error" in answer:
        return Conflict(f"{name} refused. {displayable(str(answer['error']), 300)}")
    return None


def _given_back(name: str, answer: Any) -> GivenBack:
    with suppress(*UNREADABLE):
        kept = [
            KeptTasks(count=count, reason=_KEPT_BECAUSE.get(why, label(why)))
            for why, count in answer["kept"].items()
            if why != "other_queue"
        ]
        is_empty = not (answer["count"] or answer["remaining"] or kept)
        return GivenBack(
            worker=name,
            count=answer["count"],
            task_ids=[label(each) for each in answer["task_ids"]],
            remaining=answer["remaining"],
            kept=kept,
            holding_back=answer["holding_back"],
            reason="No task was waiting for a slot there." if is_empty else None,
        )
    return GivenBack(
        worker=name, count=None, reason="The worker did not answer. It may still give its tasks back."
    )


class Timers(BaseModel):
    """A worker's answer about one delayed task."""

    copies: int
    started: bool
    rate_limited: bool = False


async def find_timers(control: Control, names: Collection[str], task_id: str) -> dict[str, Timers]:
    command = Command("queuescope_run_now", {"task_id": task_id, "dry_run": True}, names)
    return _timers((await control.ask(command, 2)).by_worker)


async def fire_timer(control: Control, name: str, task_id: str) -> Timers | None:
    """None without an answer."""
    command = Command("queuescope_run_now", {"task_id": task_id}, [name])
    answers = (await control.ask(command, _ACTION_SECONDS)).by_worker
    if refusal := _refusal(name, answers.get(name)):
        raise refusal
    return _timers(answers).get(name)


def _timers(answers: Mapping[str, Any]) -> dict[str, Timers]:
    timers = {}
    for name, answer in answers.items():
        with suppress(*UNREADABLE):
            timers[name] = Timers.model_validate(answer)
    return timers
