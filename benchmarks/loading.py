"""Loads a large cluster into a sandbox, by writing what controllers and kubelets would have."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from benchmarks.large_cluster import App, LargeCluster, pod_status
from respread.sandbox import Sandbox
from respread.sandbox.api import Api, Object
from respread.sandbox.objects import ZONE, condition, is_terminating
from respread.sandbox.waiting import wait_for

T = TypeVar("T")
R = TypeVar("R")


class Running:
    """An app in the cluster. `pods` has the name of the pod in each of the app's slots."""

    def __init__(self, api: Api, app: App) -> None:
        self.app = app
        self._api = api
        self._serial = 0
        deployment = self._create_workload(app.deployment())
        self.uid: str = self._create_workload(app.replica_set(deployment))
        self.pods = [self.start_pod(node, age=3600) for node in app.nodes]
        api.create(app.policy())

    def next_name(self) -> str:
        self._serial += 1
        return self.app.pod_name(self._serial)

    def start_pod(self, node: str, age: float = 0) -> str:
        name = self.next_name()
        self.create(name, node)
        self.report(name, node, ready=True, age=age)
        return name

    def create(self, name: str, node: str | None = None) -> None:
        self._api.create(self.app.pod(name, node, self.uid))

    def bind(self, name: str, node: str) -> None:
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
        self._api.request(
            "POST", self._api.path("pods", name, self.app.namespace, "binding"), binding
        )

    def report(self, name: str, node: str, *, ready: bool, age: float = 0) -> None:
        # A patch would cost the API server a third more.
        metadata = self.app.pod(name, None, self.uid)["metadata"]
        metadata["labels"][ZONE] = node[0]  # Binding adds it, and a kubelet leaves it there.
        body = {"metadata": metadata, "status": pod_status(ready=ready, age=age)}
        self._api.request("PUT", self._api.path("pods", name, self.app.namespace, "status"), body)

    def delete(self, name: str, grace: int) -> None:
        self._api.delete("pods", name, self.app.namespace, grace=grace)

    def _create_workload(self, manifest: Object) -> str:
        metadata = self._api.create(manifest)["metadata"]
        patch = {"status": self.app.workload_status()}
        self._api.patch(
            manifest["kind"], metadata["name"], patch, self.app.namespace, subresource="status"
        )
        return str(metadata["uid"])


@dataclass
class Loaded:
    """A sandbox that holds a large cluster, and the apps in it."""

    sandbox: Sandbox
    cluster: LargeCluster
    apps: list[Running]
    pod_bytes: int  # As the API server sends it.

    def mend(self) -> None:
        """Replaces the pods that the peer has evicted, as no controller is there to do it."""
        api = self.sandbox.api
        live = {pod["metadata"]["name"] for pod in api.list("pods") if not is_terminating(pod)}
        for running in self.apps:
            for slot, name in enumerate(running.pods):
                if name not in live:
                    running.delete(name, grace=0)
                    running.pods[slot] = running.start_pod(running.app.nodes[slot])

    def wait_balanced(self) -> None:
        def unbalanced() -> list[Object]:
            found = (condition(p, "Balanced") for p in self.sandbox.api.list("spreadpolicies"))
            return [each for each in found if each.get("status") != "True"]

        wait_for(lambda: not unbalanced(), "balance", 300, describe=lambda: unbalanced()[:3])


def load(sandbox: Sandbox, cluster: LargeCluster) -> Loaded:
    """Leaves only etcd and the API server running."""
    sandbox.nodes.add(cluster.node_objects())
    sandbox.kubelets.stop()
    sandbox.scheduler.kill()
    sandbox.controller_manager.kill()
    apps = list(cluster.apps())
    for namespace in {app.namespace for app in apps}:
        sandbox.add_namespace(namespace)
    running = in_parallel(lambda app: Running(sandbox.api, app), apps)
    sample = sandbox.api.get("pods", running[-1].pods[0], apps[-1].namespace)
    return Loaded(sandbox, cluster, running, len(msgspec.json.encode(sample)))


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int = 6) -> list[R]:
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C need not wait for the rest.
