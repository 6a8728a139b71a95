"""A stand-in for a large cluster's API server, since filling a real one takes far longer than what is measured."""

import contextlib
import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from benchmarks import large_cluster
from berth.model.kinds import SOURCES
from tests.support.objects import pod_json

_BUILT_IN = {source.plural for source in SOURCES if source.built_in}
_EXPIRED = json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410}})


class LargeApiServer(ThreadingHTTPServer):
    """Serves pages of nodes and running pods, a Lease, and a pending pod that only a list shows. Use in a `with`."""

    request_queue_size = 128

    def __init__(self, nodes, pods):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.nodes, self.pods = [large_cluster.node(number) for number in range(nodes)], pods
        self.lease = {"metadata": {"name": "berth", "annotations": {}}}
        self.pending, self.bound = [], threading.Event()
        self.pod_events = queue.SimpleQueue()  # of the latest watch
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add_pod_unseen(self, name):
        self.bound.clear()
        self.pending = [pod_json(name, schedulerName="berth", metadata={"uid": name, "resourceVersion": "1"})]

    def expire_watch(self):
        self.pod_events.put(_EXPIRED)

    def bind(self):
        """The pod ends at once."""
        while self.pending:
            self.pod_events.put(json.dumps({"type": "DELETED", "object": self.pending.pop()}))
        self.bound.set()

    def page(self, plural, start, limit):
        total = {"pods": self.pods, "nodes": len(self.nodes)}.get(plural, 0)
        end = min(start + limit, total)
        items = self.nodes[start:end]
        if plural == "pods":
            items = [large_cluster.pod(n, on=f"node-{n % len(self.nodes)}") for n in range(start, end)]
            items += map(json.dumps, self.pending if end == total else ())
        metadata = {"resourceVersion": "1", "continue": str(end) if end < total else ""}
        return f'{{"metadata":{json.dumps(metadata)},"items":[{",".join(items)}]}}'


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        plural, query = url.path.rpartition("/")[2], dict(parse_qsl(url.query))
        if "watch" in query:
            self._watch(plural, int(query["timeoutSeconds"]))
        elif "/leases/" in url.path:
            self._reply(200, json.dumps(self.server.lease))
        elif plural in _BUILT_IN:
            listed = "" if "fieldSelector" in query else plural
            self._reply(200, self.server.page(listed, int(query.get("continue", 0)), int(query.get("limit", 500))))
        else:
            self._reply(*((200, '{"groups":[]}') if url.path == "/apis" else (404, "{}")))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/leases/" in self.path:
            self.server.lease["metadata"]["annotations"] |= json.loads(body)["metadata"]["annotations"]
        elif "/binding" in self.path:
            self.server.bind()
        self._reply(201, "{}")

    def do_PATCH(self):
        self.do_POST()

    def _watch(self, plural, seconds):
        events, ends = queue.SimpleQueue(), time.monotonic() + seconds
        if plural == "pods":
            self.server.pod_events = events
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(queue.Empty):
            while True:
                self.wfile.write(f"{events.get(timeout=max(0, ends - time.monotonic()))}\n".encode())

    def _reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body := text.encode())))
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with contextlib.suppress(ConnectionError):  # services are killed on purpose
            super().handle()

    def log_message(self, *_):
        pass
