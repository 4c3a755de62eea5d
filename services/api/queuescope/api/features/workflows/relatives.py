"""What a run's own page says of its workflow, without reading all of that."""

from dataclasses import dataclass

from queuescope.api.features.runs.models import Run
from queuescope.api.features.workflows.family import (
    MOST_RUNS,
    fetch_members,
    member_in,
    members_query,
    queries,
)
from queuescope.api.features.workflows.models import FAILED, Member
from queuescope.shared.base.database import Database

_SHOWN_CHILDREN = 10


@dataclass(frozen=True)
class Relatives:
    is_in_workflow: bool
    # Those that have not succeeded come first.
    children: list[Member]
    child_count: int
    # The first in the workflow, unless that is this run.
    failure: Member | None


async def read_relatives(database: Database, run: Run) -> Relatives:
    root_id = run.root_id or run.task_id
    rows = await database.fetch(members_query("children"), root_id, run.task_id, MOST_RUNS, _SHOWN_CHILDREN)
    tie = await database.fetchrow(queries["groups_of"], [run.task_id])
    if not (rows or tie or root_id != run.task_id):
        return Relatives(False, [], 0, None)
    failures = await fetch_members(
        database, "first_failure", root_id, tie and tie["group_id"], FAILED, MOST_RUNS
    )
    failure = next((each for each in failures if each.task_id != run.task_id), None)
    return Relatives(True, list(map(member_in, rows)), rows[0][-1] if rows else 0, failure)
