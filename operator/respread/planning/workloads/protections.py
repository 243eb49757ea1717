"""Finds the pods that must not be moved, with the cause and a remedy for each."""

from msgspec import Struct

from respread.model import marks
from respread.model.group import Group
from respread.model.objects import Pod
from respread.model.policy import Allow, Policy
from respread.model.settings import SCHEDULER_NAMES
from respread.model.snapshot import Snapshot
from respread.planning.scheduler.unknown import unknown_input
from respread.planning.workloads.like_pods import once_for_like_pods
from respread.planning.workloads.owners import REPLACING_KINDS, top_owner
from respread.planning.workloads.replacement import known_replacement, successor
from respread.planning.workloads.shared_claims import sharers

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000
_SYSTEM_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
_BY_HAND = "move it by hand"
_JUDGED_FIELDS = (
    "owner",
    "shape",
    "claims",
    "mirror",
    "protected_by",
    "protected_until",
    "extended_claim",
)


class Protection(Struct, frozen=True):
    why: str  # completes "pod web-1 ..."
    remedy: str  # an imperative
    until: float | None = None  # None: time alone does not end it


def protection(
    snapshot: Snapshot,
    pod: Pod,
    policy: Policy,
    now: float,
    schedulers: tuple[str, ...] = SCHEDULER_NAMES,
) -> Protection | None:
    """Returns why the pod must not move, or None. Causes that no user can lift come first."""
    return (
        _by_owner(snapshot, pod)
        or _by_unknown_fit(snapshot, pod, schedulers)
        or _unless_allowed(snapshot, pod, policy.spec.rebalance.allow)
        or _by_replacement(snapshot, pod, schedulers)
        or _by_mark_above(snapshot, pod)
        or by_mark(pod, now)
    )


def protections_of(
    snapshot: Snapshot, group: Group, now: float, schedulers: tuple[str, ...]
) -> dict[str, Protection | None]:
    """Returns each pod's protection or None, by name."""

    def judge(pod: Pod) -> Protection | None:
        return protection(snapshot, pod, group.policy, now, schedulers)

    found: dict[str, Protection | None] = {}
    for pods, result in once_for_like_pods(judge, group.pods, *_JUDGED_FIELDS):
        found.update(dict.fromkeys([pod.name for pod in pods], result))
        if result is None and pods[0].claims:  # This depends on each pod's node.
            found.update((pod.name, by_shared_claim(snapshot, pod)) for pod in pods)
    return found


def _by_owner(snapshot: Snapshot, pod: Pod) -> Protection | None:
    owner = pod.owner
    if pod.mirror or (owner and owner.kind == "Node"):
        return Protection("is a static pod", "change the manifests on the nodes")
    if owner is None:
        return Protection("has no controller to replace it", "run it under a Deployment")
    if owner.kind == "DaemonSet":
        return Protection(f"belongs to {owner}", "leave it out of the policy's selector")
    if owner.kind == "Job":
        return Protection(f"belongs to {owner} and would lose its work", "let the Job finish")
    workload = snapshot.workload(pod.namespace, owner)
    if workload and workload.template and workload.template.node_name:
        return Protection(
            f"is tied to node {workload.template.node_name} by the template of {owner}",
            "take nodeName out of the template",
        )
    return None


def _by_replacement(snapshot: Snapshot, pod: Pod, schedulers: tuple[str, ...]) -> Protection | None:
    """Returns a protection that a dry run found on the replacement, and the old pod lacks."""
    known = known_replacement(snapshot, pod)
    if known is None:
        return None
    if known.node_name:
        return Protection(
            f"would be replaced by a pod that admission ties to node {known.node_name}",
            "keep the webhook from setting nodeName",
        )
    found = _by_unknown_fit(snapshot, successor(snapshot, pod), schedulers)
    return found and Protection(f"would be replaced by a pod that {found.why}", found.remedy)


def _by_unknown_fit(snapshot: Snapshot, pod: Pod, schedulers: tuple[str, ...]) -> Protection | None:
    shape = pod.shape
    if shape.scheduler not in schedulers:
        return Protection(
            f"is placed by scheduler {shape.scheduler}, with unknown rules",
            f"{_BY_HAND}, or add that scheduler to --scheduler-names if it filters nodes as the"
            " default one does",
        )
    if unknown := unknown_input(pod):
        return Protection(f"{unknown}, so its fit cannot be judged", _BY_HAND)
    if shape.resource_claims:
        return Protection("has resource claims, whose fit cannot be judged", _BY_HAND)
    if shape.inline_disks:
        return Protection(
            "names a disk in its own spec, whose reach cannot be judged",
            "mount the disk through a PersistentVolumeClaim",
        )
    for name in pod.claims:
        claim = snapshot.claims.find(pod.namespace, name)
        if claim is None:
            return Protection(
                f"uses PersistentVolumeClaim {name}, which was not found",
                "restore the claim, or add it to the files that are planned",
            )
        if claim.terminating:
            return Protection(
                f"uses PersistentVolumeClaim {name}, which is being deleted",
                "replace the claim",
            )
        if claim.volume is None:
            return Protection(
                f"uses PersistentVolumeClaim {name}, which is not bound", "bind the claim"
            )
        if claim.volume not in snapshot.volumes:
            return Protection(
                f"uses PersistentVolume {claim.volume}, which was not found",
                "restore the volume, or add it to the files that are planned",
            )
        # The scheduler would place the replacement, but a CSI attacher refuses such a volume.
        if snapshot.volumes[claim.volume].terminating:
            return Protection(
                f"uses PersistentVolume {claim.volume}, which is being deleted and may not attach"
                " to another node",
                "move its data to a new claim",
            )
    return None


def _unless_allowed(snapshot: Snapshot, pod: Pod, allow: tuple[Allow, ...]) -> Protection | None:
    shape = pod.shape
    if shape.host_path and Allow.HOST_PATH not in allow:
        return _needs(Allow.HOST_PATH, "mounts a hostPath volume")
    if (pod.claims or shape.ephemeral_volumes) and Allow.PERSISTENT_VOLUMES not in allow:
        return _needs(Allow.PERSISTENT_VOLUMES, "mounts a persistent volume")
    if Allow.HOST_PATH not in allow and (volume := _loose_host_path(snapshot, pod)):
        return _needs(Allow.HOST_PATH, f"mounts PersistentVolume {volume}, which is a hostPath")
    if (
        shape.priority >= SYSTEM_CRITICAL_PRIORITY
        or shape.priority_class in _SYSTEM_CRITICAL_CLASSES
    ) and Allow.SYSTEM_CRITICAL not in allow:
        return _needs(Allow.SYSTEM_CRITICAL, "has a system-critical priority")
    if Allow.CUSTOM_OWNERS not in allow:
        top = top_owner(snapshot, pod)
        if top and (top.api_version, top.kind) not in REPLACING_KINDS:
            return _needs(
                Allow.CUSTOM_OWNERS, f"belongs to {top.qualified}, which may not replace it"
            )
    return None


def _loose_host_path(snapshot: Snapshot, pod: Pod) -> str | None:
    """Names a hostPath volume with no node affinity, which is empty on any other node."""
    for name in pod.claims:
        claim = snapshot.claims.find(pod.namespace, name)
        volume = snapshot.volumes.get(claim.volume or "") if claim else None
        if volume and volume.host_path and volume.node_affinity is None:
            return volume.name
    return None


def by_shared_claim(snapshot: Snapshot, pod: Pod) -> Protection | None:
    """Protects a pod whose volume another pod would keep on its node, or is waiting to take."""
    users = [(name, p.name) for name, p in sharers(snapshot, pod) if p.live or p.node == pod.node]
    if not users:
        return None
    claim, other = min(users)
    return Protection(
        f"shares PersistentVolumeClaim {claim}, which only one node can mount, with {other}",
        "give each pod a claim of its own, or use a ReadWriteMany volume",
    )


def _needs(allow: Allow, why: str) -> Protection:
    return Protection(why, f"add {allow} to spec.rebalance.allow")


def marked_above(snapshot: Snapshot, pod: Pod) -> str | None:
    """Names the pod's namespace or workload, if that is marked respread.io/protect."""
    if (namespace := snapshot.namespaces.get(pod.namespace)) and namespace.protected:
        return f"namespace {namespace.name}"
    for ref in filter(None, (top_owner(snapshot, pod), pod.owner)):
        if (workload := snapshot.workload(pod.namespace, ref)) and workload.protected:
            return str(ref)
    return None


def _by_mark_above(snapshot: Snapshot, pod: Pod) -> Protection | None:
    if (where := marked_above(snapshot, pod)) is None:
        return None
    why = f"belongs to {where}, which is marked {marks.PROTECT}"
    return Protection(why, f"remove {marks.PROTECT} from {where}")


def by_mark(pod: Pod, now: float) -> Protection | None:
    mark, until = pod.protected_by, pod.protected_until
    if mark is None and pod.labels.get(marks.PROTECT) == "true":
        mark = marks.PROTECT
    if mark is None or (until is not None and until <= now):
        return None
    return Protection(f"is marked {mark}", f"remove {mark} from the pod and its template", until)
