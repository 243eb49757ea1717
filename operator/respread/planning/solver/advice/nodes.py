"""Advice on nodes and domains that a group's pods cannot use, or are not counted on."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from respread.model import marks
from respread.model.group import Group, Rule
from respread.model.objects import Node
from respread.model.plan import Measure
from respread.model.policy import Allow
from respread.model.selector import Selector
from respread.model.shape import Shape, Taint
from respread.planning.scheduler.topology import NodeCriteria, Topology
from respread.planning.solver.phrases import domains_named
from respread.planning.solver.skew import SkewCounter
from respread.planning.solver.tolerations import taints_named, to_tolerate
from respread.planning.solver.uncounted import LABEL_OR_RESTART
from respread.planning.workloads.platforms import any_architecture, on_platform

_CONTROL_PLANE = (marks.CONTROL_PLANE, "node-role.kubernetes.io/master")
# With this many hosts to choose from, a node that is set aside for others is no news.
_ENOUGH_HOSTS = 3


class _Hidden(NamedTuple):
    """The domains of one key that have no node for some pods."""

    unselected: list[str]
    tainted: dict[str, tuple[Taint, ...]]  # with the taints in the way on one node there


def without_labels(counter: SkewCounter) -> Iterator[str]:
    domains = counter.topology_domains
    if not any(counter.layout.values()):
        return
    if uncounted := counter.uncounted():
        yield (
            f"Pods on {domains_named(marks.HOSTNAME, uncounted)} are not counted: such a node is "
            "gone, lacks a topology key, has a taint that they do not tolerate for good, is "
            "outside their node selector or affinity, or is of a platform where none of them is "
            f"Ready. {LABEL_OR_RESTART}"
        )
    for rule, live, dead in zip(counter.rules, domains.live, domains.dead, strict=False):
        if not live and not dead and domains.cells:
            yield (
                f"No node that these pods can use has the label {rule.topology_key}, so no pod "
                "counts under it. Label the nodes, or correct the topologyKey."
            )


def hidden_domains(
    counter: SkewCounter, group: Group, measures: Sequence[Measure]
) -> Iterator[str]:
    """Says why pods share a domain although the cluster has more, under the first such rule."""
    if group.template is None:
        return
    shape, domains, topology = group.template.shape, counter.topology_domains, counter.view.topology
    criteria = NodeCriteria.of(shape)
    for index, (rule, measure) in enumerate(zip(counter.rules, measures, strict=True)):
        key, live, dead = rule.topology_key, domains.live[index], domains.dead[index]
        size = len(live) + len(dead)
        if key == marks.HOSTNAME and size >= (2 if rule.default else _ENOUGH_HOSTS):
            continue
        most = max((n for d, n in measure.domains_after.items() if d in live), default=0)
        if most < 2 or len(topology.domains(key)) <= size:
            continue
        find = partial(_hidden, topology, criteria, group.platform, key)
        hidden = topology.cached(("hidden domains", criteria, group.platform, key), find)
        tainted = {
            domain: taints
            for domain, taints in hidden.tainted.items()
            if domain not in live
            and domain not in rule.closed
            and (size == 1 or all(t.key not in _CONTROL_PLANE for t in taints))
        }
        found = [_on_taints(key, tainted, criteria)] if tainted else []
        reported = measure.missing or (rule.min_domains or 0) > 1
        if size == 1 and hidden.unselected and not (reported or _chosen(rule, shape)):
            found.append(_on_one_domain(key, next(iter(live)), hidden.unselected))
        if found:
            yield from found
            return


def of_other_architectures(topology: Topology, group: Group) -> Iterator[str]:
    """Names the zones and the like that only their nodes' architecture keeps the pods from."""
    if group.template is None or not group.platform.uses(marks.ARCH):
        return
    criteria, platform = NodeCriteria.of(group.template.shape), group.platform
    any_arch = any_architecture(platform)

    def find(key: str) -> list[str]:
        def open_to(nodes: list[Node], among: Selector) -> bool:
            return any(on_platform(n, among) and criteria.eligible(n) for n in nodes)

        domains = topology.domains(key).items()
        return [
            d for d, nodes in domains if open_to(nodes, any_arch) and not open_to(nodes, platform)
        ]

    for key in (rule.topology_key for rule in group.rules if rule.topology_key != marks.HOSTNAME):
        if found := topology.cached(("other arch", criteria, platform, key), partial(find, key)):
            yield (
                f"The pods are not spread to {domains_named(key, found)}, where the nodes have an "
                "architecture that none of them runs on. If their images support it, add "
                f"{Allow.OTHER_ARCHITECTURES} to spec.rebalance.allow."
            )


def _hidden(topology: Topology, criteria: NodeCriteria, platform: Selector, key: str) -> _Hidden:
    hidden = _Hidden([], {})
    for domain, nodes in topology.domains(key).items():
        suitable = [node for node in nodes if on_platform(node, platform)]
        selected = [node for node in suitable if criteria.selects(node)]
        if suitable and not selected:
            hidden.unselected.append(domain)
        elif selected and (taints := min(map(criteria.barring_taints, selected), key=len)):
            hidden.tainted[domain] = taints
    return hidden


def _chosen(rule: Rule, shape: Shape) -> bool:
    """Whether the pods name their domain themselves, and nobody asked to spread them over more."""
    selectors = (shape.node_selector, *(term.labels for term in shape.node_affinity or ()))
    return rule.default and any(selector.uses(rule.topology_key) for selector in selectors)


def _on_one_domain(key: str, domain: str, others: list[str]) -> str:
    return (
        f"The pods' node selector or affinity allows only {domains_named(key, [domain])}, though "
        f"the cluster also has {domains_named(key, others)}. Widen it, or add nodes that it "
        "allows. To have such a lack reported, set minDomains or domains in spec.constraints."
    )


def _on_taints(key: str, tainted: dict[str, tuple[Taint, ...]], criteria: NodeCriteria) -> str:
    taints = tainted[min(tainted)]
    alike = [domain for domain in tainted if tainted[domain] == taints]
    return (
        f"The taint {taints_named(taints)} keeps the pods off {domains_named(key, alike)}, so they "
        f"share the rest. If they may run there, {to_tolerate(taints, criteria)}."
    )
