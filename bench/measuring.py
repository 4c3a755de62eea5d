"""What the benchmarks share: CPU time, memory, request timing and Markdown tables."""

import http.client
import statistics
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from tests.support.postgres import PostgresServer
from tests.support.services import ADMIN_TOKEN


def durable_postgres():
    """As `queuescope up` runs it."""
    return PostgresServer(fsync="on", shared_buffers="256MB", max_wal_size="4GB")


def cpu_seconds(*processes):
    """Of the processes and all their descendants, those that have ended included."""
    total = 0
    for process in processes:
        root = psutil.Process(process.pid)
        for each in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(each.cpu_times()[:4])
    return total


def peak_megabytes(process):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


class Requests:
    """One kept-alive connection."""

    def __init__(self, url, headers=None):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=300)
        self.headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"} if headers is None else headers

    def send(self, path, method="GET", body=None):
        headers = self.headers | ({"Content-Type": "application/json"} if body else {})
        self._connection.request(method, path, body, headers)
        response = self._connection.getresponse()
        return response, response.read()

    def get(self, path):
        response, body = self.send(path)
        assert response.status == 200, (path, response.status, body[:300])
        return body

    def close(self):
        self._connection.close()


def median_ms(call, most=30, seconds=3):
    """After one call to warm up: of `most` calls, or of those that fit in `seconds`, and at least three."""
    call()
    times, ends = [], time.perf_counter() + seconds
    while len(times) < 3 or (len(times) < most and time.perf_counter() < ends):
        began = time.perf_counter()
        call()
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))
