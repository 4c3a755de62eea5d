"""The sentence that answers the question."""

from queuescope.api.features.whatif.predict import Question, WhatIf
from queuescope.api.features.whatif.scenarios import DOUBLE_CONCURRENCY, MOST_WORKERS
from queuescope.api.features.whatif.waits import STARVED_S, is_close
from queuescope.shared.base.wording import counted, duration


def sum_up(outcome: WhatIf, question: Question, *, is_hoarded: bool = False) -> str | None:
    """`is_hoarded` means that the doctor finds prefetch starvation on the queue."""
    if not outcome.scenarios:
        return None
    traffic = "" if question.load == 1 else f" at {question.load:g} times the traffic"
    if (target_s := question.target_wait_s) is None:
        return _best(outcome, traffic, is_hoarded or bool(outcome.scenarios[0].starved))
    goal = f"the p95 wait within {duration(target_s)}{traffic}"
    if outcome.workers_needed is None:
        return f"Not even {MOST_WORKERS:,} workers like the present ones keep {goal}."
    needed, present = counted(outcome.workers_needed, "worker"), outcome.scenarios[0].workers
    return f"It takes {needed} like the present {present:,} to keep {goal}."


def _best(outcome: WhatIf, traffic: str, is_hoarded: bool) -> str:
    """Starvation comes first, since p95 hides it. Waits that differ by less than the model's error count as equal."""
    current = outcome.scenarios[0]
    assert current.wait
    # Spare slots can hide starvation in one recording, but it returns, with a wider window, once they are full.
    advised = [each for each in outcome.scenarios if not (is_hoarded and each.name == DOUBLE_CONCURRENCY)]
    waits = {each.name: each.wait for each in advised if each.wait}
    starved = {each.name: each.starved or 0 for each in advised if each.wait}
    fewest = min(starved.values())
    if fewest < starved["current"]:
        worst = {name: waits[name].max for name in waits if starved[name] == fewest}
        return (
            f"Starved runs fall from {starved['current']:,} to {fewest:,}{traffic}, and the worst wait goes from "
            f"{duration(current.wait.max)} to about {duration(min(worst.values()))}, with: {', '.join(_lowest(worst))}."
        )
    p95s, worsts = (
        {name: wait.p95 for name, wait in waits.items()},
        {name: wait.max for name, wait in waits.items()},
    )
    for what, figures, least_gain_s in (("p95", p95s, 0), ("worst", worsts, STARVED_S)):
        best, lowest = _lowest(figures), min(figures.values())
        if "current" not in best and figures["current"] - lowest > least_gain_s:
            return (
                f"The {what} wait falls from {duration(figures['current'])} to about {duration(lowest)}{traffic} "
                f"with: {', '.join(best)}."
            )
    none = "More concurrency widens the window that hoards tasks, and no other" if is_hoarded else "No"
    return f"{none} scenario noticeably shortens the p95 or the worst wait{traffic}."


def _lowest(figures: dict[str, float]) -> list[str]:
    lowest = min(figures.values())
    return [name for name, figure in figures.items() if is_close(lowest, figure)]
