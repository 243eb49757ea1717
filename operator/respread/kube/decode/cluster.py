"""Decodes nodes, namespaces, and the objects that limit a move: budgets, Services and quotas."""

from msgspec import field

from respread.kube.decode.protect import Protectable, is_protected
from respread.kube.decode.shapes import Present
from respread.kube.decode.wire import (
    Condition,
    LabelSelector,
    Object,
    Quantities,
    Wire,
    own_labels,
    selector,
    shared,
    thousandths,
    whole,
)
from respread.kube.decode.workloads import WorkloadCondition, portion
from respread.model import marks
from respread.model.objects import Budget, Namespace, Node, Quota, Service
from respread.model.selector import Selector
from respread.model.shape import Taint


class NodeTaint(Wire):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Wire):
    taints: tuple[NodeTaint, ...] = ()
    unschedulable: bool = False


class NodeStatus(Wire):
    allocatable: Quantities = field(default_factory=dict)
    capacity: Quantities = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()


class WireNode(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


def node(wire: WireNode) -> Node:
    meta, status = wire.metadata, wire.status
    readiness = next((c for c in status.conditions if c.type == "Ready"), None)
    # A real node that has not reported yet carries the not-ready taint.
    ready = readiness is None or readiness.status == "True"
    room = thousandths(status.allocatable or status.capacity, "status.allocatable")
    taints = wire.spec.taints
    return Node(
        name=shared(meta.name),
        labels=own_labels(meta.labels),
        allocatable=whole(room),
        taints=shared(
            tuple(Taint(t.key, t.effect, t.value) for t in taints if t.key != marks.CLOSED_TAINT)
        ),
        closed_by=next((t.value for t in taints if t.key == marks.CLOSED_TAINT), None),
        ready=ready,
        ready_since=readiness.since(meta.created) if readiness and ready else meta.created,
        created=meta.created,
        unschedulable=wire.spec.unschedulable,
        terminating=meta.terminating,
    )


def namespace(wire: Protectable) -> Namespace:
    meta = wire.metadata
    labels = own_labels(meta.labels | {"kubernetes.io/metadata.name": meta.name})
    return Namespace(
        name=shared(meta.name),
        labels=labels,
        terminating=meta.terminating,
        protected=is_protected(meta, meta.annotations.protect),
    )


class BudgetSpec(Wire):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str | None = None


class BudgetStatus(Wire):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    conditions: tuple[WorkloadCondition, ...] = ()


class WireBudget(Object):
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


def budget(wire: WireBudget) -> Budget:
    meta, spec, status = wire.metadata, wire.spec, wire.status
    # A new budget, and one that `kubectl create --dry-run` wrote, has a status of zeros.
    observed = status != BudgetStatus() and status.observed_generation >= (meta.generation or 0)
    # A failed count leaves the numbers and the generation as they were.
    failures = (c.message or c.reason for c in status.conditions if c.reason == "SyncFailed")
    least, most = spec.min_available, spec.max_unavailable
    return Budget(
        namespace=shared(meta.namespace),
        name=meta.name,
        selector=selector(spec.selector),
        min_available=None if least is None else portion("spec.minAvailable", least),
        max_unavailable=None if most is None else portion("spec.maxUnavailable", most),
        allowed=status.disruptions_allowed if observed else None,
        healthy=status.current_healthy if observed else None,
        desired=status.desired_healthy if observed else None,
        always_allows_unhealthy=spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        failure=next(failures, None),
    )


class ServiceSpec(Wire):
    type: str = ""
    selector: dict[str, str] = field(default_factory=dict)


class WireService(Object):
    spec: ServiceSpec = field(default_factory=ServiceSpec)


def service(wire: WireService) -> Service:
    spec = wire.spec
    selects = spec.selector and spec.type != "ExternalName"
    return Service(
        namespace=shared(wire.metadata.namespace),
        name=wire.metadata.name,
        selector=shared(Selector.of(spec.selector)) if selects else None,
    )


class ScopeSelector(Wire):
    match_expressions: tuple[Present, ...] = ()


class QuotaSpec(Wire):
    hard: Quantities = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = field(default_factory=ScopeSelector)


class QuotaStatus(Wire):
    hard: Quantities = field(default_factory=dict)
    used: Quantities = field(default_factory=dict)


class WireQuota(Object):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


def quota(wire: WireQuota) -> Quota:
    spec, status = wire.spec, wire.status
    return Quota(
        namespace=shared(wire.metadata.namespace),
        name=wire.metadata.name,
        # Admission goes by the status.
        hard=whole(thousandths(status.hard or spec.hard, "hard")),
        used=whole(thousandths(status.used, "status.used")),
        scoped=bool(spec.scopes or spec.scope_selector.match_expressions),
    )
