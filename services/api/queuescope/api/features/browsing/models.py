"""What the routes that look inside a queue take and answer."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from queuescope.api.features.runs.finding import Run, Trimmed
from queuescope.api.web.inputs import Input, PageQuery
from queuescope.api.web.outputs import Output


class MessageFilter(Input):
    task_name: Trimmed | None = Field(None, description="The exact name.")
    q: Trimmed | None = Field(None, description="Part of the name, id or shown arguments, in any case.")


class MessageQuery(MessageFilter, PageQuery):
    pass


class Message(Output):
    position: int = Field(description="How many messages are ahead of it.")
    task_id: str = Field(description="An unreadable entry gets an id made from its bytes, to delete it by.")
    task_name: str | None
    unreadable: bool
    priority: int | None
    sent_at: datetime | None = None
    age_seconds: float | None = Field(None, description="Null unless the run has a send time.")
    eta: datetime | None
    retries: int | None
    size_bytes: int
    args: str | None
    kwargs: str | None
    run: Run | None = None


class MessagePage(Output):
    supported: bool = True
    reason: str | None = None
    approximate: bool = False
    side_effects: list[str] = []
    args_visible: bool
    total: int | None = Field(None, description="The matches; without a filter, the depth.")
    messages: list[Message] = []


class TaskCount(Output):
    task_name: str | None = Field(
        description="Null for unreadable entries, and for messages with no recorded name."
    )
    count: int
    bytes: int | None


class Census(Output):
    supported: bool = True
    reason: str | None = None
    source: Literal["broker", "runs"] | None = None
    total: int | None = None
    approximate: bool = False
    tasks: list[TaskCount] = Field([], description="The most frequent first.")
