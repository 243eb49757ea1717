"""Undoing a surge: the old pod goes back to its ReplicaSet, which then drops the newcomer."""

from respread.control.confirm import live_pod
from respread.control.context import Context
from respread.control.moves.scene import Scene
from respread.kube import pods
from respread.kube.api import ApiError
from respread.kube.decode import KINDS
from respread.model.objects import Owner, Pod, Workload
from respread.model.records import Step

LOWEST_COST = -(2**31)
TRIM = 5.0  # for the ReplicaSet to drop its extra pod


async def undo(context: Context, scene: Scene) -> None:
    api, picture, move = context.api, context.picture, scene.move
    # Not from the snapshot: a release may have landed unanswered.
    old = await live_pod(api, scene.namespace, move.pod, move.pod_uid)
    if old and old.live and old.released:
        await context.journal.flush(scene.key)
        replica_set = await _replica_set(context, scene.namespace, move.owner.name)
        if replica_set is None:
            await _retire_orphan(context, old)
        else:
            await _give_back(context, scene, old, replica_set)
        await picture.until(lambda: scene.old_is_leaving or not scene.begun, TRIM)
    for pod in list(context.snapshot.pods_of.on((scene.namespace, str(move.owner))).values()):
        if pod.cost_is_ours and pod.deletion_cost == LOWEST_COST:
            if pod.uid == move.replacement_uid:
                await pods.clear_cost(api, pod, move.replacement_cost)
            elif not scene.siblings:
                await pods.clear_cost(api, pod)


async def _give_back(context: Context, scene: Scene, old: Pod, replica_set: Owner) -> None:
    api, picture = context.api, context.picture
    newcomer = scene.replacement or scene.newcomer()
    if newcomer and newcomer.ready:
        # Readiness ranks before cost, so other moves' unready newcomers must leave first.
        await picture.until(lambda: not _unready_beside(scene), 2 * TRIM)
    if newcomer:
        # Without this the ReplicaSet drops an original, and no budget is asked.
        await pods.set_cost(api, newcomer, LOWEST_COST)
    if not await pods.restore(api, old, replica_set):
        raise ApiError(0, f"{old.name} changed while it was being given back")

    def trimmed() -> bool:
        owner = context.snapshot.workload(scene.namespace, replica_set)
        held = context.snapshot.pods_of.on((scene.namespace, str(replica_set))).values()
        back = scene.old_is_leaving or not scene.begun
        return back and (owner is None or sum(pod.live for pod in held) <= owner.replicas)

    await picture.until(trimmed, TRIM)


def _unready_beside(scene: Scene) -> bool:
    for move in scene.siblings:
        pod = scene.pod(move.replacement, move.replacement_uid)
        if move.step is Step.STARTING or (pod and pod.live and not pod.ready):
            return True
    return False


async def _replica_set(context: Context, namespace: str, name: str) -> Owner | None:
    """The one of that name today. A pod given to a dead one's UID would be collected."""
    found = await context.api.find(KINDS["ReplicaSet"].path(namespace, name))
    live = KINDS["ReplicaSet"].convert(found).item if found else None
    return live.ref if isinstance(live, Workload) and not live.terminating else None


async def _retire_orphan(context: Context, old: Pod) -> None:
    """Its revision has been rolled away, or its Deployment deleted: the pod is surplus."""
    answer = await pods.evict(context.api, old)
    if answer.verdict not in (pods.Verdict.EVICTED, pods.Verdict.ABSENT):
        raise ApiError(0, f"cannot evict {old.name}: {answer.message}")
