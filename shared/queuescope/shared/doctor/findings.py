"""What the doctor found at its last check."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.settings import Settings
from queuescope.shared.base.snapshots import Snapshot
from queuescope.shared.queues.snapshots import fresh_seconds

Kind = Literal[
    "prefetch_starvation",
    "mixed_runtimes",
    "no_consumer",
    "worker_not_consuming",
    "eta_hoarding",
    "eta_beyond_visibility_timeout",
    "orphaned_messages",
    "stranded_runs",
    "clock_skew",
    "eviction_risk",
    "events_disabled",
    "transport_mismatch",
    "commands_refused",
    "schedule_late",
    "beat_stopped",
]
Severity = Literal["critical", "warning"]


class Fix(BaseModel):
    title: str
    setting: str | None = Field(None, description="Lines for the Celery configuration.")
    command: str | None = Field(None, description="Lines for a shell.")
    cost: str
    first_aid: bool = Field(False, description="It relieves the present case and leaves the cause.")
    action: (
        Literal["give_back", "grow_pool", "restore_orphans", "restore_unknown", "enable_events"] | None
    ) = Field(None, description="Set when Queuescope can do this itself.")
    slots: int | None = Field(None, description="How many `grow_pool` should add.")


class Finding(BaseModel):
    kind: Kind
    severity: Severity
    queue: str | None = None
    worker: str | None = None
    summary: str
    evidence: dict[str, Any]
    fixes: list[Fix] = Field(description="The most useful first.")
    will_not_help: list[str] = []
    key: str = Field("", description="The same at every check for as long as the condition lasts.")
    since: datetime = Field(default_factory=now, description="When the condition was first seen.")


class Findings(Snapshot):
    stored_as = "findings"
    findings: list[Finding] = []
    # What this check could not look at, and why.
    unchecked: list[str] = []

    @classmethod
    async def load_fresh(cls, database: Database, settings: Settings) -> Self | None:
        """None means that nobody knows, not that all is well."""
        return await cls.load(database, fresh_seconds(settings))
