"""Whether a move surges or evicts."""

from typing import NamedTuple

from respread.model import marks
from respread.model.group import Member
from respread.model.objects import Pod
from respread.model.plan import PlannedMove
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.planning.moves.blockers import MoveBlocker, SurgeObstacle, some
from respread.planning.moves.contention import counts_a_moving_pod
from respread.planning.moves.hpa_obstacles import (
    hpa_counts_evicted,
    hpa_eviction_harm,
    hpa_obstacle,
    hpa_wait,
)
from respread.planning.moves.placeholder_quota import filling_the_quota, removable
from respread.planning.moves.quotas import leaving_pods, quota_refusal, quota_will_clear
from respread.planning.moves.scheduler_views import stages
from respread.planning.scheduler import fit
from respread.planning.scheduler.claims import lasting_claims
from respread.planning.scheduler.fit import Filter
from respread.planning.solver.group_state import GroupState
from respread.planning.workloads.replacement import successor

ADD_A_REPLICA = "add a replica"  # lets a workload spare a pod, but never lets it surge
_ACCEPT_THE_DIP = "accept the dip with spec.rebalance.strategy: Evict"


class StrategyChoice(NamedTuple):
    strategy: Strategy  # what it will use, or would if it were not held
    held: MoveBlocker | None = None
    obstacle: SurgeObstacle | None = None


def choose_strategy(state: GroupState, move: PlannedMove) -> StrategyChoice:
    wanted = state.group.policy.spec.rebalance.strategy if state.may_evict else Strategy.SURGE
    if wanted is Strategy.EVICT:
        return StrategyChoice(Strategy.EVICT)
    pod = state.pod(move.pod)
    member, new = state.member_of(pod), successor(state.snapshot, pod)
    obstacle = _by_workload(member, pod) or _by_pod(state, pod)
    if obstacle is None and (wait := hpa_wait(state, member)):
        return StrategyChoice(Strategy.SURGE, wait)
    obstacle = obstacle or hpa_obstacle(state, member) or _by_admission(state, new)
    obstacle = obstacle or _by_placement(state, move, new)
    if obstacle is None:
        return StrategyChoice(Strategy.SURGE)
    if obstacle.passing:
        message = (
            f"the next surge waits for {obstacle.awaited}: {obstacle.why};"
            f" if that lasts, find out why, or {obstacle.remedy}"
        )
        return StrategyChoice(Strategy.SURGE, MoveBlocker(Reason.WORKLOAD_BUSY, message), obstacle)
    harm, cure = _cannot_spare_a_pod(member) or _gated(new), obstacle.remedy
    if not harm and hpa_counts_evicted(state, member, pod):
        if found := hpa_eviction_harm(state, member):
            harm, cure = found
        elif wanted is Strategy.AUTO and (wait := hpa_wait(state, member)):
            return StrategyChoice(Strategy.EVICT, wait, obstacle)
    if not state.may_evict:
        instead = f"; {obstacle.remedy}"
    elif wanted is Strategy.SURGE:
        remedy = "" if obstacle.remedy == ADD_A_REPLICA else f"{obstacle.remedy}, or "
        instead = f"; {remedy}set spec.rebalance.strategy to Auto"
        if harm:  # Auto would not evict either
            instead = f"; {remedy}{_ACCEPT_THE_DIP}"
    elif harm:
        instead = f", and {harm}; {cure}, or {_ACCEPT_THE_DIP}"
    else:
        return StrategyChoice(Strategy.EVICT, None, obstacle)
    message = f"pod {pod.name} cannot surge, as {obstacle.why}{instead}"
    held = MoveBlocker(Reason.SURGE_BLOCKED, message, obstacle.until)
    return StrategyChoice(Strategy.SURGE, held, obstacle)


def lasting_obstacle(state: GroupState, pod: Pod) -> SurgeObstacle | None:
    """Why the pod cannot surge to any node, unless that will soon pass by itself."""
    member = state.member_of(pod)
    obstacle = _by_workload(member, pod) or _by_pod(state, pod) or hpa_obstacle(state, member)
    obstacle = obstacle or _by_admission(state, successor(state.snapshot, pod))
    return obstacle if obstacle and not obstacle.passing else None


def _cannot_spare_a_pod(member: Member) -> str | None:
    workload = member.workload
    # While fewer are Ready than it asks for, the workload is busy and nothing moves.
    if (workload.replicas if workload else sum(pod.live for pod in member.pods)) <= 1:
        return f"it is the only Ready pod of {member.ref.qualified}"
    if workload and workload.kind == "Deployment" and workload.max_unavailable < 1:
        return f"the maxUnavailable of {member.ref} comes to 0"
    return None


def _gated(new: Pod) -> str | None:
    """Names the scheduling gates that would delay the replacement for an unknown time."""
    if new.gates:
        return f"its replacement would wait for the scheduling gate {some(new.gates)}"
    return None


def _by_workload(member: Member, pod: Pod) -> SurgeObstacle | None:
    ref = member.ref
    if (ref.api_version, ref.kind) != ("apps/v1", "Deployment"):
        return SurgeObstacle(f"{ref.qualified} is not a Deployment", ADD_A_REPLICA)
    if member.workload and member.workload.max_surge < 1:
        return SurgeObstacle(
            f"the strategy of {ref} permits no extra pod",
            "give it a RollingUpdate with a maxSurge above 0",
        )
    if marks.TEMPLATE_HASH not in pod.labels:
        return SurgeObstacle(f"it has no label {marks.TEMPLATE_HASH}", f"restart {ref}")
    return None


def _by_pod(state: GroupState, pod: Pod) -> SurgeObstacle | None:
    for name in lasting_claims(pod):
        claim = state.snapshot.claims.find(pod.namespace, name)
        if claim is None or not claim.multi_node:
            return SurgeObstacle(
                f"PersistentVolumeClaim {name} cannot be mounted on two nodes at once",
                "use a ReadWriteMany volume",
            )
    if selecting := state.budget_index.by_hash(pod):
        return SurgeObstacle(
            f"{some(selecting)} would lose it, selecting on {marks.TEMPLATE_HASH}",
            "select on other labels",
        )
    return None


def _by_admission(state: GroupState, new: Pod) -> SurgeObstacle | None:
    if obstacle := _by_quota(state, new):
        return obstacle
    if hold := state.holding([record.surge_refused for record in state.records]):
        return SurgeObstacle(
            f"the API server refused an extra pod ({hold.cause})",
            "lift that limit",
            passing=bool(hold.pause) or any(other.released for other in state.group.pods),
            until=hold.until,
            awaited=_awaited_by_quota(state),
        )
    return None


def _by_quota(state: GroupState, new: Pod) -> SurgeObstacle | None:
    if not (refusal := quota_refusal(state.snapshot, new)):
        return None
    if not (placeholders := filling_the_quota(state, new)):
        passing, awaited = quota_will_clear(state.snapshot, new), _awaited_by_quota(state)
        return SurgeObstacle(refusal, "raise the quota", passing=passing, awaited=awaited)
    if removable(state):
        return None  # The group removes them once nothing else holds the move.
    awaited = f"{some(pod.name for pod in placeholders)} to go"
    return SurgeObstacle(refusal, "raise the quota", passing=True, awaited=awaited, slow=True)


def _awaited_by_quota(state: GroupState) -> str:
    names = leaving_pods(state.snapshot, state.group.namespace)
    return f"{some(names)} to go" if names else "the quota's status to catch up with the pods"


def _by_placement(state: GroupState, move: PlannedMove, new: Pod) -> SurgeObstacle | None:
    views = stages(state, state.view, move, Strategy.SURGE)
    for view in reversed(views):
        refusals = fit.refusals(view, new, move.target)
        if move.placeholder:
            # An eviction frees no room there. If another pod has taken it, the move waits.
            refusals = [each for each in refusals if each.filter is not Filter.RESOURCES]
        if refusals:
            skewed = all(each.filter is Filter.SPREAD for each in refusals)
            return SurgeObstacle(
                f"while it still runs {refusals[0].message}",
                "add capacity" if refusals[0].filter is Filter.RESOURCES else "loosen that rule",
                passing=view is not views[-1] or (skewed and counts_a_moving_pod(state, new)),
                placement=True,
            )
    return None
