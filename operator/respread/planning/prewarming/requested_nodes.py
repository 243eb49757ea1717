"""Tracks the nodes that placeholders made an autoscaler add, and counts those it takes back.

An autoscaler that finds such a node underused drains it, the skew returns, and the group asks for
another. Left alone, that never ends. A node counts as taken back only once its loss has set the
group back: one that goes after a scale-in is rightly removed.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from respread.model import marks
from respread.model.group import Member
from respread.model.objects import Node, Pod
from respread.model.policy import PrewarmMode
from respread.model.records import RequestedNodes
from respread.model.snapshot import Snapshot
from respread.planning.scheduler.topology import being_removed
from respread.planning.solver.group_state import GroupState

MAX_TAKEN_BACK = 2
# A node that has served this long was worth asking for, whatever becomes of it.
_REMEMBERED_SECONDS = 12 * 3600.0
_MAX_REMEMBERED = 32
_REVISION_LABELS = (marks.TEMPLATE_HASH, marks.RELEASED, marks.REVISION_HASH)


def stored(state: GroupState) -> RequestedNodes:
    """Returns the requested nodes in the group's record."""
    name = state.group.name
    found = (record.requested_nodes for record in state.records if record.group == name)
    return next(found, None) or RequestedNodes()


def updated(
    state: GroupState, placeholders: Sequence[Pod], *, set_back: bool, skewed: bool
) -> RequestedNodes:
    """Returns what the record should hold. `set_back`: the group must make up for a lost node."""
    known, nodes = stored(state), state.snapshot.nodes
    arrivals = list(_arrivals(state, placeholders))
    if not (known.joined or known.taken_back or arrivals):
        return known
    policy = f"{state.group.policy.uid}/{state.group.policy.generation}"
    template = _templates_digest(state) or known.template
    same = known.template in (template, "")
    same = same or known.template == _templates_digest(state, by_pods=True)
    if known.policy != policy or not same:
        known = RequestedNodes()
    if len(known.taken_back) >= MAX_TAKEN_BACK:
        return replace(known, template=template)
    since = state.now - _REMEMBERED_SECONDS
    joined = {name: at for name, at in known.joined.items() if at > since}
    if known.taken_back_at <= since:
        known = RequestedNodes()
    lost = [name for name in joined if name not in nodes or being_removed(nodes[name])]
    if lost and set_back:
        # Nodes that were asked for together count once.
        taken_back = (*known.taken_back, min(lost))
        known, joined = RequestedNodes(taken_back=taken_back, taken_back_at=state.now), {}
    elif lost and not skewed and _all_bound(state):
        # A later scale-out must not make these count.
        joined = {name: at for name, at in joined.items() if name in nodes}
    for node in arrivals:
        if node.ready_since > since and len(joined) < _MAX_REMEMBERED:
            joined.setdefault(node.name, node.ready_since)
    if not (joined or known.taken_back):
        return RequestedNodes()
    return replace(known, policy=policy, template=template, joined=joined)


def _all_bound(state: GroupState) -> bool:
    """Whether every replica is on a node that stays, so that the group's skew is final."""
    nodes = [state.snapshot.nodes.get(pod.node or "") for pod in state.group.pods if pod.live]
    replicas = sum(member.workload.replicas for member in state.group.members if member.workload)
    return len(nodes) >= replicas and all(node and not being_removed(node) for node in nodes)


def _arrivals(state: GroupState, placeholders: Sequence[Pod]) -> Iterator[Node]:
    """The nodes that came after a placeholder that runs on them."""
    asked = {pod.node: pod.created for pod in placeholders if pod.node}
    if state.group.policy.spec.prewarm.mode is PrewarmMode.ON_DEMAND:
        # A move can delete its placeholder before the node has been recorded.
        asked = {move.target: 0.0 for move in state.in_flight if move.placeholder} | asked
    for name, at in sorted(asked.items()):
        node = state.snapshot.nodes.get(name)
        if node and node.ready_since >= at and not being_removed(node):
            yield node


def _templates_digest(state: GroupState, *, by_pods: bool = False) -> str | None:
    """Returns a digest of the members' pod templates, or None while a member has no pod.

    `by_pods` takes a custom owner's template from its newest pod, as some stored records do.
    """
    members = state.group.members
    templates = [_template_revision(state.snapshot, each, by_pods=by_pods) for each in members]
    return None if None in templates else marks.group_digest(repr(templates))


def _template_revision(snapshot: Snapshot, member: Member, *, by_pods: bool) -> str | None:
    live = (pod for pod in member.pods if pod.live)
    newest = max(live, key=lambda pod: (pod.created, pod.name), default=None)
    if newest is None:
        return None
    labels = _REVISION_LABELS if by_pods else (*_REVISION_LABELS, marks.ROLLOUT_HASH)
    if found := next(filter(None, map(newest.labels.get, labels)), None):
        return found
    # A bare ReplicaSet has no revisions. These are the parts that a remedy would change.
    owner = member.workload
    if owner is None and newest.owner and not by_pods:
        owner = snapshot.workload(newest.namespace, newest.owner)
    shape = owner.template.shape if owner and owner.template else newest.shape
    spreads = [(s.topology_key, s.max_skew, s.min_domains, s.hard) for s in shape.spreads]
    return repr((shape.requests, spreads))
