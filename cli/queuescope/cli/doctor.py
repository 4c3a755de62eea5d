"""`queuescope doctor`."""

import shutil
import sys
import textwrap
from typing import Any

import click

from queuescope.cli.client import Client, segment, with_client
from queuescope.cli.terminal import moment, number, plain, print_json, print_table
from queuescope.shared.base.errors import InvalidInput, QueuescopeError
from queuescope.shared.base.wording import counted

_FOUND, _UNKNOWN = 1, 2
_LISTED_TASKS = 3
_COLOURS = {"critical": "red", "warning": "yellow"}


class _Doctor(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        """Other commands exit with 1 on an error, which here would mean findings."""
        try:
            return super().invoke(ctx)
        except QueuescopeError as error:
            click.echo(f"Error: {plain(error)}", err=True)
            sys.exit(_UNKNOWN)


@click.command(cls=_Doctor)
@click.option("--what-if", "queue", metavar="QUEUE", help="Predict the queue's waits under other settings.")
@click.option("--minutes", type=float, help="How much history --what-if replays.  [default: 60]")
@click.option("--load", type=float, help="Replay this multiple of the traffic.")
@click.option(
    "--target-wait-seconds", type=float, help="Find how many workers keep the p95 wait within this."
)
@with_client
def doctor(client: Client, as_json: bool, queue: str | None, **options: float | None) -> None:
    """Say why tasks wait, and how to fix it.

    Exits with 1 when there are findings, and with 2 when it found none but could not check everything, or
    could not predict.
    """
    body = {name: value for name, value in options.items() if value is not None}
    if queue is None and body:
        raise InvalidInput(f"--{next(iter(body)).replace('_', '-')} goes with --what-if QUEUE.")
    if queue == "":
        raise InvalidInput("--what-if needs the name of a queue.")
    if queue is None:
        answer = client.get("/api/doctor")
    else:
        answer = client.request("POST", f"/api/queues/{segment(queue)}/what-if", body)
    if as_json:
        print_json(answer)
    if answer["reason"]:
        raise QueuescopeError(answer["reason"])
    if not as_json:
        (_print_diagnosis if queue is None else _print_what_if)(answer)
    if answer.get("findings"):
        sys.exit(_FOUND)


def _print_diagnosis(answer: dict[str, Any]) -> None:
    for finding in answer["findings"]:
        severity = click.style(finding["severity"].upper(), fg=_COLOURS[finding["severity"]], bold=True)
        click.echo(f"{severity} {finding['kind']}, since {moment(finding['since'])} UTC")
        _paragraph(finding["summary"], 2)
        for position, fix in enumerate(finding["fixes"], 1):
            _paragraph(f"{position}. {'First aid: ' if fix['first_aid'] else ''}{fix['title']}", 2)
            _print_fix([fix["setting"], fix["command"]], fix["cost"])
        for text in finding["will_not_help"]:
            _paragraph(f"Will not help: {text}", 2)
        click.echo()
    for text in answer["unchecked"]:
        _paragraph(f"Not checked: {text}", 0)
    found = len(answer["findings"])
    click.echo(
        f"{counted(found, 'finding') if found else 'No findings'} at {moment(answer['checked_at'])} UTC."
    )


def _print_what_if(answer: dict[str, Any]) -> None:
    runs = f"{'the latest ' * answer['truncated']}{answer['runs']:,} runs"
    _paragraph(answer["summary"], 0)
    _paragraph(f"Replayed {runs} of {answer['queue']}, since {moment(answer['since'])} UTC.", 0)
    _paragraph(answer["match"]["summary"], 0)
    click.echo()
    predicted = [scenario for scenario in answer["scenarios"] if scenario["wait"]]
    headings = (
        "scenario",
        ">workers",
        ">slots",
        ">wait p50",
        ">wait p95",
        ">p95 range",
        ">worst",
        ">starved",
    )
    print_table(headings, map(_scenario_row, predicted))
    for scenario in answer["scenarios"]:
        click.secho(f"\n  {plain(scenario['name'])}", bold=True)
        if scenario["reason"]:
            _paragraph(f"Does not apply. {scenario['reason']}", 5)
            continue
        if len(scenario["tasks"]) > 1:
            _paragraph(f"p95 wait by task: {_longest_waits(scenario['tasks'])}", 5)
        if scenario["name"] != "current":
            _print_fix([*scenario["settings"], *scenario["commands"]], scenario["cost"])


def _scenario_row(scenario: dict[str, Any]) -> list[str]:
    return [
        scenario["name"],
        *(number(scenario[field]) for field in ("workers", "slots")),
        *(_seconds(scenario["wait"][field]) for field in ("p50", "p95")),
        " to ".join(map(_seconds, scenario["p95_range"] or ())) or "-",
        _seconds(scenario["wait"]["max"]),
        number(scenario["starved"]),
    ]


def _longest_waits(tasks: list[dict[str, Any]]) -> str:
    worst = sorted(tasks, key=lambda task: -task["wait"]["p95"])[:_LISTED_TASKS]
    listed = ", ".join(f"{task['name'] or '?'} {_seconds(task['wait']['p95'])}" for task in worst)
    return f"{listed}{', and more in --json' * (len(tasks) > len(worst))}."


def _seconds(seconds: float) -> str:
    """One unit throughout, so that rows compare at a glance."""
    return f"{seconds:,.2f} s"


def _print_fix(code: list[str | None], cost: str) -> None:
    """Code is never wrapped, so that it can be copied."""
    for line in (line for block in code if block for line in block.split("\n")):
        click.secho(f"       {plain(line)}", fg="cyan")
    _paragraph(f"Cost: {cost}", 5)


def _paragraph(text: str, indent: int) -> None:
    # In a pipe a sentence stays on one line, where grep finds it.
    width = min(shutil.get_terminal_size().columns, 110) if sys.stdout.isatty() else sys.maxsize
    lines = textwrap.wrap(plain(text), max(width - indent - 3, 20), break_on_hyphens=False)
    click.echo(" " * indent + f"\n{' ' * (indent + 3)}".join(lines))
