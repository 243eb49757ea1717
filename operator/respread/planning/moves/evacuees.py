"""Decides which pods on cordoned nodes `rebalance.evacuate` moves, and says why the rest stay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace as with_fields
from typing import NamedTuple

from msgspec.structs import replace

from respread.model.group import Group
from respread.model.objects import Budget, Pod
from respread.model.plan import Blocker
from respread.model.policy import Evacuation, Steering
from respread.model.reasons import Reason
from respread.planning.moves.blockers import MoveBlocker, some
from respread.planning.moves.budgets import (
    budget_status,
    counted_budgets,
    held_for_good,
    refuses_eviction,
    refuses_surge,
)
from respread.planning.moves.next_move import expected_health_change
from respread.planning.moves.steering import no_webhook
from respread.planning.moves.strategy import ADD_A_REPLICA, lasting_obstacle
from respread.planning.scheduler.topology import CORDONED, NodeCriteria, Topology, being_removed
from respread.planning.solver.group_state import GroupState
from respread.planning.solver.solve import Solution
from respread.planning.workloads.replacement import successor

_MAX_BLOCKERS = 3
_LEFT_BY_A_DRAIN = ("DaemonSet", "Node")


class Drain(NamedTuple):
    """What a group does about its pods on cordoned nodes."""

    evacuees: frozenset[str] = frozenset()  # the pods that should move, if a node takes them
    blockers: tuple[MoveBlocker, ...] = ()  # why others may not
    advice: tuple[str, ...] = ()


def on_cordoned_nodes(state: GroupState) -> Iterator[Pod]:
    """Yields the pods that a drain would evict. On a NotReady node no pod finishes terminating."""
    cordoned = _cordoned(state.view.topology)
    for pod in state.group.pods if cordoned else ():
        left = pod.mirror or (pod.owner and pod.owner.kind in _LEFT_BY_A_DRAIN)
        if pod.node in cordoned and pod.live and not left:
            yield pod


def may_evacuate(topology: Topology, group: Group) -> bool:
    """Whether the group could have a pod to evacuate. `drain_of` says whether it has."""
    if group.policy.spec.rebalance.evacuate is Evacuation.NEVER:
        return False
    cordoned = _cordoned(topology)
    return bool(cordoned) and any(pod.node in cordoned for pod in group.pods)


def _cordoned(topology: Topology) -> set[str]:
    return topology.cached(
        "cordoned", lambda: {n.name for n in topology.nodes() if n.unschedulable and n.ready}
    )


def drain_of(state: GroupState) -> Drain:
    mode = state.group.policy.spec.rebalance.evacuate
    evacuees: list[Pod] = []
    blockers: list[MoveBlocker] = []
    pods = sorted(on_cordoned_nodes(state), key=lambda pod: pod.name)
    if not pods:
        return Drain()
    budgets_of = counted_budgets(state.snapshot, state.budget_index)
    for pod in pods:
        if pod.released or any(move.pod_uid == pod.uid for move in state.in_flight):
            continue
        # An autoscaler's drain needs no help, and a pod that is not Ready has nothing to lose.
        worth_it = pod.ready and not being_removed(state.snapshot.nodes[pod.node or ""])
        budgets = budgets_of(pod)
        if not ((mode is Evacuation.ALWAYS and worth_it) or _blocked(state, pod, budgets)):
            continue
        blocker = _why_it_stays(state, pod, budgets)
        if mode is Evacuation.NEVER:  # With evacuation on, the move's own checks say this.
            blocker = blocker or refuses_surge(
                state.snapshot, pod, budgets, expected_health_change(state)
            )
        if blocker:
            blockers.append(blocker)
        else:
            evacuees.append(pod)
    if mode is Evacuation.NEVER:
        return Drain(advice=tuple(_advice(state, evacuees, blockers)))
    return Drain(frozenset(pod.name for pod in evacuees), tuple(blockers[:_MAX_BLOCKERS]))


def with_drain(state: GroupState, solution: Solution, drain: Drain) -> Solution:
    """Adds the drain's advice, and a blocker for the pods that it leaves on their nodes."""
    if drain == Drain():
        return solution
    blockers = [*solution.blockers, *(Blocker(b.reason, b.message) for b in drain.blockers)]
    if drain.evacuees and not state.evacuating:
        blockers += with_fields(state, evacuating=True).solve().blockers
    return replace(solution, blockers=tuple(blockers), advice=(*drain.advice, *solution.advice))


def may_mend_the_skew(state: GroupState, solution: Solution) -> bool:
    """Whether a drain could do all that these moves do, although one takes a pod that may stay.

    A domain that is cordoned whole may be meant to stay so, and its pods are not counted on. Nor
    are pods that a budget holds for good. A group that one failure would take whole cannot wait.
    """
    cordoned = _cordoned(state.view.topology)
    if not cordoned or all(move.source in cordoned for move in solution.moves):
        return False
    counts = [list(measure.domains.values()) for measure in solution.measures]
    if any(len(pods) > 1 and max(pods) == sum(pods) for pods in counts):
        return False
    closed = [(m.topology_key, domain) for m in solution.measures for domain in m.unavailable]
    selecting = {
        pod.name: state.budget_index.budgets(pod)
        for pod in on_cordoned_nodes(state)
        if not pod.released
        if not any(state.snapshot.nodes[pod.node or ""].labels.get(k) == d for k, d in closed)
    }
    leaving = frozenset(selecting) - held_for_good(state.snapshot, selecting)
    if not leaving:
        return False
    drained = with_fields(state, evacuees=leaving, evacuating=True).solve(explain=False)
    return drained.objective_after[1:] <= solution.objective_after


def _blocked(state: GroupState, pod: Pod, budgets: Sequence[Budget]) -> bool:
    """Whether a budget refuses the pod's eviction, other than through our moves in flight."""
    if len(budgets) == 1:
        status = budget_status(state.snapshot, budgets[0])
        if not pod.ready:
            # A budget that requires no pod lets an unready one go only as it would a Ready one.
            short = status.healthy < status.desired if status.desired else status.allowed < 1
            return short and not budgets[0].always_allows_unhealthy
        change = expected_health_change(state)
        # The room that an evacuation's replacement makes is for the pod that it replaces.
        if change > 0 or (change and any(move.evacuation for move in state.in_flight)):
            return status.healthy + change <= status.desired
    return refuses_eviction(state.snapshot, pod, budgets) is not None


def _why_it_stays(state: GroupState, pod: Pod, budgets: Sequence[Budget]) -> MoveBlocker | None:
    stays = f"pod {pod.name} stays on cordoned node {pod.node}"
    if protection := state.movable.get(pod.name):
        message = f"{stays}, as it {protection.why}; {protection.remedy}"
        return MoveBlocker(Reason.PODS_PROTECTED, message)
    if obstacle := lasting_obstacle(state, pod):
        remedy = obstacle.remedy
        if remedy == ADD_A_REPLICA:  # Nothing makes it surge, so only the drain can move it.
            refusal = refuses_eviction(state.snapshot, pod, budgets)
            remedy = refusal.message if refusal else "drain the node to evict it"
        message = f"{stays} and cannot surge, as {obstacle.why}; {remedy}"
        return MoveBlocker(Reason.SURGE_BLOCKED, message, obstacle.until)
    if not pod.ready:
        message = f"{stays}, as it is not Ready and its budget lacks healthy pods; see its probes"
        return MoveBlocker(Reason.WORKLOAD_BUSY, message)
    if NodeCriteria.of(successor(state.snapshot, pod).shape).tolerates(CORDONED):
        returns = f"{stays}, as it tolerates the cordon and only Nominate keeps its replacement off"
        if state.group.policy.spec.rebalance.steering not in (Steering.AUTO, Steering.NOMINATE):
            message = f"{returns}; set spec.rebalance.steering to Auto"
            return MoveBlocker(Reason.STEERING_BLOCKED, message)
        if held := no_webhook(state):
            message = f"{returns}; make the operator's webhook reachable, or drop the toleration"
            return MoveBlocker(Reason.STEERING_BLOCKED, message, held.until)
    return None


def _advice(state: GroupState, movable: list[Pod], others: list[MoveBlocker]) -> Iterator[str]:
    if movable:
        budgets = {budget.name for pod in movable for budget in state.budget_index.budgets(pod)}
        yield (
            f"PodDisruptionBudget {some(budgets)} refuses the eviction of"
            f" {some(pod.name for pod in movable)}, which blocks a drain of"
            f" {some({pod.node or '' for pod in movable})}. To have such pods replaced first,"
            " where another node has room, set spec.rebalance.evacuate to WhenBlocked."
        )
    elif others:
        yield (
            "A PodDisruptionBudget blocks a drain, and spec.rebalance.evacuate alone would not"
            f" help: {others[0].message}."
        )
