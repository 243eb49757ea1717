"""Which changes reach a policy's status at once, and which may lag."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from respread.control.context import Context
from respread.control.observability.metrics import Metrics
from respread.control.reconcilers.events import EventReconciler
from respread.control.reconcilers.status import COUNTS_DELAY, LARGE_STATUS, StatusReconciler
from respread.control.state.cluster_state import ClusterState
from respread.control.state.policy_cache import PolicyCache
from respread.control.workqueue import Tasks
from respread.kube.client import ApiError
from respread.model.keys import PolicyKey
from respread.model.plan import Blocker, GroupPlan, Measure
from respread.model.reasons import Reason
from respread.model.settings import Settings
from respread.planning.summary import policy_plan
from tests.control.virtual_time import clock, on_virtual_time
from tests.planning.builders import hosts

AT_ONCE, MOST_LAG = 1, 29  # Planning takes the other second of each promise.


def group(*counts, name="web", reason=Reason.WITHIN_MAX_SKEW, unavailable=(), **fields):
    domains, skew = dict(zip("abc", counts, strict=False)), max(counts) - min(counts)
    measure = Measure(
        topology_key="zone",
        max_skew=1,
        skew=skew,
        skew_after=skew,
        domains=domains,
        domains_after=domains,
        unavailable=unavailable,
    )
    fields = {"message": f"skew is {skew}", "pods": sum(counts), **fields}
    return GroupPlan(name=f"Deployment/{name}", reason=reason, measures=(measure,), **fields)


class Leader:
    """A status reconciler whose plans the test sets, and whose writes it counts."""

    def __init__(self):
        self.policy = hosts(1).policy()
        self.key = PolicyKey(self.policy.namespace, self.policy.name)
        self.writes = self.version = self.failures = 0
        self._state = ClusterState(None)
        self._policies = PolicyCache(None, self._state)
        self.restart()

    def restart(self):
        fleet = SimpleNamespace(plan=lambda *_: self._plan)
        context = Context(self, self._state, None, fleet, Settings(), Metrics(), id, clock)
        events = EventReconciler(self._state.snapshot, id)
        self._reconciler = StatusReconciler(context, self._policies, Tasks(), events)
        self._policies.status_listeners[:] = [self._reconciler.add]

    async def patch(self, path, operations, kind):
        if self.failures:
            self.failures -= 1
            raise ApiError(503, "not now")
        self.writes += 1
        return self._body(msgspec.json.decode(operations)[-1]["value"])

    def _body(self, status):
        self.version += 1
        metadata = {**self.key._asdict(), "uid": "u", "resourceVersion": self.version}
        return {"metadata": metadata, "spec": {"selector": {}}, "status": status}

    def overwrite(self, change):
        self._policies.receive(self._body(msgspec.to_builtins(change(self.status))))

    async def plans(self, *groups, wait=AT_ONCE):
        self._plan = policy_plan(self.policy, groups)
        self._reconciler.add(self.key)
        await asyncio.sleep(wait)

    @property
    def status(self):
        return self._policies.status(self.key)

    @property
    def pods(self):
        return [each.pods for each in self.status.groups]


async def balanced():
    leader = Leader()
    await leader.plans(group(2, 2))
    assert (leader.writes, leader.pods) == (1, [4])
    return leader


@on_virtual_time
async def test_counts_lag_and_then_arrive_with_no_further_change():
    leader = await balanced()
    await leader.plans(group(3, 2, pending=1))
    assert leader.pods == [4]
    await asyncio.sleep(MOST_LAG - AT_ONCE)
    assert (leader.writes, leader.pods, leader.status.skew) == (2, [5], 1)


@on_virtual_time
async def test_counts_that_keep_changing_are_never_too_old_and_cost_few_writes():
    leader = await balanced()
    for second in range(1, 120):
        await leader.plans(group(2 + second, 2 + second))
        assert leader.pods[0] >= 4 + 2 * (second - MOST_LAG)
    assert leader.writes <= 6


@on_virtual_time
async def test_counts_that_change_back_are_not_written():
    leader = await balanced()
    await leader.plans(group(1, 2))
    await leader.plans(group(2, 2))
    await asyncio.sleep(2 * MOST_LAG)
    assert leader.writes == 1


@on_virtual_time
async def test_a_pod_that_is_being_replaced_when_counts_are_due_is_waited_for():
    leader = await balanced()
    await leader.plans(group(1, 2))
    await leader.plans(group(2, 2), wait=COUNTS_DELAY - 2)
    await leader.plans(group(1, 2, pending=1), wait=2)
    await leader.plans(group(2, 2), wait=2 * MOST_LAG)
    assert (leader.writes, leader.pods) == (1, [4])


@pytest.mark.parametrize(
    "groups",
    [
        [group(4, 2, reason=Reason.NO_CAPACITY)],
        [group(2, 2, 2)],
        [group(3, 3, unavailable=("c",))],
        [group(3, 3, advice=("Add a constraint.",))],
        [group(3, 3, blockers=(Blocker(Reason.PREWARM_FAILED, "Why."),))],
        [group(3, 3, message="skew is 0, not counting 1 pod")],
        [group(3, 3), group(1, 1, name="web2")],
    ],
    ids=["reason", "new domain", "outage", "advice", "blocker", "message", "new group"],
)
@on_virtual_time
async def test_any_other_change_is_written_at_once_even_while_counts_wait(groups):
    leader = await balanced()
    await leader.plans(group(3, 2))
    await leader.plans(*groups)
    assert (leader.pods[0], leader.status.groups[0].reason) == (6, groups[0].reason)


@on_virtual_time
async def test_only_the_counts_of_balanced_groups_lag():
    leader, full = Leader(), {"name": "api", "reason": Reason.NO_CAPACITY}
    await leader.plans(group(4, 0, **full), group(2, 2))
    await leader.plans(group(4, 0, **full), group(3, 3))
    assert leader.pods == [4, 4]
    await leader.plans(group(5, 0, **full), group(3, 3))
    assert leader.pods == [5, 6]


@on_virtual_time
async def test_a_new_generation_is_written_at_once_even_while_counts_wait():
    leader = await balanced()
    await leader.plans(group(3, 2))
    leader.policy = replace(leader.policy, generation=2)
    await leader.plans(group(3, 2))
    assert (leader.status.observed_generation, leader.pods) == (2, [5])


@on_virtual_time
async def test_a_new_leader_corrects_counts_at_once():
    leader = await balanced()
    leader.restart()
    await leader.plans(group(3, 3))
    assert leader.pods == [6]


@on_virtual_time
async def test_counts_that_another_overwrites_are_corrected_at_once():
    leader = await balanced()
    leader.overwrite(lambda status: replace(status, skew=99))
    await asyncio.sleep(AT_ONCE)
    assert leader.status.skew == 0


@on_virtual_time
async def test_a_failed_write_of_counts_is_retried_without_a_second_delay():
    leader = await balanced()
    leader.failures = 1
    await leader.plans(group(3, 3))
    await asyncio.sleep(MOST_LAG - AT_ONCE)
    assert (leader.failures, leader.pods) == (0, [6])


@pytest.mark.parametrize(("groups", "most_writes"), [(1, 41), (LARGE_STATUS, 11)])
@on_virtual_time
async def test_a_status_that_keeps_changing_is_written_less_often_if_it_is_large(
    groups, most_writes
):
    leader = Leader()
    others = [group(1, 1, name=f"w{serial}") for serial in range(1, groups)]
    for tenth in range(100):
        await leader.plans(group(tenth + 2, 0, reason=Reason.NO_CAPACITY), *others, wait=0.1)
    await asyncio.sleep(AT_ONCE)
    assert most_writes - 2 <= leader.writes <= most_writes
    assert leader.pods[0] == 101
