import random
from collections import Counter

import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.marks import HOSTNAME, REGION, ZONE
from respread.model.reasons import Reason
from respread.model.records import Hold, Step
from respread.model.selector import NodeTerm, Requirement, Selector
from respread.model.shape import HostPort
from respread.planning.fleet import Fleet
from respread.planning.prewarming.placeholders import PlaceholderFactory
from tests.planning.builders import NOW, hard, hosts, owner, plan_for, reasons, shape, term, zones
from tests.planning.warming import names, node_arrives, present, reconcile, wanted, warming


def test_a_missing_zone_gets_placeholders_then_pods_and_then_none_remain():
    cluster = warming(zones(3, 3))
    plan = plan_for(cluster)
    assert (plan.reason, plan.moves, wanted(cluster)) == (Reason.PREWARMING, (), {"c": 2})
    plan = plan_for(node_arrives(reconcile(cluster), "c1", room=2))
    assert {move.placeholder for move in plan.moves} == {pod.name for pod in present(cluster)}
    assert cluster.apply(*plan.moves).layout() == {"a1": 2, "b1": 2, "c1": 2}
    assert (plan_for(cluster).reason, wanted(cluster)) == (Reason.WITHIN_MAX_SKEW, {})


@pytest.mark.parametrize(("room", "lacking"), [(0, 4), (1, 3), (4, 0)])
def test_a_full_zone_gets_one_for_each_slot_that_it_lacks(room, lacking):
    assert wanted(warming(zones(6, 6, 0).with_room("c1", room)))["c"] == lacking


def test_the_cap_is_shared_between_domains():
    cluster = warming(zones(60)).with_settings(max_placeholders=4)
    assert wanted(cluster) == wanted(reconcile(cluster)) == {"b": 2, "c": 2}


def test_nothing_is_warmed_without_a_gain_or_unless_asked():
    assert not wanted(warming(zones(1, 1)))
    assert not wanted(warming(zones(3, 3), mode="Never"))
    assert not wanted(warming(hosts(4, 0).with_full("n2"), domains=["n3"]))


def test_host_skew_alone_asks_for_no_node():
    cluster = zones((4, 0), (4,), (4,), keys=(ZONE, HOSTNAME)).with_full("a2")
    assert not wanted(warming(cluster))


def test_a_zone_that_is_down_is_left_in_peace_but_one_being_scaled_away_is_not():
    assert not wanted(warming(zones(3, 3, 0).with_not_ready("c1")))
    assert not wanted(warming(zones(3, 3, 0).with_cordoned("c1")))
    assert wanted(warming(zones(3, 3, 0).with_taint("c1", "karpenter.sh/disrupted"))) == {"c": 2}


def test_a_zone_that_is_down_does_not_hide_a_full_one():
    cluster = zones(2, 2, 0, 0).with_full("c1").with_not_ready("d1")
    assert wanted(warming(cluster)) == {"c": 1}


def test_no_room_is_held_for_protected_pods():
    assert wanted(warming(zones(3, 3).with_protected("a1"))) == {"c": 1}
    assert not wanted(warming(zones(3, 3).with_protected("a1").with_protected("b1")))


def test_no_room_is_held_for_pods_whose_volumes_pin_them():
    cluster = warming(zones(2, 2, kind="StatefulSet")).with_rebalance(allow=["PersistentVolumes"])
    for pod in cluster.pods():
        cluster.with_volume(pod.name, zone=pod.node[0])
    assert not wanted(cluster)
    # A storage driver's own label for the zone must not be copied from another zone's node.
    for name, node in list(cluster.snapshot.nodes.items()):
        cluster.changing_node(name, labels=node.labels | {"disk/zone": name[0]})
    for pod in cluster.pods():
        affinity = (NodeTerm(Selector.of({"disk/zone": pod.node[0]})),)
        cluster.put(
            replace(cluster.snapshot.volumes[f"pv-data-{pod.name}"], node_affinity=affinity)
        )
    assert not wanted(cluster)


def test_the_pods_own_choice_of_nodes_is_respected():
    only_a_and_b = (NodeTerm(Selector.of({}, Requirement(ZONE, "In", ("a", "b")))),)
    assert not wanted(warming(zones(3, 3, shape=shape(node_affinity=only_a_and_b))))
    pools = (NodeTerm(Selector.of({}, Requirement("pool", "In", ("x", "y")))),)
    cluster = zones(3, 3, shape=shape(node_affinity=pools))
    cluster.with_node("a1", "a", {"pool": "x"}).with_node("b1", "b", {"pool": "y"})
    assert wanted(warming(cluster)) == {"c": 2}


def test_a_full_zone_is_warmed_under_a_wider_first_constraint():
    cluster = zones(3, 3, 0, keys=(REGION, ZONE))
    for zone in "abc":
        cluster.with_node(f"{zone}1", zone, {REGION: "north"})
    assert wanted(warming(cluster.with_full("c1"), domains=())) == {"c": 2}


@pytest.mark.parametrize("keys", [(ZONE,), (ZONE, HOSTNAME)])
@pytest.mark.parametrize(
    "fields", [{}, {"anti_affinity": (term(),)}, {"host_ports": (HostPort(80),)}]
)
def test_nodes_that_arrive_one_at_a_time_cause_no_churn(keys, fields):
    rng = random.Random(1)
    for _ in range(2):
        cluster = warming(zones((1,) * 6, (1,) * 6, keys=keys, shape=shape(**fields)))
        made = set(names(reconcile(cluster)))
        assert len(made) == 4
        arrivals, moves = ["c4", "c3", "c2", "c1"], 0
        while arrivals or plan_for(cluster).moves:
            planned = plan_for(cluster).moves
            if planned and (not arrivals or rng.random() < 0.5):
                cluster.apply(planned[0])
                made.remove(planned[0].placeholder)
                moves += 1
            else:
                node_arrives(cluster, arrivals.pop())
            assert set(names(cluster)) == made
        assert moves == 4
        assert Counter(node[0] for node in cluster.layout()) == {"a": 4, "b": 4, "c": 4}


def test_placeholders_hold_a_node_that_is_too_young_for_moves():
    cluster = reconcile(warming(zones(3, 3)))
    before = names(cluster)
    assert names(node_arrives(cluster, "c1", room=10, ready_since=NOW)) == before


def test_placeholders_wait_for_a_node_that_joins_not_ready():
    cluster = reconcile(warming(zones(3, 3)))
    before = names(cluster)
    assert names(cluster.with_node("c1", "c").with_not_ready("c1")) == before
    assert not wanted(reconcile(cluster, now=NOW + 600), now=NOW + 600)


def test_a_move_does_not_race_a_placeholder_for_a_new_node():
    cluster = reconcile(warming(zones(3, 3))).with_node("c1", "c").with_room("c1", 2)
    plan = plan_for(cluster)
    assert (len(plan.moves), plan.may_move, plan.reason) == (2, False, Reason.PREWARMING)
    for pod in present(cluster):
        cluster.put(replace(pod, node="c1"))
    assert plan_for(cluster).may_move


@pytest.mark.parametrize(
    ("stop", "reason"),
    [
        (lambda cluster: cluster.changing_policy(mode="Hold"), Reason.HOLDING),
        (lambda cluster: cluster.changing_policy(mode="Observe"), Reason.OBSERVING),
        (lambda cluster: cluster.with_settings(paused=True), Reason.PAUSED),
    ],
)
def test_a_group_that_may_not_move_waits_for_no_placeholder(stop, reason):
    cluster = reconcile(warming(zones(3, 3))).with_node("c1", "c").with_room("c1", 2)
    assert plan_for(stop(cluster)).reason is reason


def test_none_is_made_while_a_replacement_heads_for_the_zone():
    for step, expected in ((Step.PLACING, {}), (Step.WARMING, {"c": 1})):
        cluster = node_arrives(reconcile(warming(zones(3, 3))), "c1", room=1)
        [move] = plan_for(cluster).moves
        cluster.starting(move, step=step, placeholder=move.placeholder)
        assert wanted(cluster.remove(*present(cluster))) == expected


def test_another_groups_landing_costs_a_placeholder_neither_its_life_nor_its_wait():
    cluster = warming(zones(2, 1).with_workload("cart", {"a1": 2, "b1": 1}))
    cluster.changing_policy(selector={}).with_rebalance(stabilization="1h")
    policy = owner(marks.KIND, "web", marks.API_VERSION)
    cluster.with_node("c1", "c").with_room("c1", 2)
    for group in cluster.groups():
        each = next(PlaceholderFactory(cluster.snapshot, group, group.template).new(ZONE, "c", ()))
        cluster.with_pod(
            each.name, "c1", labels=each.labels, shape=each.shape, owner=policy, created=NOW
        )
    fleet = Fleet(cluster.snapshot, cluster.settings)
    cluster.listeners.append(fleet.note)

    def plan(app, now=NOW + 3600):
        while fleet.due(now):
            fleet.step(now)
        return fleet.group_plan(cluster.namespace, f"Deployment/{app}")

    [move] = plan("cart", NOW).moves
    cluster.starting(move, step=Step.PLACING, placeholder=move.placeholder)
    assert (len(plan("web").placeholders), plan("web").expired) == (1, ())
    cluster.remove(cluster.pod(move.placeholder))
    assert plan("web").may_move


def test_a_placeholder_that_a_move_has_taken_is_not_made_again():
    cluster = node_arrives(reconcile(warming(zones(3, 3))), "c1", room=2)
    first, second = plan_for(cluster).moves
    cluster.starting(first, step=Step.PLACING, placeholder=first.placeholder)
    assert names(cluster) == [second.placeholder]
    assert names(cluster.remove(cluster.pod(first.placeholder))) == [second.placeholder]


def test_placeholders_go_when_the_need_does():
    cluster = reconcile(warming(zones(3, 3)))
    assert not wanted(cluster.remove(*cluster.pods()[1:5]))


def test_one_that_stays_pending_expires_and_the_group_backs_off():
    cluster = reconcile(warming(zones(3, 3)))
    assert plan_for(cluster).wake_at == NOW + 600
    plan = plan_for(cluster, now=NOW + 600)
    assert plan.expired == tuple(pod.name for pod in present(cluster))
    assert (plan.reason, plan.placeholders, plan.moves) == (Reason.PREWARM_FAILED, (), ())

    hold = Hold(count=1, until=NOW + 630, cause="out of stock")
    plan = plan_for(reconcile(cluster, NOW + 600).with_record(prewarm_backoff=hold), now=NOW + 601)
    assert (plan.reason, plan.placeholders, plan.wake_at) == (Reason.PREWARM_FAILED, (), NOW + 630)
    assert "out of stock" in plan.message
    assert Reason.DOMAIN_MISSING in reasons(plan)
    assert wanted(cluster, NOW + 630) == {"c": 2}


def test_one_that_runs_where_no_pod_could_expires_too():
    cluster = reconcile(warming(zones(3, 3, 0).with_full("c1"), resources={"memory": "1Mi"}))
    cluster.put(*(replace(pod, node="c1") for pod in present(cluster)))
    assert wanted(cluster) == {"c": 2}
    assert len(plan_for(cluster, now=NOW + 600).expired) == 2


def test_placeholders_that_never_finish_terminating_do_not_pile_up():
    cluster = warming(zones(3, 3)).with_settings(max_placeholders=2)
    stuck = []
    for _ in range(5):
        stuck = [replace(pod, terminating=True) for pod in present(reconcile(cluster).put(*stuck))]
        cluster.put(*stuck)
    assert len(present(cluster)) == 4


def test_pending_pods_that_only_the_missing_zone_could_take_get_placeholders():
    cluster = warming(zones(1, 1, shape=shape(spreads=(hard(ZONE, min_domains=3),))))
    assert wanted(cluster.with_revision("web", "h1", {None: 4})) == {"c": 2}
    assert plan_for(cluster).reason is Reason.PREWARMING
    # With no room anywhere, the pods themselves are what an autoscaler answers.
    assert not wanted(cluster.with_full("a1", "b1"))


def test_an_observing_policy_shows_what_it_would_make():
    plan = plan_for(warming(zones(3, 3)).changing_policy(mode="Observe"))
    assert (plan.reason, len(plan.placeholders), plan.may_write) == (Reason.OBSERVING, 2, False)


def test_with_a_willing_autoscaler_any_layout_ends_balanced_and_with_no_placeholder():
    rng = random.Random(2)
    kinds = [(), (hard(ZONE),), (hard(ZONE), hard(HOSTNAME, 4))]
    for _ in range(25):
        layout = [tuple(rng.randint(0, 4) for _ in range(rng.randint(0, 2))) for _ in range(3)]
        keys = rng.choice([(ZONE,), (ZONE, HOSTNAME)])
        cluster = warming(zones(*layout, keys=keys, shape=shape(spreads=rng.choice(kinds))))
        for node in list(cluster.snapshot.nodes):
            cluster.with_room(node, rng.choice([0, 0, 1, 5]))
        for number in range(10, 60):
            plan = plan_for(reconcile(cluster))
            awaited = [each.domain for each in plan.placeholders if each.node is None]
            if awaited and (not plan.moves or rng.random() < 0.7):
                node_arrives(cluster, f"{rng.choice(awaited)}{number}", rng.randint(1, 3))
            elif plan.moves:
                cluster.apply(plan.moves[0])
            else:
                break
        assert (plan.moves, present(cluster)) == ((), []), layout
        assert plan.measures[0].skew <= 1, layout


@pytest.mark.parametrize(
    "taint", ["node.kubernetes.io/unschedulable", "node.kubernetes.io/disk-pressure"]
)
def test_placeholders_on_a_node_that_was_closed_since_do_not_count(taint):
    cluster = reconcile(warming(zones(3, 3, 0).with_full("c1")))
    stranded = names(node_arrives(cluster, "c2", room=2))
    reconcile(cluster.with_taint("c2", taint))
    assert [pod.node for pod in present(cluster)] == ["c2", "c2", None, None]
    assert names(cluster) == [pod.name for pod in present(cluster)]
    cluster.changing_node("c2", taints=())
    assert names(cluster) == stranded


def test_placeholders_that_keep_landing_on_a_cordoned_node_come_to_an_end():
    cluster = warming(zones(3, 3, (0, 0)).with_full("c1"), tolerations=[{"operator": "Exists"}])
    cluster.with_cordoned("c2")
    made = set()
    for _ in range(10):
        for pod in present(reconcile(cluster)):
            made.add(pod.uid)
            cluster.put(replace(pod, node="c2"))
    assert len(made) == len(present(cluster)) == cluster.settings.max_placeholders
