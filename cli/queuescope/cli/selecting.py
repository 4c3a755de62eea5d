"""The options that select runs or messages, and the filter that they make."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

_Command = Callable[..., None]

task_ids_argument = click.argument("task_ids", nargs=-1, metavar="[TASK_ID]...")
search_option = click.option(
    "--search",
    "q",
    metavar="TEXT",
    help="A whole number, an id or its first 8 characters, or any other text.",
)
_RUN_FILTERS = (
    click.option("--status", multiple=True, metavar="STATUS", help="One or several, as in failed,lost."),
    click.option("--task", "task_name", metavar="NAME", help="A name, or a pattern such as 'orders.*'."),
    click.option("--queue"),
    click.option("--worker", metavar="NAME"),
    search_option,
    click.option("--root", "root_id", metavar="ID", help="Only the runs of this workflow."),
    click.option("--exception", "exception_type", metavar="CLASS"),
    click.option("--failure", "failure_id", metavar="ID", help="Only the runs of this group of failures."),
    click.option("--from", "--since", "date_from", metavar="WHEN", help="A date, or a time ago such as 1h."),
    click.option("--to", "--until", "date_to", metavar="WHEN"),
    click.option("--dates", metavar="seen|ended", help="What the dates apply to. [default: seen]"),
)


def with_run_filters(command: _Command) -> _Command:
    for option in reversed(_RUN_FILTERS):
        command = option(command)
    return command


def filter_of(options: Mapping[str, str | tuple[str, ...] | None]) -> dict[str, str]:
    given = {
        name: value if isinstance(value, str) else ",".join(value)
        for name, value in options.items()
        if value is not None and value != ()
    }
    # An empty shell variable must not widen the selection.
    if not all(value.strip() for value in given.values()):
        raise click.UsageError("An option that selects tasks is empty.")
    return given


def selection_of(task_ids: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    given = filter_of(options)
    if bool(task_ids) == bool(given):
        raise click.UsageError("Give either task ids, or a filter such as --task NAME.")
    return {"filter": given} if given else {"task_ids": " ".join(task_ids).replace(",", " ").split()}
