"""Finds the workload that owns a pod."""

from collections.abc import Iterator

from respread.model import marks
from respread.model.objects import Owner, Pod, Workload
from respread.model.selector import Labels
from respread.model.snapshot import Snapshot

# Controllers that are known to replace a pod that goes.
REPLACING_KINDS = frozenset(
    {
        ("apps/v1", "Deployment"),
        ("apps/v1", "ReplicaSet"),
        ("apps/v1", "StatefulSet"),
        ("v1", "ReplicationController"),
    }
)


def top_owner(snapshot: Snapshot, pod: Pod) -> Owner | None:
    """The pod's controller, or for a ReplicaSet's pod that ReplicaSet's controller.

    It stops there: a Deployment that an operator owns is still a Deployment.
    """
    owner = pod.owner
    if owner is None or owner.kind != "ReplicaSet":
        return owner
    if replica_set := snapshot.workloads.find(pod.namespace, str(owner)):
        return replica_set.owner or owner
    # Saved files often hold pods alone. A ReplicaSet is named for its parent and its hash.
    for label, kind, api_version in (
        (marks.ROLLOUT_HASH, "Rollout", "argoproj.io/v1alpha1"),
        (marks.TEMPLATE_HASH, "Deployment", "apps/v1"),
    ):
        suffix = f"-{pod.labels.get(label, '')}"
        if label in pod.labels and owner.name.endswith(suffix):
            return Owner(kind, owner.name.removesuffix(suffix), "", api_version)
    return owner


def replica_sets_of(snapshot: Snapshot, namespace: str, owner: Owner) -> list[Workload]:
    """The owner's ReplicaSets, by name. It may own other workloads too, such as a proxy."""
    children = snapshot.children.on((namespace, str(owner)))
    return [children[name] for name in sorted(children) if children[name].kind == "ReplicaSet"]


def pods_of_workload(snapshot: Snapshot, namespace: str, owner: Owner) -> Iterator[Pod]:
    """The pods that the owner or one of its ReplicaSets controls."""
    for controller in (owner, *(each.ref for each in replica_sets_of(snapshot, namespace, owner))):
        yield from snapshot.pods_of.on((namespace, str(controller))).values()


def labels_of_all_siblings(snapshot: Snapshot, pod: Pod) -> dict[str, str]:
    """Those of the pod's labels that every pod of its controller has."""
    siblings = snapshot.pods_of.on((pod.namespace, str(pod.owner))).values()
    return dict(set(pod.labels.items()).intersection(*(each.labels.items() for each in siblings)))


def waits_for_its_name(pod: Pod) -> bool:
    """Whether the replacement has the pod's name, and so is made only when the pod is gone."""
    # Strimzi's own kind of set gives its pods a StatefulSet's label.
    named = pod.labels.get(marks.POD_NAME) == pod.name
    return named or (pod.owner is not None and pod.owner.kind == "StatefulSet")


def own_labels(pod: Pod) -> Labels:
    """The pod's labels as they were before any surge released it."""
    template_hash = pod.labels.get(marks.RELEASED)
    if template_hash is None:
        return pod.labels
    labels = {key: value for key, value in pod.labels.items() if key != marks.RELEASED}
    return labels | {marks.TEMPLATE_HASH: template_hash}
