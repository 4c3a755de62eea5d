"""Users, tokens, and the signed-in user's own password."""

from aiohttp import web

from queuescope.api.features.access import accounts, sessions, tokens
from queuescope.api.features.access.accounts import NewUser, UserChange
from queuescope.api.features.access.sessions import PasswordChange
from queuescope.api.features.access.tokens import NewToken
from queuescope.api.pages.frame import Confirmable, Editing, Pages, ask, done, link, render, report
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Input
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import NotFound

routes = Pages()


class OneUser(Input):
    username: str


class UserForm(Editing, UserChange):
    pass


@routes.page("/access", Role.ADMIN)
async def access_page(call: Call) -> web.Response:
    database = call.context.database
    users, listed_tokens = await accounts.list_users(database), await tokens.list_tokens(database)
    return render(call, "access", users=users, tokens=listed_tokens, roles=list(Role))


@routes.post("/users", role=Role.ADMIN)
async def add_user(call: Call, form: NewUser) -> web.Response:
    user = await accounts.add_user(call.context.database, call.username, form)
    return done(call, f"Added {user.username}", f"They can sign in now, with the {user.role} role.")


@routes.post("/users/change", role=Role.ADMIN)
async def change_user(call: Call, query: OneUser, form: UserForm) -> web.Response:
    change = UserChange.parse(form.only_changed(dict(form)))
    if not (change.role or change.password):
        return done(call, "Nothing was changed")
    user = await accounts.change_user(call.context.database, call.username, query.username, change)
    ended = " The new password ended their sessions." if change.password else ""
    return done(call, f"Changed {user.username}", f"They have the {user.role} role.{ended}")


@routes.post("/users/remove", role=Role.ADMIN)
async def remove_user(call: Call, query: OneUser, form: Confirmable) -> web.Response:
    if not form.confirmed:
        action = link(call, "/users/remove", username=query.username)
        return ask(call, f"Remove {query.username}?", "Their sessions end at once.", "Remove user", action)
    await accounts.remove_user(call.context.database, call.username, query.username)
    return done(call, f"Removed {query.username}")


@routes.post("/tokens", role=Role.ADMIN)
async def create_token(call: Call, form: NewToken) -> web.Response:
    return report(
        call, "sheets/token", token=await tokens.create_token(call.context.database, call.username, form)
    )


@routes.post("/tokens/{token_id}/revoke", role=Role.ADMIN)
async def revoke_token(call: Call, token_id: int, form: Confirmable) -> web.Response:
    listed = await tokens.list_tokens(call.context.database)
    token = next((each for each in listed if each.id == token_id), None)
    if not token:
        raise NotFound("That token is already revoked.")
    if not form.confirmed:
        detail = "Programs that send it are refused from then on."
        return ask(
            call, f"Revoke {token.name}?", detail, "Revoke token", link(call, f"/tokens/{token_id}/revoke")
        )
    await tokens.revoke_token(call.context.database, call.username, token_id)
    return done(call, f"Revoked {token.name}")


@routes.page("/account")
async def account_page(call: Call) -> web.Response:
    return render(call, "account")


@routes.post("/account/password", role=Role.VIEWER)
async def change_password(call: Call, form: PasswordChange) -> web.Response:
    await sessions.change_own_password(call, form)
    return done(call, "Password changed", "Your other sessions have ended.")
