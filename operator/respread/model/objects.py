"""The cluster's objects, cut down to what planning needs.

They compare equal unless something that matters has changed. Times are Unix seconds.
"""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from respread.model import marks
from respread.model.selector import Labels, NodeTerm, Selector
from respread.model.shape import Shape, Taint

_ORDINAL = re.compile("0|[1-9][0-9]{0,9}")


class Owner(Struct, frozen=True, rename="camel"):
    """The controller of an object, in the same namespace."""

    kind: str
    name: str
    uid: str = ""
    api_version: str = "apps/v1"

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def qualified(self) -> str:
        """For messages: a custom kind has its API group, as in "Rollout.argoproj.io/web"."""
        group = self.api_version.rpartition("/")[0]
        return f"{self.kind}.{group}/{self.name}" if "." in group else str(self)


class Node(Struct, frozen=True, kw_only=True):
    name: str
    labels: Labels
    allocatable: Mapping[str, int]  # in the units of `Requests`, with "pods"
    taints: tuple[Taint, ...] = ()  # never our own, which must not sway our measuring
    closed_by: str | None = None  # the value of our own taint: the id of a move
    ready: bool = True
    ready_since: float = 0.0  # when it last turned Ready, else when it was created
    unschedulable: bool = False
    terminating: bool = False
    created: float = 0.0


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    namespace: str
    name: str
    uid: str
    labels: Labels
    shape: Shape
    owner: Owner | None = None
    node: str | None = None
    nominated: str | None = None  # only while it has no node
    created: float = 0.0
    ready_since: float | None = None  # None: not Ready
    unschedulable_since: float | None = None
    terminating: bool = False
    finished: bool = False  # Succeeded or Failed
    gates: tuple[str, ...] = ()
    claims: tuple[str, ...] = ()  # PersistentVolumeClaims by name, ephemeral ones too
    held_requests: tuple[tuple[str, int], ...] | None = None  # during a resize, if above its spec
    mirror: bool = False
    protected_by: str | None = None  # the annotation or label that forbids a move
    protected_until: float | None = None  # where that annotation is a duration; None: for ever
    deletion_cost: int | None = None
    cost_is_ours: bool = False
    cost_marked: bool = False  # carries our annotation, even if another has since set the cost
    failure: str | None = None  # "Reason: message", if its kubelet ended it or cannot start it
    safe_to_evict: bool = False  # annotated so for cluster-autoscaler
    extended_claim: bool = False  # a ResourceClaim backs one of its extended resources
    also_protected_by: tuple[tuple[str, float | None], ...] = ()  # further marks, each with its end

    @property
    def ready(self) -> bool:
        return self.ready_since is not None

    @property
    def live(self) -> bool:
        return not (self.terminating or self.finished)

    @property
    def foreign_cost(self) -> int | None:
        """The deletion cost, if another has set it."""
        return None if self.cost_is_ours else self.deletion_cost

    @property
    def released(self) -> bool:
        return marks.RELEASED in self.labels

    @property
    def placeholder(self) -> bool:
        return marks.PLACEHOLDER_FOR in self.labels and (
            self.owner is not None and self.owner.kind in marks.POLICY_KINDS
        )


class Template(Struct, frozen=True, kw_only=True):
    labels: Labels
    shape: Shape
    node_name: str | None = None  # set: its pods bypass the scheduler


class Workload(Struct, frozen=True, kw_only=True):
    """A Deployment, ReplicaSet, StatefulSet or ReplicationController."""

    kind: str
    namespace: str
    name: str
    uid: str
    owner: Owner | None = None
    created: float = 0.0
    # Counts spec changes; a Deployment's also counts changes to its annotations.
    generation: int = 1
    observed: bool = True  # its controller has seen this generation
    replicas: int = 1
    selector: Selector = Selector()
    template: Template | None = None  # None for a Deployment's ReplicaSet that is scaled to 0
    min_ready: float = 0.0
    terminating: bool = False
    # Deployments only, as pod counts. Recreate gives no surge, and every pod may be unavailable.
    max_surge: int = 0
    max_unavailable: int = 1
    progress_deadline: float | None = None
    paused: bool = False
    # StatefulSets only: the update revision differs from the current one.
    updating: bool = False
    # The message of a `ReplicaFailure` condition: its pods are being refused.
    failure: str | None = None
    protected: bool = False  # marked respread.io/protect
    # StatefulSets only.
    first_ordinal: int = 0
    ordered: bool = False  # OrderedReady: it makes no pod until those before it are available
    on_delete_revision: str = ""  # under OnDelete, the revision of its next pods

    @property
    def ref(self) -> Owner:
        api_version = "v1" if self.kind == "ReplicationController" else "apps/v1"
        return Owner(self.kind, self.name, self.uid, api_version)

    def in_update(self, pods: Iterable[Pod]) -> bool:
        """Whether a StatefulSet with these pods is part of the way to another revision."""
        if not (latest := self.on_delete_revision):
            return self.updating
        # Its status counts no pod that is terminating, or of a third revision.
        return any(p.live and p.labels.get(marks.REVISION_HASH, latest) != latest for p in pods)

    def scales_away(self, pod: str) -> bool:
        """Whether a StatefulSet no longer asks for the pod of this name."""
        number = pod.removeprefix(f"{self.name}-")
        if self.kind != "StatefulSet" or not _ORDINAL.fullmatch(number):
            return False
        return not 0 <= int(number) - self.first_ordinal < self.replicas


class Budget(Struct, frozen=True, kw_only=True):
    """A PodDisruptionBudget."""

    namespace: str
    name: str
    selector: Selector | None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    # From status; None where there is none or it is of an older generation.
    allowed: int | None = None
    healthy: int | None = None
    desired: int | None = None
    always_allows_unhealthy: bool = False  # unhealthyPodEvictionPolicy: AlwaysAllow
    failure: str | None = None  # why its controller cannot count its pods


class Service(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    selector: Selector | None


class Claim(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    volume: str | None = None  # None: not bound
    access_modes: tuple[str, ...] = ()
    terminating: bool = False
    owner: Owner | None = None  # for a generic ephemeral volume, its pod

    @property
    def multi_node(self) -> bool:
        """Whether pods on several nodes can mount it at once."""
        return "ReadWriteMany" in self.access_modes or "ReadOnlyMany" in self.access_modes


class Volume(Struct, frozen=True, kw_only=True):
    name: str
    # Its node affinity, with any zone and region labels folded in. None: reachable everywhere.
    node_affinity: tuple[NodeTerm, ...] | None = None
    host_path: bool = False
    terminating: bool = False


class Quota(Struct, frozen=True, kw_only=True):
    """A ResourceQuota, under its own resource names; CPU is in thousandths."""

    namespace: str
    name: str
    hard: Mapping[str, int]
    used: Mapping[str, int]
    scoped: bool = False


class Namespace(Struct, frozen=True, kw_only=True):
    name: str
    labels: Labels
    terminating: bool = False
    protected: bool = False  # marked respread.io/protect


class UnreadableKind(Struct, frozen=True, kw_only=True):
    """An optional kind that may not be read, so that its absence proves nothing."""

    name: str
