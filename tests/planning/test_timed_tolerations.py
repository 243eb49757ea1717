"""A node whose taint the pods tolerate only for a time takes none of them."""

import pytest
from msgspec.structs import replace

from respread.model.marks import ZONE
from respread.model.plan import PlannedMove
from respread.model.policy import Steering
from respread.model.reasons import Reason
from respread.model.shape import Taint, Toleration
from tests.decode.wire_objects import container, shape
from tests.planning.builders import NAMESPACE, NOW, plan_for, zones
from tests.planning.test_fleet import following
from tests.planning.test_steering import order

FOR_EVER = {"key": "maintenance", "operator": "Exists", "effect": "NoExecute"}
TIMED = FOR_EVER | {"tolerationSeconds": 60}


def tolerating(tolerations, *counts, **spec):
    app = container(requests={"cpu": "100m"})
    cluster = zones(*counts, shape=shape(containers=[app], tolerations=tolerations, **spec))
    return cluster.with_taint("c1", "maintenance", "NoExecute")


@pytest.mark.parametrize(
    ("tolerations", "moves"),
    [([FOR_EVER], True), ([TIMED], False), ([TIMED, FOR_EVER], False), ([FOR_EVER, TIMED], True)],
)
def test_the_first_toleration_that_matches_decides(tolerations, moves):
    assert plan_for(tolerating(tolerations, 2, 2, 0)).may_move is moves


@pytest.mark.parametrize(("kind", "steering"), [(FOR_EVER, "None"), (TIMED, "Nominate")])
def test_a_replacement_is_steered_past_such_a_node(kind, steering):
    cluster = tolerating([kind], 2, 2, (0, 0)).with_full("a1", "b1")
    assert order(cluster).steering is Steering(steering)


def test_the_text_that_stored_digests_are_made_from_stays_as_it_is():
    text = "Toleration(key='a', operator='Exists', value='', effect='NoExecute')"
    assert repr(Toleration("a", "Exists", effect="NoExecute", timed=True)) == text


def test_a_key_of_kubernetes_own_domain_is_no_exception():
    key = "node.kubernetes.io/maintenance"
    cluster = tolerating([FOR_EVER, TIMED | {"key": key}], 2, 2, 0)
    assert not plan_for(cluster.with_taint("c1", key, "NoExecute")).may_move


def test_the_advice_is_to_remove_the_time_since_one_more_toleration_would_not_help():
    [advice] = [a for a in plan_for(tolerating([TIMED], 2, 2, 0)).advice if "maintenance" in a]
    assert advice.endswith("there, remove tolerationSeconds from the toleration of maintenance.")


def pooled_with_a_canary(*counts, on, web=(TIMED,), canary=(FOR_EVER,)):
    """Zone c counts, since the canary's pod tolerates its taint for good."""
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    spreads = [spread | {"labelSelector": {"matchLabels": {"app": "web"}}}]
    cluster = tolerating(list(web), *counts, topologySpreadConstraints=spreads)
    cluster.changing_policy(constraints=[])
    lasting = replace(
        cluster.pods()[0].shape, tolerations=shape(tolerations=list(canary)).tolerations
    )
    labels = {"app": "web", "track": "canary"}
    return cluster.with_workload("canary", {on: 1}, shape=lasting, labels=labels)


def test_only_those_pods_of_a_group_that_can_stay_on_such_a_node_go_there():
    moves = plan_for(pooled_with_a_canary(3, 1, 0, on="b1")).moves
    assert [move.pod[:6] for move in moves if move.target == "c1"] == ["canary"]


def test_the_skew_that_remains_is_put_down_to_the_taint():
    plan = plan_for(pooled_with_a_canary(4, 3, 0, on="c1"))
    assert (plan.moves, plan.reason) == ((), Reason.CONSTRAINTS_CONFLICT)
    assert "tolerates the taint maintenance there only for a time" in plan.message


@pytest.mark.parametrize(
    ("tolerations", "remedy"), [([TIMED], "remove tolerationSeconds"), ([], "add tolerations")]
)
def test_a_restart_is_not_advised_where_every_node_has_the_taint(tolerations, remedy):
    cluster = tolerating(tolerations, 4, 0, 0)
    for node in ("a1", "b1"):
        cluster.with_taint(node, "maintenance", "NoExecute")
    message = plan_for(cluster).message
    assert f"node a1 has the taint maintenance:NoExecute. Remove it, or {remedy}" in message


def test_a_landing_on_such_a_node_is_not_as_good_although_the_node_is_in_the_targets_domain():
    cluster = pooled_with_a_canary(4, 0, (0, 0), on="b1")
    (move,) = (
        cluster.starting(PlannedMove(pod="web-001", source="a1", target="c1"), target="c2")
        .record()
        .moves
    )
    fleet = following(cluster)
    group = (NAMESPACE, plan_for(cluster).name)
    assert not fleet.landed_like_target(move, *group)
    assert not fleet.as_good(move, *group, "c1", NOW)


def test_an_evacuation_that_has_only_such_a_node_left_names_the_taint():
    cluster = pooled_with_a_canary(1, 0, 0, on="c1").with_cordoned("a1", "b1")
    plan = plan_for(cluster.with_rebalance(evacuate="Always"))
    assert not plan.moves
    assert any(
        "tolerates its taint maintenance only for a time" in b.message for b in plan.blockers
    )


def test_a_placeholder_tolerates_no_taint_that_one_pooled_workload_tolerates_only_for_a_time():
    cluster = pooled_with_a_canary(1, 0, 0, on="c1").with_cordoned("a1", "b1")
    cluster.with_rebalance(evacuate="Always").changing_policy(prewarm={"mode": "OnDemand"})
    [placeholder] = plan_for(cluster).placeholders
    assert placeholder.shape.tolerations == ()


ANY = {"operator": "Exists"}
PLANNED = FOR_EVER | {"operator": "Equal", "value": "planned"}
POOL = {"key": "pool", "operator": "Exists"}
TAINTS = {
    "maintenance": Taint("maintenance", "NoExecute", "planned"),
    "pool": Taint("pool", "NoSchedule"),
    "strict pool": Taint("pool", "NoExecute"),
}


@pytest.mark.parametrize(
    ("canary", "web", "tolerated"),
    [
        ([ANY], [TIMED, POOL], ["pool", "strict pool"]),
        ([POOL], [TIMED | POOL, POOL | {"effect": "NoSchedule"}], ["pool"]),
        ([FOR_EVER], [FOR_EVER, TIMED], ["maintenance"]),
        ([PLANNED], [TIMED], []),
        ([FOR_EVER], [TIMED | {"key": ""}], []),
    ],
)
def test_a_pooled_placeholder_loses_just_what_is_tolerated_for_a_time(canary, web, tolerated):
    cluster = pooled_with_a_canary(1, 1, 0, on="a1", web=web, canary=canary)
    own = plan_for(cluster.changing_policy(prewarm={"mode": "Always"})).placeholders[0].shape
    found = [name for name, it in TAINTS.items() if any(t.tolerates(it) for t in own.tolerations)]
    assert found == tolerated


@pytest.mark.parametrize(("tolerations", "domains"), [(None, "ab"), ([FOR_EVER], "abc")])
def test_no_placeholder_waits_in_a_zone_whose_every_node_has_such_a_taint(tolerations, domains):
    cluster = pooled_with_a_canary(1, 1, 0, on="c1")
    cluster.changing_policy(prewarm={"mode": "Always", "tolerations": tolerations})
    assert [each.domain for each in plan_for(cluster).placeholders] == list(domains)
