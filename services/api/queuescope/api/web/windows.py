"""The window of time that a history or an insight covers."""

import math
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from queuescope.api.web.inputs import Input
from queuescope.shared.base.clock import now

MOST_BUCKETS = 240
MOST_HOURS = 24 * 366

Hours = Annotated[float, Field(gt=0, le=MOST_HOURS)]


class Window(Input):
    hours: Hours = 24

    def since(self) -> datetime:
        return now() - timedelta(hours=self.hours)

    def buckets(self) -> tuple[datetime, int]:
        """Where the first bucket starts, and their length: whole minutes, fixed to the clock so they hold still."""
        seconds = 60 * max(math.ceil(self.hours * 60 / MOST_BUCKETS), 1)
        end = now()
        count = math.ceil(self.hours * 3600 / seconds)
        # A short window reaches into one more bucket than it has room for, and can afford to show it.
        earlier = count if count < MOST_BUCKETS else count - 1
        return datetime.fromtimestamp((end.timestamp() // seconds - earlier) * seconds, end.tzinfo), seconds
