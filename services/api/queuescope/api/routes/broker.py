"""The health of the broker and of ingest."""

from queuescope.api.features.health.broker import HealthHistory, broker_health, read_health_history
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role
from queuescope.api.web.windows import Window
from queuescope.shared.brokers.health import BrokerHealth
from queuescope.shared.runs.ingest_status import IngestStatus, read_ingest_status

routes = Endpoints()


@routes.get("/api/broker/health", role=Role.VIEWER)
async def read_broker_health(call: Call) -> BrokerHealth:
    """Answers 200 also when the broker is unreachable."""
    return await broker_health(call.context).get(call.max_age_seconds)


@routes.get("/api/broker/history", role=Role.VIEWER)
async def read_broker_history(call: Call, query: Window) -> HealthHistory:
    """The worst sample in each bucket."""
    return await read_health_history(call.context, query)


@routes.get("/api/ingest", role=Role.VIEWER)
async def read_ingest(call: Call) -> IngestStatus:
    """The ingest replicas, their lag, and the times when events may have been missed."""
    return await read_ingest_status(call.context.database)
