"""Lists the workflows that are unfinished or have failed, each by the one run that says most."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from queuescope.api.features.workflows.family import fetch_members, member_in, members_query, queries
from queuescope.api.features.workflows.messages import (
    look_at_messages,
    read_kept_outlines,
    read_queues,
    stall_of,
)
from queuescope.api.features.workflows.models import FAILED, Group, ListedWorkflow, Member, WorkflowList
from queuescope.api.features.workflows.verdicts import judge_run
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Choice, Input
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.queues.listing import QueueState
from queuescope.shared.runs.progress import UNFINISHED

_MOST_READ_RUNS = 10_000
_MOST_READ_ROOTS = 200


class Listed(Choice):
    UNFINISHED = "unfinished"
    FAILED = "failed"


class WorkflowQuery(Input):
    status: Listed | None = Field(
        None, description="By default, both. One with a run whose outcome is unknown counts as unfinished."
    )
    limit: Annotated[int, Field(ge=1, le=200)] = 50


async def list_workflows(call: Call, query: WorkflowQuery) -> WorkflowList:
    database = call.context.database
    queues = await read_queues(call)
    stalled = [queue for queue in queues.values() if stall_of(queue)]
    runs, has_more = await _telling_runs(database, query, [queue.name for queue in stalled])
    if query.status is not Listed.UNFINISHED:
        runs += await _failed_first_steps(database)
    rows = await database.fetch(queries["groups_of"], [run.task_id for run in runs])
    groups = {task_id: Group(group_id, chord_id, 1) for task_id, group_id, chord_id in rows}
    if query.status is not Listed.FAILED:
        runs += await _stalled_first_steps(call, stalled, groups, query.limit + 1)
        unfinished_roots = list({run.root_id for run in runs if run.status not in FAILED})
        runs = await fetch_members(database, "failures_under", unfinished_roots, FAILED) + runs

    roots = await fetch_members(database, "by_id", list({run.root_id for run in runs}))
    by_id = {run.task_id: run for run in (*runs, *roots)}
    listed: list[ListedWorkflow] = []
    seen: set[str] = set()
    # A failure speaks for its workflow, then a stalled run, and an unknown one only if no other does.
    runs.sort(
        key=lambda run: (
            run.status not in FAILED,
            run.status == "unknown",
            not stall_of(queues.get(run.queue or "")),
        )
    )
    for run in runs:
        group, root = groups.get(run.task_id), by_id.get(run.root_id)
        keys = {run.root_id, *([group.group_id] if group else [])}
        if seen.isdisjoint(keys) and not (query.status is Listed.UNFINISHED and run.status in FAILED):
            verdict = judge_run(run, queues, group)
            name, seen_at = root.task_name if root else None, (root or run).first_seen_at
            listed.append(
                ListedWorkflow(**vars(verdict), root_id=run.root_id, name=name, first_seen_at=seen_at)
            )
        seen |= keys
    present = now()
    listed.sort(key=lambda each: (each.is_stuck, each.first_seen_at or present), reverse=True)
    return WorkflowList(listed[: query.limit], has_more or len(listed) > query.limit)


async def _telling_runs(
    database: Database, query: WorkflowQuery, stalled_names: list[str]
) -> tuple[list[Member], bool]:
    """Also tells whether there are older ones. Each search has its own limits, so none crowds another out."""
    searches: tuple[tuple[Listed, Sequence[str], list[str]], ...] = (
        (Listed.FAILED, FAILED, []),
        (Listed.UNFINISHED, UNFINISHED, stalled_names),
        (Listed.UNFINISHED, ("unknown",), []),
    )
    limits = (_MOST_READ_RUNS, _MOST_READ_ROOTS, query.limit + 1)
    reads = (
        database.fetch(members_query("telling"), statuses, names, *limits)
        for kind, statuses, names in searches
        if query.status in (kind, None)
    )
    rows = [row for found in await asyncio.gather(*reads) for row in found]
    return list(map(member_in, rows)), any(row[-1] for row in rows)


async def _failed_first_steps(database: Database) -> list[Member]:
    """Only the message that the plugin kept tells these from lone tasks."""
    roots = {
        run.task_id: run for run in await fetch_members(database, "latest_roots", FAILED, _MOST_READ_ROOTS)
    }
    return [roots[each.task_id] for each in await read_kept_outlines(database, list(roots)) if each.steps]


async def _stalled_first_steps(
    call: Call, stalled: list[QueueState], groups: dict[str, Group], limit: int
) -> list[Member]:
    """Until it has run, only its message tells a workflow's first step from a lone task. Adds to `groups`."""
    found: dict[str, Member] = {}
    for queue, each in (await look_at_messages(call, stalled)).messages:
        key = each.group_id or each.root_id
        if (each.steps or each.group_id or each.parent_id) and key not in found and len(found) < limit:
            found[key] = Member(each.task_id, each.task_name, "queued", each.root_id, each.parent_id, queue)
            if each.group_id:
                groups[each.task_id] = Group(each.group_id, each.chord_id, 1)
    recorded = await fetch_members(call.context.database, "by_id", [run.task_id for run in found.values()])
    by_id = {run.task_id: run for run in recorded}
    return [run for each in found.values() if (run := by_id.get(each.task_id, each)).is_on_broker]
