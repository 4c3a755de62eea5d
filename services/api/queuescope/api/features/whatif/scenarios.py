"""The changes that can be tried, and the fleet, settings and cost that each one comes to."""

import json
import shlex
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from queuescope.api.features.whatif.fleet import Fleet, ModelledWorker, why_prefetch_cannot_be_disabled
from queuescope.api.features.whatif.recording import Recording
from queuescope.api.features.whatif.replay import GIVE_BACK_S
from queuescope.api.features.whatif.split import Split, SplitQueue, split_queue
from queuescope.shared.base.wording import counted
from queuescope.shared.runs.runtime_classes import divide_by_runtime
from queuescope.shared.workers.prefetch import DEFAULT_MULTIPLIER

DOUBLE_CONCURRENCY = "double_concurrency"
MOST_WORKERS = 1000
WorkerCount = Annotated[int, Field(ge=1, le=MOST_WORKERS)]
SlotCount = Annotated[int, Field(ge=1, le=1000)]
Multiplier = Annotated[int, Field(ge=0, le=1000, description="0 is unlimited.")]


class Scenario(BaseModel):
    """A change to every worker of the queue. A field that is left out keeps each worker's own value."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]
    workers: WorkerCount | None = None
    concurrency: SlotCount | None = None
    multiplier: Multiplier | None = None
    acks_late: bool | None = None
    disable_prefetch: bool | None = None
    give_back: bool = Field(False, description="Have a hoarding worker give its tasks back.")
    split: bool = Field(False, description="Give long tasks their own queue and workers.")


@dataclass(frozen=True, slots=True)
class Setup:
    """A scenario worked out for one fleet. With a `reason` it does not apply, and holds nothing else."""

    name: str
    workers: tuple[ModelledWorker, ...] = ()
    split: Split | None = None
    settings: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    costs: tuple[str, ...] = ()
    reason: str | None = None


def default_setups(queue: str, recording: Recording, fleet: Fleet) -> list[Setup]:
    scenarios = (
        Scenario(name="current"),
        Scenario(name="multiplier_1", multiplier=1),
        Scenario(name="multiplier_1_acks_late", multiplier=1, acks_late=True),
        Scenario(name="disable_prefetch", disable_prefetch=True),
        Scenario(name="split_queues", split=True),
    )
    return [
        *(set_up(scenario, queue, recording, fleet) for scenario in scenarios),
        _double_concurrency(fleet),
        set_up(Scenario(name="give_back", give_back=True), queue, recording, fleet),
    ]


def set_up(scenario: Scenario, queue: str, recording: Recording, fleet: Fleet) -> Setup:
    changes = scenario.model_dump(exclude={"name", "workers", "split", "give_back"}, exclude_none=True)
    workers = tuple(replace(worker, **changes) for worker in _resized(fleet.workers, scenario.workers))
    if scenario.disable_prefetch:
        for worker in workers:
            if reason := why_prefetch_cannot_be_disabled(fleet.traits, worker):
                return Setup(scenario.name, reason=reason)
    settings = tuple(f"{_SETTING_NAMES[field]} = {value}" for field, value in changes.items())
    plugin: tuple[str, ...] = ()
    if scenario.give_back:
        if len(workers) < 2:
            return Setup(scenario.name, reason="There is no other worker to take what this one gives back.")
        workers = tuple(replace(worker, gives_back=True) for worker in workers)
        settings += (f"auto_give_back = [{json.dumps(queue)}]  # in Queuescope's settings",)
        plugin = ("celery -A YOUR_APP worker --include queuescope_worker",)
    if not scenario.split:
        commands = _command_line_change(scenario.multiplier, workers) + plugin
        return Setup(scenario.name, workers, None, settings, commands, _costs(scenario, fleet, workers))

    classes = divide_by_runtime(recording.mean_runtime_s())
    if classes is None:
        return Setup(scenario.name, reason="This queue's task names do not divide into short and long ones.")
    split = split_queue(queue, recording, classes, workers, may_add=scenario.workers is None)
    if scenario.multiplier is None:
        split = replace(
            split,
            short=_with_multiplier(split.short, DEFAULT_MULTIPLIER),
            long=_with_multiplier(split.long, 1),
        )
    workers = split.short.workers + split.long.workers
    routes = "".join(f"    {name!r}: {{'queue': {split.long.queue!r}}},\n" for name in split.long.tasks)
    return Setup(
        scenario.name,
        workers,
        split,
        settings=(f"task_routes = {{\n{routes}}}", *settings),
        commands=(*_commands(split.short), *_commands(split.long), *plugin),
        costs=("A second deployment of workers.", *_costs(scenario, fleet, workers)),
    )


_SETTING_NAMES = {
    "concurrency": "worker_concurrency",
    "multiplier": "worker_prefetch_multiplier",
    "acks_late": "task_acks_late",
    "disable_prefetch": "worker_disable_prefetch",
}


def _double_concurrency(fleet: Fleet) -> Setup:
    scenario = Scenario(name=DOUBLE_CONCURRENCY)
    workers = tuple(replace(worker, concurrency=2 * worker.concurrency) for worker in fleet.workers)
    sizes = sorted({worker.concurrency for worker in workers})
    settings = tuple(f"worker_concurrency = {size}  # on workers that have {size // 2} now" for size in sizes)
    return Setup(scenario.name, workers, settings=settings, costs=_costs(scenario, fleet, workers))


def _resized(workers: tuple[ModelledWorker, ...], count: int | None) -> tuple[ModelledWorker, ...]:
    """Fewer workers drop the last ones; more repeat the present ones."""
    if count is None:
        return workers
    added = islice(cycle(workers), max(count - len(workers), 0))
    return (*workers[:count], *(replace(like, name=f"new worker {n}") for n, like in enumerate(added, 1)))


def _with_multiplier(side: SplitQueue, multiplier: int) -> SplitQueue:
    return replace(side, workers=tuple(replace(worker, multiplier=multiplier) for worker in side.workers))


def _command_line_change(multiplier: int | None, workers: tuple[ModelledWorker, ...]) -> tuple[str, ...]:
    if multiplier is None or not any(worker.multiplier_on_command_line for worker in workers):
        return ()
    if multiplier:
        return (f"celery -A YOUR_APP worker --prefetch-multiplier {multiplier}  # it overrides the setting",)
    return ("celery -A YOUR_APP worker  # without --prefetch-multiplier, which overrides the setting",)


def _commands(side: SplitQueue) -> list[str]:
    commands = []
    for concurrency, multiplier in sorted({(w.concurrency, w.multiplier) for w in side.workers}):
        # On the command line 0 means the default; only the setting makes it unlimited.
        option = f" --prefetch-multiplier {multiplier}" if multiplier else ""
        commands.append(f"celery -A YOUR_APP worker -Q {shlex.quote(side.queue)} -c {concurrency}{option}")
    return commands


def _costs(scenario: Scenario, fleet: Fleet, workers: tuple[ModelledWorker, ...]) -> tuple[str, ...]:
    added_workers = len(workers) - len(fleet.workers)
    added_slots = sum(w.concurrency for w in workers) - sum(w.concurrency for w in fleet.workers)
    costs = []
    if added_workers > 0:
        costs.append(f"{counted(added_workers, 'more worker')}.")
    if added_slots > 0:
        costs.append(f"{counted(added_slots, 'more slot')}, each a process's memory on prefork.")
        if added_workers <= 0:
            costs.append("Each worker's prefetch window widens with its concurrency.")
    if scenario.multiplier == 0:
        costs.append("Workers take the whole queue into memory.")
    if scenario.multiplier == 1 or scenario.disable_prefetch:
        costs.append("More round trips to the broker for short tasks.")
    if scenario.give_back:
        costs.append(f"Workers need the plugin, and a starved task still waits about {GIVE_BACK_S:g} s.")
    if scenario.acks_late:
        costs.append("Tasks must be idempotent: one that is interrupted runs again.")
    if scenario.disable_prefetch:
        costs.append("Needs Celery 5.6 or later, and Redis.")
    return tuple(costs)
