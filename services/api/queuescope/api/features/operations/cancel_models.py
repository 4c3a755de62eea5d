"""What the routes that cancel runs take and answer."""

from typing import Literal, Self

from pydantic import Field, model_validator

from queuescope.api.features.operations.models import Preview, TaskIds
from queuescope.api.features.runs.filters import RunFilter
from queuescope.api.web.outputs import Output

CANCEL_LIMIT = 1_000
# Each run is held in memory. A cancel in the queue itself has no such bound.
HIGHEST_LIMIT = 250_000


class Cancel(Preview):
    terminate: bool = Field(False, description="Also kill a task that is running.")


class BulkCancel(Cancel):
    task_ids: TaskIds | None = None
    filter: RunFilter | None = None
    limit: int = Field(
        CANCEL_LIMIT, ge=1, le=HIGHEST_LIMIT, description="A guard: if more match, none is cancelled."
    )

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.filter is None) == (self.task_ids is None):
            raise ValueError("Give either filter or task_ids")
        if self.filter and not any(self.filter.model_dump().values()):
            raise ValueError("The filter is empty, and would cancel every task")
        return self


OutcomeName = Literal["will_not_run", "terminated", "will_finish", "cannot_be_terminated", "may_finish"]


class Outcome(Output):
    outcome: OutcomeName
    text: str
    count: int
    task_ids: list[str] = Field(description="The first 1,000.")


class Cancelled(Output):
    matched: int = Field(description="The runs that are queued, started or retried.")
    revoked: int = Field(description="0 in a dry run.")
    skipped_finished: int
    unknown: int
    best_effort: int | None = Field(
        description="Of the revoked, those that only a revoke sent to each worker stops. Null in a dry run, "
        "and while an operation is still running."
    )
    outcomes: list[Outcome] = Field([], description="What will really happen to the matched tasks.")
    limit: int
    limit_to_confirm: int | None = Field(
        None,
        description="In a dry run, a `limit` that covers the matches and those that may arrive meanwhile. Null "
        "if no limit is high enough.",
    )
    operation_id: str | None = Field(None, description="The first of `operation_ids`.")
    operation_ids: list[str] = Field([], description="One for each queue.")
    warnings: list[str] = []
    dry_run: bool
