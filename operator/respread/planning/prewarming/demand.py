"""How many placeholders each domain should have, under either mode of prewarming."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product

from msgspec import Struct
from msgspec.structs import replace

from respread.model import marks
from respread.model.group import Rule
from respread.model.objects import Node, Pod, Template
from respread.model.records import Step
from respread.planning.pending import RuleCounts, bindings, feasible_nodes, unschedulable
from respread.planning.prewarming.node_templates import eligible_domains, labels_for, new_nodes
from respread.planning.prewarming.placeholders import PlaceholderFactory, needs_distinct_hosts
from respread.planning.scheduler import fit
from respread.planning.scheduler.topology import NodeCriteria, being_removed, not_ready, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.group_state import GroupState
from respread.planning.solver.in_flight import as_scheduled, with_moves_done
from respread.planning.solver.shares import has_unequal_shares, shares_of
from respread.planning.solver.solve import Solution, solve
from respread.planning.workloads.platforms import restricted_to
from respread.planning.workloads.replacement import successor
from respread.planning.workloads.rules import widest_key

_MAX_SIMULATED_DOMAINS = 32
_MAX_CROSSINGS = 8
_MAX_PENDING_TRIED = 50
# A scale-out that has made no pod for this long is stuck, and no room is left free for it.
_SCALE_OUT_SECONDS = 120.0
# Long enough for a group whose room a placeholder has taken to make its own again.
_HOLD_SECONDS = 30.0


class Need(Struct, frozen=True, kw_only=True):
    key: str
    domain: str
    keep: int  # at most this many in all
    served: int  # this many of those that run hold room that can be used
    lacking: int  # with fewer than this still waiting for room, make more


class Demand:
    """Computes a group's need for placeholders in each domain."""

    def __init__(
        self, state: GroupState, template: Template, factory: PlaceholderFactory, own: Sequence[Pod]
    ) -> None:
        """Takes the group's existing placeholders as `own`."""
        self._state, self._group = state, state.group
        self._template, self._factory, self._own = template, factory, own
        shape = restricted_to(template.shape, self._group.platform)
        self._criteria = NodeCriteria.of(restricted_to(shape, self._group.open_domains))
        self._placeholder_criteria = NodeCriteria.of(factory.shape)
        self._topology = state.view.topology
        self._pod = Pod(
            namespace=self._group.namespace,
            name="",
            uid="",
            labels=template.labels,
            shape=template.shape,
        )
        self._rules = {
            index: rule
            for index, rule in enumerate(self._group.rules)
            if rule.topology_key != marks.HOSTNAME
        }
        self.wake_at: float | None = None

    def on_demand(self, solution: Solution) -> list[Need]:
        """Returns the needs under OnDemand, by planning with and without simulated new nodes."""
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

    def always(self) -> list[Need]:
        domains = {rule.topology_key: self._domains(rule) for rule in self._rules.values()}
        sizes = {key: len(found) for key, found in domains.items() if found}
        if not sizes:
            return []
        key = widest_key(sizes)
        rule = next(rule for rule in self._rules.values() if rule.topology_key == key)
        if marks.ZONE in sizes and has_unequal_shares(rule, (*domains[key], *rule.closed)):
            key = marks.ZONE  # A ratio of spot nodes must not cost the zones their room.
        needed = self._needed_by_scale_out(key, domains[key]) | self._needed_by_bindings(key)
        return [
            Need(key=key, domain=domain, keep=1, served=1, lacking=1)
            for domain in domains[key]
            if domain not in needed
        ]

    def possible_nodes(self, rule: Rule) -> list[Node]:
        """Simulates the nodes that an autoscaler could add under the rule's key."""
        return list(self._new_nodes_in(rule, self._domains(rule)[:_MAX_SIMULATED_DOMAINS]))

    def is_landing(self, need: Need) -> bool:
        """Whether a replacement is being placed in the domain. A new placeholder would race it."""
        return any(
            move.step in (Step.STARTING, Step.PLACING)
            and self._domain_of(move.target, need.key) == need.domain
            for move in self._state.in_flight
        )

    def last_joined(self, need: Need) -> float:
        """Returns when the domain's newest NotReady node joined, or 0."""
        nodes = self._nodes_in(need.key, need.domain)
        return max((node.ready_since for node in nodes if not_ready(node)), default=0.0)

    @cached_property
    def _freed(self) -> View:
        view = self._state.view.copy()
        for pod in self._own:
            view.remove(pod)
        return view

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

    def _needed_by_scale_out(self, key: str, domains: Sequence[str]) -> set[str]:
        """Returns the domains where a scale-out is about to need the placeholder's room.

        The scheduler preempts only when no node fits, never for the sake of a soft constraint.
        """
        state = self._state
        live = [pod for pod in self._group.pods if pod.live]
        workloads = (member.workload for member in self._group.members)
        replicas = sum(w.replicas for w in workloads if w and not (w.failure or w.paused))
        counts = Counter(self._domain_of(pod.node, key) for pod in live if pod.node)
        expected = replicas - counts.total() - len(state.in_flight)
        until = max((pod.created + _SCALE_OUT_SECONDS for pod in live), default=None)
        if expected <= 0 or (until is not None and until <= state.now):
            return set()
        self.wake_at = until
        usable = [d for d in domains if self._has_room(self._freed, self._nodes_in(key, d))]
        due: set[str] = set()
        while usable and expected and len(due) < len(usable):
            domain = min(usable, key=counts.__getitem__)
            due.add(domain)
            counts[domain] += 1
            expected -= 1
        held = {self._domain_of(pod.node, key) for pod in self._own if pod.live}
        spare = {d for d in due & held if d and self._has_room(state.view, self._nodes_in(key, d))}
        return due - spare

    def _needed_by_bindings(self, key: str) -> set[str]:
        """Returns the domains where Pending pods are to be bound in the placeholder's room."""
        state = self._state

        def planned(view: View) -> Counter[str | None]:
            made = bindings(view, self._group, state.now).bindings
            return Counter(self._domain_of(binding.node, key) for binding in made)

        if not (state.settings.allow_binding and (due := planned(self._freed))):
            return set()
        held = {self._domain_of(pod.node, key): pod for pod in self._own if pod.live}
        anyway = planned(state.view)
        short = due - anyway if anyway.total() < due.total() else Counter()
        return {d for d in due if d and (d not in held or (short[d] and self._may_leave(held[d])))}

    def _may_leave(self, placeholder: Pod) -> bool:
        """Whether its room would go to a binding. Two groups could swap placeholders for ever."""
        now, waiting = self._state.now, self._state.snapshot.unbound_placeholders.every()
        node = self._state.snapshot.nodes[placeholder.node or ""]
        rivals = (p for p in waiting if p.live and p.shape.node_selector.matches(node.labels))
        if placeholder.created + _HOLD_SECONDS <= now and not any(
            fit.fits(self._freed, pod, node.name) for pod in rivals
        ):
            return True
        self.wake_at = min(now + _HOLD_SECONDS, self.wake_at or math.inf)
        return False

    def _domains(self, rule: Rule) -> list[str]:
        """Returns the declared or existing domains where both pods and placeholders may run."""
        key = rule.topology_key
        seen = eligible_domains(self._topology, self._criteria, key)
        both = {self._criteria, self._placeholder_criteria}
        return [
            domain
            for domain in dict.fromkeys((*rule.domains, *seen))
            if all(labels_for(self._topology, criteria, key, domain) for criteria in both)
        ]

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

    def _nodes_in(self, key: str, domain: str) -> list[Node]:
        return eligible_domains(self._topology, self._criteria, key).get(domain, [])

    def _domain_of(self, node: str | None, key: str) -> str | None:
        found = self._state.view.node(node or "")
        return found.labels.get(key) if found else None

    def _has_room(self, view: View, nodes: Iterable[Node]) -> bool:
        filters = fit.filters(view, self._pod)
        return any(not unavailable(node) and filters.passes(node, spread=False) for node in nodes)


def _only_spread(view: View, pod: Pod, counts: RuleCounts) -> bool:
    nodes = feasible_nodes(view, pod, counts)
    return bool(nodes) and not any(map(fit.filters(view, pod).passes, nodes))
