"""Fetches the events that the rules in `state.py` need, and applies the rules."""

from collections.abc import Sequence

from queuescope.shared.base.database import Database
from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.held.departures import REMEMBERED, Departures
from queuescope.shared.held.observation import Observation
from queuescope.shared.held.state import Evidence, Verdict, judge, receipt_for
from queuescope.shared.runs.histories import read_histories
from queuescope.shared.runs.ingest_status import read_ingest_status

_RUNS_PER_QUERY = 2_000


async def evidence_of(database: Database, seen: Observation, silence_seconds: float) -> Evidence:
    return Evidence(
        workers=seen.workers,
        replied=seen.poll.reports.keys(),
        polled_at=seen.began_at,
        polling_since=seen.polling_since,
        silence_seconds=silence_seconds,
        ingest=await read_ingest_status(database, seen.began_at - REMEMBERED),
        departures=await Departures.read(database),
    )


async def judge_all(database: Database, entries: Sequence[Unacked], evidence: Evidence) -> list[Verdict]:
    """One verdict for each entry. Reads the runs of only those tasks that no worker lists."""
    verdicts = []
    for start in range(0, len(entries), _RUNS_PER_QUERY):
        chunk = entries[start : start + _RUNS_PER_QUERY]
        unlisted = [e.header.task_id for e in chunk if e.header and e.header.task_id not in evidence.listed]
        histories = await read_histories(database, unlisted)
        for entry in chunk:
            history = histories.get(entry.header.task_id) if entry.header else None
            receipt = receipt_for(entry, history.steps) if history else None
            verdicts.append(judge(entry, receipt, evidence))
    return verdicts
