"""`queuescope failures`."""

from datetime import datetime
from typing import Any

import click

from queuescope.cli.client import Client, segment, with_client
from queuescope.cli.terminal import CELL_CHARACTERS, duration, number, plain, print_json, print_table
from queuescope.shared.base.clock import now
from queuescope.shared.base.masking import cut
from queuescope.shared.base.wording import counted

_HEADINGS = ("id", "state", ">failed", ">retried", ">last seen", "task", "exception", "location")


@click.command()
@click.argument("failure_id", metavar="[ID]", required=False)
@click.option("--status", metavar="open|resolved|all", help="[default: open]")
@click.option("--task", "task_name", metavar="NAME", help="A name, or a pattern such as 'orders.*'.")
@click.option("--search", "q", metavar="TEXT", help="Text in the exception, its message or its location.")
@click.option("--hours", type=float, help="Count only the last so many hours.")
@click.option("--sort", metavar="last_seen|first_seen|count|retried", help="[default: last_seen]")
@click.option("-n", "--limit", default=50, show_default=True)
@click.option("--resolve", is_flag=True, help="Mark the group ID as resolved, until it recurs.")
@click.option("--reopen", is_flag=True, help="Take that back.")
@with_client
def failures(
    client: Client, as_json: bool, failure_id: str | None, resolve: bool, reopen: bool, **query: Any
) -> None:
    """Show what is failing, grouped by cause. `tasks --failure ID` lists a group's runs."""
    if (resolve and reopen) or ((resolve or reopen) and not failure_id):
        raise click.UsageError("Give a group's id, with either --resolve or --reopen.")
    path = f"/api/failures/{segment(failure_id or '')}"
    if resolve or reopen:
        answer = client.request("POST", f"{path}/{'resolve' if resolve else 'reopen'}")
    elif failure_id:
        answer = client.get(path, hours=query["hours"])
    else:
        answer = client.get("/api/failures", **query)
    if as_json:
        print_json(answer)
    elif failure_id:
        print_table(_HEADINGS, [_row(answer)])
        click.echo(plain(answer["message"]))
    else:
        _print_list(answer)


def _print_list(answer: dict[str, Any]) -> None:
    if answer["groups"]:
        print_table(_HEADINGS, map(_row, answer["groups"]))
    notes = (
        f"{len(answer['groups']):,} of {counted(answer['total'], 'cause')}, with "
        f"{counted(answer['count'], 'failure')} and {counted(answer['retried_count'], 'retried attempt')} in all.",
        answer["gaps"] and "Events were missed, so there may be more.",
        answer["unexplained_runs"]
        and f"No event tells the end of {counted(answer['unexplained_runs'], 'recent run')}: "
        "see `tasks --status lost,unknown`.",
        answer["is_converting"] and "Older runs are still being converted and counted.",
    )
    click.echo(" ".join(filter(None, notes)), err=True)


def _row(group: dict[str, Any]) -> list[str]:
    age = now() - datetime.fromisoformat(group["last_seen_at"])
    return [
        group["id"],
        "returned" if group["returned_at"] and not group["resolved_at"] else group["status"],
        number(group["count"]),
        number(group["retried_count"]),
        f"{duration(age.total_seconds())} ago",
        group["task_name"] or "?",
        cut(": ".join(filter(None, (group["exception_type"], group["message"]))), CELL_CHARACTERS),
        group["location"] or "",
    ]
