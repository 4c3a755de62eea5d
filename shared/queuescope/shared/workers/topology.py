"""What workers have reported about the broker, remembered for when none is there to ask."""

from typing import Any

from queuescope.shared.base.database import Database
from queuescope.shared.base.snapshots import Snapshot
from queuescope.shared.brokers.base import Broker
from queuescope.shared.protocol.routing import Binding, Routes


class Topology(Snapshot):
    stored_as = "topology"
    transport_options: dict[str, Any] = {}
    bindings: list[Binding] = []
    default_queue: str | None = None

    def routes(self) -> Routes:
        return Routes(self.bindings)


async def adopt_topology(database: Database, broker: Broker) -> Topology:
    """Call before touching a queue's lists, so that the broker uses the workers' options."""
    topology = await Topology.load(database) or Topology()
    broker.adopt(topology.transport_options)
    return topology
