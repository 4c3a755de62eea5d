"""Since when each queue's oldest ready message has waited. Messages carry no send time, so runs supply it."""

from datetime import datetime

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.base import Broker, Depth
from queuescope.shared.brokers.ports.peek import Front
from queuescope.shared.queues.snapshots import Oldest

# Past this depth, reading every waiting run would hold up each poll.
_DEEPEST_EXACT = 50_000
_queries = load_queries(__file__, "oldest")


async def find_oldest(
    database: Database, broker: Broker, depths: dict[str, Depth], before: dict[str, Oldest]
) -> dict[str, Oldest]:
    waiting = {queue: depth for queue, depth in depths.items() if depth.ready}
    if not waiting:
        return {}
    if broker.peek:
        return await _from_fronts(database, await broker.peek.fronts(waiting), before)
    # The messages cannot be looked at, so take them to be the newest runs that no worker has received.
    oldest = {}
    for query, deep in (("of_newest_queued", False), ("of_newest_queued_roughly", True)):
        if ready := {q: d.ready for q, d in waiting.items() if ((d.ready or 0) > _DEEPEST_EXACT) == deep}:
            for row in await database.fetch(_queries[query], list(ready), list(ready.values())):
                oldest[row["queue"]] = Oldest(since=row["since"], is_lower_bound=row["partial"])
    for queue, depth in waiting.items():
        if queue not in oldest and depth.consumers == 0:
            oldest[queue] = Oldest(
                since=before[queue].since if queue in before else now(), is_lower_bound=True
            )
    return oldest


async def _from_fronts(
    database: Database, fronts: list[Front], before: dict[str, Oldest]
) -> dict[str, Oldest]:
    rows = await database.fetch(_queries["send_times"], [task_id for _, task_id in fronts])
    sent: dict[str | None, datetime] = {row["task_id"]: row["sent_at"] for row in rows}
    entered: dict[str | None, datetime] = {row["task_id"]: row["entered_at"] for row in rows}
    first_entered: dict[str, datetime] = {}
    oldest: dict[str, Oldest] = {}
    partial = set()
    for queue, task_id in fronts:
        earlier = before.get(queue)
        first_seen = earlier.front_since if earlier and earlier.task_id == task_id else None
        first_seen = first_seen or now()
        since = sent.get(task_id, first_seen)
        entered_at = entered.get(task_id, first_seen)
        first_entered[queue] = min(first_entered.get(queue, entered_at), entered_at)
        if task_id not in sent:
            partial.add(queue)
        if queue not in oldest or since < oldest[queue].since:
            oldest[queue] = Oldest(since=since, is_lower_bound=False, task_id=task_id, front_since=since)
    ages = [each.since for each in oldest.values()]
    for row in await database.fetch(
        _queries["of_moved_behind"], list(oldest), ages, list(first_entered.values())
    ):
        oldest[row["queue"]].since = row["since"]
    for queue in partial:
        oldest[queue].is_lower_bound = True
    return oldest
