"""Finds, lazily, the nodes that one class of pods could move to."""

import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from respread.model.objects import Node
from respread.planning.scheduler.affinity import Affinities, Domain, matching, merged
from respread.planning.scheduler.fit import Filter
from respread.planning.scheduler.topology import NodeCriteria, deleting_taint
from respread.planning.solver.domains import Cell, preference
from respread.planning.solver.search_state import PodClass, SearchState
from respread.planning.workloads.platforms import kubelet_accepts

_SMALL_CLUSTER = 24  # nodes: simply look at all of them
_MAX_PREFERRED = 32  # with pods that match a preferred pod affinity
_SCANS_PER_WORK = 16
_SOFT_TAINT_WEIGHT = 1 << 20  # outweighs all of a pod's preferences


# Ranks the target nodes for a pod, and lower is better: it has no placeholder; the penalty for a
# PreferNoSchedule taint, less the preferred affinities met; its pods; its age; scan order.
NodeScore = tuple[bool, int, int, int, int]


class CandidateNodes:
    """Starts with the nodes that have related pods, and scans each cell for more on demand."""

    def __init__(
        self, search: SearchState, pod_class: PodClass, ready_by: float, new_since: float = 0.0
    ) -> None:
        """Nodes created since `new_since` come first, and then those Ready by `ready_by`."""
        self._search, self._domains, self._pod = search, search.topology_domains, pod_class.sample
        self._ready_by, self._new_since = ready_by, new_since
        self._criteria = NodeCriteria.of(pod_class.sample.shape)
        self._filters = search.filters(pod_class.sample)
        self._open = search.group.open_domains
        self._ignores_resources = Filter.RESOURCES in search.waived
        self._fixed = self._fixed_affinities()
        self.one_per_node = bool(self._fixed and self._filters.affinities.conflicts(self._pod))
        # Each group starts its scans somewhere else, so that all do not pile onto the first nodes.
        self._offset = zlib.crc32(f"{search.group.namespace}/{search.group.name}".encode())
        self._affinity_weights: dict[Domain, int] = defaultdict(int)
        self._affinity_keys: set[str] = set()
        self._admitted: dict[str, bool] = {}
        self._scans: dict[Cell, Iterator[Node]] = {}
        self._next: dict[Cell, Node | None] = {}
        self.known: dict[Cell, dict[str, Node]] = {}
        self.refused: dict[Cell, int] = {}  # nodes that were scanned, and take no such pod

        counter = search.counter
        names = {*counter.layout, *search.movers, *search.placeholders, *self._find_preferred()}
        names.update(pod.node for pod in counter.strangers.values() if pod.node)
        if counter.colocation:
            names |= counter.colocation.nodes
        if any(
            not counter.shares[i].even for i in self._domains.per_node if i < len(counter.rules)
        ):
            names.update(self._domains.position)  # each has its own share, so none are alike
        self._unseen = {cell: len(nodes) for cell, nodes in self._domains.cells.items()}
        self.has_preferences = bool(self._pod.shape.preferred_nodes or self._affinity_keys)
        self.lacked_room = False  # a goal that took room for granted was wrong
        self._add_all(sorted(names))
        search.work += len(names) // 4
        if len(self._domains.position) <= _SMALL_CLUSTER:
            for cell, nodes in self._domains.cells.items():
                self.discover(cell, len(nodes))

    def unseen(self, cell: Cell) -> int:
        return self._unseen.get(cell, 0)

    def peek(self, cell: Cell) -> Node | None:
        """Returns the next node that `discover` would check, if any."""
        node = self._next.get(cell)
        if node is None and self._unseen.get(cell):
            node = self._next[cell] = self._scan(cell)
        return node

    def discover(self, cell: Cell, wanted: int) -> list[str]:
        """Adds this many more nodes with room to `known`, or all that there are, and names them."""
        found: list[str] = []
        while len(found) < wanted and (node := self.peek(cell)):
            self._next[cell] = None
            if self.room(node):
                self.known[cell][node.name] = node
                self._unseen[cell] -= 1
                found.append(node.name)
            else:
                self._skip(cell, 1)
        return found

    def candidates(self, cells: Iterable[Cell]) -> list[Node]:
        """Returns the nodes worth trying in these cells, with an empty one if there is one."""
        layout = self._search.counter.layout
        found: list[Node] = []
        for cell in cells:
            known = self.known.setdefault(cell, {})
            while self.unseen(cell) and not any(
                not layout.get(node.name) and self.room(node) for node in reversed(known.values())
            ):
                self.discover(cell, 1)
            found += known.values()
        return found

    def violates_spread(self, node: Node) -> bool:
        """Whether a hard spread constraint refuses the node, wherever the pod came from."""
        for own in self._filters.spreads:
            skew = own.skew_on(node)
            if skew is None or skew - 1 > own.spread.max_skew:
                return True
        return False

    def room(self, node: Node, enough: int = 1) -> int:
        """Counts up to `enough` more such pods that the node could take, wherever the rest are."""
        if node.name not in self._domains.position or node.name in self._search.excluded:
            return 0
        if self._open.requirements and not self._open.matches(node.labels):
            return 0
        slots = enough if self._ignores_resources else self._filters.slots(node, enough)
        if not slots:
            self._search.crowded = True
            return 0
        if node.name not in self._admitted:
            self._admitted[node.name] = self._admits(node)
        return slots if self._admitted[node.name] else 0

    def preference(self, node: Node) -> int:
        """Returns the total weight of the pod's preferred affinities that the node meets."""
        preferences = self._pod.shape.preferred_nodes
        score = preference(node, preferences) if preferences else 0
        for key in self._affinity_keys:
            if key in node.labels:
                score += self._affinity_weights[key, node.labels[key]]
        return score

    def score(self, node: Node, earlier: int = 0) -> NodeScore:
        """Scores the node for a pod that arrives after `earlier` other moved pods."""
        name, search, domains = node.name, self._search, self._domains
        penalty = -self.preference(node) if self.has_preferences else 0
        if node.taints and self._criteria.discouraged_on(node):
            penalty += _SOFT_TAINT_WEIGHT
        return (
            name not in search.placeholders or earlier >= len(search.placeholders[name]),
            penalty,
            search.counter.layout.get(name, 0) + earlier,
            self._age(node),
            (domains.position[name] - self._offset) % len(domains.cells[domains.cell_of[name]]),
        )

    def _age(self, node: Node) -> int:
        """Ranks by class and not by time, or every group would choose the same node."""
        return 2 * (node.created < self._new_since) + (node.ready_since > self._ready_by)

    def _add_all(self, names: Iterable[str]) -> None:
        known, cell_of, open_nodes = self.known, self._domains.cell_of, self._domains.position
        nodes, extra = self._search.view.snapshot.nodes, self._search.view.extra
        for name in names:
            if (cell := cell_of.get(name)) is None:
                continue
            if cell not in known:
                known[cell] = {}
            known[cell][name] = nodes.get(name) or extra[name]
            if name in open_nodes:
                self._unseen[cell] -= 1

    def _skip(self, cell: Cell, nodes: int) -> None:
        before = self.refused.get(cell, 0)
        self._unseen[cell] -= nodes
        self.refused[cell] = before + nodes
        self._search.work += (before + nodes) // _SCANS_PER_WORK - before // _SCANS_PER_WORK

    def _scan(self, cell: Cell) -> Node | None:
        """Finds the next unseen node that has the resources. A full zone makes this a hot loop."""
        if cell not in self._scans:
            self._scans[cell] = _soft_taints_last(self._in_order(cell), self._criteria)
            self.known.setdefault(cell, {})
        known, slots = self.known[cell], self._search.view.slots_up_to
        requests, full, found = self._pod.shape.requests, 0, None
        for node in self._scans[cell]:
            if node.name in known:
                continue
            if self._ignores_resources or slots(node, requests, 1):
                found = node
                break
            full += 1
        if full:
            self._search.crowded = True
            self._skip(cell, full)
        return found

    def _in_order(self, cell: Cell) -> Iterator[Node]:
        domains, ready_by = self._domains, self._ready_by
        preferred = self._pod.shape.preferred_nodes
        start = self._offset % len(domains.cells[cell])
        first, last = domains.ready_between[cell]
        for tier in domains.tiers(cell, preferred):
            cut = start
            if preferred:
                cut = bisect_left(tier, start, key=lambda node: domains.position[node.name])
            rotated = range(cut - len(tier), cut)  # Most scans end early, so nothing is copied.
            if self._new_since:
                yield from sorted(map(tier.__getitem__, rotated), key=self._age)
            elif first <= ready_by < last:
                yield from (tier[at] for at in rotated if tier[at].ready_since <= ready_by)
                yield from (tier[at] for at in rotated if tier[at].ready_since > ready_by)
            else:
                yield from map(tier.__getitem__, rotated)

    def _admits(self, node: Node) -> bool:
        if not kubelet_accepts(node, self._pod.shape) or deleting_taint(self._pod, node):
            return False
        waived = self._search.waived
        for refusal in self._filters.static_refusals(node):
            if refusal.filter not in waived:
                return False
        own = self._fixed
        if own and (own.conflicting_pod(node) or (not own.self_affine and own.unmet_term(node))):
            self._search.crowded = True
            return False
        return True

    def _fixed_affinities(self) -> Affinities | None:
        """The pod's affinities towards those pods that this plan cannot move."""
        if self._filters.affinities.idle:
            return None
        search = self._search
        fixed = Affinities(search.view, self._pod)
        for name, pods in search.movers.items():
            for pod in pods:
                fixed.follow(pod, search.node(name), -1)
        return fixed

    def _find_preferred(self) -> list[str]:
        view, pod = self._search.view, self._pod
        if not pod.shape.preferred_pods:
            return []
        hosts: dict[str, Node] = {}
        own = {other.uid for other in self._search.group.pods}
        for weight, term in pod.shape.preferred_pods:
            key = term.topology_key
            for other in matching(view, merged(term, pod), pod.namespace, unsure=False):
                node = view.node(other.node or "")
                if node and key in node.labels and other.uid not in own:
                    self._affinity_weights[key, node.labels[key]] += weight
                    self._affinity_keys.add(key)
                    hosts[node.name] = node
        ranked = sorted(hosts, key=lambda name: (-self.preference(hosts[name]), name))
        return ranked[:_MAX_PREFERRED]


def _soft_taints_last(nodes: Iterable[Node], criteria: NodeCriteria) -> Iterator[Node]:
    last = []
    for node in nodes:
        if node.taints and criteria.discouraged_on(node):
            last.append(node)
        else:
            yield node
    yield from last
