"""Writes to pods. Each names the pod's UID, so none can reach another pod of the same name."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from respread.kube.client import JSON_PATCH, STRATEGIC, Api, ApiError, Json
from respread.kube.decode import KINDS
from respread.kube.refusals import Refusal, classify, write_unless
from respread.kube.resources.compare_and_swap import compare_and_swap
from respread.model import marks
from respread.model.objects import Owner, Pod

Annotations = dict[str, str | None]  # None removes one


def path(pod: Pod) -> str:
    return KINDS["Pod"].path(pod.namespace, pod.name)


async def write(api: Api, pod: Pod, request: Awaitable[object]) -> bool:
    """Make a write to the pod. False if it has gone; any other refusal is raised."""
    return await write_unless(api, path(pod), request, lambda live: _gone(pod, live))


def _gone(pod: Pod, live: Json | None) -> bool:
    return live is None or live["metadata"]["uid"] != pod.uid


def _decoded(live: Json) -> Pod:
    pod = KINDS["Pod"].convert(live).item
    assert isinstance(pod, Pod)
    return pod


class Eviction(NamedTuple):
    """The answer to an eviction. With no refusal, the pod is leaving or has gone."""

    refusal: Refusal | None = None
    message: str = ""
    retry_after: float = 0.0
    error: ApiError | None = None


async def evict(api: Api, pod: Pod) -> Eviction:
    """Evict a pod; every eviction is made here. Raise only when the outcome is unknown."""
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    try:
        await write(api, pod, api.send("POST", f"{path(pod)}/eviction", body))
    except ApiError as error:
        # Two budgets on one pod are refused with a 500.
        refusal = Refusal.DENIED if error.status == 500 else classify(error)
        if refusal is Refusal.UNKNOWN:
            raise
        return Eviction(refusal, str(error), error.retry_after, error)
    return Eviction()


def never() -> bool:
    return False


async def _change_controller(
    api: Api, pod: Pod, owner: Json, labels: dict[str, str | None], unless: Callable[[], bool]
) -> bool:
    """Change controller and labels in one patch, if both are still as `pod` has them."""
    live = await api.find(path(pod))
    if live is None or unless():
        return False
    seen = _decoded(live)
    if (seen.uid, seen.owner, seen.labels) != (pod.uid, pod.owner, pod.labels):
        return False
    # A released pod that is terminating must go back at once, for its ReplicaSet to see it go.
    if seen.live != pod.live and not (seen.released and seen.terminating):
        return False
    metadata = live["metadata"]
    others = [ref for ref in metadata.get("ownerReferences", ()) if not ref.get("controller")]
    kept = {key: value for key, value in (dict(pod.labels) | labels).items() if value is not None}
    # Tests on these, not on the resource version: a kubelet's report must not spoil the patch.
    tested = [key for key in ("uid", "labels", "ownerReferences") if key in metadata]
    patch = [
        *({"op": "test", "path": f"/metadata/{key}", "value": metadata[key]} for key in tested),
        {"op": "add", "path": "/metadata/labels", "value": kept},
        {"op": "add", "path": "/metadata/ownerReferences", "value": [*others, owner]},
    ]

    def changed(now: Json | None) -> bool:
        return now is None or any(now["metadata"].get(key) != metadata[key] for key in tested)

    return await write_unless(api, path(pod), api.patch(path(pod), patch, JSON_PATCH), changed)


def controller_reference(owner: Owner) -> Json:
    # `blockOwnerDeletion` would need a right on the owner's finalizers.
    names = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
    return names | {"uid": owner.uid, "controller": True}


async def release(api: Api, pod: Pod, deployment: Owner) -> bool:
    """Take a pod from its ReplicaSet, which then makes another.

    The Deployment becomes its controller: with none, it would outlive the workload and block
    a drain.
    """
    labels = {marks.TEMPLATE_HASH: None, marks.RELEASED: pod.labels[marks.TEMPLATE_HASH]}
    return await _change_controller(api, pod, controller_reference(deployment), labels, never)


async def restore(
    api: Api, pod: Pod, replica_set: Owner, unless: Callable[[], bool] = never
) -> bool:
    """Give a released pod back. `unless` is asked after every read, just before the write."""
    labels = {marks.TEMPLATE_HASH: pod.labels[marks.RELEASED], marks.RELEASED: None}
    return await _change_controller(api, pod, controller_reference(replica_set), labels, unless)


async def nominate(api: Api, pod: Pod, node: str | None) -> None:
    patch = {"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}}
    await write(api, pod, api.patch(f"{path(pod)}/status", patch))


async def clear_missed_nomination(api: Api, pod: Pod) -> None:
    """Clear the nomination of a pod that never preempts, which the scheduler would leave.

    It clears that of any other pod, or sets one of its own after a preemption.
    """
    live = await api.find(path(pod))
    if live and not _gone(pod, live) and live["spec"].get("preemptionPolicy") == "Never":
        await nominate(api, pod, None)


async def lift_gate(api: Api, pod: Pod) -> None:
    gates = [{"name": marks.GATE, "$patch": "delete"}]
    patch = {"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": gates}}
    await write(api, pod, api.patch(path(pod), patch, STRATEGIC))


async def set_cost(api: Api, pod: Pod, cost: int) -> None:
    """Set our cost, unless another has set one that `pod` does not show."""

    def annotations_for(live: Pod) -> Annotations:
        if live.foreign_cost not in (None, pod.foreign_cost):
            return {}
        return {marks.DELETION_COST: str(cost), marks.OUR_COST: str(cost)}

    await _annotate_latest(api, pod, annotations_for)


async def clear_cost(api: Api, pod: Pod, previous: int | None = None) -> None:
    """Remove our cost, or put `previous` back. One that another has set since stays."""

    def annotations_for(live: Pod) -> Annotations:
        annotations: Annotations = {marks.OUR_COST: None} if live.cost_marked else {}
        if live.cost_is_ours:
            annotations[marks.DELETION_COST] = None if previous is None else str(previous)
        return annotations

    await _annotate_latest(api, pod, annotations_for)


async def _annotate_latest(
    api: Api, pod: Pod, annotations_for: Callable[[Pod], Annotations]
) -> None:
    """Annotate the pod as it is now: the cache may not show another's write yet."""

    def patch_for(live: Json) -> Json | None:
        annotations = {} if _gone(pod, live) else annotations_for(_decoded(live))
        return {"metadata": {"annotations": annotations}} if annotations else None

    await compare_and_swap(api, path(pod), patch_for)


async def annotate(api: Api, pod: Pod, annotations: Annotations) -> None:
    patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
    await write(api, pod, api.patch(path(pod), patch))


async def bind(api: Api, pod: Pod, node: str) -> bool:
    """Bind the pod to the node. Return False if it has gone, or the scheduler was first."""
    body = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "uid": pod.uid},
        "target": {"apiVersion": "v1", "kind": "Node", "name": node},
    }

    def taken(live: Json | None) -> object:
        if live is None or _gone(pod, live):
            return True
        return live["spec"].get("nodeName") or live["metadata"].get("deletionTimestamp")

    request = api.send("POST", f"{path(pod)}/binding", body)
    return await write_unless(api, path(pod), request, taken)
