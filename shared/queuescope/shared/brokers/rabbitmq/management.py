"""RabbitMQ's optional management API."""

from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from queuescope.shared.base.errors import BrokerUnavailable, InvalidInput
from queuescope.shared.base.masking import describe_error, mask_url

_PAGE_SIZE = 500
_COLUMNS = "name,type,messages_ready,messages_unacknowledged,consumers,exclusive"


class Management:
    """Signs in with the user in its own URL, or else with the broker's."""

    def __init__(self, url: str, endpoint: Any) -> None:
        self._masked_url = mask_url(url)
        try:
            parsed = URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.host:
                raise ValueError
        except ValueError:
            raise InvalidInput(
                f"The management URL {self._masked_url} must look like http://host:15672."
            ) from None
        if not parsed.user:
            parsed = parsed.with_user(endpoint.userid or "guest").with_password(endpoint.password or "guest")
        self._root = str(parsed).rstrip("/").removesuffix("/api")
        self._vhost = quote(endpoint.virtual_host or "/", safe="")

    async def queues(self) -> list[dict[str, Any]]:
        """Counts lag by some seconds, and are absent on new queues."""
        queues: list[dict[str, Any]] = []
        number = 1
        while True:
            page = await self._get(
                f"queues/{self._vhost}?page={number}&page_size={_PAGE_SIZE}&columns={_COLUMNS}"
            )
            queues += page["items"] if page else ()
            if not page or number >= page["page_count"]:
                return queues
            number += 1

    async def queue(self, name: str) -> dict[str, Any] | None:
        found: dict[str, Any] | None = await self._get(f"queues/{self._vhost}/{quote(name, safe='')}")
        return found

    async def alarms(self) -> dict[str, bool]:
        check = await self._get("health/checks/alarms")
        if check is None:
            raise self._unavailable("it has no health checks")
        raised = {alarm.get("resource") for alarm in check.get("alarms", ())}
        return {"memory": "memory" in raised, "disk": "disk" in raised}

    async def _get(self, path: str) -> Any:
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(2)) as session,
                session.get(URL(f"{self._root}/api/{path}", encoded=True), allow_redirects=False) as response,
            ):
                if response.status == 404:
                    return None
                # An alarm is reported as a 503 with a body.
                if response.status != 200 and not (response.status == 503 and path.startswith("health")):
                    raise self._unavailable(f"it answered {response.status} {response.reason}")
                return await response.json()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._unavailable(describe_error(error)) from None

    def _unavailable(self, cause: str) -> BrokerUnavailable:
        return BrokerUnavailable(f"Cannot use the management API at {self._masked_url}: {cause}.")
