"""The audit log."""

from aiohttp import web

from queuescope.api.features.audit.listing import AuditQuery, list_audit
from queuescope.api.pages.frame import Pages, render
from queuescope.api.web.context import Call

routes = Pages()


@routes.page("/audit")
async def audit_page(call: Call, request: web.Request, query: AuditQuery) -> web.Response:
    return render(
        call, "audit", log=await list_audit(call.context, query), query=query, typed=dict(request.query)
    )
