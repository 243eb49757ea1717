"""The placeholders of mode Always: one in each domain, unless a pod needs its room now."""

import math
from collections import Counter
from collections.abc import Sequence

from respread.model import marks
from respread.model.objects import Pod
from respread.planning.pending import RuleCounts, bindings
from respread.planning.prewarming.demand import Demand, Need
from respread.planning.scheduler import fit
from respread.planning.scheduler.view import View
from respread.planning.solver.shares import has_unequal_shares
from respread.planning.workloads.rules import widest_key

# A scale-out that has made no pod for this long is stuck, and no room is left free for it.
_SCALE_OUT_SECONDS = 120.0
# Long enough for a group whose room a placeholder has taken to make its own again.
_HOLD_SECONDS = 30.0


class Always(Demand):
    def needs(self) -> list[Need]:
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

        def targets(view: View) -> list[str]:
            return [binding.node for binding in bindings(view, self._group, state.now).bindings]

        if not (state.settings.allow_binding and (nodes := targets(self._freed))):
            return set()
        held = {self._domain_of(pod.node, key): pod for pod in self._own if pod.live}
        due = Counter(self._domain_of(node, key) for node in nodes)
        others = targets(state.view)
        anyway = Counter(self._domain_of(node, key) for node in others)
        gains = len(others) < len(nodes) or self._surplus(nodes, key) < self._surplus(others, key)
        short = due - anyway if gains else Counter()

        def needed(domain: str) -> bool:
            if domain in held:
                return bool(short[domain]) and self._may_leave(held[domain])
            # One that is too large for that room goes on asking the autoscaler for a node.
            prefix = self._factory.prefix(key, domain)
            waiting = [pod for pod in self._own if pod.live and pod.name.startswith(prefix)]
            return not waiting or any(fit.fits(self._freed, waiting[0], node) for node in nodes)

        return set(filter(needed, filter(None, due)))

    def _surplus(self, nodes: Sequence[str], key: str) -> int:
        """Sums the surplus of the domain that each pod is bound to. A lower sum is more even."""
        counts, total = RuleCounts(self._state.view, self._group), 0
        for node in filter(None, map(self._state.view.node, nodes)):
            total += counts.sort_key(node)[counts.keys.index(key)][1]
            counts.add(node)
        return total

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
