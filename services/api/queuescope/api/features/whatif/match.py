"""Whether the model, on the present workers, gives the waits that were recorded."""

from dataclasses import dataclass

import numpy as np

from queuescope.api.features.whatif.recording import MIN_RUNS, Recording, Seconds
from queuescope.api.features.whatif.waits import Wait, is_close, summarise
from queuescope.shared.base.wording import duration

# The worst wait is one run's, so a hiccup of the machine moves it.
_WORST_WAIT_SLACK_S = 2.0


@dataclass(frozen=True, slots=True)
class Match:
    """`current` against reality, over the runs whose wait is known. With too few, only `summary` is set."""

    summary: str
    close: bool | None = None
    recorded: Wait | None = None
    modelled: Wait | None = None


def compare(recording: Recording, waits_s: Seconds) -> Match:
    known = ~np.isnan(recording.wait_s)
    if known.sum() < MIN_RUNS:
        return Match(f"The model is unchecked: fewer than {MIN_RUNS} runs have a recorded wait.")
    # A run that still waits may wait longer yet, so the model is held only to its wait so far.
    waits_s = np.where(recording.is_waiting, np.minimum(waits_s, recording.wait_s), waits_s)[:, known]
    recorded, modelled = summarise(recording.wait_s[np.newaxis, known]), summarise(waits_s)
    figures = (
        f"its p95 wait is {duration(modelled.p95)} against {duration(recorded.p95)}, "
        f"and its worst {duration(modelled.max)} against {duration(recorded.max)}"
    )
    if _fits(modelled, recorded):
        return Match(f"The model matches what was recorded: {figures}.", True, recorded, modelled)
    if any(_fits(summarise(one[np.newaxis]), recorded) for one in waits_s):
        summary = (
            f"The model matches what was recorded in only some replays: {figures}. Chance plays a large part "
            "in so few runs, so go by the ranges or choose a longer period."
        )
    else:
        summary = (
            f"The model does not match what was recorded: {figures}. Treat the predictions as rough. The workers "
            "may have changed in this period, serve other queues too, or have other settings than assumed."
        )
    return Match(summary, False, recorded, modelled)


def _fits(modelled: Wait, recorded: Wait) -> bool:
    worst_fits = (
        is_close(modelled.max, recorded.max) or abs(modelled.max - recorded.max) <= _WORST_WAIT_SLACK_S
    )
    return worst_fits and is_close(modelled.p95, recorded.p95)
