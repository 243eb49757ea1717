"""The soak's workloads. Each has a policy of its own name, and exercises one feature."""

from dataclasses import dataclass, field

from respread.model.marks import DELETION_COST
from respread.sandbox.builders import budget, deployment, policy, rolling, stateful_set
from respread.sandbox.metrics_server import hpa
from respread.sandbox.nodes import NOT_READY
from respread.sandbox.objects import ZONE
from tests.e2e.kit.moves import PREFERS_A
from tests.e2e.soak.state import POOL, VERSION

START_SECONDS = 0.4
FEWEST, MOST = 4, 9


@dataclass(frozen=True)
class App:
    name: str
    kind: str = "Deployment"
    pool: str = "fixed"  # The autoscaler has the "elastic" and "shrinking" pools.
    cpu: int = 100
    surges: bool = True
    max_unavailable: int | None = None  # Its budget's.
    min_ready: int = 0
    cost: str | None = None  # A deletion cost that its author set.
    hard: bool = False
    memory: int | None = None  # With an HPA: what each pod uses at rest, against a target of 80.
    rebalance: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)  # Further fields of its policy.

    @property
    def prewarms(self):
        return self.spec.get("prewarm", {}).get("mode")

    @property
    def evacuates(self):
        return "evacuate" in self.rebalance

    def manifests(self):
        impatient = {"key": NOT_READY, "operator": "Exists", "tolerationSeconds": 1}
        tolerations = [impatient | {"effect": "NoExecute"}] if self.pool == "fixed" else []
        options = {
            # New pods crowd into one zone, so that most faults leave something to repair.
            "affinity": PREFERS_A,
            "hard": ZONE if self.hard else (),
            "annotations": {VERSION: "0"} | ({DELETION_COST: self.cost} if self.cost else {}),
            "requests": {"cpu": f"{self.cpu}m", "memory": "100Mi"},
            "pod_spec": {"nodeSelector": {POOL: self.pool}, "tolerations": tolerations},
            "ready_after": START_SECONDS,
            "termination": 0.5 if self.kind == "StatefulSet" else 3,
        }
        replicas = FEWEST if self.memory else 6
        if self.kind == "StatefulSet":
            spec = {"podManagementPolicy": "Parallel"}
            yield stateful_set(self.name, replicas, spec=spec, **options)
        else:
            strategy = None if self.surges or self.memory else rolling(0, 1)
            spec = {"minReadySeconds": self.min_ready}
            yield deployment(self.name, replicas, strategy=strategy, spec=spec, **options)
        if self.max_unavailable is not None:
            yield budget(self.name, max_unavailable=self.max_unavailable)
        if self.memory:
            eager = {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}
            yield hpa(self.name, memory=80, min_replicas=FEWEST, max_replicas=MOST, spec=eager)

    def constraints(self, max_skew=1):
        declared = {"domains": ["a", "b", "c"]} if self.prewarms else {}
        return [{"topologyKey": ZONE, "maxSkew": max_skew, **declared}]

    def policy(self):
        pace = {"maxPerHour": 10_000, "timeout": "10s"} | self.rebalance
        return policy(self.name, constraints=self.constraints(), rebalance=pace, **self.spec)


APPS = [
    App("web", rebalance={"maxConcurrent": 2}, cost="7"),
    App("strict", max_unavailable=0, min_ready=2),
    App("evacuating", max_unavailable=0, rebalance={"evacuate": "WhenBlocked"}),
    App("costed", max_unavailable=1, spec={"prevent": {"scaleDown": True}}),
    App("cordoning", rebalance={"steering": "Cordon"}),
    App("no-surge", surges=False, max_unavailable=1),
    App("db", "StatefulSet", surges=False, max_unavailable=1),
    App("hard", hard=True, spec={"pending": {"whenSkewed": "ScheduleAnyway", "after": "1s"}}),
    # One more pod would raise this HPA's recommendation, and would not raise the next one's.
    App("near-target", surges=False, memory=68),
    App("on-target", surges=False, memory=78),
    App("on-demand", pool="elastic", cpu=400, spec={"prewarm": {"mode": "OnDemand"}}),
    App("always", pool="elastic", spec={"prewarm": {"mode": "Always"}}),
    # `Always` keeps a node in each zone of its pool. In this one, the autoscaler takes them back.
    App("consolidated", pool="shrinking", spec={"prewarm": {"mode": "OnDemand"}}),
]
