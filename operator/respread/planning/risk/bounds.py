"""The most and the fewest of a workload's replacements that kube-scheduler places in an outage.

When the scheduler has done all it can and a pod is still Pending, each domain is either full or
closed by a limit. So the pods placed are at least the sum, over the domains, of the lesser of the
domain's limit and the room that is sure there.

    maxSkew 1, zones at 2/2/2, and c is lost. Its pods are evicted, so it counts 0.
    nodeTaintsPolicy Ignore: c holds the minimum at 0, a and b close at 1, and none is placed.
    nodeTaintsPolicy Honor: if a has room for 1 and b for 5, the minimum can reach 3, both close
    at 4, and up to 1 + 2 are placed.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from respread.model import marks
from respread.model.shape import Requests
from respread.planning.risk.constraints import Constraints, Limit
from respread.planning.risk.outage import Batch
from respread.planning.risk.room import UNLIMITED, NodeCaps, NodeSet, Rivals, Room, needs
from respread.planning.scheduler.fit import Filter
from respread.planning.scheduler.spread import SchedulerSkew
from respread.planning.scheduler.view import View

RoomOn = Callable[[NodeSet, NodeCaps], int]


@dataclass(eq=False)
class Demand:
    """The most that some pods can ask of the nodes."""

    requests: Requests
    priority: int
    nodes: NodeSet | None  # None: any
    count: int
    limits: Sequence[Limit] = ()

    def on(self, nodes: NodeSet) -> int:
        key, domain = nodes.domain or ("", None)
        return min([self.count, *(limit.cap(domain) for limit in self.limits if limit.key == key)])


class Bounds:
    """Ask `at_most` about every batch and `add` the answers, before asking `at_least`."""

    def __init__(self, view: View) -> None:
        self.room = Room(view.snapshot)
        self._view = view
        self._demands: list[Demand] = []
        self._rivals: dict[tuple[NodeSet, int], Rivals] = {}
        self._asked: dict[tuple[NodeSet, int], Counter[str]] = {}
        hosts = view.topology.domains(marks.HOSTNAME)
        unique = len(hosts) == len(view.snapshot.nodes)
        self._hosts = hosts if unique else {}
        self._survivors: dict[str, set[str]] = {}

    def add(self, demand: Demand) -> None:
        self._demands.append(demand)
        self._rivals.clear()

    def at_most(
        self, batch: Batch, rules: Constraints, below: int, *, early: bool = False
    ) -> Demand:
        """With the nodes to itself, and pods of a priority under `below` preempted.

        `early` allows for evictions that come one by one. Until its last pod is evicted, a lost
        domain holds the minimum above 0, so the first replacements may find a place.
        """
        if rules.opening:
            rules = rules.without(Filter.POD_AFFINITY)
        requests = batch.pod.shape.requests

        def room(nodes: NodeSet, caps: NodeCaps) -> int:
            return self.room.at_most(nodes, requests, below, caps, batch.count)

        lingering = [self._lingering(batch, x) if early else Counter() for x in rules.limits]
        loosest = [
            (self._loosest(limit, batch.count, rules, room, pods), pods)
            for limit, pods in zip(rules.limits, lingering, strict=True)
        ]
        demand = Demand(requests, batch.pod.shape.priority, rules.nodes, batch.count)
        # Pending pods wait for no eviction, so the first of them stands for all.
        for placed in (0, *range(max(1, batch.pending), batch.count)):
            evicted = max(0, placed + 1 - batch.pending)
            limits = [self._after_evictions(limit, pods, evicted) for limit, pods in loosest]
            wide, caps = self._wide(limits), self._caps(rules, limits)
            # Keys need not nest, and then each bounds the total by itself.
            tries = [wide, *([limit] for limit in wide if len(wide) > 1)]
            later = min(_most(rules.nodes, each, caps, room) for each in tries)
            demand.count = min(demand.count, placed + later)
            demand.limits = demand.limits or wide
            if demand.count <= placed + 1 or not any(lingering) or limits == rules.limits:
                break
        return demand

    def _loosest(
        self, limit: Limit, count: int, rules: Constraints, room: RoomOn, lingering: Counter[str]
    ) -> Limit:
        """The limit with its minimum as high as it can be, before any pod is evicted."""
        skew, pods = limit.skew, count + rules.counted
        if not skew or _held_at_zero(skew, pods + len(lingering)):
            return limit
        counts = {d: skew.counts.get(d, 0) + lingering[d] for d in skew.domains}
        parts, caps = rules.nodes.split(limit.key), self._caps(rules, [])
        alive = self.surviving(limit.key)
        top = min(
            held + (room(parts[d], caps) if d in parts else 0) + rules.counted * (d in alive)
            for d, held in counts.items()
        )
        level = skew.minimum
        while level < top and (pods := pods - sum(held <= level for held in counts.values())) >= 0:
            level += 1
        return replace(limit, ceiling=level + skew.spread.max_skew)

    def _after_evictions(self, limit: Limit, lingering: Counter[str], evicted: int) -> Limit:
        """If the evicted pods' domains are wholly lost, what they still hold caps the minimum."""
        skew = limit.skew
        if not (skew and lingering and lingering.keys().isdisjoint(self.surviving(limit.key))):
            return limit
        held = sum(skew.counts.get(d, 0) + pods for d, pods in lingering.items()) - evicted
        level = max(skew.minimum, held // len(lingering))
        return replace(limit, ceiling=min(limit.ceiling, level + skew.spread.max_skew))

    def _lingering(self, batch: Batch, limit: Limit) -> Counter[str]:
        """The lost pods that a constraint counts until they are evicted, by domain."""
        skew, nodes = limit.skew, self._view.snapshot.nodes
        if not skew or not skew.selector or skew.spread.honor_taints:
            return Counter()
        pods = self._view.select(batch.pod.namespace, skew.selector)
        domains = (nodes[p.node].labels.get(limit.key) for p in pods if p.terminating and p.node)
        return Counter(domain for domain in domains if domain and domain in skew.domains)

    def at_least(
        self, batch: Batch, rules: Constraints, own: Demand, below: int, *, alone: bool = False
    ) -> int:
        """Pods of a priority under `below` are preempted or outranked. `alone` ignores rivals."""
        # A pod of another batch that the constraints count can take the place of one of ours.
        want = batch.count + rules.counted

        def least(nodes: NodeSet, limits: Sequence[Limit], caps: NodeCaps) -> int:
            if not limits:
                rivals = Rivals(Counter(), 0, {})
                if not alone:
                    rivals = self._rivals_on(nodes, below)._replace(ours=own.on(nodes))
                return self.room.at_least(nodes, own.requests, below, caps, want, rivals)
            first, *rest = limits
            split = nodes.split(first.key).items()
            parts = sorted(min(first.cap(d), least(part, rest, caps)) for d, part in split)
            parts = parts[: max(0, len(parts) - first.taken)]
            nested = all(nodes.nests(first.key, other.key) for other in rest)
            return sum(parts) if nested else max(parts, default=0)

        def surest(limit: Limit) -> Limit:
            """The minimum rises until it is held by a domain that takes no more."""
            if not (skew := limit.skew) or _held_at_zero(skew, want):
                return limit
            others = [other for other in rules.limits if other is not limit]
            wide = self._wide(others)
            if (rules.counted and others) or not all(
                rules.nodes.nests(limit.key, other.key) for other in wide
            ):
                return limit
            parts, caps = rules.nodes.split(limit.key), self._caps(rules, others)
            level = min(
                skew.counts.get(d, 0) + (least(parts[d], wide, caps) if d in parts else 0)
                for d in skew.domains
            )
            return replace(limit, ceiling=level + skew.spread.max_skew)

        if not own.count:
            return 0
        # Only one minimum is raised at a time: each rise is proved with the others as they are.
        best = 0
        spreads: list[Limit | None] = [limit for limit in rules.limits if limit.skew]
        for raised in spreads or [None]:
            limits = [surest(limit) if limit is raised else limit for limit in rules.limits]
            placed = least(rules.nodes, self._wide(limits), self._caps(rules, limits))
            best = max(best, placed - rules.counted)
            if best >= own.count:
                return own.count
        return best

    def pressure(self, nodes: NodeSet, requests: Requests, below: int) -> tuple[float, str]:
        """What all rivals ask of a resource as a share of what is free, where that is highest."""
        if (nodes, below) not in self._asked:
            asked = self._asked[nodes, below] = Counter()
            for size, count in self._rivals_on(nodes, below).sizes.items():
                asked.update({resource: need * count for resource, need in needs(size)})
        asked, free = self._asked[nodes, below], self.room.free(nodes, below)
        return max((asked[r] / max(free[r], 1), r) for r, _ in needs(requests))

    def _wide(self, limits: Sequence[Limit]) -> list[Limit]:
        """Those whose domains are not single nodes, widest first."""
        wide = [limit for limit in limits if not self._by_node(limit)]
        return sorted(wide, key=lambda limit: len(self._view.topology.domains(limit.key)))

    def _by_node(self, limit: Limit) -> bool:
        return limit.key == marks.HOSTNAME and bool(self._hosts)

    def _caps(self, rules: Constraints, limits: Sequence[Limit]) -> NodeCaps:
        by_node = [limit for limit in limits if self._by_node(limit)]
        usual = UNLIMITED if rules.port_rivals is None else 1
        usual = min([usual, *(limit.ceiling for limit in by_node)])
        special = dict.fromkeys(rules.closed, 0)
        for limit in by_node:
            for host in limit.skew.counts if limit.skew else ():
                name = self._hosts[host][0].name
                special[name] = min(special.get(name, usual), limit.cap(host))
        taken = (rules.port_rivals or 0) + sum(limit.taken for limit in by_node)
        return NodeCaps(usual, special, taken)

    def surviving(self, key: str) -> set[str]:
        """The domains that have a Ready node."""
        if key not in self._survivors:
            domains = self._view.topology.domains(key).items()
            self._survivors[key] = {d for d, nodes in domains if any(n.ready for n in nodes)}
        return self._survivors[key]

    def _rivals_on(self, nodes: NodeSet, below: int) -> Rivals:
        if (nodes, below) not in self._rivals:
            sizes = Counter[Requests]()
            meets: dict[NodeSet | None, bool] = {None: True}
            for demand in self._demands:
                if demand.nodes and demand.nodes not in meets:
                    meets[demand.nodes] = not demand.nodes.names.isdisjoint(nodes.names)
                if demand.priority >= below and meets[demand.nodes]:
                    sizes[demand.requests] += demand.on(nodes)
            self._rivals[nodes, below] = Rivals(sizes, 0, {})
        return self._rivals[nodes, below]


def _most(nodes: NodeSet, limits: Sequence[Limit], caps: NodeCaps, room: RoomOn) -> int:
    if not limits:
        return room(nodes, caps)
    first, *rest = limits
    parts = nodes.split(first.key).items()
    return sum(min(first.cap(domain), _most(part, rest, caps, room)) for domain, part in parts)


def _held_at_zero(skew: SchedulerSkew, pods: int) -> bool:
    """Whether the minimum stays 0 wherever this many pods go."""
    empty = len(skew.domains) - sum(count > 0 for count in skew.counts.values())
    return skew.too_few_domains or empty > pods
