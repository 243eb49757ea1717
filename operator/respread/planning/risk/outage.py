"""The cluster some minutes into an outage, and the pods that then need a node."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

from msgspec.structs import replace

from respread.model import marks
from respread.model.objects import Node, Pod
from respread.model.shape import Taint
from respread.model.snapshot import Snapshot
from respread.planning.prevention.inject import with_hard_constraints
from respread.planning.scheduler.claims import lasting_claims, with_lasting_claims
from respread.planning.workloads.owners import top_owner
from respread.planning.workloads.replacement import successor
from respread.planning.workloads.shared_claims import single_node

UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoSchedule")
_TAINTS = (UNREACHABLE, replace(UNREACHABLE, effect="NoExecute"))
# The node controller's defaults.
_UNHEALTHY_SHARE = 0.55
_LARGE_ZONE = 50

WorkloadKey = tuple[str, str]  # a namespace, and "Kind/name"


class Fate(Enum):
    """What follows when a pod's node stops answering."""

    REPLACED = auto()
    UP_TO_OWNER = auto()  # its controller is not one of Kubernetes' own
    NO_OWNER = auto()
    NAME_HELD = auto()  # a StatefulSet waits until the old pod is surely gone
    NOT_EVICTED = auto()
    NODE_NAMED = auto()  # its template has a nodeName
    GATED = auto()


@dataclass(eq=False)
class Batch:
    """Identical pods of one workload that need a node: replacements, and those already Pending."""

    workload: WorkloadKey | None  # None: not reported, but it competes for room
    pod: Pod
    fate: Fate
    count: int = 0
    pending: int = 0  # of `count`, those that exist already
    new_claims: int = 0  # how many generic ephemeral volumes each replacement gets

    @property
    def competes(self) -> bool:
        return self.fate in (Fate.REPLACED, Fate.UP_TO_OWNER)


def workload_of(snapshot: Snapshot, pod: Pod) -> WorkloadKey | None:
    """None for a pod that belongs to its node, a placeholder, or a surge's old pod."""
    if _of_its_node(pod) or pod.placeholder or pod.released:
        return None
    return pod.namespace, str(top_owner(snapshot, pod) or f"Pod/{pod.name}")


def working_copy(snapshot: Snapshot) -> Snapshot:
    """A copy for `outage` to change. Pods that are stopping have gone, and nominations lapsed."""
    copy = Snapshot()
    for flat in (snapshot.nodes, snapshot.volumes, snapshot.namespaces):
        for item in flat.values():
            copy.put(item)
    for shelves in (snapshot.workloads, snapshot.claims, snapshot.quotas, snapshot.records):
        for namespaced in shelves.every():
            copy.put(namespaced)
    for pod in snapshot.pods.every():
        node = snapshot.nodes.get(pod.node or "")
        if pod.live or (node and not node.ready and not pod.finished):
            copy.put(replace(pod, nominated=None) if pod.nominated else pod)
    return copy


@contextmanager
def outage(snapshot: Snapshot, nodes: Iterable[Node]) -> Iterator[list[Pod]]:
    """Makes the nodes unreachable and evicts their pods, for a while. Yields those pods.

    With no kubelet to stop them, evicted pods stay terminating: they no longer count for spread,
    but still attract and repel other pods, and hold their claims.
    """
    nodes = list(nodes)
    pods = [pod for node in nodes for pod in snapshot.pods_on.on(node.name).values() if pod.live]
    for node in nodes:
        snapshot.put(replace(node, ready=False, taints=(*node.taints, *_TAINTS)))
    for pod in pods:
        if not pod.shape.stays_when_unreachable:
            snapshot.put(replace(pod, terminating=True))
    try:
        yield pods
    finally:
        for node in nodes:
            snapshot.put(node)
        for pod in pods:
            snapshot.put(pod)


def batches(snapshot: Snapshot, pods: Iterable[Pod]) -> list[Batch]:
    """Groups pods that are lost or Pending by what the scheduler would be asked to place."""
    found: dict[object, Batch] = {}
    newborn: dict[object, Pod] = {}
    for pod in pods:
        if pod.node and (_of_its_node(pod) or pod.released):
            continue
        like = (pod.namespace, pod.owner or pod.name, pod.shape, *pod.labels.items(), pod.claims)
        new, fate = pod, _fate(snapshot, pod)
        if pod.node:
            if like not in newborn:
                newborn[like] = _replacement(snapshot, pod, fate)
            new = newborn[like]
        key = (*like[:2], new.shape, frozenset(new.labels.items()), new.claims, fate)
        if key not in found:
            found[key] = Batch(workload_of(snapshot, pod), new, fate)
        found[key].count += 1
        found[key].pending += not pod.node
        if pod.node and pod.shape.ephemeral_volumes:
            found[key].new_claims = len(pod.claims) - len(lasting_claims(pod))
    return list(found.values())


def zones_without_eviction(snapshot: Snapshot, lost: Iterable[Node]) -> list[str]:
    """Small zones that lose most of their nodes but not all: the node controller waits there."""
    down = Counter(node.labels.get(marks.ZONE, "") for node in lost)
    if max(down.values(), default=0) <= 2:
        return []
    size = Counter(node.labels.get(marks.ZONE, "") for node in snapshot.nodes.values())
    return sorted(
        zone
        for zone, count in down.items()
        if 2 < count < size[zone] <= _LARGE_ZONE and count >= _UNHEALTHY_SHARE * size[zone]
    )


def holds_a_disk(snapshot: Snapshot, namespace: str, claim_name: str) -> bool:
    """Whether a lost node keeps the claim's disk attached, since its pod stays terminating."""
    users = snapshot.mounting.on((namespace, claim_name)).values()
    if not single_node(snapshot.claims.find(namespace, claim_name), users):
        return False
    nodes = (snapshot.nodes.get(user.node or "") for user in users)
    return any(node and not node.ready for node in nodes)


def takes_the_control_plane(snapshot: Snapshot, lost: Iterable[Node]) -> bool:
    """Whether half its nodes or more are lost, which leaves an etcd on them with no quorum."""

    def count(nodes: Iterable[Node]) -> int:
        return sum(marks.CONTROL_PLANE in node.labels for node in nodes)

    down = count(lost)
    return down > 0 and 2 * down >= count(snapshot.nodes.values())


def _replacement(snapshot: Snapshot, pod: Pod, fate: Fate) -> Pod:
    new = successor(snapshot, pod)
    if pod.shape.ephemeral_volumes:
        new = with_lasting_claims(new)
    return new if fate is Fate.NAME_HELD else with_hard_constraints(snapshot, new)


def _fate(snapshot: Snapshot, pod: Pod) -> Fate:
    if not pod.node:
        return Fate.GATED if pod.gates else Fate.REPLACED
    if pod.owner is None:
        return Fate.NO_OWNER
    if pod.shape.stays_when_unreachable:
        return Fate.NOT_EVICTED
    if pod.owner.kind == "StatefulSet":
        return Fate.NAME_HELD
    owner = snapshot.workload(pod.namespace, pod.owner)
    if owner and owner.template and owner.template.node_name == pod.node:
        return Fate.NODE_NAMED
    known = pod.owner.kind in ("ReplicaSet", "ReplicationController", "Job")
    return Fate.REPLACED if known else Fate.UP_TO_OWNER


def _of_its_node(pod: Pod) -> bool:
    return pod.mirror or (pod.owner is not None and pod.owner.kind in ("DaemonSet", "Node"))
