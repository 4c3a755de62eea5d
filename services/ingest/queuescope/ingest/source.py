"""What the Redis and RabbitMQ event sources have in common."""

import time
from abc import ABC, abstractmethod
from collections import deque

from queuescope.ingest.batch import Folder
from queuescope.ingest.writer import Writer
from queuescope.shared.base.service import Trouble

BATCH_SECONDS = 0.25
BATCH_BYTES = 4 * 1024 * 1024
RECONNECT_SECONDS = 0.5
# A connection that delivers nothing for this long, not even the answer to a probe, is given up.
SILENCE_SECONDS = 5


class EventSource(ABC):
    def __init__(self, folder: Folder, writer: Writer) -> None:
        self.folder = folder
        self.writer = writer
        self.trouble = Trouble("listen")
        self.role = "consumer"
        self.subscribed = False
        self.buffered_events: int | None = None
        self.lag_seconds: float | None = None
        # Kept until the database takes them.
        self.gap_notes: deque[tuple[float, str]] = deque(maxlen=200)

    @abstractmethod
    async def run(self) -> None:
        """Stores events until cancelled, then drains."""

    def is_ready(self) -> bool:
        return self.subscribed

    def note_gap(self, reason: str, at: float | None = None) -> None:
        self.gap_notes.append((at or time.time(), reason))

    def lost_connection(self, error: Exception) -> None:
        if self.subscribed or not self.trouble.problem:
            self.note_gap(f"Ingest was cut off from the broker. {error}")
        self.subscribed = False
        self.trouble.report(error)
