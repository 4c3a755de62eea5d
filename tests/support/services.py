"""Queuescope's services, as processes or as tasks in the running loop."""

import asyncio
import json
import pkgutil
import sys
import urllib.request
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

import aiohttp

from queuescope.shared.base.service import in_background
from queuescope.shared.base.settings import ENV_PREFIX, Settings
from tests.support.ports import free_port
from tests.support.process import Process, clean_environment
from tests.support.waiting import wait_until

ADMIN_TOKEN = "test-admin-token-0123456789abcdef"
QUICK_SETTINGS = {"admin_token": ADMIN_TOKEN, "worker_poll_interval_seconds": 0.5}
SERVICES = ("ingest", "sampler", "api")


class Answer(NamedTuple):
    status: int
    body: Any


class Http:
    """Requests to `self.url`, as the admin unless `token` says otherwise. `token=None` is anonymous."""

    async def request(self, method, path, token=ADMIN_TOKEN, headers=None, **options):
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        async with aiohttp.request(method, self.url + path, headers=headers, **options) as response:
            is_json = response.content_type == "application/json"
            return Answer(response.status, await (response.json() if is_json else response.text()))

    async def get(self, path, **params):
        return await self._succeed("GET", path, params={name: str(value) for name, value in params.items()})

    async def post(self, path, json=None):
        return await self._succeed("POST", path, json=json)

    async def _succeed(self, method, path, **options):
        status, body = await self.request(method, path, **options)
        assert status == 200, f"{method} {path} gave {status}: {body}"
        return body


class Service(Process, Http):
    """`queuescope <name>` as a process, with its settings in the environment."""

    def __init__(self, name, *args, **settings):
        super().__init__([sys.executable, "-m", "queuescope.cli", name, *args])
        settings = {"port": free_port(), "data_dir": self.folder / "data"} | settings
        self.port = settings["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        variables = {
            ENV_PREFIX + key.upper(): json.dumps(value) if isinstance(value, dict | list) else value
            for key, value in settings.items()
            if value is not None
        }
        self.popen_options["env"] = clean_environment(XDG_DATA_HOME=self.folder, **variables)

    def is_ready(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/readyz", timeout=5):
            return True


class Stack(Http):
    """The services as tasks in this loop. `url` is the API's; `urls` has each service's."""

    def __init__(self, **settings):
        self._ports = {name: free_port() for name in SERVICES}
        self.settings = Settings(**{"port": self._ports["api"]} | settings)
        self._ports["api"] = self.settings.port
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in self._ports.items()}
        self.url = self.urls["api"]
        self._running = {}

    async def start(self, *names, wait=True):
        """With `wait=False`, waits only until each service listens."""
        for name in names:
            serve = pkgutil.resolve_name(f"queuescope.{name}.service:serve")
            settings = self.settings.model_copy(update={"port": self._ports[name]})
            running = AsyncExitStack()
            (task,) = await running.enter_async_context(in_background(serve(settings)))
            self._running[name] = running, task
        for name in names:
            await self._wait_for(name, "/readyz" if wait else "/healthz")

    async def stop(self, *names):
        """Stops the named services, or all, and raises what any of them died of."""
        stopping = [self._running.pop(name) for name in names or list(self._running)]
        await asyncio.gather(*(running.aclose() for running, _ in stopping))
        for _, task in stopping:
            if not task.cancelled():
                task.result()

    async def _wait_for(self, name, probe):
        async def answers():
            if self._running[name][1].done():
                await self.stop(name)
                raise RuntimeError(f"{name} ended by itself.")
            async with aiohttp.request("GET", self.urls[name] + probe) as response:
                assert response.status == 200, await response.text()
            return True

        await wait_until(answers, timeout=60, message=f"{name} never answered {probe}.")
