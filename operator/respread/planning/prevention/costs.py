"""Deletion costs that make a ReplicaSet scale in evenly.

A ReplicaSet deletes pods that are not Ready first, then those with the lowest cost. Among equal
costs it takes pods from its fullest nodes, whatever their zone, so we give equal costs only to
pods that are interchangeable. Ours are negative, with gaps, so that a pod can join the order
without shifting the others.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence

from respread.model.group import Group, Member, Rule
from respread.model.objects import Pod
from respread.model.policy import Strategy
from respread.planning.prevention.keep_order import KeptCounts, PodDomains, keep_order
from respread.planning.prevention.weighted_order import weighted_order
from respread.planning.scheduler.topology import NodeCriteria, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.in_flight import flights
from respread.planning.solver.shares import has_unequal_shares
from respread.planning.workloads.owners import own_labels

_GAP = 4


def wanted_costs(view: View, group: Group) -> dict[str, int]:
    """Returns the deletion cost that each pod should have from us, by pod name."""
    if not (group.policy.spec.prevent.scale_down and group.rules):
        return {}
    # A surge counts as not made until its old pod goes, since a scale-in may undo it.
    surges = [
        flight
        for flight in flights(view.snapshot, group)
        if flight.move.strategy is Strategy.SURGE and flight.old and flight.old.live
    ]
    new_uids = {flight.new.uid for flight in surges if flight.new}
    released_by = {flight.move.pod_uid: flight.move.owner for flight in surges}
    costs: dict[str, int] = {}
    for member in group.members:
        replica_sets: dict[str, list[Pod]] = {}
        for pod in sorted(member.pods, key=lambda pod: pod.name):
            owner = released_by.get(pod.uid, pod.owner)
            if owner and owner.kind == "ReplicaSet" and _counted(pod) and pod.uid not in new_uids:
                replica_sets.setdefault(owner.name, []).append(pod)
        for pods in replica_sets.values():
            costs |= _costs_within(view, group, member, pods)
    return costs


def _costs_within(view: View, group: Group, member: Member, pods: list[Pod]) -> dict[str, int]:
    """Returns the costs for one ReplicaSet's pods. Costs are never compared across ReplicaSets."""
    ours = [pod for pod in pods if pod.foreign_cost is None]
    allowed = _allowed_costs([pod.foreign_cost for pod in pods], len(pods))
    if not (ours and allowed):
        return {}
    enough_costs = len(allowed) >= len(ours)
    current = {
        pod.name: allowed.index(pod.deletion_cost)
        for pod in ours
        if enough_costs and pod.deletion_cost is not None and pod.deletion_cost in allowed
    }
    ranks = _ranks(view, group, member, pods, current)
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
    view: View, group: Group, member: Member, pods: list[Pod], current: Mapping[str, int]
) -> list[list[str]]:
    located = {pod.name: _domains(view, group.rules, pod) for pod in pods}
    kept = [
        _kept_anyway(view, group, member, rule, pods[0], [each[i] for each in located.values()])
        for i, rule in enumerate(group.rules)
    ]

    def keep(names: list[str]) -> None:
        for name in names:
            for counts, domain in zip(kept, located[name], strict=True):
                counts.add(domain)

    weighted = any(has_unequal_shares(counts.rule, counts.counts) for counts in kept)
    order = weighted_order if weighted else keep_order
    ranks = []
    for ready in (True, False):
        tier = {pod.name: pod.foreign_cost for pod in pods if pod.ready is ready}
        ours = {name: located[name] for name, cost in tier.items() if cost is None}
        keep([name for name, cost in tier.items() if cost is not None and cost >= 0])
        ranks += order(kept, ours, current)
        keep([name for name, cost in tier.items() if cost is not None and cost < 0])
    return ranks


def _domains(view: View, rules: Sequence[Rule], pod: Pod) -> PodDomains:
    node = view.node(pod.node or "")
    return tuple(node.labels.get(rule.topology_key) if node else None for rule in rules)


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
    found = [_domains(view, (rule,), p)[0] for p in others if _counted(p) and p.uid not in own]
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
