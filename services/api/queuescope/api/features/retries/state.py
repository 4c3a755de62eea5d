"""What is stored of a retry: its options and counts, its runs, and its latest batch."""

from typing import Any

from pydantic import BaseModel

from queuescope.api.features.retries.examining import Options
from queuescope.api.features.retries.outcomes import Counts
from queuescope.shared.base.resources import load_queries

QUERIES = load_queries(__file__, "retries")


class RetryState(BaseModel):
    """The operation's `retry` column."""

    options: Options
    # How the runs were chosen, masked, for the audit log.
    selection: dict[str, Any]
    counts: Counts
    position: int = 0
