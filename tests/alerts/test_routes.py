"""Rules and channels through the API."""

import json

import pytest

from queuescope.shared.base.migrate import migrate
from tests.alerts.calls import CHANNELS, RULES, rule_of
from tests.support.access import token_for

RULE = {"name": "Mine", "kind": "queue_backlog"}
HOOK = {"name": "Hook", "kind": "webhook", "url": "http://127.0.0.1/hidden-path", "secret": "hidden-key"}
MAIL = {
    "name": "Mail",
    "kind": "email",
    "smtp_host": "127.0.0.1",
    "smtp_username": "hidden-user",
    "smtp_password": "hidden-password",
    "sender": "queuescope@example.com",
    "recipients": ["ops@example.com"],
}


@pytest.fixture
async def api(stack, redis_url):
    return await stack(redis_url, services=["api"])


async def test_a_new_installation_has_a_rule_of_each_kind_and_deleted_ones_stay_deleted(api, database):
    rules = (await api.get(RULES))["items"]
    assert {rule["kind"]: rule["parameters"] for rule in rules} == {
        "queue_backlog": {"depth": 1000},
        "queue_wait": {"seconds": 60, "minutes": 15, "min_runs": 5},
        "queue_growing": {"minutes": 15, "min_increase": 50},
        "broker_unreachable": {"minutes": 2},
        "broker_memory": {"percent": 80},
        "failure_rate": {"percent": 20, "minutes": 15, "min_runs": 10},
        "doctor": {"minutes": 2},
        "ingest_stalled": {"minutes": 2},
        "new_failure": {"minutes": 60, "min_retries": 50},
    }
    kinds = [kind["kind"] for kind in (await api.get("/api/alerts/kinds"))["items"]]
    # It has no default rule, since it must name its tasks.
    kinds.remove("task_silent")
    assert kinds == [r["kind"] for r in rules]
    assert {(rule["state"], rule["reason"]) for rule in rules} == {
        ("could_not_check", "No sampler has checked this rule lately.")
    }
    for rule in rules:
        assert (await api.request("DELETE", f"{RULES}/{rule['id']}")).status == 204
    await migrate(database)
    assert (await api.get(RULES))["items"] == []
    assert await api.get("/api/alerts/incidents") == {"items": [], "total": 0}


async def test_an_invalid_rule_or_channel_names_its_field_and_stores_nothing(api):
    rule = (await api.request("POST", RULES, json=RULE | {"name": "Stored"})).body
    mail = (await api.request("POST", CHANNELS, json=MAIL | {"name": "Stored"})).body

    async def stored():
        return [await api.get(path) for path in (RULES, CHANNELS, "/api/audit")]

    before = await stored()
    bad_rules = [
        ({"name": " "}, "name"),
        ({"kind": "queue_depth"}, "kind"),
        ({"parameters": {"dept": 5}}, "parameters.dept"),
        *(
            ({"parameters": {"depth": value}}, "parameters.depth")
            for value in (0, 1.5, "many", True, [], "9" * 30)
        ),
        ({"parameters": [1]}, "parameters"),
        ({"channels": [mail["id"], 999]}, "channels"),
        ({"queue_pattern": "a\0"}, "queue_pattern"),
    ]
    bad_mail = [
        ({"recipients": []}, "recipients"),
        ({"recipients": ["ops"]}, "recipients"),
        ({"recipients": ["ops@example.com\r\nSubject: x"]}, "recipients"),
        ({"sender": "a@example.com\nBcc: b@example.com"}, "sender"),
        ({"sender": None}, "sender"),
        ({"smtp_host": "localhost:25"}, "smtp_host"),
        ({"smtp_port": 70_000}, "smtp_port"),
        ({"smtp_security": "maybe"}, "smtp_security"),
        ({"smtp_password": None}, "smtp_password"),
        ({"url": HOOK["url"]}, "url"),
    ]
    bad_urls = (
        "",
        "hidden",
        "ftp://hidden",
        "http://",
        "http://hidden:x/",
        "http://[hidden",
        "http://a/hidden b",
    )
    cases = [
        *(("POST", RULES, RULE | change, field) for change, field in bad_rules),
        *(("PATCH", f"{RULES}/{rule['id']}", {"name": "New"} | change, field) for change, field in bad_rules),
        ("PATCH", f"{RULES}/{rule['id']}", {"kind": "doctor"}, "kind"),
        ("POST", RULES, RULE | {"kind": "broker_memory", "queue_pattern": "mail"}, "queue_pattern"),
        ("POST", RULES, RULE | {"kind": "broker_memory", "parameters": {"percent": 101}}, "percent"),
        ("POST", RULES, RULE | {"kind": "queue_wait", "parameters": {"seconds": "nan"}}, "seconds"),
        *(("POST", CHANNELS, MAIL | change, field) for change, field in bad_mail),
        *(("PATCH", f"{CHANNELS}/{mail['id']}", change, field) for change, field in bad_mail),
        *(("POST", CHANNELS, HOOK | {"url": url}, "url") for url in bad_urls),
        ("POST", CHANNELS, HOOK | {"kind": "slack"}, "secret"),
    ]
    for method, path, body, field in cases:
        status, answer = await api.request(method, path, json=body)
        assert status == 400, (body, answer)
        assert field in answer["detail"] and "hidden" not in answer["detail"], (body, answer)
    for path, body in ((RULES, RULE), (CHANNELS, HOOK)):
        assert (await api.request("POST", path, json=body | {"name": "stored"})).status == 409
    assert await stored() == before


async def test_input_works_as_people_type_it_and_an_edit_keeps_the_rest(api):
    typed = MAIL | {
        "kind": " Email",
        "smtp_port": "465",
        "recipients": "Ops <ops@example.com>; b@example.com,\r\n",
    }
    _, mail = await api.request("POST", CHANNELS, json=typed)
    assert (mail["recipients"], mail["smtp_security"]) == (["ops@example.com", "b@example.com"], "tls")

    typed = {
        "name": " Slow  mail",
        "kind": "Queue wait",
        "queue_pattern": " mail* ",
        "channels": [mail["id"]] * 2,
    }
    _, rule = await api.request("POST", RULES, json=typed | {"parameters": {"seconds": " 30 ", "minutes": 5}})
    path = f"{RULES}/{rule['id']}"
    _, rule = await api.request("PATCH", path, json={"parameters": {"min_runs": 2, "minutes": None}})
    assert (rule["name"], rule["queue_pattern"], rule["channels"]) == ("Slow mail", "mail*", [mail["id"]])
    assert rule["parameters"] == {"seconds": 30, "minutes": 15, "min_runs": 2}

    await api.request("DELETE", f"{CHANNELS}/{mail['id']}")
    assert (await api.get(path))["channels"] == []
    assert (await api.request("POST", f"{CHANNELS}/{mail['id']}/test")).status == 404


async def test_secrets_never_come_back_and_survive_an_edit(api, database):
    answers = []
    for channel, omitted in ((HOOK, {"url": ""}), (MAIL, {"smtp_password": ""})):
        created = await api.request("POST", CHANNELS, json=channel)
        path = f"{CHANNELS}/{created.body['id']}"
        edited = await api.request("PATCH", path, json={"name": f"{channel['name']} 2"} | omitted)
        target = await database.fetchval(
            "SELECT target FROM alert_channels WHERE id = $1", created.body["id"]
        )
        assert (created.status, edited.status) == (201, 200)
        assert len(edited.body["secrets_set"]) == 2
        assert all(target[name] == channel[name] for name in edited.body["secrets_set"])
        answers += [created, edited, await api.request("PATCH", path, json=channel), await api.get(path)]
    audit = await api.get("/api/audit")
    assert {row["action"] for row in audit["items"]} == {"create_alert_channel", "change_alert_channel"}
    assert "hidden" not in json.dumps([answers, audit, await api.get(CHANNELS)])

    _, unsigned = await api.request("PATCH", f"{CHANNELS}/{answers[0].body['id']}", json={"secret": None})
    assert unsigned["secrets_set"] == ["url"]


async def test_viewers_read_and_only_admins_write(api):
    viewer, operator = await token_for(api, "viewer"), await token_for(api, "operator")
    for path in (RULES, CHANNELS, "/api/alerts/incidents"):
        assert (await api.request("GET", path, token=None)).status == 401
        assert (await api.request("GET", path, token=viewer)).status == 200
    writes = [("POST", RULES), ("POST", CHANNELS), ("POST", f"{CHANNELS}/1/test")]
    writes += [(method, f"{path}/1") for method in ("PATCH", "DELETE") for path in (RULES, CHANNELS)]
    for method, path in writes:
        assert (await api.request(method, path, token=operator)).status == 403


async def test_the_first_edit_of_a_built_in_rule_is_audited_with_its_old_limits(api):
    rule = await rule_of(api, "queue_backlog")
    await api.request("PATCH", f"{RULES}/{rule['id']}", json={"parameters": {"depth": 1500}})
    (entry, *_) = (await api.get("/api/audit"))["items"]
    assert entry["details"] == {"parameters": {"depth": 1500}, "before": {"parameters": {"depth": 1000}}}
