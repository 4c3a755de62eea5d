"""`queuescope census`, `remove`, `purge`, `undo` and `cancel`."""

from collections.abc import Sequence

import click

from queuescope.cli.browsing import match_or_arguments, print_census
from queuescope.cli.client import Client, segment
from queuescope.cli.confirming import Answer, Confirmer, with_confirmer
from queuescope.cli.selecting import search_option, selection_of, task_ids_argument
from queuescope.cli.terminal import plain
from queuescope.shared.base.errors import NotFound
from queuescope.shared.base.wording import counted

_VERBS = {
    "delete": ("remove", "Removed"),
    "purge": ("remove", "Removed"),
    "move": ("move", "Moved"),
    "cancel": ("cancel", "Cancelled"),
    "undo": ("put back", "Put back"),
    "census": ("count", "Counted"),
}

_permanent = click.option("--permanent", is_flag=True, help="Skip the trash, so that there is no undo.")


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
@task_ids_argument
@click.option("--task", "task_name", metavar="NAME", help="The task's exact name.")
@search_option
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
@task_ids_argument
@click.option("--task", "task_name", metavar="NAME", help="A name or, without --in-queue, a pattern.")
@search_option
@click.option("--queue", help="Only the runs of this queue.")
@click.option("--status", metavar="STATUS", help="Only the runs with this status, such as queued.")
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
    return f"  {example['task_name'] or '(unreadable)'} {example['task_id']} {match_or_arguments(example)}".rstrip()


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
