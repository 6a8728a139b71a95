"""What the tests need of Jaeger: OTLP on port 4317, and /api/traces/ID on port 16686."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

from collector import collecting


class Query(BaseHTTPRequestHandler):
    def do_GET(self):
        trace_id = self.path.removeprefix("/api/traces/")
        found = [{"operationName": span.name} for span in spans if span.trace_id == trace_id]
        self.send_response(200 if found else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"spans": found}] if found else None}).encode())


with collecting("0.0.0.0:4317") as (_, spans):
    HTTPServer(("", 16686), Query).serve_forever()
