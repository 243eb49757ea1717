"""What both modes of prewarming need to know of a group's domains."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec import Struct

from respread.model import marks
from respread.model.group import Rule
from respread.model.objects import Node, Pod, Template
from respread.model.records import Step
from respread.planning.prewarming.node_templates import eligible_domains, labels_for
from respread.planning.prewarming.placeholders import PlaceholderFactory
from respread.planning.scheduler import fit
from respread.planning.scheduler.topology import NodeCriteria, not_ready, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.group_state import GroupState
from respread.planning.workloads.platforms import restricted_to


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

    def _domains(self, rule: Rule) -> list[str]:
        """Returns the declared or existing domains where both pods and placeholders may run."""
        key = rule.topology_key
        # In a pooled group the placeholder can tolerate less than the pod that it copies.
        copies = self._group.policy.spec.prewarm.tolerations is None
        seen = [
            domain
            for domain, nodes in eligible_domains(self._topology, self._criteria, key).items()
            if not copies or any(map(self._placeholder_criteria.tolerates_if_healthy, nodes))
        ]
        both = {self._criteria, self._placeholder_criteria}
        return [
            domain
            for domain in dict.fromkeys((*rule.domains, *seen))
            if all(labels_for(self._topology, criteria, key, domain) for criteria in both)
        ]

    def _nodes_in(self, key: str, domain: str) -> list[Node]:
        return eligible_domains(self._topology, self._criteria, key).get(domain, [])

    def _domain_of(self, node: str | None, key: str) -> str | None:
        found = self._state.view.node(node or "")
        return found.labels.get(key) if found else None

    def _has_room(self, view: View, nodes: Iterable[Node]) -> bool:
        filters = fit.filters(view, self._pod)
        return any(not unavailable(node) and filters.passes(node, spread=False) for node in nodes)
