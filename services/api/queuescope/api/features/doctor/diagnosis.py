"""The doctor's last findings, or why there are none to trust."""

from datetime import datetime

from pydantic import BaseModel, Field

from queuescope.api.web.context import Context
from queuescope.api.web.outage import broker_outage
from queuescope.shared.doctor.findings import Finding, Findings
from queuescope.shared.queues.snapshots import fresh_seconds


class Diagnosis(BaseModel):
    checked_at: datetime | None = Field(description="The last check, however old.")
    healthy: bool | None = Field(description="Null when nothing was found, but not all could be checked.")
    reason: str | None = Field(description="Why `healthy` is null.")
    findings: list[Finding] = Field(description="The most severe first.")
    unchecked: list[str] = Field(description="What the check could not look at.")


async def read_diagnosis(context: Context) -> Diagnosis:
    last, outage = await Findings.load(context.database), await broker_outage(context)
    if last and last.age_seconds <= fresh_seconds(context.settings) and not outage:
        is_unknown = bool(last.unchecked) and not last.findings
        return Diagnosis(
            checked_at=last.taken_at,
            healthy=None if is_unknown else not last.findings,
            reason=f"Nothing was found, but not all was checked. {' '.join(last.unchecked)}"
            if is_unknown
            else None,
            findings=last.findings,
            unchecked=last.unchecked,
        )
    if not context.broker.control:
        reason = f"The doctor cannot ask workers over the {context.broker.transport} transport."
    elif outage:
        reason = f"Nothing can be checked while the broker is away. {outage}"
    else:
        reason = "There is no recent check: the sampler is starting, is down or cannot reach the broker."
    checked_at = last.taken_at if last else None
    return Diagnosis(checked_at=checked_at, healthy=None, reason=reason, findings=[], unchecked=[])
