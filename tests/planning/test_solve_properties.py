"""Seeded properties of plans, on small random clusters."""

import itertools
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from respread.model.marks import HOSTNAME, REGION, ZONE
from respread.model.snapshot import Snapshot
from respread.planning.scheduler.fit import refusals
from respread.planning.scheduler.view import View
from tests.planning.builders import POD_CPU, Cluster, hard, shape, term
from tests.planning.solving import solved

POWER = "example.com/power"  # cuts across the zones
CASES = 250


def random_cluster(rng, keys, pod_shape=None, most=8):
    cluster = Cluster()
    for zone in "abc"[: rng.randint(2, 3)]:
        for number in range(rng.randint(1, 3 if most > 8 else 2)):
            labels = {REGION: "east" if zone == "a" else "west", POWER: rng.choice("xy")}
            cluster.with_node(f"{zone}{number}", zone, labels)
    nodes = list(cluster.snapshot.nodes)
    weights = [rng.random() ** 3 for _ in nodes]
    layout = Counter(rng.choices(nodes, weights, k=rng.randint(1, most)))
    constraints = [{"topologyKey": key, "maxSkew": rng.choice((1, 1, 1, 2))} for key in keys]
    cluster.with_workload("web", layout, shape=pod_shape).with_policy(constraints=constraints)
    for node in nodes:
        if rng.random() < 0.3:
            cluster.with_room(node, rng.choice((0, 0, 1, 2)))
        if rng.random() < 0.2:
            cluster.with_protected(node, rng.randint(1, 3))
        if rng.random() < 0.08:
            cluster.with_cordoned(node)
    return cluster


def score(cluster, layout):
    """The objective, worked out afresh from the labels."""
    nodes = cluster.snapshot.nodes.values()
    scores = []
    for constraint in cluster.policy().spec.constraints:
        key = constraint.topology_key
        counts = {node.labels[key]: 0 for node in nodes if not node.unschedulable}
        for node in nodes:
            if node.labels[key] in counts:
                counts[node.labels[key]] += layout.get(node.name, 0)
        skew = max(counts.values()) - min(counts.values()) if counts else 0
        scores.append(max(skew, constraint.max_skew))
    return tuple(scores)


def exhaustive(cluster, scored=None, closed=()):
    """The best objective of all layouts, and the fewest moves to one that has it."""
    scored = scored or (lambda layout: score(cluster, layout))
    now = cluster.layout()
    total = sum(now.values())
    ranges = {}
    for name, node in cluster.snapshot.nodes.items():
        floor = sum(pod.protected_by is not None for pod in cluster.pods(on=name))
        shut = node.unschedulable or name in closed
        ceiling = now.get(name, 0) if shut else node.allocatable["cpu"] // POD_CPU
        ranges[name] = range(floor, min(ceiling, total) + 1)

    def layouts(names, left):
        if not names:
            yield from [{}] if left == 0 else []
            return
        for count in itertools.takewhile(lambda n: n <= left, ranges[names[0]]):
            yield from ({names[0]: count, **rest} for rest in layouts(names[1:], left - count))

    return min(
        (scored(layout), sum(max(0, n - now.get(name, 0)) for name, n in layout.items()))
        for layout in layouts(list(ranges), total)
    )


def carry_out(cluster, move):
    """As the operator would: the scheduler must accept it, and the new pod has a new name."""
    pod = cluster.pod(move.pod)
    assert (pod.node, pod.protected_by) == (move.source, None)
    cluster.remove(pod)
    assert refusals(View(cluster.snapshot), pod, move.target) == []
    name = f"web-{random.Random(pod.name).getrandbits(32):08x}"
    cluster.put(replace(pod, name=name, uid=name, node=move.target))


@pytest.mark.parametrize(
    "keys",
    [
        (ZONE, HOSTNAME),
        (HOSTNAME, ZONE),
        (ZONE,),
        (REGION, ZONE, HOSTNAME),
        (ZONE, HOSTNAME, REGION),
    ],
)
def test_plans_for_like_pods_under_nested_keys_are_optimal(keys):
    for seed in range(CASES):
        cluster = random_cluster(random.Random(seed), keys)
        best = exhaustive(cluster)
        plan = solved(cluster, explain=False)
        first = [score(cluster, cluster.layout())[0]]
        for move in plan.moves:
            carry_out(cluster, move)
            first.append(score(cluster, cluster.layout())[0])
        assert (score(cluster, cluster.layout()), len(plan.moves)) == best, seed
        assert first == sorted(first, reverse=True), seed


def assert_each_plan_is_the_rest_of_the_best(cluster, seed):
    best, made = exhaustive(cluster), 0
    while moves := solved(cluster, explain=False).moves:
        assert len(moves) == best[1] - made, seed
        carry_out(cluster, moves[0])
        made += 1
    assert (score(cluster, cluster.layout()), made) == best, seed


@pytest.mark.parametrize("others", [(), (HOSTNAME,), (HOSTNAME, REGION)])
def test_plans_under_a_key_that_crosses_the_zones_are_optimal(others):
    for seed in range(CASES):
        rng, keys = random.Random(seed), (ZONE, POWER, *others)
        cluster = random_cluster(rng, rng.sample(keys, len(keys)), most=9)
        assert_each_plan_is_the_rest_of_the_best(cluster, seed)


def awkward_cluster(rng):
    keys = rng.sample((ZONE, HOSTNAME, POWER), rng.randint(1, 3))
    spreads = tuple(hard(key, rng.choice((1, 1, 2))) for key in keys if rng.random() < 0.4)
    shunned = rng.choice(((), (), (term(),), (term(ZONE),), (term(of="db"),), (term(POWER, "db"),)))
    cluster = random_cluster(rng, keys, shape(spreads=spreads, anti_affinity=shunned), most=12)
    if rng.random() < 0.5:
        repels = shape(cpu=0, anti_affinity=rng.choice(((), (term(),))))
        cluster.with_workload("db", {rng.choice(list(cluster.snapshot.nodes)): 1}, shape=repels)
    if rng.random() < 0.25:
        small = replace(cluster.pods()[0].shape, requests=(("cpu", POD_CPU // 2),))
        cluster.changing_pods(count=rng.randint(1, 4), shape=small)
    return cluster


@pytest.fixture
def bounded_search(monkeypatch):
    """Plans crossed keys as in a cluster with too many combinations of domains for a flow."""
    monkeypatch.setattr("respread.planning.solver.crossed._MAX_CELLS", 0)


@pytest.mark.parametrize("by_flow", [True, False])
@pytest.mark.parametrize("batch", range(4))
def test_planning_again_ends_without_going_back_or_adding_moves(batch, by_flow, request):
    if not by_flow:
        request.getfixturevalue("bounded_search")
    for seed in range(batch * CASES, (batch + 1) * CASES):
        cluster = awkward_cluster(random.Random(seed))
        plan = first = solved(cluster, explain=False)
        seen = []
        while plan.moves:
            assert plan.objective_after < plan.objective, seed
            seen.append(Counter((pod.node, pod.shape) for pod in cluster.pods()))
            assert len(seen) <= len(first.moves), seed
            carry_out(cluster, plan.moves[0])
            assert Counter((pod.node, pod.shape) for pod in cluster.pods()) not in seen, seed
            plan = solved(cluster, explain=False)
        assert plan.objective <= first.objective_after, seed


def test_skew_that_remains_always_has_a_blocker():
    for seed in range(2 * CASES):
        plan = solved(awkward_cluster(random.Random(seed)))
        skewed = any(measure.skew_after > measure.max_skew for measure in plan.measures)
        unseen = ("No constraint counts", "still bound")
        of_skew = [b for b in plan.blockers if not any(words in b.message for words in unseen)]
        assert bool(of_skew) == skewed, seed


def test_a_simulated_node_serves_as_a_real_one_would():
    for seed in range(CASES):
        rng = random.Random(seed)
        cluster = random_cluster(rng, rng.sample((REGION, ZONE, HOSTNAME), 2))
        labels = {REGION: rng.choice(("east", "west")), POWER: "x"}
        cluster.with_node("new", rng.choice("abd"), labels)
        real, node = solved(cluster), cluster.snapshot.nodes["new"]
        view = View(cluster.remove(node).snapshot)
        view.add_node(node)
        imagined = solved(cluster, view=view)
        assert (imagined.measures, imagined.moves) == (real.measures, real.moves), seed


def test_the_order_in_which_objects_arrive_makes_no_difference():
    for seed in range(CASES):
        rng = random.Random(seed)
        cluster = awkward_cluster(rng)
        plan, old = solved(cluster), cluster.snapshot
        items = [*old.nodes.values(), *old.pods.every(), *old.workloads.every(), cluster.policy()]
        cluster.snapshot = Snapshot(rng.sample(items, len(items)))
        assert solved(cluster) == plan, seed


def test_plans_for_pods_that_differ_only_in_size_are_optimal_too():
    for seed in range(CASES):
        rng = random.Random(seed)
        keys = rng.choice([(ZONE, HOSTNAME), (ZONE, HOSTNAME), (HOSTNAME, ZONE)])
        cluster = random_cluster(rng, keys)
        # Too small a difference to change what a node holds, so that the oracle still applies.
        resized = [pod for pod in cluster.pods() if rng.random() < 0.4]
        cluster.put(*(replace(pod, shape=shape(cpu=POD_CPU - 1)) for pod in resized))
        plan = solved(cluster, explain=False)
        assert (plan.objective_after[:-1], len(plan.moves)) == exhaustive(cluster), seed


def test_plans_are_as_good_where_nodes_are_drawn_on_demand(monkeypatch):
    monkeypatch.setattr("respread.planning.solver.candidates._SMALL_CLUSTER", 0)
    for seed in range(CASES):
        rng = random.Random(seed)
        cluster = random_cluster(rng, rng.sample((ZONE, HOSTNAME), 2))
        plan = solved(cluster, explain=False)
        assert (plan.objective_after[:-1], len(plan.moves)) == exhaustive(cluster), seed


# In each of these, taking gain after gain moves a pod twice or takes a move too many.
@pytest.mark.parametrize("seed", [110, 184, 212, 218, 265, 384])
def test_a_plan_under_crossed_keys_takes_its_shortcuts(seed, bounded_search):
    rng = random.Random(seed)
    cluster = random_cluster(rng, rng.sample((ZONE, HOSTNAME, POWER), rng.choice((2, 3))), most=9)
    assert_each_plan_is_the_rest_of_the_best(cluster, seed)


def crossed_cluster(rng):
    return random_cluster(rng, rng.sample((ZONE, HOSTNAME, POWER), 3), most=14)


# In each of these, what is planned after one shortcut makes another possible.
@pytest.mark.parametrize(
    ("build", "seed"),
    [(awkward_cluster, 147), (crossed_cluster, 828), (crossed_cluster, 1052)],
)
def test_no_pod_leaves_a_node_that_an_earlier_move_filled(build, seed, bounded_search):
    cluster, filled = build(random.Random(seed)), set()
    while moves := solved(cluster, explain=False).moves:
        assert moves[0].source not in filled
        filled.add(moves[0].target)
        carry_out(cluster, moves[0])
    assert filled
