"""The SpreadPolicy. The CRD and the field reference are generated from these types."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from respread.model.selector import Requirement, Selector


class Mode(StrEnum):
    ENFORCE = "Enforce"
    OBSERVE = "Observe"


class Strategy(StrEnum):
    AUTO = "Auto"
    SURGE = "Surge"
    EVICT = "Evict"


class Steering(StrEnum):
    AUTO = "Auto"
    NOMINATE = "Nominate"
    CORDON = "Cordon"
    NONE = "None"


class Allow(StrEnum):
    HOST_PATH = "HostPath"
    PERSISTENT_VOLUMES = "PersistentVolumes"
    SYSTEM_CRITICAL = "SystemCritical"
    CUSTOM_OWNERS = "CustomOwners"


class PrewarmMode(StrEnum):
    NEVER = "Never"
    ON_DEMAND = "OnDemand"
    ALWAYS = "Always"


class WhenSkewed(StrEnum):
    DO_NOT_SCHEDULE_WORSE = "DoNotScheduleWorse"
    SCHEDULE_IMPROVEMENTS = "ScheduleImprovements"
    SCHEDULE_NO_WORSE = "ScheduleNoWorse"
    SCHEDULE_ANYWAY = "ScheduleAnyway"


class Inject(StrEnum):
    NONE = "None"
    SCHEDULE_ANYWAY = "ScheduleAnyway"
    DO_NOT_SCHEDULE = "DoNotSchedule"


# Such as "90s" or "1h30m"; `units.seconds` reads it.
Duration = Annotated[str, Meta(max_length=32)]


class Part(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A part of the spec."""


class Expression(Part, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class LabelSelector(Part, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()

    def compiled(self) -> Selector:
        expressions = (Requirement(e.key, e.operator, e.values) for e in self.match_expressions)
        return Selector.of(self.match_labels, *expressions)


class Constraint(Part, frozen=True):
    topology_key: str
    max_skew: int = 1
    min_domains: int | None = None
    domains: tuple[str, ...] = ()


class Colocate(Part, frozen=True):
    topology_key: str


class Window(Part, frozen=True):
    schedule: str
    duration: Duration
    time_zone: str = "UTC"


class Rebalance(Part, frozen=True):
    stabilization: Duration = "30s"
    strategy: Strategy = Strategy.AUTO
    steering: Steering = Steering.AUTO
    max_concurrent: int | str = 1
    max_per_hour: int = 60
    timeout: Duration | None = None
    min_ready: Duration | None = None
    allow: tuple[Allow, ...] = ()
    windows: tuple[Window, ...] = ()


class PrewarmToleration(Part, frozen=True):
    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None


class Prewarm(Part, frozen=True):
    mode: PrewarmMode = PrewarmMode.NEVER
    resources: dict[str, int | str] | None = None
    node_selector: dict[str, str] | None = None
    tolerations: tuple[PrewarmToleration, ...] | None = None


class Pending(Part, frozen=True):
    when_skewed: WhenSkewed = WhenSkewed.DO_NOT_SCHEDULE_WORSE
    after: Duration = "2m"


class Prevent(Part, frozen=True):
    scale_down: bool = False
    inject_constraints: Inject = Inject.NONE


class Spec(Part, frozen=True):
    selector: LabelSelector
    priority: int = 0
    constraints: tuple[Constraint, ...] = ()
    colocate: Colocate | None = None
    mode: Mode = Mode.ENFORCE
    rebalance: Rebalance = Rebalance()
    prewarm: Prewarm = Prewarm()
    pending: Pending = Pending()
    prevent: Prevent = Prevent()


class Policy(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    spec: Spec
    uid: str = ""
    generation: int = 1

    @property
    def enforcing(self) -> bool:
        return self.spec.mode is Mode.ENFORCE


class InvalidPolicy(Struct, frozen=True, kw_only=True):
    """A stored policy whose spec cannot be served."""

    namespace: str
    name: str
    error: str
    uid: str = ""
    generation: int = 1
    # What could still be read. It goes on holding its groups, so that a typo in a careful
    # policy does not hand them to a bolder one.
    selector: Selector | None = None
    priority: int = 0
    enforcing: bool = True
