"""SQL and Lua that live in files beside the code that runs them."""

import re
from pathlib import Path


def load_queries(module_file: str, name: str) -> dict[str, str]:
    """Reads `queries/<name>.sql` beside the module. Each query starts with a `-- name: …` line."""
    text = (Path(module_file).parent / "queries" / f"{name}.sql").read_text(encoding="utf-8")
    pieces = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def load_script(module_file: str, name: str) -> str:
    """Reads `scripts/<name>.lua` beside the module."""
    return (Path(module_file).parent / "scripts" / f"{name}.lua").read_text(encoding="utf-8")
