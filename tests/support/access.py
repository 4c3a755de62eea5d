"""Callers of the API other than the admin token."""

import aiohttp

from tests.support.services import Answer

PASSWORD = "correct horse"


async def token_for(api, role):
    status, body = await api.request("POST", "/api/tokens", json={"name": f"test-{role}", "role": role})
    assert status == 201, body
    return body["token"]


async def add_user(api, username, role="viewer", password=PASSWORD):
    user = {"username": username, "password": password, "role": role}
    status, body = await api.request("POST", "/api/users", json=user)
    assert status == 201, body


class CookieClient:
    """Keeps cookies, as a browser does. `cookies` and `headers` are those of the last response."""

    def __init__(self, url):
        self.url = url
        self.jar = aiohttp.CookieJar(unsafe=True)

    async def request(self, method, path, **options):
        async with (
            aiohttp.ClientSession(cookie_jar=self.jar) as session,
            session.request(method, self.url + path, **options) as response,
        ):
            self.cookies, self.headers = response.cookies, response.headers
            is_json = response.content_type == "application/json"
            return Answer(response.status, await (response.json() if is_json else response.text()))

    async def sign_in(self, username, password=PASSWORD, **options):
        credentials = {"username": username, "password": password}
        return await self.request("POST", "/api/auth/login", json=credentials, **options)

    async def is_signed_in(self):
        return (await self.request("GET", "/api/whoami")).status == 200
