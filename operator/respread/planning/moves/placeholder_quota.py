"""Keeps placeholders from using the quota that a surge needs, which would make it evict."""

from collections.abc import Sequence

from respread.model.objects import Pod
from respread.model.plan import Placeholder, PlannedMove
from respread.planning.moves.quotas import live_placeholders, quota_refusal, quota_will_clear
from respread.planning.solver.group_state import GroupState
from respread.planning.workloads.placeholders import not_in_use, placeholders_of
from respread.planning.workloads.replacement import successor


def filling_the_quota(state: GroupState, new: Pod) -> list[Pod]:
    """Returns the placeholders that can go, if only they keep the quota from the new pod.

    Those are the group's own, and any of `OnDemand`. Another group's of `Always` are there to stay.
    """
    snapshot = state.snapshot
    if not quota_refusal(snapshot, new) or quota_will_clear(snapshot, new):
        return []
    own = {pod.name for pod in placeholders_of(snapshot, state.group)}
    every = live_placeholders(snapshot, new.namespace)
    found = [pod for pod in every if pod.name in own or not pod.safe_to_evict]
    return found if found and quota_will_clear(snapshot, new, without=found) else []


def removable(state: GroupState) -> list[Pod]:
    """Returns the group's placeholders that no move in flight uses."""
    return not_in_use(placeholders_of(state.snapshot, state.group), state.in_flight)


def to_remove_before(state: GroupState, surge: PlannedMove) -> list[str]:
    """Names the group's placeholders in the order of removal, until the surge has quota."""
    if not (own := removable(state)):
        return []
    new = successor(state.snapshot, state.pod(surge.pod))
    if not filling_the_quota(state, new):
        return []
    # The move would delete its own anyway. A Pending one holds no room yet.
    own.sort(key=lambda pod: (pod.name != surge.placeholder, bool(pod.node)))
    going: list[Pod] = []
    for pod in own:
        going.append(pod)
        if quota_will_clear(state.snapshot, new, without=going):
            break
    return [pod.name for pod in going]


def leaving_quota_for(
    state: GroupState, surge: PlannedMove, placeholders: Sequence[Placeholder]
) -> tuple[Placeholder, ...]:
    """Leaves out those placeholders, not yet made, that would take the surge's quota."""
    snapshot, namespace = state.snapshot, state.group.namespace
    if namespace not in snapshot.quotas:
        return tuple(placeholders)
    new = successor(snapshot, state.pod(surge.pod))
    if quota_refusal(snapshot, new):  # One that has just made way must not come back.
        return tuple(each for each in placeholders if each.exists)
    kept: list[Placeholder] = []
    added: list[Pod] = []
    for each in placeholders:
        if not each.exists:
            pod = Pod(namespace=namespace, name=each.name, uid="", labels={}, shape=each.shape)
            if not quota_will_clear(snapshot, new, beside=(*added, pod)):
                continue
            added.append(pod)
        kept.append(each)
    return tuple(kept)
