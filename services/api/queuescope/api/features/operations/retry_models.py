"""What the routes that retry runs take."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from queuescope.api.features.operations.models import Preview, TaskIds
from queuescope.api.features.runs.filters import RunFilter
from queuescope.api.web.inputs import Moment


class Retry(Preview):
    queue: str | None = Field(None, description="Send them to this queue instead of their own.")
    from_shown_arguments: bool = Field(
        False,
        description="Where no message was kept and the result backend has no arguments, rebuild them from the "
        "run's text, if that is provably whole.",
    )
    unless_retried_since: Moment | None = Field(
        None,
        description="Leave alone a run that anybody has retried since then, even if it has failed again. Pass a "
        "preview's `created_at`, and repeating the request is always safe.",
    )


class BulkRetry(Retry):
    task_ids: TaskIds | None = None
    filter: RunFilter | None = Field(None, description="As for the list of tasks.")
    per_second: Annotated[float, Field(ge=0.01)] | None = Field(None, description="Send no faster than this.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.filter is None) == (self.task_ids is None):
            raise ValueError("Give either filter or task_ids")
        if self.filter and not any(self.filter.model_dump().values()):
            raise ValueError("The filter is empty. To retry every failed run, give the status failed")
        return self
