"""No dip: a Ready pod goes only by an eviction that is safe."""

from respread.control.moves.undo import LOWEST_COST
from tests.e2e.soak.evidence import CONTROLLER_LAG


def evictions_are_safe(evidence, app):
    for before, pod, state in _ready_pods_removed(evidence, app):
        if not (sent := evidence.wrote("create", "pods/eviction", pod.name, state.time)):
            continue
        lately = evidence.lately(app.name, state, sent=sent)
        existed = any(pod.uid in each.pods for each in lately if each.time <= sent)
        by_another = pod.uid in evidence.removed or pod.disruption != "EvictionByEvictionAPI"
        if by_another and not existed:
            continue  # A StatefulSet reuses names: that eviction was of the pod before it.
        move = next((m for m in before.moves(app.name) if m["podUid"] == pod.uid), None)
        short = min(each.short(app.name, without=pod.uid) for each in lately)
        if move is None:
            is_replacement = any(m["replacementUid"] == pod.uid for m in before.moves(app.name))
            if not (is_replacement and _turned_ready_in_an_undo(pod, lately)):
                yield state.time, f"{pod.name} was evicted with no record"
        elif move["strategy"] == "Evict":
            if app.surges and app.pool == "fixed":
                yield state.time, f"{pod.name} was evicted first, though there was room to surge"
            elif short > 1:
                yield state.time, f"{pod.name} was evicted while another pod was missing"
        elif not any(each.is_ready(move["replacementUid"]) for each in lately):
            workload = before.workloads[app.name]
            # A rollout that shrinks the ReplicaSet makes the released pod surplus. By default it
            # may take a quarter of the pods.
            rolls = move["step"] == "Undoing" or short <= workload.replicas // 4
            if short > 0 and not (pod.version != workload.version and rolls):
                yield state.time, f"{pod.name} was evicted before its replacement was Ready"
        if app.max_unavailable is not None and short > app.max_unavailable:
            yield state.time, f"the eviction of {pod.name} broke its budget"


def only_evictions_remove_ready_pods(evidence, app):
    """A ReplicaSet that is given a pod back drops one, and asks no budget.

    That may be a Ready one only if the workload was told to shrink or to roll.
    """
    given_back = [
        state.time
        for before, change, state in evidence.steps(app.name)
        if (old := before.pods.get(change.key))
        and change.value
        and old.released > change.value.released
    ]
    for before, pod, state in _ready_pods_removed(evidence, app):
        if pod.disruption or pod.uid in evidence.removed or pod.node not in before.nodes:
            continue
        if not any(state.time - CONTROLLER_LAG <= time <= state.time for time in given_back):
            continue
        lately = evidence.lately(app.name, state)
        sizes = [each.workloads[app.name].replicas for each in lately]
        shrank = any(size < max(sizes[: index + 1]) for index, size in enumerate(sizes))
        moves = [move for each in (lately[0], before) for move in each.moves(app.name)]
        # A pod that was released before a scale-in is one too many once it is given back.
        # A scale-out may have come since that write was sent.
        least = min(sizes)
        is_surplus = state.short(app.name) <= sizes[-1] - least and any(
            move["replicas"] > least for move in moves
        )
        raced = _turned_ready_in_an_undo(pod, lately)
        if not (shrank or is_surplus or raced or any(s.in_rollout(app.name) for s in lately)):
            yield state.time, f"{pod.name} was Ready, and was deleted with no eviction"


def _turned_ready_in_an_undo(pod, lately):
    """Whether an undo's last read may have found the pod not Ready.

    That read comes after the step is stored, and after the pod has got any lowest cost.
    """
    states = lately[:-1]
    if pod.cost == str(LOWEST_COST):
        states = [s for s in states if pod.uid in s.pods and s.pods[pod.uid].cost == pod.cost]
    return any(
        move["step"] == "Undoing" and not state.is_ready(pod.uid)
        for state in states
        for move in state.moves(pod.app)
    )


def _ready_pods_removed(evidence, app):
    for before, change, state in evidence.steps(app.name):
        pod = before.pods.get(change.key)
        is_gone = change.value is None or (pod and change.value.terminating)
        if pod and pod.ready and not pod.placeholder and is_gone:
            yield before, pod, state
