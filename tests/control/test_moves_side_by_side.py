"""Moves and placeholders of different groups must not take or close each other's targets."""

from asyncio import sleep
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from respread.control.reconcilers.namespaces import NamespaceReconciler
from respread.control.reconcilers.placeholders import PlaceholderReconciler
from respread.kube.client import ApiError
from respread.kube.resources import placeholders
from respread.model import marks
from respread.model.keys import GroupKey
from respread.model.objects import Owner
from respread.model.policy import Steering
from respread.model.reasons import Reason
from respread.planning.scheduler import fit
from respread.planning.scheduler.view import View
from tests.control.leader import WEB
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import NAMESPACE, NOW, POD_CPU, ZONE, hard, shape, zones
from tests.planning.warming import node_arrives, present, reconcile, warming

CART = GroupKey(NAMESPACE, "Deployment/cart")
EVICTING = {"strategy": "Evict", "steering": "Nominate"}


def add_replacement(cluster, key, **fields):
    old = cluster.pod(cluster.record(key.group).moves[0].pod)
    name, unbound = f"{old.name}-new", {"node": None, "ready_since": None, "terminating": False}
    cluster.put(replace(old, name=name, uid=name, created=NOW + 1, **unbound | fields))
    return name


def placeholder_on_c1(room):
    cluster = warming(zones(2, 1).with_settings(webhook=True).with_rebalance(**EVICTING))
    return node_arrives(reconcile(cluster), "c1", room)


def deleting_at_once(leader, monkeypatch, *errors):
    errors = list(errors)

    async def delete(api, pod):
        await sleep(0.02)
        if errors:
            raise errors.pop()
        leader.cluster.remove(pod)

    monkeypatch.setattr(placeholders, "delete", delete)


@pytest.mark.parametrize("errors", [[], [ApiError(503, "etcd is down")]])
@on_virtual_time
async def test_no_gate_is_lifted_while_a_nominee_and_its_placeholder_fill_the_node(
    lead, monkeypatch, errors
):
    cluster = placeholder_on_c1(room=2).with_workload("cart", {"a1": 2, "b1": 1})
    leader = lead(cluster.with_policy("cart", keys=[ZONE]).with_rebalance("cart", **EVICTING))
    deleting_at_once(leader, monkeypatch, *errors)
    leader.start_planning()
    await sleep(1)
    add_replacement(cluster, WEB, gates=(marks.GATE,))
    await sleep(0.01)
    new, fitted = add_replacement(cluster, CART, gates=(marks.GATE,)), []
    leader.before["lift_gate"] = lambda: fitted.append(
        fit.fits(View(cluster.snapshot), cluster.pod(new), "c1")
    )
    await sleep(2)
    assert (fitted, len(leader.only("lift_gate"))) == ([True], 2)


@on_virtual_time
async def test_an_eviction_that_ends_early_still_gives_its_replacement_the_room(lead, monkeypatch):
    cluster = placeholder_on_c1(room=1)
    leader = lead(cluster).start_planning()
    deleting_at_once(leader, monkeypatch)
    await sleep(1)
    leader.context.stopping = "the operator is stopping"
    new = add_replacement(cluster, WEB, gates=(marks.GATE,))
    await sleep(1)
    assert (present(cluster), cluster.pod(new).nominated, cluster.pod(new).gates) == ([], "c1", ())


@pytest.mark.parametrize(("cpu", "made_at_once"), [(POD_CPU, 0), (2 * POD_CPU, 1)])
@on_virtual_time
async def test_a_placeholder_waits_only_if_it_could_take_another_groups_replacements_room(
    lead, cpu, made_at_once
):
    cluster = zones(2, 1, 0).with_settings(webhook=True).with_rebalance(**EVICTING)
    leader = lead(cluster.with_room("c1", 1)).start_planning()
    await sleep(1)
    cluster.with_workload("cart", {"a1": 2, "b1": 1}, shape=shape(cpu=cpu))
    cluster.with_policy("cart", keys=[ZONE], prewarm={"mode": "OnDemand"})
    await sleep(1)
    policies = SimpleNamespace(synced=lambda namespace: True)
    reconciler = NamespaceReconciler(leader.context, policies, leader.tasks, "pause", print)
    reconciler.note_plan(NAMESPACE, leader.context.fleet.plan(NAMESPACE, "cart"))
    await sleep(10)
    assert len(leader.only("create")) == made_at_once
    add_replacement(cluster, WEB, node="c1")
    await sleep(2)
    assert len(leader.only("create")) == 1


@pytest.mark.parametrize(("room", "steering"), [(1, Steering.NOMINATE), (2, Steering.NONE)])
@on_virtual_time
async def test_a_replacement_is_steered_if_it_could_take_another_moves_room(lead, room, steering):
    cluster = zones(2, (0, 0), shape=shape(spreads=(hard(ZONE),))).with_settings(webhook=True)
    cluster.with_workload("cart", {"a1": 2}).with_policy("cart", keys=[ZONE])
    cluster.with_rebalance("cart", **EVICTING).with_room("b1", room).with_room("b2", room)
    later = cluster.policy()
    lead(cluster.remove(later)).start_planning()
    await sleep(1)
    cluster.put(later)
    await sleep(1)
    assert [move.steering for move in cluster.record().moves] == [steering]


def wanting_the_same_room():
    """Zone c has room for one pod. web reserves it, so xcart asks for a placeholder."""
    cluster = zones(2, 1, 0).with_settings(webhook=True).with_rebalance(**EVICTING)
    cluster.with_room("c1", 1).with_workload("xcart", {"a1": 2, "b1": 1})
    return cluster.with_policy("xcart", keys=[ZONE], prewarm={"mode": "OnDemand"})


def add_placeholder(cluster, placeholder, **fields):
    owner = Owner(marks.KIND, "xcart", cluster.policy("xcart").uid, marks.API_VERSION)
    labels, shape = placeholder.labels, placeholder.shape
    cluster.with_pod(placeholder.name, None, labels=labels, shape=shape, owner=owner, **fields)


@on_virtual_time
async def test_no_move_starts_while_another_groups_placeholder_could_take_its_room(
    lead, monkeypatch
):
    cluster = wanting_the_same_room()
    leader = lead(cluster)

    async def create_slowly(api, namespace, policy, placeholder, image):
        leader.start_planning()
        await sleep(1)
        add_placeholder(cluster, placeholder, created=NOW)
        return True

    monkeypatch.setattr(placeholders, "create", create_slowly)
    leader.plan_all()
    reconciler = PlaceholderReconciler(leader.context, "pause", leader.queue.store)
    await reconciler.reconcile(NAMESPACE, "xcart", [])
    await sleep(10)
    plan = leader.context.fleet.group_plan(*WEB)
    assert (leader.writes, plan.reason) == ([], Reason.PREWARMING)
    assert "respread-" not in plan.message  # It could be another tenant's.

    (placeholder,) = present(cluster)
    cluster.with_node("c2", "c").with_room("c2", 1).put(replace(placeholder, node="c2"))
    await sleep(2)
    assert ("evict", "web-001") in leader.writes


@pytest.mark.parametrize(
    ("fields", "room"),
    [({"gates": ("example.com/queue",)}, 1), ({"created": NOW - 1201}, 1), ({}, 2)],
    ids=["gated", "expired", "there is room for both"],
)
@on_virtual_time
async def test_a_placeholder_that_will_not_take_its_room_holds_no_move_up(lead, fields, room):
    leader = lead(cluster := wanting_the_same_room())
    leader.plan_all()
    (placeholder,) = leader.context.fleet.group_plan(NAMESPACE, "Deployment/xcart").placeholders
    add_placeholder(cluster.with_room("c1", room), placeholder, **{"created": NOW} | fields)
    leader.start_planning()
    await sleep(1)
    assert leader.writes == [("evict", "web-001")]


@pytest.mark.parametrize(
    ("first", "second", "lands_on", "cause"),
    [
        (WEB, CART, "b1", "has closed node a1"),
        (CART, WEB, "a1", "would close node a1"),
    ],
)
@on_virtual_time
async def test_a_cordon_and_a_move_to_a_node_that_it_closes_take_turns(
    lead, first, second, lands_on, cause
):
    cluster = zones(2, 0).with_settings(allow_cordon=True, webhook=True)
    cluster.with_rebalance(strategy="Evict", steering="Cordon").with_workload("cart", {"b1": 2})
    cluster.with_policy("cart", keys=[ZONE]).with_rebalance("cart", **EVICTING)
    later = cluster.policy(second.group.partition("/")[2])
    leader = lead(cluster.remove(later)).start_planning()
    await sleep(2)
    cluster.put(later)
    await sleep(5)
    plan = leader.context.fleet.group_plan(*second)
    assert (len(leader.only("evict")), plan.reason) == (1, Reason.RATE_LIMITED)
    assert cause in plan.message
    add_replacement(cluster, first, node=lands_on)
    await sleep(2)
    assert len(leader.only("evict")) == 2
