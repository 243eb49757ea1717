"""Stops the operator's writes at a chosen one, so that a test can act at any step of a move."""

import base64
import contextlib
import json
import math
import ssl
import tempfile
import threading
from collections import defaultdict
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from respread.kube.resources.certificate import issue
from respread.sandbox.api import ApiError
from respread.sandbox.ports import LOOPBACK
from respread.sandbox.waiting import wait_for

NAME = "tripwire"
ACCOUNT = "system:serviceaccount:respread-system:respread"
RESOURCES = ["pods", "pods/status", "pods/eviction", "pods/binding", "nodes", "configmaps"]


def nomination(request):
    """Whether the write nominates a pod."""
    status = (request["object"] or {}).get("status", {})
    return request.get("subResource") == "status" and bool(status.get("nominatedNodeName"))


def record_at(step):
    """A predicate for the write that records a move at this step."""

    def matches(request):
        record = json.loads((request["object"] or {}).get("data", {}).get("record", "{}"))
        return any(move["step"] == step for move in record.get("moves", []))

    return matches


class Tripwire:
    """An admission webhook on the real API server. It answers 503 to the writes after a cut.

    Dry runs and retries are not counted, because their number depends on the machine's load.
    Writes to nodes are put down to the namespace that was named last.
    `intercept(request)` runs while each write waits; it may return a status to refuse it with.
    """

    def __init__(self, cluster):
        self._api = cluster.api
        self._lock = threading.Lock()
        self._is_last = {}
        self._cut = set()
        self._writes = defaultdict(set)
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

    def cut_after(self, namespace, is_last):
        """Admit the namespace's writes up to and with the first that `is_last(request)` picks."""
        with self._lock:
            self._is_last[namespace] = is_last
            self._cut.discard(namespace)
            self.tripped.discard(namespace)
            self._writes[namespace].clear()
            self._last = namespace

    def allow(self, namespace, writes=math.inf):
        """Cut after so many writes, at least one. Take the number from `count`; never fix it."""
        self.cut_after(namespace, lambda _: self.count(namespace) >= writes)

    def count(self, namespace):
        """How many writes were admitted since `allow` or `cut_after`."""
        return len(self._writes[namespace])

    def lift(self):
        with self._lock:
            self._is_last.clear()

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
            if request["dryRun"] or namespace not in self._is_last:
                return True
            write = _identify(request)
            if write in self._writes[namespace] and namespace not in self.tripped:
                return True
            if namespace in self._cut:
                self.tripped.add(namespace)
                return False
            self._writes[namespace].add(write)
            if self._is_last[namespace](request):
                self._cut.add(namespace)
            return True

    def _serve(self, certificate):
        refusal = self._refusal

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                length = int(self.headers["Content-Length"])
                if len(sent := self.rfile.read(length)) < length:  # The call was cancelled.
                    return
                review = json.loads(sent)
                request = review.pop("request")
                code = refusal(request)
                response = {"uid": request["uid"], "allowed": not code}
                if code:
                    response["status"] = {"code": code, "message": "tripped"}
                body = json.dumps(review | {"response": response}).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                with contextlib.suppress(OSError):  # The request's sender may have been killed.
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


def _identify(request):
    """A value that is equal for a write and its retries, by the operator or the API server."""
    target = request["resource"]["resource"], request.get("subResource"), request.get("name")
    updates = request["operation"] == "UPDATE"
    change = _difference(request["oldObject"], request["object"]) if updates else None
    return request["operation"], *target, json.dumps(change, sort_keys=True)


def _difference(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    keys = (old.keys() | new.keys()) - {"managedFields", "resourceVersion", "generation"}
    changed = (key for key in keys if old.get(key) != new.get(key))
    return {key: _difference(old.get(key), new.get(key)) for key in changed}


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
