"""Clocks that are too far apart for waits, ETAs and expiries to be right."""

from collections.abc import Collection, Iterator

from queuescope.sampler.doctor.facts import LISTED, Facts
from queuescope.sampler.doctor.wording import some_of
from queuescope.shared.base.wording import duration
from queuescope.shared.doctor.findings import Finding, Fix
from queuescope.shared.runs.steps import CLOCKS_DIFFER_SECONDS

_EFFECT = "Waits between such clocks are left out, and countdowns and expiries are off by as much."


def find_skewed_clocks(facts: Facts, unmeasured: Collection[str], *, is_caught_up: bool) -> Iterator[Finding]:
    """`unmeasured` names the tasks whose wait was lately left out. A heartbeat that is read late looks behind."""
    offsets = {
        worker.name: round(worker.clock_offset_seconds)
        for worker in facts.seen.workers
        if worker.is_online(facts.silence_seconds)
        and (abs(worker.clock_offset_seconds) if is_caught_up else worker.clock_offset_seconds)
        > CLOCKS_DIFFER_SECONDS
    }
    if offsets:
        worst = max(offsets.values(), key=abs)
        summary = (
            f"The clock of {some_of(offsets)} is {'up to ' * (len(offsets) > 1)}{duration(abs(worst))} "
            f"{'ahead of' if worst > 0 else 'behind'} Queuescope's."
        )
    elif unmeasured:
        summary = f"The producers of {some_of(sorted(unmeasured))} have another time than the workers."
    else:
        return
    yield Finding(
        kind="clock_skew",
        severity="warning",
        worker=next(iter(offsets)) if len(offsets) == 1 else None,
        summary=f"{summary} {_EFFECT}",
        evidence={
            "ahead_by_seconds": dict(list(offsets.items())[:LISTED]),
            "task_names": sorted(unmeasured)[:LISTED],
        },
        fixes=[
            Fix(
                title="Synchronize the clocks of the producers, the workers and Queuescope",
                command="timedatectl set-ntp true",
                cost="When a worker's clock jumps ahead, the ETA tasks that it holds may fall due at once.",
            )
        ],
        will_not_help=["The timezone setting: events carry times in UTC."],
        key="clock_skew",
    )
