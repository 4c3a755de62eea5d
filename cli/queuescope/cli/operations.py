"""`queuescope census`, `remove`, `purge`, `undo` and `cancel`."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress

from queuescope.cli.browsing import arguments_of, print_census, print_task_counts
from queuescope.cli.client import Client, segment, with_client
from queuescope.cli.terminal import plain, print_json
from queuescope.shared.base.errors import Conflict, InvalidInput, NotFound, Unavailable
from queuescope.shared.base.wording import counted

Answer = dict[str, Any]

# How long a command keeps following its operation while the API restarts.
_PATIENCE_SECONDS = 60
_VERBS = {
    "delete": ("remove", "Removed"),
    "purge": ("remove", "Removed"),
    "move": ("move", "Moved"),
    "cancel": ("cancel", "Cancelled"),
    "undo": ("put back", "Put back"),
    "census": ("count", "Counted"),
}
_PHASES = {"broker": "Changing the queue", "runs": "Updating the runs", None: "Done"}

_task = click.option("--task", "task_name", metavar="NAME", help="The task's exact name.")
_search = click.option(
    "--search",
    "q",
    metavar="TEXT",
    help="A whole number, an id or its first 8 characters, or any other text.",
)
_task_ids = click.argument("task_ids", nargs=-1, metavar="[TASK_ID]...")
_permanent = click.option("--permanent", is_flag=True, help="Skip the trash, so that there is no undo.")


@dataclass(frozen=True)
class Confirmer:
    """Shows what a request would do, asks, sends it, and says what it did."""

    client: Client
    as_json: bool
    yes: bool
    dry_run: bool

    def request(self, path: str, body: Answer, describe: Callable[[Answer], list[str]]) -> None:
        if not (self.yes or self.dry_run):
            preview = self.client.request("POST", path, body | {"dry_run": True})
            _echo(describe(preview), err=True)
            if not (preview.get("matched", 1) or preview.get("held_cancelled") or preview.get("unrecorded")):
                if self.as_json:
                    print_json(preview)
                return
            if "limit_to_confirm" in preview:
                if not preview["limit_to_confirm"]:
                    raise InvalidInput("Nothing was changed.")
                body = body | {"limit": preview["limit_to_confirm"]}
            if preview.get("kind") == "retry":
                body = body | {"unless_retried_since": preview["created_at"]}
            if not sys.stdin.isatty():
                raise InvalidInput(
                    "Nothing was changed: there is no terminal to ask on. Add --yes to go ahead."
                )
            environment = self.client.get("/api/whoami")["environment"]
            question = f"Go ahead on {plain(environment)}?" if environment else "Go ahead?"
            click.confirm(question, abort=True, err=True)
        answer = self._follow(path, body | {"dry_run": self.dry_run})
        if self.as_json:
            print_json(answer)
        else:
            print_task_counts(answer.get("tasks") or [])
            _echo(describe(answer))
        if answer.get("state") == "failed":
            raise Conflict(plain(answer["error"]))

    def _follow(self, path: str, body: Answer) -> Answer:
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Working", total=None)
            answer: Answer = self.client.request("POST", path, body)
            heard_at = time.monotonic()
            while answer.get("state") == "running":
                phase = "Retrying" if answer["error"] else _PHASES[answer["phase"]]
                progress.update(bar, description=phase, total=1, completed=answer["progress"])
                try:
                    time.sleep(0.2)
                    answer = self.client.get(f"/api/operations/{answer['operation_id']}")
                    heard_at = time.monotonic()
                except (Unavailable, KeyboardInterrupt) as error:
                    if (
                        isinstance(error, KeyboardInterrupt)
                        or time.monotonic() - heard_at > _PATIENCE_SECONDS
                    ):
                        raise Unavailable(
                            f"{error} The operation {answer['operation_id']} goes on in the API.".strip()
                        ) from None
        return answer


def with_confirmer(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--dry-run", is_flag=True, help="Only say what would happen.")
    @click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
    @with_client
    @wraps(command)
    def run(*, client: Client, as_json: bool, yes: bool, dry_run: bool, **options: Any) -> None:
        command(Confirmer(client, as_json, yes, dry_run), **options)

    return run


@click.command()
@click.argument("queue")
@click.option("--exact", is_flag=True, help="On RabbitMQ, take every message, count it and put it back.")
@with_confirmer
def census(confirmer: Confirmer, queue: str, exact: bool) -> None:
    """Count a whole queue by task name."""
    path = f"/api/queues/{segment(queue)}/census"
    if exact and confirmer.client.get(path)["source"] == "runs":
        confirmer.request(path, {}, _describe_operation)
    else:
        print_census(confirmer.client, confirmer.as_json, queue)


@click.command()
@click.argument("queue")
@_task_ids
@_task
@_search
@click.option("--to", "target", metavar="QUEUE", help="Move them to this queue instead of the trash.")
@_permanent
@with_confirmer
def remove(
    confirmer: Confirmer,
    queue: str,
    task_ids: Sequence[str],
    target: str | None,
    permanent: bool,
    **wanted: str | None,
) -> None:
    """Take matching messages out of a queue. The others stay, in order."""
    body = {"action": "delete" if target is None else "move", "target": target, "permanent": permanent}
    confirmer.request(
        f"/api/queues/{segment(queue)}/messages/bulk",
        body | selection_of(task_ids, wanted),
        _describe_operation,
    )


@click.command()
@click.argument("queue")
@_permanent
@with_confirmer
def purge(confirmer: Confirmer, queue: str, permanent: bool) -> None:
    """Move all of a queue's ready messages to the trash."""
    confirmer.request(f"/api/queues/{segment(queue)}/purge", {"permanent": permanent}, _describe_operation)


@click.command()
@click.argument("operation_id", required=False)
@with_confirmer
def undo(confirmer: Confirmer, operation_id: str | None) -> None:
    """Put back what a remove or a purge took; without an id, your latest one."""
    if operation_id is None:
        operation_id = _latest_removal(confirmer.client)
    confirmer.request(f"/api/operations/{segment(operation_id)}/undo", {}, _describe_operation)


@click.command()
@_task_ids
@_task
@_search
@click.option("--queue", help="Only the runs of this queue.")
@click.option("--status", metavar="STATUS", help="Only queued, started or retried runs.")
@click.option("--worker", metavar="NAME", help="Only the runs of this worker.")
@click.option("--terminate", is_flag=True, help="Also kill those that are running.")
@click.option(
    "--in-queue",
    metavar="QUEUE",
    help="Cancel this queue's matching messages, whether or not runs are recorded.",
)
@with_confirmer
def cancel(
    confirmer: Confirmer, task_ids: Sequence[str], terminate: bool, in_queue: str | None, **wanted: str | None
) -> None:
    """Cancel recorded runs, or the matching messages of a queue."""
    selection = selection_of(task_ids, wanted)
    if in_queue is None:
        body = selection | {"terminate": terminate}
        if confirmer.yes and not confirmer.dry_run:
            preview = confirmer.client.request("POST", "/api/tasks/cancel-bulk", body | {"dry_run": True})
            body["limit"] = preview["limit_to_confirm"] or preview["limit"]
        confirmer.request("/api/tasks/cancel-bulk", body, _describe_cancel)
    elif terminate or any(wanted[name] is not None for name in ("queue", "status", "worker")):
        raise click.UsageError("--in-queue goes only with --task, --search or task ids.")
    else:
        confirmer.request(
            f"/api/queues/{segment(in_queue)}/messages/bulk",
            selection | {"action": "cancel"},
            _describe_operation,
        )


def selection_of(task_ids: Sequence[str], wanted: dict[str, str | None]) -> Answer:
    given = {name: value for name, value in wanted.items() if value is not None}
    # An empty shell variable must not widen the selection.
    if not all(value.strip() for value in given.values()):
        raise click.UsageError("An option that selects tasks is empty.")
    if bool(task_ids) == bool(given):
        raise click.UsageError("Give either task ids, or a filter such as --task NAME.")
    return {"filter": given} if given else {"task_ids": " ".join(task_ids).replace(",", " ").split()}


def _latest_removal(client: Client) -> str:
    """Even one that cannot be undone, so that a repeated `undo` never reaches further back."""
    username = client.get("/api/whoami")["username"]
    for operation in client.get("/api/operations", limit=500)["items"]:
        has_removed = operation["messages_removed"] or operation["state"] == "running"
        if operation["username"] == username and operation["kind"] in ("delete", "purge") and has_removed:
            return str(operation["operation_id"])
    raise NotFound(f"{plain(username)} has removed nothing lately. Give the id of the operation to undo.")


def _describe_operation(operation: Answer) -> list[str]:
    kind, dry_run = operation["kind"], operation["dry_run"]
    would, did = _VERBS[kind]
    messages = counted(operation["matched" if dry_run else "affected"], "message")
    if operation["unrecorded"]:
        messages = f"at least {messages}"
    where = f"{'in' if kind in ('undo', 'cancel', 'census') else 'from'} {operation['queue']}"
    if operation["target"]:
        where += f" to {operation['target']}"
    if operation["permanent"]:
        where += ", with no undo"
    lines = [f"{f'This would {would}' if dry_run else did} {messages} {where}."]
    lines += map(_describe_example, operation["examples"])
    if operation["already_cancelled"]:
        lines.append(f"Cancelled already, and left as they are: {operation['already_cancelled']:,}.")
    if not dry_run and (missed := operation["matched"] - operation["affected"]):
        lines.append(f"Matched, but taken by a worker first or unreadable: {missed:,}.")
    if operation["held_cancelled"]:
        lines.append(f"Held by workers, and included too: {operation['held_cancelled']:,}.")
    if operation["still_held"]:
        lines.append(f"Held by workers, and so left to run: {operation['still_held']:,}.")
    if operation["marking_is_best_guess"]:
        lines.append(f"Runs marked revoked, as a best guess: {operation['runs_marked_revoked']:,}.")
    if operation["can_undo"]:
        lines.append(f"To take it back: queuescope undo {operation['operation_id']}")
    return [*lines, *operation["warnings"]]


def _describe_example(example: Answer) -> str:
    return f"  {example['task_name'] or '(unreadable)'} {example['task_id']} {arguments_of(example)}".rstrip()


def _describe_cancel(answer: Answer) -> list[str]:
    verb, count = ("This would cancel", "matched") if answer["dry_run"] else ("Cancelled", "revoked")
    notes = {
        "skipped_finished": "Finished already",
        "unknown": "Not recorded",
        "best_effort": "Best effort (running, or stopped only by telling each worker)",
    }
    if any(each["outcome"] not in ("will_not_run", "terminated") for each in answer["outcomes"]):
        verb = "This would ask to cancel" if answer["dry_run"] else "Asked to cancel"
    lines = [f"{verb} {counted(answer[count], 'task')}."]
    lines += (f"  {each['count']:,}: {each['text']}" for each in answer["outcomes"])
    lines += (f"{note}: {answer[name]:,}." for name, note in notes.items() if answer[name])
    return [*lines, *answer["warnings"]]


def _echo(lines: list[str], err: bool = False) -> None:
    click.echo("\n".join(map(plain, lines)), err=err)
