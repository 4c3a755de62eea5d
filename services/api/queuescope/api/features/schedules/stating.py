"""What users say of a schedule: its rhythm, or that it is none."""

import functools
from typing import Annotated, Self
from zoneinfo import available_timezones

from cronsim import CronSimError
from pydantic import AfterValidator, Field, model_validator

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.schedules.listing import Schedule, queries, read_schedule
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Input
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import InvalidField, NotFound
from queuescope.shared.schedules.rhythms import DAY, Rhythm, cron_turns
from queuescope.shared.schedules.turns import Coverage, next_turn

_LONGEST_NAME = 500
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def _cron(typed: str) -> str:
    fields = _NICKNAMES.get(typed.strip().lower(), typed).split()
    if len(fields) != 5:
        raise ValueError(
            "it needs five fields (minute, hour, day of month, month, day of week), as in 0 2 * * 1-5"
        )
    try:
        turns = cron_turns(" ".join(fields), "UTC", now().timestamp())
        next(turns), next(turns)
    except CronSimError as error:
        raise ValueError(str(error).replace("Bad", "it has a bad")) from None
    except StopIteration:
        raise ValueError("it never comes round") from None
    return " ".join(fields)


@functools.cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _zone(typed: str) -> str:
    if zone := _zones().get("_".join(typed.lower().split())):
        return zone
    raise ValueError("it must be the name of a time zone, such as Europe/Berlin or UTC")


class Statement(Input):
    """Give either `period_seconds` or `cron`."""

    period_seconds: float | None = Field(None, ge=1, le=366 * DAY)
    cron: Annotated[str, Field(max_length=300), AfterValidator(_cron)] | None = None
    timezone: Annotated[str, Field(max_length=100), AfterValidator(_zone)] = "UTC"
    grace_seconds: float | None = Field(None, ge=0, le=30 * DAY, description="How late a run may be.")

    @model_validator(mode="after")
    def _one_rhythm(self) -> Self:
        if (self.period_seconds is None) == (self.cron is None):
            raise ValueError("Give either period_seconds or cron")
        return self

    def rhythm(self) -> Rhythm:
        if self.period_seconds:
            return Rhythm(period_seconds=self.period_seconds, grace_seconds=self.grace_seconds)
        rhythm = Rhythm.of_cron(self.cron or "", self.timezone, now().timestamp())
        return rhythm.model_copy(update={"grace_seconds": self.grace_seconds})


async def state_schedule(call: Call, task_name: str, statement: Statement) -> Schedule:
    task_name = task_name.strip()
    if not 0 < len(task_name) <= _LONGEST_NAME:
        raise InvalidField("task_name", f"must have 1 to {_LONGEST_NAME} characters.")
    await _replace_statement(call, task_name, statement)
    return await read_schedule(call.context, task_name)


async def withdraw_statement(call: Call, task_name: str) -> None:
    await read_schedule(call.context, task_name.strip())
    await _replace_statement(call, task_name.strip(), None)


async def set_dismissed(call: Call, task_name: str, *, dismissed: bool) -> Schedule:
    task_name = task_name.strip()
    async with call.context.database.transaction() as connection:
        if await connection.execute(queries["dismiss"], task_name, dismissed) != "UPDATE 0":
            action = "dismiss_schedule" if dismissed else "watch_schedule"
            await record_audit(connection, call.username, action, task_name, {})
    return await read_schedule(call.context, task_name)


async def _replace_statement(call: Call, task_name: str, statement: Statement | None) -> None:
    coverage = await Coverage.read(call.context.database)
    stated = statement.rhythm() if statement else None
    async with call.context.database.transaction() as connection:
        (known,) = await connection.fetch(queries["lock"], task_name)
        if not (stated or known["stated"]):
            raise NotFound(f"The schedule of {task_name} was learned, not stated. Dismiss it instead.")
        rhythm = stated or (known["learned"] and Rhythm(**known["learned"]))
        since = known["last_at"] or now().timestamp()
        turn = next_turn(rhythm, since, coverage, known["lag_seconds"]) if rhythm else (None, None, False)
        await connection.execute(
            queries["state"], task_name, stated and stated.model_dump(exclude_defaults=True), *turn
        )
        action = "state_schedule" if statement else "withdraw_schedule"
        details = statement.model_dump(exclude_none=True) if statement else {}
        await record_audit(connection, call.username, action, task_name, details)
