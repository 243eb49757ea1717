"""Counts a group's pods under each of its rules, and scores the result."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, filterfalse, islice
from operator import attrgetter, itemgetter
from typing import Any

from msgspec.structs import replace

from respread.model.group import Group, Rule
from respread.model.objects import Pod
from respread.model.plan import LISTED_EMPTY_DOMAINS, Measure
from respread.model.shape import Shape
from respread.planning.scheduler.domain_counts import DomainCounts
from respread.planning.scheduler.topology import unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.domains import TopologyDomains, topology_domains_for
from respread.planning.solver.shares import (
    EVEN,
    Shares,
    Surpluses,
    declared_shares,
    has_unequal_shares,
    shares_of,
)

# Lower is better: max(skew, maxSkew) of each rule over the domains that can take pods, then the
# pods shared with sibling groups, negated.
Objective = tuple[int, ...]
Mask = tuple[bool, ...]  # which rules count a pod

_NODE, _COUNT = attrgetter("node"), itemgetter(1)
_NOWHERE = Counter[str]()  # never written


class Colocation:
    """Where a policy's other groups are, for `colocate`.

    Two groups share, in a domain, as many pods as the smaller has there. The sum over all pairs is
    one number for the whole policy, which each group's plan can only raise: so they settle.
    """

    def __init__(self, view: View, key: str, layouts: Sequence[Mapping[str, int]]) -> None:
        self._view, self.key = view, key
        self.nodes = {name for layout in layouts for name in layout}
        self._sizes: dict[str, list[int]] = {}
        for layout in layouts:
            for domain, count in self.by_domain(layout).items():
                self._sizes.setdefault(domain, []).append(count)

    def by_domain(self, layout: Mapping[str, int]) -> Counter[str]:
        counts = Counter[str]()
        for name, count in layout.items():
            node = self._view.node(name)
            if node and self.key in node.labels:
                counts[node.labels[self.key]] += count
        return counts

    def gain(self, domain: str | None, nth: int) -> int:
        """Returns how many more pods are shared once a group has its nth pod in the domain."""
        return sum(size >= nth for size in self._sizes.get(domain, ())) if domain is not None else 0

    def draws(self, counts: Counter[str]) -> bool:
        """Whether some pod would add more elsewhere than where it is."""
        least = min((self.gain(d, n) for d, n in counts.items() if n), default=0)
        return any(self.gain(domain, counts[domain] + 1) > least for domain in self._sizes)

    def shared(self, counts: Mapping[str, int]) -> int:
        return sum(min(n, size) for d, n in counts.items() for size in self._sizes.get(d, ()))


class SkewCounter:
    """Keeps a group's pod counts per domain, under each rule, as moves are tried."""

    def __init__(
        self, view: View, group: Group, pods: Sequence[Pod], siblings: Sequence[Mapping[str, int]]
    ) -> None:
        self.view = view
        # Moves never change the number of pods, so a percentage is one number for the whole plan.
        self.rules = tuple([rule.for_pods(len(pods)) for rule in group.rules])
        self._limits = [rule.max_skew for rule in self.rules]
        colocate = group.policy.spec.colocate
        self.colocation = (
            Colocation(view, colocate.topology_key, siblings) if colocate and siblings else None
        )
        shapes = set(map(attrgetter("shape"), pods))
        self.topology_domains: TopologyDomains = topology_domains_for(
            view,
            shapes or [group.template.shape if group.template else Shape()],
            tuple(rule.topology_key for rule in self.rules),
            self.colocation.key if self.colocation else None,
            group.platform,
            by_default=any(rule.default for rule in self.rules),
        )
        hosts = list(filter(None, map(_NODE, pods)))
        self.layout: dict[str, int] = dict(Counter(hosts))
        self._objective: Objective | None = None  # kept until the next `shift`
        self.strangers: dict[str, Pod] = {}  # counted by some rule, and not the group's
        self.shares: list[Shares] = []
        self.tallies: list[DomainCounts] = []  # surpluses of the domains that can take pods
        self.stranded: list[dict[str, int]] = []  # pods in those that cannot
        for index, rule in enumerate(self.rules):
            nodes = hosts
            if rule.selector is not None:
                counted = [p for p in view.select(group.namespace, rule.selector) if p.live]
                nodes, own = [p.node for p in counted if p.node], {pod.uid for pod in pods}
                self.strangers |= {p.uid: p for p in counted if p.node and p.uid not in own}
            self._count(index, nodes)
        self.together = self.colocation.by_domain(self.layout) if self.colocation else _NOWHERE
        self.shared = self.colocation.shared(self.together) if self.colocation else 0

    def mask(self, pod: Pod) -> Mask:
        own = pod.uid not in self.strangers
        return tuple([r.selector.matches(pod.labels) if r.selector else own for r in self.rules])

    def objective(self) -> Objective:
        if self._objective is None:
            found = [*self._limits, -self.shared]
            for index, tally in enumerate(self.tallies):
                if (skew := tally.skew) > found[index]:
                    found[index] = skew
            self._objective = tuple(found)
        return self._objective

    def objective_if_moved(self, mask: Mask, source: str, target: str) -> Objective:
        leaves, reaches = self.topology_domains.path[source], self.topology_domains.path[target]
        found = list(self.objective())
        for index, tally in enumerate(self.tallies):
            old, new = leaves[index], reaches[index]
            if old is None or new is None or self.colocation:
                self.shift(mask, source, target)
                objective = self.objective()
                self.shift(mask, target, source)
                return objective
            if mask[index] and old != new:
                skew, limit = tally.skew_if_moved(old, new), self._limits[index]
                found[index] = skew if skew > limit else limit
        self.layout.setdefault(target, 0)  # Later searches start from the nodes that were tried.
        return tuple(found)

    @property
    def content(self) -> bool:
        """Whether it is plain that no move could gain anything."""
        if list(self.objective()[:-1]) != self._limits:
            return False
        return self.colocation is None or not self.colocation.draws(self.together)

    def closed_by(self, node: str) -> Rule | None:
        """Returns a rule that gives the node's domain the weight 0, if there is one."""
        labels = found.labels if (found := self.view.node(node)) else {}
        return next((r for r in self.rules if labels.get(r.topology_key) in r.closed), None)

    def open_skew(self, index: int) -> int:
        """Returns a rule's skew against the emptiest domain that a move could go to."""
        tally, shares = self.tallies[index], self.shares[index]
        if shares.even:
            return tally.skew
        takers = (surplus for domain, surplus in tally.counts.items() if shares.weights[domain])
        return shares.skew_between(min(takers, default=tally.most), tally.most)

    def skewed_while_empty(self, index: int, domain: str) -> bool:
        """Whether a domain that holds no pod is enough to put a rule over its limit."""
        shares, most = self.shares[index], max(self._surpluses(index), default=0)
        return shares.skew_between(shares.surplus(domain, 0), most) > self.rules[index].max_skew

    def unavailable_outliers(self, index: int) -> list[str]:
        """Returns the unavailable domains that are enough to put a rule over its limit."""
        shares, limit = self.shares[index], self.rules[index].max_skew
        surpluses, dead = self._surpluses(index), self.topology_domains.dead[index]
        least, most = min(surpluses, default=0), max(surpluses, default=0)
        return [
            domain
            for domain, own in zip(dead, surpluses, strict=False)
            if own or shares.weights.get(domain) != 0
            if max(shares.skew_between(own, most), shares.skew_between(least, own)) > limit
        ]

    def _surpluses(self, index: int) -> list[int]:
        """Returns the surplus of each unavailable domain, then the extremes of the others."""
        tally, stranded, shares = self.tallies[index], self.stranded[index], self.shares[index]
        dead = [shares.surplus(d, stranded.get(d, 0)) for d in self.topology_domains.dead[index]]
        return [*dead, tally.least, tally.most] if tally.size else dead

    def counts_at(self, node: str) -> list[int]:
        """The surplus of the node's domain under each rule. Without weights, that is its pods."""
        path, found = self.topology_domains.path[node], []
        for index, tally in enumerate(self.tallies):
            domain = path[index]
            found.append(0 if domain is None else tally.counts.get(domain, 0))
        return found

    def shift(self, mask: Mask, source: str, target: str) -> None:
        """Counts one pod as moved."""
        leaves, reaches = self.topology_domains.path[source], self.topology_domains.path[target]
        self._objective = None
        for index, tally in enumerate(self.tallies):
            old, new = leaves[index], reaches[index]
            if not mask[index] or old == new:
                continue
            if old is not None and new is not None:
                tally.add(old, -1)
                tally.add(new, 1)
            elif new is not None:
                self._shift_from_outside(index, source, new, 1)
            elif old is not None:
                self._shift_from_outside(index, target, old, -1)
        self.layout[source] = self.layout.get(source, 0) - 1
        self.layout[target] = self.layout.get(target, 0) + 1
        if self.colocation:
            if (old := leaves[-1]) is not None:
                self.shared -= self.colocation.gain(old, self.together[old])
                self.together[old] -= 1
            if (new := reaches[-1]) is not None:
                self.together[new] += 1
                self.shared += self.colocation.gain(new, self.together[new])

    def changes_shares(self, index: int, name: str) -> bool:
        """Whether a move from the node adds to the pods that a rule's unequal weights divide."""
        rule, path = self.rules[index], self.topology_domains.path.get(name)
        if not rule.weights or path is None or path[index] is not None:
            return False
        in_none = self._unavailable_domain(index, name) is None
        return in_none and has_unequal_shares(rule, self.present(index))

    def nodes(self) -> dict[str, int]:
        """The group's pods on each node that has any, by name."""
        return dict(sorted(filter(_COUNT, self.layout.items())))

    def on_closed_nodes(self) -> list[tuple[str, int]]:
        """Returns the nodes that have pods of the group and can take none, each with how many."""
        closed = filterfalse(self.topology_domains.position.__contains__, self.layout)
        return [(name, self.layout[name]) for name in closed if self.layout[name]]

    def uncounted(self) -> dict[str, int]:
        """Returns the group's pods that no rule counts, by node, except on unavailable nodes."""
        paths, rules, found = self.topology_domains.path, len(self.rules), {}
        has_domains = any(tally.size for tally in self.tallies)
        for name, count in self.on_closed_nodes():
            path = paths.get(name)
            if path is None or (has_domains and path[:rules].count(None) == rules):
                node = self.view.node(name)
                if path is None or (node and not unavailable(node)):
                    found[name] = count
        return found

    def readings(self) -> list[dict[str, int]]:
        """For each rule, the pods in every domain that has any."""
        return [
            dict(filter(_COUNT, (self._pods(index) | stranded).items()))
            for index, stranded in enumerate(self.stranded)
        ]

    def measures(self, before: Sequence[Mapping[str, int]]) -> tuple[Measure, ...]:
        """Builds the report for users, from earlier `readings` and the present ones."""
        live, dead = self.topology_domains.live, self.topology_domains.dead
        parts = zip(self.rules, live, dead, before, self.readings(), strict=False)
        measures = (_measure(*part) for part in parts)
        return tuple(map(self._with_shares, range(len(self.rules)), measures))

    def _with_shares(self, index: int, measure: Measure) -> Measure:
        rule = self.rules[index]
        if not rule.weights:
            return measure
        # A move from a node in no domain adds to the pods that are divided.
        shares, after = (
            declared_shares(rule, *self._to_divide(index, counts))
            for counts in (measure.domains, measure.domains_after)
        )
        return replace(
            measure,
            skew=shares.skew(measure.domains),
            skew_after=after.skew(measure.domains_after),
            shares={domain: shares.share(domain) for domain in measure.domains},
        )

    def _to_divide(self, index: int, counts: Mapping[str, int]) -> tuple[int, list[str]]:
        """Returns the pods that a rule's weights divide, and its domains that have nodes."""
        if present := self.present(index):
            return sum(counts.values()), present
        paths = self.topology_domains.path  # No node has the label, so no pod is in a domain.
        return sum(count for node, count in self.layout.items() if node in paths), present

    def present(self, index: int) -> list[str]:
        """Returns a rule's domains that have nodes, available or not."""
        return [*self.topology_domains.live[index], *self.topology_domains.dead[index]]

    def _pods(self, index: int) -> dict[str, int]:
        shares, surpluses = self.shares[index], self.tallies[index].counts
        if shares.even:
            return surpluses
        return {domain: shares.pods_in(domain, surplus) for domain, surplus in surpluses.items()}

    def _count(self, index: int, nodes: list[str]) -> None:
        """Adds a rule's tally. `nodes` has the node of each pod that it counts."""
        self.stranded.append({})
        paths = self.topology_domains.path
        domains: Iterable[Any] = map(itemgetter(index), filter(None, map(paths.get, nodes)))
        counts = dict(Counter(domains))
        if counts.pop(None, 0):
            for node in nodes:
                if node in paths and paths[node][index] is None:
                    self._strand(index, node, 1)
        shares, tally = self._tally(index, counts)
        self.shares.append(shares)
        self.tallies.append(tally)

    def _tally(self, index: int, counts: dict[str, int]) -> tuple[Shares, DomainCounts]:
        rule, live = self.rules[index], self.topology_domains.live[index]
        shares = EVEN
        if rule.weights:
            shares = shares_of(rule, *self._to_divide(index, counts | self.stranded[index]))
        if shares.even:
            return shares, DomainCounts(len(live), counts)
        return shares, Surpluses(shares, live, counts)

    def _shift_from_outside(self, index: int, name: str, domain: str, amount: int) -> None:
        """Counts pods as moved to a domain from a node in none that can take pods, or back."""
        if self.changes_shares(index, name):
            counts = self._pods(index)
            counts = counts | {domain: counts.get(domain, 0) + amount}
            self.shares[index], self.tallies[index] = self._tally(index, counts)
        else:
            self._strand(index, name, -amount)
            self.tallies[index].add(domain, amount)

    def _strand(self, index: int, name: str, amount: int) -> None:
        if (domain := self._unavailable_domain(index, name)) is not None:
            self.stranded[index][domain] = self.stranded[index].get(domain, 0) + amount

    def _unavailable_domain(self, index: int, name: str) -> str | None:
        node = self.view.node(name)
        domain = node.labels.get(self.rules[index].topology_key) if node else None
        return domain if domain in self.topology_domains.dead[index] else None


def _measure(
    rule: Rule,
    live: Mapping[str, object],
    dead: Mapping[str, object],
    before: Mapping[str, int],
    after: Mapping[str, int],
) -> Measure:
    missing = sorted({name for name in rule.domains if name not in live and name not in dead})
    size = max(len(live) + len(dead) + len(missing), rule.min_domains or 0)
    listed = {*before, *after}
    most_listed = len(listed) + LISTED_EMPTY_DOMAINS
    names = chain(missing, sorted(dead), live)
    while more := list(islice(names, most_listed - len(listed))):
        listed.update(more)
    blank = dict.fromkeys(sorted(listed), 0)
    domains = {**blank, **before}
    return Measure(
        topology_key=rule.topology_key,
        max_skew=rule.max_skew,
        skew=_skew(before, size),
        skew_after=_skew(after, size),
        domains=domains,
        domains_after=domains if after == before else {**blank, **after},
        unlisted_empty=size - len(listed),
        unavailable=tuple(sorted(listed.intersection(dead))),
        missing=tuple(missing),
    )


def _skew(occupied: Mapping[str, int], size: int) -> int:
    if not occupied:
        return 0
    return max(occupied.values()) - (min(occupied.values()) if len(occupied) == size else 0)
