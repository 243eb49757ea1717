"""Decides whether a pod on a node that takes no pods should move before others, or after them.

A closed domain may reopen, so it keeps its share: at 3/1/1 with b closed, a move from b to c would
leave 3/0/2 to repair. Pods beyond that share go first, as do others on a cordoned node, which a
drain would evict in any case.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from respread.model.marks import HOSTNAME
from respread.model.plan import Measure
from respread.planning.solver.search_state import SearchMove, SearchState, reluctance
from respread.planning.solver.skew import SkewCounter


def keeping_costs(search: SearchState) -> dict[str, list[int]]:
    """Returns, for each closed node, the cost of keeping its first movable pod, its second, ...

    This only chooses between plans that end as well in as few moves. On any other node, keeping a
    pod costs 0.
    """
    counter = search.counter
    ranked = [
        (reluctance(pod), nth - counter.layout[name], name)
        for name, movers in search.movers.items()
        if name not in search.topology_domains.position
        for nth, pod in enumerate(movers)
    ]
    if not ranked:
        return {}
    # The node of each pod, the last to be moved first.
    pods = [name for _, _, name in sorted(ranked, reverse=True)]
    closed = {name: _closed_domain(counter, name) for name in set(pods)}
    surpluses = {index: _surpluses(counter, index) for index, _ in filter(None, closed.values())}
    for index, domain in filter(None, map(closed.get, pods)):
        surpluses[index][domain] -= 1
    costs: dict[str, list[int]] = {}
    for name in sorted(pods, key=lambda name: _is_cordoned(counter, name)):
        cost = int(_is_cordoned(counter, name))
        if found := closed[name]:
            index, domain = found
            surpluses[index][domain] += 1
            cost = surpluses[index][domain] if surpluses[index][domain] > 0 else -1
        costs.setdefault(name, []).append(cost)
    return costs


def staying_under_colocate(
    counter: SkewCounter,
    layout: Mapping[str, int],
    steps: Sequence[SearchMove],
    measures: Sequence[Measure],
) -> frozenset[str]:
    """Returns the nodes whose pods should stay in a second plan, to compare this one with.

    The objective does not count a closed domain, so `colocate` could empty it at no cost, or pull
    ahead of it.
    """
    if counter.colocation:
        if any(_in_closed_domain(counter, step.source) for step in steps):
            return frozenset(name for name in layout if _in_closed_domain(counter, name))
        if any(measure.skew_after > max(measure.skew, measure.max_skew) for measure in measures):
            return frozenset(layout)
    return frozenset()


def _in_closed_domain(counter: SkewCounter, name: str) -> bool:
    """Whether the node is in a domain that takes no pods, under a key other than the hostname."""
    path = counter.topology_domains.path.get(name, ())
    return any(
        domain is None and _label(counter, name, index) is not None
        for index, (rule, domain) in enumerate(zip(counter.rules, path, strict=False))
        if rule.topology_key != HOSTNAME
    )


def _is_cordoned(counter: SkewCounter, name: str) -> bool:
    node = counter.view.node(name)
    return node is not None and node.unschedulable


def _closed_domain(counter: SkewCounter, name: str) -> tuple[int, str] | None:
    """Returns the first rule under which the node's domain takes no pods, and that domain."""
    for index, rule in enumerate(counter.rules):
        if rule.topology_key == HOSTNAME and _is_cordoned(counter, name):
            continue
        domain = _label(counter, name, index)
        if domain is not None and counter.topology_domains.path[name][index] is None:
            return index, domain
    return None


def _label(counter: SkewCounter, name: str, index: int) -> str | None:
    node = counter.view.node(name)
    return node.labels.get(counter.rules[index].topology_key) if node else None


def _surpluses(counter: SkewCounter, index: int) -> dict[str, int]:
    """Returns the pods that each closed domain holds beyond its share, rounded down."""
    domains, held, total = counter.topology_domains, Counter[str](), 0
    for name, count in counter.layout.items():
        if name not in domains.path:
            continue
        if domains.path[name][index] is not None:
            total += count
        elif (domain := _label(counter, name, index)) is not None:
            held[domain] += count
            total += count
    weights = dict(counter.rules[index].weights)
    live = domains.live[index]
    weight = sum(weights.get(d, 1) for d in held) + len(live)
    weight += sum(own - 1 for d, own in weights.items() if d in live)
    surpluses = {}
    # A domain that is short of its share cannot be filled, which leaves more for the others.
    for domain in sorted(held, key=lambda d: (held[d] / (weights.get(d, 1) or 1e-9), d)):
        own = weights.get(domain, 1)
        surpluses[domain] = held[domain] - total * own // max(weight, 1)
        if surpluses[domain] <= 0:
            total, weight = total - held[domain], weight - own
    return surpluses
