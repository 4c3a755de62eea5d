"""What the broker's unacknowledged messages say of each worker. They name a queue, but no worker."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.protocol.messages import TaskHeader, moment
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.workers.reports import TakenTask
from queuescope.shared.workers.subjects import MOST_LISTED, Subject

# Each message counts with its envelope, of about a kilobyte.
_HARMLESS_BYTES = 4_000_000
_HARMLESS_MESSAGE_BYTES = 32_000


class Held(NamedTuple):
    entry: Unacked
    header: TaskHeader
    queue: str | None

    def as_task(self, part: str) -> TakenTask:
        eta = moment(self.header.eta) if part == "delayed" else None
        return TakenTask(
            task_id=self.header.task_id, task_name=self.header.task_name, queue=self.queue, eta=eta
        )


class UnackedShares:
    def __init__(
        self,
        unacked: Iterable[Unacked],
        subjects: Sequence[Subject],
        running: Collection[str],
        routes: Routes,
        at: float,
    ) -> None:
        consumed = {queue for subject in subjects for queue in subject.tracking.queues}
        self.queues: dict[str, str | None] = {}
        # By part and queue. Any worker may hold what is under the queue None.
        self._held: dict[tuple[str, str | None], list[Held]] = defaultdict(list)
        for entry in unacked:
            if (header := entry.header) and header.task_id not in running:
                queue = routes.queue_for(header.exchange, header.routing_key, header.routing_key)
                part = "delayed" if header.eta and header.eta > at else "reserved"
                self._held[part, queue if queue in consumed else None].append(Held(entry, header, queue))
                self.queues[header.task_id] = queue

    def candidates(self, subject: Subject, part: str) -> list[Held]:
        """All that the worker can be holding."""
        since = (subject.started_at + subject.clock_offset).timestamp() - 3
        queues = (*subject.tracking.queues, None)
        return [
            held
            for queue in queues
            for held in self._held.get((part, queue), ())
            if held.entry.taken_at >= since
        ]

    def would_hurt(self, subject: Subject, part: str) -> bool:
        """Whether listing them may be costly, or may fail."""
        entries = [held.entry for held in self.candidates(subject, part)]
        if any(not entry.is_json or entry.size_bytes > _HARMLESS_MESSAGE_BYTES for entry in entries):
            return True
        # Its own share is what counts, and its prefetch count bounds that.
        share = min(len(entries), subject.report.prefetch_count or len(entries))
        return (
            share > MOST_LISTED or share * max((e.size_bytes for e in entries), default=0) > _HARMLESS_BYTES
        )

    def by_elimination(self, subject: Subject, part: str, subjects: Sequence[Subject]) -> list[Held] | None:
        """Its tasks, if no other worker that answered can have any of those that no list names."""
        others = [other for other in subjects if other is not subject]
        listed = {task.task_id for other in others for task in other.report.taken}
        left = [held for held in self.candidates(subject, part) if held.header.task_id not in listed]
        queues = {held.queue for held in left}
        if not queues <= set(subject.tracking.queues):
            return None
        for other in others:
            known = other.report.delayed if part == "delayed" else other.report.reserved
            if known is None and queues & set(other.tracking.queues):
                return None
        return left
