from queuescope.api.features.access import tokens
from queuescope.api.features.access.tokens import CreatedToken, NewToken, Token
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.outputs import Output
from queuescope.api.web.roles import Role

routes = Endpoints()


class TokenList(Output):
    items: list[Token]


@routes.get("/api/tokens", role=Role.ADMIN)
async def list_tokens(call: Call) -> TokenList:
    return TokenList(items=await tokens.list_tokens(call.context.database))


@routes.post("/api/tokens", role=Role.ADMIN)
async def create_token(call: Call, body: NewToken) -> CreatedToken:
    return await tokens.create_token(call.context.database, call.username, body)


@routes.delete("/api/tokens/{token_id}", role=Role.ADMIN)
async def revoke_token(call: Call, token_id: int) -> None:
    await tokens.revoke_token(call.context.database, call.username, token_id)
