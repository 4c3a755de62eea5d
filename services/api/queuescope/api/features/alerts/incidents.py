"""Incidents, with how their notifications fared."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple
from uuid import UUID

from pydantic import Field

from queuescope.api.features.alerts.rules import NO_SAMPLER
from queuescope.api.web.context import Context
from queuescope.api.web.inputs import AnySpelling, PageQuery
from queuescope.api.web.outputs import Output
from queuescope.api.web.readings import shared_reading
from queuescope.shared.alerts.kinds import RuleKind
from queuescope.shared.base.errors import NotFound
from queuescope.shared.base.resources import load_queries
from queuescope.shared.queues.snapshots import fresh_seconds

_queries = load_queries(__file__, "incidents")


class IncidentQuery(PageQuery):
    status: Annotated[Literal["open", "resolved"] | None, AnySpelling] = None
    rule_id: int | None = None
    queue: str | None = None


class Delivery(Output):
    id: UUID
    channel_id: int | None = Field(description="Null once the channel is deleted.")
    channel_name: str
    event: Literal["opened", "resolved"]
    status: Literal["pending", "delivered", "failed", "cancelled"] = Field(
        description="`failed` is no longer retried. `cancelled` means that the channel left the rule first."
    )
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
    began_at: datetime = Field(description="When the trouble began, a while before the incident opened.")
    opened_at: datetime
    ended_at: datetime | None = Field(description="When the trouble ended, a while before it resolved.")
    resolved_at: datetime | None
    deliveries: list[Delivery]


class IncidentPage(Output):
    items: list[Incident]
    total: int


async def list_incidents(context: Context, query: IncidentQuery, only_id: int | None = None) -> IncidentPage:
    filters = (query.status, query.rule_id, query.queue)
    rows = await context.database.fetch(
        _queries["page"], *filters, query.limit, query.offset, fresh_seconds(context.settings), only_id
    )
    unchecked = {"could_not_check": True, "latest": NO_SAMPLER}
    items = [
        Incident.model_validate(dict(row) | (unchecked if row["is_stale"] else {}))
        for row in rows
        if row["id"]
    ]
    return IncidentPage(items=items, total=rows[0]["total"])


async def read_incident(context: Context, incident_id: int) -> Incident:
    if found := (await list_incidents(context, IncidentQuery(), incident_id)).items:
        return found[0]
    raise NotFound(f"There is no incident {incident_id}. Resolved ones are kept as long as runs.")


class OpenIncident(NamedTuple):
    id: int
    rule_name: str
    queue: str | None


@shared_reading
async def open_incidents(context: Context) -> list[OpenIncident]:
    return [OpenIncident(*row) for row in await context.database.fetch(_queries["open"])]
