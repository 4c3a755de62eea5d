"""Runs an image that buildah holds, without an engine. `buildah run` has no read-only root."""

import json
import shutil
import signal
import subprocess

import psutil

from tests.support.process import Process

_ENTER = """
set -e
root=$1 user=$2 writable=$3
shift 3
mount --bind "$root" "$root"
mount -o remount,bind,ro "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs -o mode=755 dev "$root/dev"
for device in null zero urandom; do
    touch "$root/dev/$device"
    mount --bind "/dev/$device" "$root/dev/$device"
done
mkdir -m 1777 "$root/dev/shm"
[ -z "$writable" ] || mount -t tmpfs scratch "$root$writable"
exec chroot --userspec="$user" "$root" env -i "$@"
"""


def _buildah(*arguments):
    return subprocess.run(
        ["buildah", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


class Container(Process):
    """Has the image's user, environment and command, its own PID 1, and this machine's network."""

    def __init__(self, target, *arguments, writable="", **environment):
        assert shutil.which("buildah"), "Run `make check-deploy`."
        super().__init__()
        image = f"localhost/queuescope-{target}"
        self.config = json.loads(_buildah("inspect", "--type=image", image))["Docker"]["config"]
        name = _buildah("from", "--pull-never", image)
        self.cleanup.callback(_buildah, "rm", name)
        self.port = environment.get("QUEUESCOPE_PORT")
        self._enter = [
            *("unshare", "--mount", "--pid", "--kill-child", "sh", "-c", _ENTER, "enter"),
            *(_buildah("mount", name), self.config["User"], writable),
            *self.config["Env"],
            *(f"{key}={value}" for key, value in environment.items()),
        ]
        self.command = [*self._enter, *self.config["Entrypoint"], *(arguments or self.config["Cmd"])]

    def execute(self, *command):
        return subprocess.run([*self._enter, *command], capture_output=True, text=True, timeout=60)

    def check_health(self):
        form, *command = self.config["Healthcheck"]["Test"]
        assert form == "CMD"
        return self.execute(*command)

    def is_healthy(self):
        assert self.running, self.log
        return self.check_health().returncode == 0

    @property
    def processes(self):
        return psutil.Process(self.pid).children(recursive=True)

    def stop(self):
        """As an engine does: SIGTERM to PID 1."""
        (init,) = psutil.Process(self.pid).children()
        init.send_signal(signal.SIGTERM)
        return self.wait(30)
