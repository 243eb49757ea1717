"""Node availability, node selection and a cache of results that depend only on nodes."""

from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeVar

from msgspec import Struct

from respread.model import marks
from respread.model.objects import Node, Pod
from respread.model.selector import NodeTerm, Selector
from respread.model.shape import Shape, Taint, Toleration
from respread.model.snapshot import Snapshot

T = TypeVar("T")

NOT_READY = Taint("node.kubernetes.io/not-ready", "NoSchedule")
CORDONED = Taint("node.kubernetes.io/unschedulable", "NoSchedule")

SOFT = "PreferNoSchedule"
_BEING_REMOVED = "being removed"

# An autoscaler sets one of these once it has decided to drain a node and delete it. Each has the
# pod annotation that holds that drain.
_DRAIN_TAINTS = {
    "ToBeDeletedByClusterAutoscaler": marks.SAFE_TO_EVICT,
    "karpenter.sh/disrupted": marks.DO_NOT_DISRUPT,
    "karpenter.sh/disruption": None,  # Before v1, a mark only kept a node from being chosen.
}
# Taints that report a node's condition, and do not dedicate it to some pods.
_CONDITIONS = {
    NOT_READY.key: "NotReady",
    "node.kubernetes.io/unreachable": "NotReady",
    "node.kubernetes.io/network-unavailable": "NotReady",
    "node.kubernetes.io/out-of-service": "NotReady",
    "node.cloudprovider.kubernetes.io/shutdown": "NotReady",
    "node.cloudprovider.kubernetes.io/uninitialized": "NotReady",
    CORDONED.key: "cordoned",
    "node.kubernetes.io/memory-pressure": "under pressure",
    "node.kubernetes.io/disk-pressure": "under pressure",
    "node.kubernetes.io/pid-pressure": "under pressure",
    **dict.fromkeys(_DRAIN_TAINTS, _BEING_REMOVED),
}
CONDITION_KEYS = frozenset(_CONDITIONS)
# An entry can be as large as the cluster, and tenants choose the keys.
_MAX_CACHED = 256


def unavailable(node: Node) -> str | None:
    """Returns why the node takes no pods for now, whatever they tolerate, or None."""
    if not node.ready:
        return "NotReady"
    if node.unschedulable:
        return "cordoned"
    if node.terminating:
        return _BEING_REMOVED
    for taint in node.taints:
        if taint.key in _CONDITIONS and taint.effect != SOFT:
            return _CONDITIONS[taint.key]
    return None


def not_ready(node: Node) -> bool:
    """Whether it is NotReady, or still has the taints of a node that was."""
    return unavailable(node) == "NotReady"


def being_removed(node: Node) -> bool:
    """Whether an autoscaler is draining or deleting the node, Ready or not."""
    return node.terminating or any(t.key in _DRAIN_TAINTS and t.effect != SOFT for t in node.taints)


def drain_is_held(node: Node, pod_marks: Collection[str]) -> bool:
    """Whether these marks keep a pod on a node that is being removed."""
    keys = [t.key for t in node.taints if t.key in _DRAIN_TAINTS and t.effect != SOFT]
    if keys:
        return all(_DRAIN_TAINTS[key] in pod_marks for key in keys)
    # It is deleted, and nothing says who drains it.
    return any(mark not in (marks.PROTECT, marks.PREFER_NO_EVICTION) for mark in pod_marks)


class NodeCriteria(Struct, frozen=True, cache_hash=True):
    """A pod's node selector, required node affinity and tolerations. Usable as a cache key."""

    node_selector: Selector
    node_affinity: tuple[NodeTerm, ...] | None
    tolerations: tuple[Toleration, ...]

    @classmethod
    def of(cls, shape: Shape) -> "NodeCriteria":
        return cls(shape.node_selector, shape.node_affinity, shape.tolerations)

    def selects(self, node: Node) -> bool:
        if not self.node_selector.matches(node.labels):
            return False
        terms = self.node_affinity
        return terms is None or any(term.matches(node.name, node.labels) for term in terms)

    def tolerates(self, taint: Taint) -> bool:
        return taint.effect == SOFT or self._has_toleration(taint)

    def discouraged_on(self, node: Node) -> bool:
        """Whether a PreferNoSchedule taint makes the node a last choice for such pods."""
        return any(t.effect == SOFT and not self._has_toleration(t) for t in node.taints)

    def _has_toleration(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    def untolerated(self, node: Node) -> Taint | None:
        for taint in node.taints:
            if not self.tolerates(taint):
                return taint
        return None

    def eligible(self, node: Node) -> bool:
        """Whether such pods may run on the node while it is available."""
        return self.selects(node) and self.tolerates_if_healthy(node)

    def tolerates_if_healthy(self, node: Node) -> bool:
        """Whether it tolerates the node's taints, ignoring those that report a node condition."""
        return not (node.taints and self.barring_taints(node))

    def barring_taints(self, node: Node) -> tuple[Taint, ...]:
        """The node's taints that keep such pods from staying, less those for a condition."""
        return tuple(t for t in node.taints if not (t.key in _CONDITIONS or self._stays_under(t)))

    def _stays_under(self, taint: Taint) -> bool:
        if taint.effect != "NoExecute":
            return self.tolerates(taint)
        # The first toleration that matches says when the pod is deleted, and no budget is asked.
        return next((not each.timed for each in self.tolerations if each.tolerates(taint)), False)


def deleting_taint(pod: Pod, node: Node) -> Taint | None:
    """A NoExecute taint for which the pod would be deleted from the node, sooner or later."""
    if not node.taints:
        return None
    barring = NodeCriteria.of(pod.shape).barring_taints(node)
    return next((taint for taint in barring if taint.effect == "NoExecute"), None)


class Topology:
    """A long-lived cache of anything that depends on the nodes alone."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._version = snapshot.node_version
        self._cache: dict[Hashable, Any] = {}

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Returns `build()`, cached under `key` until a node changes. Do not modify the result."""
        if self._version != self._snapshot.node_version:
            self._version = self._snapshot.node_version
            self._cache.clear()
        found: T | None = self._cache.pop(key, None)
        if found is None:
            found = build()
            if len(self._cache) >= _MAX_CACHED:
                del self._cache[next(iter(self._cache))]
        self._cache[key] = found
        return found

    def nodes(self) -> list[Node]:
        """Returns all nodes, sorted by name."""
        nodes = self._snapshot.nodes
        return self.cached("nodes", lambda: [nodes[name] for name in sorted(nodes)])

    def domains(self, key: str) -> dict[str, list[Node]]:
        """The nodes that carry a label, by its value."""

        def build() -> dict[str, list[Node]]:
            found: dict[str, list[Node]] = {}
            for node in self.nodes():
                if key in node.labels:
                    found.setdefault(node.labels[key], []).append(node)
            return found

        return self.cached(("domains", key), build)
