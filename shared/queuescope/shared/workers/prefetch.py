"""How much a worker may take ahead of its slots, worked out from what it reports."""

import re
from dataclasses import dataclass

from queuescope.shared.protocol.traits import Traits
from queuescope.shared.workers.reports import WorkerConfig, WorkerReport

DEFAULT_MULTIPLIER = 4


@dataclass(frozen=True, slots=True)
class Prefetch:
    slots: int
    multiplier: int  # 0 is unlimited
    acks_late: bool
    disabled: bool
    # The configuration says otherwise, so changing it there would do nothing.
    set_on_command_line: bool

    @property
    def window(self) -> int:
        """The most unacknowledged messages, apart from ETA tasks. 0 is unlimited."""
        return self.slots if self.disabled else self.slots * self.multiplier

    @property
    def buffer(self) -> int | None:
        """The most tasks that can wait behind full slots. None is unlimited."""
        if not self.window:
            return None
        return self.window - self.slots if self.acks_late or self.disabled else self.window


def read_prefetch(report: WorkerReport, traits: Traits) -> Prefetch | None:
    """None when the worker's replies do not tell."""
    slots = report.autoscale_max or report.concurrency
    if not slots or report.prefetch_count is None:
        return None
    config = report.config or WorkerConfig()
    configured = configured_multiplier(report)
    multiplier = _multiplier(report, slots, configured, config.eta_task_limit)
    return Prefetch(
        slots,
        multiplier,
        acks_late=config.acks_late,
        disabled=config.disable_prefetch and traits.can_disable_prefetch,
        set_on_command_line=report.config is not None and multiplier != configured,
    )


def _multiplier(report: WorkerReport, slots: int, configured: int, eta_task_limit: int | None) -> int:
    """`conf` omits a command-line multiplier, but the prefetch count is slots * multiplier + ETA tasks."""
    if not report.prefetch_count:
        return 0
    if report.tracking and report.tracking.multiplier:
        return report.tracking.multiplier
    delayed = len(report.delayed or ())
    window = report.prefetch_count - delayed
    # A limit caps the count and leaves it low afterwards. A long list of ETA tasks is older than the count.
    blurred = eta_task_limit is not None or report.delayed is None or delayed > 50
    if window < slots or ((blurred or window % slots) and (delayed or report.delayed is None)):
        return configured
    return max(round(window / slots), 1)


def count_etas(report: WorkerReport, multiplier: int | None) -> int | None:
    """The ETA tasks that the worker holds if that is its multiplier: each adds one to its prefetch count."""
    slots = report.autoscale_max or report.concurrency
    is_capped = report.config is None or report.config.eta_task_limit is not None
    if is_capped or not (slots and multiplier and report.prefetch_count):
        return None
    etas = report.prefetch_count - slots * multiplier
    return etas if etas >= 0 else None


def configured_multiplier(report: WorkerReport) -> int:
    configured = report.config.prefetch_multiplier if report.config else None
    return DEFAULT_MULTIPLIER if configured is None else configured


def is_celery_5_6_or_later(version: str | None) -> bool | None:
    """That release added worker_disable_prefetch and worker_eta_task_limit. None when it is unknown."""
    release = celery_release(version)
    return release >= (5, 6) if release else None


def celery_release(version: str | None) -> tuple[int, int] | None:
    found = re.match(r"\s*v?(\d+)\.(\d+)", version or "")
    return (int(found[1]), int(found[2])) if found else None
