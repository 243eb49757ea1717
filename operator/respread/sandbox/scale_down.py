"""How the simulated autoscaler finds unneeded nodes, drains them and removes them."""

import time
from collections.abc import Iterable

from respread.sandbox.api import Api, Object, tolerating
from respread.sandbox.nodes import Nodes
from respread.sandbox.objects import is_ready, is_terminating, node_of
from respread.sandbox.serving import Scene, covers

CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
LEAVING = "ToBeDeletedByClusterAutoscaler"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"

_SAFE_VOLUMES = f"{SAFE_TO_EVICT}-local-volumes"
_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_KNOWN_OWNERS = {"ReplicaSet", "StatefulSet", "ReplicationController", "Job"}
_UTILIZATION_THRESHOLD = 0.5


class ScaleDown:
    """A node is unneeded if it is under half used and its pods may go and fit elsewhere."""

    def __init__(self, api: Api, nodes: Nodes) -> None:
        self.removed: list[str] = []
        self.given_up: list[str] = []
        self.evicted: list[str] = []
        self._api = api
        self._nodes = nodes
        self._unneeded_since: dict[str, float] = {}
        self._draining_since: dict[str, float] = {}

    def review(
        self, scene: Scene, pools: Iterable[tuple[list[str], int]], *, notice: float, idle: float
    ) -> None:
        """Set and lift the soft taint, and start drains. A pool is its nodes and its minimum."""
        now = time.monotonic()
        budgets = self._api.list("poddisruptionbudgets")
        occupied = {name for name in scene.nodes if _workload_pods(scene, name)}
        going = set(self._draining_since)
        for members, minimum in pools:
            staying = [name for name in members if name in scene.nodes and name not in going]
            spare = len(staying) - minimum
            for name in sorted(staying, key=lambda name: name in occupied):
                if spare <= 0 or not _can_go(scene, name, budgets, going):
                    self._unneeded_since.pop(name, None)
                    self._mark(scene.nodes[name], unneeded=False)
                    continue
                spare -= 1
                going.add(name)
                waited = now - self._unneeded_since.setdefault(name, now)
                # Empty nodes go together, and others one at a time.
                is_its_turn = name not in occupied or not occupied & self._draining_since.keys()
                if waited >= idle and is_its_turn:
                    self._nodes.taint(name, f"{LEAVING}={int(time.time())}")
                    self._draining_since[name] = now
                    del self._unneeded_since[name]
                elif waited >= notice:
                    self._mark(scene.nodes[name], unneeded=True)

    def continue_drains(self, scene: Scene, *, at_least: float, at_most: float) -> None:
        """Evict from the draining nodes, remove those that are empty, and give up on the stuck."""
        for name, since in list(self._draining_since.items()):
            taken = time.monotonic() - since
            pods = [pod for pod in _workload_pods(scene, name) if node_of(pod) == name]
            running = [pod for pod in pods if not is_terminating(pod)]
            if name not in scene.nodes:
                del self._draining_since[name]
            elif not pods:
                if taken >= at_least:
                    self._nodes.remove(name)
                    self.removed.append(name)
                    del self._draining_since[name], scene.nodes[name]
            elif taken >= at_most or not all(map(_may_evict, running)):
                self._nodes.untaint(name, LEAVING)
                self.given_up.append(name)
                del self._draining_since[name]
            else:
                for pod in running:
                    self._evict(pod)

    def _mark(self, node: Object, *, unneeded: bool) -> None:
        name = node["metadata"]["name"]
        marked = any(each["key"] == CANDIDATE for each in node["spec"].get("taints", []))
        if unneeded and not marked:
            self._nodes.taint(name, f"{CANDIDATE}={int(time.time())}:PreferNoSchedule")
        elif marked and not unneeded:
            self._nodes.untaint(name, CANDIDATE)

    def _evict(self, pod: Object) -> None:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        with tolerating(404, 429):  # 429: a budget refuses, and the next scan asks again.
            self._api.request("POST", self._api.path("pods", name, namespace, "eviction"), eviction)
            self.evicted.append(name)


def _can_go(scene: Scene, name: str, budgets: list[Object], going: set[str]) -> bool:
    """If so, the scene then has the node's pods where they would land."""
    pods = [pod for pod in _workload_pods(scene, name) if not is_terminating(pod)]
    spent = [each for each in budgets if not each.get("status", {}).get("disruptionsAllowed")]
    return (
        is_ready(scene.nodes[name])
        and scene.nodes[name]["metadata"].get("annotations", {}).get(_DISABLED) != "true"
        and scene.utilization(name) < _UTILIZATION_THRESHOLD
        and all(map(_may_evict, pods))
        and not any(_is_unbudgeted_system_pod(pod, budgets) for pod in pods)
        and not any(covers(budget, pod) for budget in spent for pod in pods)
        and scene.relocate(pods, name, avoid=going)
    )


def _workload_pods(scene: Scene, name: str) -> list[Object]:
    return [pod for pod in scene.pods_on(name) if _controller_kind(pod) != "DaemonSet"]


def _may_evict(pod: Object) -> bool:
    if (marked := _annotation(pod, SAFE_TO_EVICT)) in ("true", "false"):
        return marked == "true"
    return _controller_kind(pod) in _KNOWN_OWNERS and not _has_local_storage(pod)


def _has_local_storage(pod: Object) -> bool:
    safe = _annotation(pod, _SAFE_VOLUMES).split(",")
    return any(
        "hostPath" in each or ("emptyDir" in each and each["emptyDir"].get("medium") != "Memory")
        for each in pod["spec"].get("volumes", [])
        if each["name"] not in safe
    )


def _is_unbudgeted_system_pod(pod: Object, budgets: list[Object]) -> bool:
    return (
        pod["metadata"]["namespace"] == "kube-system"
        and _annotation(pod, SAFE_TO_EVICT) != "true"
        and not any(covers(budget, pod) for budget in budgets)
    )


def _annotation(pod: Object, key: str) -> str:
    return str(pod["metadata"].get("annotations", {}).get(key, ""))


def _controller_kind(pod: Object) -> str | None:
    owners = pod["metadata"].get("ownerReferences", [])
    return next((owner["kind"] for owner in owners if owner.get("controller")), None)
