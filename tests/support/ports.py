import fcntl
import os
import random
import socket
import threading

# Below the range that the kernel gives to outgoing connections.
_PORTS = range(10_000, 25_000)
_claims = os.open(f"/tmp/queuescope-test-ports-{os.getuid()}", os.O_RDWR | os.O_CREAT, 0o600)
_given = set()
_lock = threading.Lock()


def free_port():
    """A loopback port that stays this process's own, by a lock on one byte of a file, until it exits."""
    with _lock:
        while True:
            port = random.SystemRandom().choice(_PORTS)
            if port in _given:
                continue
            try:
                fcntl.lockf(_claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            _given.add(port)
            return port
