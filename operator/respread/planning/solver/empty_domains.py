"""Explains the skew that is due to domains with no usable node."""

from collections.abc import Iterable, Mapping, Sequence

from respread.model.group import Group
from respread.model.objects import Pod
from respread.model.plan import Blocker, Measure
from respread.model.reasons import Reason
from respread.planning.scheduler.topology import being_removed, unavailable
from respread.planning.solver.phrases import (
    domains_named,
    few,
    or_prewarm,
    protection_of,
    volumes_keep,
)
from respread.planning.solver.reach import Destination
from respread.planning.solver.skew import SkewCounter
from respread.planning.workloads.protections import Protection


def _shares_unmet(measure: Measure, domains: Sequence[str]) -> str:
    """Says, under weights, how many pods these domains should hold."""
    if not measure.shares:
        return ""
    share = sum(measure.shares.get(domain, 0) for domain in domains)
    # Pods on nodes without the label are divided too, though they count in no domain.
    pods = max(sum(measure.domains.values()), round(sum(measure.shares.values())))
    return f" The share there is {share:g} of {pods} pods."


class EmptyDomains:
    def __init__(
        self,
        counter: SkewCounter,
        group: Group,
        pods: Sequence[Pod],
        protections: Mapping[str, Protection | None],
    ) -> None:
        self._counter, self._group = counter, group
        self._pods, self._protections = pods, protections

    def blockers(self, index: int, measure: Measure) -> Iterable[Blocker]:
        counter = self._counter
        rule, dead = counter.rules[index], counter.topology_domains.dead[index]
        key, tally = rule.topology_key, counter.tallies[index]
        if outliers := counter.unavailable_outliers(index):
            nodes = [node for domain in outliers for node in dead[domain]]
            states = " or ".join(sorted({unavailable(node) or "" for node in nodes}))
            yield Blocker(
                Reason.DOMAIN_UNAVAILABLE,
                f"Every node in {domains_named(key, outliers)} is {states} "
                f"({few(node.name for node in nodes)}). Bring one back, or add a node there."
                + self._also_needed(index, outliers)
                + _shares_unmet(measure, outliers),
            )
        present = tally.size + len(dead)
        missing = [d for d in measure.missing if counter.skewed_while_empty(index, d)]
        if excluded := [domain for domain in missing if self._unselected(index, [domain])]:
            yield Blocker(
                Reason.DOMAIN_MISSING,
                f"The pods' node selector or affinity rules out {domains_named(key, excluded)}, "
                "which the policy lists. Widen that, or change the constraint in spec.constraints."
                + _shares_unmet(measure, excluded),
            )
        if missing := [domain for domain in missing if domain not in excluded]:
            also = self._also_needed(index, missing)
            prewarm = "" if also else or_prewarm(self._group, rule)
            yield Blocker(
                Reason.DOMAIN_MISSING,
                f"No node that these pods can use is in {domains_named(key, missing)}. Add one"
                f"{prewarm}.{also}{_shares_unmet(measure, missing)}",
            )
        too_few = present + len(measure.missing) < (rule.min_domains or 0)
        if too_few and counter.skewed_while_empty(index, ""):
            yield Blocker(
                Reason.DOMAIN_MISSING,
                f"The minDomains setting asks for {rule.min_domains} domains of {key}, and "
                f"nodes make {present}. {self._for_more_domains(index)}",
            )

    def _for_more_domains(self, index: int) -> str:
        if self._unselected(index, ()):
            return (
                "The pods' node selector or affinity allows no other. Widen that, or lower "
                "minDomains."
            )
        if also := self._also_needed(index, ()):
            return f"Add nodes in another.{also}"
        return (
            "Add nodes in another, or name them all in spec.constraints[].domains so that they "
            "can be prewarmed."
        )

    def _destination(self, index: int, domains: Sequence[str]) -> Destination:
        counter = self._counter
        return Destination(counter.rules[index].topology_key, domains, counter.present(index))

    def _unselected(self, index: int, domains: Sequence[str]) -> bool:
        criteria = self._counter.topology_domains.criteria
        return self._destination(index, domains).ruled_out_by(criteria)

    def _also_needed(self, index: int, domains: Sequence[str]) -> str:
        """Says what would keep every pod off a node in these domains, or in a new one if none."""
        if any(pod.live and not pod.node for pod in self._group.pods):
            return ""  # The node may be what a Pending pod waits for.
        counter, there = self._counter, self._destination(index, domains)
        counts, even = counter.tallies[index].counts, counter.shares[index].even
        pinned, protected = [], []
        for pod in self._pods:
            node = counter.view.node(pod.node or "")
            home = node.labels.get(there.key, "") if node else ""
            if home in domains:
                return ""
            if even and counts.get(home) == 1:
                continue  # Its move would only leave another domain empty.
            stranger = pod.uid in counter.strangers  # No plan moves it, whatever its volumes.
            if not stranger and there.out_of_reach(counter.view.snapshot, pod):
                pinned.append(pod)
            elif node and being_removed(node):
                return ""  # The drain evicts it, and its replacement could go there.
            elif stranger or self._protections.get(pod.name):
                protected.append(pod)
            else:
                return ""
        if not (pinned or protected):
            return ""
        rest = protection_of(protected, self._protections)[1] if protected else volumes_keep(pinned)
        return f" A node alone would not help. {rest}"
