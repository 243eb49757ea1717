from msgspec.structs import replace

from respread.model.marks import HOSTNAME, ZONE
from respread.model.reasons import Reason
from respread.model.selector import NodeTerm, Selector
from tests.planning.builders import Cluster, after, hard, hosts, reasons, shape, soft, zones
from tests.planning.solving import route, solved


def test_a_zone_that_is_back_gets_its_share():
    plan = solved(zones(6, 6, 0, keys=(), shape=shape(spreads=(soft(ZONE),))))
    assert after(plan) == (4, 4, 4)
    assert route(plan) == [("a1", "c1"), ("b1", "c1")] * 2
    assert plan.blockers == ()


def test_more_replicas_than_nodes_take_one_move():
    plan = solved(hosts(3, 1, 0, keys=(), shape=shape(spreads=(hard(HOSTNAME),))))
    assert after(plan) == (2, 1, 1)
    assert len(plan.moves) == 1


def test_pods_without_constraints_spread_over_zones():
    plan = solved(zones(3, 0, 0, keys=()))
    assert after(plan) == (1, 1, 1)
    assert len(plan.moves) == 2


def test_a_preference_for_one_zone_does_not_hold_pods_there():
    first = ((100, NodeTerm(Selector.of({ZONE: "a"}))),)
    plan = solved(
        zones(6, 0, 0, keys=(), shape=shape(spreads=(soft(ZONE),), preferred_nodes=first))
    )
    assert after(plan) == (2, 2, 2)
    assert len(plan.moves) == 4


def test_an_empty_rack_is_filled_with_no_spare_move():
    racks = ((6, 6, 5, 4), (6, 5, 5, 5), (0, 0, 0, 0), (6, 6, 5, 5))
    plan = solved(zones(*racks, keys=(), shape=shape(spreads=(hard(ZONE), hard(HOSTNAME)))))
    assert after(plan, 1) == (4,) * 16
    assert len(plan.moves) == 16


def test_hosts_stay_uneven_where_zones_come_first():
    spreads = (hard(ZONE), soft(HOSTNAME))
    plan = solved(zones((1, 1, 0), 2, keys=(), shape=shape(spreads=spreads)))
    assert plan.moves == ()
    assert reasons(plan) == [Reason.CONSTRAINTS_CONFLICT]
    assert ZONE in plan.blockers[0].message


def test_a_zone_takes_only_what_it_has_room_for():
    plan = solved(zones(6, 0, keys=(), shape=shape(spreads=(hard(ZONE),))).with_room("b1", 1))
    assert after(plan) == (5, 1)
    assert reasons(plan) == [Reason.NO_CAPACITY]
    assert "zone b (node b1 is short of cpu)" in plan.blockers[0].message
    assert plan.wants_room


def test_a_full_node_is_not_worth_a_swap():
    plan = solved(hosts(2, 3, 4).with_full("n1"))
    assert plan.moves == ()
    assert reasons(plan) == [Reason.NO_CAPACITY]


def test_a_zone_that_is_down_draws_no_pod():
    plan = solved(zones(3, 0).with_not_ready("b1"))
    assert plan.moves == ()
    assert (plan.measures[0].skew, plan.measures[0].unavailable) == (3, ("b",))
    assert reasons(plan) == [Reason.DOMAIN_UNAVAILABLE]
    assert not plan.wants_room


def test_a_tainted_node_is_no_domain():
    plan = solved(hosts(2, 0).with_taint("n2"))
    assert (plan.moves, plan.blockers) == ((), ())
    assert plan.measures[0].domains == {"n1": 2}


def test_the_rest_is_evened_out_around_a_full_node():
    plan = solved(hosts(7, 5, 3).with_full("n3"))
    assert after(plan) == (6, 6, 3)
    assert len(plan.moves) == 1


def test_a_hard_constraint_forbids_evening_out_around_a_full_node():
    plan = solved(hosts(7, 5, 3, shape=shape(spreads=(hard(HOSTNAME),))).with_full("n3"))
    assert plan.moves == ()
    assert reasons(plan) == [Reason.NO_CAPACITY]


def test_terminating_pods_do_not_count():
    plan = solved(zones(5, 2).changing_pods(on="a1", count=3, terminating=True))
    assert plan.moves == ()
    assert plan.measures[0].domains == {"a": 2, "b": 2}


def test_terminating_pods_still_use_capacity():
    plan = solved(zones(3, 4).changing_pods(on="a1", terminating=True).with_full("a1"))
    assert plan.moves == ()
    assert reasons(plan) == [Reason.NO_CAPACITY]


def test_zones_come_before_hosts_whatever_their_order_in_the_pod():
    spreads = (soft(HOSTNAME), soft(ZONE))
    plan = solved(zones((1, 1, 0, 0), 2, 2, keys=(), shape=shape(spreads=spreads)))
    assert plan.moves == ()
    assert after(plan) == (2, 2, 2)


def test_hosts_may_be_put_before_zones():
    plan = solved(zones((1, 1, 0, 0), 2, 2, keys=(HOSTNAME, ZONE)))
    assert after(plan) == (1,) * 6
    assert len(plan.moves) == 2


def test_a_hundred_pods_in_one_zone_take_the_fewest_moves():
    plan = solved(zones(0, 1, 100, keys=(ZONE, HOSTNAME)))
    assert sorted(after(plan)) == [33, 34, 34]
    assert len(plan.moves) == 66


def test_unlike_pods_are_balanced_in_as_few_moves():
    cluster = zones(0, 1, 100, keys=(ZONE, HOSTNAME))
    cluster.put(*(replace(pod, shape=shape(cpu=90)) for pod in cluster.pods()[::2]))
    assert len(solved(cluster).moves) == 66


def test_a_large_group_of_unlike_pods_gets_as_far_as_its_first_gain():
    cluster = hosts(*[2] * 150, *[0] * 150)
    cluster.put(*(replace(pod, shape=shape(cpu=90)) for pod in cluster.pods()[::2]))
    plan = solved(cluster)
    assert (len(plan.moves), plan.measures[0].skew_after, plan.blockers) == (150, 0, ())


def test_a_wider_limit_takes_fewer_moves():
    cluster = zones(6, 6, 0).changing_policy(constraints=[{"topologyKey": ZONE, "maxSkew": 3}])
    assert after(solved(cluster)) == (5, 5, 2)


def test_pods_leave_a_cordoned_node_and_none_goes_to_one():
    cluster = zones((3, 3), (0, 0), 0).with_cordoned("a1", "b1")
    plan = solved(cluster)
    assert after(plan) == (2, 2, 2)
    assert {move.target for move in plan.moves} == {"b2", "c1"}


def test_a_hard_constraint_allows_only_what_the_scheduler_accepts_while_a_zone_is_down():
    plan = solved(zones(6, 0, 0, shape=shape(spreads=(hard(ZONE),))).with_not_ready("c1"))
    assert after(plan) == (5, 1, 0)
    assert reasons(plan)[0] is Reason.DOMAIN_UNAVAILABLE


def test_a_move_that_can_surge_is_preferred():
    spreads = (hard(ZONE), hard(HOSTNAME))
    plan = solved(zones((2, 0), (1, 1), (1, 0), keys=(), shape=shape(spreads=spreads)))
    assert route(plan) == [("a1", "c2")]


def test_crossed_keys_are_both_met():
    cluster = Cluster()
    for zone in "ab":
        for power in "xy":
            cluster.with_node(zone + power, zone, {"power": power})
    plan = solved(cluster.with_workload("web", {"ax": 4}).with_policy(keys=(ZONE, "power")))
    assert (after(plan), after(plan, 1)) == ((2, 2), (2, 2))
    assert route(plan) == [("ax", "by")] * 2


def test_a_large_zone_is_searched_until_room_is_found():
    cluster = zones(4, (0,) * 60, keys=(ZONE, HOSTNAME))
    cluster.with_full(*(f"b{number}" for number in range(1, 61) if number not in (7, 41)))
    assert {move.target for move in solved(cluster).moves} == {"b7", "b41"}
