"""A simulated node autoscaler, as strict as cluster-autoscaler and Karpenter together."""

import copy
import itertools
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from respread.sandbox.api import ApiError, Object
from respread.sandbox.control_plane import Sandbox
from respread.sandbox.nodes import node
from respread.sandbox.objects import condition, is_finished, is_terminating, node_of
from respread.sandbox.serving import Scene, names_a_node

LEAVING = "ToBeDeletedByClusterAutoscaler"

_LOWEST_PRIORITY = -10
_SCAN_SECONDS = 0.25


class NodeGroup:
    """Like nodes in one zone. `template` takes the keywords of `node`."""

    def __init__(
        self, zone: str, *, max_nodes: int = 10, in_stock: bool = True, **template: Any
    ) -> None:
        self.zone = zone
        self.max_nodes = max_nodes
        self.in_stock = in_stock  # May be changed while the autoscaler runs.
        self._template = copy.deepcopy(template)

    def node(self, name: str) -> Object:
        return node(name, self.zone, **self._template)


@dataclass(frozen=True)
class _Order:
    group: NodeGroup
    name: str
    due: float


class Autoscaler:
    """Adds a node `delay` seconds after a pod needs it, and removes its own once they are empty.

    A node that has been empty for `idle` seconds is tainted, and goes `delay` seconds later unless
    a pod has come. Groups are tried in order. `added` and `removed` list node names, and
    `out_of_stock` holds the zones that were asked for a node in vain.
    """

    def __init__(
        self, sandbox: Sandbox, groups: Iterable[NodeGroup], *, delay: float = 1, idle: float = 60
    ) -> None:
        self.groups = list(groups)
        self.delay = delay
        self.idle = idle
        self.added: list[str] = []
        self.removed: list[str] = []
        self.out_of_stock: set[str] = set()
        self.scans = 0
        self._api = sandbox.api
        self._nodes = sandbox.nodes
        self._orders: list[_Order] = []
        self._owned: dict[str, NodeGroup] = {}
        self._empty_since: dict[str, float] = {}
        self._leaving_since: dict[str, float] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="autoscaler", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(_SCAN_SECONDS):
            try:
                self._scan()
            except ApiError:
                continue  # The API server is away, or a node has just gone.
            self.scans += 1

    def _scan(self) -> None:
        self._deliver()
        pods = [
            pod
            for pod in self._api.list("pods")
            if not is_finished(pod) and pod["spec"].get("priority", 0) >= _LOWEST_PRIORITY
        ]
        nodes = self._api.list("nodes")
        present = {each["metadata"]["name"] for each in nodes}
        self._owned = {name: group for name, group in self._owned.items() if name in present}
        scene = Scene(nodes + [order.group.node(order.name) for order in self._orders])
        waiting = []
        for pod in pods:
            if name := node_of(pod) or pod["status"].get("nominatedNodeName"):
                scene.put(pod, name)
            elif _asks_for_a_node(pod):
                waiting.append(pod)
        for pod in waiting:
            if name := scene.node_for(pod) or self._order_for(pod, scene):
                scene.put(pod, name)
        self._shrink(scene)

    def _order_for(self, pod: Object, scene: Scene) -> str | None:
        for group in self.groups:
            members = [*self._owned.values(), *(order.group for order in self._orders)]
            taken = {*scene.nodes, *self.added}
            names = (f"{group.zone}-auto{number}" for number in itertools.count(1))
            name = next(each for each in names if each not in taken)
            if members.count(group) >= group.max_nodes or not scene.serves(pod, group.node(name)):
                continue
            if not group.in_stock:
                self.out_of_stock.add(group.zone)
                continue
            self._orders.append(_Order(group, name, time.monotonic() + self.delay))
            scene.nodes[name] = group.node(name)
            return name
        return None

    def _deliver(self) -> None:
        while self._orders and self._orders[0].due <= time.monotonic():
            order = self._orders.pop(0)
            self._owned[order.name] = order.group
            self._nodes.add([order.group.node(order.name)])
            self.added.append(order.name)

    def _shrink(self, scene: Scene) -> None:
        now = time.monotonic()
        for name in self._owned:
            if not all(_is_daemon(pod) for pod in scene.pods_on(name)):
                self._empty_since.pop(name, None)
                if name in self._leaving_since:
                    self._nodes.untaint(name, LEAVING)
                    del self._leaving_since[name]
            elif name in self._leaving_since:
                if now - self._leaving_since[name] >= self.delay:
                    self._nodes.remove(name)
                    self.removed.append(name)
            elif now - self._empty_since.setdefault(name, now) >= self.idle:
                self._nodes.taint(name, f"{LEAVING}={int(time.time())}")
                self._leaving_since[name] = now


def _asks_for_a_node(pod: Object) -> bool:
    return (
        condition(pod, "PodScheduled").get("reason") == "Unschedulable"
        and not pod["spec"].get("schedulingGates")
        and not is_terminating(pod)
        and not names_a_node(pod)
    )


def _is_daemon(pod: Object) -> bool:
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))
