"""An HTTP and a SOCKS5 proxy on loopback. Whatever host is asked for, they connect to that port of 127.0.0.1."""

import base64
import contextlib
import selectors
import socket
import socketserver
import ssl
import threading


class _Proxy(socketserver.ThreadingTCPServer):
    """Use in a `with`. `asked` has the host of each tunnel. With `login`, as "user:password", others are refused."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, login="", tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.login, self.asked, self.port = login, [], self.server_address[1]
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
            self.socket, self.scheme = context.wrap_socket(self.socket, server_side=True), "https"

    def url(self, login=None):
        login = self.login if login is None else login
        return f"{self.scheme}://{login}{'@' * bool(login)}127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError, ValueError), client.makefile("rb", buffering=0) as incoming:
            if target := self.handshake(incoming, client.sendall):
                self.asked.append(target[0])
                with socket.create_connection(("127.0.0.1", target[1])) as server:
                    _carry(client, server)


def _carry(client, server):
    other_end = {client: server, server: client}
    with selectors.DefaultSelector() as selector:
        for end in other_end:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(end, selectors.EVENT_READ)
        while True:
            for ready, _ in selector.select():
                if not (data := ready.fileobj.recv(2**16)):
                    return
                other_end[ready.fileobj].sendall(data)


class HttpProxy(_Proxy):
    scheme = "http"

    def handshake(self, incoming, send):
        request, *headers = iter(lambda: incoming.readline().strip().decode(), "")
        if self.login and f"Proxy-Authorization: Basic {base64.b64encode(self.login.encode()).decode()}" not in headers:
            return send(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
        host, _, port = request.split()[1].rpartition(":")
        send(b"HTTP/1.1 200 OK\r\n\r\n")
        return host, int(port)


class SocksProxy(_Proxy):
    scheme = "socks5"

    def handshake(self, incoming, send):
        def counted():
            return incoming.read(ord(incoming.read(1)))

        incoming.read(1)  # the version
        counted()  # the ways to log in
        send(b"\x05\x02" if self.login else b"\x05\x00")
        if self.login:
            incoming.read(1)
            if b":".join([counted(), counted()]).decode() != self.login:
                return send(b"\x01\x01")
            send(b"\x01\x00")
        is_name = incoming.read(4)[3] == 3
        host = counted().decode() if is_name else socket.inet_ntoa(incoming.read(4))
        port = int.from_bytes(incoming.read(2))
        send(b"\x05\x00\x00\x01" + bytes(6))
        return host, port
