"""Applies and undoes moves of a group's pods, to try plans out."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import astuple, replace

from respread.model import marks
from respread.model.group import Group
from respread.model.objects import Node, Pod
from respread.model.policy import Strategy
from respread.model.selector import Selector
from respread.model.shape import Shape
from respread.planning.scheduler.fit import Filter, Filters, Refusal, filters
from respread.planning.scheduler.topology import NodeCriteria, deleting_taint
from respread.planning.solver.skew import Mask, Objective, SkewCounter
from respread.planning.workloads.like_pods import once_for_like_pods
from respread.planning.workloads.replacement import as_released, successor, successor_like

_ORIGIN_FIELDS = ("shape", "claims", "owner")  # with the labels, all that decides a replacement
_ORIGIN = attrgetter("labels", *_ORIGIN_FIELDS)


class SearchMove(Struct, frozen=True):
    pod: Pod
    source: str
    target: str
    placeholder: Pod | None
    queued: int  # where the pod stood among its node's movers
    replacement: Pod  # on the target, under the pod's own uid
    objective: Objective  # after it


class PodClass:
    """Pods that could stand in for each other. `sample` is the replacement of one."""

    def __init__(self, sample: Pod, mask: Mask, traits: Hashable) -> None:
        self.sample, self.mask, self._traits = sample, mask, traits

    @cached_property
    def counts_by_revision(self) -> bool:
        """Whether its filters can tell a released pod from the rest."""
        return marks.TEMPLATE_HASH in _relevant_labels(self.sample.shape)

    @cached_property
    def wishes(self) -> Hashable:
        """All that decides where such a pod may run, other than its size."""
        shape = self.sample.shape
        rules = (shape.host_ports, shape.affinity, shape.anti_affinity, shape.spreads)
        return NodeCriteria.of(shape), shape.os, rules, self._traits


def reluctance(pod: Pod) -> tuple[int, int, bool]:
    """Returns a sort key that puts first the pod that should move first."""
    cost = pod.foreign_cost or 0
    # An unready pod is the one that a scale-in drops, so moving it may be for nothing.
    return pod.shape.priority, cost, pod.ready_since is None


class SearchState:
    """The moves tried so far, applied to `counter` and its view. Ignores `waived` filters."""

    def __init__(
        self,
        counter: SkewCounter,
        group: Group,
        movers: Iterable[Pod],
        waived: Iterable[Filter] = (),
    ) -> None:
        self.counter, self.group = counter, group
        self.view, self.topology_domains = counter.view, counter.topology_domains
        self.waived = frozenset(waived)
        self.excluded = frozenset[str]()  # nodes that take no move
        self.allows: Callable[[Pod, str, str], bool] | None = None  # a further test of each move
        self.exact = True  # False: the exact solver's assumptions do not hold
        self.keeping_costs: dict[str, list[int]] = {}  # break ties; see `closed_nodes.py`
        self.steps: list[SearchMove] = []
        self.work = 0  # about one for each pair of nodes that has been tried
        self.crowded = False  # some node was ruled out by other pods
        self.movers: dict[str, list[Pod]] = {}  # by node, the first to leave first
        self.kind_of: dict[str, PodClass] = {}
        self.kinds: list[PodClass] = []
        self._filters: dict[str, Filters] = {}
        self._replacements: dict[str, Pod] = {}
        self._like: tuple[object, Pod] | None = None  # the last replacement worked out in full
        self._may_surge = group.policy.spec.rebalance.strategy is not Strategy.EVICT
        self._classify(sorted(sorted(movers, key=attrgetter("name")), key=reluctance))
        self.placeholders = self._take_placeholders()

    def node(self, name: str) -> Node:
        return self.view.snapshot.nodes.get(name) or self.view.extra[name]

    def replacement(self, pod: Pod) -> Pod:
        """Returns the pod's replacement, with the same uid so that it takes its place in views."""
        if pod.uid not in self._replacements:
            like = self._like
            if like and like[0] == _ORIGIN(pod):
                new = successor_like(like[1], pod, pod.uid)
            else:
                new = replace(successor(self.view.snapshot, pod), uid=pod.uid)
                self._like = _ORIGIN(pod), new
            self._replacements[pod.uid] = new
        return self._replacements[pod.uid]

    def filters(self, pod: Pod) -> Filters:
        """Returns the scheduler's filters for the pod's replacement."""
        if pod.uid not in self._filters:
            self._filters[pod.uid] = filters(self.view, self.replacement(pod))
        return self._filters[pod.uid]

    def keeping_cost(self, name: str, nth: int = 0) -> int:
        """Rates the nth pod to leave a node: above 0 if it should go first, below if last."""
        costs = self.keeping_costs.get(name)
        return costs[len(self.movers[name]) - 1 - nth] if costs else 0

    def cost_of_kept(self) -> int:
        """Sums `keeping_cost` over the pods that have not moved."""
        costs = self.keeping_costs.items()
        return sum(sum(each[: len(self.movers[name])]) for name, each in costs)

    def objective_after(self, pod: Pod, source: str, target: str) -> Objective:
        self.work += 1
        return self.counter.objective_if_moved(self.kind_of[pod.uid].mask, source, target)

    def friction(self, pod: Pod, source: str, target: str) -> int | None:
        """Rates a move: None if the scheduler would refuse it, 1 if only as a surge, else 0."""
        self.work += 1
        if self.allows and not self.allows(pod, source, target):
            return None
        own, node = self.filters(pod), self.node(target)
        if not self._waives(own.node_refusals(node)):
            return None
        # The node is in a domain if any of the group's pods tolerates the taint for good.
        if node.taints and deleting_taint(self.replacement(pod), node):
            return None
        instead = beside = self._waives(own.replica_refusals(node))
        if own.depends_on_replicas:
            home = self.node(source)
            own.follow(pod, home, -1)
            instead = self._waives(own.replica_refusals(node))
            if instead and self.kind_of[pod.uid].counts_by_revision:
                released = as_released(pod)
                own.follow(released, home, 1)
                beside = self._waives(own.replica_refusals(node))
                own.follow(released, home, -1)
            own.follow(pod, home, 1)
        if not instead:
            return None
        return int(not beside and self._may_surge and marks.TEMPLATE_HASH in pod.labels)

    def move(self, pod: Pod, source: str, target: str) -> None:
        queued = self.movers[source].index(pod)
        del self.movers[source][queued]
        moved = replace(self.replacement(pod), node=target)
        self.movers.setdefault(target, []).append(moved)
        self.view.add(moved)
        self.counter.shift(self.kind_of[pod.uid].mask, source, target)
        held = self.placeholders.get(target)
        placeholder, after = held.pop() if held else None, self.counter.objective()
        self.steps.append(SearchMove(pod, source, target, placeholder, queued, moved, after))

    def undo(self, keep: int) -> None:
        """Takes back all but the first `keep` steps."""
        while len(self.steps) > keep:
            pod, source, target, placeholder, queued, *_ = astuple(self.steps.pop())
            self.movers[target].pop()
            self.movers[source].insert(queued, pod)
            self.view.add(pod)
            self.counter.shift(self.kind_of[pod.uid].mask, target, source)
            if placeholder:
                self.placeholders[target].append(placeholder)

    def restore(self, keep: int, steps: Iterable[SearchMove]) -> None:
        """Takes back all but the first `keep` steps, and makes these earlier ones again."""
        self.undo(keep)
        for step in steps:
            self.move(step.pod, step.source, step.target)

    def _waives(self, refusals: Sequence[Refusal]) -> bool:
        return not refusals or (
            bool(self.waived) and all(r.filter in self.waived for r in refusals)
        )

    def _classify(self, movers: Sequence[Pod]) -> None:
        kinds: dict[Hashable, PodClass] = {}
        paths, kind_of, by_node = self.topology_domains.path, self.kind_of, self.movers

        def class_of(pod: Pod) -> PodClass:
            new = self.replacement(pod)
            mask, traits = self.counter.mask(pod), self._traits(new)
            key = (mask, pod.shape, new.shape, traits)
            return kinds.setdefault(key, PodClass(new, mask, traits))

        counted = [pod for pod in movers if pod.node in paths]
        for alike, kind in once_for_like_pods(class_of, counted, *_ORIGIN_FIELDS):
            for pod in alike:
                kind_of[pod.uid] = kind
                by_node.setdefault(pod.node or "", []).append(pod)
        self.kinds = list(kinds.values())

    def _traits(self, pod: Pod) -> Hashable:
        snapshot = self.view.snapshot
        claims = (snapshot.claims.find(pod.namespace, name) for name in pod.claims)
        volumes = (snapshot.volumes.get(claim.volume or "") for claim in claims if claim)
        reach = frozenset(v.node_affinity for v in volumes if v and v.node_affinity is not None)
        labels = tuple(map(pod.labels.get, _relevant_labels(pod.shape)))
        return labels, None if Filter.VOLUME in self.waived else reach

    def _take_placeholders(self) -> dict[str, list[Pod]]:
        """Frees the room that the group's placeholders hold, and gives them by node."""
        ours = Selector.of({marks.PLACEHOLDER_GROUP: marks.group_digest(self.group.name)})
        found: dict[str, list[Pod]] = {}
        for pod in sorted(self.view.select(self.group.namespace, ours), key=lambda pod: pod.name):
            if not (pod.placeholder and pod.live and pod.node):
                continue
            # A move deletes only one, so several small ones do not add up to a slot.
            size = dict(pod.shape.requests)
            if pod.node not in found or all(_within(k.sample.shape, size) for k in self.kinds):
                found.setdefault(pod.node, []).insert(0, pod)
                self.view.remove(pod)
        return found


def _relevant_labels(shape: Shape) -> list[str]:
    """The label keys on which the pod's own filters depend."""
    terms = (*shape.affinity, *shape.anti_affinity)
    selectors = [*(term.selector for term in terms), *(s.selector for s in shape.spreads if s.hard)]
    return [
        *(r.key for selector in selectors if selector for r in selector.requirements),
        *(key for term in terms for key in (*term.match_label_keys, *term.mismatch_label_keys)),
        *(key for spread in shape.spreads if spread.hard for key in spread.match_label_keys),
    ]


def _within(shape: Shape, size: Mapping[str, int]) -> bool:
    return all(amount <= size.get(resource, 0) for resource, amount in shape.requests)
