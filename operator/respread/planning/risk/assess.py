"""For each workload and each loss: the pods that are left, replaced and stuck, and why."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from respread.model.objects import Node, Pod
from respread.model.policy import Inject, Policy, WhenSkewed
from respread.model.settings import Settings
from respread.model.snapshot import Snapshot
from respread.planning.risk import outage
from respread.planning.risk.causes import Causes
from respread.planning.risk.outage import WorkloadKey
from respread.planning.risk.placement import Outcome, Placement
from respread.planning.scheduler.view import View
from respread.planning.workloads.overlap import AnyPolicy
from respread.planning.workloads.workload_index import WorkloadIndex

# With more losses than this, a workload lists only those that touch it.
MANY_LOSSES = 20


class Loss(Struct, frozen=True):
    """Every node that has one of these labels fails at once."""

    labels: tuple[tuple[str, str], ...]

    @property
    def topology_key(self) -> str:
        keys = [key for key, _ in self.labels]
        return keys[0] if len(set(keys)) == 1 else ",".join(keys)

    @property
    def domain(self) -> str:
        return ",".join(value for _, value in self.labels)

    def takes(self, node: Node) -> bool:
        return any(node.labels.get(key) == value for key, value in self.labels)


class Impact(Struct, frozen=True, kw_only=True, rename="camel"):
    """One loss, for one workload. `left`, `replaced` and `stuck` add up to its pods."""

    topology_key: str
    domain: str
    left: int
    replaced: int  # placed in whichever order the scheduler works
    stuck: int
    uncertain: int  # of the stuck, those that may be placed after all
    down: bool  # the loss takes its last Ready pod
    preemptible: bool  # replacements of a higher priority may preempt pods that are left
    message: str

    @property
    def severity(self) -> tuple[bool, bool, bool, float, bool]:
        """Larger is worse. Staying down is the worst."""
        share = self.stuck / (self.left + self.replaced + self.stuck)
        sure = self.stuck > self.uncertain
        return self.down and not self.replaced, self.down, sure, share, self.preemptible


class WorkloadRisk(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    pods: int
    policy: str | None
    losses: tuple[Impact, ...]


class Assessment(Struct, frozen=True):
    workloads: list[WorkloadRisk]  # worst first
    warnings: list[str]


@dataclass
class _Workload:
    policy: AnyPolicy | None
    pods: int = 0
    ready: int = 0
    impacts: list[Impact] = field(default_factory=list)


def losses_by(snapshot: Snapshot, key: str) -> list[Loss]:
    """The loss of each domain of a node label, in turn."""
    values = {node.labels[key] for node in snapshot.nodes.values() if key in node.labels}
    return [Loss(((key, value),)) for value in sorted(values)]


def assess(snapshot: Snapshot, losses: Sequence[Loss], settings: Settings) -> Assessment:
    """Nodes that are NotReady already are part of every loss. `snapshot` is not changed."""
    copy = outage.working_copy(snapshot)
    for policies in snapshot.policies.values() if settings.webhook else ():
        if any(map(_injects_hard_constraints, policies.values())):
            for policy in policies.values():
                copy.put(policy)
    owners = {p.uid: outage.workload_of(copy, p) for p in copy.pods.every() if p.live}
    workloads = _workloads(snapshot, copy, owners)
    pending = [pod for pod in copy.pods.every() if not pod.node]
    priorities = {pod.shape.priority for pod in copy.pods.every()}
    warnings = []
    for loss in losses:
        nodes = [node for node in copy.nodes.values() if not node.ready or loss.takes(node)]
        if zones := outage.zones_without_eviction(copy, nodes):
            where = f"zone {zones[0]}" if zones[0] else "the cluster"
            warnings.append(
                f"losing {loss.domain} takes most nodes of {where} but not all, and then Kubernetes"
                " evicts nothing there: no pod is replaced until those nodes are deleted"
            )
        if outage.takes_the_control_plane(copy, nodes):
            warnings.append(
                f"losing {loss.domain} takes half or more of the control plane's nodes: no pod is"
                " replaced while the control plane is down"
            )
        with outage.outage(copy, nodes) as lost:
            batches = outage.batches(copy, [*lost, *pending])
            view = View(copy, schedulers=settings.scheduler_names)
            placement = Placement(view, batches, lost, priorities)
            ready_lost = Counter(owners[pod.uid] for pod in lost if pod.ready)
            outcomes: dict[WorkloadKey | None, list[Outcome]] = {}
            for outcome in placement.outcomes:
                outcomes.setdefault(outcome.batch.workload, []).append(outcome)
            causes = Causes(placement)
            for key, workload in workloads.items():
                preemptible = key in placement.preemptible
                if key in outcomes or preemptible or len(losses) <= MANY_LOSSES:
                    down = 0 < workload.ready == ready_lost[key]
                    own = outcomes.get(key, [])
                    impact = _impact(loss, workload, own, causes, settings, down, preemptible)
                    workload.impacts.append(impact)
    found = [
        WorkloadRisk(
            namespace=namespace,
            name=name,
            pods=workload.pods,
            policy=workload.policy.name if workload.policy else None,
            losses=tuple(workload.impacts),
        )
        for (namespace, name), workload in sorted(workloads.items())
    ]
    found.sort(
        key=lambda w: (max((i.severity for i in w.losses), default=()), w.pods), reverse=True
    )
    return Assessment(found, warnings)


def _injects_hard_constraints(policy: AnyPolicy) -> bool:
    hard = Inject.DO_NOT_SCHEDULE
    return isinstance(policy, Policy) and policy.spec.prevent.inject_constraints is hard


def _workloads(
    snapshot: Snapshot, copy: Snapshot, owners: dict[str, WorkloadKey | None]
) -> dict[WorkloadKey, _Workload]:
    workload_index = WorkloadIndex(snapshot) if snapshot.policies else None
    found: dict[WorkloadKey, _Workload] = {}
    for pod in copy.pods.every():
        if key := owners.get(pod.uid):
            if key not in found:
                found[key] = _Workload(_policy(workload_index, pod) if workload_index else None)
            found[key].pods += 1
            found[key].ready += pod.ready
    return found


def _policy(workload_index: WorkloadIndex, pod: Pod) -> AnyPolicy | None:
    workload = workload_index.workload_of(pod)
    if not workload:
        return None
    selection = workload_index.selection(pod.namespace, workload)
    name = selection.holder or min(selection.policies, default="")
    return workload_index.snapshot.policies.find(pod.namespace, name)


def _impact(
    loss: Loss,
    workload: _Workload,
    outcomes: Sequence[Outcome],
    causes: Causes,
    settings: Settings,
    down: bool,
    preemptible: bool,
) -> Impact:
    needed = sum(outcome.batch.count for outcome in outcomes)
    replaced = sum(outcome.least for outcome in outcomes)
    short = [outcome for outcome in outcomes if outcome.least < outcome.batch.count]
    sentences = list(_why_down(loss, workload, outcomes)) if down else []
    if pending := sum(outcome.batch.pending for outcome in short):
        sentences.append(
            f"{pending} of its pods {'is' if pending == 1 else 'are'} Pending already."
        )
    sentences += [sentence for outcome in short for sentence in causes.of(outcome)]
    sentences += [sentence for outcome in outcomes for sentence in causes.after_binding(outcome)]
    if settings.allow_binding and any(_bindable(workload.policy, outcome) for outcome in short):
        sentences.append("If the operator survives, the policy's pending.whenSkewed may bind them.")
    if preemptible:
        sentences.append("Replacements of a higher priority may preempt the pods that are left.")
    return Impact(
        topology_key=loss.topology_key,
        domain=loss.domain,
        left=workload.pods - needed,
        replaced=replaced,
        stuck=needed - replaced,
        uncertain=sum(outcome.most - outcome.least for outcome in outcomes),
        down=down,
        preemptible=preemptible,
        message=" ".join(dict.fromkeys(sentences)),
    )


def _why_down(loss: Loss, workload: _Workload, outcomes: Sequence[Outcome]) -> Iterable[str]:
    """Advises more spread only where the pods could run elsewhere; else the cause says it all."""
    owner = outcomes[0].batch.pod.owner
    if owner is None or not any(outcome.rules.nodes.nodes for outcome in outcomes):
        return
    key = loss.labels[0][0]
    if owner.kind == "Job":
        yield "The Job starts new pods, if its backoffLimit and podReplacementPolicy allow."
    elif workload.pods == 1:
        yield f"It has one pod. Run two or more, spread over {key}."
    elif workload.pods > sum(outcome.batch.count for outcome in outcomes):
        yield "None of the pods that are left is Ready."
    elif len(loss.labels) > 1:
        yield "All its running pods are on the lost nodes."
    elif workload.policy:
        yield "All its running pods are there. See what its policy would do: respread plan."
    else:
        yield f"All its running pods are there. A SpreadPolicy on {key} spreads them."


def _bindable(policy: AnyPolicy | None, outcome: Outcome) -> bool:
    return (
        isinstance(policy, Policy)
        and policy.enforcing
        and policy.spec.pending.when_skewed is not WhenSkewed.DO_NOT_SCHEDULE_WORSE
        and outcome.batch.competes
        and any(limit.skew for limit in outcome.rules.limits)
    )
