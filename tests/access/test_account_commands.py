import asyncio
import json

import pytest
from click.testing import CliRunner

from queuescope.cli.main import cli
from tests.support.access import CookieClient


@pytest.fixture
def run(database_url):
    async def invoke(*arguments, stdin=None, exit_code=0):
        environment = {"QUEUESCOPE_DATABASE_URL": database_url}
        result = await asyncio.to_thread(CliRunner().invoke, cli, arguments, stdin, environment, False)
        assert result.exit_code == exit_code, result.output
        return result.output.strip()

    return invoke


async def test_users_and_tokens_made_by_command_work_in_the_api(run, stack, redis_url):
    api = await stack(redis_url, services=["api"])
    client = CookieClient(api.url)

    assert "user add admin --role admin" in await run("user", "set-password", "admin", exit_code=1)
    assert "password is invalid" in await run("user", "add", "ada", stdin="short\n", exit_code=1)
    await run("user", "add", " Ada", "--role", "ADMIN", stdin="first password\r\n")
    assert (await client.sign_in("ada", "first password")).body["role"] == "admin"
    await run("user", "set-password", "ADA", stdin="second password")
    assert not await client.is_signed_in()
    assert "last admin" in await run("user", "set-role", "ada", "viewer", exit_code=1)

    await run("user", "add", "bob", stdin="third password\n")
    await run("user", "set-role", "bob", "admin")
    await run("user", "remove", "ada")
    assert json.loads(await run("user", "list", "--json")) == await api.get("/api/users")
    assert "no user ada. `queuescope user list`" in await run("user", "remove", "ada", exit_code=1)

    token = await run("token", "create", "[red]ci", "--expires-at", "1 Jan 2999")
    assert (await api.request("GET", "/api/whoami", token=token)).body["role"] == "viewer"
    assert "[red]ci" in await run("token", "list")
    await run("token", "revoke", "[RED]CI")
    assert (await api.request("GET", "/api/whoami", token=token)).status == 401
    assert {row["username"][:4] for row in (await api.get("/api/audit"))["items"]} == {"cli:"}
