"""People whom an identity provider or a proxy vouches for, and the role that the settings give them."""

from pydantic import BaseModel

from queuescope.api.web.context import Call, Context
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import Forbidden
from queuescope.shared.base.settings import Settings
from queuescope.shared.protocol.messages import label


class SignInAttempt(BaseModel):
    """What the browser keeps while it is at the provider, so that any replica can finish the sign-in."""

    state: str
    nonce: str
    code_verifier: str
    next: str


class Person(BaseModel):
    name: str
    # Only one that was verified, since anybody can type any address into a profile.
    email: str | None
    groups: list[str]

    def role(self, settings: Settings) -> Role | None:
        """The highest that a rule gives."""
        marks = {f"group:{group}" for group in self.groups}
        if self.email and "@" in self.email:
            marks |= {f"email:{self.email.lower()}", f"domain:{self.email.lower().rpartition('@')[2]}"}
        rules = {
            Role.ADMIN: settings.sso_admins,
            Role.OPERATOR: settings.sso_operators,
            Role.VIEWER: settings.sso_viewers,
        }
        return next((role for role, wanted in rules.items() if marks.intersection(wanted)), None)

    def admit(self, context: Context, session_hash: bytes | None = None) -> Call:
        if not (role := self.role(context.settings)):
            seen = f"the verified address {self.email}" if self.email else "no verified address"
            groups = f"the groups {', '.join(self.groups[:20])}" if self.groups else "no group"
            raise Forbidden(f"{label(self.name)} has no access: no rule matches {seen} or {groups}.")
        # The colon keeps the name apart from every password user's.
        return Call(context, label(f"sso:{self.name}"), role, session_hash)
