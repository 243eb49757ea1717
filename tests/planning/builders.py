"""Small clusters for planner tests.

`hosts(2, 3, 4)` has nodes n1, n2, n3; `zones(6, 6, 0)` has nodes a1, b1, c1 in zones a, b, c. Both
hold Deployment `web` (pods web-001, ...) and policy `web` in namespace `shop`. The `with_` methods
change the cluster in place and return it.
"""

import itertools
from collections import Counter
from string import ascii_lowercase

import msgspec
from msgspec.structs import replace

from respread.model import marks
from respread.model.marks import HOSTNAME, ZONE
from respread.model.objects import Budget, Claim, Node, Owner, Pod, Template, Volume, Workload
from respread.model.policy import Policy, Spec, Steering, Strategy
from respread.model.records import Move, Record, Step
from respread.model.selector import NodeTerm, Selector
from respread.model.settings import Settings
from respread.model.shape import PodTerm, Shape, Spread, Taint
from respread.model.snapshot import Snapshot
from respread.planning.workloads.groups import groups_of
from respread.planning.workloads.owners import top_owner

NOW = 1_800_000_000.0
LONG_AGO = NOW - 86_400
NAMESPACE = "shop"
HASH = "h1"
POD_CPU = 100
NODE_CPU = 16_000


def app(name="web"):
    return Selector.of({"app": name})


def shape(cpu=POD_CPU, **fields):
    return Shape(**{"requests": (("cpu", cpu),), **fields})


def hard(key, max_skew=1, of="web", **fields):
    return Spread(key, **{"selector": app(of), "max_skew": max_skew, **fields})


def soft(key, max_skew=1, of="web", **fields):
    return hard(key, max_skew, of, hard=False, **fields)


def term(key=HOSTNAME, of="web"):
    return PodTerm(key, app(of))


class Cluster:
    def __init__(self, namespace=NAMESPACE):
        self.snapshot = Snapshot()
        self.settings = Settings()
        self.namespace = namespace  # where the `with_` methods work
        self.listeners = []  # each is called with every Change
        self._serial = itertools.count(1)

    def put(self, *items):
        for item in items:
            self._tell(self.snapshot.put(item))
        return self

    def remove(self, *items):
        for item in items:
            self._tell(self.snapshot.remove(item))
        return self

    def _tell(self, change):
        for listener in self.listeners if change else ():
            listener(change)

    # Nodes

    def with_node(self, name, zone=None, labels=None, cpu=NODE_CPU, pods=110, **fields):
        labels = {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})}
        allocatable = {"cpu": cpu, "memory": 64 << 30, "pods": pods}
        fields = {"ready_since": LONG_AGO, **fields}
        return self.put(Node(name=name, labels=labels, allocatable=allocatable, **fields))

    def changing_node(self, *names, **fields):
        return self.put(*(replace(self.snapshot.nodes[name], **fields) for name in names))

    def with_room(self, node, pods):
        """Leaves CPU for just this many more pods of the default size."""
        cpu = self.snapshot.used.get(node, {}).get("cpu", 0) + pods * POD_CPU
        allocatable = {**self.snapshot.nodes[node].allocatable, "cpu": cpu}
        return self.changing_node(node, allocatable=allocatable)

    def with_full(self, *nodes):
        for node in nodes:
            self.with_room(node, 0)
        return self

    def with_taint(self, node, key="dedicated", effect="NoSchedule", value=""):
        taints = (*self.snapshot.nodes[node].taints, Taint(key, effect, value))
        return self.changing_node(node, taints=taints)

    def with_not_ready(self, *nodes):
        for node in nodes:
            self.with_taint(node, "node.kubernetes.io/not-ready").changing_node(node, ready=False)
        return self

    def with_cordoned(self, *nodes):
        for node in nodes:
            self.with_taint(node, "node.kubernetes.io/unschedulable")
        return self.changing_node(*nodes, unschedulable=True)

    # Workloads and pods

    def with_workload(self, name, layout, kind="Deployment", shape=None, labels=None, **fields):
        """`layout` is pods per node; the node None holds Pending pods."""
        labels = {"app": name, **(labels or {})}
        template = Template(labels=labels, shape=shape or DEFAULT_SHAPE)
        workload = Workload(
            kind=kind,
            namespace=self.namespace,
            name=name,
            uid=f"uid-{self.namespace}-{kind}-{name}",
            replicas=sum(layout.values()),
            selector=Selector.of(labels),
            template=template,
            max_surge=int(kind == "Deployment"),
        )
        workload = replace(workload, **fields)
        self.put(workload)
        if kind == "Deployment":
            return self.with_revision(name, HASH, layout)
        return self._with_pods(name, layout, workload.ref, template)

    def with_revision(self, name, template_hash, layout, shape=None):
        """One more ReplicaSet of a Deployment, with its pods."""
        deployment = self.workload(name)
        labels = {**deployment.template.labels, marks.TEMPLATE_HASH: template_hash}
        template = Template(labels=labels, shape=shape or deployment.template.shape)
        replica_set = Workload(
            kind="ReplicaSet",
            namespace=self.namespace,
            name=f"{name}-{template_hash}",
            uid=f"uid-{self.namespace}-{name}-{template_hash}",
            owner=deployment.ref,
            replicas=sum(layout.values()),
            selector=Selector.of(labels),
            template=template,
        )
        return self.put(replica_set)._with_pods(name, layout, replica_set.ref, template)

    def _with_pods(self, name, layout, owner, template):
        for node, count in layout.items():
            for _ in range(count):
                pod = f"{name}-{next(self._serial):03}"
                self.with_pod(pod, node, owner=owner, labels=template.labels, shape=template.shape)
        return self

    def with_pod(self, name, node, **fields):
        """A pod with no owner and no labels, unless they are given."""
        defaults = {
            "namespace": self.namespace,
            "uid": f"uid-{self.namespace}-{name}",
            "labels": {},
            "shape": DEFAULT_SHAPE,
            "created": LONG_AGO,
            "ready_since": LONG_AGO if node else None,
            "unschedulable_since": None if node else LONG_AGO,
        }
        return self.put(Pod(name=name, node=node, **defaults | fields))

    def workload(self, name="web", kind="Deployment"):
        return self.snapshot.workloads.find(self.namespace, f"{kind}/{name}")

    def changing_workload(self, name="web", kind="Deployment", **fields):
        return self.put(replace(self.workload(name, kind), **fields))

    def pod(self, name):
        return self.snapshot.pods.find(self.namespace, name)

    def pods(self, of="web", on=...):
        found = sorted(self.snapshot.select(self.namespace, app(of)), key=lambda pod: pod.name)
        return [pod for pod in found if on is ... or pod.node == on]

    def changing_pods(self, of="web", on=..., count=None, **fields):
        return self.put(*(replace(pod, **fields) for pod in self.pods(of, on)[:count]))

    def with_protected(self, node, count=None, of="web"):
        return self.changing_pods(of, node, count, protected_by=marks.PROTECT)

    def with_volume(self, pod, zone=None, mode="ReadWriteOnce", claim=None):
        """Gives the named pod a bound claim, reachable only in `zone` if there is one."""
        claim = claim or f"data-{pod}"
        affinity = (NodeTerm(Selector.of({ZONE: zone})),) if zone else None
        return self.put(
            Volume(name=f"pv-{claim}", node_affinity=affinity),
            Claim(namespace=self.namespace, name=claim, volume=f"pv-{claim}", access_modes=(mode,)),
            replace(self.pod(pod), claims=(claim,)),
        )

    def with_budget(self, name="web", **fields):
        return self.put(Budget(namespace=self.namespace, name=name, **{"selector": app()} | fields))

    def layout(self, of="web"):
        return dict(Counter(pod.node for pod in self.pods(of) if pod.live and pod.node))

    # Policies and settings

    def with_policy(self, name="web", keys=(), **spec):
        """`spec` is as in a manifest. `keys` is short for constraints with maxSkew 1."""
        defaults = {
            "selector": {"matchLabels": {"app": name}},
            "constraints": [{"topologyKey": key} for key in keys],
        }
        return self._with_spec(name, defaults | spec)

    def changing_policy(self, name="web", **spec):
        return self._with_spec(name, msgspec.to_builtins(self.policy(name).spec) | spec)

    def with_rebalance(self, name="web", **fields):
        rebalance = msgspec.to_builtins(self.policy(name).spec.rebalance)
        return self.changing_policy(name, rebalance=rebalance | fields)

    def _with_spec(self, name, spec):
        old = self.policy(name)
        policy = Policy(
            namespace=self.namespace,
            name=name,
            uid=f"uid-{self.namespace}-policy-{name}",
            generation=old.generation + 1 if old else 1,
            spec=msgspec.convert(spec, Spec),
        )
        return self.put(policy)

    def policy(self, name="web"):
        return self.snapshot.policies.find(self.namespace, name)

    def groups(self, policy="web"):
        return groups_of(self.snapshot, self.policy(policy))

    def group(self, policy="web"):
        return self.groups(policy)[0]

    def with_settings(self, **fields):
        self.settings = replace(self.settings, **fields)
        return self

    # Moves

    def apply(self, *moves):
        """Carries out planned moves at once. A pod keeps its name."""
        for move in moves:
            if move.placeholder:
                self.remove(self.pod(move.placeholder))
            self.put(replace(self.pod(move.pod), node=move.target))
        return self

    def record(self, group="Deployment/web"):
        found = self.snapshot.records.find(self.namespace, group)
        return found or Record(namespace=self.namespace, group=group)

    def with_record(self, group="Deployment/web", **fields):
        return self.put(replace(self.record(group), **fields))

    def starting(self, planned, strategy=Strategy.SURGE, step=Step.WARMING, **fields):
        """Puts a planned move in flight, as the operator would have left it at `step`.

        At Starting there is only the record. The replacement is `<pod>-new`: Pending at Placing,
        bound and not Ready from Warming on.
        """
        pod = self.pod(planned.pod)
        workload = top_owner(self.snapshot, pod)
        siblings = self.snapshot.pods_of.on((self.namespace, str(pod.owner))).values()
        newest = max(sibling.created for sibling in siblings)
        move = Move(
            id=f"move-{next(self._serial)}",
            step=step,
            policy="web",
            pod=pod.name,
            pod_uid=pod.uid,
            source=planned.source,
            target=planned.target,
            strategy=strategy,
            steering=Steering.NOMINATE,
            owner=pod.owner,
            workload=workload,
            template_hash=pod.labels.get(marks.TEMPLATE_HASH, ""),
            newest=newest,
            newest_uids=tuple(sibling.uid for sibling in siblings if sibling.created == newest),
            started=NOW,
            deadline=NOW + 600,
        )
        if step is not Step.STARTING:
            move = self._replace_pod(pod, move)
        record = self.record(str(workload))
        moves = (*record.moves, replace(move, **fields))
        return self.put(replace(record, moves=moves, starts=(*record.starts, NOW)))

    def _replace_pod(self, pod, move):
        new = replace(
            pod,
            name=f"{pod.name}-new",
            uid=f"{pod.uid}-new",
            node=None if move.step is Step.PLACING else move.target,
            created=NOW,
            ready_since=None,
        )
        if move.strategy is Strategy.SURGE:
            labels = {**pod.labels, marks.RELEASED: move.template_hash}
            del labels[marks.TEMPLATE_HASH]
            self.put(replace(pod, labels=labels, owner=move.workload), new)
        else:
            self.put(replace(pod, terminating=True), new)
        return replace(move, replacement=new.name, replacement_uid=new.uid)

    def finishing(self, group="Deployment/web"):
        """Ends the group's moves that `starting` took to Warming or later."""
        for move in self.record(group).moves:
            self.put(replace(self.pod(move.replacement), ready_since=LONG_AGO))
            self.remove(self.pod(move.pod))
        return self.with_record(group, moves=())


DEFAULT_SHAPE = shape()


def hosts(*counts, keys=(HOSTNAME,), **workload):
    """One node a count. With `keys=()` the policy follows the pods' own constraints."""
    cluster = Cluster()
    layout = {f"n{number}": count for number, count in enumerate(counts, start=1)}
    for node in layout:
        cluster.with_node(node)
    return cluster.with_workload("web", layout, **workload).with_policy(keys=keys)


def zones(*counts, keys=(ZONE,), **workload):
    """One zone a count. A tuple gives that zone several nodes, and `()` none."""
    cluster = Cluster()
    layout = {}
    for zone, count in zip(ascii_lowercase, counts, strict=False):
        for number, pods in enumerate((count,) if isinstance(count, int) else count, start=1):
            cluster.with_node(f"{zone}{number}", zone)
            layout[f"{zone}{number}"] = pods
    return cluster.with_workload("web", layout, **workload).with_policy(keys=keys)


def policy_plan_for(cluster, policy="web", now=NOW):
    from respread.planning.fleet import plan_all

    plans = plan_all(cluster.snapshot, cluster.settings, now)
    return next(p for p in plans if (p.namespace, p.name) == (cluster.namespace, policy))


def plan_for(cluster, policy="web", group=None, now=NOW):
    """The plan of the named group, else of the policy's worst."""
    groups = policy_plan_for(cluster, policy, now).groups
    return next(plan for plan in groups if group in (None, plan.name))


def after(plan, constraint=0):
    """Pods per domain once the plan is done, in the order of the domains' names."""
    return tuple(plan.measures[constraint].domains_after.values())


def reasons(plan):
    return [blocker.reason for blocker in plan.blockers]


def owner(kind, name, api_version="apps/v1"):
    return Owner(kind, name, f"uid-{kind}-{name}", api_version)
