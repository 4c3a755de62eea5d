"""Requests generated from the OpenAPI document, valid and invalid, never get a 500 or an undocumented answer."""

import asyncio
import sys

import pytest

from tests.support.events import store, whole_run
from tests.support.process import clean_environment
from tests.support.services import ADMIN_TOKEN

# Real names, so that requests get past the 404 to the code behind it.
CONFIG = """
[checks]
enabled = false
not_a_server_error = {enabled = true, expected-statuses = ["2xx", "4xx", "503"]}
status_code_conformance.enabled = true
content_type_conformance.enabled = true
response_schema_conformance.enabled = true

[dictionaries]
queues.values = ["celery"]
tasks.values = ["known"]

[parameters]
"path.name" = {dictionary = "queues", probability = 0.6}
"path.task_id" = {dictionary = "tasks", probability = 0.6}
"""
LONG = [pytest.mark.chaos, pytest.mark.timeout(900)]


@pytest.mark.parametrize(
    ("phases", "examples"), [("fuzzing", "5"), pytest.param("coverage,fuzzing", "150", marks=LONG)]
)
async def test_generated_requests_find_no_fault(
    redis_url, stack, database, producer, tmp_path, phases, examples
):
    # No sampler and no test message, because generated channels name hosts that nothing may be sent to.
    api = await stack(redis_url, services=["api"])
    await store(database, whole_run("known", 1_700_000_000))
    producer(redis_url).send_task("tasks.add", (1, 2), task_id="known")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)

    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/api/openapi.json"),
        *("--url", api.url, "--header", f"Authorization: Bearer {ADMIN_TOKEN}"),
        *("--exclude-path-regex", "/channels/.*/test$", "--phases", phases, "--mode", "all"),
        *(
            "--seed",
            "1",
            "--max-examples",
            examples,
            "--no-shrink",
            "--no-color",
            "--suppress-health-check",
            "all",
        ),
        cwd=tmp_path,
        env=clean_environment(),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    assert " passed" in output
