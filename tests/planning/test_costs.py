import math
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from respread.model.marks import HOSTNAME, ZONE
from respread.model.plan import PlannedMove
from respread.model.records import Step
from tests.planning.builders import LONG_AGO, shape, soft, zones
from tests.planning.scaling import costs_for, exhaustive, kept_first, reached, write_costs

ON = {"scaleDown": True}
KEYS = [(ZONE,), (HOSTNAME,), (ZONE, HOSTNAME), (HOSTNAME, ZONE)]


def scaled_to(cluster, size, seed=0):
    """Pods per zone."""
    kept = Counter(pod.node[0] for pod in kept_first(cluster, random.Random(seed))[:size])
    return kept["a"], kept["b"], kept["c"]


def add_replica(cluster, node, rng):
    name = f"web-{rng.getrandbits(40):x}"
    fields = {"node": node, "deletion_cost": None, "cost_is_ours": False}
    cluster.put(replace(cluster.pods()[0], name=name, uid=name, **fields))


def small_cluster(rng):
    while True:
        layout = [
            tuple(rng.choice([0, 1, 1, 2, 3, 4]) for _ in range(rng.randint(1, 3)))
            for _ in range(rng.randint(2, 4))
        ]
        if 4 < math.prod(pods + 1 for zone in layout for pods in zone) < 400:
            rules = [{"topologyKey": k, "maxSkew": rng.choice([1, 1, 2])} for k in rng.choice(KEYS)]
            return zones(*layout).changing_policy(prevent=ON, constraints=rules)


def test_a_zone_whose_pods_share_a_node_is_not_emptied_first():
    cluster = zones((1, 1, 1, 1), (1, 1, 1, 1), 4).changing_policy(prevent=ON)
    write_costs(cluster)
    assert {scaled_to(cluster, 6, seed) for seed in range(10)} == {(2, 2, 2)}


def test_there_are_no_costs_unless_asked_for_or_for_other_owners():
    assert costs_for(zones(2, 1)) == {}
    assert costs_for(zones(2, 1, kind="StatefulSet").changing_policy(prevent=ON)) == {}


def test_scaling_in_by_any_amount_leaves_the_best_balance():
    rng = random.Random(1)
    for _ in range(200):
        cluster = small_cluster(rng)
        for _ in range(2):  # from nothing, then from costs that a change has outdated
            write_costs(cluster)
            best, one_order_will_do = exhaustive(cluster)
            got = reached(cluster, rng)
            assert [skews[0] for skews in got] == [skews[0] for skews in best]
            assert got == best or not one_order_will_do, cluster.layout()
            add_replica(cluster, rng.choice(sorted(cluster.snapshot.nodes)), rng)
            cluster.remove(rng.choice(cluster.pods()))


def test_some_layouts_have_no_order_that_is_best_at_every_size():
    # Hosts come first. The best 7 pods are one a node, 5/1/1; the best 8 are 4/2/2.
    cluster = zones((1, 1, 1, 1, 1, 0), 2, 2, keys=(HOSTNAME, ZONE)).changing_policy(prevent=ON)
    write_costs(cluster)
    best, one_order_will_do = exhaustive(cluster)
    got = reached(cluster, random.Random(0))
    assert not one_order_will_do
    assert [(size, got[size], best[size]) for size in range(10) if got[size] != best[size]] == [
        (8, (2, 4), (2, 2))
    ]


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("zone", [(33,), (11, 11, 11), (3,) * 11, (1,) * 33 + (0,) * 20])
def test_adding_a_replica_to_a_hundred_rewrites_few_costs(keys, zone):
    rng = random.Random(2)
    cluster = zones(zone, zone, zone, keys=keys).changing_policy(prevent=ON)
    write_costs(cluster)
    for _ in range(20):
        layout = Counter(cluster.layout())
        in_zone = Counter(node[0] for node in layout.elements())
        node = min(cluster.snapshot.nodes, key=lambda n: (in_zone[n[0]], layout[n], rng.random()))
        add_replica(cluster, node, rng)
        assert write_costs(cluster) <= 5
    assert all(-500 < cost < 0 for cost in costs_for(cluster).values())


@pytest.mark.parametrize("key", [ZONE, HOSTNAME])
def test_under_one_constraint_any_pod_that_comes_or_goes_rewrites_few_costs(key):
    rng = random.Random(3)
    cluster = zones((30, 20), (25, 15), (10, 0), keys=(key,)).changing_policy(prevent=ON)
    write_costs(cluster)
    for _ in range(30):
        add_replica(cluster, rng.choice(sorted(cluster.snapshot.nodes)), rng)
        assert write_costs(cluster) <= 5
        cluster.remove(rng.choice(cluster.pods()))
        assert write_costs(cluster) <= 5


def test_costs_that_were_just_written_stand():
    rng = random.Random(4)
    for _ in range(150):
        cluster = small_cluster(rng)
        if rng.random() < 0.5:  # a key that crosses the others, and that some nodes lack
            for name, node in list(cluster.snapshot.nodes.items()):
                rack = rng.choice([{}, {"rack": "r1"}, {"rack": "r2"}, {"rack": "r3"}])
                cluster.changing_node(name, labels=node.labels | rack)
            keys = rng.sample([ZONE, HOSTNAME, "rack"], 3)
            rules = [{"topologyKey": key, "maxSkew": rng.choice([1, 2, 3])} for key in keys]
            cluster.changing_policy(constraints=rules)
        for _ in range(5):
            write_costs(cluster)
            assert write_costs(cluster) == 0
            change = rng.choice(
                [
                    {"ready_since": rng.choice([None, LONG_AGO])},
                    {"deletion_cost": rng.randint(-9, 3), "cost_is_ours": rng.random() < 0.5},
                ]
            )
            cluster.put(replace(rng.choice(cluster.pods()), **change))
            add_replica(cluster, rng.choice(sorted(cluster.snapshot.nodes)), rng)


@pytest.mark.parametrize(("cost", "size", "left"), [(0, 3, 2), (7, 3, 2), (-1, 7, 0), (-900, 7, 0)])
def test_a_cost_set_by_another_keeps_its_meaning_and_is_planned_around(cost, size, left):
    cluster = zones(3, 3, 3).changing_policy(prevent=ON)
    cluster.changing_pods(on="a1", count=2, deletion_cost=cost)
    write_costs(cluster)
    theirs = {"web-001", "web-002"}
    assert not theirs & costs_for(cluster).keys()
    assert len(theirs & {pod.name for pod in kept_first(cluster, random.Random(0))[:size]}) == left
    assert scaled_to(cluster, 4) == (2, 1, 1) if cost >= 0 else scaled_to(cluster, 3) == (1, 1, 1)


def test_pods_that_are_not_ready_are_expected_to_go_first():
    cluster = zones(4, 4, 4).changing_policy(prevent=ON)
    write_costs(cluster)
    best_kept = [pod for pod in kept_first(cluster, random.Random(0)) if pod.node == "a1"][:2]
    write_costs(cluster.put(*(replace(pod, ready_since=None) for pod in best_kept)))
    assert scaled_to(cluster, 6) == (2, 2, 2)


def test_each_revision_is_ordered_by_itself():
    cluster = zones(2, 2, 2).changing_policy(prevent=ON)
    write_costs(cluster)
    assert write_costs(cluster.with_revision("web", "h2", {"a1": 2})) == 2


def test_pods_of_another_workload_that_the_rule_counts_are_planned_around():
    shared = shape(spreads=(soft(ZONE),))
    cluster = zones(3, 3, 3, keys=(), shape=shared).changing_policy(prevent=ON)
    cluster.with_workload("worker", {"a1": 2}, kind="StatefulSet", labels={"app": "web"})
    write_costs(cluster)
    assert scaled_to(cluster, 6) == (2, 2, 2)


@pytest.mark.parametrize("step", [Step.STARTING, Step.PLACING, Step.WARMING, Step.UNDOING])
def test_a_surge_of_the_pod_that_is_last_in_the_order_changes_no_cost(step):
    cluster = zones(4, 2, 0).changing_policy(prevent=ON)
    write_costs(cluster)
    before = costs_for(cluster)
    cluster.starting(PlannedMove(pod="web-001", source="a1", target="c1"), step=step)
    assert costs_for(cluster) == before


@pytest.mark.parametrize("ready", [False, True])
@pytest.mark.parametrize("old", ["web-001", "web-002"])
def test_a_scale_in_during_a_surge_empties_no_zone(old, ready):
    cluster = zones((1, 1, 0), (1, 1), (1, 1), keys=(ZONE, HOSTNAME)).changing_policy(prevent=ON)
    write_costs(cluster)
    cluster.starting(PlannedMove(pod=old, source=cluster.pod(old).node, target="a3"))
    raised = {"deletion_cost": 1, "cost_is_ours": True, "cost_marked": True}
    cluster.put(
        replace(cluster.pod(f"{old}-new"), ready_since=LONG_AGO if ready else None, **raised)
    )
    write_costs(cluster)
    costs = costs_for(cluster)
    assert costs.pop(old) < min(costs.values())  # in case a budget sends it back to its ReplicaSet
    cluster.remove(cluster.pod(old))  # It is surplus, and its ReplicaSet does not count it.
    assert {scaled_to(cluster, 3, seed) for seed in range(20)} == {(1, 1, 1)}


@pytest.mark.parametrize("keys", [(ZONE,), (HOSTNAME,), (ZONE, HOSTNAME)])
def test_a_surge_of_any_pod_in_a_hundred_rewrites_few_costs(keys):
    rng = random.Random(5)
    for _ in range(5):
        cluster = zones(*[(3,) * 11] * 3, keys=keys).changing_policy(prevent=ON)
        write_costs(cluster)
        old = rng.choice(cluster.pods())
        target = rng.choice([n for n in sorted(cluster.snapshot.nodes) if n != old.node])
        cluster.starting(PlannedMove(pod=old.name, source=old.node, target=target))
        new = replace(cluster.pod(f"{old.name}-new"), deletion_cost=None, cost_is_ours=False)
        for ready_since in (None, LONG_AGO):
            assert write_costs(cluster.put(replace(new, ready_since=ready_since))) <= 5


@pytest.mark.parametrize("keys", [(ZONE,), (ZONE, HOSTNAME)])
@pytest.mark.parametrize("taint", [None, "karpenter.sh/disrupted"])
def test_pods_on_a_node_that_is_to_be_drained_go_first_in_their_zone(keys, taint):
    cluster = zones((2, 2), (2, 2), (2, 2), keys=keys).changing_policy(prevent=ON)
    write_costs(cluster)
    for node in ("a1", "a2", "b2", "c1"):
        cluster.with_taint(node, taint) if taint else cluster.with_cordoned(node)
    write_costs(cluster)
    kept = Counter(pod.node for pod in kept_first(cluster, random.Random(0))[:6])
    assert (kept["a1"] + kept["a2"], kept["b1"], kept["c2"]) == (2, 2, 2)


@pytest.mark.parametrize(("size", "kept"), [(6, (3, 2, 1)), (3, (1, 1, 1))])
def test_a_cordon_empties_no_zone_when_hostname_comes_first(size, kept):
    cluster = zones((1, 1, 1), (1, 1, 1), (3, 0), keys=(HOSTNAME, ZONE)).changing_policy(prevent=ON)
    write_costs(cluster)
    assert write_costs(cluster.with_cordoned("c1")) == 0
    assert {tuple(sorted(scaled_to(cluster, size, seed)))[::-1] for seed in range(20)} == {kept}


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("zone", [(3,) * 11, (11, 11, 11)])
def test_a_cordon_rewrites_at_most_three_costs_for_each_pod_on_the_node(keys, zone):
    for node in ("a1", "b2", "c3"):
        cluster = zones(zone, zone, zone, keys=keys).changing_policy(prevent=ON)
        write_costs(cluster)
        assert write_costs(cluster.with_cordoned(node)) <= 3 * zone[0]


def test_with_no_hostname_constraint_the_fullest_nodes_still_lose_their_pods_first():
    cluster = zones((2, 1, 1), (1, 2, 1), (1, 1, 2)).changing_policy(prevent=ON)
    write_costs(cluster)
    assert len({pod.node for pod in kept_first(cluster, random.Random(0))[:9]}) == 9
