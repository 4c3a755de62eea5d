"""Dialogs that are out of date, mistakes in fields, and which installation a page belongs to."""

from playwright.async_api import expect

from tests.alerts.calls import RULES, rule_of
from tests.support.access import add_user


async def test_an_old_dialog_saves_only_what_was_changed_in_it(redis_url, stack, signed_in):
    settings = {"environment": "Production", "siblings": {"staging": "https://staging.example.com"}}
    api = await stack(redis_url, services=["api"], **settings)
    await add_user(api, "grace", "admin")
    ada = await signed_in(api, "/access?utm_source=chat", timezone_id="Asia/Kolkata")
    page = ada.page
    await expect(page).to_have_title("Access · Production · Queuescope")
    await expect(page.locator(".siblings a")).to_have_attribute("href", "https://staging.example.com")

    await ada.press("Change", ada.rows.filter(has_text="grace"))
    await expect(ada.dialog.locator(".environment")).to_have_text("Production")
    await api.request("PATCH", "/api/users/grace", json={"role": "viewer"})
    await ada.dialog.get_by_label("New password").fill("another password")
    await ada.answer("Change grace", "Save")
    await expect(ada.dialog).to_contain_text("They have the viewer role.")

    await ada.go("/alerts/rules")
    await ada.press("Edit", ada.rows.filter(has_text="Deep backlog"))
    await ada.dialog.get_by_label("Ready messages").fill("lots")
    await api.request(
        "PATCH", f"{RULES}/{(await rule_of(api, 'queue_backlog'))['id']}", json={"enabled": False}
    )
    await ada.press("Save rule", ada.dialog)
    await expect(ada.dialog.locator(".problem")).to_contain_text("“Ready messages” is invalid")
    await ada.dialog.get_by_label("Ready messages").fill("2,500")
    await ada.press("Save rule", ada.dialog)
    await ada.close("Saved Deep backlog")
    rule = await rule_of(api, "queue_backlog")
    assert (rule["parameters"], rule["enabled"]) == ({"depth": 2500}, False)
    (entry, *_) = (await api.get("/api/audit"))["items"]
    assert entry["details"] == {"parameters": {"depth": 2500}, "before": {"parameters": {"depth": 1000}}}

    await ada.go("/audit")
    await page.locator("[name=date_from]").fill("soon")
    await page.keyboard.press("Enter")
    await expect(page.locator(".problem")).to_contain_text("is invalid")
    await expect(page.locator("[name=date_from]")).to_have_value("soon")
    await ada.go("/audit?date_from=2024-13-01&date_to=never&username=the-admin")
    await expect(page.locator(".filters .problem")).to_contain_text(
        ["“From (UTC)” is invalid", "“To (UTC)” is invalid"]
    )
    await expect(page.locator("[name=date_from]")).to_have_value("2024-13-01")
    await expect(ada.rows).to_have_count(2)
    await ada.go("/audit")
    await ada.forgive(400, 400, 400)

    await page.get_by_role("button", name="UTC").click()
    assert (await page.locator("time").first.get_attribute("title")).endswith("GMT+5:30")

    await ada.go("/alerts/rules")
    await api.request("PATCH", "/api/users/grace", json={"role": "admin"})
    await api.request("PATCH", "/api/users/the-admin", json={"role": "viewer"})
    await expect(page.get_by_role("link", name="Access")).to_have_count(0)
