"""Builds the specs and names of a group's placeholder pods."""

import hashlib
import itertools
from collections.abc import Container, Iterator

from msgspec.structs import replace

from respread.model import marks, units
from respread.model.group import Group
from respread.model.objects import Node, Pod, Template
from respread.model.plan import Placeholder
from respread.model.policy import PrewarmMode
from respread.model.selector import NodeTerm, Selector
from respread.model.shape import PodTerm, Requests, Shape, Toleration
from respread.model.snapshot import Snapshot
from respread.planning.prewarming.tolerations import (
    admits_to_unavailable_nodes,
    for_available_nodes,
    lasting,
)
from respread.planning.scheduler.topology import NodeCriteria, unavailable
from respread.planning.scheduler.view import View
from respread.planning.workloads.platforms import restricted_to
from respread.planning.workloads.replacement import next_template

_MAX_LABEL_LENGTH = 63


def policy_label(policy: str) -> str:
    """Returns the policy's name as a label value, shortened with a digest if it is too long."""
    policy = policy.replace("/", "_")  # of a cluster policy; no name has an underscore
    if len(policy) <= _MAX_LABEL_LENGTH:
        return policy
    digest = marks.group_digest(policy)
    return f"{policy[: _MAX_LABEL_LENGTH - len(digest) - 1]}-{digest}"


def needs_distinct_hosts(template: Template) -> bool:
    hard_keys = (spread.topology_key for spread in template.shape.spreads if spread.hard)
    return _one_per_node(template) or marks.HOSTNAME in hard_keys


class PlaceholderFactory:
    """Makes one group's placeholders.

    A name encodes the domain and the shape, so a change of shape replaces the pods. Comparing the
    pods themselves would replace them for ever wherever admission alters them.
    """

    def __init__(self, snapshot: Snapshot, group: Group, template: Template) -> None:
        self._snapshot, self._group = snapshot, group
        self._labels = {
            marks.PLACEHOLDER_FOR: policy_label(group.policy.name),
            marks.PLACEHOLDER_GROUP: marks.group_digest(group.name),
        }
        self.shape = _shape(snapshot, group, template, Selector.of(self._labels))

    def prefix(self, key: str, domain: str) -> str:
        shape = self.shape
        terms = [f"{term.labels};{term.fields}" for term in shape.node_affinity or ()]
        tolerations = [(t.key, t.operator, t.value, t.effect) for t in shape.tolerations]
        anti_affinity = [str(term.selector) for term in shape.anti_affinity]
        identity = (*self._labels.values(), key, domain)
        spec = (shape.requests, str(shape.node_selector), terms, tolerations, anti_affinity)
        return f"respread-{hashlib.sha256(repr((identity, spec)).encode()).hexdigest()[:16]}-"

    def new(self, key: str, domain: str, avoid: Container[str]) -> Iterator[Placeholder]:
        """Yields new placeholders endlessly, with names that no pod has."""
        prefix, taken = self.prefix(key, domain), self._snapshot.pods.on(self._group.namespace)
        shape = self._shape_in(key, domain)
        for name in (f"{prefix}{number}" for number in itertools.count()):
            if name not in taken and name not in avoid:
                yield replace(self._named(name, key, domain), shape=shape)

    def _shape_in(self, key: str, domain: str) -> Shape:
        """Keeps a new one off unavailable nodes, where it would ask for none and stall a drain.

        Its name stays the same, so that a cordon replaces no placeholder.
        """
        shape = self.shape
        copied = self._group.policy.spec.prewarm.tolerations is None
        if not (copied and any(map(admits_to_unavailable_nodes, shape.tolerations))):
            return shape
        nodes = list(filter(NodeCriteria.of(shape).selects, self._snapshot.nodes.values()))
        shut = (node for node in nodes if node.labels.get(key) == domain and unavailable(node))
        # Fewer tolerations have a price: no node shows the taints of a pool that is at size 0.
        if not any(map(self._will_have_room, shut)):
            return shape
        return replace(shape, tolerations=tuple(for_available_nodes(shape.tolerations, nodes)))

    def _will_have_room(self, node: Node) -> bool:
        """Whether a placeholder fits once the terminating pods and the group's own have left."""
        view, own = View(self._snapshot), {pod.uid for pod in self._group.pods}
        for pod in view.pods_on(node.name):
            if pod.terminating or pod.uid in own:
                view.remove(pod)
        return view.slots(node, self.shape.requests) > 0

    def existing(self, pod: Pod, key: str, domain: str) -> Placeholder:
        return replace(self._named(pod.name, key, domain), node=pod.node, exists=True)

    def _named(self, name: str, key: str, domain: str) -> Placeholder:
        return Placeholder(
            name=name,
            topology_key=key,
            domain=domain,
            shape=self.shape,
            labels=self._labels,
            safe_to_evict=self._group.policy.spec.prewarm.mode is PrewarmMode.ALWAYS,
        )


def _shape(snapshot: Snapshot, group: Group, template: Template, own_selector: Selector) -> Shape:
    pod_shape, config = restricted_to(template.shape, group.platform), group.policy.spec.prewarm
    requests = _requests(snapshot, group, template)
    others = filter(None, (next_template(snapshot, member) for member in group.members[1:]))
    tolerations = lasting(pod_shape.tolerations, [each.shape.tolerations for each in others])
    if config.tolerations is not None:
        tolerations = [Toleration(t.key, t.operator, t.value, t.effect) for t in config.tolerations]
    selector = config.node_selector
    avoided = [own_selector] if needs_distinct_hosts(template) else []
    if _one_per_node(template):
        # Room beside one of the workload's pods is of no use to another.
        avoided += [m.workload.selector for m in group.members if m.workload]
    terms = pod_shape.node_affinity
    nodes = pod_shape.node_selector if selector is None else Selector.of(selector)
    if closed := group.open_domains.requirements:
        nodes = Selector.of({}, *nodes.requirements, *closed)
    return Shape(
        requests=requests,
        limits=tuple(limit for limit in pod_shape.limits if limit[0] in dict(requests)),
        node_selector=nodes,
        node_affinity=terms and tuple(term for term in terms if term != NodeTerm()),
        tolerations=tuple(tolerations),
        anti_affinity=tuple(PodTerm(marks.HOSTNAME, s) for s in avoided if s.requirements),
        priority=marks.PLACEHOLDER_PRIORITY,
        priority_class=marks.PLACEHOLDER_PRIORITY_CLASS,
        grace_seconds=0,
    )


def _requests(snapshot: Snapshot, group: Group, template: Template) -> Requests:
    if (configured := group.policy.spec.prewarm.resources) is not None:
        return tuple(sorted((name, units.amount(name, size)) for name, size in configured.items()))
    largest: dict[str, int] = {}
    others = (next_template(snapshot, member) for member in group.members[1:])
    for each in (template, *filter(None, others)):
        for name, size in each.shape.requests:
            largest[name] = max(size, largest.get(name, 0))
    return tuple(sorted(largest.items()))


def _one_per_node(template: Template) -> bool:
    return bool(template.shape.host_ports) or any(
        term.topology_key == marks.HOSTNAME
        and term.selector is not None
        and term.selector.matches(template.labels)
        for term in template.shape.anti_affinity
    )
