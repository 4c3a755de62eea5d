"""What one round of checks is judged on."""

from dataclasses import dataclass, field
from datetime import datetime

from queuescope.shared.brokers.health import BrokerHealth
from queuescope.shared.doctor.findings import Findings
from queuescope.shared.queues.listing import QueueList
from queuescope.shared.runs.figures import RunFigures
from queuescope.shared.runs.ingest_status import IngestStatus

# (epoch seconds, depth), oldest first.
Samples = list[tuple[float, int]]


@dataclass(frozen=True)
class AlertFacts:
    taken_at: datetime
    queues: QueueList
    health: BrokerHealth
    ingest: IngestStatus
    carries_events: bool
    # If so, a missing queue is gone. Otherwise it may only be drained.
    keeps_empty_queues: bool
    findings: Findings | None
    # These two are by a window's minutes, then by queue. A window whose figures are unknown is left out.
    runs: dict[float, dict[str, RunFigures]] = field(default_factory=dict)
    samples: dict[float, dict[str, Samples]] = field(default_factory=dict)
