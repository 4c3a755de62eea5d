"""Incidents, with how their notifications fared."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field

from queuescope.api.features.alerts.rules import NO_SAMPLER
from queuescope.api.web.context import Context
from queuescope.api.web.inputs import AnySpelling, PageQuery
from queuescope.api.web.outputs import Output
from queuescope.shared.alerts.kinds import RuleKind
from queuescope.shared.base.resources import load_queries
from queuescope.shared.queues.snapshots import fresh_seconds

_queries = load_queries(__file__, "incidents")


class IncidentQuery(PageQuery):
    status: Annotated[Literal["open", "resolved"] | None, AnySpelling] = None
    rule_id: int | None = None
    queue: str | None = None


class Delivery(Output):
    id: UUID
    channel_id: int
    channel_name: str
    event: Literal["opened", "resolved"]
    status: Literal["pending", "delivered", "failed"] = Field(description="`failed` is no longer retried.")
    attempts: int
    next_attempt_at: datetime | None
    delivered_at: datetime | None
    error: str | None


class Incident(Output):
    id: int
    rule_id: int | None = Field(description="Null once the rule is deleted.")
    rule_name: str
    kind: RuleKind
    queue: str | None
    status: Literal["open", "resolved"]
    could_not_check: bool = Field(description="It is open, and there is no data to confirm or resolve it.")
    summary: str = Field(description="Why it opened.")
    latest: str = Field(description="The last reading, why there is none, or why it resolved.")
    opened_at: datetime
    resolved_at: datetime | None
    deliveries: list[Delivery]


class IncidentPage(Output):
    items: list[Incident]
    total: int


async def list_incidents(context: Context, query: IncidentQuery) -> IncidentPage:
    filters = (query.status, query.rule_id, query.queue)
    rows = await context.database.fetch(
        _queries["page"], *filters, query.limit, query.offset, fresh_seconds(context.settings)
    )
    unchecked = {"could_not_check": True, "latest": NO_SAMPLER}
    items = [
        Incident.model_validate(dict(row) | (unchecked if row["is_stale"] else {}))
        for row in rows
        if row["id"]
    ]
    return IncidentPage(items=items, total=rows[0]["total"])
