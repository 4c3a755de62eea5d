"""Alerts, users and tokens, in the browser."""

import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from queuescope.shared.base.service import listening
from tests.support.access import PASSWORD, CookieClient
from tests.support.ports import free_port
from tests.support.waiting import wait_until


@pytest.mark.chaos
async def test_a_channel_is_tested_and_a_rule_notifies_it(redis_url, stack, signed_in, producer):
    posts, receiver, port = [], web.Application(), free_port()

    async def receive(request):
        posts.append(await request.json())
        return web.Response()

    receiver.router.add_post("/secret-path", receive)
    api = await stack(redis_url, services=["api", "sampler"])
    ada = await signed_in(api, "/alerts/channels")
    page, dialog = ada.page, ada.dialog

    await ada.press("Add a webhook")
    await dialog.get_by_label("Name").fill("Pager")
    await dialog.get_by_label("URL").fill("not an address")
    await ada.press("Save channel", dialog)
    await expect(dialog.get_by_role("alert")).to_contain_text("“URL” is invalid")
    await dialog.get_by_label("URL").fill(f"http://127.0.0.1:{port}/secret-path")
    await ada.press("Save channel", dialog)
    await ada.close("Saved Pager")
    await ada.press("Send a test")
    await ada.close("The test was not delivered")

    async with listening(receiver, "127.0.0.1", port):
        await ada.press("Edit")
        await dialog.get_by_label("Name").fill("On call")
        assert "secret-path" not in await page.content()
        await ada.press("Save channel", dialog)
        await ada.close("Saved On call")
        await ada.press("Send a test")
        await ada.close("The test was delivered")
        assert [post["event"] for post in posts] == ["test"]

        await ada.follow(page.get_by_role("link", name="Rules"))
        await ada.press("Add a rule")
        await dialog.get_by_role("button", name="Queue backlog").click()
        await dialog.get_by_label("Name", exact=True).fill("Any backlog")
        await dialog.locator("[name=depth]").fill(" 1 ")
        await dialog.get_by_label("Opens after").fill("0")
        await dialog.get_by_label("On call").check()
        await ada.press("Save rule", dialog)
        await ada.close("Saved Any backlog")
        producer(redis_url).send_task("tasks.add")
        await wait_until(lambda: len(posts) == 2, timeout=40)
        assert (posts[1]["event"], posts[1]["queue"]) == ("opened", "celery")

        await ada.follow(page.get_by_role("link", name="Incidents"))
        await expect(ada.rows.filter(has_text="Any backlog")).to_contain_text(
            re.compile("open.*On call", re.S)
        )
        await ada.follow(page.get_by_role("link", name="Rules", exact=True))
        rule = ada.rows.filter(has_text="Any backlog")
        await ada.press("Edit", rule)
        await expect(dialog.get_by_label("On call")).to_be_checked()
        await dialog.get_by_label("Enabled").uncheck()
        await ada.press("Save rule", dialog)
        await ada.close("Saved Any backlog")
        await expect(rule).to_contain_text("disabled")
        await ada.press("Delete", rule)
        await ada.answer("Delete Any backlog?", "Delete rule")
        await ada.close("Deleted Any backlog")
        await ada.follow(page.get_by_role("link", name="Channels"))
        await ada.press("Delete")
        await ada.answer("Delete On call?", "Delete channel")
        await ada.close("Deleted On call")
    assert (await api.get("/api/alerts/channels"))["items"] == []
    await ada.forgive(400)


async def test_users_tokens_and_the_own_password(redis_url, stack, signed_in):
    api = await stack(redis_url, services=["api"])
    ada = await signed_in(api, "/access")
    page, dialog = ada.page, ada.dialog

    await ada.press("Add a user")
    await dialog.get_by_label("Username").fill("Bo")
    await dialog.get_by_label("Password").fill(PASSWORD)
    await ada.press("Add user", dialog)
    await ada.close("Added bo")
    bo = ada.rows.filter(has=page.get_by_text("bo", exact=True))
    await ada.press("Change", bo)
    await dialog.get_by_label("Role").select_option("operator")
    await ada.press("Save", dialog)
    await ada.close("Changed bo")
    await expect(bo.locator(".badge")).to_have_text("operator")
    assert (await CookieClient(api.url).sign_in("bo")).body["role"] == "operator"
    await ada.press("Remove", bo)
    await ada.answer("Remove bo?", "Remove user")
    await ada.close("Removed bo")
    await expect(bo).to_have_count(0)

    await ada.press("Create a token")
    await dialog.get_by_label("Name").fill("scaler")
    await dialog.get_by_label("Expires").fill("2100-01-01")
    await ada.press("Create token", dialog)
    token = await dialog.locator("pre").inner_text()
    await ada.close("Created scaler")
    await expect(page.locator("body")).not_to_contain_text(token)
    assert (await api.request("GET", "/api/whoami", token=token)).body["role"] == "viewer"
    await ada.press("Revoke")
    await ada.answer("Revoke scaler?", "Revoke token")
    await ada.close("Revoked scaler")
    assert (await api.request("GET", "/api/whoami", token=token)).status == 401

    await ada.go("/account")
    await page.get_by_label("Current password").fill(PASSWORD)
    await page.get_by_label("New password").fill(" with spaces ")
    await ada.press("Change password")
    await ada.close("Password changed")
    assert (await CookieClient(api.url).sign_in("the-admin", " with spaces ")).status == 200
