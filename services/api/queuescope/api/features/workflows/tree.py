"""Lays a workflow out as rows: a tree in which many runs of one name fold into one row."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from statistics import median

from queuescope.api.features.workflows.models import FAILED, Group, Member, Workflow

FOLDED_ABOVE = 8
_MOST_ROWS = 150
_SHOWN_OF_FOLD = 3


@dataclass
class Row:
    runs: Sequence[Member]
    depth: int
    # It is the only task that the row above it sent, as in a chain.
    follows: bool = False
    # Set on the first row of a group's members.
    opens: Group | None = None

    @cached_property
    def counts(self) -> list[tuple[str, int]]:
        return Counter(run.status for run in self.runs).most_common()

    @property
    def has_one_name(self) -> bool:
        return len({run.task_name for run in self.runs}) == 1

    @property
    def has_one_queue(self) -> bool:
        return len({run.queue for run in self.runs}) == 1

    @property
    def wait_seconds(self) -> float | None:
        return _median(run.wait_seconds for run in self.runs)

    @property
    def runtime_seconds(self) -> float | None:
        return _median(run.runtime_seconds for run in self.runs)

    def spans(self, present: datetime) -> tuple[datetime | None, datetime | None, datetime]:
        """When the first was seen, when the first started, and when the last ended."""
        seen = min((run.first_seen_at for run in self.runs if run.first_seen_at), default=None)
        started = min((run.started_at for run in self.runs if run.started_at), default=None)
        return seen, started, max(run.lasted_until(present) for run in self.runs)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def lay_out(workflow: Workflow, marked_id: str | None = None) -> list[Row]:
    """The marked run, and the one that the summary speaks of, are never hidden in a fold."""
    unopened = {group.group_id: group for group in workflow.groups}
    kept = {marked_id, workflow.cause.task_id if workflow.cause else None}
    children = _children(workflow.runs)
    callbacks = {group.chord_id for group in workflow.groups}
    closers = {run.parent_id for run in workflow.runs if run.task_id in callbacks}
    rows: list[Row] = []
    placed: set[str] = set()
    pending = _rows_of(children[None], 0, closers)[::-1]
    lone_top = pending[0] if len(pending) == 1 else None
    while pending and len(rows) < _MOST_ROWS:
        row = pending.pop()
        row.opens = unopened.pop(row.runs[0].group_id or "", None)
        rows += (row, *_examples(row, kept))
        placed.update(run.task_id for run in row.runs)
        sent = [child for run in row.runs for child in children.get(run.task_id, ())]
        below = _rows_of(sent, row.depth + 1, closers)
        if len(below) == 1 and len(below[0].runs) <= len(row.runs):
            below[0].follows = True
            below[0].depth = row.depth if row.follows or row is lone_top else row.depth + 1
        pending += below[::-1]
    # What is left of a very long or varied tree, or of a loop, folds by name alone.
    rest: dict[str | None, list[Member]] = defaultdict(list)
    for run in workflow.runs:
        if run.task_id not in placed:
            rest[run.task_name if run.task_name in rest or len(rest) < _MOST_ROWS else None].append(run)
    for runs in rest.values():
        rows += (row := Row(runs, 0), *_examples(row, kept))
    return rows


def _children(runs: Sequence[Member]) -> dict[str | None, list[Member]]:
    """A run whose parent is not known hangs under its root, or else at the top."""
    known = {run.task_id for run in runs}
    children: dict[str | None, list[Member]] = defaultdict(list)
    for run in runs:
        parent = run.parent_id if run.parent_id in known else run.root_id
        children[parent if parent in known and run.root_id != run.task_id else None].append(run)
    return children


def _rows_of(siblings: Sequence[Member], depth: int, closers: set[str | None]) -> list[Row]:
    by_group: dict[str | None, dict[str | None, list[Member]]] = defaultdict(lambda: defaultdict(list))
    for run in siblings:
        by_group[run.group_id][run.task_name].append(run)
    rows: list[Row] = []
    # Runs outside any group come first, so that none seems to be under a group's heading.
    for _, by_name in sorted(by_group.items(), key=lambda each: each[0] is not None):
        parts = [
            part
            for runs in by_name.values()
            for part in ([runs] if len(runs) > FOLDED_ABOVE else ([run] for run in runs))
        ]
        # The member that sent a chord's callback comes last, and so the callback follows them all.
        parts.sort(key=lambda part: any(run.task_id in closers for run in part))
        rows += (Row(part, depth) for part in parts)
    return rows


def _examples(fold: Row, kept: set[str | None]) -> Iterator[Row]:
    if len(fold.runs) > 1:
        failed = [run for run in fold.runs if run.status in FAILED and run.task_id not in kept]
        for run in (*(run for run in fold.runs if run.task_id in kept), *failed[:_SHOWN_OF_FOLD]):
            yield Row([run], fold.depth + 1)
