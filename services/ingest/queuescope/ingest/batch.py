"""Events folded by task: what ingest carries from the broker to the database."""

from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import msgpack
import zstandard

# (time, kind, retries, worker, the ETA or the runtime). Absent values are 0 or "", so steps always sort.
Step = tuple[float, int, int, str, float]
# Steps and news are plain tuples because ingest makes one for every event. These name their positions.
AT: Final = 0
KIND: Final = 1
# A task's news is [steps, call, route, result, error]. Each of the last four is () or a tuple that starts
# with its event's time, so the latest is simply the greatest:
#   call (time, name, args, kwargs, root id, parent id)    route (time, queue)
#   result (time, text)                                    error (time, exception, traceback)
News = list[Any]
STEPS, CALL, ROUTE, RESULT, ERROR = range(5)


class WorkerSigns(NamedTuple):
    """The latest of each. A time is 0 until there is one, and only `heard_at` is by our own clock."""

    heard_at: float
    online_at: float
    alive_at: float
    offline_at: float
    version: str


@dataclass(slots=True)
class Batch:
    runs: dict[str, News] = field(default_factory=dict)
    workers: dict[str, WorkerSigns] = field(default_factory=dict)
    events: int = 0
    malformed: int = 0
    # Spans of time all of whose events are in this batch or in an earlier one.
    covers: list[tuple[float, float]] = field(default_factory=list)

    def merge(self, other: "Batch") -> None:
        for task_id, news in other.runs.items():
            if (mine := self.runs.setdefault(task_id, news)) is not news:
                self.runs[task_id] = _joined(mine, news)
        for name, signs in other.workers.items():
            self.note_worker(name, signs)
        self.events += other.events
        self.malformed += other.malformed
        self.covers += other.covers

    def take_own_runs_from(self, later: "Batch") -> None:
        for task_id in self.runs.keys() & later.runs.keys():
            self.runs[task_id] = _joined(self.runs[task_id], later.runs.pop(task_id))

    def note_worker(self, name: str, signs: WorkerSigns) -> None:
        self.workers[name] = WorkerSigns._make(map(max, self.workers.get(name, signs), signs))

    def event_times(self) -> list[float]:
        of_workers = [
            max(signs.online_at, signs.alive_at, signs.offline_at) for signs in self.workers.values()
        ]
        return [news[STEPS][-1][AT] for news in self.runs.values()] + of_workers

    def pack(self) -> bytes:
        fields = (self.runs, self.workers, self.events, self.malformed, self.covers)
        return zstandard.compress(msgpack.packb(fields), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> "Batch":
        runs, workers, events, malformed, covers = msgpack.unpackb(
            zstandard.decompress(packed), use_list=False
        )
        signs = {name: WorkerSigns._make(each) for name, each in workers.items()}
        return cls(runs, signs, events, malformed, list(covers))


def _joined(one: News, other: News) -> News:
    return [(*one[STEPS], *other[STEPS]), *map(max, one[CALL:], other[CALL:])]
