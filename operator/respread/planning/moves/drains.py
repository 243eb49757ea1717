"""Keeps moves out of a drain's way.

An autoscaler is about to evict the pods on a node that it drains, so moving one is needless. A
surge would also stop the drain: cluster-autoscaler refuses to evict a pod that a Deployment owns
directly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from respread.model.objects import Budget, Pod
from respread.model.reasons import Reason
from respread.model.units import timestamp
from respread.planning.moves.blockers import MoveBlocker, some
from respread.planning.moves.budgets import (
    budget_status,
    counted_budgets,
    refuses_eviction,
    selected_by,
    unusable,
)
from respread.planning.scheduler.topology import being_removed, drain_is_held
from respread.planning.solver.group_state import GroupState
from respread.planning.workloads.protections import Protection

# A drain retries a refused eviction on a timer, kubectl every 5 s. We would always be first.
_DRAINS_TURN = 30.0
_TIME_TO_START = 600.0  # as long as a Deployment gives a pod to turn Ready, by default


def without_draining_pods(state: GroupState) -> GroupState:
    """Returns the state with the pods on such nodes protected."""
    draining = _draining(state)
    if not draining:
        return state
    budgets_of = counted_budgets(state.snapshot, state.budget_index)
    staying = {
        pod.name: Protection(
            f"is on node {pod.node}, which an autoscaler is draining",
            _remedy(state, pod, budgets_of(pod)),
        )
        for pod in state.group.pods
        if pod.node in draining and not state.movable.get(pod.name)
    }
    return replace(state, movable={**state.movable, **staying})


def _remedy(state: GroupState, pod: Pod, budgets: Sequence[Budget]) -> str:
    if not refuses_eviction(state.snapshot, pod, budgets):
        return "wait for the drain to end"
    names = some(budget.name for budget in budgets)
    return f"wait for the drain to end, or loosen PodDisruptionBudget {names}, which holds it up"


def awaited_evictions(state: GroupState, moves: int) -> MoveBlocker | None:
    """Holds back a plan of so few moves that the pods about to be evicted could make them all.

    A drain can last for good where a budget or a mark stops it, so such pods are not waited for.
    A budget that is only waiting for new pods to start, as between two evictions, stops no drain.
    """
    draining = _draining(state)
    if not draining or state.evacuating:
        return None
    budgets_of = counted_budgets(state.snapshot, state.budget_index)
    recovering_until = cache(partial(_recovering_until, state))
    leaving, deadlines = [], []
    for pod in state.group.pods:
        if pod.node in draining and pod.live and not (pod.released or _holds_drain(state, pod)):
            budgets = budgets_of(pod)
            if not refuses_eviction(state.snapshot, pod, budgets):
                leaving.append(pod)
            elif len(budgets) == 1 and (until := recovering_until(budgets[0])):
                leaving.append(pod)
                deadlines.append(until)
    if len(leaving) < moves:
        return None
    return MoveBlocker(
        Reason.WORKLOAD_BUSY,
        f"an autoscaler is about to evict {some(pod.name for pod in leaving)} from"
        f" {some({pod.node or '' for pod in leaving})}, which may mend the skew;"
        " wait for the drain to end",
        min(deadlines, default=None),
    )


def _holds_drain(state: GroupState, pod: Pod) -> bool:
    """Whether the pod has a mark in force that its node's autoscaler reads."""
    in_force = [mark for mark, until in _marks(pod) if until is None or until > state.now]
    return drain_is_held(state.snapshot.nodes[pod.node or ""], in_force)


def _marks(pod: Pod) -> Sequence[tuple[str, float | None]]:
    if pod.protected_by is None:
        return ()
    return (pod.protected_by, pod.protected_until), *pod.also_protected_by


def ends_of_marks(state: GroupState) -> Iterator[float | None]:
    """Yields when marks stop holding a drain. A pod's protection may name a cause that lasts."""
    if draining := _draining(state):
        for pod in state.group.pods:
            if pod.node in draining:
                yield from (until for _, until in _marks(pod))


def has_draining_pods(state: GroupState) -> bool:
    draining = _draining(state)
    return bool(draining) and any(pod.node in draining for pod in state.group.pods)


def _recovering_until(state: GroupState, budget: Budget) -> float | None:
    """If the budget will have room once its new pods are Ready, says when the first is overdue."""
    pods = [pod for pod in selected_by(state.snapshot, budget) if pod.live and not pod.released]
    # New pods that are Ready count too, since the budget's status may be behind them.
    new = [pod for pod in pods if pod.created + _TIME_TO_START > state.now]
    healthy = len({pod.uid for pod in new} | {pod.uid for pod in pods if pod.ready})
    if unusable(budget) or not new or healthy <= budget_status(state.snapshot, budget).desired:
        return None
    return min(pod.created for pod in new) + _TIME_TO_START


def drains_turn(state: GroupState, pod: Pod, budgets: Sequence[Budget]) -> MoveBlocker | None:
    """Holds an eviction while a drain may be about to use the room that its budget has regained."""
    topology = state.view.topology
    nodes = topology.cached(
        "cordoned or draining",
        lambda: {n.name for n in topology.nodes() if n.unschedulable or being_removed(n)},
    )
    if not nodes or pod.node in nodes or len(budgets) != 1:
        return None
    healthy = [each for each in selected_by(state.snapshot, budgets[0]) if each.live and each.ready]
    waiting = [each.node or "" for each in healthy if each.node in nodes]
    until = max((each.ready_since or 0.0 for each in healthy), default=0.0) + _DRAINS_TURN
    if until <= state.now or budget_status(state.snapshot, budgets[0]).allowed > len(waiting):
        return None
    return MoveBlocker(
        Reason.STABILIZING,
        f"a drain of {some(set(waiting))} may be waiting for PodDisruptionBudget {budgets[0].name},"
        f" and has it to itself until {timestamp(until)}; wait",
        until,
    )


def _draining(state: GroupState) -> set[str]:
    topology = state.view.topology
    return topology.cached(
        "draining", lambda: {node.name for node in topology.nodes() if being_removed(node)}
    )
