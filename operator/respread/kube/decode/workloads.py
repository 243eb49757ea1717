"""Decodes Deployments, ReplicaSets, StatefulSets and ReplicationControllers."""

import re
from functools import lru_cache

from msgspec import field
from msgspec.structs import replace

from respread.kube.decode.protect import Protectable, ProtectableMetadata, is_protected
from respread.kube.decode.shapes import PodSpec, shape_of
from respread.kube.decode.wire import (
    MAX_INT32,
    LabelSelector,
    Wire,
    selector,
    shared,
    shared_labels,
)
from respread.model import units
from respread.model.objects import Template, Workload
from respread.model.selector import Selector


class TemplateMetadata(Wire):
    labels: dict[str, str] = field(default_factory=dict)


class PodTemplate(Wire):
    metadata: TemplateMetadata = field(default_factory=TemplateMetadata)
    spec: PodSpec = field(default_factory=PodSpec)


class RollingUpdate(Wire):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class Strategy(Wire):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = field(default_factory=RollingUpdate)


class Replicated(Wire):
    replicas: int = 1
    min_ready_seconds: int = 0
    template: PodTemplate | None = None


class ControllerSpec(Replicated):
    selector: dict[str, str] = field(default_factory=dict)


class Ordinals(Wire):
    start: int = 0


class AppSpec(Replicated):
    selector: LabelSelector | None = None
    strategy: Strategy = field(default_factory=Strategy)
    progress_deadline_seconds: int = 600
    paused: bool = False
    update_strategy: Strategy = field(default_factory=Strategy)
    pod_management_policy: str = "OrderedReady"
    ordinals: Ordinals | None = None


class WorkloadCondition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class WorkloadStatus(Wire):
    observed_generation: int = 0
    conditions: tuple[WorkloadCondition, ...] = ()
    replicas: int = 0
    current_replicas: int = 0
    updated_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""


class WireApp(Protectable):
    spec: AppSpec = field(default_factory=AppSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)


class WireController(Protectable):
    spec: ControllerSpec = field(default_factory=ControllerSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)


def deployment(wire: WireApp) -> Workload:
    spec = wire.spec
    surge, unavailable = _leeway(spec)
    deadline = spec.progress_deadline_seconds
    return replace(
        _workload("Deployment", wire.metadata, spec, selector(spec.selector), wire.status),
        max_surge=surge,
        max_unavailable=unavailable,
        progress_deadline=None if deadline == MAX_INT32 else float(deadline),
        paused=spec.paused,
    )


def replica_set(wire: WireApp) -> Workload:
    spec, owner = wire.spec, wire.metadata.controller
    # Most ReplicaSets are a Deployment's history.
    if spec.replicas == 0 and owner is not None and owner.kind == "Deployment":
        spec.template = None
    if owner is not None and owner.kind == "Deployment":
        # A Deployment copies its annotations here, and leaves them when they are taken off it.
        wire.metadata.annotations.protect = None
    return _workload("ReplicaSet", wire.metadata, spec, selector(spec.selector), wire.status)


def stateful_set(wire: WireApp) -> Workload:
    spec, on_delete = wire.spec, wire.spec.update_strategy.type == "OnDelete"
    return replace(
        _workload("StatefulSet", wire.metadata, spec, selector(spec.selector), wire.status),
        updating=_updating(wire),
        first_ordinal=spec.ordinals.start if spec.ordinals else 0,
        ordered=spec.pod_management_policy != "Parallel",
        on_delete_revision=wire.status.update_revision if on_delete else "",
    )


def replication_controller(wire: WireController) -> Workload:
    spec = wire.spec
    selects = Selector.of(spec.selector) if spec.selector else None
    return _workload("ReplicationController", wire.metadata, spec, selects, wire.status)


def _workload(
    kind: str,
    meta: ProtectableMetadata,
    spec: Replicated,
    selects: Selector | None,
    status: WorkloadStatus,
) -> Workload:
    template = None
    if spec.template is not None:
        template = Template(
            labels=shared_labels(spec.template.metadata.labels),
            shape=shape_of(spec.template.spec),
            node_name=spec.template.spec.node_name or None,
        )
    if selects is None:
        selects = Selector.of(template.labels if template else {})
    failures = (c for c in status.conditions if c.type == "ReplicaFailure" and c.status == "True")
    return Workload(
        kind=kind,
        namespace=shared(meta.namespace),
        name=meta.name,
        uid=meta.uid,
        owner=meta.controller,
        created=meta.created,
        generation=meta.generation or 1,
        # A manifest that was never stored has no generation, and nothing to wait for.
        observed=status.observed_generation >= (meta.generation or 0),
        replicas=spec.replicas,
        selector=selects,
        template=template,
        min_ready=float(spec.min_ready_seconds),
        terminating=meta.terminating,
        failure=next((c.message or c.reason or c.type for c in failures), None),
        protected=is_protected(meta, meta.annotations.protect),
    )


def _leeway(spec: AppSpec) -> tuple[int, int]:
    """How many pods may be extra, and how many missing, as the Deployment controller has it."""
    if spec.strategy.type == "Recreate":
        return 0, spec.replicas
    rolling = spec.strategy.rolling_update
    surge = _count("maxSurge", rolling.max_surge, spec.replicas, round_up=True)
    unavailable = _count("maxUnavailable", rolling.max_unavailable, spec.replicas, round_up=False)
    if surge == unavailable == 0:
        unavailable = 1
    return surge, min(unavailable, spec.replicas)


@lru_cache(maxsize=256)
def _count(name: str, value: int | str, replicas: int, *, round_up: bool) -> int:
    return units.share(
        portion(f"spec.strategy.rollingUpdate.{name}", value), replicas, round_up=round_up
    )


def portion(where: str, value: int | str) -> int | str:
    """A number or a percentage, in a form that `units.share` takes."""
    if isinstance(value, int):
        return value
    found = re.fullmatch(r"([0-9]+)(%?)", value)
    if not found:
        raise ValueError(f"{where}: {value!r} is neither a number nor a percentage such as 25%")
    number = min(int(found[1].lstrip("0")[:10] or 0), 999_999_999)
    return f"{number}%" if found[2] else number


def _updating(wire: WireApp) -> bool:
    """An update held at a partition counts: it is a paused canary."""
    status = wire.status
    if not status.current_revision or status.update_revision in ("", status.current_revision):
        return False
    if wire.spec.update_strategy.type != "OnDelete":
        return True
    # Here the current revision stays behind after the last pod was replaced, so go by the counts.
    # A terminating pod is counted under no revision, and one such is no sign of an update.
    return status.current_replicas > 0 or status.replicas - status.updated_replicas > 1
