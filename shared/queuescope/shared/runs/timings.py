"""When a queue's finished runs started, how long they ran and how long they had waited."""

from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

# In seconds; `started` is since the epoch. What is unknown is NaN.
TIMING = np.dtype([("started", ">f8"), ("runtime", ">f8"), ("wait", ">f8")])
Timings = dict[str, NDArray[np.void]]

_queries = load_queries(__file__, "run_timings")


async def read_timings(database: Database, queue: str, since: datetime, most_runs: int) -> Timings:
    """The latest runs that started since then, by task name."""
    rows = await database.fetch(_queries["latest"], queue, since, most_runs)
    return {task_name: np.frombuffer(packed, TIMING) for task_name, packed in rows}
