"""Says where a workflow stands, in one sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from queuescope.api.features.workflows.messages import stall_of
from queuescope.api.features.workflows.models import FAILED, Group, Member, Verdict
from queuescope.shared.base.clock import now
from queuescope.shared.base.wording import counted, duration
from queuescope.shared.queues.listing import QueueState

SETTLING = "Every recorded run has ended, and the last events are still being stored."


@dataclass
class Evidence:
    runs: Sequence[Member]
    groups: Mapping[str, Group] = field(default_factory=dict)
    queues: Mapping[str, QueueState] = field(default_factory=dict)
    # Each is a reason why runs may be missing, in words that follow "but".
    doubts: Sequence[str] = ()
    # A step's sending may be stored just after the success of the step before it.
    is_settling: bool = False


def judge(evidence: Evidence) -> Verdict:
    runs = evidence.runs
    telling = [run for run in runs if run.status != "succeeded"]
    if not telling:
        return _judge_ended(evidence)
    run = min(telling, key=lambda run: _rank(run, evidence.queues))
    verdict = judge_run(run, evidence.queues, evidence.groups.get(run.group_id or ""))
    unfinished = sum(each.is_waiting or each.status == "started" for each in telling if each is not run)
    failed = sum(each.status in FAILED for each in telling if each is not run)
    others = [f"{counted(failed, 'more run')} failed"] if failed else []
    if unfinished:
        others.append(f"{counted(unfinished, 'other run')} {'is' if unfinished == 1 else 'are'} unfinished")
    if not others:
        return verdict
    return replace(verdict, summary=f"{verdict.summary.removesuffix('.')}; {' and '.join(others)}.")


def _rank(run: Member, queues: Mapping[str, QueueState]) -> tuple[int, float]:
    order = (
        run.status in FAILED,
        run.status == "revoked",
        run.is_on_broker and stall_of(queues.get(run.queue or "")),
        run.status == "started" and not _is_polling(run),
        (run.is_waiting or run.status == "started") and not _is_polling(run),
        _is_polling(run),
        True,
    )
    at = run.finished_at or run.first_seen_at or now()
    return next(rank for rank, applies in enumerate(order) if applies), at.timestamp()


def _is_polling(run: Member) -> bool:
    """With some result backends, this task retries until a chord's members have ended."""
    return run.task_name == "celery.chord_unlock"


def judge_run(run: Member, queues: Mapping[str, QueueState], group: Group | None = None) -> Verdict:
    """By one run that has not succeeded."""
    error = f": {run.error.splitlines()[0].removesuffix('.')}" if run.error else ""
    if run.status in FAILED:
        how = "" if run.status == "failed" else f", which was {run.status}"
        return Verdict("failed", f"It failed on {run.name}{how}{error}.", run)
    if run.status == "revoked":
        return Verdict("revoked", f"It stopped at {run.name}, which was revoked{error}.", run)
    waits = (
        f"The chord waits for its member {run.name}"
        if group and group.chord_id
        else f"It waits for {run.name}"
    )
    if run.status == "started":
        on = f" on {run.worker}" if run.worker else ""
        return Verdict("running", f"{waits}, which has been running{on}{_since(run.started_at)}.", run)
    if not run.is_waiting:
        how = "whose outcome is unknown" if run.status == "unknown" else f"which was {run.status}"
        return Verdict("unknown", f"Nothing is recorded after {run.name}, {how}{error}.", run)
    waits += f" (retry {run.retries})" if run.retries else ""
    place = f"the queue {run.queue}" if run.queue else "the broker"
    if run.is_on_broker and (stall := stall_of(queues.get(run.queue or ""))):
        return Verdict("waiting", f"{waits} on {place}, which {stall}.", run, is_stuck=True)
    if run.eta and run.eta > now():
        return Verdict(
            "waiting", f"{waits}, which is due in {duration((run.eta - now()).total_seconds())}.", run
        )
    if run.received_at:
        held = f"which {run.worker or 'a worker'} has held{_since(run.received_at)} without starting it"
        return Verdict("waiting", f"{waits}, {held}.", run)
    ago = f" {duration((now() - run.sent_at).total_seconds())} ago" if run.sent_at else ""
    return Verdict("waiting", f"{waits}, which was sent to {place}{ago}.", run)


def _since(at: datetime | None) -> str:
    return f" for {duration((now() - at).total_seconds())}" if at else ""


def _judge_ended(evidence: Evidence) -> Verdict:
    runs = evidence.runs
    if evidence.is_settling:
        return Verdict("running", SETTLING)
    if doubts := [*open_ends(runs, evidence.groups), *evidence.doubts]:
        every = "Its one known run" if len(runs) == 1 else f"All {len(runs):,} known runs"
        return Verdict("unknown", f"{every} succeeded, but {doubts[0]}.")
    if len(runs) == 1:
        return Verdict("succeeded", f"{runs[0].name} succeeded, and sent no other task.")
    began = min(run.first_seen_at for run in runs if run.first_seen_at)
    ended = max((run.finished_at for run in runs if run.finished_at), default=began)
    return Verdict(
        "succeeded", f"All {len(runs):,} runs succeeded, in {duration((ended - began).total_seconds())}."
    )


def open_ends(runs: Sequence[Member], groups: Mapping[str, Group]) -> list[str]:
    """What the workflow's own shape leaves unproven."""
    known = {run.task_id for run in runs}
    ends = []
    if any(group.chord_id and group.chord_id not in known for group in groups.values()):
        ends.append("the chord's callback is not recorded, so another member may still wait or have failed")
    roots: dict[str, set[str]] = {each: set() for each, group in groups.items() if not group.chord_id}
    for run in runs:
        if run.group_id in roots:
            roots[run.group_id].add(run.root_id)
    # Members that a task sent share its root, and so are all found through it.
    if any(len(own) > 1 or groups[each].known_members == 1 for each, own in roots.items()):
        ends.append("Celery does not say how many members a group has, so one may be missing")
    if any(run.root_id not in known or (run.parent_id and run.parent_id not in known) for run in runs):
        ends.append("an earlier run is not recorded, or was pruned")
    return ends
