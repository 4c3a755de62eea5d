"""A notification, and its form for each kind of channel. Users' text stays text in all of them."""

import hashlib
import hmac
import html
from datetime import UTC, datetime
from email.header import Header
from email.mime.text import MIMEText
from email.utils import formatdate
from typing import Any, Literal, Self
from uuid import UUID

import orjson
from pydantic import BaseModel

from queuescope.shared.alerts.targets import EmailTarget
from queuescope.shared.base.masking import cut
from queuescope.shared.base.settings import Settings
from queuescope.shared.base.wording import duration


class Notice(BaseModel):
    """Also the body of a webhook. It is the same on every attempt."""

    delivery_id: UUID
    event: Literal["opened", "resolved", "test"]
    incident_id: int | None = None
    rule: str
    kind: str | None = None
    queue: str | None = None
    summary: str
    began_at: datetime | None = None
    opened_at: datetime | None = None
    ended_at: datetime | None = None
    resolved_at: datetime | None = None
    environment: str | None = None
    url: str | None = None

    def sent_from(self, settings: Settings) -> Self:
        path = f"/alerts/incidents/{self.incident_id}" if self.incident_id else "/alerts/channels"
        url = settings.public_url and settings.public_url + path
        return self.model_copy(update={"environment": settings.environment, "url": url})

    @property
    def when(self) -> str:
        if not self.began_at:
            return ""
        lasted = (
            f", and lasted {duration((self.ended_at - self.began_at).total_seconds())}"
            if self.ended_at
            else ""
        )
        return f"It began at {self.began_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC{lasted}."

    @property
    def source(self) -> str:
        return f"Queuescope {self.environment}" if self.environment else "Queuescope"

    @property
    def title(self) -> str:
        state = {"opened": "Firing", "resolved": "Resolved", "test": "Test"}[self.event]
        title = f"[{self.source}] {state}: {self.rule}" + (f" on {self.queue}" if self.queue else "")
        return cut("".join(character if character.isprintable() else " " for character in title), 200)


def webhook_headers(notice: Notice, body: bytes, secret: str | None, timestamp: int) -> dict[str, str]:
    headers = {"X-Queuescope-Delivery": str(notice.delivery_id), "X-Queuescope-Timestamp": str(timestamp)}
    if secret:
        signature = hmac.new(secret.encode(), b"%d.%b" % (timestamp, body), hashlib.sha256)
        headers["X-Queuescope-Signature"] = f"sha256={signature.hexdigest()}"
    return headers


def slack_body(notice: Notice) -> bytes:
    # Slack reads <…> as a mention or a link even with mrkdwn off.
    text = html.escape(f"{notice.title}\n{notice.summary}\n{notice.when}".strip(), quote=False)
    text += f"\n<{notice.url}|Open in Queuescope>" if notice.url else ""
    return orjson.dumps({"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False})


def pagerduty_events(notice: Notice, routing_key: str) -> list[bytes]:
    """For the Events API v2. A test resolves itself."""
    # Incident numbers repeat between installations that share a service, and their opening times do not.
    key = f"{notice.incident_id}-{notice.opened_at.timestamp()}" if notice.opened_at else notice.delivery_id
    common = {"routing_key": routing_key, "dedup_key": f"queuescope-{key}"}
    payload = {
        "summary": cut(f"{notice.title}. {notice.summary}", 1000),
        "source": notice.source,
        "severity": "info" if notice.event == "test" else "critical",
        "timestamp": notice.began_at,
        "component": notice.queue,
        "class": notice.kind,
    }
    trigger: dict[str, Any] = {
        "event_action": "trigger",
        "payload": {name: value for name, value in payload.items() if value},
        "links": [{"href": notice.url, "text": "Open in Queuescope"}] if notice.url else [],
    }
    resolve: dict[str, Any] = {"event_action": "resolve"}
    events = {"opened": [trigger], "resolved": [resolve], "test": [trigger, resolve]}
    return [orjson.dumps(common | event) for event in events[notice.event]]


def email_message(notice: Notice, target: EmailTarget) -> bytes:
    # EmailMessage would decode an =?…?= in a queue's name, which can spell a line break. Header encodes it.
    paragraphs = filter(None, (notice.title, notice.summary, notice.when, notice.url))
    message = MIMEText("\n\n".join(paragraphs) + "\n", "plain", "utf-8")
    message["Subject"] = Header(notice.title, "utf-8", header_name="Subject").encode()
    message["From"] = f"Queuescope <{target.sender}>"
    message["To"] = ",\n ".join(target.recipients)
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = f"<{notice.delivery_id}@{target.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    return message.as_bytes()
