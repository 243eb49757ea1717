"""What the snapshot says about one move. Pure."""

from respread.model.objects import Owner, Pod
from respread.model.policy import Policy, Strategy
from respread.model.records import Move
from respread.model.snapshot import Snapshot
from respread.planning.scheduler.topology import unavailable
from respread.planning.workloads.owners import REPLACING_KINDS


def scaled_through(workload: Owner, owner: Owner) -> Owner:
    """Whose replicas to follow. A custom workload is not watched, but its ReplicaSet is."""
    return workload if (workload.api_version, workload.kind) in REPLACING_KINDS else owner


class Scene:
    def __init__(self, snapshot: Snapshot, namespace: str, group: str, move: Move) -> None:
        self._snapshot = snapshot
        self.namespace = namespace
        self.key = namespace, group
        self.move = move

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
        """The old pod no longer counts toward its workload's replicas."""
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

    def newcomer(self) -> Pod | None:
        """The pod that its owner has made in the old one's place, as far as that can be told."""
        move = self.move
        if self.replacement:
            return self.replacement
        taken = {move.pod_uid, *move.newest_uids, *(s.replacement_uid for s in self.siblings)}
        found = [
            pod
            for pod in self.owned
            if pod.live and pod.created >= move.newest and pod.uid not in taken
            if move.owner.kind != "StatefulSet" or pod.name == move.pod
        ]
        if move.replacement:
            # That one has gone. Pods made before its stand-in may be those of finished moves.
            return max(found, key=lambda pod: (pod.created, not pod.ready, pod.name), default=None)
        return min(found, key=lambda pod: (not pod.gates, pod.created, pod.name), default=None)

    @property
    def available_at(self) -> float | None:
        pod = self.replacement
        if pod is None or pod.ready_since is None:
            return None
        # The condition's time is cut to a second.
        return pod.ready_since + self.move.min_ready + 1 if self.move.min_ready else 0.0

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
        state = "gone" if node is None else unavailable(node)
        return state and f"node {name} is {state}"

    def interruption(self) -> str | None:
        """What has changed, so that the plan behind this move no longer stands."""
        move, snapshot = self.move, self._snapshot
        policy = snapshot.policies.find(self.namespace, move.policy)
        if policy is None or policy.uid != move.policy_uid:
            return "the policy was deleted"
        if not isinstance(policy, Policy) or policy.generation != move.policy_generation:
            return "the policy changed"
        if move.replicas is not None:
            workload = snapshot.workload(self.namespace, scaled_through(move.workload, move.owner))
            owner = snapshot.workload(self.namespace, move.owner)
            if workload is None or workload.terminating:
                return f"{move.workload} was deleted"
            if workload.replicas != move.replicas:
                return f"{move.workload} was scaled"
            revisions = snapshot.children.on((self.namespace, str(move.workload))).values()
            other_revision = any(r.replicas and r.uid != move.owner.uid for r in revisions)
            if owner is None or not owner.replicas or workload.updating or other_revision:
                return f"{move.workload} began a rollout"
        if self.old and self.old.live and self.old.protected_by:
            until = self.old.protected_until
            if until is None or until > move.started:
                return f"{move.pod} was marked {self.old.protected_by}"
        return self.lost_target()
