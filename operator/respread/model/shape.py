"""What a pod asks of a node: the part of its spec that decides where it can run."""

from msgspec import Struct

from respread.model.selector import NodeTerm, Selector

# CPU is in thousandths of a core; all else is in whole units, rounded up as the scheduler does.
Requests = tuple[tuple[str, int], ...]
# A namespace, a label and its value, under which to index a term. "" stands for any.
Anchor = tuple[str, str, str]
# Admission gives every pod a timed toleration of these taints.
TOLERATED_BY_DEFAULT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Taint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    timed: bool = False  # has `tolerationSeconds`, and is not one that admission adds

    def __repr__(self) -> str:
        # Stored records hold digests of this text, so it must stay as it is.
        fields = ("key", "operator", "value", "effect")
        return f"Toleration({', '.join(f'{name}={getattr(self, name)!r}' for name in fields)})"

    def tolerates(self, taint: Taint) -> bool:
        if self.effect and self.effect != taint.effect:
            return False
        if self.key and self.key != taint.key:
            return False
        if self.operator == "Exists":
            return True
        return self.operator in ("", "Equal") and self.value == taint.value


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = "0.0.0.0"


class PodTerm(Struct, frozen=True):
    """A pod affinity or anti-affinity term.

    With neither `namespaces` nor `namespace_selector` it means the pod's own namespace. The API
    server merges the label keys into the selector of a pod, but not into that of a template.
    """

    topology_key: str
    selector: Selector | None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    def anchors(self, own_namespace: str) -> list[Anchor]:
        """Returns index keys (namespace, label, value); every pod that the term matches has one."""
        if self.selector is None:
            return []
        spaces = self.namespaces or (own_namespace,) if self.namespace_selector is None else ("",)
        for requirement in self.selector.requirements:
            if requirement.operator == "In":
                return [(s, requirement.key, value) for s in spaces for value in requirement.values]
        return [(space, "", "") for space in spaces]


class Spread(Struct, frozen=True):
    """One of a pod's own `topologySpreadConstraints`."""

    topology_key: str
    selector: Selector | None
    max_skew: int = 1
    hard: bool = True
    min_domains: int | None = None
    # From Kubernetes 1.34 these are merged into a pod's selector as well; before, they are not.
    match_label_keys: tuple[str, ...] = ()
    honor_affinity: bool = True
    honor_taints: bool = False


class Shape(Struct, frozen=True, cache_hash=True, weakref=True):
    """A pod's scheduling inputs. Pods of one template share one, so it serves as a cache key."""

    requests: Requests = ()  # sorted by name, with init containers, sidecars and overhead
    limits: Requests = ()  # summed likewise; only quotas and placeholders care
    node_selector: Selector = Selector()
    node_affinity: tuple[NodeTerm, ...] | None = None  # any one must match; None: no requirement
    preferred_nodes: tuple[tuple[int, NodeTerm], ...] = ()  # with their weights
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferred_pods: tuple[tuple[int, PodTerm], ...] = ()  # anti-affinity has a negative weight
    spreads: tuple[Spread, ...] = ()
    priority: int = 0
    priority_class: str = ""
    scheduler: str = "default-scheduler"
    grace_seconds: int = 30
    host_path: bool = False
    resource_claims: bool = False
    ephemeral_volumes: bool = False  # generic ephemeral: each new pod gets a new claim
    inline_disks: bool = False  # attached disks named in the pod itself, such as iSCSI or RBD
    os: str = ""  # `spec.os.name`: the scheduler ignores it, and a kubelet of another OS rejects it
    pod_group: bool = False  # it is scheduled together with other pods
    preempts: bool = True  # False: `preemptionPolicy: Never`
    stays_when_unreachable: bool = False  # it tolerates its node's being unreachable for ever
    # Whether some container has one. They do not sway scheduling, and only advice reads them.
    readiness_probe: bool = False
    pre_stop: bool = False
