"""Keeps moves away from the pods on a node that an autoscaler is draining.

The autoscaler is about to evict them, so a move would be needless. A surge would also stop the
drain: cluster-autoscaler refuses to evict a pod that a Deployment owns directly.
"""

from dataclasses import replace

from respread.model.objects import Pod
from respread.model.reasons import Reason
from respread.planning.moves.blockers import MoveBlocker, some
from respread.planning.moves.budgets import refuses_eviction
from respread.planning.scheduler.topology import being_removed
from respread.planning.solver.group_state import GroupState
from respread.planning.workloads.protections import Protection


def without_draining_pods(state: GroupState) -> GroupState:
    """Returns the state with the pods on such nodes protected."""
    draining = _draining(state)
    if not draining:
        return state
    staying = {
        pod.name: Protection(
            f"is on node {pod.node}, which an autoscaler is draining", _remedy(state, pod)
        )
        for pod in state.group.pods
        if pod.node in draining and not state.movable.get(pod.name)
    }
    return replace(state, movable={**state.movable, **staying})


def _remedy(state: GroupState, pod: Pod) -> str:
    budgets = state.budget_index.budgets(pod)
    if not refuses_eviction(state.snapshot, pod, budgets):
        return "wait for the drain to end"
    names = some(budget.name for budget in budgets)
    return f"wait for the drain to end, or loosen PodDisruptionBudget {names}, which holds it up"


def awaited_evictions(state: GroupState, moves: int) -> MoveBlocker | None:
    """Holds back a plan of so few moves that the pods about to be evicted could make them all.

    A drain can last for good where a budget or a mark stops it, so such pods are not waited for.
    """
    draining = _draining(state)
    if not draining or state.evacuating:
        return None
    leaving = [
        pod
        for pod in state.group.pods
        if pod.node in draining and pod.live and not (pod.released or pod.protected_by)
        if not refuses_eviction(state.snapshot, pod, state.budget_index.budgets(pod))
    ]
    if len(leaving) < moves:
        return None
    return MoveBlocker(
        Reason.WORKLOAD_BUSY,
        f"an autoscaler is about to evict {some(pod.name for pod in leaving)} from"
        f" {some({pod.node or '' for pod in leaving})}, which may mend the skew;"
        " wait for the drain to end",
    )


def _draining(state: GroupState) -> set[str]:
    topology = state.view.topology
    return topology.cached(
        "draining", lambda: {node.name for node in topology.nodes() if being_removed(node)}
    )
