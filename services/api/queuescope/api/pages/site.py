"""Every route of the dashboard."""

from queuescope.api.pages import (
    accounts,
    alerts,
    audit,
    doctor,
    held,
    insights,
    queue_actions,
    queues,
    sign_in,
    tasks,
    workers,
)
from queuescope.api.web.endpoints import Endpoints

routes = Endpoints()
for _module in (
    queues,
    queue_actions,
    tasks,
    workers,
    held,
    insights,
    doctor,
    alerts,
    audit,
    accounts,
    sign_in,
):
    routes.endpoints += _module.routes.endpoints
