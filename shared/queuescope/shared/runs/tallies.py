"""How ingest tells the sampler what a batch changed: each run's old state retracted, its new one added."""

from typing import NamedTuple

# Upper bounds of the exported histograms; they are part of the stored counters' names.
BUCKET_SECONDS = (
    *(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0),
    *(30.0, 60.0, 300.0, 900.0, 3600.0, float("inf")),
)


class Tally(NamedTuple):
    """A `tallies` row is a MessagePack list of these. Times are epoch seconds, and unknown labels ''."""

    sign: int
    queue: str
    task_name: str
    status: str
    sent_at: float | None
    started_at: float | None
    finished_at: float | None
    wait_seconds: float | None
    buffer_wait_seconds: float | None
    runtime_seconds: float | None
    # For the counters: the kinds of the events to count, and whether to count the two durations.
    event_kinds: bytes
    exception_class: str
    counts_wait: bool
    counts_runtime: bool
