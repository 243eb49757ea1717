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
    # However long it takes, the cost must stand until the ReplicaSet has chosen.
    if not await picture.until(lambda: _trimmed(context, scene), TRIM):
        raise ApiError(0, f"{move.owner} has yet to drop its extra pod")
    for pod in filter(_doomed, scene.owned):
        if pod.uid == move.replacement_uid:
            await pods.clear_cost(api, pod, move.replacement_cost)
        elif not scene.siblings:
            await pods.clear_cost(api, pod)


def _doomed(pod: Pod) -> bool:
    return pod.cost_is_ours and pod.deletion_cost == LOWEST_COST


def _trimmed(context: Context, scene: Scene) -> bool:
    if scene.begun and not scene.old_is_leaving:
        return False
    owner = context.snapshot.workloads.find(scene.namespace, str(scene.move.owner))
    live = [pod for pod in scene.owned if pod.live]
    over = owner is not None and not owner.terminating and len(live) > owner.replicas
    return not (over and any(map(_doomed, live)))


async def _give_back(context: Context, scene: Scene, old: Pod, replica_set: Owner) -> None:
    api, picture = context.api, context.picture
    newcomer = scene.newcomer()
    if newcomer and newcomer.ready:
        # Readiness ranks before cost, so other moves' unready newcomers must leave first.
        await picture.until(lambda: not _unready_beside(scene), 2 * TRIM)
    if newcomer:
        # Without this the ReplicaSet drops an original, and no budget is asked.
        await pods.set_cost(api, newcomer, LOWEST_COST)
    if not await pods.restore(api, old, replica_set):
        raise ApiError(0, f"{old.name} changed while it was being given back")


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
