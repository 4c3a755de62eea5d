"""The commands that look inside and change a queue."""

import asyncio
import json
import os
import pty
import sys

import pytest
from click.testing import CliRunner

from queuescope.api.features.operations import requests
from queuescope.cli.main import cli
from tests.support.services import ADMIN_TOKEN
from tests.support.unacked import waiting_ids

GOOD, RUNAWAY = "tasks.succeed", "tasks.succeed_late"


@pytest.fixture
def run(api):
    async def run(*arguments, code=0):
        options = ("--url", api.url, "--token", ADMIN_TOKEN)
        result = await asyncio.to_thread(CliRunner().invoke, cli, [*arguments, *options])
        assert result.exit_code == code, result.output
        return result.output if code else result.stdout

    return run


async def test_census_remove_and_undo_win_the_incident(run, backlog, client, monkeypatch):
    # Every answer is then a 202, which the command must follow.
    monkeypatch.setattr(requests, "WAIT_SECONDS", 0)
    task_ids = backlog.fill([GOOD, RUNAWAY, RUNAWAY, RUNAWAY] * 500)
    assert (await run("census", "celery")).splitlines()[1].split()[:3] == [RUNAWAY, "1,500", "75.0%"]
    assert "would remove 1,500" in await run("remove", "celery", "--task", RUNAWAY, "--dry-run")
    assert "--yes" in await run("remove", "celery", "--task", RUNAWAY, code=1)
    assert client.llen("celery") == 2_000

    assert "Removed 1,500 messages from celery" in await run("remove", "celery", "--task", RUNAWAY, "--yes")
    assert waiting_ids(client) == task_ids[::4]
    assert "Put back 1,500" in await run("undo", "-y")
    assert sorted(waiting_ids(client)) == sorted(task_ids)
    assert "undone already" in await run("undo", "-y", code=1)


async def test_peek_move_cancel_and_purge(run, backlog, app, client):
    task_ids = backlog.fill([GOOD, RUNAWAY] * 2)
    app.send_task("[red]\x1b[2Jname")
    lines = (await run("peek", "celery")).splitlines()
    assert lines[1].split()[:3] == ["0", GOOD, task_ids[0]] and "[red]\\x1b[2Jname" in lines[5]
    assert json.loads(await run("peek", "celery", "--search", "LATE", "--json"))["total"] == 2

    assert "to other" in await run("remove", "celery", f"{task_ids[0]},{task_ids[1]}", "--to", "other", "-y")
    assert waiting_ids(client, "other") == task_ids[:2]
    assert "Cancelled 1 task." in await run("cancel", task_ids[0], "-y")
    assert "Cancelled 1 message in" in await run("cancel", "--in-queue", "celery", "--task", GOOD, "-y")
    for mistake in ((), ("--task", ""), ("--task", GOOD, "--search", ""), ("--task", GOOD, task_ids[2])):
        await run("remove", "celery", *mistake, "-y", code=2)
    assert json.loads(await run("purge", "celery", "--json", "-y"))["messages_removed"] == 3


@pytest.mark.parametrize(("reply", "left"), [(b"\n", 2), (b"y\n", 0)])
async def test_a_terminal_is_asked_first(api, backlog, client, reply, left):
    backlog.fill([GOOD] * 2)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, reply)
    command = ("-m", "queuescope.cli", "purge", "celery", "--url", api.url, "--token", ADMIN_TOKEN)
    pipes = {"stdin": terminal, "stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    output, _ = await (await asyncio.create_subprocess_exec(sys.executable, *command, **pipes)).communicate()
    os.close(keyboard), os.close(terminal)
    assert b"This would remove 2 messages from celery" in output and client.llen("celery") == left
