"""Predicts the labels and scheduling shape of a pod's replacement.

It is what the last dry run returned, if the workload's record has that. Otherwise it is estimated:
like the old pod, and for each resource as large as the larger of that pod and its template.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from respread.model import marks
from respread.model.group import Group, Member
from respread.model.objects import Pod, Template
from respread.model.replacement import Replacement
from respread.model.selector import Labels, Selector
from respread.model.shape import Requests, Shape
from respread.model.snapshot import Snapshot
from respread.planning.workloads.owners import own_labels, top_owner

COPIED_FROM_NODE = (marks.ZONE, marks.REGION)


def successor(snapshot: Snapshot, pod: Pod) -> Pod:
    """Returns the pod that the controller would create in this one's place, not yet scheduled."""
    new = _estimated(snapshot, pod)
    if known := known_replacement(snapshot, pod):
        new = _admitted(new, known)
    return new


def successor_like(known: Pod, pod: Pod, uid: str) -> Pod:
    """As `successor`, given that of a pod with the same owner, labels, claims and shape."""
    return replace(
        pod,
        uid=uid,
        labels=known.labels,
        shape=known.shape,
        claims=known.claims,
        gates=known.gates,
        node=None,
        nominated=None,
        terminating=False,
        finished=False,
        held_requests=None,
    )


def known_replacement(snapshot: Snapshot, pod: Pod) -> Replacement | None:
    """The stored answer of a dry run, unless the owner or its template has changed since."""
    if pod.namespace not in snapshot.records:
        return None
    record = snapshot.records.find(pod.namespace, str(top_owner(snapshot, pod)))
    if record is None or not record.replacements:
        return None
    basis = basis_of(snapshot, pod)
    return next((known for known in record.replacements if known.basis == basis), None)


def basis_of(snapshot: Snapshot, pod: Pod) -> str:
    """A digest that is the same for pods whose replacements will be alike.

    Admission can treat a StatefulSet's pods by their index, so those share an answer only if they
    were made alike before.
    """
    template = _template(snapshot, pod)
    made_from = template and (sorted(template.labels.items()), _digest(template.shape))
    indexed = pod.owner is not None and pod.owner.kind == "StatefulSet"
    return marks.group_digest(repr((pod.owner, made_from, indexed and _digest(pod.shape))))


def learned_from(snapshot: Snapshot, pod: Pod, admitted: Pod) -> Replacement | None:
    """What to store of the dry run of `pod`'s replacement. None if the estimate is right."""
    shared = {key: text for key, text in admitted.labels.items() if key not in marks.POD_IDENTITY}
    # An ephemeral volume's claim, and a StatefulSet's, are named after their pod.
    claims = (
        name
        for name in admitted.claims
        if not (name.startswith(f"{admitted.name}-") or name.endswith(f"-{pod.name}"))
    )
    known = Replacement(
        basis=basis_of(snapshot, pod),
        labels=shared,
        shape=admitted.shape,
        claims=tuple(claims),
        gates=admitted.gates,
        node_name=admitted.node,
    )
    estimate = _estimated(snapshot, pod)
    return known if known.node_name or _admitted(estimate, known) != estimate else None


def grown_to(snapshot: Snapshot, pod: Pod, requests: Requests) -> Pod | None:
    """The pod's replacement with at least these requests. None if it has them already."""
    new = successor(snapshot, pod)
    shape = _grown(new.shape, requests, ())
    return None if shape == new.shape else replace(new, shape=shape)


def exceeds_template(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether the pod asks for more than its template, so that the estimate may be too large."""
    template = _template(snapshot, pod)
    return template is not None and (
        _larger(pod.shape.requests, template.shape.requests) != template.shape.requests
    )


def newest_pod(pods: Iterable[Pod]) -> Pod | None:
    """The live pod that is most like the next one."""
    newest_first = sorted(pods, key=attrgetter("created", "name"), reverse=True)
    unreleased = (pod for pod in newest_first if pod.live and not pod.released)
    return next(unreleased, None) or next((pod for pod in newest_first if pod.live), None)


def next_template(snapshot: Snapshot, member: Member) -> Template | None:
    """What the workload's next pod would look like, even if it has none."""
    pod = newest_pod(member.pods)
    if pod is None and member.workload and member.workload.template:
        return member.workload.template
    pod = pod or max(member.pods, key=lambda pod: (pod.created, pod.name), default=None)
    new = pod and successor(snapshot, pod)
    return Template(labels=new.labels, shape=new.shape) if new else None


def shapes_of(snapshot: Snapshot, group: Group) -> set[Shape]:
    """Returns the shapes of the group's pods and of their replacements."""
    runs = groupby(group.pods, attrgetter("owner", "shape"))
    samples = {key: list(run)[-1] for key, run in runs}.values()
    shapes = {shape for pod in samples for shape in (pod.shape, successor(snapshot, pod).shape)}
    return shapes | ({group.template.shape} if group.template else set())


def as_released(pod: Pod) -> Pod:
    """Returns the pod as a surge relabels it: without its pod-template-hash."""
    if marks.TEMPLATE_HASH not in pod.labels:
        return pod
    labels = dict(pod.labels)
    labels[marks.RELEASED] = labels.pop(marks.TEMPLATE_HASH)
    return replace(pod, labels=labels)


def _estimated(snapshot: Snapshot, pod: Pod) -> Pod:
    template = _template(snapshot, pod)
    return replace(
        pod,
        uid=f"{pod.uid}+",
        labels=_before_binding(own_labels(pod), template),
        shape=_at_least(pod.shape, template.shape) if template else pod.shape,
        node=None,
        nominated=None,
        terminating=False,
        finished=False,
        gates=(),
        held_requests=None,
    )


def _before_binding(labels: Labels, template: Template | None) -> Labels:
    """Removes the zone and region labels that binding copies to a pod from Kubernetes 1.35."""
    if labels.keys().isdisjoint(COPIED_FROM_NODE):
        return labels
    own = template.labels if template else {}
    return {
        key: own[key] if key in COPIED_FROM_NODE else value
        for key, value in labels.items()
        if key not in COPIED_FROM_NODE or key in own
    }


def _admitted(estimate: Pod, known: Replacement) -> Pod:
    return replace(
        estimate,
        labels={**known.labels, **_identity(estimate)},
        shape=_once_ungated(known.shape, estimate.shape) if known.gates else known.shape,
        claims=tuple(dict.fromkeys((*estimate.claims, *known.claims))),
        gates=known.gates,
    )


@lru_cache(maxsize=256)
def _once_ungated(new: Shape, old: Shape) -> Shape:
    """Adds what a gate's owner, such as Kueue, may have given the old pod after its admission."""
    added = (r for r in old.node_selector.requirements if not new.node_selector.uses(r.key))
    return replace(
        new,
        node_selector=Selector.of({}, *new.node_selector.requirements, *added),
        node_affinity=new.node_affinity or old.node_affinity,
        tolerations=tuple(dict.fromkeys((*new.tolerations, *old.tolerations))),
    )


def _identity(pod: Pod) -> Labels:
    return {key: pod.labels[key] for key in marks.POD_IDENTITY if key in pod.labels}


def _template(snapshot: Snapshot, pod: Pod) -> Template | None:
    """Returns the controller's template, or the Deployment's if files lack its ReplicaSets."""
    workload = pod.owner and snapshot.workload(pod.namespace, pod.owner)
    if workload is None and (top := top_owner(snapshot, pod)):
        workload = snapshot.workload(pod.namespace, top)
    return workload.template if workload else None


def _at_least(shape: Shape, other: Shape) -> Shape:
    if (shape.requests, shape.limits) == (other.requests, other.limits):
        return shape
    return _grown(shape, other.requests, other.limits)


@lru_cache(maxsize=256)
def _grown(shape: Shape, requests: Requests, limits: Requests) -> Shape:
    """Raises requests and limits. Cached, so that like pods' replacements share one shape."""
    return replace(
        shape, requests=_larger(shape.requests, requests), limits=_larger(shape.limits, limits)
    )


def _larger(one: Requests, other: Requests) -> Requests:
    return tuple(dict(sorted((*one, *other))).items())


@lru_cache(maxsize=256)
def _digest(shape: Shape) -> str:
    return marks.group_digest(repr(shape))
