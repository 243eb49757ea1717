"""Checks whether kube-scheduler's filters pass a pod on a node, without preemption. If unsure, no.

The pod is taken to be new: if the view holds it, that copy counts as another pod. So to ask
about a surge leave the old pod in the view, and to ask about an eviction remove it first.

It is stricter than the scheduler about two real clashes that the scheduler can overlook: a
sidecar's host port, and the anti-affinity of a pod that is only nominated.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from respread.model import marks
from respread.model.objects import Node, Pod, Volume
from respread.model.selector import Selector
from respread.model.shape import HostPort
from respread.planning.scheduler.affinity import Affinities
from respread.planning.scheduler.claims import lasting_claims
from respread.planning.scheduler.spread import CLOSED, SchedulerSkew
from respread.planning.scheduler.topology import CORDONED, NOT_READY, NodeCriteria
from respread.planning.scheduler.unknown import unknown_input
from respread.planning.scheduler.view import View

UNLIMITED = 1 << 30
_ANY_ADDRESS = ("", "0.0.0.0")


class Filter(StrEnum):
    UNJUDGED = "Unjudged"  # the model cannot tell
    UNSCHEDULABLE = "NodeUnschedulable"
    NODE_AFFINITY = "NodeAffinity"
    TAINT = "TaintToleration"
    VOLUME = "VolumeBinding"
    VOLUME_IN_USE = "VolumeRestrictions"
    RESOURCES = "NodeResourcesFit"
    PORTS = "NodePorts"
    POD_AFFINITY = "PodAffinity"
    ANTI_AFFINITY = "PodAntiAffinity"
    SPREAD = "PodTopologySpread"


class Refusal(Struct, frozen=True):
    filter: Filter
    message: str
    key: str = ""  # if set, every node in the same domain of this key is refused too


def fits(view: View, pod: Pod, node: Node | str, *, spread: bool = True) -> bool:
    """Whether the pod passes on the node. `spread=False` skips its own spread constraints."""
    found = view.node(node) if isinstance(node, str) else node
    return found is not None and filters(view, pod).passes(found, spread=spread)


def refusals(view: View, pod: Pod, node: Node | str, *, spread: bool = True) -> list[Refusal]:
    found = view.node(node) if isinstance(node, str) else node
    if found is None:
        return [Refusal(Filter.UNJUDGED, f"node {node} does not exist")]
    return list(filters(view, pod).refusals(found, spread=spread))


def filters(view: View, pod: Pod) -> "Filters":
    """Returns the pod's cached filters, which stay current as the view's bound pods change."""
    itself = pod.uid if pod.nominated else ""
    key = (pod.namespace, pod.shape, tuple(pod.labels.items()), pod.claims, itself)
    found = view.followers.get(key)
    if not isinstance(found, Filters):
        found = view.followers[key] = Filters(view, pod)
    return found


class Filters:
    """Runs the filters for one pod. As in PreFilter, what all nodes share is computed first."""

    def __init__(self, view: View, pod: Pod) -> None:
        self._view, self._pod = view, pod
        self._criteria = NodeCriteria.of(pod.shape)
        self._selective = bool(pod.shape.node_selector.requirements) or (
            pod.shape.node_affinity is not None
        )
        self.affinities = Affinities(view, pod)
        self._spreads: list[SchedulerSkew] | None = None
        self._volumes: list[tuple[str, Volume]] = []
        self._single_pod_claims: set[str] = set()
        self._unknown = [Refusal(Filter.UNJUDGED, cause) for cause in _unknown(view, pod)]
        self._read_claims()
        self._claim_users: dict[tuple[str, str], int] = {}  # by claim and the pod that uses it
        if self._single_pod_claims:
            for other in view.select(pod.namespace, Selector()):
                if other.node:
                    self._count_claim_user(other, 1)

    @property
    def spreads(self) -> list[SchedulerSkew]:
        """The pod's DoNotSchedule topology spread constraints."""
        if self._spreads is None:
            pod = self._pod
            self._spreads = [SchedulerSkew(self._view, pod, s) for s in pod.shape.spreads if s.hard]
        return self._spreads

    @property
    def volumes(self) -> list[Volume]:
        """The pod's volumes that keep it to some nodes."""
        return [volume for _, volume in self._volumes]

    @property
    def depends_on_replicas(self) -> bool:
        """Whether the position of the pod's fellow replicas can change the result."""
        return bool(self.spreads or self._single_pod_claims or not self.affinities.idle)

    def follow(self, pod: Pod, node: Node, sign: int) -> None:
        self.affinities.follow(pod, node, sign)
        for spread in self._spreads or ():
            spread.follow(pod, node, sign)
        if self._single_pod_claims:
            self._count_claim_user(pod, sign)

    def passes(self, node: Node, *, spread: bool = True) -> bool:
        return not (self.node_refusals(node) or self.replica_refusals(node, spread=spread))

    def refusals(self, node: Node, *, spread: bool = True) -> Iterator[Refusal]:
        yield from self.node_refusals(node)
        yield from self.replica_refusals(node, spread=spread)

    def node_refusals(self, node: Node) -> list[Refusal]:
        """Returns the refusals that `follow` has no bearing on."""
        found, nominees = self.static_refusals(node), self._nominees(node)
        if not self._free_slots(node, nominees, 1):
            found.append(Refusal(Filter.RESOURCES, self._shortage(node, nominees)))
        if self._pod.shape.host_ports and (taken := self._port_taken(node, nominees)):
            found.append(Refusal(Filter.PORTS, taken))
        return found

    def replica_refusals(self, node: Node, *, spread: bool = True) -> list[Refusal]:
        """Returns the refusals that depend on where related pods are."""
        found, nominees = [], self._nominees(node)
        if self._claim_users:
            claim, user = min(self._claim_users)
            text = f"claim {claim} is ReadWriteOncePod, and pod {user} uses it"
            found.append(Refusal(Filter.VOLUME_IN_USE, text))
        if nominees or not self.affinities.idle:
            found += self._affinity_refusals(node, nominees)
        for own in self.spreads if spread else ():
            key, limit = own.spread.topology_key, own.spread.max_skew
            skew = own.skew_on(node, nominees)
            if skew is None:
                found.append(Refusal(Filter.SPREAD, f"node {node.name} has no label {key}"))
            elif skew > limit:
                text = f"the pod's own constraint on {key} allows a skew of {limit}"
                text = f"{text}, and node {node.name} would make it {skew}"
                wide = not nominees or (own.skew_on(node) or 0) > limit
                found.append(Refusal(Filter.SPREAD, text, key if wide else ""))
        return found

    def static_refusals(self, node: Node) -> list[Refusal]:
        """Returns the refusals that do not depend on other pods."""
        found, criteria, name = self._unknown.copy(), self._criteria, node.name
        if node.unschedulable and not criteria.tolerates(CORDONED):
            found.append(Refusal(Filter.UNSCHEDULABLE, f"node {name} is cordoned"))
        if self._selective and not criteria.selects(node):
            text = f"node {name} is outside the pod's node selector or affinity"
            found.append(Refusal(Filter.NODE_AFFINITY, text))
        if node.taints and (taint := criteria.untolerated(node)):
            text = f"node {name} has the taint {taint.key}:{taint.effect}"
            found.append(Refusal(Filter.TAINT, text))
        elif not node.ready and not criteria.tolerates(NOT_READY):
            found.append(Refusal(Filter.TAINT, f"node {name} is NotReady"))
        elif name in self._view.closed and not criteria.tolerates(CLOSED):
            found.append(Refusal(Filter.TAINT, f"node {name} is closed for a move"))
        for claim, volume in self._volumes:
            if not _volume_allows(volume, node):
                text = f"volume {volume.name} of claim {claim} cannot be used on node {name}"
                found.append(Refusal(Filter.VOLUME, text))
        return found

    def slots(self, node: Node, enough: int = UNLIMITED) -> int:
        """How many such pods the node's resources and ports would take, up to `enough`."""
        nominees = self._nominees(node)
        room = self._free_slots(node, nominees, enough)
        if room and self._pod.shape.host_ports:
            return 0 if self._port_taken(node, nominees) else 1
        return room

    def _affinity_refusals(self, node: Node, nominees: Sequence[Pod]) -> Iterator[Refusal]:
        if term := self.affinities.unmet_term(node):
            text = f"node {node.name} shares no {term.topology_key} with a pod"
            text = f"{text} that matches {term.selector or 'nothing'}"
            yield Refusal(Filter.POD_AFFINITY, text, term.topology_key)
        if conflict := self.affinities.conflicting_pod(node, nominees):
            other, key = conflict
            text = f"anti-affinity on {key} with pod {other} rules out node {node.name}"
            wide = not nominees or conflict == self.affinities.conflicting_pod(node)
            yield Refusal(Filter.ANTI_AFFINITY, text, key if wide else "")

    def _nominees(self, node: Node) -> Sequence[Pod]:
        """Returns the pods nominated to the node that have at least this pod's priority."""
        found = self._view.nominees(node.name)
        if not found:
            return found
        pod = self._pod
        # A replacement in flight is both reserved and nominated, and needs room once.
        skip = {pod.uid, *(reservation.pod.uid for reservation in self._view.promised(node.name))}
        return [o for o in found if o.uid not in skip and o.shape.priority >= pod.shape.priority]

    def _free_slots(self, node: Node, nominees: Sequence[Pod], enough: int) -> int:
        requests = self._pod.shape.requests
        if nominees:
            return min(self._view.slots(node, requests, _requests_of(nominees)), enough)
        return self._view.slots_up_to(node, requests, enough)

    def _shortage(self, node: Node, nominees: Sequence[Pod]) -> str:
        besides = _requests_of(nominees)
        short = [
            "pod slots" if resource == "pods" else resource
            for resource, amount in (*self._pod.shape.requests, ("pods", 1))
            if amount > 0 and amount > self._view.free(node, resource) - besides[resource]
        ]
        return f"node {node.name} is short of {' and '.join(short)}"

    def _port_taken(self, node: Node, nominees: Sequence[Pod]) -> str | None:
        reserved = (reservation.pod for reservation in self._view.promised(node.name))
        clashes = (
            f"pod {other.namespace}/{other.name} has port {port.port} on node {node.name}"
            for other in (*self._view.pods_on(node.name), *nominees, *reserved)
            for port in other.shape.host_ports
            if any(_ports_conflict(port, own) for own in self._pod.shape.host_ports)
        )
        return min(clashes, default=None)

    def _read_claims(self) -> None:
        snapshot = self._view.snapshot
        for name in self._pod.claims:
            claim = snapshot.claims.find(self._pod.namespace, name)
            volume = snapshot.volumes.get(claim.volume or "") if claim else None
            if claim is None or claim.terminating:
                text = f"claim {name} is missing or deleted"
                self._unknown.append(Refusal(Filter.UNJUDGED, text))
            elif volume is None:
                self._unknown.append(Refusal(Filter.UNJUDGED, f"claim {name} has no known volume"))
            else:
                if volume.node_affinity is not None:
                    self._volumes.append((name, volume))
                if "ReadWriteOncePod" in claim.access_modes and name in lasting_claims(self._pod):
                    self._single_pod_claims.add(name)

    def _count_claim_user(self, pod: Pod, sign: int) -> None:
        if pod.namespace == self._pod.namespace:
            for claim in self._single_pod_claims.intersection(pod.claims):
                count = self._claim_users.pop((claim, pod.name), 0) + sign
                if count > 0:
                    self._claim_users[claim, pod.name] = count


def _volume_allows(volume: Volume, node: Node) -> bool:
    terms = volume.node_affinity or ()
    hosts = [
        host
        for term in terms
        for requirement in term.labels.requirements
        if (requirement.key, requirement.operator) == (marks.HOSTNAME, "In")
        for host in requirement.values
    ]
    # Once any term names hosts, the scheduler of 1.30 tries no other, whatever the rest allow.
    if hosts and node.labels.get(marks.HOSTNAME) not in hosts:
        return False
    return any(term.matches(node.name, node.labels) for term in terms)


def _unknown(view: View, pod: Pod) -> Iterator[str]:
    if pod.shape.scheduler not in view.schedulers:
        yield f"the pod is placed by another scheduler, {pod.shape.scheduler}"
    if unknown := unknown_input(pod):
        yield f"the pod {unknown}"
    if pod.shape.resource_claims:
        yield "the pod has resource claims"
    if pod.shape.inline_disks:
        yield "the pod names an attached disk"


def _requests_of(pods: Sequence[Pod]) -> Counter[str]:
    total = Counter(pods=len(pods))
    for pod in pods:
        total.update(dict(pod.shape.requests))
    return total


def _ports_conflict(one: HostPort, other: HostPort) -> bool:
    return (one.port, one.protocol) == (other.port, other.protocol) and (
        one.ip == other.ip or one.ip in _ANY_ADDRESS or other.ip in _ANY_ADDRESS
    )
