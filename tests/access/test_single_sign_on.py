from contextlib import asynccontextmanager

import aiohttp
import pytest
from yarl import URL

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.settings import load_settings
from tests.support.access import CookieClient, add_user
from tests.support.identity_provider import CLIENT_ID, CLIENT_SECRET, IdentityProvider, SignInProxy
from tests.support.ports import free_port

PEOPLE = {
    "on-call": {"email": "on-call@example.com", "email_verified": True, "groups": ["staff", "ops"]},
    "staff": {"email": "Staff@Example.com", "email_verified": True},
    "unverified": {"email": "unverified@example.com", "email_verified": False},
    "look-alike": {"email": "someone@not-example.com", "email_verified": True, "groups": ["Ops"]},
}
RULES = {"sso_admins": "group:ops", "sso_viewers": "Domain: @example.com"}


@asynccontextmanager
async def browser():
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        yield session


async def sign_in(session, url, username, **options):
    form = await session.get(url)
    assert form.url.path == "/sign-in", await form.text()
    return await session.post(form.url, data={"username": username}, **options)


async def whoami(session, url, **headers):
    answer = await session.get(f"{url}/api/whoami", headers=headers)
    return await answer.json() if answer.status == 200 else answer.status


async def test_a_real_provider_signs_in_only_those_whom_a_rule_names(stack, redis_url, start_process):
    port = free_port()
    url = f"http://127.0.0.1:{port}/ops"
    provider = await start_process(IdentityProvider(PEOPLE, [f"{url}/login/callback"]))
    settings = {
        "services": ["api"],
        "url_prefix": "/ops",
        "public_url": url,
        "oidc_issuer_url": f"{provider.issuer}/",
        "oidc_client_id": CLIENT_ID,
        "oidc_client_secret": CLIENT_SECRET,
        "password_sign_in": False,
    }
    api = await stack(redis_url, port=port, **settings, **RULES)
    stricter = await stack(redis_url, **settings, sso_operators="email:on-call@example.com")

    async with browser() as session:
        page = await (await session.get(f"{url}/audit?limit=5")).text()
        assert f'href="{url}/login/sso?next=/audit%3Flimit%3D5"' in page and 'name="password"' not in page
        landed = await sign_in(session, f"{url}/login/sso?next=/audit%3Flimit%3D5", "on-call")
        assert (landed.status, str(landed.url)) == (200, f"{url}/audit?limit=5")
        assert await whoami(session, url) == {
            "username": "sso:on-call@example.com",
            "role": "admin",
            "environment": None,
        }
        assert (await whoami(session, f"{stricter.url}/ops"))["role"] == "operator"
        assert (await session.post(f"{url}/api/tokens", json={"name": "mine"})).status == 201
        assert (await api.get("/api/audit"))["items"][0]["username"] == "sso:on-call@example.com"
        await session.post(f"{url}/logout")
        assert await whoami(session, url) == 401

    async with browser() as session:
        landed = await sign_in(session, f"{url}/login/sso?next=//elsewhere.invalid", "staff")
        assert str(landed.url) == f"{url}/"
        assert (await whoami(session, url))["role"] == "viewer"
        assert await whoami(session, f"{stricter.url}/ops") == 401

    for stranger in ("unverified", "look-alike"):
        async with browser() as session:
            refusal = await sign_in(session, f"{url}/login/sso", stranger)
            assert refusal.status == 403 and "has no access" in await refusal.text()
            assert await whoami(session, url) == 401

    async with browser() as session, browser() as other:
        authorize = (await sign_in(session, f"{url}/login/sso", "on-call", allow_redirects=False)).headers
        back = await session.get(URL(provider.url).join(URL(authorize["Location"])), allow_redirects=False)
        callback = URL(back.headers["Location"])
        assert (await other.get(callback)).status == 401
        assert (await session.get(callback.update_query(code="wrong"))).status == 401
        assert await whoami(other, url) == await whoami(session, url) == 401
        assert (await session.get(callback)).status == 200

    await add_user(api, "ada", "admin")
    assert (await CookieClient(api.url).sign_in("ada")).status == 403
    provider.kill()
    assert (await stricter.request("GET", "/ops/login/sso", token=None)).status == 503


async def test_a_real_proxy_is_believed_and_nobody_else(stack, redis_url, start_process):
    proxy = SignInProxy()
    provider = await start_process(IdentityProvider(PEOPLE, [proxy.redirect_uri]))
    settings = {"services": ["api"], "trusted_groups_header": "X-Forwarded-Groups", **RULES}
    api = await stack(redis_url, trusted_proxies="127.0.0.1", **settings)
    await start_process(proxy.in_front_of(api.url, provider))
    claims = {"X-Forwarded-Email": "on-call@example.com", "X-Forwarded-Groups": "ops"}

    for username, role in (("on-call", "admin"), ("staff", "viewer")):
        async with browser() as session:
            assert (await sign_in(session, proxy.url, username)).status == 200
            assert (await whoami(session, proxy.url, **claims))["role"] == role
            write = await session.post(f"{proxy.url}/api/tokens", headers={"Sec-Fetch-Site": "cross-site"})
            assert write.status == 403
    async with browser() as session:
        assert (await sign_in(session, proxy.url, "look-alike")).status == 403

    elsewhere = await stack(redis_url, trusted_proxies="127.0.0.2", **settings)
    async with browser() as session:
        assert await whoami(session, elsewhere.url, **claims, **{"X-Forwarded-For": "127.0.0.2"}) == 401
    assert (await api.get("/api/whoami"))["username"] == "token:admin_token"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sso_admins": "ops"}, "sso_admins is invalid: 'ops' must look like group:ops"),
        ({"trusted_proxies": "0.0.0.0/0", **RULES}, "would let anybody claim any name"),
        ({"trusted_proxies": "127.0.0.1"}, "would admit nobody"),
        ({"oidc_issuer_url": "https://id.example.com"}, "go together"),
        (
            {"oidc_issuer_url": "https://id.example.com", "oidc_client_id": "q", **RULES},
            "needs the setting public_url",
        ),
    ],
)
def test_half_made_settings_are_refused(given, message):
    with pytest.raises(InvalidInput, match=message):
        load_settings(given, environ={})
