"""A workflow as the API gives it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from queuescope.shared.protocol.canvas import StepKind

WorkflowStatus = Literal["running", "waiting", "failed", "revoked", "unknown", "succeeded"]
FAILED = ("failed", "rejected", "lost")


# Dataclasses, since checking 10,000 of these as models would take longer than reading them.
@dataclass(slots=True)
class Member:
    """A run in a workflow. Its times are those of its current attempt."""

    task_id: str
    task_name: str | None
    status: Annotated[str, Field(description="As in `/api/tasks`.")]
    root_id: str
    parent_id: Annotated[str | None, Field(description="The run that sent it.")]
    queue: str | None = None
    worker: str | None = None
    retries: int = 0
    first_seen_at: Annotated[
        datetime | None, Field(description="Null when only its waiting message shows it.")
    ] = None
    sent_at: datetime | None = None
    eta: datetime | None = None
    received_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    wait_seconds: float | None = None
    runtime_seconds: float | None = None
    error: Annotated[
        str | None, Field(description="The start of its exception, or why it was revoked or lost.")
    ] = None
    group_id: Annotated[str | None, Field(description="The group that it is known to be a member of.")] = None

    @property
    def name(self) -> str:
        return self.task_name or "An unnamed task"

    @property
    def is_waiting(self) -> bool:
        return self.status in ("queued", "retried")

    @property
    def is_on_broker(self) -> bool:
        return self.is_waiting and not self.received_at

    def lasted_until(self, present: datetime) -> datetime:
        """A run that ended unseen is known to have lasted only until its latest event."""
        if self.finished_at:
            return self.finished_at
        if self.is_waiting or self.status == "started":
            return present
        return self.started_at or self.received_at or self.first_seen_at or present


@dataclass
class Group:
    group_id: str
    chord_id: Annotated[str | None, Field(description="For a chord, the task id of its callback.")]
    known_members: Annotated[int, Field(description="Celery does not say how many it has.")]


@dataclass
class UnsentStep:
    task_id: Annotated[str | None, Field(description="Of the first task, if Celery has chosen it yet.")]
    task_name: str
    kind: Annotated[StepKind, Field(description="A `group` step stands for its members of one name.")]
    tasks: int
    queue: Annotated[str | None, Field(description="Only if its signature names one.")]
    after: Annotated[str, Field(description="The task id of the message that shows it.")]


@dataclass(frozen=True)
class Verdict:
    status: WorkflowStatus
    summary: Annotated[str, Field(description="What it failed on or waits for, in one sentence.")]
    cause: Annotated[Member | None, Field(description="The run that the summary speaks of.")] = None
    is_stuck: Annotated[
        bool, Field(description="That run waits on a queue that is paused or has no worker.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class Workflow(Verdict):
    root_id: Annotated[
        str, Field(description="The members of a top-level group each have their own; this is the earliest.")
    ]
    name: str | None
    counts: Annotated[dict[str, int], Field(description="Of `runs`, by status.")]
    notes: Annotated[list[str], Field(description="What may be missing, and why.")]
    is_truncated: bool
    groups: list[Group]
    unsent_steps: list[UnsentStep]
    runs: Annotated[list[Member], Field(description="Oldest first.")]


@dataclass(frozen=True, kw_only=True)
class ListedWorkflow(Verdict):
    root_id: str
    name: str | None
    first_seen_at: datetime | None


@dataclass
class WorkflowList:
    workflows: list[ListedWorkflow]
    has_more: bool
