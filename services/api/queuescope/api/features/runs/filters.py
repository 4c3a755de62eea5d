"""Which runs are meant. The list, its export and every bulk action select runs by this one model."""

import re
from datetime import datetime
from typing import Annotated, Any, Self

import orjson
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from queuescope.api.features.runs.matching import Conditions
from queuescope.api.features.runs.models import Status
from queuescope.api.features.runs.search_terms import search_terms
from queuescope.api.web.context import Context
from queuescope.api.web.inputs import Choice, Input, PastEndMoment, PastMoment
from queuescope.shared.base.errors import InvalidField
from queuescope.shared.protocol.entries import spellings

_LIKE = str.maketrans({"\\": r"\\", "%": r"\%", "_": r"\_", "*": "%"})


def like_pattern(name: str) -> str:
    return name.translate(_LIKE)


def _failure_id(typed: str) -> str:
    if not re.fullmatch("[0-9a-f]{15}", found := typed.strip().lower()):
        raise ValueError("a group's id has 15 hexadecimal digits")
    return found


def _split(value: Any) -> Any:
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list) or not all(isinstance(each, str) for each in given):
        return value
    return [word for each in given for word in each.replace(",", " ").split()]


Trimmed = Annotated[str, AfterValidator(str.strip), Field(max_length=500)]
FailureId = Annotated[str, AfterValidator(_failure_id)]
Statuses = Annotated[
    list[Status] | None,
    Field(min_length=1),
    BeforeValidator(_split),
    AfterValidator(lambda statuses: statuses and list(dict.fromkeys(statuses))),
]


class Dates(Choice):
    SEEN = "seen"
    ENDED = "ended"


class RunFilter(Input):
    status: Statuses = Field(None, description="One or several, repeated or with commas between.")
    task_name: Trimmed | None = Field(
        None, description="A whole name, or a pattern in which `*` is any text."
    )
    queue: str | None = None
    worker: Trimmed | None = None
    q: Trimmed | None = Field(
        None,
        description="A whole number, a task id or its first 8 characters or more, "
        "or any part of the name, the shown arguments or an attempt's exception.",
    )
    root_id: Trimmed | None = Field(None, description="The runs of one workflow, with its first task.")
    exception_type: Trimmed | None = Field(None, description="The class of the exception that a run shows.")
    failure_id: FailureId | None = Field(
        None,
        description="The runs of a group of failures. A failed run belongs only to the cause that ended it.",
    )
    date_from: PastMoment | None = Field(None, description="A date, or a time ago such as `1h`.")
    date_to: PastEndMoment | None = None
    dates: Dates | None = Field(
        None, description="Whether the dates apply to when a run was first `seen` (the default) or `ended`."
    )

    @model_validator(mode="after")
    def _check_dates(self) -> Self:
        if self.date_from and self.date_to and self.date_from > self.date_to:
            raise InvalidField("date_from", "is later than the end of the range.")
        # Alone it selects nothing, and must not make a filter pass for one that is not empty.
        if not (self.date_from or self.date_to):
            self.dates = None
        return self


def filter_conditions(context: Context, wanted: RunFilter) -> Conditions:
    name = wanted.task_name or ""
    by_end = wanted.dates == Dates.ENDED
    roots = spellings(wanted.root_id) if wanted.root_id else [None]
    rest = {
        "shows_waiting_args": context.settings.queue_browser_show_args,
        "name_like": like_pattern(name) if "*" in name else None,
        "root": roots[0],
        "root_respelt": roots[-1],
        "exception_type": wanted.exception_type or None,
        "cause": int(wanted.failure_id, 16) if wanted.failure_id else None,
        "ended_from": _seconds(wanted.date_from) if by_end else None,
        "ended_to": _seconds(wanted.date_to) if by_end else None,
    }
    return Conditions(
        statuses=wanted.status,
        task_name=name if name and "*" not in name else None,
        queue=wanted.queue or None,
        worker=wanted.worker or None,
        search=search_terms(wanted.q) if wanted.q else None,
        since=None if by_end else wanted.date_from,
        # What had ended by then had also been seen by then.
        until=wanted.date_to,
        rest=orjson.dumps({name: value for name, value in rest.items() if value is not None}).decode(),
    )


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
