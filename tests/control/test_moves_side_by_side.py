"""Moves and placeholders of different groups must not take or close each other's targets."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from respread.control.reconcilers.placeholders import PlaceholderReconciler
from respread.control.workqueue import RetryLaterError
from respread.kube.client import ApiError
from respread.kube.resources import placeholders
from respread.model import marks
from respread.model.keys import GroupKey
from respread.model.reasons import Reason
from respread.planning.scheduler import fit
from respread.planning.scheduler.view import View
from tests.control.leader import WEB
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import NAMESPACE, NOW, ZONE, zones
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


@on_virtual_time
async def test_no_placeholder_is_made_where_another_groups_replacement_is_being_placed(lead):
    cluster = zones(2, 1, 0).with_settings(webhook=True).with_rebalance(**EVICTING)
    leader = lead(cluster.with_room("c1", 1)).start_planning()
    await sleep(1)
    cluster.with_workload("cart", {"a1": 2, "b1": 1})
    cluster.with_policy("cart", keys=[ZONE], prewarm={"mode": "OnDemand"})
    await sleep(1)
    reconciler = PlaceholderReconciler(leader.context, "pause", leader.queue.store)
    with pytest.raises(RetryLaterError):
        await reconciler.reconcile(NAMESPACE, "cart", [])
    assert leader.only("create") == []
    add_replacement(cluster, WEB, node="c1")
    await sleep(1)
    await reconciler.reconcile(NAMESPACE, "cart", [])
    assert len(leader.only("create")) == 1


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
