"""Advice on the pods' own `topologySpreadConstraints`."""

import json
from collections.abc import Iterator, Sequence

from respread.model import marks
from respread.model.group import Group, Member
from respread.model.objects import Template
from respread.model.plan import Measure
from respread.model.policy import WhenSkewed
from respread.model.shape import Spread
from respread.planning.scheduler.topology import NodeCriteria, Topology
from respread.planning.solver.phrases import domains_named, few
from respread.planning.workloads.rules import counted_by

# No selector should name these: they differ between a workload's pods or revisions.
_VARYING = {marks.TEMPLATE_HASH, marks.REVISION_HASH, marks.ZONE, marks.REGION, *marks.POD_IDENTITY}


def counting_nothing(group: Group) -> Iterator[str]:
    """Names the constraints whose selector is missing or empty, or misses the pods themselves."""
    template = group.template
    if template is None:
        return
    faults: dict[str, list[Spread]] = {}
    for spread in template.shape.spreads:
        if counted_by(spread, template.labels) is not None:
            continue
        if spread.selector is None:
            fault = "has no labelSelector, so the scheduler counts no pod for it"
        elif spread.selector.matches(template.labels):
            fault = "has an empty labelSelector, which does not single out this workload's pods"
        else:
            fault = f"selects {spread.selector}, which misses the pods themselves"
        faults.setdefault(fault, []).append(spread)
    for fault, spreads in faults.items():
        keys = few(spread.topology_key for spread in spreads)
        remedy = _selector_remedy(group.members[0], template, spreads)
        yield f"The pods' own constraint on {keys} {fault}. {remedy}"


def _selector_remedy(member: Member, template: Template, spreads: Sequence[Spread]) -> str:
    for first, kept in (("", spreads), ("Remove matchLabelKeys. ", ())):
        if labels := own_match_labels(member, template, kept):
            return f"{first}Set labelSelector: {json.dumps({'matchLabels': labels})} on it."
    return "Give it a labelSelector that matches the pods' labels."


def own_match_labels(
    member: Member, template: Template, spreads: Sequence[Spread]
) -> dict[str, str]:
    """Returns labels that select the workload's pods, and that these constraints may name."""
    # The API server refuses a key that is in both the selector and `matchLabelKeys`.
    barred = _VARYING.union(*(spread.match_label_keys for spread in spreads))
    labels = {key: value for key, value in sorted(template.labels.items()) if key not in barred}
    workload = member.workload
    chosen = {key: labels[key] for key in labels if workload and workload.selector.uses(key)}
    return chosen or labels


def counting_tainted_domains(topology: Topology, group: Group) -> Iterator[str]:
    """Names the hard constraints that a domain closed to the pods holds down."""
    if group.template is None:
        return
    shape, labels = group.template.shape, group.template.labels
    for spread in shape.spreads:
        if not spread.hard or counted_by(spread, labels) is None:
            continue
        key = spread.topology_key
        tainted, others = _tainted_domains(topology, NodeCriteria.of(shape), key)
        too_few = others < (spread.min_domains or 0)
        if not (tainted and others) or (spread.honor_taints and not too_few):
            continue
        closed = f"{domains_named(key, tainted)}, where taints keep them out"
        short = f"has minDomains {spread.min_domains}, which is not met without {closed}"
        if not too_few:
            cause, remedy = f"counts {closed}", "Set nodeTaintsPolicy: Honor on it"
        elif spread.honor_taints:
            cause, remedy = short, "Remove minDomains"
        else:
            cause = short
            remedy = "Remove minDomains and set nodeTaintsPolicy: Honor, as neither helps alone"
        if too_few and group.policy.spec.pending.when_skewed is not WhenSkewed.SCHEDULE_ANYWAY:
            remedy += "; or set spec.pending.whenSkewed: ScheduleAnyway in the policy"
        yield (
            f"The pods' own constraint on {key} {cause}, so the scheduler may refuse them "
            f"elsewhere too. {remedy}."
        )


def mixing_revisions(group: Group, skewed: Sequence[Measure]) -> Iterator[str]:
    template = group.template
    # Workloads that count each other's pods, as a canary does, would stop doing so.
    if not skewed or len(group.members) > 1:
        return
    if template is None or marks.TEMPLATE_HASH not in template.labels:
        return
    mixing = {
        spread.topology_key
        for spread in template.shape.spreads
        if (selector := counted_by(spread, template.labels))
        and not (spread.match_label_keys or selector.uses(marks.TEMPLATE_HASH))
    }
    if keys := mixing & {measure.topology_key for measure in skewed}:
        yield (
            f"The pods' own constraint on {few(keys)} counts old and new pods together, so a "
            f"rollout can end skewed. Set matchLabelKeys: [{marks.TEMPLATE_HASH}] on it."
        )


def _tainted_domains(topology: Topology, criteria: NodeCriteria, key: str) -> tuple[list[str], int]:
    """Returns the selected domains where no node is tolerated, and the number of the others."""

    def build() -> tuple[list[str], int]:
        tainted, others = [], 0
        for domain, nodes in topology.domains(key).items():
            selected = [node for node in nodes if criteria.selects(node)]
            if not all(map(criteria.untolerated, selected)):
                others += 1
            elif selected:
                tainted.append(domain)
        return tainted, others

    return topology.cached(("tainted", criteria, key), build)
