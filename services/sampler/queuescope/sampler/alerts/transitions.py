"""Which incidents a check opens, keeps and resolves."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from queuescope.sampler.alerts.checks import Assessment, Check


@dataclass
class Transitions:
    # All by subject. `active` holds the incidents to open and those that stay open.
    active: dict[str, Assessment] = field(default_factory=dict)
    resolved: dict[str, str] = field(default_factory=dict)
    pending: dict[str, float] = field(default_factory=dict)


def plan_transitions(
    check: Check,
    open_subjects: Collection[str],
    pending: Mapping[str, float],
    lasting_seconds: float,
    now_seconds: float,
) -> Transitions:
    """`pending` says since when a subject has been firing. A check without data starts that count again."""
    plan = Transitions()
    for subject, verdict in (dict.fromkeys(open_subjects, check.others) | check.verdicts).items():
        if subject in open_subjects:
            if verdict.firing is False:
                plan.resolved[subject] = verdict.text
            else:
                plan.active[subject] = verdict
        elif verdict.firing:
            since = verdict.since.timestamp() if verdict.since else pending.get(subject, now_seconds)
            if now_seconds - since >= lasting_seconds:
                plan.active[subject] = verdict
            else:
                plan.pending[subject] = since
    return plan


def explain_unchecked(check: Check) -> str | None:
    unknown = [verdict for verdict in check.verdicts.values() if verdict.firing is None]
    if not unknown:
        return check.others.text if check.others.firing is None else None
    first = unknown[0]
    more = f" and {len(unknown) - 1:,} more" if unknown[1:] else ""
    return f"{first.queue}{more}: {first.text}" if first.queue else first.text
