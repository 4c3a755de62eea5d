"""The one task of the what-if benchmark. It times itself, so the comparison does not rest on events."""

import json
import time
from pathlib import Path

from celery import shared_task


@shared_task(name="bench.timed_sleep")
def timed_sleep(label, seconds, sent_at, path):
    started_at = time.time()
    time.sleep(seconds)
    row = [label, sent_at, time.time() - started_at, started_at - sent_at]
    with Path(path).open("a") as rows:
        rows.write(json.dumps(row) + "\n")
