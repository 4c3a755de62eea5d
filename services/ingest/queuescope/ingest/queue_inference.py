"""The queue of a run whose sender reports nothing, where its worker or its route allows only one."""

import time
from fnmatch import fnmatchcase
from functools import lru_cache

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

_FRESH_SECONDS = 10

_queries = load_queries(__file__, "progress")


class QueueInference:
    def __init__(self) -> None:
        # worker -> (the queues that it consumes, its routes as pairs of a name or pattern and a queue)
        self._workers: dict[str, tuple[list[str], list[tuple[str, str]]]] = {}
        self._read_at = 0.0
        self._is_wanted = True
        self.queue_of = lru_cache(maxsize=8192)(self._queue_of)

    async def refresh(self, database: Database) -> None:
        """Reads at once what workers have reported, if a run came from one that is not known yet."""
        if self._is_wanted or time.monotonic() - self._read_at > _FRESH_SECONDS:
            rows = await database.fetch(_queries["consumed_queues"])
            self._workers = {name: (queues, routes) for name, queues, routes in rows}
            self._read_at, self._is_wanted = time.monotonic(), False
            self.queue_of.cache_clear()

    def _queue_of(self, worker: str, task_name: str) -> str | None:
        if worker not in self._workers:
            self._is_wanted = True
            return None
        queues, routes = self._workers[worker]
        if len(queues) == 1:
            return queues[0]
        routed = next((queue for pattern, queue in routes if fnmatchcase(task_name, pattern)), None)
        return routed if routed in queues else None
