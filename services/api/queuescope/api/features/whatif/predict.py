"""Predicts a queue's waits under each scenario. It only computes, so run it off the event loop."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from queuescope.api.features.whatif.fleet import Fleet, ModelledWorker
from queuescope.api.features.whatif.match import Match, compare
from queuescope.api.features.whatif.recording import MIN_RUNS, Recording, Seconds
from queuescope.api.features.whatif.replay import replay
from queuescope.api.features.whatif.scenarios import MOST_WORKERS, Scenario, Setup, default_setups, set_up
from queuescope.api.features.whatif.split import Split
from queuescope.api.features.whatif.waits import Wait, count_starved, summarise
from queuescope.shared.base.errors import InvalidInput

MAX_CUSTOM_SCENARIOS = 10
MAX_LISTED_TASKS = 100
# In a short recording, chance decides who is stuck behind a long task, so it is replayed several times.
MAX_REPLAYS = 15
REPLAYED_RUNS_BUDGET = 50_000


@dataclass(frozen=True, slots=True)
class TaskWait:
    name: str
    runs: int
    wait: Wait


@dataclass(frozen=True, slots=True)
class Prediction:
    """One scenario's outcome. If it does not apply, `wait` is None and `reason` says why."""

    name: str
    wait: Wait | None = None
    starved: int | None = None  # runs that waited for seconds while a slot was free
    p95_range: tuple[float, float] | None = None  # over the replays; None if there was only one
    reason: str | None = None
    tasks: tuple[TaskWait, ...] = ()  # the busiest first
    workers: int | None = None
    slots: int | None = None
    split: Split | None = None
    settings: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    cost: str | None = None


@dataclass(frozen=True, slots=True)
class WhatIf:
    """With a `reason`, nothing could be predicted."""

    queue: str
    runs: int
    reason: str | None = None
    match: Match | None = None
    scenarios: tuple[Prediction, ...] = ()
    workers_needed: int | None = None


@dataclass(frozen=True, slots=True)
class Question:
    scenarios: Sequence[Scenario] = ()
    load: float = 1
    target_wait_s: float | None = None


_DEFAULT_QUESTION = Question()


def predict(queue: str, recorded: Recording, fleet: Fleet, question: Question = _DEFAULT_QUESTION) -> WhatIf:
    """The default scenarios, then the custom ones. The same input always gives the same result."""
    if len(question.scenarios) > MAX_CUSTOM_SCENARIOS:
        raise InvalidInput(f"What-if takes at most {MAX_CUSTOM_SCENARIOS} custom scenarios at a time.")
    if reason := _why_not_predictable(recorded, fleet):
        return WhatIf(queue, len(recorded), reason)

    recording = recorded.under_load(question.load)
    setups = default_setups(queue, recording, fleet)
    needed = None
    if question.target_wait_s is not None:
        needed = _workers_needed(queue, recording, fleet, question.target_wait_s)
        if needed:
            setups.append(set_up(Scenario(name="enough_workers", workers=needed), queue, recording, fleet))
    setups += [set_up(scenario, queue, recording, fleet) for scenario in question.scenarios]
    name, uses = Counter(each.name for each in setups).most_common(1)[0]
    if uses > 1:
        raise InvalidInput(f"There is already a scenario named {name!r}. Give each its own name.")

    busiest = np.argsort(-np.bincount(recording.task_index), kind="stable")[:MAX_LISTED_TASKS]
    runs_of = {recording.task_names[i]: np.flatnonzero(recording.task_index == i) for i in busiest}
    predictions = tuple(
        Prediction(each.name, reason=each.reason)
        if each.reason
        else _prediction(each, recording, fleet, runs_of)
        for each in setups
    )
    match = compare(recorded, _replay_setup(setups[0], recorded, fleet))
    return WhatIf(queue, len(recorded), match=match, scenarios=predictions, workers_needed=needed)


def _workers_needed(queue: str, recording: Recording, fleet: Fleet, target_s: float) -> int | None:
    """The fewest workers like the present ones that keep the p95 wait within the target."""

    def suffices(count: int) -> bool:
        setup = set_up(Scenario(name="tried", workers=count), queue, recording, fleet)
        return summarise(_replay_setup(setup, recording, fleet)).p95 <= target_s

    too_few, enough = 0, min(len(fleet.workers), MOST_WORKERS)
    while not suffices(enough):
        if enough == MOST_WORKERS:
            return None
        too_few, enough = enough, min(4 * enough, MOST_WORKERS)
    return bisect_left(range(enough), True, too_few + 1, key=suffices)


def _why_not_predictable(recording: Recording, fleet: Fleet) -> str | None:
    if not fleet.traits.delivery:
        return f"What-if models Redis and RabbitMQ, not {fleet.transport}."
    if len(recording) < MIN_RUNS:
        return f"There is not enough data: what-if needs {MIN_RUNS} runs and has {len(recording)}."
    if not fleet.workers:
        return "No known worker consumes this queue, so there is no fleet to replay its runs on."
    return None


def _sides(setup: Setup, recording: Recording) -> list[tuple[NDArray[np.bool_], tuple[ModelledWorker, ...]]]:
    """Each queue's runs, and its workers."""
    if split := setup.split:
        is_long = recording.is_one_of(split.long.tasks)
        return [(~is_long, split.short.workers), (is_long, split.long.workers)]
    return [(np.ones(len(recording), dtype=np.bool_), setup.workers)]


def _replay_setup(setup: Setup, recording: Recording, fleet: Fleet) -> Seconds:
    """The waits, with a row for each replay and a column for each run."""
    replays = min(max(REPLAYED_RUNS_BUDGET // len(recording), 1), MAX_REPLAYS)
    waits_s = np.empty((replays, len(recording)))
    for runs, workers in _sides(setup, recording):
        due_s, runtime_s = recording.due_s[runs], recording.runtime_s[runs]
        for seed in range(replays):
            waits_s[seed, runs] = replay(due_s, runtime_s, replace(fleet, workers=workers), seed)
    return waits_s


def _prediction(
    setup: Setup, recording: Recording, fleet: Fleet, runs_of: dict[str, NDArray[np.intp]]
) -> Prediction:
    waits_s = _replay_setup(setup, recording, fleet)
    starved = [
        sum(
            count_starved(
                recording.due_s[runs],
                one[runs],
                recording.runtime_s[runs],
                sum(w.concurrency for w in workers),
            )
            for runs, workers in _sides(setup, recording)
        )
        for one in waits_s
    ]
    p95s = np.percentile(waits_s, 95, axis=1).tolist()
    return Prediction(
        setup.name,
        summarise(waits_s),
        starved=median_low(starved),
        p95_range=(min(p95s), max(p95s)) if len(p95s) > 1 else None,
        tasks=tuple(TaskWait(name, len(runs), summarise(waits_s[:, runs])) for name, runs in runs_of.items()),
        workers=len(setup.workers),
        slots=sum(worker.concurrency for worker in setup.workers),
        split=setup.split,
        settings=setup.settings,
        commands=setup.commands,
        cost=" ".join(setup.costs) or "None.",
    )
