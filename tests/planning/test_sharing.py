"""Tests who gets scarce room: the most exposed group, move by move."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from respread.model.marks import HOSTNAME, ZONE
from respread.model.reasons import Reason
from respread.model.records import Step
from respread.model.shape import HostPort
from respread.planning import group_plan
from respread.planning.fleet import Fleet, plan_all
from respread.planning.prevention import costs
from respread.planning.solver import candidates
from tests.planning.builders import NOW, POD_CPU, Cluster, after, shape, term
from tests.planning.test_fleet import following, settle

WEB = "Deployment/web"


def competing(room, keys=(ZONE,), **layouts):
    """`room` gives the nodes that are short of it. A layout may come with a priority."""
    cluster = Cluster()
    layouts = {n: each if isinstance(each, tuple) else (each, 0) for n, each in layouts.items()}
    for node in sorted({*room, *(node for layout, _ in layouts.values() for node in layout)}):
        cluster.with_node(node, node[0], cpu=10**9, pods=1000)
    for name, (layout, priority) in layouts.items():
        cluster.with_workload(name, layout, shape=shape(priority=priority))
        cluster.with_policy(name, keys=keys)
    for node, pods in room.items():
        cluster.with_room(node, pods)
    return cluster


def plans(cluster):
    return {plan.name: plan.groups[0] for plan in plan_all(cluster.snapshot, cluster.settings, NOW)}


def moves(cluster):
    return {name: len(plan.moves) for name, plan in plans(cluster).items()}


def test_a_large_workload_leaves_a_small_one_the_room_to_survive():
    cluster = competing({"b1": 2}, crawler={"a1": 10}, login={"a1": 2})
    assert moves(cluster) == {"crawler": 1, "login": 1}
    assert [each.reason for each in plans(cluster)["crawler"].blockers] == [Reason.NO_CAPACITY]


def test_room_that_is_only_reserved_is_told_apart_from_room_in_use():
    cluster = competing({"b1": 1}, api={"a1": 2}, web={"a1": 2})
    fleet = following(cluster)

    def message():
        settle(fleet)
        return fleet.group_plan(cluster.namespace, WEB).message

    reserved = "(node b1 is short of cpu, counting room reserved for other groups)"
    assert reserved in message()
    (move,) = fleet.group_plan(cluster.namespace, "Deployment/api").moves
    cluster.starting(move, step=Step.PLACING)
    assert reserved in message()
    cluster.put(replace(cluster.pod(f"{move.pod}-new"), node="b1")).finishing("Deployment/api")
    assert "(node b1 is short of cpu)" in message()


def test_a_reservation_is_not_blamed_where_the_pod_would_not_fit_anyway():
    cluster = competing({"b1": 1}, api={"a1": 2})
    cluster.with_workload("web", {"a1": 2}, shape=shape(2 * POD_CPU))
    found = plans(cluster.with_policy("web", keys=(ZONE,)))
    assert found["api"].moves and "(node b1 is short of cpu)" in found["web"].message


def test_a_group_that_one_loss_would_take_down_goes_before_a_higher_priority():
    cluster = competing({"c1": 1}, api=({"a1": 9, "b1": 1}, 1000), web={"a1": 2})
    assert plans(cluster.with_full("b1"))["web"].moves[0].target == "c1"
    assert moves(cluster)["api"] == 0


def test_priority_goes_before_skew():
    cluster = competing({"b1": 1}, api={"a1": 9, "b1": 1}, web=({"a1": 4, "b1": 2}, 10))
    assert moves(cluster) == {"api": 0, "web": 1}


def test_skew_counts_for_the_size_of_the_group():
    cluster = competing({"b1": 1}, api={"a1": 23, "b1": 17}, web={"a1": 4, "b1": 1})
    assert moves(cluster) == {"api": 0, "web": 1}


def beside_a_drain(room, evacuate="Always", api=({"a2": 9, "b2": 1}, 1000)):
    """`web` is balanced, with two pods on cordoned a1. Only b1 has room, which `api` wants too."""
    web = {"a1": 2, "a2": 1, "b2": 3}
    cluster = competing({"a2": 0, "b1": room, "b2": 0}, api=api, web=web)
    return cluster.with_cordoned("a1").with_rebalance(evacuate=evacuate)


@pytest.mark.parametrize(("room", "api", "web"), [(1, 0, 1), (2, 0, 2), (3, 1, 2)])
def test_an_evacuation_gets_room_before_rebalancing(room, api, web):
    assert moves(beside_a_drain(room)) == {"api": api, "web": web}


def test_an_evacuation_gets_a_slot_before_rebalancing():
    cluster = beside_a_drain(9)
    fleet = Fleet(cluster.snapshot, cluster.settings, one_shot=True)
    settle(fleet)
    ranks = fleet.wanting_slots()
    assert [key.group for key in sorted(ranks, key=ranks.get)] == [WEB, "Deployment/api"]


def test_an_evacuation_leaves_a_group_the_room_to_survive():
    assert moves(beside_a_drain(2, api={"a2": 9})) == {"api": 1, "web": 1}


@pytest.mark.parametrize("evacuate", ["Never", "WhenBlocked"])
def test_a_pod_on_a_cordoned_node_gives_no_precedence_to_other_moves(evacuate):
    cluster = beside_a_drain(1, evacuate).with_workload("db", {"a1": 1, "a2": 4, "b2": 1})
    cluster.with_policy("db", keys=(ZONE,), rebalance={"evacuate": evacuate}).with_full("a2", "b2")
    assert moves(cluster) == {"api": 1, "db": 0, "web": 0}


def test_a_key_with_one_domain_makes_no_group_more_exposed():
    cluster = competing(
        {"a3": 1}, (ZONE, HOSTNAME), api=({"a1": 2, "a2": 2}, 1000), web={"a1": 2}
    ).with_full("a2")
    assert moves(cluster) == {"api": 0, "web": 1}


@pytest.mark.parametrize("room", [{"b1": 3}, {"b1": 8}, {"b1": 10}, {"b1": 3, "b2": 4, "b3": 2}])
def test_like_workloads_share_scarce_room_evenly(room):
    got = moves(competing(room, **{name: {"a1": 8} for name in ("w", "x", "y", "z")})).values()
    assert sum(got) == sum(room.values())
    assert max(got) - min(got) <= 1


def test_moves_that_gain_only_together_get_their_room_together():
    # From 3/3/0/0, the skew falls only once both c and d have a pod.
    layout = {"a1": 3, "b1": 3}
    cluster = competing({"c1": 1, "d1": 1}, api=layout, web=layout).with_full("a1", "b1")
    assert {name: after(plan) for name, plan in plans(cluster).items()} == {
        "api": (2, 2, 1, 1),
        "web": (3, 3, 0, 0),
    }


@pytest.mark.parametrize(
    "apart",
    [{"host_ports": (HostPort(80),)}, {"anti_affinity": (term(of="api"), term(of="web"))}],
)
def test_nodes_that_take_one_pod_each_are_shared_evenly(apart):
    cluster = Cluster()
    for node in (*(f"a{n}" for n in range(12)), "b1", "b2", "b3", "b4"):
        cluster.with_node(node, node[0])
    for name, nodes in (("api", range(6)), ("web", range(6, 12))):
        cluster.with_workload(name, {f"a{n}": 1 for n in nodes}, shape=shape(**apart))
        cluster.with_policy(name, keys=(ZONE,))
    assert moves(cluster) == {"api": 2, "web": 2}
    assert len({move.target for plan in plans(cluster).values() for move in plan.moves}) == 4


@pytest.fixture
def solved(monkeypatch):
    """How often each group is solved."""
    counts, evaluate = Counter(), group_plan.evaluate

    def counting(state, pods_of):
        counts[state.group.name] += 1
        return evaluate(state, pods_of)

    monkeypatch.setattr(group_plan, "evaluate", counting)
    return counts


def test_with_room_for_all_each_group_is_solved_once(solved):
    got = moves(competing({"b1": 50}, api={"a1": 6}, db={"a1": 8}, web=({"a1": 4}, 5)))
    assert got == {"api": 3, "db": 4, "web": 2}
    assert set(solved.values()) == {1}


def test_room_that_a_group_frees_for_itself_costs_no_second_plan(solved):
    cluster, layout = Cluster(), {"a0": 20, "a1": 40, "b1": 10, "c0": 40}
    labels = {"a0": "xp", "a1": "xq", "b0": "yq", "b1": "yp", "c0": "xp", "c1": "yq"}
    for node, (power, rack) in labels.items():
        cluster.with_node(node, node[0], {"power": power, "rack": rack}, cpu=10**9)
    cluster.with_workload("web", layout).with_policy("web", keys=("power", ZONE, "rack"))
    for node in layout:
        cluster.with_room(node, 0)
    assert layout.keys() & {move.target for move in plans(cluster)["web"].moves}
    assert solved == {WEB: 1}


def test_deletion_costs_are_worked_out_once_for_a_group_that_is_solved_again(solved, monkeypatch):
    cluster = competing({"b1": 2}, crawler={"a1": 10}, login={"a1": 2})
    fleet = following(cluster)
    settle(fleet)
    cluster.with_policy("crawler", keys=(ZONE,), prevent={"scaleDown": True})
    solved.clear()
    ranked, ranks = [], costs._ranks
    monkeypatch.setattr(costs, "_ranks", lambda *args: ranked.append(1) or ranks(*args))
    settle(fleet)
    assert len(fleet.group_plan(cluster.namespace, "Deployment/crawler").costs) == 10
    assert solved["Deployment/crawler"] > len(ranked) == 1


def random_contest(rng):
    """Returns scarce room, and workloads of which no two can tie, since priorities differ."""
    nodes = ["a1", "a2", "b1", "b2", "c1", "c2"]
    room = {node: rng.randint(0, 3) for node in nodes}
    workloads = [
        ({node: rng.randint(1, 5) for node in rng.sample(nodes[:4], rng.randint(1, 3))}, priority)
        for priority in rng.sample(range(100), rng.randint(2, 5))
    ]
    return room, rng.choice([(ZONE,), (ZONE, HOSTNAME)]), workloads


@pytest.mark.parametrize("seed", range(25))
def test_renaming_workloads_changes_nothing_but_ties(seed, monkeypatch):
    # Between equally good nodes, too, the name breaks the tie.
    monkeypatch.setattr(candidates, "zlib", SimpleNamespace(crc32=lambda name: seed))
    rng = random.Random(seed)
    room, keys, workloads = random_contest(rng)
    if seed % 2:
        workloads.append(workloads[0])  # The two tie, and may only change places.

    def outcome():
        names = [f"app-{number}" for number in rng.sample(range(1000), len(workloads))]
        found = plans(competing(room, keys, **dict(zip(names, workloads, strict=True))))
        return sorted(
            (priority, [each.skew_after for each in found[name].measures], len(found[name].moves))
            for name, (_, priority) in zip(names, workloads, strict=True)
        )

    assert outcome() == outcome() == outcome()


@pytest.mark.parametrize("seed", range(25))
def test_every_plan_gains_and_all_plans_fit_together(seed):
    room, keys, workloads = random_contest(random.Random(seed))
    named = {f"app-{n}": (layout, 0) for n, (layout, _) in enumerate(workloads)}
    taken = Counter()
    for plan in plans(competing(room, keys, **named)).values():
        net = Counter(move.target for move in plan.moves)
        taken += net - Counter(move.source for move in plan.moves)
        ends = [(max(m.skew_after, 1), max(m.skew, 1)) for m in plan.measures]
        assert not plan.moves or [end for end, _ in ends] < [now for _, now in ends]
    assert all(taken[node] <= pods for node, pods in room.items())


@pytest.mark.parametrize("seed", range(8))
def test_shares_hold_while_the_moves_are_made(seed):
    rng = random.Random(seed)
    room = {"b1": rng.randint(1, 5), "b2": rng.randint(1, 5)}
    layouts = {f"app-{n}": ({"a1": rng.randint(2, 9)}, rng.choice([0, 0, 1])) for n in range(4)}
    cluster = competing(room, **layouts)
    fleet = Fleet(cluster.snapshot, cluster.settings, one_shot=True)
    cluster.listeners.append(fleet.note)
    left = moves(cluster)
    while any(left.values()):
        settle(fleet)
        planned = {name: fleet.group_plan(cluster.namespace, f"Deployment/{name}") for name in left}
        assert {name: len(plan.moves) for name, plan in planned.items()} == left
        name = rng.choice([name for name, count in left.items() if count])
        cluster.apply(planned[name].moves[0])
        left[name] -= 1
    assert moves(cluster) == left


@pytest.mark.parametrize("seed", range(12))
def test_shares_kept_up_through_changes_equal_those_from_scratch(seed):
    rng = random.Random(seed)
    room, keys, workloads = random_contest(rng)
    named = {f"app-{n}": (layout, rng.randint(0, 1)) for n, (layout, _) in enumerate(workloads)}
    cluster = competing(room, keys, **named)
    for name in named:
        cluster.with_rebalance(name, evacuate=rng.choice(["Never", "WhenBlocked", "Always"]))
    fleet = Fleet(cluster.snapshot, cluster.settings, one_shot=True)
    cluster.listeners.append(fleet.note)
    for turn in range(15):
        if turn == 5 and seed % 2:
            cluster.with_cordoned("a1")
        name, node = rng.choice(sorted(named)), rng.choice(sorted(room))
        group = f"Deployment/{name}"
        if cluster.record(group).moves:
            cluster.finishing(group)
        elif turn % 3 == 0 and (order := fleet.order(cluster.namespace, group, NOW)):
            cluster.starting(order.move)
        elif filler := cluster.pod(f"filler-{node}"):
            cluster.remove(filler)
        else:
            cluster.with_pod(f"filler-{node}", node, labels={})
        settle(fleet)
        kept_up = {name: fleet.plan(cluster.namespace, name).groups[0] for name in named}
        assert kept_up == plans(cluster)
