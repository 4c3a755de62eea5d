import asyncio
import sys

from tests.support.process import clean_environment


async def run(*arguments, stdin=b"", **variables):
    """`queuescope <arguments>`: its exit code, and all that it printed."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "queuescope.cli", *arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=clean_environment(**variables),
    )
    output, _ = await process.communicate(stdin)
    return process.returncode, output.decode()
