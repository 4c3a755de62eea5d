"""The task counters and histograms, under celery-exporter's names."""

import asyncio
from itertools import accumulate

import orjson

from queuescope.api.features.metrics.exposition import encoded, header, label_text, line
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.tallies import BUCKET_SECONDS

_EVENTS = ("sent", "received", "started", "succeeded", "retried", "revoked", "rejected")
_HISTOGRAMS = {"runtime": "celery_task_runtime", "wait": "celery_task_queue_wait_time"}
_HEADERS = [
    *(
        header(f"celery_task_{event}_total", "counter", f"task-{event} events.")
        for event in (*_EVENTS, "failed")
    ),
    header(_HISTOGRAMS["runtime"], "histogram", "Seconds that runs took."),
    header(_HISTOGRAMS["wait"], "histogram", "Seconds from a run's sending, or its ETA, to its start."),
]
_BOUNDS = [f'le="{bound}"'.replace("inf", "+Inf") for bound in BUCKET_SECONDS]
_BUCKET_KEYS = {key: [f"{key}_bucket:{bound}" for bound in BUCKET_SECONDS] for key in _HISTOGRAMS}
_ROWS_PER_TURN = 50

_queries = load_queries(__file__, "metrics")


class TaskCounters:
    """Keeps each row's text, and renders again only the rows that changed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._versions: dict[tuple[str, str], str] = {}
        self._texts: dict[tuple[str, str], list[bytes]] = {}

    async def render(self) -> list[bytes]:
        listed = await self._database.fetch(_queries["counter_versions"])
        versions = {(queue, task_name): version for queue, task_name, version in listed}
        texts = {key: self._texts[key] for key in versions if self._versions.get(key) == versions[key]}
        if changed := versions.keys() - texts.keys():
            rows = await self._database.fetch(_queries["counters"], *zip(*changed, strict=True))
            for number, (queue, task_name, exported) in enumerate(rows):
                texts[queue, task_name] = render_row(queue, task_name, orjson.loads(exported))
                if number % _ROWS_PER_TURN == 0:
                    await asyncio.sleep(0)  # other requests get their turn
        self._versions, self._texts = versions, texts
        # The format wants all lines of a family together.
        families = zip(map(encoded, _HEADERS), *texts.values(), strict=True)
        return [b"".join(pieces) for pieces in families if any(pieces[1:])]


def render_row(queue: str, task_name: str, counts: dict[str, float]) -> list[bytes]:
    """One piece of text for each family, in the order of `_HEADERS`."""
    labels = label_text({"name": task_name, "queue_name": queue})
    counts["rejected"] = counts.get("rejected", 0) + counts.get("requeued", 0)
    # Zeros are written, since rate() cannot see the step that creates a series.
    pieces = [line(f"celery_task_{event}_total", labels, counts.get(event, 0)) for event in _EVENTS]
    failures = {"": 0.0} | {key[7:]: count for key, count in counts.items() if key.startswith("failed:")}
    pieces.append(
        "".join(
            line("celery_task_failed_total", f"{label_text({'exception': exception})},{labels}", count)
            for exception, count in failures.items()
        )
    )
    for key, name in _HISTOGRAMS.items():
        totals = list(accumulate([int(counts.get(bucket, 0)) for bucket in _BUCKET_KEYS[key]]))
        lines = [
            f"{name}_bucket{{{le},{labels}}} {total}\n" for le, total in zip(_BOUNDS, totals, strict=True)
        ]
        lines += (
            line(f"{name}_sum", labels, counts.get(f"{key}_sum", 0)),
            line(f"{name}_count", labels, totals[-1]),
        )
        pieces.append("".join(lines) if totals[-1] else "")
    return [encoded(piece) for piece in pieces]
