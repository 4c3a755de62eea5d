import os
import re
import shutil
import subprocess

import pytest

from queuescope.shared.base.settings import load_settings
from tests.support.process import REPOSITORY

DEPLOY = REPOSITORY / "deploy"


def run_tool(name, *arguments, **variables):
    """With only these variables, so that nothing of the caller's fills a gap."""
    path = f"{REPOSITORY / '.tools/deploy/bin'}{os.pathsep}{os.environ['PATH']}"
    program = shutil.which(name, path=path)
    if not program:
        pytest.skip(f"{name} is missing. Install micromamba, and run scripts/install-deploy-tools.")
    return subprocess.run([program, *arguments], env=variables, capture_output=True, text=True)


def output_of(name, *arguments, **variables):
    done = run_tool(name, *arguments, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def settings_from(environment):
    """As a service would read them, so an unknown name or a bad value raises."""
    return load_settings({}, environ=environment)


def documented_block(page, marker):
    """The one code block of a page in docs/ that contains `marker`."""
    text = (REPOSITORY / "docs" / page).read_text()
    (block,) = [each for each in re.findall(r"^```\w*\n(.*?)^```", text, re.M | re.S) if marker in each]
    return block
