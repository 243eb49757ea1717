"""The operating systems and architectures that a group's pods can be trusted to run on.

The scheduler knows nothing of images, so it puts an amd64 pod on an arm64 node if nothing says not
to. Where the pods are running is the only evidence of what their images can do.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from respread.model import marks
from respread.model.group import Group
from respread.model.objects import Node, Pod
from respread.model.policy import Allow
from respread.model.selector import Requirement, Selector
from respread.model.shape import Shape
from respread.model.snapshot import Snapshot


def platform_of(snapshot: Snapshot, group: Group, kinds: Mapping[str, int]) -> Selector:
    """`kinds` has the number of values that each node label has in the cluster."""
    pods = group.pods
    shapes = {pod.shape for pod in pods} or ({group.template.shape} if group.template else set())
    named = {rule.topology_key for rule in group.rules}
    named.update(key.removeprefix("beta.") for shape in shapes for key in _keys_named(shape))
    values: dict[str, set[str]] = {}
    if Allow.OTHER_ARCHITECTURES not in group.policy.spec.rebalance.allow:
        # A pod that is not Ready may be failing just because its node is the wrong kind.
        proven = [pod for pod in pods if pod.ready_since is not None] or pods
        for key in {marks.OS, marks.ARCH} - named:
            values[key] = _values_under(snapshot, proven, key, kinds.get(key, 0))
    if shapes and all(shape.os for shape in shapes):
        values[marks.OS] = {shape.os for shape in shapes}
    return Selector.of(
        {}, *(Requirement(key, "In", tuple(sorted(v))) for key, v in values.items() if v)
    )


def on_platform(node: Node, platform: Selector) -> bool:
    """Whether the node's OS and architecture match. A missing label counts as a match."""
    labels = node.labels
    return all(r.key not in labels or labels[r.key] in r.values for r in platform.requirements)


def any_architecture(platform: Selector) -> Selector:
    return Selector(tuple(r for r in platform.requirements if r.key != marks.ARCH))


def only_architecture_differs(node: Node, platform: Selector) -> bool:
    return on_platform(node, any_architecture(platform)) and not on_platform(node, platform)


def restricted_to(shape: Shape, platform: Selector) -> Shape:
    """Returns the shape with the platform added to its node selector."""
    selector = Selector.of({}, *shape.node_selector.requirements, *platform.requirements)
    return replace(shape, node_selector=selector)


def kubelet_accepts(node: Node, shape: Shape) -> bool:
    """Whether the node has the OS that the pod names. Pooled pods can name different ones."""
    return not shape.os or node.labels.get(marks.OS, shape.os) == shape.os


def awaits_proof(snapshot: Snapshot, group: Group) -> bool:
    """Whether a pod could widen the group's platform just by turning Ready."""
    nodes = (snapshot.nodes.get(pod.node) for pod in group.pods if pod.node and not pod.ready)
    return any(node and not on_platform(node, group.platform) for node in nodes)


def spans_platforms(snapshot: Snapshot, group: Group) -> bool:
    """Whether the group's platform could change just as a pod turns Ready, unready or goes."""
    several = any(len(each.values) > 1 for each in group.platform.requirements)
    return several or awaits_proof(snapshot, group)


def _values_under(snapshot: Snapshot, pods: list[Pod], key: str, most: int) -> set[str]:
    """Returns the values that a label has on the pods' nodes, of which there are only so many."""
    found: set[str] = set()
    for pod in pods:
        if len(found) == most:
            break
        if (node := snapshot.nodes.get(pod.node or "")) and key in node.labels:
            found.add(node.labels[key])
    return found


def _keys_named(shape: Shape) -> Iterator[str]:
    terms = (*(shape.node_affinity or ()), *(term for _, term in shape.preferred_nodes))
    for selector in (shape.node_selector, *(term.labels for term in terms)):
        yield from (requirement.key for requirement in selector.requirements)
    yield from (spread.topology_key for spread in shape.spreads)
