"""The placeholders of mode OnDemand: only where a new node would lower the skew."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product

from msgspec.structs import replace

from respread.model.group import Rule
from respread.model.objects import Node, Pod
from respread.planning.pending import RuleCounts, feasible_nodes, unschedulable
from respread.planning.prewarming.demand import Demand, Need
from respread.planning.prewarming.node_templates import labels_for, new_nodes
from respread.planning.prewarming.placeholders import needs_distinct_hosts
from respread.planning.scheduler import fit
from respread.planning.scheduler.topology import being_removed, not_ready, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.in_flight import as_scheduled, with_moves_done
from respread.planning.solver.shares import has_unequal_shares, shares_of
from respread.planning.solver.solve import Solution, solve
from respread.planning.workloads.replacement import successor

_MAX_SIMULATED_DOMAINS = 32
_MAX_CROSSINGS = 8
_MAX_PENDING_TRIED = 50


class OnDemand(Demand):
    def needs(self, solution: Solution) -> list[Need]:
        """Returns the needs, by planning with and without simulated new nodes."""
        pending = unschedulable(self._state.view, self._group)
        needs: dict[tuple[str, str], Need] = {}
        for index, rule in self._rules.items():
            lacking = self._for_pending(rule, pending)
            measure = solution.measures[index]
            if not (self._own or lacking or measure.skew_after > measure.max_skew):
                continue
            now, real = measure.domains, self._current_plan.measures[index].domains_after
            ideal = self._counts_with_new_nodes(index, rule)
            for domain in sorted({*ideal, *lacking}):
                have, could = now.get(domain, 0), real.get(domain, 0)
                should = ideal.get(domain, 0)
                needs[rule.topology_key, domain] = Need(
                    key=rule.topology_key,
                    domain=domain,
                    keep=max(should - have, lacking[domain]),
                    served=max(could - have, 0),
                    lacking=max(should - could, lacking[domain]),
                )
            if any(need.lacking for need in needs.values()):
                break  # room for this rule may serve the later ones too
        return [need for need in needs.values() if need.keep]

    def possible_nodes(self, rule: Rule) -> list[Node]:
        """Simulates the nodes that an autoscaler could add under the rule's key."""
        return list(self._new_nodes_in(rule, self._domains(rule)[:_MAX_SIMULATED_DOMAINS]))

    @cached_property
    def _current_plan(self) -> Solution:
        return self._solve(self._freed)

    def _solve(self, view: View) -> Solution:
        # Nodes of any age count: a placeholder holds a new one until it is old enough to be used.
        known = self._state
        return solve(
            view, self._group, known.movable, known.now, in_flight=known.in_flight, explain=False
        )

    def _counts_with_new_nodes(self, index: int, rule: Rule) -> Mapping[str, int]:
        """Returns the planned pods per domain, with new nodes if those lower the skew."""
        real = self._current_plan.measures[index]
        if real.skew_after <= real.max_skew:
            return real.domains_after
        after = with_moves_done(self._freed, self._group, self._state.in_flight).view
        for move in self._current_plan.moves:
            old = self._state.pod(move.pod)
            after.add(replace(successor(after.snapshot, old), uid=old.uid, node=move.target))
        counts, domains = real.domains_after, self._domains(rule)
        shares = shares_of(rule, sum(counts.values()), {*counts, *domains})
        surplus = {d: shares.surplus(d, counts.get(d, 0)) for d in (*counts, *domains)}
        most = max(surplus.values(), default=0)
        short = (domain for domain in domains if surplus[domain] < most)
        emptiest = sorted(short, key=surplus.__getitem__)[:_MAX_SIMULATED_DOMAINS]
        wanting = (domain for domain in emptiest if self._wants_node(after, rule, domain))
        nodes = list(self._new_nodes_in(rule, wanting))
        if not nodes:
            return counts
        view = self._freed.copy()
        for node in nodes:
            view.add_node(node)
        ideal = self._solve(view)
        # The objective overlooks a missing domain, and one that is down can mask the reported skew.
        gains = (
            ideal.measures[index].skew_after < real.skew_after
            or ideal.objective_after[index] < self._current_plan.objective_after[index]
        )
        return ideal.measures[index].domains_after if gains else counts

    def _wants_node(self, view: View, rule: Rule, domain: str) -> bool:
        """Whether the domain is missing or full. One that is down or cordoned gets no node."""
        nodes = self._nodes_in(rule.topology_key, domain)
        if all(map(unavailable, nodes)):
            return self._is_missing(rule.topology_key, domain)
        return not self._has_room(view, nodes)

    def _is_missing(self, key: str, domain: str) -> bool:
        """Whether the domain has no node to stay, or its placeholders still wait for its first.

        Every node joins NotReady, and keeps a taint that says so for a moment after it has turned
        Ready. Placeholders tolerate that one, so they can be bound before the node is available.
        """
        nodes = self._nodes_in(key, domain)
        if all(map(being_removed, nodes)):
            return True
        if not all(map(unavailable, nodes)):
            return False
        prefix, waiting = self._factory.prefix(key, domain), {n.name for n in nodes if not_ready(n)}
        return any(
            pod.live and pod.name.startswith(prefix) and (pod.node is None or pod.node in waiting)
            for pod in self._own
        )

    def _for_pending(self, rule: Rule, pending: Sequence[Pod]) -> Counter[str]:
        """Counts, per missing domain, the Pending pods that their constraints allow only there.

        An autoscaler serves other Pending pods without our help.
        """
        key, lacking = rule.topology_key, Counter[str]()
        missing = (domain for domain in self._domains(rule) if self._is_missing(key, domain))
        nodes = list(self._new_nodes_in(rule, missing)) if pending else []
        if not nodes:
            return lacking
        view, counts = as_scheduled(self._freed, self._group), RuleCounts(self._freed, self._group)
        blocked = [pod for pod in pending[:_MAX_PENDING_TRIED] if _only_spread(view, pod, counts)]
        for node in nodes:
            view.add_node(node)
        for pod in blocked:
            fitting = filter(fit.filters(view, pod).passes, feasible_nodes(view, pod, counts))
            if best := min(
                fitting, key=lambda n: (n.name in view.extra, counts.sort_key(n)), default=None
            ):
                view.add(replace(pod, node=best.name))
                counts.add(best)
                if best.name in view.extra:
                    lacking[best.labels[key]] += 1
        return lacking

    def _new_nodes_in(self, rule: Rule, domains: Iterable[str]) -> Iterator[Node]:
        shapes = {self._template.shape, *(pod.shape for pod in self._group.pods)}
        resources = {name for shape in shapes for name, _ in shape.requests}
        keys = {spread.topology_key for shape in shapes for spread in shape.spreads}
        keys.update(each.topology_key for each in self._group.rules)
        distinct = needs_distinct_hosts(self._template)
        count = min(self._state.settings.max_placeholders, len(self._group.pods))
        for domain in domains:
            if labels := labels_for(self._topology, self._criteria, rule.topology_key, domain):
                for crossed in self._crossings(rule):
                    place = " and ".join((domain, *crossed.values()))
                    each = count if distinct else 1
                    yield from new_nodes({**labels, **crossed}, place, each, keys, resources)

    def _crossings(self, rule: Rule) -> list[dict[str, str]]:
        """Returns the other domains that a new node may be in, as a spot node may be in any zone.

        Keys are taken to cross where one has unequal weights, unless the nodes show otherwise.
        """
        choices = []
        for other in self._rules.values():
            if other is not rule and any(
                each.weights and has_unequal_shares(each, self._domains(each))
                for each in (rule, other)
            ):
                key, domains = other.topology_key, self._domains(other)
                if domains and not self._nested(rule, other):
                    choices.append([(key, domain) for domain in domains])
        return [dict(labels) for labels in islice(product(*choices), _MAX_CROSSINGS)]

    def _nested(self, one: Rule, other: Rule) -> bool:
        """Whether the nodes show that each domain of one key lies within a domain of the other."""
        pairs = {
            (domain, node.labels.get(other.topology_key))
            for domain in self._domains(one)
            for node in self._nodes_in(one.topology_key, domain)
        }
        sizes = [len(set(side)) for side in zip(*pairs, strict=True)]
        return min(sizes, default=0) > 1 and len(pairs) == max(sizes)


def _only_spread(view: View, pod: Pod, counts: RuleCounts) -> bool:
    nodes = feasible_nodes(view, pod, counts)
    return bool(nodes) and not any(map(fit.filters(view, pod).passes, nodes))
