"""Reads one workflow: its runs, what messages add to them, and what cannot be known."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from queuescope.api.features.workflows.family import Family, fetch_members, queries
from queuescope.api.features.workflows.messages import (
    look_at_messages,
    read_kept_outlines,
    read_queues,
    stall_of,
)
from queuescope.api.features.workflows.models import Member, UnsentStep, Verdict, Workflow
from queuescope.api.features.workflows.verdicts import SETTLING, Evidence, judge, open_ends
from queuescope.api.web.context import Call
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import NotFound
from queuescope.shared.protocol.canvas import Outline
from queuescope.shared.protocol.entries import spellings
from queuescope.shared.protocol.messages import label
from queuescope.shared.queues.listing import QueueState
from queuescope.shared.runs.ingest_status import read_ingest_status

_MOST_UNSENT_STEPS = 100
_SETTLING_SECONDS = 3
_NO_SENT_EVENTS = "without task_send_sent_event = True on the workers, a later step could wait unseen"
_NO_PLUGIN = (
    "Without the worker plugin, the other members of a group or chord that no task sent "
    "are workflows of their own."
)


async def read_settled_workflow(call: Call, wanted: str) -> Workflow:
    """A script that has just seen the last step succeed should not be told that the workflow still runs."""
    workflow = await read_workflow(call, wanted)
    if workflow.summary == SETTLING:
        ended = max(run.finished_at for run in workflow.runs if run.finished_at)
        for _ in range(_SETTLING_SECONDS * 5):
            stored_until = (await read_ingest_status(call.context.database, ended)).stored_until
            if not stored_until or stored_until >= ended:
                return await read_workflow(call, wanted)
            if ended - stored_until > timedelta(seconds=_SETTLING_SECONDS):
                break
            await asyncio.sleep(0.2)
    return workflow


async def read_workflow(call: Call, wanted: str) -> Workflow:
    """`wanted` is the id of a run, a group, a chord or a step that is not yet sent."""
    database, ids = call.context.database, spellings(wanted.strip())
    # Read first, so that whatever it covers is among the runs.
    ingest = await read_ingest_status(database)
    family = Family(database)
    await family.gather(ids, ids)
    unsuccessful = [run.task_id for run in family.runs.values() if run.status != "succeeded"]
    await family.take_messages([(None, each) for each in await read_kept_outlines(database, unsuccessful)])
    runs = list(family.runs.values())
    workers = await database.fetch(queries["workers"], list({run.worker for run in runs}))
    doubts = _doubts(family, {row["name"]: row["sends_sent_events"] for row in workers})
    notes: list[str] = []
    queues: Mapping[str, QueueState] = {}
    waits_on = {run.queue for run in runs if run.is_on_broker}
    is_open = not runs or doubts or open_ends(runs, family.groups())
    if is_open or waits_on:
        queues = await read_queues(call)
        looked_at = [queue for queue in queues.values() if is_open or queue.name in waits_on]
        sighted = await look_at_messages(call, looked_at, waits_on)
        notes += sighted.notes
        if not runs:
            named = [each for _, each in sighted.messages if any(map(each.mentions, ids))]
            await family.gather({outline.root_id for outline in named})
        await family.take_messages(sighted.messages)
    if not family.runs:
        raise NotFound(f"No run, group or waiting message with the id {label(wanted)!r} is known.")

    present = now()
    runs = sorted(family.runs.values(), key=lambda run: run.first_seen_at or present)
    groups = family.groups()
    began, root = runs[0].first_seen_at or present, family.runs.get(runs[0].root_id)
    ended = max(run.lasted_until(present) for run in runs)
    if any(gap.start < ended and (not gap.end or gap.end > began) for gap in ingest.gaps):
        doubts.append("events were missed meanwhile")
        notes.append("Events were missed while it ran, so runs may be missing or out of date.")
    is_settling = bool(ingest.stored_until and ingest.stored_until < ended and not doubts)
    verdict = judge(Evidence(runs, groups, queues, doubts, is_settling))
    if root and not groups and not any(row["has_plugin"] for row in workers if row["name"] == root.worker):
        notes.append(_NO_PLUGIN)
        if verdict.status == "succeeded":
            verdict = await _suspect_chord(call, root) or verdict
    if family.is_truncated:
        notes.append(f"It is too large to read whole, so {len(runs):,} runs stand for it.")
    if any(outline.steps is None for outline in family.outlines.values()):
        notes.append("A message's body is not JSON or MessagePack, so the steps after it are not shown.")
    return Workflow(
        **vars(verdict),
        root_id=runs[0].root_id,
        name=root.task_name if root else None,
        counts=Counter(run.status for run in runs),
        notes=notes,
        is_truncated=family.is_truncated,
        groups=list(groups.values()),
        unsent_steps=unsent_steps(list(family.outlines.values()), family.runs),
        runs=runs,
    )


def _doubts(family: Family, sends_sent_events: Mapping[str, bool | None]) -> list[str]:
    doubts = ["it is too large to read whole"] if family.is_truncated else []
    for run in family.runs.values():
        sends = sends_sent_events.get(run.worker or "")
        # A root's sending is its producer's to report. It stands in for a worker that was never asked.
        if sends is False or (not run.sent_at and (run.parent_id or not sends)):
            return [*doubts, _NO_SENT_EVENTS]
    return doubts


async def _suspect_chord(call: Call, root: Member) -> Verdict | None:
    """Events do not show that a root is a chord's member, but a stuck member sent beside it suggests so."""
    if not (beside := await fetch_members(call.context.database, "sent_beside", root.first_seen_at)):
        return None
    queues = await read_queues(call)
    beside = [run for run in beside if stall_of(queues.get(run.queue or ""))]
    stalled = [queues[name] for name in {run.queue or "" for run in beside}]
    in_chords = {
        each.task_id for _, each in (await look_at_messages(call, stalled)).messages if each.chord_id
    }
    if not (run := next((run for run in beside if run.task_id in in_chords), None)):
        return None
    summary = (
        f"{root.name} succeeded, but may be a member of the chord that waits for {run.name}, which was sent "
        f"within a second of it to the queue {run.queue}, which {stall_of(queues[run.queue or ''])}."
    )
    return Verdict("unknown", summary, run)


def unsent_steps(outlines: Sequence[Outline], runs: Mapping[str, Member]) -> list[UnsentStep]:
    """Every member of a group carries the steps that follow the group, and they are listed once."""
    found: dict[object, UnsentStep] = {}
    counted_ids: set[str] = set()
    for outline in outlines:
        for step in outline.steps or ():
            if step.task_id in runs or step.task_id in counted_ids:
                continue
            counted_ids.update(filter(None, [step.task_id]))
            unsent = UnsentStep(
                step.task_id, step.task_name, step.kind, step.tasks, step.queue, outline.task_id
            )
            # The chains in a group each have steps of their own, which fold by name.
            key = (outline.group_id, step.task_name, step.kind) if len(outlines) > 1 else len(found)
            before = found.get(key)
            found[key] = replace(before, tasks=before.tasks + step.tasks) if before else unsent
    return list(found.values())[:_MOST_UNSENT_STEPS]
