"""How Celery's behaviour differs between brokers, for rules that must not name one."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Traits:
    # Whether workers ask for each message, or the broker deals them out. None where that is not modelled.
    delivery: Literal["pulled", "pushed"] | None = None
    can_disable_prefetch: bool = False
    # Whether a worker's window always grows with the ETA tasks that it holds.
    window_grows: bool = False
    # Otherwise a drained queue looks like one that does not exist.
    keeps_empty_queues: bool = True
    # Priorities are then separate lists, whose names depend on each client's transport options.
    has_priority_lists: bool = False
