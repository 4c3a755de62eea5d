"""Adds rollups to the trends at every grain, and prunes the trends."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.figures import COUNTS, DURATIONS
from queuescope.shared.runs.grains import GRAINS, KEPT_SECONDS
from queuescope.shared.runs.percentiles import compact

_BATCH_ROWS = 200
_PRUNED_ROWS = 2_000
_KEY = ("span_seconds", "scope", "own_end", "task_name", "queue")

_queries = load_queries(__file__, "trends")
_Key = TypeVar("_Key")


def add_up(rollups: Iterable[tuple[_Key, Any]]) -> dict[_Key, dict[str, Any]]:
    grouped = defaultdict(list)
    for key, rollup in rollups:
        grouped[key].append(rollup)
    return {
        key: {name: sum(part[name] for part in parts) for name in COUNTS}
        | {name: compact(b"".join(part[name] for part in parts)) for name in DURATIONS}
        for key, parts in grouped.items()
    }


async def add_to_trends(connection: Connection, rollups: Sequence[Any]) -> None:
    """The caller holds the rollups' lock, and deletes or flags these rollups in the same transaction."""
    additions = [(key, rollup) for rollup in rollups for key in _keys(rollup)]
    if not additions:
        return
    stored = await connection.fetch(_queries["take"], *zip(*{key for key, _ in additions}, strict=True))
    additions += [(tuple(row[name] for name in _KEY), row) for row in stored]
    sums = await asyncio.to_thread(add_up, additions)
    rows = [(*key, *(values[name] for name in (*COUNTS, *DURATIONS))) for key, values in sums.items()]
    await connection.execute(_queries["put"], *zip(*rows, strict=True))


def _keys(rollup: Any) -> Iterator[tuple[Any, ...]]:
    for grain in GRAINS[GRAINS.index(rollup["span_seconds"]) :]:
        end = math.ceil(rollup["own_end"] / grain) * grain
        yield grain, "task", end, rollup["task_name"], rollup["queue"]
        yield grain, "queue", end, "", rollup["queue"]
        yield grain, "all", end, "", ""


async def add_earlier_history(connection: Connection) -> bool:
    """Adds a batch of the rollups that were merged before there were trends, and tells if there was one."""
    rollups = await connection.fetch(_queries["flag_earlier"], _BATCH_ROWS)
    await add_to_trends(connection, rollups)
    return bool(rollups)


async def prune_trends(database: Database, retention_seconds: float) -> None:
    """0 keeps the longer grains for ever."""
    for grain in GRAINS:
        kept_seconds = min(retention_seconds or math.inf, KEPT_SECONDS.get(grain, math.inf))
        if kept_seconds == math.inf:
            continue
        before = now().timestamp() - kept_seconds
        if kept_seconds == KEPT_SECONDS.get(grain):
            await database.execute(_queries["give_up_grain"], grain, before)
        while await database.execute(_queries["prune"], grain, before, _PRUNED_ROWS) == _PRUNED_ROWS:
            pass
