"""Restates spread constraints and affinities as limits on the replacements in each domain."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from respread.model import marks
from respread.model.objects import Pod
from respread.model.snapshot import Snapshot
from respread.planning.risk.outage import UNREACHABLE, Batch, Fate
from respread.planning.risk.room import UNLIMITED, NodeSet
from respread.planning.scheduler.affinity import matching, merged
from respread.planning.scheduler.fit import Filter, Filters
from respread.planning.scheduler.spread import SchedulerSkew
from respread.planning.scheduler.topology import NodeCriteria
from respread.planning.scheduler.view import View


@dataclass(frozen=True)
class Limit:
    """A domain of `key` is closed once it counts `ceiling` pods."""

    key: str
    ceiling: int
    skew: SchedulerSkew | None = None  # None: it is anti-affinity
    taken: int = 0  # how many domains other replacements may close

    def cap(self, domain: str | None) -> int:
        if domain is None:
            return UNLIMITED
        return max(0, self.ceiling - (self.skew.counts.get(domain, 0) if self.skew else 0))


@dataclass
class Constraints:
    nodes: NodeSet  # those that pass the filters which do not depend on other pods
    limits: list[Limit] = field(default_factory=list)
    closed: dict[str, Filter] = field(default_factory=dict)  # nodes that bound pods rule out
    opening: bool = False  # other replacements may open some of those
    counted: int = 0  # other replacements that its spread constraints count
    port_rivals: int | None = None  # others that want its host ports; None: it has none
    doubt: str | None = None  # why nothing can be promised

    def without(self, lifted: Filter) -> "Constraints":
        closed = {name: why for name, why in self.closed.items() if why is not lifted}
        return dataclasses.replace(self, closed=closed)


class ConstraintReader:
    """Reads the constraints of the batches of one outage, with their effects on each other."""

    def __init__(self, view: View, batches: Sequence[Batch]) -> None:
        self._view = view
        self._node_sets: dict[Hashable, NodeSet] = {}
        self._nodes_of: dict[Batch, NodeSet] = {}
        self._by_names: dict[frozenset[str], NodeSet] = {}
        self._batches = {batch.pod.uid: batch for batch in batches if batch.competes}
        # One pod for each batch, bound to no real node, so that selectors can find the batches.
        samples = [replace(b.pod, name=uid, node="?") for uid, b in self._batches.items()]
        self._coming = View(Snapshot([*samples, *view.snapshot.namespaces.values()]))
        self._clashes: dict[Batch, set[tuple[str, Batch]]] = {}
        self._ports: dict[int, list[Batch]] = {}
        for batch in self._batches.values():
            self._index(batch)

    def read(self, batch: Batch, pod: Pod | None = None) -> Constraints:
        """`pod` stands in for the batch's own, to try a change to it."""
        pod = pod or batch.pod
        filters = Filters(self._view, pod)
        found = Constraints(self._nodes(pod, filters), doubt=self._doubt(batch, filters))
        if pod.shape.os:
            self._read_os(found, pod.shape.os)
        self._read_neighbours(found, batch, filters)
        self._read_spreads(found, batch, filters)
        return found

    def outranked(self, batch: Batch, rules: Constraints) -> list[Pod]:
        """Pods of a lower priority that keep it off a node by other means than taking room."""
        pod, view = batch.pod, self._view
        filters = Filters(view, pod)
        selectors = [skew.selector for skew in filters.spreads if skew.selector]
        found = [other for each in selectors for other in view.select(pod.namespace, each)]
        if rules.closed:
            affinities = filters.affinities
            ports = {port.port for port in pod.shape.host_ports}
            found += [
                other
                for name in rules.closed
                for other in view.pods_on(name)
                if affinities.conflicts(other)
                or any(p.port in ports for p in other.shape.host_ports)
            ]
        names, priority = rules.nodes.names, pod.shape.priority
        return [other for other in found if other.node in names and other.shape.priority < priority]

    def follows_lower(self, batch: Batch) -> bool:
        """Whether its pod affinity matches a pod of a lower priority than its own."""
        pod = batch.pod
        return any(
            other.shape.priority < pod.shape.priority
            for term in pod.shape.affinity
            for other in matching(self._view, merged(term, pod), pod.namespace, unsure=True)
        )

    def _index(self, batch: Batch) -> None:
        pod = batch.pod
        for term in pod.shape.anti_affinity:
            for sample in matching(self._coming, merged(term, pod), pod.namespace, unsure=True):
                other = self._batches[sample.uid]
                self._clashes.setdefault(batch, set()).add((term.topology_key, other))
                self._clashes.setdefault(other, set()).add((term.topology_key, batch))
        for port in pod.shape.host_ports:
            self._ports.setdefault(port.port, []).append(batch)

    def _nodes(self, pod: Pod, filters: Filters) -> NodeSet:
        keys = frozenset(spread.topology_key for spread in pod.shape.spreads if spread.hard)
        places = frozenset(volume.node_affinity for volume in filters.volumes)
        key = (NodeCriteria.of(pod.shape), keys, places)
        if key not in self._node_sets:
            found = NodeSet(
                [
                    node
                    for node in self._view.topology.nodes()
                    if node.ready
                    and node.labels.keys() >= keys
                    and all(r.filter is Filter.UNJUDGED for r in filters.static_refusals(node))
                ]
            )
            self._node_sets[key] = self._by_names.setdefault(found.names, found)
        return self._node_sets[key]

    def _read_os(self, found: Constraints, os: str) -> None:
        """The scheduler ignores `spec.os`, and the kubelet of another system rejects the pod."""
        parts = found.nodes.split(marks.OS)
        if parts.keys() - {os, None}:
            found.doubt = (
                found.doubt or f"no selector on {marks.OS} keeps it off other systems' nodes"
            )
            found.nodes = parts.get(os) or NodeSet([])

    def _doubt(self, batch: Batch, filters: Filters) -> str | None:
        if batch.fate is Fate.UP_TO_OWNER and batch.pod.owner:
            return f"it is up to the controller of {batch.pod.owner.kind} to replace a pod"
        if batch.pod.gates:
            return f"a new pod waits for the scheduling gate {batch.pod.gates[0]}"
        if NodeCriteria.of(batch.pod.shape).tolerates(UNREACHABLE):
            return f"a pod that tolerates {UNREACHABLE.key}:NoSchedule may be put on a lost node"
        refusals = filters.static_refusals(self._view.topology.nodes()[0])
        return next((r.message for r in refusals if r.filter is Filter.UNJUDGED), None)

    def _read_neighbours(self, found: Constraints, batch: Batch, filters: Filters) -> None:
        pod, affinities = batch.pod, filters.affinities
        if pod.shape.host_ports or pod.claims:
            wanted = (Filter.PORTS, Filter.VOLUME_IN_USE)
            for node in found.nodes.nodes:
                refusals = (r.filter for r in filters.refusals(node, spread=False))
                if refusal := next((each for each in refusals if each in wanted), None):
                    found.closed[node.name] = refusal
                elif not pod.shape.host_ports:
                    break  # a claim is in use for all nodes, or for none
        if not affinities.idle:
            for node in found.nodes.nodes:
                if affinities.conflicting_pod(node):
                    found.closed.setdefault(node.name, Filter.ANTI_AFFINITY)
                elif affinities.unmet_term(node):
                    found.closed.setdefault(node.name, Filter.POD_AFFINITY)
        for term in pod.shape.affinity:
            term = merged(term, pod)
            coming = matching(self._coming, term, pod.namespace, unsure=True)
            found.opening |= any(other.uid != pod.uid for other in coming)
            if not any(matching(self._view, term, pod.namespace, unsure=True)):
                found.doubt = found.doubt or "its pod affinity ties all pods to the first one"
        if pod.shape.host_ports:
            rivals = {b for port in pod.shape.host_ports for b in self._ports.get(port.port, ())}
            found.port_rivals = sum(b.count for b in rivals - {batch} if self._meets(b, found))

        taken = Counter[str]()
        for key, other in self._clashes.get(batch, ()):
            if other is not batch and (key != marks.HOSTNAME or self._meets(other, found)):
                taken[key] += other.count
        own = affinities.conflicts(pod)
        for key in sorted({*own, *taken}):
            found.limits.append(Limit(key, 1 if key in own else UNLIMITED, taken=taken[key]))

    def _meets(self, other: Batch, found: Constraints) -> bool:
        """Whether the other batch could use any of the same nodes."""
        if other not in self._nodes_of:
            self._nodes_of[other] = self._nodes(other.pod, Filters(self._view, other.pod))
        return not self._nodes_of[other].names.isdisjoint(found.nodes.names)

    def _read_spreads(self, found: Constraints, batch: Batch, filters: Filters) -> None:
        counted: set[Batch] = set()
        for skew in filters.spreads:
            spread, selector = skew.spread, skew.selector
            if selector is None or not selector.requirements:
                continue  # the scheduler counts nothing, so every domain stays open
            samples = self._coming.select(batch.pod.namespace, selector)
            others = {self._batches[sample.uid] for sample in samples} - {batch}
            if skew.counts_itself:
                counted |= others
                ceiling = skew.minimum + spread.max_skew
                found.limits.append(Limit(spread.topology_key, ceiling, skew))
            elif others:
                found.doubt = found.doubt or "its spread constraint counts only other workloads"
            else:
                for node in found.nodes.nodes:
                    if (skew.skew_on(node) or 0) > spread.max_skew:
                        found.closed.setdefault(node.name, Filter.SPREAD)
        found.counted = sum(other.count for other in counted)
