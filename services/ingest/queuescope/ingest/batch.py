"""Events folded by task: what ingest carries from the broker to the database."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack
import zstandard

from queuescope.shared.protocol.events import RECEIVED
from queuescope.shared.runs.stamps import to_microsecond
from queuescope.shared.runs.steps import AT, KIND

# A task's news is a plain list, because ingest makes one for every task. Apart from the steps and the
# errors, each part is () or a tuple that starts with what decides between two of them:
#   call (time, args, kwargs), route (time, queue) and result (time, text): the greatest wins
#   naming (retries, kind, time, name, root id, parent id): the least wins, so a run keeps its first name
News = list[Any]
STEPS, CALL, ROUTE, RESULT, ERRORS, NAMING = range(6)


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
    # A run's group and chord, which only a worker with the plugin names.
    groups: dict[str, tuple[str, str | None]] = field(default_factory=dict)

    def merge(self, other: "Batch") -> None:
        for task_id, news in other.runs.items():
            if (mine := self.runs.setdefault(task_id, news)) is not news:
                self.runs[task_id] = _joined(mine, news)
        for name, signs in other.workers.items():
            self.note_worker(name, signs)
        self.events += other.events
        self.malformed += other.malformed
        self.covers += other.covers
        self.groups |= other.groups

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
        fields = (self.runs, self.workers, self.events, self.malformed, self.covers, self.groups)
        packed = zstandard.compress(msgpack.packb(fields), 1)
        _just_packed.append((packed, self))
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> "Batch":
        for index, (own, batch) in enumerate(_just_packed):
            if own == packed:
                del _just_packed[index]
                return batch
        runs, workers, events, malformed, covers, *groups = msgpack.unpackb(
            zstandard.decompress(packed), use_list=False
        )
        if runs and len(next(iter(runs.values()))) == NAMING:
            runs = {task_id: _from_schema_5(news) for task_id, news in runs.items()}
        signs = {name: WorkerSigns._make(each) for name, each in workers.items()}
        return cls(runs, signs, events, malformed, list(covers), *groups)


# A replica mostly reads back from the stream what it has just put there.
_just_packed: deque[tuple[bytes, Batch]] = deque(maxlen=2)


def _first_naming(one: tuple[Any, ...], other: tuple[Any, ...]) -> tuple[Any, ...]:
    return min(one, other) if one and other else one or other


def _joined(one: News, other: News) -> News:
    return [
        (*one[STEPS], *other[STEPS]),
        max(one[CALL], other[CALL]),
        max(one[ROUTE], other[ROUTE]),
        max(one[RESULT], other[RESULT]),
        (*one[ERRORS], *other[ERRORS]),
        _first_naming(one[NAMING], other[NAMING]),
    ]


def _from_schema_5(news: News) -> News:
    """What the release with that schema left in the Redis stream: one call and one error, with finer times."""
    steps = [
        (to_microsecond(at), kind, retries, worker, to_microsecond(number) if kind <= RECEIVED else number)
        for at, kind, retries, worker, number in news[STEPS]
    ]
    call, route, result, error = (part and (to_microsecond(part[AT]), *part[1:]) for part in news[CALL:])
    naming: tuple[Any, ...] = ()
    if call:
        at, name, args, kwargs, root_id, parent_id = call
        rank = min((step[2], step[KIND], step[AT]) for step in steps if step[KIND] <= RECEIVED)
        call, naming = (at, args, kwargs), (*rank, name, root_id, parent_id)
    return [steps, call, route, result, error and (error,), naming]
