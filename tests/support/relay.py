"""One loopback port in front of another, as a load balancer is. It runs in threads, so any test can use it."""

import contextlib
import socket
import threading


class _Link:
    """One client's connection, and the one to the server that goes with it."""

    def __init__(self, client, server):
        self.client, self.server, self.silent = client, server, False

    def hang_up(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)  # which, unlike close, wakes the thread that reads it
            end.close()


class Relay:
    """Use in a `with`. Set `target` (a port, for new connections) and `rewrite` (of what clients send) at any time."""

    def __init__(self, target, rewrite=bytes):
        self.target, self.rewrite = target, rewrite
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self._links = []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    @property
    def connections(self):
        """How many there have been."""
        return len(self._links)

    def go_silent(self):
        """The connections of this moment stay open, and carry nothing more. New ones work."""
        for link in list(self._links):
            link.silent = True

    def hang_up(self):
        """Close the connections of this moment."""
        for link in list(self._links):
            link.hang_up()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._connect(self._listener.accept()[0])

    def _connect(self, client):
        try:
            server = socket.create_connection(("127.0.0.1", self.target))
        except OSError:
            client.close()
            return
        self._links.append(link := _Link(client, server))
        for source, sink in ((client, server), (server, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry, args=(link, source, sink), daemon=True).start()

    def _carry(self, link, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                if not link.silent:
                    sink.sendall(self.rewrite(data) if source is link.client else data)
        if not link.silent:
            link.hang_up()
