"""What else can happen while a move waits for its evicted pod to come back."""

import pytest

from respread.sandbox.builders import policy, stateful_set
from respread.sandbox.waiting import wait_for
from tests.e2e.faults import wait_said
from tests.e2e.kit.moves import PREFERS_A
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.test_controls import succeeds


def evict_one(cluster, operator):
    """Have it evict web-2 or web-3, which does not terminate."""
    cluster.add_zones("ab")
    cluster.place(stateful_set("web", affinity=PREFERS_A), {"a1": 4})
    cluster.kubectl("annotate", "pod", "web-0", "web-1", "respread.io/protect=true")
    cluster.hold_termination()
    cluster.apply(policy())
    wait_for(lambda: evictions(operator), "the eviction")


@pytest.mark.parametrize("how", ["flag", "command"])
def test_a_paused_new_leader_steers_it_and_evicts_no_other(cluster, start_operator, how):
    first = start_operator()
    evict_one(cluster, first)
    first.kill()
    if how == "command":
        succeeds(cluster, "pause")
    second = start_operator(*(["--paused"] if how == "flag" else []))
    wait_said(second, "taking up a move")
    cluster.wait_webhook()
    cluster.release_termination()
    settle(cluster, [3, 1], reason="Paused")
    assert evictions(second) == []


def test_a_new_leader_with_no_webhook_leaves_nothing(cluster, start_operator):
    first = start_operator()
    evict_one(cluster, first)
    first.kill()
    second = start_operator("--paused", webhook=False)
    wait_said(second, "taking up a move")
    cluster.release_termination()
    cluster.wait_available("web", "StatefulSet")
    cluster.wait_no_leftovers()
    assert evictions(second) == []
    wait_for(lambda: not cluster.moving_records(), "the move to end")


@pytest.mark.parametrize("replicas", [0, 2, None])
def test_a_paused_move_ends_if_no_pod_will_come_back(cluster, operator, replicas):
    evict_one(cluster, operator)
    succeeds(cluster, "pause")
    wait_for(lambda: operator.metric("respread_paused") == 1, "the operator to know")
    assert cluster.moving_records()
    if replicas is None:
        cluster.delete("statefulsets", "web")
    else:
        cluster.scale("web", replicas, "StatefulSet")
    wait_for(lambda: not cluster.moving_records(), "the move to end", 10)
    cluster.release_termination()
    cluster.wait_no_leftovers(10)


def test_a_protection_that_comes_after_the_eviction_lets_it_be_steered(cluster, operator):
    evict_one(cluster, operator)
    cluster.kubectl("annotate", "statefulset", "web", "respread.io/protect=true")
    cluster.release_termination()
    settle(cluster, [3, 1], reason="PodsProtected")
    assert cluster.events("MoveAbandoned") == []
