"""`queuescope peek`, and how a census is shown."""

from typing import Any

import click
from rich.filesize import decimal

from queuescope.cli.client import Client, segment, with_client
from queuescope.cli.selecting import search_option
from queuescope.cli.terminal import (
    CELL_CHARACTERS,
    arguments,
    duration,
    number,
    plain,
    print_json,
    print_lines,
    print_table,
)
from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.masking import cut


@click.command()
@click.argument("queue")
@click.option("--task", "task_name", metavar="NAME", help="Only this task, from the whole queue.")
@search_option
@click.option("-n", "--limit", default=20, show_default=True)
@click.option("--offset", default=0)
@with_client
def peek(client: Client, as_json: bool, queue: str, **query: Any) -> None:
    """Show the messages that wait in a queue, next to run first."""
    page = _read(client, f"/api/queues/{segment(queue)}/messages", query)
    if as_json:
        print_json(page)
        return
    if page["messages"]:
        headings = (">position", "task", "id", ">priority", ">age", ">size", "arguments")
        print_table(headings, map(_message_row, page["messages"]))
    shown = f"{len(page['messages']):,} of {page['total']:,} messages."
    print_lines([shown, page["reason"], *page["side_effects"]], err=True)


def print_census(client: Client, as_json: bool, queue: str) -> None:
    answer = _read(client, f"/api/queues/{segment(queue)}/census", {})
    if as_json:
        print_json(answer)
        return
    print_task_counts(answer["tasks"])
    cancelled = f", of which {answer['cancelled']:,} are cancelled" if answer["cancelled"] else ""
    exact = "With --exact, every message is counted." if answer["source"] == "runs" else None
    print_lines([f"{answer['total']:,} messages in {queue}{cancelled}.", answer["reason"], exact], err=True)


def print_task_counts(tasks: list[dict[str, Any]]) -> None:
    if total := sum(each["count"] for each in tasks):
        rows = (
            (
                each["task_name"] or "?",
                number(each["count"]),
                f"{each['count'] / total:.1%}",
                _size(each["bytes"]),
            )
            for each in tasks
        )
        print_table(("task", ">messages", ">share", ">size"), rows)


def _read(client: Client, path: str, query: dict[str, Any]) -> Any:
    answer = client.get(path, **query)
    if not answer["supported"]:
        raise Conflict(plain(answer["reason"]))
    return answer


def match_or_arguments(message: dict[str, Any]) -> str:
    """With what a search matched between » and «."""
    if match := message["match"]:
        return f"{match['field']}: {match['before']}»{match['text']}«{match['after']}"
    return cut(arguments(message), CELL_CHARACTERS)


def _message_row(message: dict[str, Any]) -> list[str]:
    return [
        number(message["position"]),
        (message["task_name"] or ("(unreadable)" if message["unreadable"] else "?"))
        + " (cancelled)" * message["cancelled"],
        message["task_id"],
        number(message["priority"]),
        duration(message["age_seconds"]),
        _size(message["size_bytes"]),
        match_or_arguments(message),
    ]


def _size(size_bytes: int | None) -> str:
    return "?" if size_bytes is None else decimal(size_bytes)
