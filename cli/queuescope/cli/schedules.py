"""`queuescope schedules`."""

import sys
from datetime import datetime
from typing import Any

import click

from queuescope.cli.client import Client, segment, with_client
from queuescope.cli.terminal import duration, plain, print_json, print_table
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.wording import counted

_MARKS = {"succeeded": ".", "failed": "F", "queued": "q", "started": "s", "retried": "r"}


@click.command()
@click.argument("task_name", required=False)
@click.option("--every", "period_seconds", type=float, metavar="SECONDS", help="State an interval.")
@click.option("--cron", metavar="EXPRESSION", help="State a cron expression, such as '0 2 * * 1-5'.")
@click.option("--timezone", help="The zone of --cron.  [default: UTC]")
@click.option("--grace", "grace_seconds", type=float, metavar="SECONDS", help="How late a run may be.")
@click.option("--dismiss", "action", flag_value="dismiss", help="Stop watching it.")
@click.option("--watch", "action", flag_value="watch", help="Take a dismissal back.")
@click.option("--withdraw", "action", flag_value="withdraw", help="Go back to what was learned.")
@click.option("--all", "everything", is_flag=True, help="List dismissed ones too.")
@with_client
def schedules(
    client: Client, as_json: bool, task_name: str | None, action: str | None, everything: bool, **given: Any
) -> None:
    """List the tasks that run on a rhythm, or state or dismiss one.

    A list exits with 1 when a schedule is late. In recent runs, oldest first, a dot is a success, F a failure,
    q queued, s started, r retried, and x any other end.
    """
    statement = {name: value for name, value in given.items() if value is not None}
    if statement and action:
        raise InvalidInput(f"--{action} does not go with stating a schedule.")
    if (statement or action) and not task_name:
        raise InvalidInput("Name the task, as in: queuescope schedules shop.close_books --every 3600")
    path = f"/api/schedules/{segment(task_name or '')}"
    if statement:
        client.request("POST", path, statement)
    elif action == "withdraw":
        client.request("DELETE", path)
    elif action:
        client.request("POST", f"{path}/{action}")
    dismissed_too = "true" if everything or task_name else None
    answer = client.get("/api/schedules", task_name=task_name, include_dismissed=dismissed_too, limit=1000)
    (print_json if as_json else _print_schedules)(answer)
    if answer["late"] and not (statement or action):
        sys.exit(1)


def _print_schedules(answer: dict[str, Any]) -> None:
    listed = answer["schedules"]
    if listed:
        print_table(("task", "rhythm", "state", "last", "next", "recent runs"), map(_row, listed))
    for schedule in listed:
        if schedule["reason"]:
            click.echo(plain(f"{schedule['task_name']}: {schedule['reason']}"))
    shown = f" The first {len(listed):,} are shown." if len(listed) < answer["total"] else ""
    click.echo(f"{counted(answer['total'], 'schedule')}, {answer['late']:,} late.{shown}")


def _row(schedule: dict[str, Any]) -> list[str]:
    return [
        schedule["task_name"],
        schedule["description"],
        schedule["state"].replace("_", " "),
        _relative(schedule["last_at"]) if schedule["last_at"] else "never",
        _relative(schedule["next_at"]),
        "".join(_MARKS.get(run["status"], "x") for run in reversed(schedule["recent"])),
    ]


def _relative(iso_time: str) -> str:
    seconds = (datetime.fromisoformat(iso_time) - now()).total_seconds()
    return f"in {duration(seconds)}" if seconds > 0 else f"{duration(-seconds)} ago"
