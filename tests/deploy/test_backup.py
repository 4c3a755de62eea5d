import asyncio
import os
import subprocess

from tests.deploy.tools import documented_block
from tests.support.postgres import _programs
from tests.support.waiting import wait_until


async def test_a_dump_of_a_running_installation_restores(
    redis_url, database_url, empty_database_url, stack, producer, tmp_path
):
    async def run_documented(marker):
        variables = {"DATABASE_URL": database_url, "NEW_DATABASE_URL": empty_database_url}
        variables["PATH"] = f"{_programs()}{os.pathsep}{os.environ['PATH']}"
        command = documented_block("deployment.md", marker)
        await asyncio.to_thread(subprocess.run, command, shell=True, check=True, cwd=tmp_path, env=variables)

    app = producer(redis_url)

    async def record(queuescope):
        sent = app.send_task("tasks.add", (1, 2))
        return await wait_until(lambda: queuescope.get(f"/api/tasks/{sent.id}"))

    original = await stack(redis_url)
    before = await record(original)
    token = (await original.request("POST", "/api/tokens", json={"name": "kept"})).body["token"]
    await run_documented("pg_dump")
    await original.stop()
    await run_documented("pg_restore")

    restored = await stack(redis_url, database_url=empty_database_url)
    status, after = await restored.request("GET", f"/api/tasks/{before['task_id']}", token=token)
    assert status == 200
    assert (after["args"], after["sent_at"]) == (before["args"], before["sent_at"])
    assert (await record(restored))["task_name"] == "tasks.add"
    await restored.stop()
