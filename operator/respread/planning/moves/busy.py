"""Whether a workload is settled enough to have a pod moved."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from respread.model import marks
from respread.model.group import Member
from respread.model.objects import Pod, Workload
from respread.model.reasons import Reason
from respread.model.snapshot import Snapshot
from respread.model.units import seconds, timestamp
from respread.planning.moves.blockers import MoveBlocker, counted, some
from respread.planning.solver.group_state import GroupState
from respread.planning.workloads.owners import replica_sets_of


def min_ready(state: GroupState, member: Member) -> float:
    given = state.group.policy.spec.rebalance.min_ready
    return _min_ready_seconds(state, member) if given is None else seconds(given)


def _min_ready_seconds(state: GroupState, member: Member) -> float:
    if member.workload:
        return member.workload.min_ready
    # An Argo Rollout is not watched, but copies the field to its current ReplicaSet.
    current = (child for child in _children(state, member) if child.replicas)
    return max((child.min_ready for child in current), default=0.0)


def rollout(state: GroupState, member: Member, pods: Sequence[Pod]) -> MoveBlocker | None:
    """Blocks moves during a rollout or deletion. `pods` include those that are not selected."""
    workload = member.workload
    revisions = {child.name for child in _children(state, member) if child.replicas}
    for owner, run in groupby(pods, attrgetter("owner")):
        if owner and owner.kind == "ReplicaSet" and any(pod.live for pod in run):
            revisions.add(owner.name)
    if workload and workload.terminating:
        cause = "is being deleted; nothing of it will be moved"
    elif len(revisions) > 1 and workload and workload.paused:
        # kubectl refuses to undo a rollout while it is paused.
        cause = f"is paused in a rollout (ReplicaSets {some(revisions)}); resume it"
    elif len(revisions) > 1:
        cause = f"is in a rollout (ReplicaSets {some(revisions)}); let it finish, or undo it"
    elif workload and len(rolling := _replication_controllers(state, workload)) > 1:
        cause = f"is in a rollout (ReplicationControllers {some(rolling)}); let it finish"
    elif (workload and workload.in_update(pods)) or _of_several_revisions(pods):
        cause = "has pods of an older revision; let its update finish, or undo it"
    elif workload is None and (leaving := _leaving(state, pods)):
        # Stabilization starts again, which gives the owner time to make the pod once it has gone.
        names = some(pod.name for pod in leaving)
        dead = {pod.node or "" for pod in leaving if _stranded(state.snapshot, pod)}
        remedy = f"repair or delete NotReady node {some(dead)}" if dead else "wait for it to go"
        cause = f"may be short of a pod while {names} terminates; {remedy}"
    else:
        return None
    return MoveBlocker(Reason.WORKLOAD_BUSY, f"{member.ref.qualified} {cause}")


def shortage(
    state: GroupState, member: Member, pods: Sequence[Pod], *, surge: bool
) -> MoveBlocker | None:
    """Blocks moves while the workload has too few or too many available pods."""
    snapshot, now = state.snapshot, state.now
    # Each move in flight counts as one pod, in place of its old pod and its replacement.
    own = [flight for flight in state.flights if str(flight.move.workload) == str(member.ref)]
    moves, moving = len(own), {pod.name for f in own for pod in (f.old, f.new) if pod}
    if member.workload and not member.workload.observed:
        # It may be a scale or a rollout. Only the second starts stabilization again, once it shows.
        message = "has a change that its controller has yet to see; moves wait for that"
        return MoveBlocker(Reason.WORKLOAD_BUSY, f"{member.ref.qualified} {message}")
    settled = [pod for pod in pods if pod.live and pod.name not in moving]
    children = _children(state, member)
    if member.workload:
        wanted = member.workload.replicas
    else:
        wanted = sum(child.replicas for child in children) or len(settled) + moves
    if len(settled) + moves > wanted or _awaits_scale_in(member, settled):
        return MoveBlocker(
            Reason.WORKLOAD_BUSY,
            f"{member.ref.qualified} has more pods than the {wanted} it asks for;"
            " let it finish scaling in",
        )
    # A longer minReady in the policy is for our replacements, which stay in flight meanwhile.
    wait = _min_ready_seconds(state, member)
    if not (member.workload and member.workload.ordered):
        wait = min(min_ready(state, member), wait)
    lacking = _not_available(snapshot, settled, wait, now)
    available = len(settled) - len(lacking) + moves
    if available >= wanted:
        return None if member.workload or children else _unreplaced(state, member)
    # A pod that has no node yet, or will soon lose it, may mend the skew wherever it lands.
    placed = len(settled) + moves == wanted and all(
        pod.node and not _stranded(snapshot, pod) for pod in lacking
    )
    allowed = _max_unavailable(member) if surge and placed and available else 0
    if len(lacking) <= allowed and placed:
        return None
    awaited = f"all but {allowed} (its maxUnavailable)" if allowed else "the rest"
    causes, until = _causes(snapshot, lacking, wait)
    if len(settled) + moves < wanted:
        failure = next((w.failure for w in (member.workload, *children) if w and w.failure), None)
        absent = f"{counted(wanted - len(settled) - moves, 'pod')} yet to be created"
        causes.append(f"{absent} ({failure})" if failure else absent)
    return MoveBlocker(
        Reason.WORKLOAD_BUSY,
        f"{member.ref.qualified} has {available} of {wanted} pods available, and moves wait for"
        f" {awaited}: {'; '.join(causes)}",
        until,
    )


def _unreplaced(state: GroupState, member: Member) -> MoveBlocker | None:
    """Blocks an owner of unknown replicas, whose other pods would pass for all that it wants."""
    shortfalls = (each for record in state.records for each in record.shortfalls)
    if not any(each.unreplaced and each.workload == member.ref for each in shortfalls):
        return None
    return MoveBlocker(
        Reason.WORKLOAD_BUSY,
        f"{member.ref.qualified} has yet to replace an evicted pod, and moves wait until a new pod"
        " is Ready; check its controller or, if it was scaled in, delete one of its pods",
    )


def _replication_controllers(state: GroupState, workload: Workload) -> list[str]:
    """Names its owner's that have replicas. OpenShift's DeploymentConfig has one a revision."""
    if workload.kind != "ReplicationController" or workload.owner is None:
        return []
    children = state.snapshot.children.on((workload.namespace, str(workload.owner))).values()
    return [child.name for child in children if child.kind == workload.kind and child.replicas]


def _of_several_revisions(pods: Sequence[Pod]) -> bool:
    """Shows a custom owner's update, and a StatefulSet's rollback, which its status hides."""
    return len({pod.labels.get(marks.REVISION_HASH) for pod in pods if pod.live} - {None}) > 1


def _leaving(state: GroupState, pods: Sequence[Pod]) -> list[Pod]:
    """Returns the terminating pods that no move and no ReplicaSet's count accounts for."""
    moved = {flight.move.pod_uid for flight in state.flights}
    return [
        pod
        for pod in pods
        if pod.terminating and pod.uid not in moved and pod.owner and pod.owner.kind != "ReplicaSet"
    ]


def _awaits_scale_in(member: Member, pods: Sequence[Pod]) -> bool:
    """Whether a StatefulSet has a pod too many, which may hide from a count that it lacks one."""
    workload = member.workload
    if workload is None or workload.kind != "StatefulSet":
        return False
    return any(workload.scales_away(pod.name) for pod in pods)


def _max_unavailable(member: Member) -> int:
    workload = member.workload
    return workload.max_unavailable if workload and workload.kind == "Deployment" else 0


def _children(state: GroupState, member: Member) -> list[Workload]:
    return replica_sets_of(state.snapshot, state.group.namespace, member.ref)


def _stranded(snapshot: Snapshot, pod: Pod) -> bool:
    node = snapshot.nodes.get(pod.node or "")
    return node is not None and not node.ready


def _not_available(snapshot: Snapshot, pods: list[Pod], wait: float, now: float) -> list[Pod]:
    return [
        pod
        for pod in pods
        if pod.ready_since is None
        or _stranded(snapshot, pod)
        # With no wait, a kubelet's clock that runs ahead must not matter.
        or (wait and pod.ready_since + wait > now)
    ]


def _causes(snapshot: Snapshot, pods: list[Pod], wait: float) -> tuple[list[str], float | None]:
    stranded, pending, unready, warming = [], [], [], {}
    for pod in pods:
        if _stranded(snapshot, pod):
            stranded.append(f"{pod.name} on {pod.node}")
        elif pod.node is None:
            pending.append(pod.name)
        elif pod.ready_since is None:
            unready.append(pod.name)
        else:
            warming[pod.name] = pod.ready_since + wait
    causes = []
    if stranded:
        causes.append(f"{some(stranded)} stranded on a NotReady node (repair or delete the node)")
    if pending:
        causes.append(f"{some(pending)} Pending (see the scheduler's Events, or add capacity)")
    if unready:
        causes.append(f"{some(unready)} not Ready (see the probes and logs)")
    if warming:
        causes.append(f"{some(warming)} available by {timestamp(max(warming.values()))}")
    return causes, min(warming.values(), default=None)
