"""Signing in and using the dashboard under a path of a real nginx."""

import shutil
import socket

from playwright.async_api import expect

from tests.support.access import add_user
from tests.support.ports import free_port
from tests.support.process import Process

PREFIX = "/a/b/ops"


class Nginx(Process):
    """`urls` has the address that passes the prefix on, and the one that strips it."""

    def __init__(self, upstream):
        super().__init__()
        self._ports = free_port(), free_port()
        self.urls = [f"http://127.0.0.1:{port}{PREFIX}" for port in self._ports]
        servers = "".join(
            f"server {{ listen 127.0.0.1:{port};"
            f" location {PREFIX}/ {{ proxy_pass {upstream}{path}; proxy_set_header Host $http_host; }} }}"
            for port, path in zip(self._ports, ("", "/"), strict=True)
        )
        folders = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        config = self.folder / "nginx.conf"
        config.write_text(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
            f"http {{ access_log off; {folders} {servers} }}"
        )
        self.command = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", self.folder, "-c", config]

    def is_ready(self):
        socket.create_connection(("127.0.0.1", self._ports[0])).close()
        return True


async def test_assets_sign_in_deep_links_actions_and_the_api_work_under_a_prefix(
    redis_url, stack, start_process, visit, producer
):
    queue = "a/../b c%2F"
    api = await stack(redis_url, services=["api"], url_prefix=f"{PREFIX}/", task_queues=[queue])
    await add_user(api, "ada", "admin")
    nginx = await start_process(Nginx(api.url))
    for url in nginx.urls:
        producer(redis_url).send_task("tasks.add", queue=queue)
        ada = await visit(url)
        page = ada.page
        await ada.go("/tasks?status=failed&q=a%26b")
        await ada.sign_in("ada", "wrong")
        await expect(page.get_by_role("alert")).to_be_visible()
        await ada.forgive(401)
        await ada.sign_in(" Ada")
        assert page.url == f"{url}/tasks?status=failed&q=a%26b"
        await expect(page.locator(".side")).to_have_css("position", "sticky")

        await ada.go("")
        await ada.follow(page.get_by_role("link", name=queue))
        await ada.press("Purge")
        await ada.dialog.get_by_label("Type the queue's name").fill(queue)
        await ada.press("Purge queue", ada.dialog)
        await ada.close("Purged 1 message")
        await expect(page.locator("#messages")).to_contain_text("No message waits")
        assert (await (await page.request.get(f"{url}/api/whoami")).json())["username"] == "ada"

        await ada.go("/account")
        await ada.follow(page.get_by_role("button", name="Sign out"))
        assert page.url == f"{url}/login"
        await ada.go("/")
        assert page.url == f"{url}/login"
