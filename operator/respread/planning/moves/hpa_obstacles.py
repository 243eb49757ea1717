"""Keeps a move from making a HorizontalPodAutoscaler add replicas."""

from collections.abc import Iterator

from respread.model.group import Member
from respread.model.hpa import HPA_KIND, Hpa
from respread.model.objects import Pod
from respread.model.plan import PlannedMove
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.planning.moves.blockers import MoveBlocker, SurgeObstacle
from respread.planning.solver.group_state import GroupState
from respread.planning.workloads.hpas import (
    counts_terminating,
    formula_digest,
    hpas_of,
    hpas_unreadable,
    lingering_pods,
    raised_by_eviction,
    raised_by_surge,
    surges_of,
)
from respread.planning.workloads.owners import waits_for_its_name

# An HPA is first looked at one sync period after it is made, which is 15 s by default.
_FIRST_SYNC = 60.0
_GRANT = "grant the right to list and watch horizontalpodautoscalers"


def hpa_wait(state: GroupState, member: Member) -> MoveBlocker | None:
    """Blocks a move while an HPA is in a passing state that is no reason to evict."""
    snapshot, namespace, name = state.snapshot, state.group.namespace, str(member.ref)
    for hpa in hpas_of(snapshot, namespace, name):
        if not hpa.synced and (until := hpa.created + _FIRST_SYNC) > state.now:
            message = f"{_title(hpa)} has taken no reading yet; wait for its first"
            return MoveBlocker(Reason.WORKLOAD_BUSY, message, until)
        surges, lingering = surges_of(snapshot, namespace, name), lingering_pods(snapshot, hpa)
        workload = member.workload
        raised = workload and raised_by_surge(snapshot, hpa, workload, surges, lingering)
        if raised and raised.scaling_up:
            return MoveBlocker(
                Reason.WORKLOAD_BUSY, f"{_title(hpa)} is scaling {name} up; wait for it"
            )
        if raised and surges:
            message = f"a further extra pod would raise {_title(hpa)}; wait for the moves in flight"
            return MoveBlocker(Reason.WORKLOAD_BUSY, message)
        if raised and lingering:
            message = f"{_title(hpa)} counts terminating pods that are Ready; wait for them to go"
            return MoveBlocker(Reason.WORKLOAD_BUSY, message)
    return None


def hpa_obstacle(state: GroupState, member: Member) -> SurgeObstacle | None:
    """Why the workload cannot surge for as long as its HPA stays as it is."""
    snapshot, name = state.snapshot, str(member.ref)
    hpas = hpas_of(snapshot, state.group.namespace, name)
    for hpa in hpas:
        raised = member.workload and raised_by_surge(snapshot, hpa, member.workload, [])
        if raised and not raised.scaling_up:
            return SurgeObstacle(
                f"{_title(hpa)} would count the extra pod and add a replica, going by"
                f" {raised.metric}",
                f"raise that HPA's target for {raised.metric}",
            )
    can_add = member.workload and any(member.workload.replicas < hpa.max_replicas for hpa in hpas)
    for scale_up in (each for record in state.records for each in record.scale_ups):
        if scale_up.workload != name:
            continue
        change = f"from {scale_up.before} to {scale_up.after} replicas during an earlier surge"
        if can_add and scale_up.formula and scale_up.formula == formula_digest(hpas):
            return SurgeObstacle(f"{_title(hpas[0])} scaled it {change}", "raise that HPA's target")
        if hpas_unreadable(snapshot):
            return SurgeObstacle(f"{name} was scaled {change}, perhaps by an HPA", _GRANT)
    return None


def hpa_counts_evicted(state: GroupState, member: Member, pod: Pod) -> bool:
    """Whether an HPA could count the evicted pod beside its replacement, as it does in a surge."""
    if waits_for_its_name(pod) or pod.shape.grace_seconds == 0:
        return False
    hpas = hpas_of(state.snapshot, state.group.namespace, str(member.ref))
    return any(counts_terminating(metric) for hpa in hpas for metric in hpa.metrics)


def hpa_eviction_harm(state: GroupState, member: Member) -> tuple[str, str] | None:
    """Why such an eviction is ruled out for as long as the HPA stays as it is, and the remedy."""
    for hpa in hpas_of(state.snapshot, state.group.namespace, str(member.ref)):
        raised = member.workload and raised_by_eviction(state.snapshot, hpa, member.workload)
        if raised and not raised.scaling_up:
            return (
                f"an eviction could raise {_title(hpa)}, which counts terminating pods",
                f"raise that HPA's target for {raised.metric}",
            )
    return None


def hpa_advice(state: GroupState, move: PlannedMove) -> Iterator[str]:
    """Says so if an HPA makes the move an eviction, or if HPAs could not be asked."""
    member = state.member_of(state.pod(move.pod))
    wanted = state.group.policy.spec.rebalance.strategy
    if wanted is Strategy.EVICT or member.ref.kind != "Deployment":
        return
    if move.strategy is Strategy.EVICT and (obstacle := hpa_obstacle(state, member)):
        yield f"{member.ref} cannot surge, as {obstacle.why}. To let it, {obstacle.remedy}."
    if hpas_unreadable(state.snapshot):
        yield (
            f"{HPA_KIND}s may not be read, so a surge could make one add a replica. To have that"
            f" checked, {_GRANT}."
        )


def _title(hpa: Hpa) -> str:
    return f"{HPA_KIND} {hpa.name}"
