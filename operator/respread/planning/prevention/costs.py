"""Deletion costs that make a ReplicaSet scale in evenly.

A ReplicaSet deletes pods that are not Ready first, then those with the lowest cost. Among equal
costs it takes pods from its fullest nodes, whatever their zone, so we give equal costs only to
pods that are interchangeable. Ours are negative, with gaps, so that a pod can join the order
without shifting the others.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from respread.model import marks
from respread.model.group import Group, Member, Rule
from respread.model.objects import Pod
from respread.planning.prevention.keep_order import KeptCounts, keep_order
from respread.planning.prevention.weighted_order import weighted_order
from respread.planning.scheduler.topology import NodeCriteria, being_removed, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.in_flight import flights
from respread.planning.solver.shares import has_unequal_shares
from respread.planning.workloads.owners import own_labels

_GAP = 4
# Costs override the ReplicaSet's habit of taking from its fullest nodes. This rule stands in for
# that where a pod is first ranked, and allows any skew so that it costs no later writes.
_BY_NODE = Rule(topology_key=marks.HOSTNAME, max_skew=1 << 20)


def wanted_costs(view: View, group: Group) -> dict[str, int]:
    """Returns the deletion cost that each pod should have from us, by pod name."""
    if not (group.policy.spec.prevent.scale_down and group.rules):
        return {}
    surges = [
        (flight.old, flight.new)
        for flight in flights(view.snapshot, group)
        if flight.old and flight.old.live and flight.old.released
    ]
    costs: dict[str, int] = {}
    # A replacement goes first until it is Ready. If the surge lasts beyond that, its move gives it
    # the highest cost, and the others are arranged around it.
    replacements = {new.name: new.cost_marked for _, new in surges if new}
    for member in group.members:
        replica_sets: dict[str, list[Pod]] = {}
        for pod in sorted(member.pods, key=lambda pod: pod.name):
            ranked = _counted(pod) and replacements.get(pod.name, True)
            if pod.owner and pod.owner.kind == "ReplicaSet" and ranked:
                replica_sets.setdefault(pod.owner.name, []).append(pod)
        for pods in replica_sets.values():
            costs |= _costs_within(view, group, member, pods, replacements)
    # A scale-in makes a released pod surplus. If a budget sends it back, it must still go first.
    last = min(costs.values(), default=0) - 1
    return costs | {o.name: min(o.deletion_cost or 0, last) for o, _ in surges if o.cost_is_ours}


def _costs_within(
    view: View, group: Group, member: Member, pods: list[Pod], replacements: Collection[str]
) -> dict[str, int]:
    """Returns the costs for one ReplicaSet's pods. Costs are never compared across ReplicaSets."""
    fixed = {pod.name: 0 for pod in pods if pod.name in replacements}
    fixed |= {pod.name: cost for pod in pods if (cost := pod.foreign_cost) is not None}
    ours = [pod for pod in pods if pod.name not in fixed]
    allowed = _allowed_costs([pod.foreign_cost for pod in pods], len(pods))
    if not (ours and allowed):
        return {}
    enough_costs = len(allowed) >= len(ours)
    current = {
        pod.name: allowed.index(pod.deletion_cost)
        for pod in ours
        if enough_costs and pod.deletion_cost is not None and pod.deletion_cost in allowed
    }
    ranks = _ranks(view, group, member, pods, fixed, current)
    if len(ranks) > len(allowed):
        return {
            pod: allowed[index * len(allowed) // len(ranks)]
            for index, rank in enumerate(ranks)
            for pod in rank
        }
    return {pod: allowed[slot] for pod, slot in _slots(ranks, current, len(allowed)).items()}


def _counted(pod: Pod) -> bool:
    return pod.live and pod.node is not None


def _allowed_costs(foreign: Sequence[int | None], pods: int) -> range:
    """The costs that we may use, highest first.

    A negative cost set by another asks for that pod to go before the rest, and any other for it
    to stay. Ours lie between, so both are honoured.
    """
    span = 2 * _GAP * pods + 64
    lowest = max([-span, *(cost + 1 for cost in foreign if cost is not None and cost < 0)])
    highest = min([lowest + span - 1, *(c - 1 for c in foreign if c is not None and c >= 0)])
    return range(highest, lowest - 1, -1)


def _ranks(
    view: View,
    group: Group,
    member: Member,
    pods: list[Pod],
    fixed: Mapping[str, int],
    current: Mapping[str, int],
) -> list[list[str]]:
    """`fixed` has the costs that are not ours to choose."""

    def counts_for(rule: Rule) -> KeptCounts:
        held = [_domain(view, group, rule, pod) for pod in pods]
        return _kept_anyway(view, group, member, rule, pods[0], held)

    kept = list(map(counts_for, group.rules))
    weighted = any(has_unequal_shares(counts.rule, counts.counts) for counts in kept)
    if not (weighted or any(rule.topology_key == marks.HOSTNAME for rule in group.rules)):
        kept.append(counts_for(_BY_NODE))
    located = {p.name: tuple(_domain(view, group, each.rule, p) for each in kept) for p in pods}

    def keep(names: list[str]) -> None:
        for name in names:
            for counts, domain in zip(kept, located[name], strict=True):
                counts.add(domain)

    order = weighted_order if weighted else partial(keep_order, binding=len(group.rules))
    ranks = []
    for ready in (True, False):
        tier = {pod.name: fixed.get(pod.name) for pod in pods if pod.ready is ready}
        ours = {name: located[name] for name, cost in tier.items() if cost is None}
        keep([name for name, cost in tier.items() if cost is not None and cost >= 0])
        ranks += order(kept, ours, current)
        keep([name for name, cost in tier.items() if cost is not None and cost < 0])
    return ranks


def _domain(view: View, group: Group, rule: Rule, pod: Pod) -> str | None:
    node = view.node(pod.node or "")
    if node is None:
        return None
    # A node that is to be drained is no hostname domain, so its pods are the first to go. Ahead of
    # another rule, that could empty one of its domains.
    last = rule.topology_key == marks.HOSTNAME and (rule is _BY_NODE or rule is group.rules[-1])
    leaving = last and (node.unschedulable or being_removed(node))
    return None if leaving else node.labels.get(rule.topology_key)


def _kept_anyway(
    view: View, group: Group, member: Member, rule: Rule, sample: Pod, held: list[str | None]
) -> KeptCounts:
    """Counts the pods of other workloads that the rule counts together with this one's.

    Its own other revisions are left out: a rollout would reorder everything at every step.
    """
    others: list[Pod] = []
    if rule.selector is None:
        others = group.pods
    elif rule.selector.matches(own_labels(sample)):
        others = view.select(group.namespace, rule.selector)
    own = {pod.uid for pod in member.pods}
    found = [_domain(view, group, rule, p) for p in others if _counted(p) and p.uid not in own]
    tally = Counter(found)
    counts = {domain: tally[domain] for domain in (*held, *found) if domain is not None}
    usable = _usable_domains(view, rule, sample)
    if rule.weights and has_unequal_shares(rule, [*usable, *counts]):
        counts = dict.fromkeys(usable, 0) | counts
    elif empty := next((domain for domain in usable if domain not in counts), None):
        counts[empty] = 0  # It stands for all empty domains.
    return KeptCounts(rule, counts)


def _usable_domains(view: View, rule: Rule, sample: Pod) -> list[str]:
    criteria, key = NodeCriteria.of(sample.shape), rule.topology_key

    def build() -> list[str]:
        return [
            domain
            for domain, nodes in view.topology.domains(key).items()
            if any(criteria.eligible(node) and not unavailable(node) for node in nodes)
        ]

    return view.topology.cached(("usable domains", criteria, key), build)


def _slots(ranks: list[list[str]], current: Mapping[str, int], size: int) -> dict[str, int]:
    """Numbers the ranks in rising order within `range(size)`, changing as few pods as possible."""
    slots = _keepable(ranks, current, size)
    waiting: list[list[str]] = []
    floor = -1
    for rank in (*ranks, []):
        held = [slots[pod] for pod in rank if pod in slots]
        if rank and not held:
            waiting.append(rank)
            continue
        room = min(held, default=size) - floor
        step = min(_GAP, room // (len(waiting) + 1))
        for number, unnumbered in enumerate(waiting, start=1):
            slots |= dict.fromkeys(unnumbered, floor + number * step)
        waiting = []
        floor = max(held, default=floor)
        slots |= {pod: floor for pod in rank if pod not in slots}
    return slots


def _keepable(ranks: list[list[str]], current: Mapping[str, int], size: int) -> dict[str, int]:
    """Returns the most pods whose numbers can stay, with room between them for every rank.

    That is a longest run in which `number - rank` never falls.
    """
    ends: list[int] = []  # the lowest last value of a run of each length
    last_pods: list[str] = []
    before: dict[str, str | None] = {}
    for index, rank in enumerate(ranks):
        for slot, pod in sorted((current[pod], pod) for pod in rank if pod in current):
            if 0 <= slot - index <= size - len(ranks):
                length = bisect_right(ends, slot - index)
                before[pod] = last_pods[length - 1] if length else None
                ends[length : length + 1], last_pods[length : length + 1] = [slot - index], [pod]
    keepable = {}
    last = last_pods[-1] if last_pods else None
    while last is not None:
        keepable[last] = current[last]
        last = before[last]
    return keepable
