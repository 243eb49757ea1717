"""Advice for workloads that are balanced together, as their constraints count each other's pods."""

from collections.abc import Iterator

from respread.model.group import Group
from respread.planning.solver.phrases import domains_named, few
from respread.planning.solver.skew import SkewCounter


def members_in_one_domain(counter: SkewCounter, group: Group) -> Iterator[str]:
    """Names the members that have all their pods in one domain, under the first rule with any."""
    if len(group.members) < 2:
        return
    domains = counter.topology_domains
    for index, rule in enumerate(counter.rules):
        if len(domains.live[index]) < 2:
            continue
        key, found = rule.topology_key, []
        for member in group.members:
            # The view has the pods where the plan leaves them.
            pods = (counter.view.current(pod) for pod in member.pods)
            nodes = [counter.view.node(pod.node) for pod in pods if pod and pod.live and pod.node]
            places = {node.labels.get(key) if node else None for node in nodes}
            if len(nodes) > 1 and len(places) == 1 and (place := places.pop()) is not None:
                found.append(f"{member.ref.qualified} is wholly in {domains_named(key, [place])}")
        if found:
            # Under a hard constraint the scheduler would refuse the moves that a policy asks for.
            hard = any(spread.hard for pod in group.pods for spread in pod.shape.spreads)
            or_policy = "" if hard else ", or give the policy constraints of its own"
            yield (
                f"{few(found)}: the pods' own constraints count these workloads together. To "
                f"spread each by itself, narrow each labelSelector to its own workload{or_policy}."
            )
            return
