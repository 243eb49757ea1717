"""The size of a ClusterSpreadPolicy's status, and how often it is written."""

import asyncio
import itertools
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from respread.control.context import Context
from respread.control.observability.metrics import Metrics
from respread.control.reconcilers.cluster_status import cluster_status_of, summarize
from respread.control.reconcilers.events import EventReconciler
from respread.control.reconcilers.status import StatusReconciler
from respread.control.state.cluster_state import ClusterState
from respread.control.state.policy_cache import PolicyCache
from respread.control.workqueue import Tasks
from respread.kube import decode
from respread.model.keys import PolicyKey
from respread.model.objects import Namespace
from respread.model.reasons import Reason
from respread.model.settings import Settings
from respread.planning.summary import policy_plan, urgency
from tests.control.test_status_writes import group
from tests.control.virtual_time import clock, elapsed, on_virtual_time

NAME = "ClusterSpreadPolicy/all"
STORED = {
    "kind": "ClusterSpreadPolicy",
    "metadata": {"name": "all", "uid": "u", "generation": 1, "resourceVersion": "1"},
    "spec": {"selector": {}, "namespaceSelector": {}},
}
POLICY = decode.policy(STORED)


def plan_in(namespace, *groups):
    return policy_plan(replace(POLICY, namespace=namespace), tuple(sorted(groups, key=urgency)))


def status_for(plans):
    return cluster_status_of(POLICY, list(map(summarize, plans)), None, 0)[1]


@pytest.mark.parametrize("message", ["why", "x" * 250, '"' * 5000])
@pytest.mark.parametrize("prefix", ["team-", "n" * 59])
def test_the_status_of_5000_workloads_in_500_namespaces_is_under_64_kib(prefix, message):
    reasons = itertools.cycle([r for r in Reason if r is not Reason.INVALID_SPEC])
    groups = [group(6, 0, 0, name=f"app-{n}", message=message) for n in range(10)]
    plans = [
        plan_in(f"{prefix}{n:04}", *(replace(each, reason=next(reasons)) for each in groups))
        for n in range(500)
    ]
    status = status_for(plans)
    assert len(msgspec.json.encode(status)) < 64 * 1024
    assert status.total_groups == sum(status.groups_by_reason.values()) == 5000
    assert (status.total_namespaces, len(status.groups) + status.omitted_groups) == (500, 5000)


def test_the_worst_group_of_any_namespace_leads():
    stuck = group(5, 0, name="db", reason=Reason.NO_CAPACITY)
    plans = [plan_in("bank", group(2, 2)), plan_in("shop", stuck, group(2, 2)), plan_in("idle")]
    status = status_for(plans)
    balanced = status.conditions[-1]
    assert (balanced.status, balanced.reason, status.skew) == ("False", "NoCapacity", 5)
    assert balanced.message.startswith("In namespace shop, Deployment/db")
    assert [each.namespace for each in status.groups] == ["shop", "bank", "shop"]
    assert [each.name for each in status.namespaces] == ["shop", "bank", "idle"]


def test_groups_that_are_not_listed_still_count():
    stuck = [group(3, 0, name=f"a{n}", reason=Reason.REBALANCING) for n in range(60)]
    plans = [plan_in("bank", *stuck, group(9, 0, reason=Reason.NO_CAPACITY))]
    status = status_for(plans)
    assert ({each.reason for each in status.groups}, status.skew) == ({"Rebalancing"}, 9)
    assert "61 of 61 groups" in status.conditions[-1].message


def test_an_empty_group_of_its_own_counts_behind_any_number_of_shadowed_ones():
    shadowed = [group(1, 1, name=f"a{n}", reason=Reason.SHADOWED) for n in range(60)]
    plans = [plan_in("bank", *shadowed), plan_in("shop", group(0, 0, reason=Reason.NO_PODS))]
    balanced = status_for(plans).conditions[-1]
    assert (balanced.status, balanced.reason) == ("True", "NoPods")


class Leader:
    """A status reconciler over 20 namespaces, whose plans the test sets."""

    def __init__(self):
        self.plans, self.writes, self.events = {}, [], []
        self.state = state = ClusterState(None)
        self.policies = policies = PolicyCache(None, state)
        fleet = SimpleNamespace(plan=lambda namespace, _: self.plans.get(namespace))
        context = Context(self, state, None, fleet, Settings(), Metrics(), id, clock)
        events = EventReconciler(state.snapshot, self.events.append)
        self._reconciler = StatusReconciler(context, policies, Tasks(), events)
        policies.status_listeners.append(self._reconciler.add)
        for number in range(20):
            state.put(Namespace(name=f"team-{number}", labels={}))
        policies.stores["ClusterSpreadPolicy"].put(msgspec.json.encode(STORED))
        policies.receive(STORED)

    async def patch(self, path, operations, kind):
        assert path == "/apis/respread.io/v1alpha1/clusterspreadpolicies/all/status"
        self.writes.append(elapsed())
        metadata = STORED["metadata"] | {"resourceVersion": len(self.writes) + 1}
        status = msgspec.json.decode(operations)[-1]["value"]
        return STORED | {"metadata": metadata, "status": status}

    def plan(self, number, *groups):
        namespace = f"team-{number}"
        self.plans[namespace] = plan_in(namespace, *groups)
        self._reconciler.add(PolicyKey(namespace, NAME))

    @property
    def status(self):
        return self.policies.status(PolicyKey("", NAME))


@on_virtual_time
async def test_nothing_is_reported_until_every_namespace_is_planned():
    leader = Leader()
    for number in range(19):
        leader.plan(number, group(2, 2))
    await asyncio.sleep(5)
    assert not leader.writes
    leader.plan(19, group(4, 0, reason=Reason.NO_CAPACITY))
    await asyncio.sleep(1)
    assert leader.status.groups_by_reason == {"NoCapacity": 1, "WithinMaxSkew": 19}
    assert (leader.events[0].namespace, leader.events[0].reason) == ("team-19", "NoCapacity")


@on_virtual_time
async def test_it_is_written_at_most_once_a_second_and_misses_no_change():
    leader = Leader()
    for turn in range(1, 401):
        leader.plan(turn % 20, group(turn, 0, reason=Reason.NO_CAPACITY))
        await asyncio.sleep(0.05)
    await asyncio.sleep(1)
    assert leader.status.skew == 400
    assert min(later - earlier for earlier, later in itertools.pairwise(leader.writes)) >= 1


@on_virtual_time
async def test_with_thousands_of_groups_it_is_written_every_three_seconds():
    leader = Leader()
    balanced = [group(2, 2, name=f"app-{n}") for n in range(60)]
    for turn in range(1, 61):
        leader.plan(turn % 20, group(turn, 0, reason=Reason.NO_CAPACITY), *balanced)
        await asyncio.sleep(0.25)
    await asyncio.sleep(3)
    assert leader.status.skew == 60
    assert min(later - earlier for earlier, later in itertools.pairwise(leader.writes)) >= 3


@on_virtual_time
async def test_a_new_list_of_one_kind_drops_only_that_kinds_policies():
    leader = Leader()
    for kind, copies in (("SpreadPolicy", 20), ("ClusterSpreadPolicy", 0)):
        leader.policies.stores[kind].begin_list()
        leader.policies.stores[kind].end_list()
        assert len(list(leader.state.snapshot.policies.every())) == copies


@on_virtual_time
async def test_no_namespace_is_synced_while_a_cluster_policy_is_unread():
    leader = Leader()
    assert leader.policies.synced("team-0")
    edited = STORED | {"metadata": STORED["metadata"] | {"generation": 2}}
    leader.policies.stores["ClusterSpreadPolicy"].put(msgspec.json.encode(edited))
    assert not leader.policies.synced("team-0")


@on_virtual_time
async def test_one_namespace_with_many_stuck_groups_hides_no_other_from_status_or_events():
    leader = Leader()
    for number in range(1, 20):
        leader.plan(number, group(2, 2))
    leader.plan(0, *(group(9, 0, name=f"a{n}", reason=Reason.SURGE_BLOCKED) for n in range(200)))
    await asyncio.sleep(2)
    leader.plan(7, group(4, 0, reason=Reason.NO_CAPACITY))
    await asyncio.sleep(2)
    *crowd, last = leader.status.groups
    assert ({each.namespace for each in crowd}, last.namespace) == ({"team-0"}, "team-7")
    assert (leader.events[-1].namespace, leader.events[-1].reason) == ("team-7", "NoCapacity")
