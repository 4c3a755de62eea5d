"""Reads the audit log."""

from datetime import datetime
from typing import Annotated, Any

from queuescope.api.features.audit.log import AUDIT_QUERIES
from queuescope.api.web.context import Context
from queuescope.api.web.inputs import AnySpelling, PageQuery, PastEndMoment, PastMoment
from queuescope.api.web.outputs import Output


class AuditQuery(PageQuery):
    username: str | None = None
    action: Annotated[str | None, AnySpelling] = None
    target: str | None = None
    date_from: PastMoment | None = None
    date_to: PastEndMoment | None = None


class AuditEntry(Output):
    id: int
    username: str
    action: str
    target: str
    details: dict[str, Any]
    created_at: datetime


class AuditPage(Output):
    items: list[AuditEntry]
    total: int


async def list_audit(context: Context, query: AuditQuery) -> AuditPage:
    filters = (query.username, query.action, query.target, query.date_from, query.date_to)
    rows = await context.database.fetch(AUDIT_QUERIES["page"], *filters, query.limit, query.offset)
    return AuditPage(items=[AuditEntry(**row) for row in rows if row["id"]], total=rows[0]["total"])
