"""A notification, and its form for each kind of channel. Users' text stays text in all of them."""

import hashlib
import hmac
import html
from datetime import datetime
from email.header import Header
from email.mime.text import MIMEText
from email.utils import formatdate
from typing import Literal
from uuid import UUID

import orjson
from pydantic import BaseModel

from queuescope.shared.alerts.targets import EmailTarget
from queuescope.shared.base.masking import cut


class Notice(BaseModel):
    """Also the body of a webhook. It is the same on every attempt."""

    delivery_id: UUID
    event: Literal["opened", "resolved", "test"]
    incident_id: int | None = None
    rule: str
    kind: str | None = None
    queue: str | None = None
    summary: str
    opened_at: datetime | None = None
    resolved_at: datetime | None = None

    @property
    def title(self) -> str:
        state = {"opened": "Firing", "resolved": "Resolved", "test": "Test"}[self.event]
        title = f"[Queuescope] {state}: {self.rule}" + (f" on {self.queue}" if self.queue else "")
        return cut("".join(character if character.isprintable() else " " for character in title), 200)


def webhook_headers(notice: Notice, body: bytes, secret: str | None, timestamp: int) -> dict[str, str]:
    headers = {"X-Queuescope-Delivery": str(notice.delivery_id), "X-Queuescope-Timestamp": str(timestamp)}
    if secret:
        signature = hmac.new(secret.encode(), b"%d.%b" % (timestamp, body), hashlib.sha256)
        headers["X-Queuescope-Signature"] = f"sha256={signature.hexdigest()}"
    return headers


def slack_body(notice: Notice) -> bytes:
    # Slack reads <…> as a mention or a link even with mrkdwn off.
    text = html.escape(f"{notice.title}\n{notice.summary}", quote=False)
    return orjson.dumps({"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False})


def email_message(notice: Notice, target: EmailTarget) -> bytes:
    # EmailMessage would decode an =?…?= in a queue's name, which can spell a line break. Header encodes it.
    message = MIMEText(f"{notice.title}\n\n{notice.summary}\n", "plain", "utf-8")
    message["Subject"] = Header(notice.title, "utf-8", header_name="Subject").encode()
    message["From"] = f"Queuescope <{target.sender}>"
    message["To"] = ",\n ".join(target.recipients)
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = f"<{notice.delivery_id}@{target.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    return message.as_bytes()
