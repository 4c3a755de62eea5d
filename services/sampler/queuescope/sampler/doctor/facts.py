"""What the rules reason from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property

from queuescope.shared.held.observation import Observation
from queuescope.shared.protocol.traits import Traits
from queuescope.shared.workers.reports import Worker, WorkerReport

# Evidence lists at most this many of anything. Its counts are complete.
LISTED = 20


@dataclass(frozen=True)
class Facts:
    seen: Observation
    # About one poll before. A task in motion can look stuck in one observation, but not in both.
    earlier: Observation
    paused: Set[str]
    silence_seconds: float

    @property
    def traits(self) -> Traits:
        return self.seen.traits

    @cached_property
    def workers(self) -> dict[str, Worker]:
        return {worker.name: worker for worker in self.seen.workers}

    def version_of(self, name: str) -> str | None:
        return self.workers[name].version if name in self.workers else None

    def steady_workers(self) -> Iterator[tuple[str, WorkerReport, WorkerReport]]:
        """Name, earlier report and present report of each worker that answered both polls in full."""
        for name, report in sorted(self.seen.poll.reports.items()):
            before = self.earlier.poll.reports.get(name)
            if before and before.pid == report.pid and is_complete(before) and is_complete(report):
                yield name, before, report

    def waiting(self, queue: str) -> int:
        """The queue's ready messages, if it had some at both polls and is not paused."""
        return ready(self.seen, queue) if ready(self.earlier, queue) and queue not in self.paused else 0


def ready(seen: Observation, queue: str) -> int:
    return (seen.depths[queue].ready or 0) if queue in seen.depths else 0


def is_complete(report: WorkerReport) -> bool:
    return None not in (report.concurrency, report.queues, report.running, report.reserved)


def free_slots(report: WorkerReport) -> int:
    slots = report.autoscale_max or report.concurrency or 0
    return max(slots - len(report.running or ()) - len(report.reserved or ()), 0)


def commonest(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common(LISTED))
