"""Counts failures by cause as runs are written.

It counts how a run changed, in the transaction that changes it and under the writers' lock. So an event that
comes twice, or to two replicas, counts once.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.attempts import attempts_of
from queuescope.shared.runs.causes import Cause, Occurrence, occurrences_of
from queuescope.shared.runs.rows import Row, history_of
from queuescope.shared.runs.stamps import Stamp, stamp
from queuescope.shared.runs.store import lock_runs

# Each length of bucket, with the longest window that is read from it. The last holds the whole retention.
BUCKETS = {300: 6 * 3600, 3600: 72 * 3600, 21_600: float("inf")}
# Past so many wordings from one place, the words that differ are values, such as people's names.
MOST_WORDINGS = 10
MOST_WORDINGS_WITHOUT_PLACE = 100
_PRUNED_ROWS = 5_000

_queries = load_queries(__file__, "failure_groups")


class Recount(NamedTuple):
    occurrence: Occurrence
    # Negative when a late event shows that it belongs elsewhere, as under the task's name.
    added: int
    task_id: str
    queue: str


def changes_between(
    before: Iterable[Occurrence], after: Iterable[Occurrence], task_id: str, queue: str
) -> list[Recount]:
    difference = Counter(after)
    difference.subtract(before)
    return [Recount(occurrence, added, task_id, queue) for occurrence, added in difference.items() if added]


def failures_in(rows: Iterable[Row]) -> list[Recount]:
    """For runs that have just left schema 5, where nothing was counted."""
    changes = []
    for row in rows:
        if row.causes:
            history = history_of(row)
            occurrences = occurrences_of(row.task_name or "", attempts_of(history.steps), history.errors)
            changes += changes_between((), occurrences, row.task_id, row.queue or "")
    return changes


@dataclass
class _Group:
    """A row of `failure_groups`."""

    id: int
    family: int
    task_name: str
    exception_type: str
    first_seen_at: Stamp
    last_seen_at: Stamp
    message: str = ""
    location: str = ""
    queue: str = ""
    last_task_id: str = ""
    failed: int = 0
    retried: int = 0
    failing_since: Stamp | None = None
    returned_at: Stamp | None = None
    resolved_at: Stamp | None = None
    resolved_by: str | None = None

    def count(self, change: Recount) -> None:
        (cause, seconds, is_retried), added, task_id, queue = change
        self.failed += 0 if is_retried else added
        self.retried += added if is_retried else 0
        if added < 0:
            return
        at = stamp(seconds)
        self.first_seen_at = min(self.first_seen_at, at)
        if at >= self.last_seen_at:
            self.last_seen_at, self.message, self.location = at, cause.message, cause.location
            self.last_task_id, self.queue = task_id, queue or self.queue
        # What happened before it was resolved, and is only stored now, is no recurrence.
        if self.resolved_at is not None and at > self.resolved_at:
            self.returned_at, self.resolved_at, self.resolved_by, self.failing_since = at, None, None, None
        if not is_retried and (self.returned_at is None or at >= self.returned_at):
            self.failing_since = at if self.failing_since is None else min(self.failing_since, at)


async def count_failures(connection: Connection, changes: Sequence[Recount]) -> None:
    """In a transaction that holds the writers' lock, on a connection that uses stamps."""
    if not changes:
        return
    families: dict[int, dict[int, _Group]] = defaultdict(dict)
    for row in await connection.fetch(
        _queries["lock"], list({each.occurrence.cause.family for each in changes})
    ):
        families[row["family"]][row["id"]] = _Group(*row)
    folded = _fold_crowded(families, [each.occurrence.cause for each in changes if each.added > 0])
    touched: dict[int, _Group] = {}
    buckets: dict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])
    for change in sorted(changes, key=lambda each: each.occurrence.at):
        cause, at, is_retried = change.occurrence
        family = families[cause.family]
        key = cause.family if cause.family in family or cause.family in folded else cause.key
        if key not in family and change.added > 0:
            family[key] = _Group(
                key, cause.family, cause.task_name, cause.exception_type, stamp(at), stamp(at)
            )
        if group := family.get(key):
            touched[key] = group
            group.count(change)
            buckets[key, int(at // min(BUCKETS)) * min(BUCKETS)][is_retried] += change.added
    if not touched:
        return
    await connection.executemany(_queries["save"], list(map(astuple, touched.values())))
    if folded:
        await connection.execute(_queries["fold"], list(folded))
    columns = zip(*((*key, *counts) for key, counts in buckets.items()), strict=True)
    await connection.execute(_queries["count"], *columns, list(BUCKETS))
    if emptied := [key for key, group in touched.items() if group.failed + group.retried <= 0]:
        await connection.execute(_queries["delete"], emptied)


def _fold_crowded(families: dict[int, dict[int, _Group]], causes: list[Cause]) -> set[int]:
    """Makes one group of each family that now has too many wordings, and returns those families."""
    wordings = {family: set(groups) for family, groups in families.items()}
    crowded = set()
    for cause in causes:
        keys = wordings.setdefault(cause.family, set())
        keys.add(cause.key)
        most = MOST_WORDINGS if cause.location else MOST_WORDINGS_WITHOUT_PLACE
        if len(keys) > most and cause.family not in keys:
            crowded.add(cause.family)
    for family in crowded:
        if groups := list(families[family].values()):
            whole = max(groups, key=lambda each: each.last_seen_at)
            whole.failed, whole.retried = sum(g.failed for g in groups), sum(g.retried for g in groups)
            whole.first_seen_at = min(each.first_seen_at for each in groups)
            whole.failing_since = min(filter(None, (each.failing_since for each in groups)), default=None)
            if any(each.resolved_at is None for each in groups):
                whole.resolved_at = whole.resolved_by = None
            whole.id, families[family] = family, {family: whole}
    return crowded


async def prune_failures(database: Database, retention_seconds: float) -> None:
    """0 seconds keeps all, except the fine buckets that nothing reads any more."""
    for span_seconds, window_seconds in BUCKETS.items():
        is_total = span_seconds == max(BUCKETS)
        kept_seconds = (
            retention_seconds if is_total else min(window_seconds, retention_seconds or window_seconds)
        )
        deleted = _PRUNED_ROWS if kept_seconds else 0
        while deleted == _PRUNED_ROWS:
            async with database.transaction() as connection:
                await lock_runs(connection)
                deleted = await connection.fetchval(
                    _queries["prune_counts"], span_seconds, kept_seconds, _PRUNED_ROWS, is_total
                )
    if retention_seconds:
        async with database.transaction() as connection:
            await lock_runs(connection)
            await connection.execute(_queries["prune_groups"], retention_seconds)
