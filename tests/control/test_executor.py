"""Tests the order and timing of a move's writes, from its last checks to its end or its undo."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from respread.kube.client import ApiError
from respread.model import marks
from respread.model.policy import Steering, Strategy
from respread.model.records import Step
from tests.control.leader import with_move
from tests.control.test_observed import add_pod, tolerating_maintenance
from tests.control.virtual_time import clock, elapsed, on_virtual_time
from tests.planning.builders import NOW, zones

OLD, NEW = "web-001", "web-001-new"
BUDGET = ApiError(429, "no disruption allowed", ("DisruptionBudget",))
STRATEGIES = pytest.mark.parametrize("strategy", [Strategy.SURGE, Strategy.EVICT])


def about_to_close_a1(strategy):
    fields = {"steering": Steering.CORDON, "closed": ("a1",)}
    return with_move(zones(4, 0), strategy, Step.STARTING, **fields)


@on_virtual_time
async def test_a_surge_stores_each_step_first_and_evicts_only_after_min_ready(lead):
    cluster = with_move(zones(4, 0), step=Step.STARTING, min_ready=10)
    leader = lead(cluster)
    move = leader.execute()
    await sleep(1)
    add_pod(cluster, NEW, gates=(marks.GATE,), unschedulable_since=None)
    await sleep(1)
    leader.change(NEW, node="b1")
    await sleep(3)
    leader.change(NEW, ready_since=clock())
    await move
    assert leader.log == [
        ("save", (Step.STARTING,)),
        ("release", OLD),
        ("save", (Step.PLACING,)),
        ("nominate", NEW),
        ("lift_gate", NEW),
        ("save", (Step.WARMING,)),
        ("set_cost", NEW),
        ("save", (Step.RETIRING,)),
        ("evict", OLD),
        ("clear_cost", NEW),
    ]
    assert leader.times["evict"] == pytest.approx([5 + 10 + 1], abs=0.1)
    assert (leader.reasons, cluster.record().moves) == (["Moving", "Moved"], ())


@pytest.mark.parametrize(("binding", "stored"), [(0.05, []), (0.5, [Step.PLACING])])
@on_virtual_time
async def test_an_unsteered_move_stores_placing_only_if_that_lasts(lead, binding, stored):
    leader = lead(cluster := with_move(zones(4, 0), step=Step.STARTING, steering=Steering.NONE))
    leader.execute()
    await sleep(1)
    add_pod(cluster, NEW, unschedulable_since=None)
    await sleep(binding)
    leader.change(NEW, node="b1")
    await sleep(1)
    steps = [Step.STARTING, *stored, Step.WARMING]
    assert leader.only("save") == [("save", (step,)) for step in steps]
    assert leader.stored["Deployment/web"].moves[0].replacement == NEW


@on_virtual_time
async def test_a_move_is_stuck_for_as_long_as_its_record_cannot_be_stored(lead):
    leader = lead(cluster := with_move(zones(4, 0), min_ready=1000))
    leader.change(NEW, ready_since=NOW)
    leader.refusals["save"] = ApiError(503, "etcd is down")
    leader.execute()
    await sleep(10)
    assert cluster.record().moves[0].stuck == "etcd is down"
    leader.refusals.clear()
    await sleep(100)
    assert leader.stored["Deployment/web"].moves[0].stuck == ""


@pytest.mark.parametrize(("drained", "reason"), [(False, "MoveUndone"), (True, "MoveAbandoned")])
@on_virtual_time
async def test_a_surge_is_called_undone_only_if_its_old_pod_went_back(lead, drained, reason):
    leader = lead(cluster := with_move(zones(4, 0)))
    move = leader.execute()
    await sleep(1)
    if drained:
        cluster.remove(cluster.pod(OLD))
    cluster.with_cordoned("b1")
    await sleep(1)
    cluster.remove(cluster.pod(NEW))
    await move
    assert leader.reasons == [reason]


@on_virtual_time
async def test_a_quick_landing_on_a_worse_node_is_stored_before_it_is_undone(lead):
    cluster = with_move(zones((4, 0), 0), step=Step.STARTING, steering=Steering.NONE)
    leader = lead(cluster)
    leader.plan_all()
    leader.execute()
    await sleep(1)
    add_pod(cluster, NEW, node="a2")
    await sleep(1)
    assert leader.log[2:5] == [("save", (Step.UNDOING,)), ("set_cost", NEW), ("restore", OLD)]
    assert leader.stored["Deployment/web"].moves[0].replacement == NEW


@STRATEGIES
@on_virtual_time
async def test_a_move_does_not_begin_once_its_source_is_being_drained(lead, strategy):
    cluster = with_move(zones(4, 0), strategy, Step.STARTING)
    leader = lead(cluster)
    leader.before["save"] = lambda: cluster.with_taint("a1", "ToBeDeletedByClusterAutoscaler")
    await leader.execute()
    assert leader.writes == []
    assert "node a1 is being drained" in leader.events[-1].message
    assert (cluster.record().backoff, cluster.record().starts) == (None, ())


@STRATEGIES
@on_virtual_time
async def test_a_move_does_not_begin_once_its_closed_nodes_keep_a_pod_waiting(lead, strategy):
    cluster = about_to_close_a1(strategy)
    leader = lead(cluster)
    leader.before["close"] = lambda: cluster.with_pod("other", None, unschedulable_since=clock())
    await leader.execute()
    assert leader.writes == [("close", "a1"), ("reopen", "a1")]
    backoff = cluster.record().backoff
    assert (backoff.count, backoff.pause) == (0, 5)
    assert "shop/other turned unschedulable" in backoff.cause


@STRATEGIES
@on_virtual_time
async def test_a_move_does_not_begin_once_a_sibling_is_not_ready(lead, strategy):
    leader = lead(with_move(zones(4, 0), strategy, Step.STARTING))
    leader.before["save"] = lambda: leader.change("web-002", ready_since=None)
    await leader.execute()
    assert (leader.writes, leader.reasons) == ([], ["MoveAbandoned"])


@on_virtual_time
async def test_no_eviction_follows_a_siblings_failure_that_the_cache_had_yet_to_show(lead):
    leader = lead(with_move(zones(4, 0), Strategy.EVICT, Step.STARTING))
    leader.before["live_check"] = lambda: leader.change("web-002", ready_since=None)
    await leader.execute()
    assert (leader.writes, leader.reasons) == ([], ["MoveAbandoned"])
    assert leader.cluster.record().backoff is None


@pytest.mark.parametrize(("room", "writes"), [(1, []), (2, [("evict", OLD)])])
@on_virtual_time
async def test_no_eviction_is_made_once_another_pod_has_filled_the_target(lead, room, writes):
    cluster = with_move(zones(4, 0).with_room("b1", room), Strategy.EVICT, Step.STARTING)
    leader = lead(cluster)
    leader.before["live_check"] = lambda: cluster.with_pod("other", "b1")
    leader.execute()
    await sleep(1)
    assert (leader.writes, cluster.record().backoff) == (writes, None)


@on_virtual_time
async def test_no_eviction_is_made_once_the_pods_watch_has_stalled(lead):
    leader = lead(with_move(zones(4, 0), Strategy.EVICT, Step.STARTING))
    leader.cache_is_current = False
    await leader.execute()
    assert (leader.writes, leader.reasons) == ([], ["MoveAbandoned"])


@on_virtual_time
async def test_closed_nodes_reopen_at_their_limit_though_the_move_goes_on(lead):
    leader = lead(about_to_close_a1(Strategy.EVICT))
    move = leader.execute()
    await sleep(100)
    assert leader.writes == [("close", "a1"), ("evict", OLD), ("reopen", "a1")]
    assert leader.times["reopen"] == pytest.approx([45], abs=0.1)
    assert not move.done()


@on_virtual_time
async def test_a_surge_is_undone_at_its_deadline_and_the_group_backs_off(lead):
    cluster = with_move(zones(4, 0))
    leader = lead(cluster)
    move = leader.execute()
    await sleep(620)
    assert leader.log[2:5] == [("save", (Step.UNDOING,)), ("set_cost", NEW), ("restore", OLD)]
    assert leader.times["restore"] == pytest.approx([600], abs=0.1)
    # The lowest cost must stand until the ReplicaSet has chosen.
    assert cluster.pod(NEW).deletion_cost == -(2**31)
    assert not move.done()
    cluster.remove(cluster.pod(NEW))
    await move
    record = cluster.record()
    assert (record.backoff.count, record.backoff.until) == (1, pytest.approx(clock() + 30, abs=1))
    assert [failure.node for failure in record.failed_targets] == ["b1"]
    assert leader.reasons == ["MoveUndone"]


@on_virtual_time
async def test_a_replacement_that_turns_ready_during_an_undo_is_kept(lead):
    leader = lead(with_move(zones(4, 0)))
    move = leader.execute()
    await sleep(1)
    leader.before["set_cost"] = lambda: leader.change(NEW, ready_since=clock())
    await move
    assert ("save", (Step.UNDOING,)) in leader.log
    assert leader.only("evict", "restore") == [("evict", OLD)]
    assert leader.reasons == ["Moved"]


@on_virtual_time
async def test_a_ready_replacement_is_kept_past_the_deadline_while_a_budget_refuses(lead):
    cluster = with_move(zones(4, 0).with_budget(), deadline=NOW + 20)
    leader = lead(cluster)
    leader.change(NEW, ready_since=NOW)
    leader.refusals["evict"] = BUDGET
    move = leader.execute()
    await sleep(30)
    (stuck,) = leader.stored["Deployment/web"].moves
    assert "PodDisruptionBudget web" in stuck.stuck
    assert (stuck.parked, leader.writes) == (True, [("set_cost", NEW)])
    leader.refusals.clear()
    await move
    assert leader.writes == [("set_cost", NEW), ("evict", OLD), ("clear_cost", NEW)]
    assert leader.reasons == ["Moved"]
    assert elapsed() < 36


@pytest.mark.parametrize(("ready_since", "write"), [(NOW, "evict"), (None, "restore")])
@on_virtual_time
async def test_a_deleted_policy_undoes_a_surge_only_if_it_is_not_ready(lead, ready_since, write):
    cluster = with_move(zones(4, 0), min_ready=5)
    leader = lead(cluster.remove(cluster.policy()))
    leader.change(NEW, ready_since=ready_since)
    leader.execute()
    await sleep(10)
    assert leader.only("evict", "restore") == [(write, OLD)]


@on_virtual_time
async def test_an_evicted_pods_replacement_is_ungated_in_time_though_no_record_is_stored(lead):
    leader = lead(with_move(zones(4, 0), Strategy.EVICT, Step.PLACING, deadline=NOW + 20))
    leader.change(NEW, gates=(marks.GATE,))
    leader.refusals["save"] = ApiError(503, "etcd is down")
    await leader.execute(resumed=True)
    assert leader.log == [("nominate", NEW), ("lift_gate", NEW)]
    assert 20 <= leader.times["lift_gate"][0] < 24


@pytest.mark.parametrize(("timed", "evicted"), [(False, [("evict", OLD)]), (True, [])])
@on_virtual_time
async def test_a_replacement_is_not_kept_on_a_node_that_will_delete_it(lead, timed, evicted):
    cluster = zones(4, (0, 0), shape=tolerating_maintenance(timed))
    cluster.with_taint("b2", "maintenance", "NoExecute")
    leader = lead(with_move(cluster, step=Step.PLACING, steering=Steering.NONE, replicas=4))
    leader.plan_all()
    leader.execute()
    await sleep(0.2)
    leader.change(NEW, node="b2")
    await sleep(2)
    assert (("restore", OLD) in leader.log) is timed
    if not timed:
        leader.change(NEW, ready_since=NOW)
    await sleep(3)
    assert leader.only("evict") == evicted


@pytest.mark.parametrize("timed", [False, True])
@on_virtual_time
async def test_no_pod_is_evicted_for_a_target_that_has_since_got_such_a_taint(lead, timed):
    cluster = with_move(
        zones(4, 0, shape=tolerating_maintenance(timed)), Strategy.EVICT, Step.STARTING
    )
    leader = lead(cluster)
    leader.execute()
    cluster.with_taint("b1", "maintenance", "NoExecute")
    await sleep(1)
    assert leader.only("evict") == ([] if timed else [("evict", OLD)])


@on_virtual_time
async def test_a_surge_is_undone_if_only_its_real_replacement_would_be_deleted_there(lead):
    cluster = zones(4, 0, shape=tolerating_maintenance(timed=False))
    with_move(cluster.with_taint("b1", "maintenance", "NoExecute"), step=Step.STARTING)
    leader = lead(cluster)
    leader.plan_all()
    leader.execute()
    await sleep(1)
    timed = tolerating_maintenance(timed=True)
    add_pod(cluster, NEW, gates=(marks.GATE,), unschedulable_since=None, shape=timed)
    await sleep(1)
    leader.change(NEW, node="b1")
    await sleep(3)
    assert (leader.only("restore"), leader.only("evict")) == ([("restore", OLD)], [])


@on_virtual_time
async def test_a_replacement_is_not_steered_to_a_taint_that_came_after_the_eviction(lead):
    cluster = zones(4, 0, shape=tolerating_maintenance(timed=True))
    leader = lead(with_move(cluster, Strategy.EVICT, Step.STARTING))
    leader.plan_all()
    leader.execute()
    await sleep(1)
    cluster.remove(cluster.pod(OLD))
    cluster.with_taint("b1", "maintenance", "NoExecute")
    await sleep(1)
    fields = {"gates": (marks.GATE,), "unschedulable_since": None}
    add_pod(cluster, NEW, shape=tolerating_maintenance(timed=True), **fields)
    await sleep(30)
    assert leader.only("nominate") == []
    assert "has the taint maintenance:NoExecute" in leader.events[-1].message
    assert cluster.record().backoff is None


@on_virtual_time
async def test_a_move_goes_on_after_its_eviction_if_only_other_pods_lack_the_toleration(lead):
    tolerant = tolerating_maintenance(timed=False)
    cluster = zones(4, 0).with_taint("b1", "maintenance", "NoExecute")
    cluster.put(replace(cluster.pod(OLD), shape=tolerant))
    leader = lead(with_move(cluster, Strategy.EVICT, Step.STARTING))
    leader.execute()
    await sleep(1)
    cluster.remove(cluster.pod(OLD))
    await sleep(1)
    add_pod(cluster, NEW, shape=tolerant, gates=(marks.GATE,), unschedulable_since=None)
    await sleep(1)
    assert leader.only("evict", "nominate") == [("evict", OLD), ("nominate", NEW)]


@on_virtual_time
async def test_no_pod_is_evicted_whose_claim_another_has_just_mounted(lead):
    cluster = with_move(zones(4, 0), Strategy.EVICT, Step.STARTING).with_volume(OLD)
    leader = lead(cluster)
    leader.before["save"] = lambda: cluster.with_pod("backup", "a1", claims=cluster.pod(OLD).claims)
    await leader.execute()
    assert leader.writes == []
    assert "which only one node can mount, with backup" in leader.events[-1].message


@pytest.mark.parametrize("gone", [False, True])
@on_virtual_time
async def test_a_replacement_that_a_new_taint_deletes_causes_no_back_off(lead, gone):
    cluster = with_move(zones(4, 0), Strategy.EVICT, Step.WARMING)
    leader = lead(cluster.remove(cluster.pod(OLD)))
    leader.execute()
    await sleep(1)
    leader.change(NEW, terminating=True)
    if gone:
        cluster.remove(cluster.pod(NEW))
    await sleep(0.2)  # The nodes' watch is later than the pods'.
    cluster.with_taint("b1", "maintenance", "NoExecute")
    await sleep(5)
    assert "has the taint maintenance:NoExecute" in leader.events[-1].message
    assert cluster.record().backoff is None


@on_virtual_time
async def test_a_taint_that_the_deleted_replacement_tolerated_excuses_nothing(lead):
    cluster = zones(4, 0).with_taint("b1", "maintenance", "NoExecute")
    cluster.put(replace(cluster.pod(OLD), shape=tolerating_maintenance(timed=False)))
    with_move(cluster, Strategy.EVICT, Step.WARMING)
    leader = lead(cluster.remove(cluster.pod(OLD)))
    leader.execute()
    await sleep(1)
    cluster.remove(cluster.pod(NEW))
    await sleep(5)
    assert f"{NEW} was deleted" in leader.events[-1].message
    assert cluster.record().backoff
