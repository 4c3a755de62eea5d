"""`queuescope queues`."""

from typing import Any

import click

from queuescope.cli.client import Client, with_client
from queuescope.cli.terminal import duration, number, plain, print_json, print_table

_HEADINGS = (
    "queue",
    ">depth",
    ">reserved",
    ">running",
    ">delayed",
    ">oldest",
    ">wait p50",
    ">wait p95",
    ">drains in",
)


@click.command()
@with_client
def queues(client: Client, as_json: bool) -> None:
    """List the queues, with what waits and for how long."""
    answer = client.get("/api/queues")
    if as_json:
        print_json(answer)
        return
    print_table(_HEADINGS, map(_row, answer["queues"]))
    shown = ("depth", "reserved", "running", "delayed", "oldest_age_seconds", "wait")
    reasons = (queue["unknown"].get(field) for queue in answer["queues"] for field in shown)
    for reason in dict.fromkeys(filter(None, reasons)):
        click.echo(f"? {plain(reason)}", err=True)


def _row(queue: dict[str, Any]) -> list[str]:
    wait = queue["wait"]
    at_least = "≥ " if queue["oldest_age_is_lower_bound"] else ""
    return [
        queue["name"] + (" (paused)" if queue["paused"] else ""),
        *(number(queue[field]) for field in ("depth", "reserved", "running", "delayed")),
        "-" if queue["depth"] == 0 else at_least + duration(queue["oldest_age_seconds"]),
        *("-" if wait and not wait["runs"] else duration(wait and wait[field]) for field in ("p50", "p95")),
        duration(queue["drain_seconds"]) if queue["drain_seconds"] else "-",
    ]
