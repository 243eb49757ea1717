"""Tells without a plan that a replacement's node is as good as the one that it was meant for."""

from respread.model.group import Group
from respread.model.records import Move
from respread.planning.scheduler.topology import deleting_taint
from respread.planning.scheduler.view import View
from respread.planning.solver.in_flight import with_moves_done
from respread.planning.solver.skew import SkewCounter


def landed_like_target(view: View, group: Group, move: Move) -> bool:
    """Whether the replacement is bound to a node that no rule can tell from the move's target.

    False says nothing: only a plan for each node could.
    """
    new = view.snapshot.pods.find(group.namespace, move.replacement or "")
    if not (new and new.live and new.node) or new.node == move.source:
        return False
    keys = {rule.topology_key for rule in group.rules}
    other_keys = any(each.hard and each.topology_key not in keys for each in new.shape.spreads)
    if other_keys or new.shape.affinity or new.shape.anti_affinity or group.policy.spec.colocate:
        return False
    planned = with_moves_done(view, group)
    counter = SkewCounter(planned.view, group, planned.pods, ())
    domains, pair = counter.topology_domains, (new.node, move.target)
    if not all(name in domains.position for name in pair):
        return False
    if deleting_taint(new, view.snapshot.nodes[new.node]):
        return False
    if domains.cell_of[new.node] != domains.cell_of[move.target]:
        return False
    if any(counter.rules[index].weights for index in domains.per_node):
        return False
    if counter.layout.get(new.node, 0) - 1 != counter.layout.get(move.target, 0):
        return False
    # A rule may leave out some of the group's pods, and count others.
    if any(not all(counter.mask(pod)) for pod in planned.pods if pod.node in pair):
        return False
    return not any(pod.node in pair for pod in counter.strangers.values())
