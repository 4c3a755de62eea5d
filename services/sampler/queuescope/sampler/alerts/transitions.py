"""Which incidents a check opens, keeps and resolves."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from queuescope.sampler.alerts.checks import Assessment, Check
from queuescope.shared.alerts.incidents import Ending


class Patience(NamedTuple):
    open_after_seconds: float
    resolve_after_seconds: float
    # Before it opens, trouble may let up for this long. A figure that hovers at its limit would otherwise never count.
    dip_seconds: float = 0


class Memory(NamedTuple):
    """By subject, in epoch seconds: since when unopened trouble has lasted, and since when trouble has let up."""

    pending: Mapping[str, float] = {}
    clearing: Mapping[str, float] = {}


@dataclass
class Transitions:
    # All by subject. `active` holds the incidents to open and those that stay open.
    active: dict[str, Assessment] = field(default_factory=dict)
    began: dict[str, float] = field(default_factory=dict)
    resolved: dict[str, Ending] = field(default_factory=dict)
    pending: dict[str, float] = field(default_factory=dict)
    clearing: dict[str, float] = field(default_factory=dict)


def plan_transitions(
    check: Check, open_subjects: Collection[str], memory: Memory, patience: Patience, now_seconds: float
) -> Transitions:
    """A check without data starts either count again."""
    plan = Transitions()
    for subject, assessment in (dict.fromkeys(open_subjects, check.others) | check.verdicts).items():
        clear_since = memory.clearing.get(subject, now_seconds)
        if subject in open_subjects:
            if assessment.firing is False and now_seconds - clear_since >= patience.resolve_after_seconds:
                plan.resolved[subject] = Ending(assessment.text, clear_since)
                continue
            plan.active[subject] = assessment
            if assessment.firing is False:
                plan.clearing[subject] = clear_since
        elif assessment.firing:
            since = (
                assessment.since.timestamp() if assessment.since else memory.pending.get(subject, now_seconds)
            )
            if now_seconds - since >= patience.open_after_seconds:
                plan.active[subject], plan.began[subject] = assessment, since
            else:
                plan.pending[subject] = since
        elif (
            assessment.firing is False
            and subject in memory.pending
            and now_seconds - clear_since < patience.dip_seconds
        ):
            plan.pending[subject], plan.clearing[subject] = memory.pending[subject], clear_since
    return plan


def explain_unchecked(check: Check) -> str | None:
    unknown = [verdict for verdict in check.verdicts.values() if verdict.firing is None]
    if not unknown:
        return check.others.text if check.others.firing is None else None
    first = unknown[0]
    more = f" and {len(unknown) - 1:,} more" if unknown[1:] else ""
    return f"{first.queue}{more}: {first.text}" if first.queue else first.text
