"""A real OpenID Connect provider, django-oauth-toolkit, and a real oauth2-proxy in front of a service."""

import json
import os
import shutil
import socket
import sys

import pytest

from tests.support.ports import free_port
from tests.support.process import REPOSITORY, Process

CLIENT_ID, CLIENT_SECRET = "queuescope", "the-client-secret"


class _Server(Process):
    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def is_ready(self):
        with socket.create_connection(("127.0.0.1", self.port), 1):
            return True


class IdentityProvider(_Server):
    """`people` has the claims of each username. Its sign-in form asks only for the username."""

    def __init__(self, people, redirect_uris):
        super().__init__()
        self.issuer = f"{self.url}/o"
        client = {
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
            "redirect_uris": " ".join(redirect_uris),
        }
        setup = {"port": self.port, "folder": str(self.folder), "people": people, "client": client}
        self.command = [sys.executable, "-m", "tests.support.identity_provider_site", json.dumps(setup)]
        self.popen_options["cwd"] = REPOSITORY


class SignInProxy(_Server):
    def __init__(self):
        super().__init__()
        self.redirect_uri = f"{self.url}/oauth2/callback"

    def in_front_of(self, upstream, provider):
        path = f"{REPOSITORY / '.tools/sign-in/bin'}{os.pathsep}{os.environ['PATH']}"
        if not (program := shutil.which("oauth2-proxy", path=path)):
            pytest.skip("oauth2-proxy is missing. Install micromamba, and run scripts/install-deploy-tools.")
        options = {
            "http-address": f"127.0.0.1:{self.port}",
            "upstream": upstream,
            "provider": "oidc",
            "oidc-issuer-url": provider.issuer,
            "client-id": CLIENT_ID,
            "client-secret": CLIENT_SECRET,
            "redirect-url": self.redirect_uri,
            "code-challenge-method": "S256",
            "scope": "openid email profile",
            "email-domain": "*",
            "cookie-secret": "0123456789abcdef0123456789abcdef",
            "cookie-secure": "false",
            "skip-provider-button": "true",
            "approval-prompt": "auto",
        }
        self.command = [program, *(f"--{name}={value}" for name, value in options.items())]
        return self
