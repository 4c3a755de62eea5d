"""The files in `static/`. A link carries the content's hash, so browsers can keep a file for ever."""

import functools
import hashlib
from pathlib import Path

from aiohttp import web

from queuescope.api.web.context import Context

_FOLDER = Path(__file__).parents[1] / "static"
_FILES = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.is_file()}


@functools.cache
def _content_hash(name: str) -> str:
    return hashlib.sha256(_FILES[name].read_bytes()).hexdigest()[:12]


def asset_link(context: Context, name: str) -> str:
    return context.link(f"/static/{name}?v={_content_hash(name)}")


async def serve_asset(request: web.Request) -> web.StreamResponse:
    name = request.match_info["name"]
    if name not in _FILES:
        raise web.HTTPNotFound
    # During a rolling upgrade, an old replica can be asked for a new hash.
    is_current = request.query.get("v") == _content_hash(name)
    caching = "public, max-age=31536000, immutable" if is_current else "no-cache"
    return web.FileResponse(_FILES[name], headers={"Cache-Control": caching})
