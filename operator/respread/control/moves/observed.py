"""Reads the state of one move's pods, owner and target from the snapshot, with no I/O."""

from collections.abc import Iterable

from msgspec.structs import replace

from respread.model import marks
from respread.model.keys import GroupKey, is_cluster_policy
from respread.model.objects import Owner, Pod, Workload
from respread.model.policy import Policy, Steering, Strategy
from respread.model.records import Move
from respread.model.snapshot import Snapshot
from respread.planning.scheduler.topology import deleting_taint, unavailable
from respread.planning.workloads.owners import REPLACING_KINDS, replica_sets_of
from respread.planning.workloads.protections import marked_above
from respread.planning.workloads.recognition import made_since, new_pod_of
from respread.planning.workloads.replacement import successor


def scaled_through(workload: Owner, owner: Owner) -> Owner:
    """Return whose replicas to follow. A custom workload is not watched, but its ReplicaSet is."""
    return workload if (workload.api_version, workload.kind) in REPLACING_KINDS else owner


def available_at(pod: Pod, move: Move) -> float:
    """Return when a Ready pod will have been Ready for the move's `minReady`."""
    # The condition's time is cut to a second.
    return (pod.ready_since or 0.0) + move.min_ready + 1 if move.min_ready else 0.0


class ObservedMove:
    def __init__(self, snapshot: Snapshot, namespace: str, group: str, move: Move) -> None:
        self._snapshot = snapshot
        self.namespace = namespace
        self.key = GroupKey(namespace, group)
        self.move = move
        self._last_judged: Pod | None = None  # the replacement, as last seen beside a taint

    @property
    def surging(self) -> bool:
        return self.move.strategy is Strategy.SURGE

    def pod(self, name: str | None, uid: str | None) -> Pod | None:
        found = self._snapshot.pods.find(self.namespace, name or "")
        return found if found and found.uid == uid else None

    @property
    def old(self) -> Pod | None:
        return self.pod(self.move.pod, self.move.pod_uid)

    @property
    def old_is_leaving(self) -> bool:
        return self.old is None or not self.old.live

    @property
    def begun(self) -> bool:
        """Whether the old pod has stopped counting toward its workload's replicas."""
        return self.old is None or not self.old.live or self.old.released

    @property
    def replacement(self) -> Pod | None:
        found = self.pod(self.move.replacement, self.move.replacement_uid)
        return found if found and found.live else None

    @property
    def siblings(self) -> list[Move]:
        record = self._snapshot.records.find(*self.key)
        return [move for move in (record.moves if record else ()) if move.id != self.move.id]

    @property
    def owned(self) -> list[Pod]:
        """The pods of the owner that makes the replacement."""
        return list(self._snapshot.pods_of.on((self.namespace, str(self.move.owner))).values())

    def serving(self) -> set[str]:
        return {pod.uid for pod in self.owned if pod.live and pod.ready}

    def new_pod(self, among: Iterable[Pod] | None = None) -> Pod | None:
        """Return the replacement or, if that has gone, the pod that its owner has made since."""
        if among is None and self.replacement:
            return self.replacement
        return new_pod_of(self.move, self.owned if among is None else among, self.siblings)

    @property
    def available_at(self) -> float | None:
        pod = self.replacement
        return available_at(pod, self.move) if pod and pod.ready else None

    def failing(self) -> Pod | None:
        """Return the replacement if its kubelet has ended it or cannot start it."""
        if self.move.replacement:
            pod = self.pod(self.move.replacement, self.move.replacement_uid)
        else:
            # A rejected pod can be Failed before we first see it.
            pod = next(iter(self._finished_new_pods()), None) if self.begun else None
        return pod if pod and pod.failure else None

    def failed_pods(self) -> list[Pod]:
        """List the Failed pods that the move caused: its replacement, and its successors."""
        if self.replacement:
            return []
        failed = [pod for pod in self._finished_new_pods() if not pod.terminating]
        first = self.failing()
        reason = first and first.failure and first.failure.partition(":")[0]
        caused = [
            pod
            for pod in failed
            if pod.node == self.move.target or (pod.failure or "").partition(":")[0] == reason
        ]
        # The first comes last, so that the rest can be told by it after a crash too.
        return sorted(caused, key=lambda pod: pod is first)

    def _finished_new_pods(self) -> list[Pod]:
        # The snapshot's indexes leave out finished pods.
        ended = (pod for pod in self._snapshot.pods.on(self.namespace).values() if pod.finished)
        found = made_since(self.move, ended, self.siblings)
        return sorted(found, key=lambda pod: (pod.created, pod.name))

    @property
    def replicas(self) -> int | None:
        """How many pods the workload asks for."""
        followed = scaled_through(self.move.workload, self.move.owner)
        workload = self._snapshot.workload(self.namespace, followed)
        return workload.replicas if workload else None

    def shrank(self, replica_set: Workload | None) -> bool:
        """Whether the ReplicaSet has been told to have fewer pods than when the move began."""
        return replica_set is not None and replica_set.replicas < (self.move.replicas or 0)

    def protection(self, pod: Pod) -> str | None:
        """Describe the protection that has been put on the old pod since the move began."""
        # A released pod has left its ReplicaSet, whose mark still counts.
        owned = replace(pod, owner=self.move.owner)
        if pod.live and (where := marked_above(self._snapshot, owned)):
            return f"{where} was marked {marks.PROTECT}"
        until = pod.protected_until
        if pod.live and pod.protected_by and (until is None or until > self.move.started):
            return f"{pod.name} was marked {pod.protected_by}"
        return None

    def node_to_blame(self) -> str | None:
        """Name the node where the replacement is not Ready, or that had no room for it."""
        pod = self.replacement
        if pod is None or pod.ready:
            return None
        missed = pod.unschedulable_since and self.move.steering is Steering.NOMINATE
        return pod.node or (self.move.target if missed else None)

    def on_dead_node(self, pod: Pod) -> bool:
        node = self._snapshot.nodes.get(pod.node or "")
        return node is None or not node.ready

    @property
    def refusal(self) -> str | None:
        """Why the owner cannot make pods."""
        owner = self._snapshot.workload(self.namespace, self.move.owner)
        return owner.failure if owner else None

    def budgets(self, pod: Pod) -> list[str]:
        every = self._snapshot.budgets.on(self.namespace).values()
        return sorted(b.name for b in every if b.selector and b.selector.matches(pod.labels))

    def lost_target(self) -> str | None:
        node = self._snapshot.nodes.get(name := self.move.target)
        if node is None:
            return f"node {name} is gone"
        if state := unavailable(node):
            return f"node {name} is {state}"
        if not node.taints:
            return None
        old, new = self.old, self.new_pod()
        self._last_judged = new or self._last_judged
        if old is None:
            # The taint may have deleted the replacement already, but not one that tolerated it.
            leaving = self.pod(self.move.replacement, self.move.replacement_uid)
            new = new or leaving or self._last_judged
            # The next plan starts from one of the pods that are left.
            old = next((pod for pod in self.owned if pod.live and pod is not new), new)
            # Pods can differ in their tolerations, so wait for a replacement that is yet to come.
            if old is None or not (new or self.move.replacement):
                return None
        # If it bars only the real replacement, the next plan would be this one again. Such a
        # move must fail and back off.
        planned = successor(self._snapshot, replace(old, owner=self.move.owner))
        taint = deleting_taint(planned, node) and deleting_taint(new or planned, node)
        return f"node {name} has the taint {taint.key}:{taint.effect}" if taint else None

    def _provokes_scale_ups(self) -> bool:
        """Whether the surge is blamed for an HPA scale-up, and can still be undone."""
        record = self._snapshot.records.find(*self.key)
        blamed = record and any(self.move.id in each.surges for each in record.scale_ups)
        return bool(blamed) and self.available_at is None

    def interruption(self) -> str | None:
        """Say what change has invalidated the plan behind this move, if any has."""
        move, snapshot = self.move, self._snapshot
        policy = snapshot.policies.find(self.namespace, move.policy)
        if policy is None and is_cluster_policy(move.policy):
            return "the policy was deleted, or has stopped covering the namespace"
        if policy is None or policy.uid != move.policy_uid:
            return "the policy was deleted"
        if not isinstance(policy, Policy) or policy.generation != move.policy_generation:
            return "the policy changed"
        if move.replicas is not None:
            workload = snapshot.workload(self.namespace, scaled_through(move.workload, move.owner))
            owner = snapshot.workload(self.namespace, move.owner)
            if workload is None or workload.terminating:
                return f"{move.workload} was deleted"
            if not workload.replicas or (workload.replicas != move.replicas and not self.begun):
                return f"{move.workload} was scaled to {workload.replicas}"
            if workload.scales_away(move.pod):
                return f"{move.workload} was scaled in, and kept no replacement"
            if self._provokes_scale_ups():
                return f"its extra pod may be what scaled {move.workload} up"
            revisions = replica_sets_of(snapshot, self.namespace, move.workload)
            other_revision = any(r.replicas and r.uid != move.owner.uid for r in revisions)
            updating = workload.kind == "StatefulSet" and workload.in_update(self.owned)
            if owner is None or not owner.replicas or updating or other_revision:
                return f"{move.workload} began a rollout"
        return (self.protection(self.old) if self.old else None) or self.lost_target()
