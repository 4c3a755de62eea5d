"""`check`, `queues`, `doctor` and `prune`, as people run them."""

import json

from click.testing import CliRunner

from queuescope.cli.main import cli
from tests.support.commands import run
from tests.support.ports import free_port
from tests.support.queues import wait_for_queue
from tests.support.services import ADMIN_TOKEN


async def test_check_names_each_fix(redis_url, database_url, start_worker):
    prefixed = {"global_keyprefix": "shop:"}
    await start_worker(
        redis_url, config={"broker_transport_options": prefixed, "task_send_sent_event": False}
    )
    code, output = await run(
        "check", "-b", redis_url, "--database-url", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x"
    )
    assert code == 1 and "the prefix 'shop:'" in output and "Cannot use the database" in output
    assert "hunter2" not in output
    options = ("--broker-transport-options", json.dumps(prefixed))
    code, output = await run("check", "-b", redis_url, "--database-url", database_url, *options)
    assert code == 0 and "1 answered" in output and "task_send_sent_event = True" in output


async def test_queues_prints_names_as_text(redis_url, stack, producer):
    api = await stack(redis_url)
    producer(redis_url).send_task("tasks.add", (1, 2), queue="[red]\x1b[2Jq")
    await wait_for_queue(api, "[red]\x1b[2Jq", depth=1, running=0)
    code, output = await run("queues", "--url", api.url, "--token", ADMIN_TOKEN)
    assert code == 0 and output.splitlines()[1].split()[:3] == ["[red]\\x1b[2Jq", "1", "0"]
    code, output = await run("queues", "--url", f"127.0.0.1:{free_port()}", "--token", "x")
    assert code == 1 and "Cannot reach Queuescope" in output


def test_a_doctor_without_a_token_does_not_exit_as_if_it_had_findings():
    result = CliRunner().invoke(cli, ["doctor", "--url", "127.0.0.1:1"])
    assert result.exit_code == 2 and "Set QUEUESCOPE_TOKEN" in result.stderr


async def test_prune_reports_what_it_deleted(database, database_url):
    await database.execute("INSERT INTO queue_samples VALUES (now() - interval '3 days', 1, 'q')")
    code, output = await run("prune", "--database-url", database_url, "--queue-sample-retention-days", "2")
    assert (code, json.loads(output)) == (0, {"samples_deleted": 1, "runs_deleted": 0})
