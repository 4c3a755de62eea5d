"""RabbitMQ's optional management API."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from queuescope.shared.base.errors import BrokerUnavailable, InvalidInput
from queuescope.shared.base.masking import describe_error, mask_url
from queuescope.shared.base.readings import SharedReading
from queuescope.shared.protocol.routing import has_plain_name, is_our_own

_PAGE_SIZE = 500
_COLUMNS = (
    "name,type,messages_ready,messages_unacknowledged,consumers,exclusive,"
    "auto_delete,arguments,effective_policy_definition"
)
_CHEAP_SECONDS = 0.2
_PATIENCE_SECONDS = 1
_REST_SECONDS = 15


def expires_when_unused(queue: Mapping[str, Any]) -> bool:
    return "x-expires" in (queue.get("arguments") or ()) or "expires" in (
        queue.get("effective_policy_definition") or ()
    )


def may_hold_tasks(queue: Mapping[str, Any], event_queue_prefix: str) -> bool:
    name = queue["name"]
    if queue.get("exclusive") or is_our_own(name) or name.startswith("celery_delayed_"):
        return False
    if has_plain_name(name) and not name.startswith(f"{event_queue_prefix}."):
        return True
    # Celery's control, event and reply queues delete themselves or their messages. A namesake does not.
    return not (queue.get("auto_delete") or "x-message-ttl" in (queue.get("arguments") or ()))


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
        self.listing = SharedReading(self._read_by_name)
        self._by_name: dict[str, dict[str, Any]] | None = None
        self._resting_until = 0.0

    async def queues(self) -> list[dict[str, Any]]:
        """Counts lag by some seconds, and are absent on new queues."""
        queues: list[dict[str, Any]] = []
        number = 1
        while True:
            page = await self._get(
                f"queues/{self._vhost}?page={number}&page_size={_PAGE_SIZE}&columns={_COLUMNS}"
            )
            if page is None:
                raise self._unavailable("it does not know the virtual host")
            queues += page["items"]
            if number >= page["page_count"]:
                return queues
            number += 1

    async def queues_if_up(self) -> dict[str, dict[str, Any]] | None:
        """By name. Never takes long, so that depths can still be read while this API is down or slow."""
        if time.monotonic() < self._resting_until:
            return None
        cost = self.listing.last_cost_seconds
        reading = self.listing.get(0 if cost < _CHEAP_SECONDS else min(5 * cost, 10))
        try:
            self._by_name = await asyncio.wait_for(reading, _PATIENCE_SECONDS)
        except TimeoutError:
            pass  # the reading goes on, and the next call has its result
        except BrokerUnavailable:
            self._by_name, self._resting_until = None, time.monotonic() + _REST_SECONDS
        return self._by_name

    async def _read_by_name(self) -> dict[str, dict[str, Any]]:
        return {queue["name"]: queue for queue in await self.queues()}

    @property
    def is_down(self) -> bool:
        return time.monotonic() < self._resting_until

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
