"""Undoes a surge: gives the old pod back to its ReplicaSet, which then drops the new one."""

from functools import partial

from respread.control.context import Context
from respread.control.moves import removal
from respread.control.moves.observed import ObservedMove
from respread.control.moves.removal import Revision
from respread.control.refused_writes import reporting_refusal
from respread.control.state.live_check import live_pod
from respread.control.workqueue import RetryLaterError
from respread.kube.client import ApiError
from respread.kube.refusals import lasting
from respread.kube.resources import pods
from respread.model.objects import Pod
from respread.model.records import Move, Step

LOWEST_COST = -(2**31)
# How long a ReplicaSet takes to drop its extra pod as a rule, and how long we wait before a retry.
USUAL_DROP = 0.2
DROP_TIMEOUT = 5.0


def cost_to_restore(move: Move, revision: Revision) -> int | None:
    """Return the user's cost on the replacement, which may have changed since it was recorded."""
    new = next((pod for pod in revision.pods if pod.uid == move.replacement_uid), None)
    return new.foreign_cost if new and not new.cost_is_ours else move.replacement_cost


async def give_back(
    context: Context, observed: ObservedMove, revision: Revision, rereads: int
) -> bool:
    """Return the old pod to its ReplicaSet. False if its pods have changed, or may have.

    `rereads` is how often that has been the answer before.
    """
    api = context.api
    shrinking = not revision.takes_back_safely
    extra, evicted = _pod_to_drop(observed, revision), False
    if extra:
        await _set_lowest_cost(context, extra)
        if extra.node and extra.uid == observed.move.replacement_uid and observed.budgets(extra):
            # It could turn Ready, and be spent, between our last read and the ReplicaSet's
            # choice. The next pod must first be started. If the budget refuses, either the pod
            # is Ready, which the next read shows, or the budget has nothing to spend.
            latest = await live_pod(api, extra.namespace, extra.name, extra.uid)
            if latest and not latest.ready:
                outdated = removal.expiry(context.clock, rereads)
                evicted = (await removal.evict(api, extra)).error is None
    if not evicted:
        outdated = removal.expiry(context.clock, rereads)
        revision = await removal.read_revision(api, revision.released, observed.move.owner.name)
        if not (revision.takes_back_safely or (shrinking and revision.replica_set)):
            return False
        if revision.must_finish(observed.move):
            return False
        latest = next((pod for pod in revision.pods if extra and pod.uid == extra.uid), None)
        if latest and latest.ready:
            # With the lowest cost it would be the one to go, should the others turn Ready too.
            if _has_lowest_cost(latest):
                await pods.clear_cost(api, latest, observed.move.replacement_cost)
            return False
        successor = None if latest else _pod_to_drop(observed, revision)
        if successor and rereads < removal.MAX_REREADS:
            return False
    return await removal.give_back(api, revision, outdated, shrinking=shrinking)


def _pod_to_drop(observed: ObservedMove, revision: Revision) -> Pod | None:
    """Choose the pod that is not Ready, and is to go even if it turns Ready at the last moment."""
    new = observed.new_pod(revision.pods)
    if new and not new.ready and _cost_can_be_restored(new, observed.move):
        return new
    if revision.replica_set is None or len(revision.pods) < revision.replica_set.replicas:
        return None
    others = {move.replacement_uid for move in observed.siblings}
    candidates = (
        pod
        for pod in revision.pods
        if not pod.ready and pod.uid not in others and _cost_can_be_restored(pod, observed.move)
    )
    return max(candidates, key=lambda pod: (not pod.node, pod.created, pod.name), default=None)


def _cost_can_be_restored(pod: Pod, move: Move) -> bool:
    """The record holds one user's cost, the replacement's, which its siblings mostly share."""
    is_recorded = pod.uid == move.replacement_uid or pod.deletion_cost == move.replacement_cost
    return is_recorded or pod.cost_is_ours


async def _set_lowest_cost(context: Context, pod: Pod) -> None:
    """Give the pod the lowest deletion cost, unless admission forbids that.

    Without it the ReplicaSet may drop another pod that is not Ready, but never a Ready one.
    """
    try:
        with reporting_refusal(context, pod, f"set the deletion cost of {pod.name}"):
            await pods.set_cost(context.api, pod, LOWEST_COST)
    except ApiError as error:
        if not lasting(error):
            raise


async def _mark_successor(context: Context, observed: ObservedMove, old: Pod) -> None:
    """Give the lowest cost to a pod that was made after the last read, before it turns Ready."""
    revision = await removal.read_revision(context.api, old, observed.move.owner.name)
    kept = [pod for pod in revision.pods if not _has_lowest_cost(pod)]
    if revision.replica_set is None or len(kept) <= revision.replica_set.replicas:
        return
    if extra := _pod_to_drop(observed, revision._replace(pods=kept)):
        await _set_lowest_cost(context, extra)


async def wait_for_extra_pod_to_go(
    context: Context, observed: ObservedMove, old: Pod | None
) -> None:
    """Wait for the ReplicaSet to drop its extra pod, and then take our costs off the rest."""
    move = observed.move
    gone = partial(_extra_pod_gone, context, observed)
    if old and move.step is Step.UNDOING and not await context.state.wait_for(gone, USUAL_DROP):
        await _mark_successor(context, observed, old)
    # However long it takes, the cost must stand until the ReplicaSet has chosen.
    if not await context.state.wait_for(gone, DROP_TIMEOUT):
        raise RetryLaterError(f"{move.owner} has yet to drop its extra pod")
    for pod in filter(_has_lowest_cost, observed.owned):
        if pod.uid != move.replacement_uid and not observed.siblings:
            await pods.clear_cost(context.api, pod, move.replacement_cost)


def _has_lowest_cost(pod: Pod) -> bool:
    return pod.cost_is_ours and pod.deletion_cost == LOWEST_COST


def _extra_pod_gone(context: Context, observed: ObservedMove) -> bool:
    if observed.begun and not observed.old_is_leaving:
        return False
    owner = context.snapshot.workloads.find(observed.namespace, str(observed.move.owner))
    live = [pod for pod in observed.owned if pod.live]
    over = owner is not None and not owner.terminating and len(live) > owner.replicas
    return not (over and any(_has_lowest_cost(pod) or not pod.ready for pod in live))
