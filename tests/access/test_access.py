import asyncio
import re

import pytest

from queuescope.api.app import ENDPOINTS
from queuescope.api.features.access import accounts
from queuescope.api.features.audit.log import record_audit
from queuescope.api.web.endpoints import PATH_PARAMETER
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import Conflict
from tests.support.access import PASSWORD, CookieClient, add_user, token_for


@pytest.fixture
async def api(stack, redis_url):
    return await stack(redis_url, services=["api"])


async def signed_in(api, username):
    client = CookieClient(api.url)
    assert (await client.sign_in(username)).status == 200
    return client


def test_only_signing_in_is_anonymous():
    signing_in = {"/api/auth/login", "/login", "/login/sso", "/login/callback"}
    assert {each.path for each in ENDPOINTS if each.role is None} <= signing_in


def test_viewers_change_nothing_but_their_own_sign_in():
    writes = {each.path for each in ENDPOINTS if each.method != "GET" and each.role is Role.VIEWER}
    assert all(re.search(r"/(logout|password|what-if)$", path) for path in writes), writes


async def test_every_route_refuses_strangers_and_lower_roles(api):
    tokens = {role: await token_for(api, role) for role in Role}
    for endpoint in (each for each in ENDPOINTS if each.role):
        path = PATH_PARAMETER.sub("1", endpoint.path)
        # A page may send a stranger to the sign-in page instead.
        refusals = {401} if path.startswith(("/api/", "/metrics")) else {401, 302, 303}
        for token in (None, "qs_wrong"):
            answer = await api.request(endpoint.method, path, token=token, allow_redirects=False)
            assert answer.status in refusals, (endpoint.method, path)
        for role in (role for role in Role if not role.includes(endpoint.role)):
            answer = await api.request(endpoint.method, path, token=tokens[role])
            assert answer.status == 403, (endpoint.method, path, role)


async def test_session_from_sign_in_to_sign_out_across_replicas(api, stack, redis_url):
    await add_user(api, " Ada ", "Operator ")
    client = CookieClient(api.url)
    assert await client.sign_in("ada", "wrong") == await client.sign_in("nobody", "wrong")
    assert not await client.is_signed_in()

    assert await client.sign_in("  ADA") == (
        200,
        {"username": "ada", "role": "operator", "environment": None},
    )
    cookie = client.cookies["queuescope_session"]
    assert (cookie["httponly"], cookie["samesite"], cookie["path"], cookie["secure"]) == (
        True,
        "Lax",
        "/",
        "",
    )
    client.url = (await stack(redis_url, services=["api"])).url
    assert await client.is_signed_in()

    assert (await client.request("POST", "/api/auth/logout")).status == 204
    replay = {"Cookie": f"queuescope_session={cookie.value}"}
    assert (await api.request("GET", "/api/whoami", token=None, headers=replay)).status == 401

    await client.sign_in("ada", headers={"X-Forwarded-Proto": "https"})
    assert client.cookies["queuescope_session"]["secure"]


async def test_secrets_are_stored_hashed_and_expire(api, database):
    await add_user(api, "ada")
    client, token = await signed_in(api, "ada"), await token_for(api, "viewer")
    tables = ("users", "sessions", "tokens", "audit")
    stored = repr([[dict(row) for row in await database.fetch(f"TABLE {table}")] for table in tables])
    assert "$argon2id$" in stored
    assert not any(
        secret in stored for secret in (PASSWORD, token, client.cookies["queuescope_session"].value)
    )

    await database.execute("UPDATE sessions SET expires_at = now(); UPDATE tokens SET expires_at = now()")
    assert not await client.is_signed_in()
    assert (await api.request("GET", "/api/whoami", token=token)).status == 401


async def test_changes_to_a_user_reach_their_sessions(api):
    await add_user(api, "ada")
    here, elsewhere = await signed_in(api, "ada"), await signed_in(api, "ada")

    await api.request("PATCH", "/api/users/ADA", json={"role": "operator"})
    assert (await here.request("GET", "/api/whoami")).body["role"] == "operator"

    change = {"current_password": "wrong", "new_password": "caf\u00e9 au lait"}
    assert (await here.request("POST", "/api/auth/password", json=change)).status == 403
    change["current_password"] = PASSWORD
    assert (await here.request("POST", "/api/auth/password", json=change)).status == 204
    assert await here.is_signed_in()
    assert not await elsewhere.is_signed_in()
    assert (await elsewhere.sign_in("ada", "cafe\u0301 au lait")).status == 200

    await api.request("PATCH", "/api/users/ada", json={"password": PASSWORD})
    assert not await here.is_signed_in()

    await here.sign_in("ada")
    assert (await api.request("DELETE", "/api/users/ada")).status == 204
    await add_user(api, "ada")
    assert not await here.is_signed_in()


async def test_wrong_passwords_are_throttled_without_locking_out_a_known_browser(api, database):
    await add_user(api, "ada")
    known, stranger = await signed_in(api, "ada"), CookieClient(api.url)

    guesses = await asyncio.gather(*(stranger.sign_in("Ada", f"guess {number}") for number in range(9)))
    assert sorted(answer.status for answer in guesses) == [401] * 5 + [429] * 4
    assert (await stranger.sign_in("ada")).status == 429
    for _ in range(6):
        assert (await known.sign_in("ada")).status == 200

    await database.execute("UPDATE sign_in_attempts SET expires_at = expires_at - interval '1 minute'")
    assert (await stranger.sign_in("ada")).status == 200


async def test_cross_site_writes_are_refused(api):
    await add_user(api, "ada", "admin")
    client = await signed_in(api, "ada")
    ours = "http://ops.example:8080"
    cases = [
        (403, {"Sec-Fetch-Site": "cross-site"}),
        (403, {"Sec-Fetch-Site": "same-site"}),
        (403, {"Origin": "http://other.example"}),
        (403, {"Origin": "null"}),
        (403, {"Origin": "http://127.0.0.1:1"}),
        (201, {}),
        (201, {"Origin": api.url}),
        (201, {"Origin": ours, "Sec-Fetch-Site": "same-origin"}),
        (201, {"Origin": ours, "X-Forwarded-Host": "ops.example:8080"}),
        (201, {"Origin": ours, "X-Forwarded-Host": "ops.example", "X-Forwarded-Port": "8080"}),
        (201, {"Authorization": "Basic Zm9yOnByb3h5"}),
    ]
    for number, (status, headers) in enumerate(cases):
        answer = await client.request("POST", "/api/tokens", json={"name": str(number)}, headers=headers)
        assert answer.status == status, headers
    assert (await client.sign_in("ada", headers={"Sec-Fetch-Site": "cross-site"})).status == 403


async def test_one_first_admin_is_made_and_the_last_one_stays(database):
    made = await asyncio.gather(*(accounts.ensure_first_admin(database) for _ in range(4)))
    assert [admin[0] for admin in made if admin] == ["admin"]

    await accounts.add_user(
        database, "test", accounts.NewUser(username="ada", password=PASSWORD, role="admin")
    )
    outcomes = await asyncio.gather(
        accounts.remove_user(database, "test", "admin"),
        accounts.change_user(database, "test", "ada", accounts.UserChange(role="viewer")),
        return_exceptions=True,
    )
    assert sum(isinstance(outcome, Conflict) for outcome in outcomes) == 1
    assert [user.role for user in await accounts.list_users(database)].count(Role.ADMIN) == 1


async def test_first_start_shows_a_working_password_once(stack, redis_url, capsys):
    api = await stack(redis_url, services=["api"], admin_token=None)
    await stack(redis_url, services=["api"], admin_token=None)
    (password,) = re.findall(r"Password: (\S+)", capsys.readouterr().out)
    assert (await CookieClient(api.url).sign_in("admin", password)).body["role"] == "admin"
    assert (await api.request("GET", "/api/whoami", headers={"Authorization": "Bearer "})).status == 401


async def test_token_from_creation_to_revocation(api):
    token = await token_for(api, "operator")
    caller = await api.request("GET", "/api/whoami", token=token)
    assert caller.body == {"username": "token:test-operator", "role": "operator", "environment": None}
    (listed,) = (await api.get("/api/tokens"))["items"]
    assert "token" not in listed
    assert listed["last_used_at"].endswith("Z")

    assert (await api.request("POST", "/api/tokens", json={"name": "Test-Operator "})).status == 409
    past = {"name": "old", "expires_at": "2001-01-01"}
    assert (await api.request("POST", "/api/tokens", json=past)).status == 400

    assert (await api.request("DELETE", f"/api/tokens/{listed['id']}")).status == 204
    assert (await api.request("GET", "/api/whoami", token=token)).status == 401
    actions = [row["action"] for row in (await api.get("/api/audit"))["items"]]
    assert actions == ["revoke_token", "create_token"]


async def test_audit_is_paged_and_filtered(api, database):
    for number in range(3):
        await record_audit(database, "ada", "cancel_bulk", f"queue{number}", {"ids": ["a\0\ud800"]})
    await record_audit(database, "bob", "purge", "queue1")
    await database.execute("UPDATE audit SET created_at = '2024-03-05 18:00Z' WHERE username = 'bob'")

    page = await api.get("/api/audit", username=" ADA", action="Cancel Bulk", limit=1, offset=1)
    assert (page["total"], [row["target"] for row in page["items"]]) == (3, ["queue1"])
    assert page["items"][0]["details"] == {"ids": ["a\\x00\\ud800"]}
    assert await api.get("/api/audit", target="queue1", offset=9) == {"items": [], "total": 2}
    assert (await api.get("/api/audit", date_from="1h"))["total"] == 3
    that_day = await api.get("/api/audit", date_from="5 March 2024", date_to="2024-03-05")
    assert [row["created_at"] for row in that_day["items"]] == ["2024-03-05T18:00:00Z"]
