"""Fetches the events that the rules in `held_state` need, and applies the rules."""

from collections.abc import Sequence

import msgpack

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.held.state import Evidence, Verdict, judge, receipt_for

_RUNS_PER_QUERY = 2_000

_queries = load_queries(__file__, "held_verdicts")


async def judge_all(database: Database, entries: Sequence[Unacked], evidence: Evidence) -> list[Verdict]:
    """One verdict for each entry. Reads the runs of only those tasks that no worker lists."""
    verdicts = []
    for start in range(0, len(entries), _RUNS_PER_QUERY):
        chunk = entries[start : start + _RUNS_PER_QUERY]
        unlisted = [e.header.task_id for e in chunk if e.header and e.header.task_id not in evidence.listed]
        histories = {row[0]: row[1] for row in await database.fetch(_queries["histories"], unlisted)}
        for entry in chunk:
            history = histories.get(entry.header.task_id) if entry.header else None
            receipt = receipt_for(entry, msgpack.unpackb(history)) if history else None
            verdicts.append(judge(entry, receipt, evidence))
    return verdicts
