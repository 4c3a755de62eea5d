"""The audit log."""

from queuescope.api.features.audit import listing
from queuescope.api.features.audit.listing import AuditPage, AuditQuery
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/audit", role=Role.VIEWER)
async def list_audit(call: Call, query: AuditQuery) -> AuditPage:
    """Newest first."""
    return await listing.list_audit(call.context, query)
