"""When rebalancing waits for a drain that could mend the skew with no move."""

import pytest

from respread.model.marks import HOSTNAME, ZONE
from tests.planning.builders import NAMESPACE, NOW, zones
from tests.planning.test_evacuation import routes
from tests.planning.test_fleet import WEB, following, settle


@pytest.mark.parametrize(
    ("layout", "waits"),
    [([(1, 0, 2), (1, 0, 2), (2, 1, 0)], True), ([(0, 0, 4), (0, 0, 4), (1, 1, 1)], False)],
)
def test_a_pod_that_may_stay_is_not_moved_soon_if_a_drain_could_mend_the_skew(layout, waits):
    cluster = zones(*layout, keys=(ZONE, HOSTNAME)).with_cordoned("a1", "b1", "c1")
    fleet = following(cluster.with_rebalance(stabilization="0s"))
    plan = fleet.group_plan(NAMESPACE, WEB)
    assert set(routes(plan)) == {("a3", "a2"), ("b3", "b2")}
    assert (plan.may_move, "may mend the skew" in plan.message) == (not waits, waits)
    settle(fleet, NOW + 600)
    assert fleet.group_plan(NAMESPACE, WEB).may_move


@pytest.mark.parametrize("unavailable", [0, 1])
def test_a_drain_is_waited_for_unless_a_budget_holds_it_for_good(unavailable):
    cluster = zones((1, 0, 2), (1, 0, 2), (2, 1, 0), keys=(ZONE, HOSTNAME))
    # Its status has yet to count a pod that has just turned Ready.
    status = {"allowed": 0, "healthy": 9 - unavailable, "desired": 9 - unavailable}
    cluster.with_cordoned("a1", "b1", "c1").with_budget(max_unavailable=unavailable, **status)
    plan = following(cluster.with_rebalance(stabilization="0s")).group_plan(NAMESPACE, WEB)
    assert plan.may_move is (unavailable == 0)


def test_a_group_that_is_wholly_in_one_zone_waits_for_no_drain():
    cluster = zones((1, 1), (0, 0)).with_cordoned("a2").changing_pods(on="a2", protected_by="a")
    plan = following(cluster.with_rebalance(stabilization="0s")).group_plan(NAMESPACE, WEB)
    assert plan.may_move and plan.moves[0].source == "a1"
