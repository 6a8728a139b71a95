"""A web server on loopback, to play an extender or a source of metrics."""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serving(answer, tls=None):
    """`answer(path, body)` gives the reply, as JSON or as text, or an HTTP status. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_form = "urlencoded" in self.headers.get("Content-Type", "")
            reply = answer(self.path.strip("/"), json.loads(body) if body and not is_form else None)
            text = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
            with contextlib.suppress(OSError):
                self.send_response(reply if isinstance(reply, int) else 200)
                self.send_header(
                    "Content-Type", "text/plain; version=0.0.4" if isinstance(reply, str) else "application/json"
                )
                self.send_header("Content-Length", str(len(text)))
                self.send_header("Retry-After", "1")
                self.end_headers()
                self.wfile.write(text)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()
