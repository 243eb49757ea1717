"""Reports what a skew within maxSkew can hide: pods on NotReady nodes, and pods in no domain."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from respread.model import marks
from respread.model.objects import Node
from respread.model.plan import Blocker
from respread.model.reasons import Reason
from respread.planning.scheduler.topology import not_ready, unavailable
from respread.planning.solver.phrases import domains_named, few
from respread.planning.solver.skew import SkewCounter
from respread.planning.solver.tolerations import taints_named, to_tolerate

# Pods that are restarted may return to a node that only lacks a label.
LABEL_OR_RESTART = "If the node lacks a topology key, label it; otherwise restart the pods."


def with_hidden_trouble(counter: SkewCounter, blockers: Sequence[Blocker]) -> tuple[Blocker, ...]:
    """Adds to the blockers of the skew those that no skew shows."""
    found = list(blockers)
    if all(blocker.reason is not Reason.DOMAIN_UNAVAILABLE for blocker in found):
        found += filter(None, [next(_lost_domains(counter), None)])
    if not found and any(counter.layout.values()) and not _counts_a_pod(counter):
        found.append(_nothing_counted(counter))
    return tuple(sorted(found, key=lambda blocker: blocker.reason.rank))


def _lost_domains(counter: SkewCounter) -> Iterator[Blocker]:
    """Yields, for each rule, the domains that hold pods although all their nodes are NotReady."""
    domains = counter.topology_domains
    idle = [name for name, _ in counter.on_closed_nodes()]
    down = [n for name in idle if name in domains.path and (n := counter.view.node(name))]
    down = [node for node in down if not_ready(node)]
    if not down:
        return
    for rule, dead in zip(counter.rules, domains.dead, strict=False):
        key = rule.topology_key
        if key == marks.HOSTNAME:
            hosts = domains_named(key, (node.name for node in down))
            message = (
                f"Pods are still bound to NotReady {hosts}. Bring the node back, or delete it."
            )
            yield Blocker(Reason.DOMAIN_UNAVAILABLE, message)
        held = {node.labels[key] for node in down if node.labels.get(key) in dead}
        if lost := [domain for domain in held if all(map(not_ready, dead[domain]))]:
            names = few(node.name for domain in lost for node in dead[domain])
            yield Blocker(
                Reason.DOMAIN_UNAVAILABLE,
                f"Every node in {domains_named(key, lost)} is NotReady ({names}), and pods are "
                "still bound there. Bring one back, or add a node there.",
            )


def _counts_a_pod(counter: SkewCounter) -> bool:
    paths, rules = counter.topology_domains.path, len(counter.rules)
    return any(any(stranded.values()) for stranded in counter.stranded) or any(
        count and name in paths and paths[name][:rules].count(None) < rules
        for name, count in counter.layout.items()
    )


def _nothing_counted(counter: SkewCounter) -> Blocker:
    opening = "No constraint counts these pods"
    domains, occupied = counter.topology_domains, counter.nodes()
    keys = [rule.topology_key for rule in counter.rules] or [marks.ZONE, marks.HOSTNAME]
    nodes = [counter.view.node(name) for name in occupied]
    hosts = domains_named(marks.HOSTNAME, occupied)
    states = {unavailable(node) if node and keys[-1] in node.labels else None for node in nodes}
    if None not in states:
        message = (
            f"{opening}: all are on {hosts}, which cannot take pods "
            f"({few(filter(None, states))}). Bring the node back, or drain it."
        )
        return Blocker(Reason.DOMAIN_UNAVAILABLE, message)
    if domains.cells and not any(domains.live[: len(counter.rules)]):
        message = (
            f"{opening}, as no node that these pods can use has the label {few(keys)}. "
            "Label the nodes, or correct the topologyKey."
        )
    elif not domains.cells and (tainted := next(_taints_in_the_way(counter, nodes), None)):
        # Restarted pods would be Pending, or come back to the same nodes.
        message = f"{opening}, as no available node takes them: {tainted}."
    else:
        pods = sum(occupied.values())
        message = (
            f"{opening}, so the skew is 0 only by not counting {pods} pod{'s' * (pods > 1)} on "
            f"{hosts}, in no domain. {LABEL_OR_RESTART}"
        )
    return Blocker(Reason.DOMAIN_MISSING, message)


def _taints_in_the_way(counter: SkewCounter, nodes: Iterable[Node | None]) -> Iterator[str]:
    for node in sorted(filter(None, nodes), key=attrgetter("name")):
        found = (
            f"node {node.name} has the taint {taints_named(taints)}. Remove it, or "
            + to_tolerate(taints, criteria)
            for criteria in counter.topology_domains.criteria
            if criteria.selects(node) and (taints := criteria.barring_taints(node))
        )
        yield from sorted(found)
