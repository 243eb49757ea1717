import pytest

from respread.model.marks import HOSTNAME, ZONE
from respread.model.plan import PlannedMove
from respread.model.policy import Steering
from respread.model.reasons import Reason
from respread.model.records import Hold, Step
from respread.model.shape import Toleration
from respread.planning.fleet import Fleet
from tests.planning.builders import NAMESPACE, NOW, hard, hosts, plan_for, shape, term, zones

UNREACHED = Hold(count=1, until=NOW + 60, cause="timeout")


def fleet(cluster):
    return Fleet(cluster.snapshot, cluster.settings, one_shot=True)


def order(cluster):
    return fleet(cluster).order(NAMESPACE, cluster.group().name, NOW)


def cordoning(cluster):
    return cluster.with_settings(allow_cordon=True).with_rebalance(steering="Cordon")


def test_auto_nominates_where_the_pod_could_come_back():
    assert order(zones(6, 6, 0)).steering is Steering.NOMINATE


def test_auto_does_not_steer_where_every_landing_is_as_good():
    cluster = zones(6, 6, (0, 0, 0), shape=shape(spreads=(hard(ZONE),)))
    assert order(cluster).steering is Steering.NONE


def test_auto_steers_where_the_filters_allow_a_worse_host_in_the_right_zone():
    own = shape(spreads=(hard(ZONE),))
    cluster = zones((1, 1, 1), (1, 0), keys=(ZONE, HOSTNAME), shape=own)
    assert (order(cluster).move.target, order(cluster).steering) == ("b2", Steering.NOMINATE)


@pytest.mark.parametrize(
    ("ephemeral", "steering"), [(True, Steering.NOMINATE), (False, Steering.NONE)]
)
def test_only_a_volume_that_outlasts_its_pod_keeps_the_replacement_in_its_zone(ephemeral, steering):
    own = shape(spreads=(hard(HOSTNAME),), ephemeral_volumes=ephemeral)
    cluster = zones((2, 0), (1, 1, 0), keys=(ZONE, HOSTNAME), kind="StatefulSet", shape=own)
    for pod in cluster.pods():
        claim = f"{pod.name}-scratch" if ephemeral else None
        cluster.with_volume(pod.name, pod.node[0], claim=claim)
    cluster.with_rebalance(allow=["PersistentVolumes"])
    assert (order(cluster).move.target, order(cluster).steering) == ("a2", steering)


@pytest.mark.parametrize(
    ("ephemeral", "steering"), [(True, Steering.NOMINATE), (False, Steering.NONE)]
)
def test_nor_does_an_ephemeral_volume_keep_it_from_another_moves_room(ephemeral, steering):
    own = shape(spreads=(hard(HOSTNAME),), ephemeral_volumes=ephemeral)
    cluster = zones((3, 0), 0, keys=(HOSTNAME,), kind="StatefulSet", shape=own)
    for pod in cluster.pods():
        cluster.with_volume(pod.name, "a", claim=f"{pod.name}-scratch" if ephemeral else None)
    cluster.with_rebalance(allow=["PersistentVolumes"]).with_room("b1", 1)
    cluster.with_workload("api", {"a1": 2}).with_policy("api", keys=[ZONE])
    cluster.starting(plan_for(cluster, "api").moves[0], step=Step.STARTING, policy="api")
    assert (order(cluster).move.target, order(cluster).steering) == ("a2", steering)


def test_room_promised_to_others_does_not_keep_the_scheduler_off_a_node():
    cluster = hosts(3, 2, 0, 1).with_full("n1", "n4").with_room("n2", 1)
    cluster.with_workload("api", {"n1": 2, "n3": 1, "n4": 1}).with_policy("api", keys=[HOSTNAME])
    planner = fleet(cluster)
    assert planner.order(NAMESPACE, "Deployment/api", NOW).move.target == "n2"
    assert planner.order(NAMESPACE, "Deployment/web", NOW).steering is Steering.NOMINATE


@pytest.mark.parametrize(
    "without_webhook",
    [
        lambda c: c.with_settings(webhook=False),
        lambda c: c.with_record(webhook_unreached=UNREACHED),
    ],
)
def test_without_the_webhook_auto_cordons_if_allowed_and_else_tries_unsteered(without_webhook):
    cluster = without_webhook(zones(6, 6, 0))
    assert order(cluster).steering is Steering.NONE
    assert order(cluster.with_settings(allow_cordon=True)).steering is Steering.CORDON
    assert order(cluster.with_settings(max_closed_nodes=1)).steering is Steering.NONE


def test_explicit_steering_that_the_operator_may_not_use_is_not_permitted():
    cluster = zones(6, 6, 0).with_settings(webhook=False)
    for steering, flag in (("Nominate", "--webhook-url"), ("Cordon", "--allow-cordon")):
        plan = plan_for(cluster.with_rebalance(steering=steering))
        assert plan.reason is Reason.NOT_PERMITTED
        assert flag in plan.message


def test_explicit_nominate_waits_for_a_webhook_that_was_not_reached():
    cluster = zones(6, 6, 0).with_rebalance(steering="Nominate")
    plan = plan_for(cluster.with_record(webhook_unreached=UNREACHED))
    assert (plan.reason, plan.wake_at) == (Reason.STEERING_BLOCKED, UNREACHED.until)


def test_a_cordon_closes_only_open_nodes_that_are_worse():
    cluster = cordoning(zones((3, 3, 0), (0, 0), 0)).with_cordoned("a2", "b2").with_full("a3")
    assert order(cluster).close == ("a1",)


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        (lambda: zones(6, 6, 0).with_settings(max_closed_nodes=1), "more than 1 node"),
        (
            lambda: zones(4, 0, shape=shape(tolerations=(Toleration(operator="Exists"),))),
            "tolerates",
        ),
        (lambda: zones(4, 0, kind="StatefulSet", shape=shape(grace_seconds=300)), "300s"),
    ],
)
def test_a_cordon_that_would_not_work_is_not_tried(cluster, words):
    plan = plan_for(cordoning(cluster()))
    assert plan.reason is Reason.STEERING_BLOCKED
    assert words in plan.message


def test_a_cordon_that_would_bar_the_target_too_is_not_tried():
    own = shape(spreads=(hard(ZONE, 2, min_domains=2, honor_taints=True),))
    plan = plan_for(cordoning(zones(4, 2, shape=own)).with_rebalance(strategy="Evict"))
    assert plan.reason is Reason.STEERING_BLOCKED
    assert "with the other nodes closed" in plan.message


@pytest.mark.parametrize(("step", "free"), [(Step.PLACING, False), (Step.WARMING, True)])
def test_one_cordon_at_a_time(step, free):
    cluster = cordoning(hosts(4, 0)).with_workload("api", {"n1": 2}).with_policy("api")
    cluster.starting(plan_for(cluster, "api").moves[0], step=step, steering=Steering.CORDON)
    assert plan_for(cluster).may_move is free


@pytest.mark.parametrize("steering", ["None", "Auto"])
def test_no_eviction_whose_replacement_could_only_come_back(steering):
    # Until the old pod is gone, it keeps its replacement out of the whole rack.
    cluster = zones(1, 0, keys=(), shape=shape(anti_affinity=(term("rack"),)))
    for name, node in list(cluster.snapshot.nodes.items()):
        cluster.changing_node(name, labels={**node.labels, "rack": "r1"})
    cluster.with_node("a2", "a", {"rack": "r2"}).changing_policy(
        constraints=[{"topologyKey": ZONE}]
    )
    first = cluster.pod("web-001")
    cluster.with_pod("web-002", "a2", owner=first.owner, labels=first.labels, shape=first.shape)
    cluster.changing_workload(replicas=2).with_rebalance(strategy="Evict", steering=steering)
    assert plan_for(cluster).reason is Reason.STEERING_BLOCKED


def test_timeout_and_min_ready_come_from_the_policy_then_the_workload():
    def limits(cluster):
        return order(cluster).timeout, order(cluster).min_ready

    assert limits(hosts(2, 0)) == (600, 0)
    cluster = hosts(2, 0, progress_deadline=120, min_ready=7)
    assert limits(cluster) == (120, 7)
    assert limits(cluster.with_rebalance(timeout="1m", minReady="0s")) == (60, 0)


@pytest.mark.parametrize(
    ("node", "good"), [("c1", True), ("c2", True), ("b1", False), ("a1", False), ("gone", False)]
)
@pytest.mark.parametrize("bound", [True, False])
def test_a_landing_is_as_good_if_the_plan_is_no_longer_for_it(node, good, bound):
    cluster = zones(4, 2, (0, 0))
    planned = PlannedMove(pod="web-001", source="a1", target=node if bound else "c1")
    cluster.starting(planned, step=Step.WARMING if bound else Step.PLACING, target="c1")
    (move,) = cluster.record().moves
    assert fleet(cluster).as_good(move, NAMESPACE, "Deployment/web", node, NOW) is good
