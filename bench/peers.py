"""Flower and celery-manager, each in an environment of its own."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path

from bench.measuring import Requests
from tests.support.ports import free_port
from tests.support.process import REPOSITORY, Process, clean_environment

_REQUIREMENTS = {
    "flower": ["flower==2.2.0"],
    "celery-manager": ["celery-manager==0.1.0a4", "uvicorn", "psycopg[binary]"],
}


def _programs(peer):
    folder = Path(REPOSITORY) / ".tools" / "peers" / peer
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        packages = [*_REQUIREMENTS[peer], "celery[redis]==5.7.0", "hiredis"]
        subprocess.run([folder / "bin" / "pip", "install", "-qq", *packages], check=True)
        (folder / "installed").touch()
    return folder / "bin"


class Flower(Process):
    def __init__(self, broker_url):
        port = free_port()
        options = ["--address=127.0.0.1", f"--port={port}", "--max_tasks=1000000"]
        super().__init__(
            [_programs("flower") / "celery", "--broker", broker_url, "flower", *options],
            env=clean_environment(FLOWER_UNAUTHENTICATED_API="true"),
        )
        self.url = f"http://127.0.0.1:{port}"

    def is_ready(self):
        return "Connected to" in self.log

    def finished_runs(self):
        with urllib.request.urlopen(f"{self.url}/api/tasks") as response:
            return sum(task["state"] in ("SUCCESS", "FAILURE") for task in json.load(response).values())


class _CeleryManager(Process):
    def __init__(self, broker_url, database_url, command):
        database_url = database_url.replace("postgresql://", "postgresql+psycopg://")
        program, *arguments = (part.format(database_url=database_url) for part in command)
        super().__init__(
            [_programs("celery-manager") / program, *arguments],
            env=clean_environment(PEER_BROKER_URL=broker_url, PEER_DATABASE_URL=database_url),
            cwd=Path(__file__).parent,
        )


class CeleryManagerListener(_CeleryManager):
    def __init__(self, broker_url, database_url):
        command = ["celery-manager", "events", "--celery-app", "peer_app:app", "--db-url", "{database_url}"]
        super().__init__(broker_url, database_url, command)


class CeleryManagerApi(_CeleryManager):
    def __init__(self, broker_url, database_url):
        port = free_port()
        command = ["uvicorn", "--factory", "peer_app:dashboard", "--no-access-log", "--port", str(port)]
        super().__init__(broker_url, database_url, command)
        self.url = f"http://127.0.0.1:{port}"

    def is_ready(self):
        return "Uvicorn running" in self.log

    def signed_in(self):
        requests = Requests(self.url, headers={})
        credentials = json.dumps({"username": "bench", "password": "bench-password"})
        response, _ = requests.send("/api/auth/login", "POST", credentials)
        requests.headers = {"Cookie": response.getheader("Set-Cookie").partition(";")[0]}
        return requests
