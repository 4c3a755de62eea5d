"""Moments worth comparing around: those that people and scripts post, and those when workers started."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.insights.ranges import Start
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Input, printable_name
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import InvalidField, NotFound
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.wording import counted

MOST_MARKS = 200
_EVER = datetime(1970, 1, 1, tzinfo=UTC)
# A script's clock may be a little ahead of ours.
_CLOCK_SLACK = timedelta(minutes=5)

_queries = load_queries(__file__, "marks")


class NewMark(Input):
    label: Annotated[str, Field(max_length=200), AfterValidator(printable_name)]
    at: Start | None = Field(None, description="A date, or a time ago such as `10m`. By default, now.")


class Mark(BaseModel):
    id: int
    kind: Literal["posted", "workers"]
    label: str
    at: datetime
    until: datetime = Field(description="When the last worker of a rolling restart started; otherwise `at`.")
    created_by: str | None


async def list_marks(
    database: Database, start: datetime = _EVER, end: datetime | None = None, limit: int = MOST_MARKS
) -> list[Mark]:
    """Newest first."""
    return [_mark(row) for row in await database.fetch(_queries["between"], start, end or now(), limit, None)]


async def read_mark(database: Database, mark_id: int) -> Mark:
    if row := await database.fetchrow(_queries["between"], _EVER, now() + _CLOCK_SLACK, 1, mark_id):
        return _mark(row)
    raise NotFound(f"There is no mark {mark_id}.")


async def add_mark(call: Call, new: NewMark) -> Mark:
    at = new.at or now()
    if at > now() + _CLOCK_SLACK:
        raise InvalidField("at", "is in the future. A time without a zone is read as UTC.")
    at = min(at, now())
    async with call.context.database.transaction() as connection:
        mark_id = await connection.fetchval(_queries["add"], at, new.label, call.username)
        await record_audit(connection, call.username, "add_mark", new.label, {"id": mark_id, "at": at})
    return Mark(id=mark_id, kind="posted", label=new.label, at=at, until=at, created_by=call.username)


async def delete_mark(call: Call, mark_id: int) -> Mark:
    mark = await read_mark(call.context.database, mark_id)
    async with call.context.database.transaction() as connection:
        if await connection.execute(_queries["delete"], mark_id):
            await record_audit(
                connection, call.username, "delete_mark", mark.label, {"id": mark_id, "at": mark.at}
            )
    return mark


def _mark(row: Any) -> Mark:
    return Mark.model_validate(
        dict(row) | {"label": row["label"] or _describe(row["started"], row["stopped"])}
    )


def _describe(started: int, stopped: int) -> str:
    if not stopped:
        return f"{counted(started, 'worker')} started"
    restarted = f"{counted(min(started, stopped), 'worker')} restarted"
    return f"{restarted}, and {started - stopped:,} more started" if started > stopped else restarted
