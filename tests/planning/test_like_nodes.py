"""When a replacement's node is known to be as good as its target, with no plan."""

import random

import pytest

from respread.model.marks import HOSTNAME, ZONE
from respread.model.plan import PlannedMove
from respread.model.selector import Selector
from respread.planning.fleet import Fleet
from tests.planning.builders import NAMESPACE, NOW, hard, plan_for, shape, soft, term, zones
from tests.planning.solving import solved
from tests.planning.test_solve_properties import awkward_cluster, random_cluster

WEB = (NAMESPACE, "Deployment/web")


def landed(cluster, node, planned=None):
    """Return whether the landing is known to be as good, and whether plans find it so."""
    planned = planned or PlannedMove(pod="web-001", source="a1", target="c1")
    there = PlannedMove(pod=planned.pod, source=planned.source, target=node)
    (move,) = cluster.starting(there, target=planned.target).record().moves
    fleet = Fleet(cluster.snapshot, cluster.settings, one_shot=True)
    return fleet.landed_like_target(move, *WEB), fleet.as_good(move, *WEB, node, NOW)


def three_zones():
    return zones((6, 0), 2, (0, 0, 1)).with_policy(keys=[ZONE, HOSTNAME])


@pytest.mark.parametrize(("node", "alike"), [("c2", True), ("c3", False), ("a2", False)])
def test_only_a_node_of_the_same_zone_with_as_many_pods_is_alike(node, alike):
    assert landed(three_zones(), node)[0] is alike


@pytest.mark.parametrize(
    "change",
    [
        lambda cluster: cluster.with_cordoned("c2"),
        lambda cluster: cluster.with_not_ready("c2"),
        lambda cluster: cluster.with_taint("c1"),
        lambda cluster: cluster.changing_pods(shape=shape(anti_affinity=(term(of="db"),))),
        lambda cluster: cluster.changing_pods(shape=shape(spreads=(hard("example.com/rack"),))),
        lambda cluster: cluster.changing_policy(colocate={"topologyKey": HOSTNAME}),
        lambda cluster: cluster.with_policy(
            constraints=[{"topologyKey": HOSTNAME, "weights": {"c2": 0}}]
        ),
    ],
)
def test_whatever_else_could_tell_the_nodes_apart_needs_a_plan(change):
    assert not landed(change(three_zones()), "c2")[0]


def test_nodes_whose_pods_count_under_different_rules_are_not_alike():
    cluster, tier = zones((0, 0, 0, 0), (0, 0)), {"tier": "front"}
    cluster.remove(cluster.workload(), cluster.workload("web-h1", "ReplicaSet"))
    layouts = {"web": {"a1": 1, "a2": 1, "a3": 1, "a4": 1, "b2": 1}, "wide": {"b1": 1}}
    for name, layout in layouts.items():
        spreads = (soft(ZONE, selector=Selector.of(tier)), soft(HOSTNAME, of=name))
        cluster.with_workload(name, layout, shape=shape(spreads=spreads), labels=tier)
    cluster.with_policy(selector={"matchLabels": tier})
    assert landed(cluster, "b2", plan_for(cluster).moves[0]) == (False, False)


def test_plans_agree_wherever_the_nodes_are_alike():
    alike = 0
    for seed in range(1000):
        rng = random.Random(seed)
        keys = rng.choice(((ZONE,), (HOSTNAME,), (ZONE, HOSTNAME), (HOSTNAME, ZONE)))
        cluster = random_cluster(rng, keys, most=12) if seed % 3 else awkward_cluster(rng)
        if not (moves := solved(cluster, explain=False).moves):
            continue
        node = rng.choice([name for name in cluster.snapshot.nodes if name != moves[0].target])
        known, as_good = landed(cluster, node, moves[0])
        assert as_good or not known, seed
        alike += known
    assert alike > 30
