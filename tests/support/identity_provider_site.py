"""The Django site that `IdentityProvider` runs."""

import json
import sys

import django
from django.conf import settings
from jwcrypto.jwk import JWK

SETUP = json.loads(sys.argv[1])

settings.configure(
    SECRET_KEY="only-for-tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF="__main__",
    LOGIN_URL="/sign-in",
    USE_TZ=True,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{SETUP['folder']}/provider.db"}},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
    MIGRATION_MODULES=dict.fromkeys(("auth", "contenttypes", "oauth2_provider")),
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    OAUTH2_PROVIDER={
        "OIDC_ENABLED": True,
        "OIDC_RSA_PRIVATE_KEY": JWK.generate(kty="RSA", size=2048).export_to_pem(True, None).decode(),
        "PKCE_REQUIRED": True,
        "SCOPES": dict.fromkeys(("openid", "email", "profile"), ""),
        "OAUTH2_VALIDATOR_CLASS": "__main__.Validator",
    },
)
django.setup()

from django.contrib.auth import login, models  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.http import HttpResponse, HttpResponseRedirect  # noqa: E402
from django.urls import include, path  # noqa: E402
from oauth2_provider.models import Application  # noqa: E402
from oauth2_provider.oauth2_validators import OAuth2Validator  # noqa: E402


class Validator(OAuth2Validator):
    oidc_claim_scope = None

    def get_additional_claims(self, request):
        return SETUP["people"][request.user.username]


def sign_in(request):
    if request.method == "GET":
        return HttpResponse(
            '<link rel="icon" href="data:,"><form method="post"><input name="username"></form>'
        )
    login(request, models.User.objects.get_or_create(username=request.POST["username"])[0])
    return HttpResponseRedirect(request.GET["next"])


urlpatterns = [path("sign-in", sign_in)]
urlpatterns.append(path("o/", include("oauth2_provider.urls", namespace="oauth2_provider")))

call_command("migrate", run_syncdb=True, verbosity=0)
Application.objects.create(
    client_type="confidential",
    authorization_grant_type="authorization-code",
    algorithm="RS256",
    skip_authorization=True,
    **SETUP["client"],
)
call_command("runserver", f"127.0.0.1:{SETUP['port']}", use_reloader=False, skip_checks=True)
