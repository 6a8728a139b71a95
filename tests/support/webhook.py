"""A validating admission webhook on loopback, for a real API server."""

import asyncio
import base64
import contextlib
import ssl
import threading

from aiohttp import web

from tests.support.programs import certificate, eventually, free_port

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
_PROBE = "webhook-probe"


class Webhook(contextlib.ExitStack):
    """It sees binds, status, events and deletes of pods, in all namespaces but `default`.

    `verdict(namespace, what)` gives the seconds after which the write is allowed, or a text with which it is refused.
    `what` is "binding", "status", "event" or "delete".
    """

    def __init__(self, cluster, verdict):
        super().__init__()
        self.verdict, self.reviewed = verdict, []
        self._cluster, self._in_force = cluster, False

    def __enter__(self):
        tls, port = certificate(self._cluster.folder / "webhook-tls"), free_port()
        self._serve(tls, port)
        writes = ["pods/binding", "pods/status", "events"]
        rules = [
            {"apiGroups": ["*"], "apiVersions": ["v1"], "operations": operations, "resources": resources}
            for operations, resources in ((["CREATE", "UPDATE"], writes), (["DELETE"], ["pods"]))
        ]
        not_default = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["default"]}
        authority = base64.b64encode((tls / "ca.crt").read_bytes()).decode()
        hook = {
            "name": "test.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": authority},
            "namespaceSelector": {"matchExpressions": [not_default]},
            "rules": rules,
        }
        self._cluster.call("POST", _CONFIGURATIONS, {"metadata": {"name": "test"}, "webhooks": [hook]})
        self.callback(self._withdraw)
        eventually(self._is_in_force)
        return self

    def _withdraw(self):
        self._cluster.call("DELETE", f"{_CONFIGURATIONS}/test")
        eventually(lambda: not self._is_in_force())

    def _is_in_force(self):
        self._in_force = False
        probe = {"metadata": {"name": _PROBE}, "involvedObject": {"namespace": "kube-public"}}
        self._cluster.call("POST", "/api/v1/namespaces/kube-public/events?dryRun=All", probe)
        return self._in_force

    def _serve(self, tls, port):
        context, app = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), web.Application()
        context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
        app.router.add_post("/", self._review)
        loop = asyncio.new_event_loop()
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", port, ssl_context=context, backlog=1024).start())
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()

        def stop():
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

        self.callback(stop)

    async def _review(self, request):
        review = await request.json()
        asked = review.pop("request")
        response = {"uid": asked["uid"], "allowed": True}
        if asked.get("name") == _PROBE:
            self._in_force = True
        else:
            what = asked.get("subResource") or ("delete" if asked["operation"] == "DELETE" else "event")
            self.reviewed.append((asked["namespace"], what))
            verdict = self.verdict(asked["namespace"], what)
            if isinstance(verdict, str):
                response |= {"allowed": False, "status": {"message": verdict}}
            else:
                await asyncio.sleep(verdict)
        return web.json_response({**review, "response": response})
