"""The workers that consume a queue, as far as prefetching goes."""

from dataclasses import dataclass

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.protocol.traits import Traits
from queuescope.shared.workers.prefetch import DEFAULT_MULTIPLIER, is_celery_5_6_or_later


@dataclass(frozen=True, slots=True)
class ModelledWorker:
    name: str
    concurrency: int
    multiplier: int = DEFAULT_MULTIPLIER  # 0 is unlimited
    acks_late: bool = False
    disable_prefetch: bool = False
    version: str | None = None  # Celery's
    # The command line wins over the setting.
    multiplier_on_command_line: bool = False
    gives_back: bool = False

    def __post_init__(self) -> None:
        if self.concurrency < 1 or self.multiplier < 0:
            raise InvalidInput(
                f"Worker {self.name} needs a concurrency of at least 1 and a multiplier of at least 0."
            )


@dataclass(frozen=True, slots=True)
class Fleet:
    traits: Traits
    workers: tuple[ModelledWorker, ...]
    transport: str = "this broker"  # only for messages
    round_trip_s: float = 0.0005  # between a worker and the broker


def why_prefetch_cannot_be_disabled(traits: Traits, worker: ModelledWorker) -> str | None:
    if not traits.can_disable_prefetch:
        return "worker_disable_prefetch works only on Redis; Celery ignores it on this broker."
    recent = is_celery_5_6_or_later(worker.version)
    if recent is None:
        return f"worker_disable_prefetch needs Celery 5.6 or later, and {worker.name}'s version is unknown."
    if not recent:
        return f"worker_disable_prefetch needs Celery 5.6 or later, and {worker.name} runs {worker.version}."
    return None
