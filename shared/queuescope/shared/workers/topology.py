"""What workers have reported about the broker, remembered for when none is there to ask."""

from typing import Any

from queuescope.shared.base.database import Database
from queuescope.shared.base.snapshots import Snapshot
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.control import Dialect
from queuescope.shared.protocol.routing import Binding, Routes


class Topology(Snapshot):
    stored_as = "topology"
    transport_options: dict[str, Any] = {}
    bindings: list[Binding] = []
    default_queue: str | None = None
    dialect: Dialect = Dialect()

    def routes(self) -> Routes:
        return Routes(self.bindings)


async def adopt_topology(database: Database, broker: Broker) -> Topology:
    """Call before touching a queue's lists or asking a worker, so that the broker uses the workers' options."""
    topology = await Topology.load(database) or Topology()
    broker.adopt(topology.transport_options)
    if broker.control:
        broker.control.dialect = topology.dialect
    return topology
