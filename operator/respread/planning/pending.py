"""Binds pods that only their own hard spread constraints keep Pending.

Skew here is the scheduler's: an unavailable zone still counts, and `minDomains` applies.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from respread.model import marks, units
from respread.model.group import Group
from respread.model.objects import Node, Pod
from respread.model.plan import Binding
from respread.model.policy import WhenSkewed
from respread.planning.scheduler import fit
from respread.planning.scheduler.reservations import Reservation
from respread.planning.scheduler.spread import SchedulerSkew
from respread.planning.scheduler.topology import NodeCriteria, deleting_taint, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.in_flight import as_scheduled, flights, with_moves_done
from respread.planning.solver.shares import EVEN, shares_of
from respread.planning.solver.skew import SkewCounter
from respread.planning.workloads.platforms import kubelet_accepts, on_platform
from respread.planning.workloads.shared_claims import sharers

# The rest follow in the next plan, which these bindings bring about.
_MAX_BINDINGS = 50


class PendingBindings(Struct, frozen=True):
    bindings: tuple[Binding, ...] = ()
    reservations: tuple[Reservation, ...] = ()  # capacity that other groups must not count on
    wake_at: float | None = None  # when another pod will have waited long enough


def bindings(view: View, group: Group, now: float) -> PendingBindings:
    """Returns the bindings to make, in order. `view` is the cluster as it is."""
    settings = group.policy.spec.pending
    if settings.when_skewed is WhenSkewed.DO_NOT_SCHEDULE_WORSE:
        return PendingBindings()
    after = units.seconds(settings.after)
    waiting = [
        (pod, (pod.unschedulable_since or 0.0) + after)
        for pod in unschedulable(view, group)
        if any(spread.hard for spread in pod.shape.spreads)
    ]
    wake_at = min((due for _, due in waiting if due > now), default=None)
    overdue = [pod for pod, due in waiting if due <= now]
    if not overdue:
        return PendingBindings(wake_at=wake_at)

    counts = RuleCounts(view, group)
    view = as_scheduled(view, group)
    made: list[Binding] = []
    reservations = []
    unplaceable = set()
    for pod in overdue:
        filters = fit.filters(view, pod)  # like pods share these
        if filters in unplaceable or len(made) == _MAX_BINDINGS:
            continue
        choice = _choose(view, pod, settings.when_skewed, counts)
        if choice is None:
            unplaceable.add(filters)
            continue
        node, why = choice
        view.add(replace(pod, node=node.name))
        counts.add(node)
        made.append(Binding(pod=pod.name, node=node.name, why=why))
        reservations.append(Reservation(pod, node.name))
    return PendingBindings(tuple(made), tuple(reservations), wake_at)


def unschedulable(view: View, group: Group) -> list[Pod]:
    """Returns the Unschedulable pods with no nominated node, in the scheduler's queue order."""
    found = [
        pod
        for pod in group.pods
        if pod.unschedulable_since is not None
        and pod.live
        and not (pod.node or pod.nominated or pod.gates)
    ]
    if not found:
        return []
    replacements = {flight.new.uid for flight in flights(view.snapshot, group) if flight.new}
    found = [pod for pod in found if pod.uid not in replacements]
    return sorted(found, key=lambda pod: (-pod.shape.priority, pod.created, pod.name))


class RuleCounts:
    """Pods per domain under the group's rules, with moves in flight done."""

    def __init__(self, view: View, group: Group) -> None:
        planned = with_moves_done(view, group)
        self.keys = [rule.topology_key for rule in group.rules]
        self.platform = group.platform
        self.occupied: set[str] = set()
        self._counts = [Counter[str | None]() for _ in group.rules]
        for rule, counts in zip(group.rules, self._counts, strict=True):
            pods = planned.view.select(group.namespace, rule.selector) if rule.selector else None
            for pod in planned.pods if pods is None else pods:
                if pod.live and (node := view.node(pod.node or "")):
                    counts[node.labels.get(rule.topology_key)] += 1
                    self.occupied.add(node.name)
        self.open_domains = group.open_domains
        self._shares = [EVEN] * len(group.rules)
        if any(rule.weights for rule in group.rules):
            counter = SkewCounter(planned.view, group, planned.pods, ())
            # The shares are those of the group once its Pending pods run.
            sizes = [sum(counted.values()) + len(planned.pending) for counted in counter.readings()]
            self._shares = [
                shares_of(rule, sizes[index], counter.present(index))
                for index, rule in enumerate(group.rules)
            ]

    def add(self, node: Node) -> None:
        self.occupied.add(node.name)
        for key, counts in zip(self.keys, self._counts, strict=True):
            counts[node.labels.get(key)] += 1

    def sort_key(self, node: Node) -> list[tuple[bool, int]]:
        """Returns a key that sorts first the node that the solver would choose."""
        domains = map(node.labels.get, self.keys)
        return [
            (domain is None, shares.surplus(domain or "", counts[domain]))
            for domain, counts, shares in zip(domains, self._counts, self._shares, strict=True)
        ]


def feasible_nodes(view: View, pod: Pod, counts: RuleCounts) -> list[Node]:
    """Returns available nodes that pass all filters but spread, one of each equivalent set."""
    filters = fit.filters(view, pod)
    required = frozenset(skew.spread.topology_key for skew in filters.spreads)
    keys = tuple(sorted({*required, *counts.keys} - {marks.HOSTNAME}))
    criteria = NodeCriteria.of(pod.shape)

    def usable(node: Node) -> bool:
        return (
            node.labels.keys() >= required
            and not unavailable(node)
            and criteria.selects(node)
            and on_platform(node, counts.platform)
            and kubelet_accepts(node, pod.shape)
        )

    def drawbacks(node: Node) -> tuple[bool, bool]:
        return deleting_taint(pod, node) is not None, criteria.discouraged_on(node)

    def classes() -> list[list[Node]]:
        found: dict[tuple[str | None, ...], list[Node]] = {}
        for node in sorted(filter(usable, view.topology.nodes()), key=drawbacks):
            found.setdefault(tuple(map(node.labels.get, keys)), []).append(node)
        return list(found.values())

    occupied = counts.occupied | {other.node or "" for _, other in sharers(view.snapshot, pod)}
    for skew in filters.spreads:
        if skew.selector and skew.spread.topology_key == marks.HOSTNAME:
            occupied.update(other.node or "" for other in view.select(pod.namespace, skew.selector))

    def fitting(nodes: Iterator[Node]) -> Iterator[Node]:
        return (node for node in nodes if filters.passes(node, spread=False))

    distinct = filter(None, map(view.node, sorted(occupied | view.extra.keys())))
    found = list(fitting(filter(usable, distinct)))
    alike = ("feasible nodes", criteria, counts.platform, pod.shape.os, required, keys)
    for nodes in view.topology.cached(alike, classes):
        if vacant := next(fitting(node for node in nodes if node.name not in occupied), None):
            found.append(vacant)
    return found


def would_bind(view: View, pod: Pod, when: WhenSkewed, counts: RuleCounts) -> bool:
    """Whether this setting would find the pod a node, once it has waited."""
    binds = when is not WhenSkewed.DO_NOT_SCHEDULE_WORSE
    return binds and _choose(view, pod, when, counts) is not None


def _choose(view: View, pod: Pod, when: WhenSkewed, counts: RuleCounts) -> tuple[Node, str] | None:
    filters = fit.filters(view, pod)
    nodes = feasible_nodes(view, pod, counts)
    if not nodes or any(map(filters.passes, nodes)):
        return None  # spread is not the obstacle, or the scheduler can place it unaided
    criteria = NodeCriteria.of(pod.shape)
    users = [other for _, other in sharers(view.snapshot, pod) if other.live]
    # One that is not Ready may itself be waiting for the volume.
    if attached := {p.node for p in users if p.ready} or {p.node for p in users}:
        nodes = [node for node in nodes if node.name in attached]
    nodes = [
        node
        for node in nodes
        if counts.open_domains.matches(node.labels) and not deleting_taint(pod, node)
    ]
    if not nodes:
        return None
    skews, discouraged = filters.spreads, criteria.discouraged_on
    nodes.sort(
        key=lambda n: (counts.sort_key(n), discouraged(n), [s.skew_on(n) for s in skews], n.name)
    )
    if when is WhenSkewed.SCHEDULE_ANYWAY:
        causes = (_blocked_minimum(skew, nodes) for skew in skews)
        cause = next(filter(None, causes), None)
        return (nodes[0], cause) if cause else None
    judge = _improves if when is WhenSkewed.SCHEDULE_IMPROVEMENTS else _no_worse
    for node in nodes:
        if why := judge(skews, [_skew_with(skew, pod, node) for skew in skews]):
            return node, why
    return None


def _skew_with(skew: SchedulerSkew, pod: Pod, node: Node) -> int:
    skew.follow(pod, node, 1)
    result = skew.skew
    skew.follow(pod, node, -1)
    return result


def _improves(skews: Sequence[SchedulerSkew], after: Sequence[int]) -> str | None:
    pairs = list(zip(skews, after, strict=True))
    if any(new > old.skew for old, new in pairs):
        return None
    falls = (
        f"the skew of {old.spread.topology_key} falls from {old.skew} to {new}, and none rises"
        for old, new in pairs
        if new < old.skew
    )
    return next(falls, None)


def _no_worse(skews: Sequence[SchedulerSkew], after: Sequence[int]) -> str | None:
    if any(new > max(old.skew, old.spread.max_skew) for old, new in zip(skews, after, strict=True)):
        return None
    return "no skew gets worse"


def _blocked_minimum(skew: SchedulerSkew, nodes: Sequence[Node]) -> str | None:
    """Says why a domain that cannot take the pod holds down the global minimum, if one does."""
    key = skew.spread.topology_key
    emptiest_open = min(skew.counts.get(node.labels[key], 0) for node in nodes)
    if emptiest_open == skew.minimum:
        return None
    if skew.too_few_domains:
        return f"{key} has {len(skew.domains)} of the {skew.spread.min_domains} domains it needs"
    domain = next(d for d in skew.domains if skew.counts.get(d, 0) == skew.minimum)
    return f"{key}={domain} cannot take the pod"
