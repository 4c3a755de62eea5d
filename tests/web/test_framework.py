import asyncio
import functools
import io
import re
from typing import Any, ClassVar
from urllib.parse import quote

import openapi_spec_validator
import pytest
from aiohttp import web

from queuescope.api import service
from queuescope.api.app import ENDPOINTS, create_app
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.inputs import Input
from queuescope.api.web.outputs import Output
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.settings import Settings
from tests.support.access import CookieClient, add_user
from tests.support.ports import free_port
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until

routes = Endpoints()


class Options(Input):
    count: int = 1
    hours: float = 24
    slow: bool = False
    tags: list[str] | None = None
    extra: dict[str, Any] | None = None


class Echo(Output):
    statuses: ClassVar = (200, 202)

    name: str
    options: Options

    def http_status(self):
        return 202 if self.options.slow else 200


@routes.get("/api/things/{name}", role=Role.VIEWER)
async def read_thing(call: Call, name: str, query: Options) -> Echo:
    return Echo(name=name, options=query)


@routes.post("/api/things/{name}", role=Role.OPERATOR)
async def change_thing(call: Call, name: str, body: Options) -> Echo:
    return Echo(name=name, options=body)


@routes.get("/api/things/broken", role=Role.VIEWER)
async def broken(call: Call) -> None:
    raise RuntimeError("internal detail")


@routes.post("/things", role=Role.VIEWER)
async def submit_thing(call: Call, form: Options) -> web.Response:
    return web.Response(text=repr(form.tags))


async def render_page_failure(call, request, failure):
    return web.Response(text=f"page for {call.role}", status=failure.status)


@pytest.fixture
def start_api(stack, redis_url, monkeypatch):
    def create(context, started, **_):
        return create_app(context, started, [*ENDPOINTS, *routes.endpoints], render_page_failure)

    monkeypatch.setattr(service, "create_app", create)
    return functools.partial(stack, redis_url, services=["api"])


async def test_good_input(start_api):
    api = await start_api()
    for name in ("a/b", "{x}", "100%", "%2F", "%25", "a b+c?#&", " größe 队列 ", "a\nb", "/", "a;b"):
        assert (await api.get(f"/api/things/{quote(name, safe='')}"))["name"] == name

    longest = dict.fromkeys(("q", "task_name", "worker", "root_id", "exception_type"), "😀" * 500)
    assert (await api.get("/api/tasks", **longest))["total"] == 0

    _, echo = await api.request("GET", "/api/things/a?count=&hours=%202&slow=%20False&tags=x&tags=y")
    assert echo["options"] == {"count": 1, "hours": 2, "slow": False, "tags": ["x", "y"], "extra": None}
    assert (await api.request("POST", "/api/things/a")).status == 200
    assert (await api.request("POST", "/api/things/a", data=b'\xef\xbb\xbf{"slow": true}\r\n')).status == 202
    assert (await api.request("POST", "/things", data=[("tags", "ä"), ("tags", "b")])).body == "['ä', 'b']"


async def test_bad_input_is_a_400_that_names_the_cause(start_api):
    api = await start_api()
    for path, cause in {
        "a%00": "field name",
        "a?cuont=1": "Unknown field cuont. Did you mean count?",
        "a?count=x": "field count",
        f"a?count={10**30}": "field count",
        "a?count=1&count=2": "twice",
        "a?hours=nan": "field hours",
        "a?hours=1e300": "field hours",
        "a?tags=%00": "NUL",
        "broken?dry_run=true": "Unknown field dry_run",
    }.items():
        status, body = await api.request("GET", f"/api/things/{path}")
        assert (status, cause in body["detail"]) == (400, True), (path, body)
    for data, cause in {
        b"{": "JSON",
        b"[]": "JSON object",
        b"\xff": "JSON",
        b"[" * 5000: "JSON",
        b'{"hours": NaN}': "JSON",
        b'{"tags": ["\\ud800"]}': "JSON",
        b'{"extra": {"a": [{"\\u0000": 1}]}}': "field extra",
        b'{"count": 1' + b"0" * 30 + b"}": "field count",
        b'{"dryrun": true}': "Unknown field dryrun",
    }.items():
        status, body = await api.request("POST", "/api/things/a", data=data)
        assert (status, cause in body["detail"]) == (400, True), (data, body)
    assert (await api.request("DELETE", "/api/tokens/1", json={"dry_run": True})).status == 400
    assert (await api.request("POST", "/things", data=b"tags=%ff")).status == 400


async def test_errors_are_json_under_api_and_pages_elsewhere(start_api):
    api = await start_api()
    for status, method, path, data in (
        (404, "GET", "/api/nothing", None),
        (405, "PUT", "/api/whoami", None),
        (413, "POST", "/api/things/a", io.BytesIO(b" " * (1024 * 1024 + 1))),
        (500, "GET", "/api/things/broken", None),
    ):
        answer = await api.request(method, path, data=data)
        assert (answer.status, list(answer.body)) == (status, ["detail"])
        assert "internal detail" not in answer.body["detail"]
    assert await api.request("POST", "/things", token=None) == (401, "page for None")
    assert await api.request("POST", "/things", data={"count": "x"}) == (400, "page for admin")


async def test_openapi_is_valid_and_lists_every_route(start_api):
    document = await (await start_api()).get("/api/openapi.json")
    await asyncio.to_thread(openapi_spec_validator.validate, document)
    for endpoint in (each for each in ENDPOINTS if each.path.startswith("/api/")):
        assert endpoint.method.lower() in document["paths"][endpoint.path]
    operation = document["paths"]["/api/things/{name}"]["post"]
    assert {"200", "202", "400", "401", "403"} <= operation["responses"].keys()
    assert not operation["requestBody"]["required"]


async def test_url_prefix_whether_or_not_the_proxy_strips_it(start_api):
    api = await start_api(url_prefix="a/b/ops/")
    await add_user(api, "ada")
    assert await api.get("/a/b/ops/docs") == await api.get("/docs")
    assert (await api.get("/api/openapi.json"))["servers"] == [{"url": "/a/b/ops"}]
    assert "detail" in (await api.request("GET", "/a/b/ops/api/nothing")).body

    client = CookieClient(api.url + "/a/b/ops")
    await client.sign_in("ada")
    assert client.cookies["queuescope_session"]["path"] == "/a/b/ops"
    _, page = await client.request("GET", "/docs")
    assert "default-src 'none'" in client.headers["Content-Security-Policy"]
    assert client.headers["Cache-Control"] == "no-store"

    stranger = CookieClient(api.url)
    links = re.findall(r'(?:src|href)="(/a/b/ops/static/[^"]+)"', page)
    assert len(links) == 4
    for link in links:
        assert (await stranger.request("GET", link)).status == 200
        assert "immutable" in stranger.headers["Cache-Control"]
    assert (await stranger.request("GET", "/static/..%2Fapp.py")).status == 404


async def test_answers_503_until_the_database_is_there_and_during_outages(start_api, database_url, tcp_proxy):
    proxy = tcp_proxy(database_url)
    proxy.refuse()
    api = await start_api(database_url=proxy.url, wait=False)

    async def answers(status):
        return {(await api.request("GET", path)).status for path in ("/readyz", "/api/users")} == {status}

    for _ in ("at start", "later"):
        assert await answers(503)
        assert (await api.request("GET", "/healthz", token=None)).status == 200
        status, body = await api.request("GET", "/api/whoami", token="qs_stranger")
        assert (status, str(proxy.port) in body["detail"]) == (503, False)
        proxy.pass_through()
        await wait_until(lambda: answers(200))
        proxy.refuse()


async def test_a_newer_schema_ends_the_service(database, database_url, redis_url):
    await database.execute("INSERT INTO queuescope_migrations (version) VALUES (9999)")
    settings = Settings(
        database_url=database_url, broker_url=redis_url, port=free_port(), admin_token=ADMIN_TOKEN
    )
    with pytest.raises(Conflict, match="Upgrade Queuescope"):
        await service.serve(settings)
