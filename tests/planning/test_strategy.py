import pytest
from msgspec.structs import replace

from respread.model.marks import HOSTNAME, TEMPLATE_HASH, ZONE
from respread.model.objects import Quota, Service
from respread.model.plan import PlannedMove
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.model.records import Hold, Step
from respread.model.selector import Selector
from tests.planning.builders import (
    NAMESPACE,
    NOW,
    app,
    hard,
    hosts,
    owner,
    plan_for,
    shape,
    zones,
)

BY_HASH = Selector.of({TEMPLATE_HASH: "h1"})


def strategy(cluster):
    plan = plan_for(cluster)
    assert plan.may_move, plan.message
    return plan.moves[0].strategy


def with_quota(cluster, resource="pods", hard=4, used=4, **fields):
    limits = {"hard": {resource: hard}, "used": {resource: used}}
    return cluster.put(Quota(namespace=NAMESPACE, name="team", **limits, **fields))


def with_volumes(cluster, mode):
    for pod in cluster.pods():
        cluster.with_volume(pod.name, mode=mode)
    return cluster.with_rebalance(allow=["PersistentVolumes"])


def under_argo(cluster):
    cluster.changing_workload(
        "web-h1", "ReplicaSet", owner=owner("Rollout", "web", "argoproj.io/v1")
    )
    return cluster.remove(cluster.workload()).with_rebalance(allow=["CustomOwners"])


@pytest.mark.parametrize(
    "change",
    [
        lambda c: c,
        lambda c: c.changing_workload(max_unavailable=0),
        lambda c: c.put(Service(namespace=NAMESPACE, name="web", selector=app())),
        lambda c: with_volumes(c, "ReadWriteMany"),
        lambda c: with_quota(c, hard=5),
        lambda c: with_quota(c, scoped=True),
        lambda c: with_quota(c, "services"),
        lambda c: c.with_record(surge_refused=Hold(count=1, until=NOW, cause="quota")),
    ],
)
def test_a_deployment_surges_where_it_can(change):
    assert strategy(change(hosts(4, 0))) is Strategy.SURGE


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda c: c.changing_workload(max_surge=0), "permits no extra pod"),
        (under_argo, "Rollout.argoproj.io/web is not a Deployment"),
        (lambda c: c.put(Service(namespace=NAMESPACE, name="v1", selector=BY_HASH)), "Service v1"),
        (lambda c: c.with_budget(selector=BY_HASH, min_available=1), "PodDisruptionBudget web"),
        (lambda c: with_volumes(c, "ReadWriteOnce"), "two nodes at once"),
        (with_quota, "ResourceQuota team"),
        (lambda c: with_quota(c, "requests.cpu", 450, 400), "requests.cpu is limited to 450m"),
        (lambda c: c.with_record(surge_refused=Hold(count=1, until=NOW + 9, cause="no")), "(no)"),
    ],
)
def test_what_bars_a_surge_makes_auto_evict_and_blocks_an_explicit_surge(change, words):
    cluster = change(hosts(4, 0))
    assert strategy(cluster) is Strategy.EVICT
    plan = plan_for(cluster.with_rebalance(strategy="Surge"))
    assert plan.reason is Reason.SURGE_BLOCKED
    assert words in plan.message


def test_a_volume_for_one_pod_bars_a_surge():
    cluster = with_volumes(hosts(4, 0), "ReadWriteOncePod").with_rebalance(strategy="Surge")
    assert plan_for(cluster).reason is Reason.SURGE_BLOCKED


def test_a_stateful_set_is_evicted_and_gets_its_volume_back():
    assert (
        strategy(with_volumes(hosts(4, 0, kind="StatefulSet"), "ReadWriteOncePod"))
        is Strategy.EVICT
    )


def test_a_host_move_inside_the_fullest_zone_cannot_surge():
    cluster = zones((2, 0), 1, keys=(ZONE, HOSTNAME), shape=shape(spreads=(hard(ZONE),)))
    cluster.with_full("b1")
    assert strategy(cluster) is Strategy.EVICT
    assert ZONE in plan_for(cluster.with_rebalance(strategy="Surge")).message


def test_auto_does_not_evict_where_no_pod_may_be_unavailable():
    cluster = with_quota(hosts(4, 0, max_unavailable=0))
    plan = plan_for(cluster)
    assert plan.reason is Reason.SURGE_BLOCKED
    assert "maxUnavailable" in plan.message
    assert strategy(cluster.with_rebalance(strategy="Evict")) is Strategy.EVICT


def test_auto_does_not_evict_the_only_ready_pod():
    own = shape(spreads=(hard(HOSTNAME, selector=Selector.of({"tier": "x"})),))
    cluster = hosts(1, 0, keys=(), kind="StatefulSet", shape=own, labels={"tier": "x"})
    plan = plan_for(cluster.with_workload("api", {"n1": 1}, labels={"tier": "x"}))
    assert plan.reason is Reason.SURGE_BLOCKED
    assert "only Ready pod" in plan.message


def test_a_surge_waits_for_the_quota_that_an_earlier_one_holds_rather_than_evict():
    cluster = with_quota(hosts(4, 0), hard=5).with_rebalance(maxConcurrent=2)
    first = plan_for(cluster).moves[0]
    with_quota(cluster.starting(first), hard=5, used=5)
    assert not plan_for(cluster).may_move

    old = replace(cluster.pod(first.pod), terminating=True)
    plan = plan_for(cluster.finishing().put(old))
    assert (plan.reason, plan.may_move) == (Reason.WORKLOAD_BUSY, False)
    assert not plan_for(cluster.remove(old)).may_move  # the quota's status lags
    assert strategy(with_quota(cluster, hard=5, used=4)) is Strategy.SURGE


def carts_move(cluster, strategy=Strategy.SURGE, **fields):
    cluster.with_workload("cart", {"n1": 2})
    move = PlannedMove(pod=cluster.pods("cart")[0].name, source="n1", target="n2")
    return cluster.starting(move, strategy, policy="cart", **fields)


@pytest.mark.parametrize(("step", "used"), [(Step.STARTING, 6), (Step.WARMING, 7)])
def test_a_surge_waits_for_the_quota_that_another_groups_needs(step, used):
    plan = plan_for(with_quota(carts_move(hosts(4, 0), step=step), hard=7, used=used))
    assert (plan.reason, plan.may_move) == (Reason.WORKLOAD_BUSY, False)


def test_a_surge_does_not_wait_for_the_quota_that_a_stuck_move_holds():
    cluster = carts_move(hosts(4, 0), step=Step.RETIRING, parked=True)
    assert strategy(with_quota(cluster, hard=7, used=7)) is Strategy.EVICT


def test_a_surge_leaves_the_quota_that_an_eviction_has_freed_to_its_replacement():
    cluster = carts_move(hosts(4, 0), Strategy.EVICT, step=Step.STARTING)
    cluster.remove(cluster.pods("cart")[0])
    assert strategy(with_quota(cluster, hard=6, used=5)) is Strategy.EVICT


def test_a_surge_waits_for_the_quota_of_a_terminating_pod_unless_its_node_is_down():
    cluster = hosts(4, 0, 0).with_pod("job", "n3", terminating=True)
    assert plan_for(with_quota(cluster, hard=5, used=5)).reason is Reason.WORKLOAD_BUSY
    assert strategy(cluster.with_not_ready("n3")) is Strategy.EVICT


@pytest.mark.parametrize("parked", [False, True])
def test_a_surge_waits_while_its_constraint_counts_another_groups_extra_pod(parked):
    tier = {"tier": "x"}
    own = shape(spreads=(hard(ZONE, selector=Selector.of(tier)),))
    cluster = zones((2, 0), 1, keys=(HOSTNAME,), shape=own, labels=tier)
    cluster.with_workload("cart", {"a1": 1, "b1": 2}, labels=tier)
    move = PlannedMove(pod=cluster.pods("cart", "a1")[0].name, source="a1", target="a2")
    plan = plan_for(cluster.starting(move, policy="cart", parked=parked))
    if parked:
        assert strategy(cluster) is Strategy.EVICT
    else:
        assert (plan.reason, plan.may_move) == (Reason.WORKLOAD_BUSY, False)
        assert strategy(cluster.finishing("Deployment/cart")) is Strategy.SURGE


def test_a_move_to_a_settled_node_goes_before_one_to_a_node_just_back():
    for young, settled in (("n2", "n3"), ("n3", "n2")):
        plan = plan_for(hosts(3, 0, 0).changing_node(young, ready_since=NOW))
        assert plan.may_move
        assert [move.target for move in plan.moves] == [settled, young]


def test_parallel_surges_under_hard_constraints_never_fall_back_on_eviction():
    own = shape(spreads=(hard(ZONE), hard(HOSTNAME)))
    cluster = zones((4, 4), (3, 1), (0, 0), keys=(), shape=own).with_rebalance(maxConcurrent="100%")
    started = []
    while not (plan := plan_for(cluster)).reason.balanced:
        if plan.may_move:
            started.append(plan.moves[0].strategy)
            cluster.starting(plan.moves[0], plan.moves[0].strategy)
        else:
            assert plan.in_flight, plan.message
            cluster.finishing()
    assert started == [Strategy.SURGE] * 5
