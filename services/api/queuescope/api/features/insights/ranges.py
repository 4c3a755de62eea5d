"""A range of time: the last hours, or any two moments."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from queuescope.api.web.inputs import PastEndMoment, PastMoment
from queuescope.api.web.windows import MOST_HOURS, Window
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import InvalidField


def _plausible(moment: datetime) -> datetime:
    if not 2000 <= moment.year < 3000:
        raise ValueError("the year must be from 2000 to 2999")
    return moment


Start = Annotated[PastMoment, AfterValidator(_plausible)]
End = Annotated[PastEndMoment, AfterValidator(_plausible)]
# A blank name selects all.
Name = Annotated[str, Field(max_length=500), AfterValidator(lambda name: name.strip() or None)]


class Range(Window):
    date_from: Start | None = Field(
        None, description="A date, or a time ago such as `2h`. It overrides `hours`."
    )
    date_to: End | None = Field(None, description="By default, now.")

    @model_validator(mode="after")
    def _check_moments(self) -> Self:
        self.moments()
        return self

    def moments(self) -> tuple[datetime, datetime]:
        end = min(self.date_to or now(), now())
        start = self.date_from or end - timedelta(hours=self.hours)
        if start >= end:
            raise InvalidField("date_from", "must be in the past, and before the end of the range.")
        if end - start > timedelta(hours=MOST_HOURS):
            raise InvalidField("date_from", f"is over {MOST_HOURS // 24} days before the end of the range.")
        return start, end


def moment_at(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
