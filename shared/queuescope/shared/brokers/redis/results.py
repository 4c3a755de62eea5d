"""What a caller does with a result that its Lua script does not list."""


class UnknownScriptResult(Exception):
    """A fault of our own, so nothing is concluded from it. A list is not quoted, since it may hold messages."""

    def __init__(self, result: object) -> None:
        shown = f"a list of {len(result)}" if isinstance(result, list) else repr(result)[:200]
        super().__init__(f"A Lua script returned {shown}, which its caller does not know.")
