"""Turns what single checks suspect into findings that have lasted, each with a stable key and start."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from queuescope.shared.doctor.findings import Finding, Kind

# How many polls a condition must last. The other kinds rest on proof that one check can give.
_POLLS_NEEDED: dict[Kind, int] = {
    "prefetch_starvation": 1,
    "no_consumer": 2,
    "worker_not_consuming": 3,
    "eta_hoarding": 2,
    "transport_mismatch": 2,
    "clock_skew": 2,
}
# Polls are never exactly an interval apart.
SLACK = 0.2
_REMEMBERED_POLLS = 4


@dataclass
class _Suspicion:
    finding: Finding
    last_at: datetime
    confirmed: bool


class Persistence:
    def __init__(self, poll: timedelta) -> None:
        self._poll = poll
        self._suspicions: dict[str, _Suspicion] = {}

    @property
    def standing(self) -> list[Finding]:
        """The findings of the last few polls."""
        return [each.finding for each in self._suspicions.values() if each.confirmed]

    def resume(self, findings: Iterable[Finding], checked_at: datetime) -> None:
        """Takes over another sampler's findings, so that they keep their start."""
        self._suspicions = {finding.key: _Suspicion(finding, checked_at, True) for finding in findings}

    def confirm(self, suspected: Iterable[Finding], at: datetime, *, partly_blind: bool) -> list[Finding]:
        """A finding that comes back soon keeps its start. While a reply is missing, it stays meanwhile."""
        before = self._suspicions
        self._suspicions = {
            key: each
            for key, each in before.items()
            if each.confirmed and at - each.last_at <= _REMEMBERED_POLLS * self._poll
        }
        for finding in suspected:
            key = finding.key or f"{finding.kind}:{finding.queue or ''}:{finding.worker or ''}"
            known = before.get(key)
            since = known.finding.since if known else min(finding.since, at)
            lasted = at - since >= (_POLLS_NEEDED.get(finding.kind, 0) - SLACK) * self._poll
            self._suspicions[key] = _Suspicion(
                finding.model_copy(update={"key": key, "since": since}), at, lasted
            )
        findings = [
            each.finding
            for each in self._suspicions.values()
            if each.confirmed and (each.last_at == at or partly_blind)
        ]
        return sorted(findings, key=lambda finding: (finding.severity != "critical", finding.key))
