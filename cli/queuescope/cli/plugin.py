"""`queuescope give-back` and `run-now`."""

import click

from queuescope.cli.client import Client, segment, with_client
from queuescope.cli.terminal import plain, print_json, print_lines
from queuescope.shared.base.errors import Unavailable
from queuescope.shared.base.wording import counted


@click.command("give-back")
@click.argument("worker")
@with_client
def give_back(client: Client, as_json: bool, worker: str) -> None:
    """Have a worker return the tasks that it has prefetched. Needs the plugin."""
    answer = client.request("POST", f"/api/workers/{segment(worker.strip())}/give-back", {})
    if as_json:
        print_json(answer)
    if answer["count"] is None:
        raise Unavailable(plain(answer["reason"]))
    lines = [
        f"{answer['worker']} gave back {counted(answer['count'], 'task')}.",
        answer["reason"],
        answer["remaining"] and f"It is still returning {answer['remaining']:,} more.",
        *(f"It kept {kept['count']:,}. {kept['reason']}" for kept in answer["kept"]),
        answer["holding_back"] and "It takes no more until it has a free slot.",
    ]
    if not as_json:
        print_lines(lines)


@click.command("run-now")
@click.argument("task_id")
@with_client
def run_now(client: Client, as_json: bool, task_id: str) -> None:
    """Start a task that waits for its ETA. Needs the plugin."""
    answer = client.request("POST", f"/api/tasks/{segment(task_id.strip())}/run-now", {})
    if as_json:
        print_json(answer)
    if answer["started"] is None:
        raise Unavailable(plain(answer["reason"]))
    lines = [
        answer["started"] and f"{answer['worker']} runs it as soon as it has a free slot.",
        answer["reason"],
    ]
    if not as_json:
        print_lines(lines)
