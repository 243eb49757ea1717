"""A stand-in for metrics-server, which lets the real HPA controller run."""

import json
import re
import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import parse_qs, urlsplit

from respread.sandbox.api import ApiError, Object
from respread.sandbox.control_plane import Sandbox
from respread.sandbox.objects import condition, timestamp
from respread.sandbox.ports import LOOPBACK
from respread.sandbox.waiting import wait_for

# A pod's usage, such as {"cpu": "250m"}, or None while it has no metrics.
Usage = Callable[[Object], Mapping[str, str] | None]

_GROUP, _VERSION = "metrics.k8s.io", "v1beta1"
_EXTERNAL = f"external.{_GROUP}"
_SERVICE = {"name": "metrics-server", "namespace": "kube-system"}
_DISCOVERY = {
    "apiVersion": "v1",
    "kind": "APIResourceList",
    # The HPA controller needs no entry, and without one "pods" has a single meaning.
    "resources": [],
}


class MetricsServer:
    """A context manager that serves metrics.k8s.io on loopback.

    `usage` is called for each Running pod at each reading, and may be replaced at any time. Its
    answer is the usage of the pod's first container. `readings` counts the lists served.
    `external` has the values of External metrics by name, such as {"queue": "85"}.
    """

    def __init__(
        self, sandbox: Sandbox, usage: Usage, external: Mapping[str, str] | None = None
    ) -> None:
        self.usage = usage
        self._external = external or {}
        self.readings = 0
        self._sandbox = sandbox
        self._api = sandbox.api

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            port = self._listen(undo)
            for group in (_GROUP, _EXTERNAL) if self._external else (_GROUP,):
                self._register(group, port, undo)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def wait_readings(self, count: int = 2) -> None:
        """Return once the HPA controller has asked this many more times."""
        done = self.readings + count
        wait_for(lambda: self.readings >= done, "the HPA controller to read metrics")

    def _listen(self, undo: ExitStack) -> int:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                status, found = answer(self.path)
                body = json.dumps(found).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        folder, port = self._sandbox.folder, self._sandbox.free_port()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "server.crt", folder / "server.key")
        server = undo.enter_context(ThreadingHTTPServer((LOOPBACK, port), Handler))
        server.socket = tls.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        undo.callback(server.shutdown)
        return port

    def _register(self, group: str, port: int, undo: ExitStack) -> None:
        spec = {"type": "ExternalName", "externalName": "localhost"}
        self._api.apply({"apiVersion": "v1", "kind": "Service", "metadata": _SERVICE, "spec": spec})
        undo.callback(self._api.delete, "services", _SERVICE["name"], _SERVICE["namespace"])
        self._api.apply(
            {
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": {"name": f"{_VERSION}.{group}"},
                "spec": {
                    "group": group,
                    "version": _VERSION,
                    "service": _SERVICE | {"port": port},
                    "insecureSkipTLSVerify": True,
                    "groupPriorityMinimum": 100,
                    "versionPriority": 100,
                },
            }
        )
        undo.callback(self._unregister, group)

        def availability() -> Object:
            return condition(self._api.get("apiservices", f"{_VERSION}.{group}"), "Available")

        wait_for(
            lambda: availability().get("status") == "True",
            f"{group} to be available",
            describe=availability,
        )

    def _unregister(self, group: str) -> None:
        # A group that is listed but not served stops the deletion of every namespace.
        self._api.delete("apiservices", f"{_VERSION}.{group}")
        wait_for(
            lambda: all(g["name"] != group for g in self._api.request("GET", "/apis")["groups"]),
            f"{group} to leave discovery",
        )

    def _answer(self, target: str) -> tuple[int, Object]:
        url = urlsplit(target)
        found = re.fullmatch(f"/apis/([^/]+)/{_VERSION}(?:/namespaces/([^/]+)/([^/]+))?", url.path)
        if not found:
            return 404, {}
        group, namespace, name = found.groups()
        version = f"{group}/{_VERSION}"
        if not name:
            return 200, _DISCOVERY | {"groupVersion": version}
        if group == _EXTERNAL and name in self._external:
            self.readings += 1
            value = {"metricName": name, "timestamp": timestamp(), "value": self._external[name]}
            return 200, {"apiVersion": version, "kind": "ExternalMetricValueList", "items": [value]}
        if (group, name) != (_GROUP, "pods"):
            return 404, {}
        selector = parse_qs(url.query).get("labelSelector", [""])[0]
        try:
            pods = self._api.list("pods", namespace, labels=selector, fields="status.phase=Running")
        except ApiError:
            return 503, {}
        items = [_reading(pod, used) for pod in pods if (used := self.usage(pod)) is not None]
        self.readings += 1
        return 200, {"apiVersion": version, "kind": "PodMetricsList", "items": items}


def _reading(pod: Object, used: Mapping[str, str]) -> Object:
    first, *others = (container["name"] for container in pod["spec"]["containers"])
    return {
        "metadata": {key: pod["metadata"][key] for key in ("name", "namespace")},
        "timestamp": timestamp(),
        "window": "1s",
        "containers": [
            {"name": first, "usage": dict(used)},
            *({"name": name, "usage": dict.fromkeys(used, "0")} for name in others),
        ],
    }


def hpa(
    name: str = "web",
    *,
    min_replicas: int = 1,
    max_replicas: int = 10,
    spec: Object | None = None,
    **utilization: int,
) -> Object:
    """An HPA for the Deployment of this name. `cpu=` and `memory=` are targets, in percent."""
    metrics = [
        {
            "type": "Resource",
            "resource": {
                "name": resource,
                "target": {"type": "Utilization", "averageUtilization": percent},
            },
        }
        for resource, percent in utilization.items()
    ]
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": min_replicas,
            "maxReplicas": max_replicas,
            "metrics": metrics,
            **(spec or {}),
        },
    }
