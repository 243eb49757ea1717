import pytest

from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.model.selector import Selector
from respread.planning.moves.budgets import budget_status, held_for_good
from tests.decode.wire_objects import decoded
from tests.planning.builders import NAMESPACE, hosts, plan_for, reasons, zones


@pytest.mark.parametrize(
    "budget",
    [
        {"max_unavailable": 0},
        {"min_available": "100%"},
        {"min_available": 6, "allowed": 0, "healthy": 6, "desired": 6},
    ],
)
def test_surges_pass_a_budget_that_allows_no_eviction(budget):
    cluster = zones(4, 2, 0).with_budget(**budget)
    for _ in range(2):
        plan = plan_for(cluster)
        assert (plan.may_move, plan.moves[0].strategy) == (True, Strategy.SURGE)
        cluster.starting(plan.moves[0]).finishing()
    assert cluster.layout() == {"a1": 2, "b1": 2, "c1": 2}


def test_the_preview_of_an_eviction_names_the_budget():
    cluster = zones(4, 2, 0).with_budget("strict", max_unavailable=0)
    plan = plan_for(cluster.with_rebalance(strategy="Evict").changing_policy(mode="Observe"))
    assert reasons(plan) == [Reason.OBSERVING, Reason.DISRUPTION_BUDGET]
    assert "strict" in plan.blockers[1].message


@pytest.mark.parametrize(
    ("budget", "evicts"),
    [
        ({"max_unavailable": 1}, True),
        ({"max_unavailable": "1%"}, True),
        ({"max_unavailable": "0%"}, False),
        ({"min_available": 3}, True),
        ({"min_available": "75%"}, True),
        ({"min_available": "76%"}, False),
        ({"max_unavailable": 1, "allowed": 0, "healthy": 3, "desired": 3}, False),
        ({"max_unavailable": 0, "selector": None}, True),
        ({"max_unavailable": 0, "selector": Selector()}, False),
    ],
)
def test_an_eviction_goes_by_the_budgets_status_or_else_its_spec(budget, evicts):
    cluster = hosts(4, 0).with_rebalance(strategy="Evict").with_budget(**budget)
    assert plan_for(cluster).may_move is evicts


@pytest.mark.parametrize(
    "budget", [{"min_available": 5}, {"min_available": 0, "allowed": 0, "healthy": 4, "desired": 0}]
)
def test_no_surge_starts_whose_last_eviction_would_be_refused(budget):
    assert plan_for(hosts(4, 0).with_budget(**budget)).reason is Reason.DISRUPTION_BUDGET


def test_two_budgets_on_one_pod_block_every_move():
    cluster = hosts(4, 0).with_budget("one", max_unavailable=2).with_budget("two", min_available=1)
    plan = plan_for(cluster)
    assert plan.reason is Reason.DISRUPTION_BUDGET
    assert "one, two" in plan.message


def test_parallel_evictions_stop_at_the_budget():
    cluster = zones(6, 6, 0).with_rebalance(strategy="Evict", maxConcurrent=4)
    cluster.with_budget(max_unavailable=2)
    while (plan := plan_for(cluster)).may_move:
        cluster.starting(plan.moves[0], Strategy.EVICT)
    assert len(plan.in_flight) == 2


def test_an_equivalent_pod_goes_in_place_of_one_that_a_budget_holds():
    cluster = hosts(2, 0)
    first = plan_for(cluster).moves[0].pod
    leader = {"role": "leader"}
    labels = {**cluster.pod(first).labels, **leader}
    cluster.with_pod(first, "n1", owner=cluster.pod(first).owner, labels=labels)
    cluster.with_rebalance(strategy="Evict")
    plan = plan_for(cluster.with_budget(selector=Selector.of(leader), min_available=1))
    assert plan.may_move
    assert [move.pod for move in plan.moves] == list({"web-001", "web-002"} - {first})


@pytest.mark.parametrize("strategy", ["Surge", "Evict"])
@pytest.mark.parametrize(
    "counted",
    [{}, {"observedGeneration": 1, "currentHealthy": 4, "desiredHealthy": 4}],
    ids=["never", "once"],
)
def test_a_budget_that_its_controller_cannot_count_holds_every_move(strategy, counted):
    failed = {"type": "DisruptionAllowed", "reason": "SyncFailed", "message": "jobs have no scale"}
    status = {"conditions": [failed], **counted}
    spec = {"selector": {}, "maxUnavailable": 1}
    budget = decoded("PodDisruptionBudget", spec, status, namespace=NAMESPACE, generation=1)
    cluster = hosts(4, 0).with_rebalance(strategy=strategy).put(budget)
    plan = plan_for(cluster)
    assert (plan.may_move, plan.reason) == (False, Reason.DISRUPTION_BUDGET)
    assert "jobs have no scale" in plan.message
    assert held_for_good(cluster.snapshot, {"web-001": [budget]}) == {"web-001"}


@pytest.mark.parametrize("strategy", ["Surge", "Evict"])
@pytest.mark.parametrize("status", [{}, {"allowed": 0, "healthy": 4, "desired": 0}])
def test_a_budget_with_no_limit_holds_every_move(strategy, status):
    cluster = hosts(4, 0).with_rebalance(strategy=strategy).with_budget(**status)
    plan = plan_for(cluster)
    assert (plan.may_move, plan.reason) == (False, Reason.DISRUPTION_BUDGET)
    assert "neither minAvailable nor maxUnavailable" in plan.message
    budget = cluster.snapshot.budgets.find(NAMESPACE, "web")
    assert budget_status(cluster.snapshot, budget) == (0, 4, 0)
    assert held_for_good(cluster.snapshot, {"web-001": [budget]}) == {"web-001"}
