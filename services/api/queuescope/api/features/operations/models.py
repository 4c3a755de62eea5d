"""What the routes that change a queue take and answer."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from queuescope.api.features.browsing.models import Example, MessageFilter, MessageId, TaskCount
from queuescope.api.features.retries.outcomes import SkipCount, SourceCount
from queuescope.api.web.inputs import Choice, Input, PageQuery
from queuescope.api.web.outputs import Output

KindName = Literal["delete", "move", "cancel", "purge", "undo", "census", "retry"]


def _distinct_ids(task_ids: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(filter(None, map(str.strip, task_ids))))
    if not distinct:
        raise ValueError("it names no task")
    return distinct


TaskIds = Annotated[list[str], AfterValidator(_distinct_ids)]


class Action(Choice):
    DELETE = "delete"
    MOVE = "move"
    CANCEL = "cancel"


class Preview(Input):
    dry_run: bool = Field(False, description="Only count.")


class Removal(Preview):
    permanent: bool = Field(False, description="Skip the trash, so that there is no undo.")


class Move(Preview):
    target: str


class BulkAction(Removal):
    action: Action
    filter: MessageFilter | None = None
    task_ids: TaskIds | None = None
    message_ids: list[MessageId] | None = Field(None, min_length=1, description="From the list of messages.")
    target: str | None = Field(None, description="The queue to move to.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if [self.filter, self.task_ids, self.message_ids].count(None) != 2:
            raise ValueError("Give either filter or task_ids, or else message_ids")
        if self.filter and not (self.filter.task_name or self.filter.q):
            raise ValueError(
                "The filter is empty. Give task_name or q; to remove every message, purge the queue"
            )
        if (self.action is Action.MOVE) != bool(self.target):
            raise ValueError("A move needs a target, and no other action takes one")
        if self.permanent and self.action is not Action.DELETE:
            raise ValueError("Only a delete can be permanent")
        return self


class Operation(Output):
    """A count that does not apply to the `kind` is null. In a dry run, the counts say what would happen."""

    statuses = (200, 202)

    operation_id: str | None = Field(None, description="Null for a dry run.")
    kind: KindName
    state: Literal["running", "done", "failed"]
    phase: Literal["broker", "runs"] | None = Field(
        None, description="While running: changing the queue and the trash, or then updating the runs."
    )
    error: str | None = Field(None, description="Why it failed or, while running, why it is being retried.")
    dry_run: bool = False
    queue: str = Field(description="Empty for a retry that sends to several queues, or to none.")
    target: str | None = None
    filter: MessageFilter | None = Field(None, description="`q` shows only once it has matched something.")
    permanent: bool = False
    username: str
    created_at: datetime
    finished_at: datetime | None = None
    total: int = Field(description="How many messages it has to go through.")
    scanned: int
    progress: float = Field(description="From 0 to 1, over both phases.")
    matched: int
    unrecorded: int | None = Field(
        None,
        description="In a dry run on RabbitMQ, `matched` comes from recorded runs. This counts the waiting "
        "messages that those say too little about, any of which may match too.",
    )
    affected: int = Field(description="Fewer than `matched` when workers took some first.")
    messages_removed: int | None = None
    messages_restored: int | None = None
    messages_lost: int = Field(0, description="Those that the broker lost between the queue and the trash.")
    runs_marked_revoked: int | None = None
    run_marked_revoked: bool | None = Field(None, description="For the delete of one message.")
    marking_is_best_guess: bool = False
    still_held: int | None = Field(
        None, description="What a purge left with workers; null if they did not say."
    )
    held_cancelled: int | None = Field(None, description="Matches that workers held, cancelled as well.")
    in_workflows: int | None = Field(
        None,
        description="In a dry run, the matches in a chain or chord; null if the broker cannot show them.",
    )
    examples: list[Example] = Field([], description="In a dry run, the first few matches.")
    already_cancelled: int = Field(
        0, description="In a dry run, the matches that a cancel has reached before."
    )
    tasks: list[TaskCount] | None = Field(None, description="What a census counted, the most frequent first.")
    count: int | None = Field(None, description="The runs that a retry has sent.")
    by_source: list[SourceCount] | None = Field(None, description="Where a retry found their messages.")
    by_queue: dict[str, int] | None = Field(None, description="Where a retry sent them.")
    skipped: list[SkipCount] | None = Field(None, description="The runs that a retry left alone.")
    in_chords: int | None = Field(None, description="The retried runs that may belong to a chord.")
    per_second: float | None = None
    stopped_by: str | None = Field(None, description="Who asked a retry to stop.")
    warnings: list[str] = []
    can_undo: bool = False
    undo_expires_at: datetime | None = None
    undo_of: str | None = None
    undone_by: str | None = None

    def http_status(self) -> int:
        return 202 if self.state == "running" else 200


class OperationQuery(PageQuery):
    queue: str | None = None


class OperationPage(Output):
    items: list[Operation]
    total: int


class TaskIdPage(Output):
    items: list[str]
    total: int = Field(description="The ids are kept as long as the trash.")
