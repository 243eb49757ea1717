"""Decodes a pod's spec into the `Shape` that all pods of one template share."""

from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from msgspec import field
from msgspec.structs import astuple, replace

from respread.kube.decode.resources import Demand
from respread.kube.decode.wire import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Wire,
    selector,
    shared,
)
from respread.model.selector import Selector
from respread.model.shape import (
    TOLERATED_BY_DEFAULT,
    HostPort,
    PodTerm,
    Shape,
    Spread,
    Taint,
    Toleration,
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoExecute")

# A template names only its class. These two have the same value in every cluster.
_BUILT_IN_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


class Present(Wire):
    """A field whose presence is all that matters."""


class Named(Wire):
    name: str = ""


class ClaimSource(Wire):
    claim_name: str


class PodVolume(Wire):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    host_path: Present | None = None
    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    fc: Present | None = None
    gce_persistent_disk: Present | None = None
    iscsi: Present | None = None
    portworx_volume: Present | None = None
    rbd: Present | None = None
    vsphere_volume: Present | None = None

    def has_disk(self) -> bool:
        return bool(
            self.aws_elastic_block_store
            or self.azure_disk
            or self.cinder
            or self.fc
            or self.gce_persistent_disk
            or self.iscsi
            or self.portworx_volume
            or self.rbd
            or self.vsphere_volume
        )


class PodToleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class NodePreference(Wire):
    weight: int = 0
    preference: NodeSelectorTerm = field(default_factory=NodeSelectorTerm)


class NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[NodePreference, ...] = field(default=(), name=_PREFERRED)


class AffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    def compiled(self) -> PodTerm:
        return PodTerm(
            shared(self.topology_key),
            selector(self.label_selector),
            self.namespaces,
            selector(self.namespace_selector),
            self.match_label_keys,
            self.mismatch_label_keys,
        )


class PodPreference(Wire):
    weight: int = 0
    pod_affinity_term: AffinityTerm = field(default_factory=AffinityTerm)


class PodAffinity(Wire):
    required: tuple[AffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PodPreference, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire):
    topology_key: str
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"

    def compiled(self) -> Spread:
        return Spread(
            shared(self.topology_key),
            selector(self.label_selector),
            max_skew=self.max_skew,
            hard=self.when_unsatisfiable != "ScheduleAnyway",
            min_domains=self.min_domains,
            match_label_keys=self.match_label_keys,
            honor_affinity=self.node_affinity_policy != "Ignore",
            honor_taints=self.node_taints_policy == "Honor",
        )


class PodSpec(Demand):
    node_name: str = ""
    scheduling_gates: tuple[Named, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[PodToleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    scheduler_name: str = ""
    termination_grace_period_seconds: int = 30
    resource_claims: tuple[Present, ...] = ()
    os: Named | None = None
    workload_ref: Present | None = None  # Kubernetes 1.35
    scheduling_group: Present | None = None  # from 1.36


# An entry lasts as long as some pod or template has that shape.
_shapes: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
_encode = msgspec.json.Encoder().encode


Common = tuple[PodSpec, bool, bool, bool]  # and whether it has each of three kinds of volume


def shape_of(spec: PodSpec) -> Shape:
    return shape_with(common_part(spec))


def common_part(spec: PodSpec) -> Common:
    """Returns all that a shape is made from, which is equal for the pods of one template."""
    host_path = ephemeral = disks = False
    for volume in spec.volumes:
        if volume == PodVolume(volume.name):  # a kind that does not matter, such as a Secret
            continue
        host_path = host_path or volume.host_path is not None
        ephemeral = ephemeral or volume.ephemeral is not None
        disks = disks or volume.has_disk()
    # These three differ between siblings: every pod's token volume has a name of its own.
    return replace(spec, node_name="", scheduling_gates=(), volumes=()), host_path, ephemeral, disks


def shape_with(common: Common) -> Shape:
    key = blake2b(_encode(common), digest_size=16).digest()
    shape = _shapes.get(key)
    if shape is None:
        shape = _shapes[key] = _build(*common)
    return shape


def _build(spec: PodSpec, host_path: bool, ephemeral: bool, disks: bool) -> Shape:
    tolerations, stays = _tolerations(tuple(map(astuple, spec.tolerations)))
    priority = spec.priority
    if priority is None:
        priority = _BUILT_IN_PRIORITIES.get(spec.priority_class_name, 0)
    shape = Shape(
        requests=spec.requests(),
        limits=spec.limits(),
        node_selector=shared(Selector.of(spec.node_selector)),
        tolerations=tolerations,
        host_ports=shared(tuple(dict.fromkeys(_host_ports(spec)))),
        spreads=shared(tuple([spread.compiled() for spread in spec.topology_spread_constraints])),
        priority=priority,
        preempts=spec.preemption_policy != "Never",
        stays_when_unreachable=stays,
        priority_class=shared(spec.priority_class_name),
        scheduler=shared(spec.scheduler_name or "default-scheduler"),
        grace_seconds=spec.termination_grace_period_seconds,
        host_path=host_path,
        resource_claims=bool(spec.resource_claims),
        ephemeral_volumes=ephemeral,
        inline_disks=disks,
        os=shared(spec.os.name) if spec.os else "",
        pod_group=bool(spec.workload_ref or spec.scheduling_group),
        readiness_probe=any(each.readiness_probe for each in spec.containers),
        pre_stop=any(each.lifecycle and each.lifecycle.pre_stop for each in spec.containers),
    )
    return _with_affinity(shape, spec.affinity) if spec.affinity else shape


def _with_affinity(shape: Shape, affinity: Affinity) -> Shape:
    nodes = affinity.node_affinity or NodeAffinity()
    toward = affinity.pod_affinity or PodAffinity()
    away = affinity.pod_anti_affinity or PodAffinity()
    return replace(
        shape,
        node_affinity=nodes.required.compiled() if nodes.required else None,
        preferred_nodes=tuple((p.weight, p.preference.compiled()) for p in nodes.preferred),
        affinity=tuple(term.compiled() for term in toward.required),
        anti_affinity=tuple(term.compiled() for term in away.required),
        preferred_pods=(
            *((p.weight, p.pod_affinity_term.compiled()) for p in toward.preferred),
            *((-p.weight, p.pod_affinity_term.compiled()) for p in away.preferred),
        ),
    )


def _toleration(wire: PodToleration) -> Toleration:
    timed = wire.toleration_seconds is not None and wire.key not in TOLERATED_BY_DEFAULT
    return Toleration(wire.key, wire.operator or "Equal", wire.value, wire.effect, timed)


@lru_cache(maxsize=64)  # Most pods have only those that admission adds.
def _tolerations(rows: tuple[tuple[Any, ...], ...]) -> tuple[tuple[Toleration, ...], bool]:
    """Returns the tolerations, and whether they keep a pod on an unreachable node for ever."""
    wires = [PodToleration(*row) for row in rows]
    tolerations = tuple(map(_toleration, wires))
    # Eviction goes by the first toleration that matches the taint.
    stays = (
        wire.toleration_seconds is None
        for wire, toleration in zip(wires, tolerations, strict=True)
        if toleration.tolerates(_UNREACHABLE)
    )
    return shared(tolerations), next(stays, False)


def _host_ports(spec: PodSpec) -> Iterator[HostPort]:
    sidecars = (container for container in spec.init_containers if container.sidecar)
    for container in (*sidecars, *spec.containers):
        for port in container.ports:
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if number > 0:
                yield HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")
