"""`queuescope tasks`."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from queuescope.cli.client import Client, with_client
from queuescope.cli.selecting import filter_of, with_run_filters
from queuescope.cli.terminal import CELL_CHARACTERS, arguments, duration, plain, print_json, print_table
from queuescope.shared.base.masking import cut
from queuescope.shared.base.spreadsheets import RUN_COLUMNS, csv_lines
from queuescope.shared.base.wording import counted

_MOST_RUNS_A_PAGE = 1000

Page = dict[str, Any]


@click.command()
@with_run_filters
@click.option("--sort", metavar="newest|runtime|wait", help="[default: newest]")
@click.option("-n", "--limit", type=click.IntRange(min=1), default=50, show_default=True)
@click.option("--all", "wants_all", is_flag=True, help="Every match, however far back.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@with_client
def tasks(client: Client, as_json: bool, as_csv: bool, limit: int, wants_all: bool, **options: Any) -> None:
    """List runs, newest first."""
    if as_json and as_csv:
        raise click.UsageError("Give either --json or --csv, not both.")
    runs: list[dict[str, Any]] = []
    shown = 0
    first: Page = {}
    for page in _pages(client, filter_of(options), sys.maxsize if wants_all else limit):
        if as_csv:
            _print_csv(page["items"], with_heading=not first)
        else:
            runs += page["items"]
        first, shown = first or page, shown + len(page["items"])
    if not (page["next_cursor"] or page["sorted_back_to"]):
        first |= {"total": shown, "total_is_estimate": False}
    answer = first | {"items": runs} | {name: page[name] for name in ("next_cursor", "searched_back_to")}
    if as_json:
        print_json(answer)
        return
    if runs:
        headings = ("id", "task", "status", "queue", "first seen", ">waited", ">ran", "error or arguments")
        print_table(headings, map(_row, runs))
    click.echo(" ".join(_notes(answer, shown)), err=True)


def _pages(client: Client, query: dict[str, Any], limit: int) -> Iterator[Page]:
    """A search goes on further back until it has enough."""
    cursor = None
    while limit > 0:
        page = client.get("/api/tasks", **query, limit=min(limit, _MOST_RUNS_A_PAGE), cursor=cursor)
        yield page
        limit -= len(page["items"])
        if not (cursor := page["next_cursor"]):
            return


def _print_csv(runs: list[dict[str, Any]], *, with_heading: bool) -> None:
    rows = [[run[column] for column in RUN_COLUMNS] for run in runs]
    if sys.stdout.isatty():
        rows = [[plain(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    click.echo(csv_lines([RUN_COLUMNS, *rows] if with_heading else rows).encode(), nl=False)


def _row(run: dict[str, Any]) -> list[str]:
    return [
        run["task_id"],
        run["task_name"] or "?",
        run["status"],
        run["queue"] or "?",
        _to_the_second(run["first_seen_at"]),
        duration(run["wait_seconds"]) if run["started_at"] else "",
        "" if run["runtime_seconds"] is None else duration(run["runtime_seconds"]),
        cut(run["exception"] or arguments(run), CELL_CHARACTERS),
    ]


def _to_the_second(moment: str) -> str:
    return moment[:19] + "Z"


def _notes(answer: Page, shown: int) -> Iterator[str]:
    yield f"{shown:,} of {'about ' * answer['total_is_estimate']}{counted(answer['total'], 'run')}."
    if shortened := answer["candidates_shortened"]:
        candidates = "newest " * bool(answer["candidates_since"]) + counted(answer["candidates"], "run")
        yield f"Arguments were shortened in {shortened:,} of the {candidates} searched, so a match may be missing."
    if answer["sorted_back_to"]:
        yield f"Only those seen since {_to_the_second(answer['sorted_back_to'])} were compared."
