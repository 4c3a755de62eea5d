"""`queuescope trends`, `compare` and `mark`."""

from typing import Any

import click

from queuescope.cli.client import Client, with_client
from queuescope.cli.terminal import duration, moment, number, plain, print_json, print_table

_VERDICTS = {"no_clear_change": "no clear change", "too_few_runs": "too few runs to tell"}
_ENDINGS = ("succeeded", "failed", "revoked", "rejected")
_WHEN = "A date, or a time ago such as 2h."


@click.command()
@click.option("--task", "task_name", metavar="NAME", help="[default: all]")
@click.option("--queue")
@click.option("--hours", default="1", show_default=True)
@click.option("--from", "--since", "date_from", metavar="WHEN", help=_WHEN)
@click.option("--to", "--until", "date_to", metavar="WHEN")
@with_client
def trends(client: Client, as_json: bool, **query: str | None) -> None:
    """List throughput, failures, retries, runtime and wait over time."""
    answer = client.get("/api/trends", **query)
    if as_json:
        print_json(answer)
        return
    rows = []
    for point in answer["points"]:
        notes = [
            each["label"]
            for each in answer["marks"]
            if moment(point["start"]) <= moment(each["at"]) < moment(point["end"])
        ]
        if point["has_gap"]:
            notes.append("events missed")
        if point["figures"] or notes:
            rows.append([moment(point["start"]), *_cells(point["figures"]), "; ".join(notes)])
    headings = (
        "from (UTC)",
        ">ended",
        ">failed",
        ">retries",
        ">runtime p50",
        ">runtime p95",
        ">wait p95",
        ">worst wait",
        "",
    )
    print_table(headings, [*rows, ["in all", *_cells(answer["total"]), ""]])


def _cells(figures: dict[str, Any] | None) -> list[str]:
    if not figures:
        return ["?"] * 7
    timed = (("runtime", "p50"), ("runtime", "p95"), ("wait", "p95"), ("wait", "max"))
    return [
        *map(number, (_ended(figures), figures["failed"], figures["retried"])),
        *(duration(figures[name][which]) if figures[name]["runs"] else "-" for name, which in timed),
    ]


@click.command()
@click.option("--at", metavar="WHEN", help=f"{_WHEN} [default: the latest mark]")
@click.option("--mark", metavar="ID")
@click.option("--hours", help="How far to look on each side. [default: 1]")
@click.option("--task", "task_name", metavar="NAME")
@click.option("--queue")
@with_client
def compare(client: Client, as_json: bool, **query: str | None) -> None:
    """Show what changed at a moment, such as a deploy."""
    answer = client.get("/api/trends/compare", **query)
    if as_json:
        print_json(answer)
        return
    if not answer["at"]:
        raise click.ClickException("There is no mark yet. Give a moment with --at.")
    click.echo(f"{plain(answer['mark']['label']) if answer['mark'] else 'Around'} {moment(answer['at'])} UTC")
    for side in ("before", "after"):
        click.echo(f"{side.capitalize()}: {moment(answer[side]['start'])} to {moment(answer[side]['end'])}")
    if answer["after"]["start"] == answer["after"]["end"]:
        click.echo("It is too soon to tell: the span that holds this moment has not ended yet.")
        return
    print_table(("task", ">before", ">after", "what changed"), map(_compared, answer["tasks"]))
    if answer["gaps"]:
        click.echo("? Events were missed in this time, so the figures may leave out runs.", err=True)


def _compared(task: dict[str, Any]) -> list[str]:
    changes = "; ".join(change["summary"] for change in task["changes"])
    runs = (number(_ended(task[side])) for side in ("before", "after"))
    return [task["task_name"] or "(unnamed)", *runs, changes or _VERDICTS[task["verdict"]]]


@click.command()
@click.argument("label", required=False)
@click.option("--at", metavar="WHEN", help=f"{_WHEN} [default: now]")
@click.option("--list", "wants_list", is_flag=True, help="List the marks of the last 30 days.")
@click.option("--delete", "id_to_delete", type=int, metavar="ID")
@with_client
def mark(
    client: Client,
    as_json: bool,
    label: str | None,
    at: str | None,
    wants_list: bool,
    id_to_delete: int | None,
) -> None:
    """Mark a moment, such as a deploy, on the charts."""
    if (label is not None) + wants_list + (id_to_delete is not None) != 1 or (at and label is None):
        raise click.UsageError("Give a label (and perhaps --at), or --list, or --delete.")
    if id_to_delete is not None:
        answer = client.request("DELETE", f"/api/marks/{id_to_delete}")
    elif wants_list:
        answer = client.get("/api/marks", hours=720)
    else:
        answer = client.request("POST", "/api/marks", {"label": label, "at": at})
    if as_json:
        print_json(answer)
    elif id_to_delete is not None:
        click.echo(f"Deleted mark {id_to_delete}.")
    elif wants_list:
        rows = (
            [each["id"], moment(each["at"]), each["label"], each["created_by"] or ""]
            for each in answer["items"]
        )
        print_table((">id", "at (UTC)", "label", "by"), rows)
    else:
        click.echo(
            f"Marked {moment(answer['at'])} UTC. Later, run `queuescope compare --mark {answer['id']}`."
        )


def _ended(figures: dict[str, Any]) -> int:
    return sum(figures[name] for name in _ENDINGS)
