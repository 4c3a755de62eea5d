"""`queuescope workflows`."""

from collections import Counter
from typing import Any

import click

from queuescope.cli.client import Client, segment, with_client
from queuescope.cli.terminal import duration, plain, print_json, print_table
from queuescope.shared.base.errors import InvalidInput

_MOST_LISTED_RUNS = 50


@click.command()
@click.argument("task_id", required=False, metavar="[ID]")
@click.option("--status", type=click.Choice(["unfinished", "failed"], case_sensitive=False))
@click.option("-n", "--limit", type=int, help="How many workflows to list; 50 by default.")
@with_client
def workflows(client: Client, as_json: bool, task_id: str | None, **wanted: Any) -> None:
    """List unfinished and failed workflows, or show the one that a task, group or chord belongs to."""
    if task_id and any(wanted.values()):
        raise InvalidInput("--status and --limit apply to the list, so give them without an id.")
    answer = client.get(f"/api/workflows/{segment(task_id)}" if task_id else "/api/workflows", **wanted)
    if as_json:
        print_json(answer)
    elif task_id:
        _print_workflow(answer)
    else:
        _print_list(answer)


def _status(workflow: dict[str, Any]) -> str:
    return "stuck" if workflow["is_stuck"] else str(workflow["status"])


def _print_list(answer: dict[str, Any]) -> None:
    if not answer["workflows"]:
        click.echo("No such workflow is known.")
        return
    rows = (
        (each["root_id"], each["name"] or "?", _status(each), each["summary"]) for each in answer["workflows"]
    )
    print_table(("root id", "first task", "status", "where it stands"), rows)
    if answer["has_more"]:
        click.echo("There are older ones.", err=True)


def _print_workflow(workflow: dict[str, Any]) -> None:
    click.echo(f"{_status(workflow)}: {plain(workflow['summary'])}\n")
    runs, cause = workflow["runs"], workflow["cause"]
    rows = []
    if len(runs) > _MOST_LISTED_RUNS:
        folds = Counter((run["task_name"] or "?", run["status"]) for run in runs)
        rows = [[f"{count:,} x {name}", status, *[""] * 4] for (name, status), count in folds.items()]
        runs = [cause] if cause else []
    for run in runs:
        times = (
            "-" if run[name] is None else duration(run[name]) for name in ("wait_seconds", "runtime_seconds")
        )
        rows.append([run["task_name"] or "?", run["status"], run["queue"] or "?", *times, run["task_id"]])
    for step in workflow["unsent_steps"]:
        name = f"{step['tasks']:,} x {step['task_name']}" if step["tasks"] > 1 else step["task_name"]
        rows.append([name, "not sent", step["queue"] or "", "", "", step["task_id"] or ""])
    print_table(("task", "status", "queue", ">waited", ">ran", "id"), rows)
    for note in workflow["notes"]:
        click.echo(f"? {plain(note)}", err=True)
