"""Reads runs' steps and errors."""

from collections.abc import Collection

from asyncpg import Record

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.rows import stored_history
from queuescope.shared.runs.steps import History, plain_steps

_queries = load_queries(__file__, "histories")


async def read_histories(database: Database, task_ids: Collection[str]) -> dict[str, History]:
    rows = await database.fetch(_queries["by_id"], list(task_ids))
    return {row["task_id"]: history_in(row) for row in rows}


def history_in(row: Record) -> History:
    """`row` has the columns of the `by_id` query."""
    if row["history"] is not None:
        return stored_history(
            row["history"], row["exception"], row["traceback"], is_unconverted=row["is_unconverted"]
        )
    sent, received, started, finished, eta = (
        row[name] and row[name].timestamp()
        for name in ("sent_at", "received_at", "started_at", "finished_at", "eta")
    )
    return History(plain_steps(sent, received, started, finished, eta, row["worker"], row["runtime_seconds"]))
