"""After any changes and any steps between them, the fleet equals a plan from scratch."""

import copy
import random

import pytest
from msgspec.structs import replace

from respread.model.marks import HOSTNAME, TEMPLATE_HASH, ZONE
from respread.model.objects import Quota, Service
from respread.model.policy import InvalidPolicy
from respread.model.reasons import Reason
from respread.model.records import Hold, Shortfall, Step, TargetFailure
from respread.model.selector import Requirement, Selector
from respread.model.shape import HostPort
from respread.model.snapshot import Snapshot
from respread.planning.cache import debouncer, plan_cache
from respread.planning.cache.entries import GroupPlanner
from respread.planning.fleet import Fleet, plan_all
from respread.planning.workloads.groups import group_around
from respread.planning.workloads.workload_index import WorkloadIndex
from tests.planning.builders import NOW, Cluster, app, hard, owner, shape, soft, term
from tests.planning.test_fleet import following, settle

APPS = ("api", "db", "web")
SPACES = ("east", "west")
NODES = ("a1", "a2", "b1", "b2", "c1")
FRONT = Selector.of({"tier": "front"})
NOT_IN_C = Selector.of({}, Requirement(ZONE, "NotIn", ("c",)))


class Churn:
    def __init__(self, seed):
        self.random, self.now = random.Random(seed), NOW
        self.pick = self.random.choice
        self.cluster = Cluster().with_settings(
            max_in_flight=2, allow_binding=True, allow_cordon=True, webhook=seed % 3 > 0
        )
        for node in NODES:
            self.cluster.with_node(node, node[0], pods=self.random.randint(3, 9))
        for self.cluster.namespace in SPACES:
            for self.app in APPS:
                self.workload()
                self.policy()

    def change(self):
        self.cluster.namespace, self.app = self.pick(SPACES), self.pick(APPS)
        rare = [self.workload, self.node, self.budget, self.admission, self.back_off, self.time]
        rare += [self.failure, self.failure, self.shortfall]
        self.pick([*rare, *[self.policy, self.stranger, self.move] * 2, *[self.pod] * 5])()

    def workload(self):
        name, cluster = self.app, self.cluster
        if cluster.record(f"Deployment/{name}").moves:
            return
        cluster.remove(*cluster.pods(name))
        shapes = [
            shape(),
            shape(spreads=(hard(ZONE, of=name), soft(HOSTNAME, of=name))),
            shape(spreads=(soft(ZONE, selector=FRONT),)),
            shape(spreads=(soft(ZONE, selector=FRONT),)),
            shape(anti_affinity=(term(of=self.pick(APPS)),)),
            shape(host_ports=(HostPort(80),)),
        ]
        layout = {self.pick(NODES): self.random.randint(1, 3) for _ in range(2)}
        cluster.with_workload(name, layout, shape=self.pick(shapes), labels={"tier": "front"})

    def policy(self):
        cluster, name = self.cluster, self.app
        if (old := cluster.policy(name)) and self.random.random() < 0.3:
            invalid = InvalidPolicy(
                namespace=old.namespace, name=name, error="x", selector=app(name)
            )
            self.pick([lambda: cluster.remove(old), lambda: cluster.put(invalid)])()
            return
        cluster.with_policy(
            name,
            keys=self.pick([(), (), (ZONE,), (ZONE, HOSTNAME)]),
            selector=self.pick([{}, {"matchLabels": {"app": name}}]),
            mode=self.pick(["Enforce", "Enforce", "Observe"]),
            priority=self.pick([0, 0, 1]),
            colocate=self.pick([None, None, None, {"topologyKey": ZONE}]),
            pending={"whenSkewed": self.pick(["DoNotScheduleWorse", "ScheduleAnyway"])},
            prewarm={"mode": self.pick(["Never", "Never", "Never", "OnDemand", "Always"])},
            prevent={"scaleDown": self.random.random() < 0.2},
            rebalance={"stabilization": "0s", "strategy": self.pick(["Auto", "Auto", "Evict"])},
        )

    def pod(self):
        if not (pods := self.cluster.pods(self.app)):
            return
        pod = self.pick(pods)
        fields = [
            {"node": self.pick(NODES), "ready_since": self.now},
            {"node": self.pick(NODES), "ready_since": self.now},
            {"ready_since": None if pod.ready else self.now},
            {"node": None, "ready_since": None, "unschedulable_since": self.now - 100},
            {"protected_by": "a-mark", "protected_until": self.now + 50},
            {"terminating": True},
            {"finished": True},
        ]
        if pod.terminating:
            self.cluster.remove(pod)
        else:
            self.cluster.put(replace(pod, **self.pick(fields + [{"terminating": True}] * 3)))

    def stranger(self):
        name = f"stranger-{self.random.randint(0, 2)}"
        if pod := self.cluster.pod(name):
            self.cluster.remove(pod)
            return
        node, nominated = self.pick(NODES), self.random.random() < 0.3
        self.cluster.with_pod(
            name,
            None if nominated else node,
            nominated=node if nominated else None,
            labels=self.pick([{}, {"tier": "front"}]),
            owner=self.pick([None, owner("Job", "load", "batch/v1")]),
            shape=self.pick([shape(), shape(anti_affinity=(term(ZONE, of=self.app),))]),
        )

    def node(self):
        name, cluster = self.pick(NODES), self.cluster
        since = self.pick([0, self.now])
        cluster.with_node(name, name[0], pods=self.random.randint(3, 9), ready_since=since)
        self.pick([cluster.with_cordoned, cluster.with_not_ready, cluster.with_full, str, str])(
            name
        )

    def budget(self):
        allowed = self.random.randint(0, 1)
        status = self.pick([{}, {"allowed": allowed, "healthy": 3, "desired": 4 - 2 * allowed}])
        selector = self.pick([app(self.app), app(self.app), FRONT, None])
        self.cluster.with_budget(self.app, selector=selector, max_unavailable=allowed, **status)

    def admission(self):
        space, by_hash = self.cluster.namespace, Selector.of({TEMPLATE_HASH: "h1"})
        service = Service(namespace=space, name="s", selector=by_hash)
        quota = Quota(namespace=space, name="q", hard={"pods": 12}, used={"pods": 12})
        self.pick([self.cluster.put, self.cluster.remove])(self.pick([service, quota]))

    def back_off(self):
        hold = Hold(count=1, until=self.now + 60, cause="a miss")
        field = self.pick(["backoff", "surge_refused", "webhook_unreached"])
        self.cluster.with_record(f"Deployment/{self.app}", **{field: hold})

    def failure(self):
        until, evicted = self.now + self.pick([-3550, 30, 120]), self.pick([True, False])
        failures = tuple(
            TargetFailure(node=node, count=1, at=until - 30, until=until, cause="", evicted=evicted)
            for node in self.random.sample(NODES, self.random.randint(0, 2))
        )
        self.cluster.with_record(f"Deployment/{self.app}", failed_targets=failures)

    def shortfall(self):
        shortfalls = self.pick([(), (Shortfall(workload=owner("Deployment", self.app)),)])
        self.cluster.with_record(f"Deployment/{self.app}", shortfalls=shortfalls)

    def time(self):
        self.now += 70

    def move(self):
        cluster, group = self.cluster, f"Deployment/{self.app}"
        if cluster.record(group).moves:
            cluster.with_record(group, moves=())
            return
        self.fleet.replan(cluster.namespace, group, self.now)
        if order := self.fleet.order(cluster.namespace, group, self.now):
            step = self.pick([Step.STARTING, Step.PLACING, Step.WARMING])
            cluster.starting(order.move, order.strategy, step, steering=order.steering)


def shuffled(snapshot, rng):
    shelves = ("pods", "workloads", "budgets", "services", "quotas", "policies", "records")
    items = [*snapshot.nodes.values(), *(i for s in shelves for i in getattr(snapshot, s).every())]
    rng.shuffle(items)
    return Snapshot(items)


@pytest.mark.parametrize("gather", [0, 1])
@pytest.mark.parametrize("seed", range(10))
def test_a_settled_fleet_equals_a_plan_from_scratch(seed, gather, monkeypatch):
    monkeypatch.setattr(debouncer, "CROWD", 0)
    churn = Churn(seed)
    cluster = churn.cluster
    fleet = churn.fleet = Fleet(cluster.snapshot, cluster.settings, gather=gather)
    cluster.listeners.append(fleet.note)
    told = {}

    def step():
        for key in fleet.step(churn.now):
            told[key] = fleet.plan(*key)

    for _ in range(20):
        for _ in range(churn.random.randint(1, 3)):
            churn.change()
            for _ in range(churn.random.randint(0, 3)):
                step()
        step()
        churn.now += gather
        for _ in range(2000):
            if not fleet.due(churn.now):
                break
            step()
        else:
            pytest.fail("the fleet does not settle")
        from_scratch = plan_all(
            shuffled(cluster.snapshot, churn.random), cluster.settings, churn.now
        )
        assert [
            plan.message for plan in from_scratch if plan.reason is Reason.PLANNING_FAILED
        ] == []
        assert [told[key] for key in sorted(told) if told[key]] == from_scratch


def on(pod, node):
    """Binding copies the node's zone to the pod."""
    labels = {key: value for key, value in pod.labels.items() if key != ZONE}
    return {"node": node, "labels": labels | {ZONE: node[0]} if node else labels}


class Replacements(Churn):
    """Mostly replaces the pods of balanced workloads, on nodes with room for all."""

    def __init__(self, seed):
        super().__init__(seed)
        self.serial = 0
        for node in NODES:
            self.cluster.with_node(node, node[0])

    def workload(self):
        own = soft(ZONE, of=self.app, max_skew=3)
        spreads = [(), (own,), (soft(ZONE, of=self.app),), (soft(ZONE, selector=FRONT),)]
        spreads += [(soft(ZONE, selector=NOT_IN_C),), (replace(own, match_label_keys=(ZONE,)),)]
        self.cluster.remove(*self.cluster.pods(self.app))
        self.cluster.with_workload(
            self.app,
            dict.fromkeys(("a1", "b1", "c1"), 2),
            shape=shape(spreads=self.pick(spreads)),
            labels={"tier": self.pick(["front", "back"])},
        )

    def change(self):
        self.cluster.namespace, self.app = self.pick(SPACES), self.pick(APPS)
        rare = [self.workload, self.policy, self.stranger, self.pod, self.time, self.template]
        rare += [self.unlike, self.by_zone, self.node, self.back_off]
        self.pick([*rare, *[self.replacement] * 30])()

    def policy(self):
        if self.random.random() < 0.3:
            super().policy()
            return
        self.cluster.with_policy(
            self.app,
            keys=self.pick([(), (), (ZONE,)]),
            selector={"matchLabels": {"app": self.app}},
            rebalance={"stabilization": "0s"},
        )

    def by_zone(self):
        outside_c = {"key": ZONE, "operator": "NotIn", "values": ["c"]}
        selector = {"matchLabels": {"app": self.app}, "matchExpressions": [outside_c]}
        self.cluster.with_policy(
            self.app, keys=(), selector=selector, rebalance={"stabilization": "0s"}
        )

    def replacement(self):
        if not (pods := self.cluster.pods(self.app)):
            return
        pod = self.pick(pods)
        if pod.terminating:
            self.cluster.remove(pod)
        elif pod.node is None:
            self.cluster.put(replace(pod, unschedulable_since=None, **on(pod, self.pick(NODES))))
        else:
            self.cluster.put(replace(pod, terminating=True))
            self.sibling(pod, **on(pod, self.pick([None, pod.node, pod.node])))

    def unlike(self):
        if pods := self.cluster.pods(self.app):
            labels = {**pods[0].labels, "tier": self.pick(["front", "back"])}
            self.sibling(pods[0], **self.pick([{"labels": labels}, {"shape": shape()}]))

    def sibling(self, pod, **fields):
        self.serial += 1
        name = f"{self.app}-new-{self.serial}"
        self.cluster.put(replace(pod, name=name, uid=name, created=NOW + self.serial, **fields))

    def template(self):
        for found in list(self.cluster.snapshot.workloads.on(self.cluster.namespace).values()):
            if found.name.startswith(self.app) and found.template:
                larger = replace(found.template.shape, requests=(("cpu", self.pick([1, 10**6])),))
                self.cluster.put(replace(found, template=replace(found.template, shape=larger)))


@pytest.mark.parametrize("gather", [0, 1])
@pytest.mark.parametrize("seed", range(4))
def test_a_recounted_group_equals_one_formed_from_scratch(seed, gather, monkeypatch):
    monkeypatch.setattr(debouncer, "CROWD", 0)
    churn, recounted, recount = Replacements(seed), [], GroupPlanner.recount
    cluster = churn.cluster
    fleet = Fleet(cluster.snapshot, cluster.settings, gather=gather)
    cluster.listeners.append(fleet.note)

    def noting(planner, group, old):
        recounted.append(group)
        return recount(planner, group, old)

    monkeypatch.setattr(GroupPlanner, "recount", noting)
    for _ in range(60):
        last = len(recounted)
        churn.change()
        churn.change()
        for wait in (0, gather):
            churn.now += wait
            while fleet.due(churn.now):
                fleet.step(churn.now)
        index = WorkloadIndex(cluster.snapshot)
        for group in recounted[last:]:
            assert group == group_around(index, group.policy, group.name)
        from_scratch = plan_all(cluster.snapshot, cluster.settings, churn.now)
        assert [fleet.plan(plan.namespace, plan.name) for plan in from_scratch] == from_scratch
    assert recounted


@pytest.mark.parametrize("zone", ["a", "c"], ids=["stays balanced", "is skewed meanwhile"])
def test_replacing_a_pod_plans_only_a_skewed_group_and_never_forms_it_again(zone, monkeypatch):
    cluster = Cluster()
    for node in NODES:
        cluster.with_node(node, node[0])
    cluster.with_workload("web", {"a1": 2, "b1": 1, "c1": 1}).with_policy("web", keys=(ZONE,))
    for pod in cluster.pods("web"):
        cluster.put(replace(pod, **on(pod, pod.node)))
    fleet = following(cluster)

    def reason():
        settle(fleet)
        return fleet.plan(cluster.namespace, "web").reason

    planned, plan = [], GroupPlanner.plan
    monkeypatch.setattr(plan_cache, "group_around", None)
    monkeypatch.setattr(GroupPlanner, "plan", lambda *a, **kw: planned.append(1) or plan(*a, **kw))
    old = next(pod for pod in cluster.pods("web") if pod.node[0] == zone)
    new = replace(old, name="web-new", uid="web-new")
    cluster.put(replace(old, terminating=True), replace(new, **on(new, None)))
    assert reason().balanced is (zone == "a")
    cluster.put(new)
    assert reason() is Reason.WITHIN_MAX_SKEW
    assert len(planned) == (zone == "c")


def stored(fleet):
    cache, reservations = fleet._cache, fleet._planner.reservations.total
    plans = {policy: dict(entries) for policy, entries in cache._entries.items()}
    room = {node: reservations.on(node, None) for node in NODES}
    return plans, room, copy.deepcopy((reservations.used, cache.changed)), fleet.free_slots


@pytest.mark.parametrize("seed", range(5))
def test_queries_leave_all_plans_and_reservations_as_they_were(seed):
    churn = Churn(seed)
    cluster = churn.cluster
    fleet = churn.fleet = Fleet(cluster.snapshot, cluster.settings)
    cluster.listeners.append(fleet.note)
    for _ in range(15):
        while fleet.due(churn.now):
            fleet.step(churn.now)
        churn.change()
        churn.move()
        churn.change()
        before = stored(fleet)
        for key in [(space, f"Deployment/{name}") for space in SPACES for name in APPS]:
            fleet.order(*key, churn.now)
            fleet.fresh_plan(*key, churn.now)
            record = cluster.snapshot.records.find(*key)
            for move in record.moves if record else ():
                fleet.as_good(move, *key, churn.pick(NODES), churn.now)
                fleet.still_gains(move, *key, churn.now)
        assert stored(fleet) == before
