"""The sampler's per-queue figures."""

from datetime import datetime

from pydantic import BaseModel

from queuescope.shared.base.settings import Settings
from queuescope.shared.base.snapshots import Snapshot
from queuescope.shared.runs.figures import RunFigures

WAIT_WINDOW_SECONDS = 15 * 60


def fresh_seconds(settings: Settings) -> float:
    """How old a snapshot may be before its figures count as unknown."""
    return max(30, 3 * settings.worker_poll_interval_seconds)


class Taken(BaseModel):
    reserved: int | None = 0
    running: int | None = 0
    delayed: int | None = 0
    # Why a count is None.
    reason: str | None = None
    # The reserved and running tasks that are known, also when those counts are not.
    at_least: int = 0
    workers: list[str] = []

    @property
    def held(self) -> int | None:
        """Taken and not started."""
        return None if self.reserved is None or self.delayed is None else self.reserved + self.delayed


class Oldest(BaseModel):
    since: datetime
    is_lower_bound: bool
    # Of the oldest message at the front of a list. An older one may have been moved in behind it.
    task_id: str | None = None
    front_since: datetime | None = None


class TakenWork(Snapshot):
    """What the last poll of the workers and the broker showed."""

    stored_as = "held_work"
    workers_replied: list[str] = []
    # Since when every poll has reached the broker. A worker's silence counts only from then.
    polling_since: datetime
    queues: dict[str, Taken] = {}
    # For a queue that no worker holds or lists.
    others: Taken = Taken()
    oldest: dict[str, Oldest] = {}


class Flow(BaseModel):
    in_per_second: float | None
    out_per_second: float | None
    recent: RunFigures


class Flows(Snapshot):
    """Rates, and the figures of the last 15 minutes."""

    stored_as = "flows"
    queues: dict[str, Flow] = {}
    # How fast each queue's depth has been falling just now; 0 if it has not.
    fall_per_second: dict[str, float] = {}
    # Set when events may have been missed in that window.
    has_gap: bool = False
