"""Decodes pods."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from respread.kube.decode.protect import is_protected
from respread.kube.decode.resources import ContainerStatus
from respread.kube.decode.shapes import PodSpec, Present, common_part, shape_with
from respread.kube.decode.wire import (
    MAX_INT32,
    MAX_INT64,
    Condition,
    Metadata,
    Object,
    Wire,
    moment,
    shared,
    shared_labels,
)
from respread.model import marks, units
from respread.model.objects import Owner, Pod
from respread.model.selector import Labels
from respread.model.shape import Requests, Shape

# ErrImagePull is left out: ImagePullBackOff follows it, unless the next try succeeds at once.
_CANNOT_PULL = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
# Many programs crash once while they wait for a sidecar.
_RESTARTS_OF_A_LOOP = 2

_COST = re.compile(r"-?[0-9]{1,10}")
_LONGEST_DURATION = MAX_INT64 / 1e9  # Go counts nanoseconds


class Annotations(Wire):
    protect: str | None = field(default=None, name=marks.PROTECT)
    do_not_disrupt: str = field(default="", name=marks.DO_NOT_DISRUPT)
    do_not_evict: str = field(default="", name=marks.DO_NOT_EVICT)
    safe_to_evict: str = field(default="", name=marks.SAFE_TO_EVICT)
    prefer_no_eviction: str | None = field(default=None, name=marks.PREFER_NO_EVICTION)
    cost: str | None = field(default=None, name=marks.DELETION_COST)
    our_cost: str | None = field(default=None, name=marks.OUR_COST)
    mirror: str | None = field(default=None, name="kubernetes.io/config.mirror")


class PodMetadata(Metadata):
    annotations: Annotations = field(default_factory=Annotations)


class PodStatus(Wire):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    start_time: str | None = None
    resize: str = ""  # a condition from Kubernetes 1.33
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    extended_resource_claim_status: Present | None = None


class WirePod(Object):
    metadata: PodMetadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class _Inherited(NamedTuple):
    """What a pod has from its template and its controller."""

    namespace: str
    labels: Labels
    owner: Owner | None
    shape: Shape


class _Siblings:
    """Remembers the last pod. A list is in order of name, so the next is usually its sibling."""

    def __init__(self) -> None:
        self._last: tuple[object, _Inherited] | None = None

    def inherited(self, meta: Metadata, spec: PodSpec) -> _Inherited:
        common, last = common_part(spec), self._last
        source = (meta.owner_references, meta.namespace, meta.labels, common)
        if last is None or last[0] != source:
            labels, shape = shared_labels(meta.labels), shape_with(common)
            last = source, _Inherited(shared(meta.namespace), labels, meta.controller, shape)
            self._last = last
        return last[1]


_siblings = _Siblings()
_NO_NOTES = Annotations()


def pod(wire: WirePod) -> Pod:
    meta, spec, status = wire.metadata, wire.spec, wire.status
    created = moment(meta.creation_timestamp, "metadata.creationTimestamp")
    namespace, labels, owner, shape = _siblings.inherited(meta, spec)
    ready_since = None
    for condition in status.conditions:
        if condition.type == "Ready" and condition.status == "True":
            ready_since = condition.since(created)
    found = Pod(
        namespace=namespace,
        name=meta.name,
        # Pods are indexed by uid, and those of hand-written files have none.
        uid=meta.uid or f"{namespace}/{meta.name}",
        labels=labels,
        shape=shape,
        owner=owner,
        node=shared(spec.node_name) or None,
        created=created,
        ready_since=ready_since,
        terminating=meta.deletion_timestamp is not None,
        finished=status.phase in ("Succeeded", "Failed"),
        claims=_claims(wire),
        held_requests=_held(wire, shape),
        extended_claim=status.extended_resource_claim_status is not None,
    )
    # Most pods run, and have none of the marks.
    if ready_since is None or not spec.node_name or spec.scheduling_gates:
        found = _not_running(found, wire)
    if meta.annotations != _NO_NOTES or marks.PROTECT in labels:
        found = _marked(found, wire)
    return found


def _not_running(found: Pod, wire: WirePod) -> Pod:
    status, unschedulable_since = wire.status, None
    for condition in () if found.node else status.conditions:
        if _refused(condition):
            unschedulable_since = condition.since(found.created)
    return replace(
        found,
        nominated=None if found.node else status.nominated_node_name or None,
        unschedulable_since=unschedulable_since,
        gates=tuple([gate.name for gate in wire.spec.scheduling_gates]),
        failure=None if found.ready else _failure(status),
    )


def _marked(found: Pod, wire: WirePod) -> Pod:
    notes = wire.metadata.annotations
    protections = _protections(wire)
    protected_by, protected_until = next(protections, (None, None))
    return replace(
        found,
        mirror=notes.mirror is not None,
        protected_by=protected_by,
        protected_until=protected_until,
        also_protected_by=tuple(protections),
        deletion_cost=None if notes.cost is None else _cost(notes.cost),
        cost_is_ours=notes.cost is not None and notes.cost == notes.our_cost,
        cost_marked=notes.our_cost is not None,
        safe_to_evict=notes.safe_to_evict == "true",
    )


def _failure(status: PodStatus) -> str | None:
    if status.phase in ("Succeeded", "Failed"):
        return f"{status.reason or status.phase}: {status.message or 'its containers ended'}"
    for container in status.init_container_statuses + status.container_statuses:
        if container.state and (waiting := container.state.waiting):
            looping = container.restart_count >= _RESTARTS_OF_A_LOOP
            if waiting.reason in _CANNOT_PULL or (waiting.reason == "CrashLoopBackOff" and looping):
                return f"{waiting.reason}: {waiting.message}"
    return None


def _refused(condition: Condition) -> bool:
    found = (condition.type, condition.status, condition.reason)
    return found == ("PodScheduled", "False", "Unschedulable")


def _claims(wire: WirePod) -> tuple[str, ...]:
    claims = []
    for volume in wire.spec.volumes:
        if volume.persistent_volume_claim is not None:
            claims.append(volume.persistent_volume_claim.claim_name)
        elif volume.ephemeral is not None:
            claims.append(f"{wire.metadata.name}-{volume.name}")
    return tuple(claims)


def _held(wire: WirePod, shape: Shape) -> Requests | None:
    status = wire.status
    containers = status.container_statuses + status.init_container_statuses
    if not wire.spec.resizing(containers):
        return None
    infeasible = status.resize == "Infeasible" or any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible"
        for condition in status.conditions
    )
    held = wire.spec.held(containers, infeasible=infeasible)
    return None if held == shape.requests else held


def _cost(text: str) -> int:
    """The ReplicaSet controller counts a cost that it cannot read as 0."""
    cost = int(text) if _COST.fullmatch(text) else 0
    return cost if -MAX_INT32 - 1 <= cost <= MAX_INT32 else 0


def _protections(wire: WirePod) -> Iterator[tuple[str, float | None]]:
    """Yields each mark that forbids a move, and until when. None outlasts the first.

    Others' marks are read as their tools do.
    """
    notes = wire.metadata.annotations
    if notes.do_not_evict == "true":
        yield marks.DO_NOT_EVICT, None
    if notes.safe_to_evict in ("false", "on-completion"):
        yield marks.SAFE_TO_EVICT, None
    if notes.do_not_disrupt == "true":
        yield marks.DO_NOT_DISRUPT, None
    if is_protected(wire.metadata, notes.protect):
        yield marks.PROTECT, None
    if notes.prefer_no_eviction is not None:
        yield marks.PREFER_NO_EVICTION, None
    if notes.do_not_disrupt and (duration := _duration(notes.do_not_disrupt)):
        started = moment(wire.status.start_time, "status.startTime")
        ends = started and duration < _LONGEST_DURATION
        yield marks.DO_NOT_DISRUPT, started + duration if ends else None


def _duration(text: str) -> float:
    try:
        return units.seconds(text.removeprefix("+"))
    except ValueError:
        return 0.0
