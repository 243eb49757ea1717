"""The topology spread constraints that the webhook gives to a pod being created.

This runs in the webhook, so it is cheap, and what it returns must be valid on every supported
Kubernetes: an invalid constraint would keep the pod from being created.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from respread.model import marks
from respread.model.group import Rule
from respread.model.objects import Pod
from respread.model.policy import Inject, Policy
from respread.model.selector import Labels, Selector
from respread.model.shape import Spread
from respread.model.snapshot import Snapshot
from respread.planning.scheduler.topology import NodeCriteria
from respread.planning.workloads.overlap import AnyPolicy, holder, precedence, selector_of
from respread.planning.workloads.owners import (
    REPLACING_KINDS,
    labels_of_all_siblings,
    own_labels,
    replica_sets_of,
    top_owner,
)
from respread.planning.workloads.rules import default_rules, policy_rules

_NOT_SPREAD = ("DaemonSet", "Job", "Node", *marks.POLICY_KINDS)
# A StatefulSet's revision is not among these. Its pods are replaced in place, one at a time, so
# those of the old revision must go on counting.
_REVISION_KEYS = (marks.TEMPLATE_HASH, marks.ROLLOUT_HASH)
_PER_POD_KEYS = (
    *_REVISION_KEYS,
    marks.REVISION_HASH,
    *marks.POD_IDENTITY,
)
_INT32_MAX = 2**31 - 1


def constraints_for(snapshot: Snapshot, pod: Pod) -> list[dict[str, Any]]:
    """Returns the constraints to append to the pod's `topologySpreadConstraints`, as JSON."""
    return [_as_json(spread) for spread in _spreads_for(snapshot, pod)]


def with_hard_constraints(snapshot: Snapshot, pod: Pod) -> Pod:
    """Returns the pod with those of the webhook's constraints that can keep it off a node."""
    added = [spread for spread in _spreads_for(snapshot, pod) if spread.hard]
    if not added:
        return pod
    return replace(pod, shape=replace(pod.shape, spreads=(*pod.shape.spreads, *added)))


def _spreads_for(snapshot: Snapshot, pod: Pod) -> Iterator[Spread]:
    if pod.owner is None or pod.owner.kind in _NOT_SPREAD or pod.mirror or pod.node:
        return
    policy = _injecting_policy(snapshot, pod)
    counted = _counted_pods(snapshot, pod) if policy else None
    if policy is None or counted is None:
        return
    selector, match_label_keys = counted
    rules = _rules(snapshot, policy, pod)
    wants_hard = policy.spec.prevent.inject_constraints is Inject.DO_NOT_SCHEDULE
    # A hard constraint on another key would force pods into a domain of weight 0.
    wants_hard = wants_hard and not any(rule.closed for rule in rules)
    taken = {spread.topology_key for spread in pod.shape.spreads}
    for rule in rules:
        # The scheduler knows no weights, and an even spread would work against them.
        if rule.weights or rule.topology_key in taken or not rule.topology_key:
            continue
        taken.add(rule.topology_key)
        hard = wants_hard and not _could_be_unschedulable(snapshot, pod, rule)
        min_domains = None
        if hard and rule.min_domains and not _names_too_few_domains(pod, rule):
            min_domains = _positive_int32(rule.min_domains)
        yield Spread(
            rule.topology_key,
            selector,
            max_skew=_positive_int32(rule.for_pods(_replicas(snapshot, pod)).max_skew),
            hard=hard,
            min_domains=min_domains,
            match_label_keys=match_label_keys,
            honor_taints=True,
        )


def _as_json(spread: Spread) -> dict[str, Any]:
    assert spread.selector is not None
    labels: dict[str, str] = {}
    expressions = []
    for r in spread.selector.requirements:
        if r.operator == "In" and len(r.values) == 1 and r.key not in labels:
            labels[r.key] = r.values[0]
        else:
            values = {"values": list(r.values)} if r.values else {}
            expressions.append({"key": r.key, "operator": r.operator, **values})
    selector = {"matchLabels": labels, "matchExpressions": expressions}
    constraint = {
        "topologyKey": spread.topology_key,
        "maxSkew": spread.max_skew,
        "whenUnsatisfiable": "DoNotSchedule" if spread.hard else "ScheduleAnyway",
        "nodeTaintsPolicy": "Honor" if spread.honor_taints else "Ignore",
        "labelSelector": {name: part for name, part in selector.items() if part},
        "matchLabelKeys": list(spread.match_label_keys),
        "minDomains": spread.min_domains,
    }
    return {name: value for name, value in constraint.items() if value}


def _injecting_policy(snapshot: Snapshot, pod: Pod) -> Policy | None:
    policies = snapshot.policies.on(pod.namespace).values()
    best = holder(policy for policy in policies if _selects(policy, pod.labels))
    if not (isinstance(best, Policy) and best.enforcing):
        return None
    if best.spec.prevent.inject_constraints is Inject.NONE:
        return None
    # A policy that selects any pod of a workload has a claim on all of it.
    claim = precedence(best)
    for labels in _other_label_sets(snapshot, pod):
        if any(p.owning and _selects(p, labels) and precedence(p) < claim for p in policies):
            return None
    return best


def _selects(policy: AnyPolicy, labels: Labels) -> bool:
    # Most policies fail this first test, which spares compiling their selectors.
    if isinstance(policy, Policy) and not (
        policy.spec.selector.match_labels.items() <= labels.items()
    ):
        return False
    selector = selector_of(policy)
    return selector is not None and selector.matches(labels)


def _other_label_sets(snapshot: Snapshot, pod: Pod) -> list[Labels]:
    """The labels of the workload's template and pods, less those that tell pods apart."""
    top = top_owner(snapshot, pod)
    workload = snapshot.workloads.find(pod.namespace, str(top))
    found = [workload.template.labels] if workload and workload.template else []
    revisions = replica_sets_of(snapshot, pod.namespace, top) if top else []
    for controller in {str(top), str(pod.owner), *(str(each.ref) for each in revisions)}:
        found += map(own_labels, snapshot.pods_of.on((pod.namespace, controller)).values())
    distinct = {frozenset(_stable_labels(labels).items()): labels for labels in found}
    distinct.pop(frozenset(_stable_labels(pod.labels).items()), None)
    return list(distinct.values())


def _rules(snapshot: Snapshot, policy: Policy, pod: Pod) -> tuple[Rule, ...]:
    if policy.spec.constraints:
        return policy_rules(policy)
    if pod.shape.spreads:
        return ()  # the policy follows these, and one more would change what it follows
    keys = [key for key in (marks.ZONE, marks.HOSTNAME) if _some_node_has(snapshot, pod, key)]
    return default_rules(keys)


def _replicas(snapshot: Snapshot, pod: Pod) -> int:
    """Returns the size that the pod's workload is heading for, as a percentage needs one."""
    for ref in (top_owner(snapshot, pod), pod.owner):
        if workload := ref and snapshot.workload(pod.namespace, ref):
            return workload.replicas
    return len(snapshot.pods_of.on((pod.namespace, str(pod.owner)))) + 1


def _some_node_has(snapshot: Snapshot, pod: Pod, key: str) -> bool:
    criteria = NodeCriteria.of(pod.shape)
    return any(key in node.labels and criteria.eligible(node) for node in snapshot.nodes.values())


def _could_be_unschedulable(snapshot: Snapshot, pod: Pod, rule: Rule) -> bool:
    """Whether a hard constraint could leave the pod with nowhere to go, however much room."""
    for name in pod.claims:
        claim = snapshot.claims.find(pod.namespace, name)
        volume = snapshot.volumes.get(claim.volume or "") if claim else None
        if volume and volume.node_affinity is not None:
            return True
        # Not by who has it mounted: a dry run sees the old pod there, and its replacement does not.
        if claim and not claim.multi_node and _shared_by_replicas(snapshot, pod, name):
            return True
    if pod.shape.affinity:
        return True
    if rule.domains or _some_node_has(snapshot, pod, rule.topology_key):
        return False
    # If it selects no node yet, an autoscaler may add one like the others.
    nodes, selects = snapshot.nodes.values(), NodeCriteria.of(pod.shape).selects
    unknown_key = bool(nodes) and not any(rule.topology_key in node.labels for node in nodes)
    return unknown_key or any(map(selects, nodes))


def _shared_by_replicas(snapshot: Snapshot, pod: Pod, claim: str) -> bool:
    if pod.owner is None or (pod.owner.api_version, pod.owner.kind) not in REPLACING_KINDS:
        return False
    # The claims that are made for one pod have its name in theirs. A dry run has another name.
    name = pod.labels.get(marks.POD_NAME, pod.name)
    own = claim.endswith(f"-{name}") or claim.startswith(f"{name}-")
    return not own and _replicas(snapshot, pod) > 1


def _names_too_few_domains(pod: Pod, rule: Rule) -> bool:
    """Whether the pod's node selector and affinity allow fewer domains than `minDomains`."""
    allowed: set[str] = set()
    for selector in [term.labels for term in pod.shape.node_affinity or ()] or [Selector()]:
        named = [
            set(each.values)
            for each in (*selector.requirements, *pod.shape.node_selector.requirements)
            if (each.key, each.operator) == (rule.topology_key, "In")
        ]
        if not named:
            return False
        allowed |= set.intersection(*named)
    return len(allowed) < (rule.min_domains or 0)


def _counted_pods(snapshot: Snapshot, pod: Pod) -> tuple[Selector, tuple[str, ...]] | None:
    """Returns labelSelector and matchLabelKeys, or None if no label identifies the workload."""
    revision = tuple(key for key in _REVISION_KEYS if key in pod.labels)
    if pod.owner and pod.owner.kind != "ReplicaSet":
        revision = ()
    selector = _workload_selector(snapshot, pod)
    # A key may be in the selector or in `matchLabelKeys`, never in both.
    if requirements := tuple(r for r in selector.requirements if r.key not in revision):
        return Selector(requirements), revision
    return (Selector.of({key: pod.labels[key] for key in revision}), ()) if revision else None


def _workload_selector(snapshot: Snapshot, pod: Pod) -> Selector:
    for ref in (pod.owner, top_owner(snapshot, pod)):
        workload = snapshot.workload(pod.namespace, ref) if ref else None
        if workload and workload.selector.requirements and workload.selector.matches(pod.labels):
            return workload.selector
    # The owner is not in the cache yet, or is of a kind that is not watched.
    shared = _stable_labels(labels_of_all_siblings(snapshot, pod))
    return Selector.of({key: value for key, value in shared.items() if value != pod.name})


def _stable_labels(labels: Labels) -> dict[str, str]:
    return {key: value for key, value in labels.items() if key not in _PER_POD_KEYS}


def _positive_int32(number: int) -> int:
    return min(max(number, 1), _INT32_MAX)
