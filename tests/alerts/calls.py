"""The alert routes, as the tests use them."""

from tests.support.waiting import wait_until

RULES, CHANNELS, INCIDENTS = "/api/alerts/rules", "/api/alerts/channels", "/api/alerts/incidents"


async def add_channel(api, name, kind, **target):
    status, channel = await api.request("POST", CHANNELS, json={"name": name, "kind": kind, **target})
    assert status == 201, channel
    return channel["id"]


async def rules_of(api, kind):
    return [rule for rule in (await api.get(RULES))["items"] if rule["kind"] == kind]


async def rule_of(api, kind):
    (rule,) = await rules_of(api, kind)
    return rule


async def change_rule(api, kind, channels=None, **parameters):
    """Changes the default rule of that kind, and has it open and resolve at once."""
    path = f"{RULES}/{(await rule_of(api, kind))['id']}"
    status, rule = await api.request(
        "PATCH",
        path,
        json={
            "parameters": parameters,
            "channels": channels,
            "open_after_seconds": 0,
            "resolve_after_seconds": 0,
        },
    )
    assert status == 200, rule


async def hurry_rules(api):
    for rule in (await api.get(RULES))["items"]:
        await change_rule(api, rule["kind"])


async def incidents_of(api, kind):
    return [incident for incident in (await api.get(INCIDENTS))["items"] if incident["kind"] == kind]


async def wait_for_incident(api, kind, **expected):
    async def found():
        incidents = await incidents_of(api, kind)
        matching = [each for each in incidents if expected.items() <= each.items()]
        assert matching, (incidents, await rules_of(api, kind))
        return matching[0]

    return await wait_until(found, timeout=60, interval=0.1)


async def wait_for_state(api, kind, state):
    async def reached():
        rule = await rule_of(api, kind)
        assert rule["state"] == state, rule
        return rule

    return await wait_until(reached, timeout=60, interval=0.1)
