"""Receivers for notifications, on loopback and in the test's loop."""

import asyncio
import email
import email.policy
import json
import ssl
from contextlib import AsyncExitStack
from typing import NamedTuple

import pytest
from aiohttp import web
from aiosmtpd.smtp import SMTP, AuthResult

from queuescope.shared.base.service import listening
from tests.support.ports import free_port
from tests.support.redis import self_signed_certificate


class Posted(NamedTuple):
    headers: dict
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)


class HttpReceiver:
    """Answers `status`, once `may_answer` is set. Its answer quotes the URL, as some real ones do."""

    def __init__(self, status):
        self.status = status
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/hidden-path"
        self.posts = []
        self.headers = {}
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def handle(self, request):
        self.posts.append(Posted(dict(request.headers), await request.read()))
        await self.may_answer.wait()
        return web.Response(status=self.status, text=self.url, headers={"Location": self.url} | self.headers)

    @property
    def events(self):
        return [(post.json["event"], post.json["queue"]) for post in self.posts]


class MailReceiver:
    """Wants STARTTLS and a sign-in, and knows nobody called `gone`."""

    def __init__(self):
        self.port = free_port()
        self.mails = []
        self.channel = {
            "smtp_host": "127.0.0.1",
            "smtp_port": self.port,
            "smtp_username": "hidden-user",
            "smtp_password": "hidden-password",
            "sender": "queuescope@example.com",
            "recipients": ["ops@example.com"],
        }

    def authenticate(self, _server, _session, _envelope, _mechanism, given):
        return AuthResult(success=given == (b"hidden-user", b"hidden-password"), handled=False)

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append((envelope.rcpt_tos, message))
        return "250 OK"


@pytest.fixture
async def http_receiver():
    async with AsyncExitStack() as running:

        async def start(status=200):
            receiver, app = HttpReceiver(status), web.Application()
            app.router.add_post("/hidden-path", receiver.handle)
            await running.enter_async_context(listening(app, "127.0.0.1", receiver.port))
            running.callback(receiver.may_answer.set)
            return receiver

        yield start


@pytest.fixture
async def mail_receiver(tmp_path, monkeypatch):
    certificate, key = self_signed_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    receiver = MailReceiver()
    strict = {"require_starttls": True, "auth_required": True, "authenticator": receiver.authenticate}
    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(receiver, hostname="localhost", tls_context=tls, **strict), "127.0.0.1", receiver.port
    )
    yield receiver
    server.close()
