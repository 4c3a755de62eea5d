"""Sends one notice. Errors are in our own words, because a library's or a receiver's can quote a secret."""

import asyncio
import os
import socket
import ssl
import time
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import Any

import aiohttp
import aiosmtplib
from pydantic import BaseModel, Field

from queuescope.shared.alerts.notices import (
    Notice,
    email_message,
    pagerduty_events,
    slack_body,
    webhook_headers,
)
from queuescope.shared.alerts.targets import (
    TARGETS,
    ChannelKind,
    EmailTarget,
    PagerDutyTarget,
    SlackTarget,
    WebhookTarget,
)

SEND_SECONDS = 10
_PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
_LONGEST_RETRY_AFTER_SECONDS = 6 * 3600

_SMTP_STEPS = {
    aiosmtplib.SMTPAuthenticationError: "the username and password",
    aiosmtplib.SMTPSenderRefused: "the sender",
    aiosmtplib.SMTPDataError: "the message",
}


class Outcome(BaseModel):
    delivered: bool
    error: str | None = Field(None, description="Also set when an email reached only some of its recipients.")
    retry_after_seconds: float | None = Field(None, exclude=True)


async def send_notice(kind: ChannelKind, stored_target: dict[str, Any], notice: Notice) -> Outcome:
    """Takes at most SEND_SECONDS, and never raises."""
    try:
        async with asyncio.timeout(SEND_SECONDS):
            target = TARGETS[kind].model_validate(stored_target)
            if isinstance(target, EmailTarget):
                return await _mail(target, notice)
            if isinstance(target, SlackTarget):
                return await _post(target.url, slack_body(notice), {})
            if isinstance(target, PagerDutyTarget):
                for event in pagerduty_events(notice, target.routing_key):
                    if not (outcome := await _post(target.url or _PAGERDUTY_URL, event, {})).delivered:
                        break
                return outcome
            assert isinstance(target, WebhookTarget)
            body = notice.model_dump_json().encode()
            return await _post(
                target.url, body, webhook_headers(notice, body, target.secret, int(time.time()))
            )
    except Exception as error:
        return Outcome(delivered=False, error=_describe(error))


async def _post(url: str, body: bytes, headers: dict[str, str]) -> Outcome:
    headers = {"Content-Type": "application/json", "User-Agent": "Queuescope"} | headers
    async with aiohttp.request("POST", url, data=body, headers=headers, allow_redirects=False) as response:
        status, retry_after = response.status, response.headers.get("Retry-After", "")
    if 200 <= status < 300:
        return Outcome(delivered=True)
    answer = f"{status} {responses.get(status, '')}".strip()
    advice = " Redirects are not followed, so give the final URL." if 300 <= status < 400 else ""
    return Outcome(
        delivered=False,
        error=f"The receiver answered {answer}.{advice}",
        retry_after_seconds=_seconds_until(retry_after),
    )


def _seconds_until(retry_after: str) -> float | None:
    """The header holds seconds or a date."""
    try:
        seconds = (
            int(retry_after)
            if retry_after.isdigit()
            else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER_SECONDS)


async def _mail(target: EmailTarget, notice: Notice) -> Outcome:
    refused, _ = await aiosmtplib.send(
        email_message(notice, target),
        sender=target.sender,
        recipients=target.recipients,
        hostname=target.smtp_host,
        port=target.smtp_port,
        username=target.smtp_username,
        password=target.smtp_password,
        use_tls=target.smtp_security == "tls",
        start_tls=target.smtp_security == "starttls",
        local_hostname=socket.gethostname(),
    )
    # Trying again would repeat the message for those who have it.
    return Outcome(
        delivered=True, error=f"The mail server refused {', '.join(refused)}." if refused else None
    )


def _describe(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return f"The receiver did not answer within {SEND_SECONDS} seconds."
    if isinstance(error, ssl.SSLCertVerificationError):
        return "The receiver's TLS certificate is not trusted, has expired or is for another name."
    if isinstance(error, ssl.SSLError):
        return "The TLS handshake failed. Check that the receiver speaks TLS on that port."
    if isinstance(error, socket.gaierror):
        return "The receiver's host name does not resolve."
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        return "The mail server refused every recipient."
    if isinstance(error, aiosmtplib.SMTPResponseException):
        return (
            f"The mail server refused {_SMTP_STEPS.get(type(error), 'the session')}, with code {error.code}."
        )
    if isinstance(error, aiohttp.ServerDisconnectedError | aiosmtplib.SMTPServerDisconnected):
        return "The receiver closed the connection without an answer."
    if error.__cause__:
        return _describe(error.__cause__)
    if isinstance(error, OSError) and error.errno:
        return f"Cannot reach the receiver: {os.strerror(error.errno).lower()}."
    if isinstance(error, aiosmtplib.SMTPException):
        return "The mail server does not offer the STARTTLS or sign-in that the channel asks for."
    return f"Sending failed with {type(error).__name__}."
