"""One look at the workers and the broker, which counts and rules reason from."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from queuescope.shared.brokers.base import Depth
from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.protocol.traits import Traits
from queuescope.shared.workers.polls import Poll
from queuescope.shared.workers.reports import Worker


@dataclass(frozen=True)
class Observation:
    began_at: datetime
    # Since when every poll has reached the broker.
    polling_since: datetime
    poll: Poll
    # Every worker seen lately, each with its last report, whether or not it answered this poll.
    workers: list[Worker]
    depths: dict[str, Depth]
    # None on a broker that does not show them.
    unacked: list[Unacked] | None
    routes: Routes
    traits: Traits
    # The silent workers whose connection is known to have ended.
    disconnected: frozenset[str] = frozenset()

    @cached_property
    def silent(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.name not in self.poll.reports]

    def unheard_consumers(self, queue: str) -> int | None:
        """How many of the queue's consumers did not answer. None where the broker does not count them."""
        depth = self.depths.get(queue)
        if depth is None or (depth.consumers is None and depth.exists is not False):
            return None
        answered = sum(queue in report.queue_names for report in self.poll.reports.values())
        return max((depth.consumers or 0) - answered, 0)

    def silence_may_be_work(self, worker: Worker) -> bool:
        return worker.may_be_busy and worker.name not in self.disconnected

    def is_dead(self, worker: Worker, silence_seconds: float) -> bool:
        """Only to be trusted while the sampler has been reaching the broker for that long."""
        is_excused = worker.said_goodbye or self.silence_may_be_work(worker)
        return not is_excused and worker.silent_seconds >= silence_seconds

    def silent_seconds(self, worker: Worker) -> float:
        """How long the worker has been silent while it was being asked."""
        return min(worker.silent_seconds, (self.began_at - self.polling_since).total_seconds())
