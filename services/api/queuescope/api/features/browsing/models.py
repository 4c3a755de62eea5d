"""What the routes that look inside a queue take and answer."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from queuescope.api.features.runs.filters import Trimmed
from queuescope.api.features.runs.models import Run
from queuescope.api.web.inputs import Input, PageQuery
from queuescope.api.web.outputs import Output

MessageId = Annotated[Trimmed, Field(pattern=r"^[0-9a-fA-F]{16}$")]


class MessageFilter(Input):
    task_name: Trimmed | None = Field(None, description="The exact name.")
    q: Trimmed | None = Field(
        None,
        description="A whole number, a task id or its first 8 characters or more, or part of the name or arguments.",
    )


class MessageQuery(MessageFilter, PageQuery):
    pass


class Matched(Output):
    """What a search matched, and the text on either side."""

    field: str = Field(description="task_id, task_name, args or kwargs.")
    before: str
    text: str
    after: str


class Example(Output):
    task_id: str
    task_name: str | None
    args: str | None
    kwargs: str | None
    match: Matched | None = None


class Message(Output):
    position: int = Field(description="How many messages are ahead of it.")
    task_id: str = Field(description="An unreadable entry gets an id made from its bytes, to delete it by.")
    task_name: str | None
    message_id: str | None = Field(None, description="Tells apart messages that share a task id.")
    unreadable: bool
    cancelled: bool = Field(False, description="The worker that takes it discards it.")
    priority: int | None
    sent_at: datetime | None = None
    age_seconds: float | None = Field(None, description="Null unless the run has a send time.")
    eta: datetime | None
    retries: int | None
    size_bytes: int | None = Field(description="Null for a message that is known from its run.")
    args: str | None
    kwargs: str | None
    match: Matched | None = None
    run: Run | None = None


class MessagePage(Output):
    supported: bool = True
    reason: str | None = None
    source: Literal["broker", "runs"] | None = None
    approximate: bool = False
    unrecorded: int | None = Field(
        None, description="From runs: the waiting messages that they say too little about."
    )
    side_effects: list[str] = []
    args_visible: bool
    total: int | None = Field(None, description="The matches; without a filter, the depth.")
    messages: list[Message] = []


class TaskCount(Output):
    task_name: str | None = Field(
        description="Null for unreadable entries, and for messages with no recorded name."
    )
    count: int
    cancelled: int = Field(0, description="The part of `count` that will not run.")
    bytes: int | None


class Census(Output):
    supported: bool = True
    reason: str | None = None
    source: Literal["broker", "runs"] | None = None
    total: int | None = None
    cancelled: int = Field(0, description="The part of `total` that will not run.")
    approximate: bool = False
    tasks: list[TaskCount] = Field([], description="The most frequent first.")
