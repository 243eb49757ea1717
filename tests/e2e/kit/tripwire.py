"""Lets exactly so many of the operator's writes land, so that a test can kill it at any step."""

import base64
import json
import ssl
import tempfile
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from respread.kube.certificate import issue
from respread.sandbox.api import ApiError
from respread.sandbox.ports import LOOPBACK
from respread.sandbox.waiting import wait_for

NAME = "tripwire"
ACCOUNT = "system:serviceaccount:respread-system:respread"
RESOURCES = ["pods", "pods/status", "pods/eviction", "pods/binding", "nodes", "configmaps"]


class Tripwire:
    """An admission webhook on the real API server.

    `allow(namespace, n)` admits n more writes for that namespace and answers 503 to the rest.
    Writes to nodes are put down to the namespace that was named last.
    `intercept(request)` runs while each write waits; it may return a status to refuse it with.
    """

    def __init__(self, cluster):
        self._api = cluster.api
        self._lock = threading.Lock()
        self._left = {}
        self._last = None
        self.tripped = set()
        self.intercept = lambda request: None
        certificate = issue(LOOPBACK, datetime.now(UTC))
        server = self._serve(certificate)
        cluster.cleanup.callback(server.server_close)
        cluster.cleanup.callback(server.shutdown)
        self._api.apply(_configuration(server.server_port, certificate.bundle))
        cluster.cleanup.callback(self._api.delete, "validatingwebhookconfigurations", NAME)
        wait_for(self._answers, "the tripwire to be in force")

    def allow(self, namespace, writes):
        self._left[namespace] = writes
        self._last = namespace

    def lift(self):
        self._left.clear()

    def _answers(self):
        try:
            self._api.apply(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}}, "default"
            )
        except ApiError as error:
            return "tripped" in str(error)
        self._api.delete("configmaps", NAME, "default")
        return False

    def _refusal(self, request):
        if not self._admits(request):
            return 503
        return None if request["dryRun"] else self.intercept(request)

    def _admits(self, request):
        if request["userInfo"]["username"] != ACCOUNT:
            return False
        labels = (request["object"] or request["oldObject"])["metadata"].get("labels", {})
        namespace = labels.get("respread.io/namespace") or request.get("namespace") or self._last
        with self._lock:
            if request["dryRun"] or namespace not in self._left:
                return True
            self._left[namespace] -= 1
            if self._left[namespace] < 0:
                self.tripped.add(namespace)
            return self._left[namespace] >= 0

    def _serve(self, certificate):
        refusal = self._refusal

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = review.pop("request")
                code = refusal(request)
                response = {"uid": request["uid"], "allowed": not code}
                if code:
                    response["status"] = {"code": code, "message": "tripped"}
                body = json.dumps(review | {"response": response}).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile() as file:
            file.write(certificate.cert + certificate.key)
            file.flush()
            tls.load_cert_chain(file.name)
        server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return server


def _configuration(port, bundle):
    trial = f"request.operation == 'CREATE' && has(request.name) && request.name == '{NAME}'"
    ours = f"request.userInfo.username == '{ACCOUNT}' || {trial}"
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": RESOURCES}
    hook = {
        "name": "tripwire.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "matchConditions": [{"name": "ours", "expression": ours}],
        "rules": [rule | {"operations": ["CREATE", "UPDATE", "DELETE"]}],
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{port}",
            "caBundle": base64.b64encode(bundle).decode(),
        },
        "failurePolicy": "Ignore",
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": NAME},
        "webhooks": [hook],
    }
