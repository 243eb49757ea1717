"""The plan: the one value that status, Events, `plan` and the operator's actions come from."""

from collections.abc import Mapping

from msgspec import Struct, field

from respread.model.objects import Owner, Pod
from respread.model.policy import Steering, Strategy
from respread.model.reasons import Reason
from respread.model.records import Move, RequestedNodes
from respread.model.shape import Shape

# Empty domains beyond this many are only counted: a group must not cost as much as the cluster.
LISTED_EMPTY_DOMAINS = 32


class Blocker(Struct, frozen=True):
    """Why skew remains. The message names objects and a remedy, and does not change with time."""

    reason: Reason
    message: str


class Measure(Struct, frozen=True, kw_only=True):
    """One constraint's skew, now and after the plan. A move in flight counts as done in both."""

    topology_key: str
    max_skew: int
    skew: int
    skew_after: int
    domains: Mapping[str, int]  # sorted by name
    domains_after: Mapping[str, int]  # the same keys
    unlisted_empty: int = 0
    unavailable: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    # The pods that each of `domains` should hold, to two decimals. Empty without weights.
    shares: Mapping[str, float] = field(default_factory=dict)

    def surplus(self, domain: str) -> float:
        """The domain's pods less its share, which is 0 without weights."""
        return self.domains[domain] - self.shares.get(domain, 0)

    def telling_domains(self, most: int) -> list[str]:
        """At most `most` names, sorted: the fullest and the emptiest, which make the skew."""
        if len(self.domains) <= most:
            return sorted(self.domains)
        surplus = self.surplus if self.shares else self.domains.__getitem__
        by_count = sorted(sorted(self.domains), key=surplus)
        return sorted(by_count[: most // 2] + by_count[len(by_count) - (most - most // 2) :])


class PlannedMove(Struct, frozen=True, kw_only=True):
    pod: str
    source: str
    target: str
    placeholder: str | None = None  # holds the room on the target, and must go first
    # As things stand; None where it was not worked out, as for moves far down the list.
    strategy: Strategy | None = None


class Placeholder(Struct, frozen=True, kw_only=True):
    """A pause pod that should exist."""

    name: str  # the same for the same slot, so that making it twice is harmless
    topology_key: str
    domain: str
    shape: Shape  # its requests, node selector, node affinity, tolerations, ports, anti-affinity
    labels: Mapping[str, str]
    node: str | None = None  # where it already runs
    exists: bool = False
    safe_to_evict: bool = False  # an autoscaler may drain its node

    def is_for(self, node_labels: Mapping[str, str]) -> bool:
        return node_labels.get(self.topology_key) == self.domain


class Binding(Struct, frozen=True, kw_only=True):
    pod: str
    node: str
    why: str


class GroupPlan(Struct, frozen=True, kw_only=True):
    name: str
    workloads: tuple[Owner, ...] = ()
    reason: Reason
    message: str
    pods: int = 0
    pending: int = 0
    measures: tuple[Measure, ...] = ()
    layout: Mapping[str, int] = field(default_factory=dict)  # pods on each node that has any
    in_flight: tuple[Move, ...] = ()
    moves: tuple[PlannedMove, ...] = ()  # to the end, whatever the pacing
    # By precedence: what holds the moves back, and why skew would remain after them.
    blockers: tuple[Blocker, ...] = ()
    advice: tuple[str, ...] = ()  # where the pods' own constraints are the trouble
    placeholders: tuple[Placeholder, ...] = ()  # any other of this group's is to be deleted
    expired: tuple[str, ...] = ()  # placeholders that stayed Pending too long
    bindings: tuple[Binding, ...] = ()
    # Every deletion cost of ours that should stand, by pod. Any other of ours is to be removed.
    costs: Mapping[str, int] = field(default_factory=dict)
    shadowed_by: str | None = None
    may_move: bool = False  # nothing holds back `moves[0]`
    may_bind: bool = False
    may_write: bool = False  # placeholders and costs: enforcing, not shadowed and not paused
    wake_at: float | None = None  # when time alone would change this plan
    requested_nodes: RequestedNodes | None = None  # to be stored in the group's record


class PolicyPlan(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str = ""
    generation: int = 1
    reason: Reason
    message: str
    groups: tuple[GroupPlan, ...] = ()  # worst first


class Order(Struct, frozen=True, kw_only=True):
    """A planned move, with all that is needed to start it now."""

    policy: str
    move: PlannedMove
    pod: Pod
    workload: Owner
    strategy: Strategy  # never Auto
    steering: Steering  # never Auto
    close: tuple[str, ...] = ()  # for Cordon
    timeout: float
    min_ready: float
    evacuation: bool = False  # its reason is that the pod's node is cordoned
