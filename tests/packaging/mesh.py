"""A webhook on loopback that adds to new pods what a service mesh would."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.e2e.kit import pod, wait_for

_PROXY = {"name": "proxy", "image": "proxy:1", "args": ["serve"]}
_PATCH = [
    {"op": "add", "path": "/metadata/labels/mesh", "value": "on"},
    {"op": "add", "path": "/spec/containers/0/env", "value": [{"name": "MESH", "value": "on"}]},
    {"op": "add", "path": "/spec/containers/0", "value": _PROXY},
    {"op": "add", "path": "/spec/initContainers", "value": [_PROXY | {"name": "setup"}]},
    {"op": "add", "path": "/spec/volumes", "value": [{"name": "identity", "emptyDir": {}}]},
]


class _Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = base64.b64encode(json.dumps(_PATCH).encode()).decode()
        uid = review.pop("request")["uid"]
        review["response"] = {"uid": uid, "allowed": True, "patchType": "JSONPatch", "patch": patch}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def injecting(cluster):
    sandbox = cluster.sandbox
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sandbox.folder / "server.crt", sandbox.folder / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Injector) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            _register(cluster, server.server_port)
            yield
        finally:
            server.shutdown()


def _register(cluster, port):
    bundle = base64.b64encode(cluster.sandbox.ca.read_bytes()).decode()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    hook = {
        "name": "mesh.example.com",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": bundle},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
        "rules": [rule | {"operations": ["CREATE"]}],
        "sideEffects": "None",
    }
    cluster.apply(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": "mesh"},
            "webhooks": [hook],
        }
    )
    path = cluster.api.path("pods", namespace=cluster.namespace)
    probe = pod("probe", pod_spec={"automountServiceAccountToken": False})

    def injected():
        tried = cluster.api.request("POST", path, probe, query={"dryRun": "All"})
        return "mesh" in tried["metadata"]["labels"]

    wait_for(injected, "the mesh's webhook to be called")
