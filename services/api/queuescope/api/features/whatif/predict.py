"""Predicts a queue's waits under each scenario. It only computes, so run it off the event loop."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from queuescope.api.features.whatif.fleet import Fleet
from queuescope.api.features.whatif.recording import Recording, Seconds
from queuescope.api.features.whatif.replay import replay
from queuescope.api.features.whatif.scenarios import Scenario, Setup, default_setups, set_up
from queuescope.api.features.whatif.split import Split
from queuescope.shared.base.errors import InvalidInput

MIN_RUNS = 50
MAX_CUSTOM_SCENARIOS = 10
MAX_LISTED_TASKS = 100
CLOSE_SHARE = 0.2
CLOSE_S = 0.25
# In a short recording, chance decides who is stuck behind a long task, so it is replayed several times.
MAX_REPLAYS = 15
REPLAYED_RUNS_BUDGET = 50_000


@dataclass(frozen=True, slots=True)
class Wait:
    p50: float
    p95: float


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
class Match:
    """`current` against reality, over the runs whose wait is known. With too few, only `summary` is set."""

    summary: str
    close: bool | None = None
    recorded: Wait | None = None
    modelled: Wait | None = None


@dataclass(frozen=True, slots=True)
class WhatIf:
    """With a `reason`, nothing could be predicted."""

    queue: str
    runs: int
    reason: str | None = None
    match: Match | None = None
    scenarios: tuple[Prediction, ...] = ()


def predict(queue: str, recording: Recording, fleet: Fleet, custom: Sequence[Scenario] = ()) -> WhatIf:
    """The default scenarios, then the custom ones. The same input always gives the same result."""
    if len(custom) > MAX_CUSTOM_SCENARIOS:
        raise InvalidInput(f"What-if takes at most {MAX_CUSTOM_SCENARIOS} custom scenarios at a time.")
    if reason := _why_not_predictable(recording, fleet):
        return WhatIf(queue, len(recording), reason)

    setups = default_setups(queue, recording, fleet)
    setups += [set_up(scenario, queue, recording, fleet) for scenario in custom]
    name, uses = Counter(each.name for each in setups).most_common(1)[0]
    if uses > 1:
        raise InvalidInput(f"There is already a scenario named {name!r}. Give each its own name.")

    busiest = np.argsort(-np.bincount(recording.task_index), kind="stable")[:MAX_LISTED_TASKS]
    runs_of = {recording.task_names[i]: np.flatnonzero(recording.task_index == i) for i in busiest}
    match, predictions = None, []
    for each in setups:
        if each.reason:
            predictions.append(Prediction(each.name, reason=each.reason))
            continue
        waits_s = _replay_setup(each, recording, fleet)
        predictions.append(_prediction(each, waits_s, runs_of))
        if each.name == "current":
            match = _match(recording, waits_s)
    return WhatIf(queue, len(recording), match=match, scenarios=tuple(predictions))


def is_close(predicted_s: float, real_s: float) -> bool:
    return abs(predicted_s - real_s) <= max(CLOSE_SHARE * real_s, CLOSE_S)


def _why_not_predictable(recording: Recording, fleet: Fleet) -> str | None:
    if not fleet.traits.delivery:
        return f"What-if models Redis and RabbitMQ, not {fleet.transport}."
    if len(recording) < MIN_RUNS:
        return f"There is not enough data: what-if needs {MIN_RUNS} finished runs and has {len(recording)}."
    if not fleet.workers:
        return "No known worker consumes this queue, so there is no fleet to replay its runs on."
    return None


def _replay_setup(setup: Setup, recording: Recording, fleet: Fleet) -> Seconds:
    """The waits, with a row for each replay and a column for each run."""
    if split := setup.split:
        is_long = recording.is_one_of(split.long.tasks)
        queues = [(~is_long, split.short.workers), (is_long, split.long.workers)]
    else:
        queues = [(np.ones(len(recording), dtype=np.bool_), setup.workers)]
    replays = min(max(REPLAYED_RUNS_BUDGET // len(recording), 1), MAX_REPLAYS)
    waits_s = np.empty((replays, len(recording)))
    for runs, workers in queues:
        due_s, runtime_s = recording.due_s[runs], recording.runtime_s[runs]
        for seed in range(replays):
            waits_s[seed, runs] = replay(due_s, runtime_s, replace(fleet, workers=workers), seed)
    return waits_s


def _percentiles(waits_s: Seconds) -> Wait:
    """Each replay's percentiles, then the median over the replays."""
    p50, p95 = np.median(np.percentile(waits_s, (50, 95), axis=1), axis=1).tolist()
    return Wait(p50, p95)


def _prediction(setup: Setup, waits_s: Seconds, runs_of: dict[str, NDArray[np.intp]]) -> Prediction:
    p95s = np.percentile(waits_s, 95, axis=1).tolist()
    return Prediction(
        setup.name,
        _percentiles(waits_s),
        p95_range=(min(p95s), max(p95s)) if len(p95s) > 1 else None,
        tasks=tuple(
            TaskWait(name, len(runs), _percentiles(waits_s[:, runs])) for name, runs in runs_of.items()
        ),
        workers=len(setup.workers),
        slots=sum(worker.concurrency for worker in setup.workers),
        split=setup.split,
        settings=setup.settings,
        commands=setup.commands,
        cost=" ".join(setup.costs) or "None.",
    )


def _match(recording: Recording, waits_s: Seconds) -> Match:
    known = ~np.isnan(recording.wait_s)
    if known.sum() < MIN_RUNS:
        return Match(f"The model is unchecked: fewer than {MIN_RUNS} runs have a recorded wait.")
    recorded = _percentiles(recording.wait_s[np.newaxis, known])
    modelled = _percentiles(waits_s[:, known])
    close = is_close(modelled.p95, recorded.p95)
    figures = f"its p95 wait is {modelled.p95:.2f} s against {recorded.p95:.2f} s"
    if close:
        return Match(f"The model matches what was recorded: {figures}.", close, recorded, modelled)
    if any(is_close(p95, recorded.p95) for p95 in np.percentile(waits_s[:, known], 95, axis=1).tolist()):
        summary = (
            f"The model matches what was recorded in only some replays: {figures}. Chance plays a large part "
            "in so few runs, so go by the ranges or choose a longer period."
        )
        return Match(summary, close, recorded, modelled)
    summary = (
        f"The model does not match what was recorded: {figures}. Treat the predictions as rough. The workers "
        "may have changed in this period, serve other queues too, or have other settings than assumed."
    )
    return Match(summary, close, recorded, modelled)
