from queuescope.api.features.access import accounts
from queuescope.api.features.access.accounts import NewUser, User, UserChange
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.outputs import Output
from queuescope.api.web.roles import Role

routes = Endpoints()


class UserList(Output):
    items: list[User]


@routes.get("/api/users", role=Role.ADMIN)
async def list_users(call: Call) -> UserList:
    return UserList(items=await accounts.list_users(call.context.database))


@routes.post("/api/users", role=Role.ADMIN, status=201)
async def add_user(call: Call, body: NewUser) -> User:
    return await accounts.add_user(call.context.database, call.username, body)


@routes.patch("/api/users/{username}", role=Role.ADMIN)
async def change_user(call: Call, username: str, body: UserChange) -> User:
    """A new password ends the user's sessions. The last admin cannot be demoted."""
    return await accounts.change_user(call.context.database, call.username, username, body)


@routes.delete("/api/users/{username}", role=Role.ADMIN)
async def remove_user(call: Call, username: str) -> None:
    """Ends the user's sessions. The last admin cannot be removed."""
    await accounts.remove_user(call.context.database, call.username, username)
