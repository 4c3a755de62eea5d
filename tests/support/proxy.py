import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.ports import free_port


class TcpProxy:
    """Stands in front of the server at a URL; `url` is the same URL through the proxy. No method blocks."""

    def __init__(self, target_url):
        target = urlsplit(target_url)
        self._target = (target.hostname, target.port)
        self.port = free_port()
        credentials, at, _ = target.netloc.rpartition("@")
        self.url = target_url.replace(target.netloc, f"{credentials}{at}127.0.0.1:{self.port}", 1)
        self.connections_accepted = 0
        self._listener = None
        self._sockets = set()
        self._passing = threading.Event()
        self.pass_through()

    def pass_through(self):
        """Also delivers what was held back while silent."""
        self._passing.set()
        self._listen()

    def go_silent(self):
        """Accepts connections and keeps the open ones, but carries nothing."""
        self._passing.clear()
        self._listen()

    def refuse(self):
        """Looks like a server that is down."""
        if self._listener:
            listener, self._listener = self._listener, None
            # Closing alone would not wake the thread in accept().
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        self.drop_connections()
        self._passing.set()

    def drop_connections(self):
        self._close(*self._sockets)

    close = refuse

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _listen(self):
        if not self._listener:
            self._listener = socket.create_server(("127.0.0.1", self.port))
            threading.Thread(target=self._accept, args=(self._listener,), daemon=True).start()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                self.connections_accepted += 1
                self._sockets.add(client)
                threading.Thread(target=self._connect, args=(client,), daemon=True).start()

    def _connect(self, client):
        self._passing.wait()
        try:
            server = socket.create_connection(self._target)
        except OSError:
            self._close(client)
            return
        self._sockets.add(server)
        threading.Thread(target=self._carry, args=(server, client), daemon=True).start()
        self._carry(client, server)

    def _carry(self, source, destination):
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._passing.wait()
                destination.sendall(data)
        self._passing.wait()
        self._close(source, destination)

    def _close(self, *sockets):
        for each in sockets:
            self._sockets.discard(each)
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
