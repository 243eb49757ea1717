"""Says what keeps a group's unschedulable pods off the nodes, and what would help."""

from collections import Counter
from itertools import islice
from typing import NamedTuple

from respread.model import marks
from respread.model.group import Group
from respread.model.objects import Node, Pod
from respread.model.policy import WhenSkewed
from respread.planning.moves.blockers import counted, sentence
from respread.planning.pending import RuleCounts, feasible_nodes, unschedulable, would_bind
from respread.planning.scheduler import fit
from respread.planning.scheduler.fit import Filter, Refusal
from respread.planning.scheduler.spread import SchedulerSkew
from respread.planning.scheduler.topology import NodeCriteria, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.in_flight import as_scheduled
from respread.planning.solver.phrases import domains_named
from respread.planning.solver.reach import Destination
from respread.planning.workloads.protections import by_shared_claim

_NODES_SAMPLED = 64
_SEE_EVENTS = "see the pod's Events for the scheduler's reason"
_STOP_OLD_PODS = "; the old pods keep it, so stop them all first, as strategy Recreate does"
_REMEDIES = {
    Filter.UNJUDGED: _SEE_EVENTS,
    Filter.UNSCHEDULABLE: "uncordon a node, or add one",
    Filter.NODE_AFFINITY: "add a node that the pod selects, or widen its selector or affinity",
    Filter.TAINT: "add a node, or a toleration",
    Filter.VOLUME: "add a node that can reach the volume",
    Filter.VOLUME_IN_USE: "give each pod a claim of its own",
    Filter.RESOURCES: "add or free capacity, or lower the pod's requests",
    Filter.PORTS: "add a node",
    Filter.POD_AFFINITY: "start a pod that it asks for, or make the affinity preferred",
    Filter.ANTI_AFFINITY: "add a node that the rule allows, or make the anti-affinity preferred",
    Filter.SPREAD: "label the nodes, or correct the topologyKey",
}


class PendingPods(NamedTuple):
    message: str
    bindable: bool = False  # a change to `pending.whenSkewed` would get a pod a node


def pending_pods(view: View, group: Group, *, binding_due: bool) -> PendingPods | None:
    """Explains the first of the group's unschedulable pods. `view` is the cluster as it is."""
    pods = unschedulable(view, group)
    if not pods:
        return None
    pod, counts = pods[0], RuleCounts(view, group)
    view = as_scheduled(view, group)
    opening = f"Pod {pod.name} is Pending"
    if len(pods) > 1:
        opening = f"{counted(len(pods), 'pod')} are Pending, such as {pod.name}"
    filters = fit.filters(view, pod)
    nodes = feasible_nodes(view, pod, counts)
    if fitting := next(filter(filters.passes, nodes), None):
        return PendingPods(f"{opening}, though node {fitting.name} seems to fit; {_SEE_EVENTS}.")
    if not nodes:
        return PendingPods(f"{opening}: {_no_node(view, pod)}")
    cause, remedy = _held_by_spread(view, pod, nodes)
    when = group.policy.spec.pending.when_skewed
    if would_bind(view, pod, when, counts):
        promise = "" if binding_due else " It is bound once spec.pending.after has passed."
        return PendingPods(f"{opening}: {cause}.{promise}")
    bindable = would_bind(view, pod, WhenSkewed.SCHEDULE_ANYWAY, counts)
    if bindable:
        remedy += ", or set spec.pending.whenSkewed: ScheduleAnyway to bind such pods elsewhere"
    elif shared := by_shared_claim(view.snapshot, pod):
        cause, remedy = f"{cause}. It also {shared.why}", f"{remedy}, and {shared.remedy}"
    return PendingPods(f"{opening}: {cause}. {sentence(remedy)}", bindable)


def _no_node(view: View, pod: Pod) -> str:
    found = _usual_refusal(view, pod, view.topology.nodes())
    if found is None:
        return "no node that it can run on is available. Add one, or bring one back."
    refusal, node = found
    remedy = _REMEDIES[refusal.filter]
    # A toleration would get the pod bound to a node where it cannot run.
    if refusal.filter is Filter.TAINT and unavailable(node):
        remedy = "bring that node back, or add one"
    elif refusal.filter is Filter.ANTI_AFFINITY and _repels_its_like(pod):
        remedy += _STOP_OLD_PODS
    return f"no node takes it ({refusal.message}). {sentence(remedy)}"


def _repels_its_like(pod: Pod) -> bool:
    return any(t.selector and t.selector.matches(pod.labels) for t in pod.shape.anti_affinity)


def _held_by_spread(view: View, pod: Pod, nodes: list[Node]) -> tuple[str, str]:
    """Returns the cause and the remedy, where `nodes` pass every filter but spread."""
    skews = fit.filters(view, pod).spreads

    def refuses(skew: SchedulerSkew) -> bool:
        return all((skew.skew_on(node) or 0) > skew.spread.max_skew for node in nodes)

    skew = next(filter(refuses, skews), None)
    if skew is None:
        keys = " and ".join(each.spread.topology_key for each in skews)
        cause = f"no node that takes it meets its own constraints on {keys} together"
        return cause, "add a node where there are fewest pods"
    key, least = skew.spread.topology_key, skew.minimum
    if skew.too_few_domains:
        cause = f"its own constraint on {key} has minDomains {skew.spread.min_domains}"
        cause += f", and nodes make {len(skew.domains)}"
        if barrier := _barrier(view, pod, Destination(key, (), skew.domains)):
            return cause, f"lower minDomains, as {barrier} allows no other domain"
        return cause, "add a node in another domain"
    emptiest = [domain for domain in sorted(skew.domains) if skew.counts.get(domain, 0) == least]
    found = _usual_refusal(view, pod, view.topology.domains(key).get(emptiest[0], []))
    cause = f"its own constraint on {key} sends it to {domains_named(key, emptiest)}"
    why = f" ({found[0].message})" if found else ""
    full = found and found[0].filter is Filter.RESOURCES
    remedy = "add a node or free room there" if full else "add a node there that takes it"
    there = Destination(key, emptiest, skew.domains)
    if _barrier(view, pod, there) or _closed_by_rules(view, pod, key, emptiest):
        remedy = "loosen that constraint, as a new node there would not take it either"
    return f"{cause}, where it does not fit{why}", remedy


def _barrier(view: View, pod: Pod, there: Destination) -> str | None:
    """Names what would keep the pod off any node there."""
    if there.ruled_out_by([NodeCriteria.of(pod.shape)]):
        return "its node selector or affinity"
    return "its volume" if there.out_of_reach(view.snapshot, pod) else None


def _closed_by_rules(view: View, pod: Pod, key: str, domains: list[str]) -> bool:
    """Whether a pod affinity or anti-affinity refuses each of these domains as a whole."""
    filters, nodes = fit.filters(view, pod), view.topology.domains(key)
    return key != marks.HOSTNAME and all(
        any(
            r.key == key
            for node in nodes.get(domain, [])[:1]
            for r in filters.refusals(node, spread=False)
        )
        for domain in domains
    )


def _usual_refusal(view: View, pod: Pod, nodes: list[Node]) -> tuple[Refusal, Node] | None:
    """Returns the commonest refusal, among the nodes that come nearest to taking the pod."""
    criteria, filters = NodeCriteria.of(pod.shape), fit.filters(view, pod)
    eligible = (node for node in nodes if criteria.eligible(node) and not unavailable(node))
    sample = list(islice(eligible, _NODES_SAMPLED))
    sample = sample or list(islice(filter(criteria.selects, nodes), _NODES_SAMPLED))
    if not sample and nodes:
        # Whatever else refuses the node, such as a cordon, is beside the point.
        unselected = (r for r in filters.refusals(nodes[0]) if r.filter is Filter.NODE_AFFINITY)
        return next(unselected), nodes[0]
    refusals = [(first, node) for node in sample if (first := next(filters.refusals(node), None))]
    tally = Counter(refusal.filter for refusal, _ in refusals)
    return max(refusals, key=lambda found: tally[found[0].filter], default=None)
