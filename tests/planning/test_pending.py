import random
from collections import Counter

import pytest
from msgspec.structs import replace

from respread.model.marks import HOSTNAME, ZONE
from respread.model.plan import PlannedMove
from respread.model.records import Step
from respread.model.selector import NodeTerm, Selector
from respread.model.shape import HostPort, Toleration
from respread.planning.pending import bindings
from respread.planning.scheduler.view import View
from tests.planning.builders import (
    LONG_AGO,
    NOW,
    hard,
    plan_for,
    shape,
    soft,
    term,
    zones,
)

NEVER, IMPROVEMENTS = "DoNotScheduleWorse", "ScheduleImprovements"
NO_WORSE, ANYWAY = "ScheduleNoWorse", "ScheduleAnyway"


def waiting(cluster, pods, when):
    cluster.with_revision("web", "h1", {None: pods})
    total = len(cluster.pods())
    cluster.changing_workload(replicas=total).changing_workload(
        "web-h1", "ReplicaSet", replicas=total
    )
    return cluster.changing_policy(pending={"whenSkewed": when})


def outage(a, b, pods, when, spreads=None, **fields):
    """Zone c is down."""
    cluster = zones(a, b, 0, keys=(), shape=shape(spreads=spreads or (hard(ZONE),), **fields))
    return waiting(cluster.with_not_ready("c1"), pods, when)


def placed(cluster, now=NOW):
    return bindings(View(cluster.snapshot), cluster.group(), now)


def nodes(cluster):
    return [binding.node for binding in placed(cluster).bindings]


def bind(cluster):
    for binding in placed(cluster).bindings:
        pod = cluster.pod(binding.pod)
        cluster.put(replace(pod, node=binding.node, ready_since=LONG_AGO, unschedulable_since=None))
    return cluster


def test_no_worse_fills_up_to_the_fullest_zone_and_stops():
    cluster = outage(3, 2, 4, NO_WORSE, (hard(ZONE, min_domains=3),))
    assert bind(cluster).layout() == {"a1": 3, "b1": 3}
    assert len(cluster.pods(on=None)) == 3
    assert nodes(cluster) == []


@pytest.mark.parametrize("when", [NEVER, IMPROVEMENTS, NO_WORSE])
def test_only_schedule_anyway_raises_the_skew(when):
    assert nodes(outage(3, 3, 3, when)) == []


def test_schedule_anyway_spreads_over_the_other_zones_until_the_zone_is_back():
    cluster = outage(3, 3, 3, ANYWAY)
    assert f"{ZONE}=c cannot take the pod" == placed(cluster).bindings[0].why
    assert bind(cluster).layout() == {"a1": 5, "b1": 4}
    assert plan_for(cluster).moves == ()
    cluster.with_node("c1", "c")
    assert cluster.apply(*plan_for(cluster).moves).layout() == {"a1": 3, "b1": 3, "c1": 3}


def test_schedule_anyway_also_gets_round_a_full_or_missing_zone():
    full = zones(1, 1, 0, shape=shape(spreads=(hard(ZONE),))).with_full("c1")
    assert nodes(waiting(full, 2, ANYWAY)) == ["a1", "b1"]
    missing = zones(1, 1, shape=shape(spreads=(hard(ZONE, min_domains=3),)))
    assert nodes(waiting(missing, 2, ANYWAY)) == ["a1", "b1"]
    assert "2 of the 3 domains" in placed(missing).bindings[0].why


def test_schedule_anyway_does_not_settle_a_conflict_between_constraints():
    cluster = zones((1, 1, 0), 1, keys=(), shape=shape(spreads=(hard(ZONE), hard(HOSTNAME))))
    assert nodes(waiting(cluster, 1, ANYWAY)) == []


def test_improvements_places_a_pod_that_one_constraint_refuses_and_another_gains_by():
    spreads = (hard(ZONE), hard(HOSTNAME, honor_taints=True))
    [binding] = placed(outage(3, 2, 2, IMPROVEMENTS, spreads)).bindings
    assert binding.node == "b1"
    assert f"{HOSTNAME} falls from 1 to 0" in binding.why
    assert nodes(outage(3, 2, 2, IMPROVEMENTS)) == []


def test_a_pod_waits_its_time_first():
    cluster = outage(3, 3, 2, ANYWAY).changing_pods(on=None, unschedulable_since=NOW - 20)
    assert (placed(cluster).bindings, placed(cluster).wake_at) == ((), NOW + 100)
    assert len(placed(cluster, NOW + 100).bindings) == 2


def test_earlier_bindings_use_up_room():
    cluster = outage(3, 3, 5, ANYWAY).with_room("a1", 1).with_room("b1", 2)
    assert Counter(nodes(cluster)) == {"a1": 1, "b1": 2}


def test_two_groups_are_not_bound_into_the_same_room():
    cluster = outage(1, 1, 2, ANYWAY).with_settings(allow_binding=True)
    like = shape(spreads=(hard(ZONE, of="db"),))
    cluster.with_workload("db", {"a1": 1, "b1": 1, None: 2}, shape=like)
    cluster.with_policy("db", pending={"whenSkewed": ANYWAY}).with_room("a1", 2).with_room("b1", 1)
    made = [*plan_for(cluster, "db").bindings, *plan_for(cluster).bindings]
    assert Counter(binding.node for binding in made) == {"a1": 2, "b1": 1}


def test_room_that_is_reserved_for_a_binding_is_not_put_down_to_a_move():
    cluster = zones(2, 1, keys=(), shape=shape(spreads=(hard(ZONE, min_domains=3),)))
    waiting(cluster, 1, ANYWAY).with_settings(allow_binding=True)
    cluster.with_workload("worker", {"a1": 3, "b1": 1}, shape=shape(priority=-1))
    cluster.with_policy("worker", keys=(ZONE,)).with_room("b1", 1)
    plan = plan_for(cluster)
    assert ([binding.node for binding in plan.bindings], plan.moves) == (["b1"], ())
    assert "counting room reserved for other groups)" in plan_for(cluster, "worker").message


@pytest.mark.parametrize("fields", [{"host_ports": (HostPort(80),)}, {"anti_affinity": (term(),)}])
def test_earlier_bindings_hold_their_hosts(fields):
    assert nodes(outage((1, 0), (1, 0), 4, ANYWAY, **fields)) == ["a2", "b2"]


def test_only_available_nodes_that_pass_every_other_filter_are_used():
    cluster = outage((3, 0, 0, 0), (3, 0), 2, ANYWAY).with_cordoned("a2").with_taint("a3")
    cluster.with_taint("a4", "ToBeDeletedByClusterAutoscaler")
    assert nodes(cluster.with_full("b2").with_node("no-zone")) == ["a1", "b1"]


def test_a_node_with_a_soft_taint_is_the_last_choice_in_its_zone():
    cluster = outage((0, 3), (0, 3), 2, ANYWAY)
    for node in ("a1", "b1"):
        cluster.with_taint(node, "DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule")
    assert nodes(cluster) == ["a2", "b2"]
    assert nodes(cluster.with_full("a2", "b2")) == ["a1", "b1"]


def test_a_bound_volume_decides_the_zone():
    assert nodes(outage(3, 3, 1, ANYWAY).with_volume("web-007", zone="b")) == ["b1"]


def test_a_volume_that_names_a_host_in_any_term_is_used_only_there():
    cluster = outage(3, 3, 1, ANYWAY).with_volume("web-007")
    terms = (NodeTerm(Selector.of({ZONE: "a"})), NodeTerm(Selector.of({HOSTNAME: "b1"})))
    cluster.put(replace(cluster.snapshot.volumes["pv-data-web-007"], node_affinity=terms))
    assert nodes(cluster) == ["b1"]


@pytest.mark.parametrize(
    "fields",
    [
        {"gates": ("example.com/wait",)},
        {"nominated": "a1"},
        {"terminating": True},
        {"unschedulable_since": None},
        {"claims": ("unbound",)},
        {"shape": shape(spreads=(hard(ZONE),), resource_claims=True)},
        {"shape": shape(spreads=(hard(ZONE),), scheduler="another")},
        {"shape": shape(spreads=(soft(ZONE),))},
    ],
)
def test_some_pods_are_never_bound(fields):
    assert nodes(outage(3, 3, 1, ANYWAY).changing_pods(on=None, **fields)) == []


def test_a_replacement_in_flight_is_never_bound():
    cluster = outage(4, 2, 0, ANYWAY)
    cluster.starting(PlannedMove(pod="web-001", source="a1", target="b1"), step=Step.PLACING)
    assert nodes(cluster.changing_pods(on=None, unschedulable_since=LONG_AGO)) == []


def test_a_pod_that_the_scheduler_can_place_is_left_to_it():
    assert nodes(outage(1, 0, 1, ANYWAY)) == []


def test_schedule_anyway_leaves_the_rebalancer_nothing_to_do():
    rng = random.Random(1)
    for _ in range(40):
        a, b = ((1,) + (0,) * rng.randint(0, 3) for _ in range(2))
        cluster = outage(a, b, rng.randint(1, 12), ANYWAY, (hard(ZONE), soft(HOSTNAME)))
        assert not bind(cluster).pods(on=None)
        # Without the hard constraint, which would hide a gain by refusing every move.
        cluster.changing_pods(shape=shape(spreads=(soft(ZONE), soft(HOSTNAME))))
        assert plan_for(cluster).moves == ()


def test_no_pod_is_bound_to_a_node_that_will_delete_it():
    timed = Toleration("maintenance", "Exists", effect="NoExecute", timed=True)
    cluster = outage((3, 0, 0), 3, 2, ANYWAY, tolerations=(timed,))
    cluster.changing_policy(constraints=[{"topologyKey": ZONE}, {"topologyKey": HOSTNAME}])
    assert sorted(nodes(cluster.with_taint("a2", "maintenance", "NoExecute"))) == ["a3", "b1"]


def test_a_pod_is_bound_beside_the_one_that_has_its_claim_unless_that_is_leaving():
    cluster = outage((1, 0), 1, 1, ANYWAY).with_full("b1")
    (holder,), (pending,) = cluster.pods(on="a1"), cluster.pods(on=None)
    for pod in (holder, pending):
        cluster.with_volume(pod.name, claim="shared")
    assert nodes(cluster) == ["a1"]
    assert nodes(cluster.with_full("a1")) == []
    cluster.with_pod("other", "a1", labels=holder.labels).changing_pods(on="a1", terminating=True)
    assert nodes(cluster.with_revision("web", "h1", {"a2": 1})) == ["a2"]


def test_a_pod_that_is_not_ready_is_not_taken_to_have_the_claim():
    cluster = outage(2, 1, 1, ANYWAY).changing_pods(on="b1", ready_since=None)
    for pod in cluster.pods():
        cluster.with_volume(pod.name, claim="shared")
    assert nodes(cluster) == ["a1"]


@pytest.mark.parametrize("uncounted", [0, 20])
def test_pods_in_no_domain_do_not_change_which_weighted_zone_is_short(uncounted):
    cluster = zones(6, 1, 0, uncounted, shape=shape(spreads=(hard(ZONE),)))
    cluster.with_not_ready("c1").with_taint("d1")
    cluster.changing_policy(constraints=[{"topologyKey": ZONE, "weights": {"a": 3, "b": 1}}])
    assert nodes(waiting(cluster, 1, ANYWAY)) == ["b1"]
