"""Tests when a planned move starts, and what holds it back."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from respread.control.reconcilers.shortfalls import ShortfallTracker
from respread.control.state.live_check import LiveCheck
from respread.kube.client import ApiError
from respread.model import marks
from respread.model.marks import ZONE
from respread.model.policy import Strategy
from respread.model.records import Hold, Step
from tests.control.leader import with_move
from tests.control.virtual_time import clock, on_virtual_time
from tests.planning.builders import NOW, shape, zones
from tests.planning.test_custom_owners import kruise
from tests.planning.test_strategy import under_argo

POLICY_ENGINE = 'admission webhook "rules.example.com" denied the request: no owner label'
FULL_QUOTA = "exceeded quota: cap, requested: pods=1, used: pods=2, limited: pods=2"


def skewed(strategy="Surge", **rebalance):
    return zones(2, 0).with_rebalance(strategy=strategy, **rebalance)


def verbs(leader):
    return [verb for verb, _ in leader.writes]


@pytest.mark.parametrize(("strategy", "write"), [("Surge", "release"), ("Evict", "evict")])
@on_virtual_time
async def test_a_move_is_stored_before_its_pod_is_touched(lead, strategy, write):
    leader = lead(skewed(strategy)).start_planning()
    await sleep(1)
    (move,) = leader.stored["Deployment/web"].moves
    assert leader.log == [("save", (Step.STARTING,)), (write, move.pod)]
    assert (move.started, move.deadline - move.started) == pytest.approx((NOW, 600), abs=1)


@on_virtual_time
async def test_no_pod_is_touched_while_the_record_cannot_be_stored(lead):
    leader = lead(skewed())
    leader.refusals["save"] = ApiError(503, "etcd is down")
    leader.start_planning()
    await sleep(20)
    assert len(leader.times["save"]) > 1
    assert leader.log == []


@on_virtual_time
async def test_a_group_waits_for_a_slot_and_takes_it_when_a_move_ends(lead):
    cluster = skewed().with_workload("api", {"a1": 2}).with_policy("api", keys=(ZONE,))
    leader = lead(cluster.with_settings(max_in_flight=1)).start_planning()
    await sleep(30)
    ((_, first),) = leader.writes
    cluster.remove(cluster.policy(first[:3]))
    await sleep(1)
    assert verbs(leader) == ["release", "restore", "release"]
    assert leader.writes[-1][1][:3] != first[:3]
    assert leader.queue.in_flight == 1


@on_virtual_time
async def test_no_move_starts_until_the_api_server_confirms_the_cache(lead):
    leader = lead(skewed())
    leader.cache_is_current = False
    leader.start_planning()
    await sleep(1)
    assert leader.log == []
    leader.cache_is_current = True
    await sleep(1)
    assert verbs(leader) == ["release"]


@on_virtual_time
async def test_a_plan_that_changes_during_the_checks_is_not_acted_on(lead):
    cluster = skewed()
    leader = lead(cluster)
    leader.before["live_check"] = lambda: cluster.changing_pods(protected_by=marks.PROTECT)
    leader.start_planning()
    await sleep(5)
    assert (leader.before, leader.log) == ({}, [])


@on_virtual_time
async def test_a_move_starts_when_its_back_off_ends(lead):
    cluster = skewed().with_record(backoff=Hold(count=1, until=NOW + 30, cause="a timeout"))
    leader = lead(cluster).start_planning()
    await sleep(40)
    assert leader.times["release"] == pytest.approx([30], abs=0.5)


@on_virtual_time
async def test_pauses_double_while_a_budget_refuses_and_no_try_counts_toward_the_rate(lead):
    leader = lead(skewed("Evict", maxPerHour=1))
    leader.refusals["evict"] = ApiError(429, "no disruption allowed", ("DisruptionBudget",))
    leader.start_planning()
    await sleep(40)
    assert leader.times["evict"] == pytest.approx([0, 5, 15, 35], abs=1)
    assert leader.cluster.record().starts == ()


@on_virtual_time
async def test_a_group_is_queued_again_after_a_restart_before_its_move_began(lead):
    cluster = with_move(skewed(maxPerHour=1), Strategy.SURGE, Step.STARTING)
    leader = lead(cluster)
    leader.queue.resume(cluster.record())
    leader.start_planning()
    await sleep(2)
    assert (leader.reasons, verbs(leader)) == (["MoveAbandoned", "Moving"], ["release"])


@on_virtual_time
async def test_a_group_is_queued_again_after_an_interruption_that_leaves_the_same_plan(lead):
    cluster = zones(3, 0).with_rebalance(maxPerHour=1)
    leader = lead(cluster)
    # A pod is not Ready just as the move is to begin, and is Ready again when that has ended.
    leader.before["save"] = lambda: (
        cluster.changing_pods(ready_since=None),
        leader.before.update(save=lambda: cluster.changing_pods(ready_since=NOW - 3600)),
    )
    leader.start_planning()
    await sleep(2)
    assert (leader.reasons, verbs(leader)) == (["MoveAbandoned", "Moving"], ["release"])


@on_virtual_time
async def test_no_pod_is_evicted_if_admission_refuses_a_new_one(lead):
    leader = lead(skewed("Evict"))
    leader.admission_refusal = POLICY_ENGINE
    leader.start_planning()
    await sleep(1)
    backoff = leader.stored["Deployment/web"].backoff
    assert POLICY_ENGINE in backoff.cause
    assert "let the operator's dry runs through" in backoff.cause
    assert leader.writes == []
    leader.admission_refusal = ""
    await sleep(backoff.until - clock() + 1)
    assert verbs(leader) == ["evict"]


@pytest.mark.parametrize(
    ("strategy", "refusal", "writes"),
    [
        ("Surge", POLICY_ENGINE, ["release"]),  # It can be undone.
        ("Surge", 'violates PodSecurity "restricted:latest"', []),
        ("Surge", FULL_QUOTA, []),
        ("Evict", FULL_QUOTA, ["evict"]),  # The old pod's share is enough.
    ],
)
@on_virtual_time
async def test_which_refusals_of_a_new_pod_stop_a_move(lead, strategy, refusal, writes):
    leader = lead(skewed(strategy))
    leader.admission_refusal = refusal
    leader.start_planning()
    await sleep(1)
    assert (verbs(leader), list(leader.stored)) == (writes, ["Deployment/web"])


@pytest.mark.parametrize(
    ("cluster", "label"),
    [(kruise, marks.POD_NAME), (lambda: under_argo(zones(6, 0)), ZONE)],
    ids=["Kruise", "Argo"],
)
@on_virtual_time
async def test_all_pods_of_a_custom_owner_are_read_before_an_eviction(
    lead, monkeypatch, cluster, label
):
    cluster, read = cluster(), []
    cluster.put(*(replace(p, labels={**p.labels, label: p.name}) for p in cluster.pods()))
    monkeypatch.setattr(
        LiveCheck, "pods", lambda _, *query: read.append(len(cluster.snapshot.select(*query)))
    )
    leader = lead(cluster).start_planning()
    await sleep(60)
    assert (verbs(leader), read) == (["evict"], [6, 6])


@pytest.mark.parametrize(
    ("cluster", "write"),
    [(skewed, "release"), (lambda: under_argo(zones(2, 0)), "evict")],
    ids=["Deployment", "custom owner"],
)
@on_virtual_time
async def test_a_deployment_that_the_workload_owns_is_no_rollout(lead, cluster, write):
    cluster = cluster()
    parent = cluster.workload("web-h1", "ReplicaSet").owner
    cluster.with_workload("proxy", {"b1": 1}, owner=parent)
    leader = lead(cluster).start_planning()
    await sleep(60)
    assert [move.cause for record in leader.stored.values() for move in record.ended] == []
    assert verbs(leader) == [write]


async def after_first_eviction(lead, cluster):
    leader = lead(cluster).start_planning()
    await sleep(1)
    (old,) = (pod for pod in cluster.pods() if pod.terminating)
    return leader, old


@on_virtual_time
async def test_a_custom_owner_that_made_no_replacement_loses_no_more_pods_until_it_does(lead):
    cluster = kruise("StrimziPodSet")
    leader, old = await after_first_eviction(lead, cluster)
    cluster.remove(old)
    await sleep(7200)
    assert verbs(leader) == ["evict"]
    plan = leader.context.fleet.group_plan(old.namespace, "StrimziPodSet/web")
    assert "has yet to replace an evicted pod" in plan.message
    cluster.put(replace(old, uid="new", terminating=False, created=clock()))
    ShortfallTracker(leader.context, leader.queue.store).catch_up()
    await sleep(60)
    assert verbs(leader) == ["evict", "evict"]


@on_virtual_time
async def test_a_move_that_ends_beside_one_with_no_replacement_keeps_the_group_held(lead):
    cluster = kruise("CloneSet").with_rebalance(strategy="Evict", maxConcurrent=2)
    leader, old = await after_first_eviction(lead, cluster)
    new = replace(old, name="new", uid="new", terminating=False, created=clock(), node="b1")
    cluster.remove(old).put(replace(new, ready_since=None))
    await sleep(60)
    cluster.remove(*(pod for pod in cluster.pods() if pod.terminating))
    cluster.changing_policy(mode="Hold")
    await sleep(10)
    cluster.put(new).changing_policy(mode="Enforce")
    ShortfallTracker(leader.context, leader.queue.store).catch_up()
    await sleep(600)
    assert verbs(leader) == ["evict", "evict"]


@on_virtual_time
async def test_a_custom_owner_that_dropped_its_replacement_in_a_scale_in_moves_on(lead):
    cluster = kruise("CloneSet")
    leader, old = await after_first_eviction(lead, cluster)
    new = replace(old, name="new", uid="new", terminating=False, created=clock())
    cluster.remove(old).put(new := replace(new, node="b1", ready_since=None))
    await sleep(1)
    cluster.remove(new)
    await sleep(120)
    assert verbs(leader) == ["evict", "evict"]


@pytest.mark.parametrize(
    ("cluster", "timeout"),
    [(lambda: kruise("StrimziPodSet"), 2400), (lambda: under_argo(zones(6, 0)), 600)],
    ids=["Strimzi", "Argo"],
)
@on_virtual_time
async def test_an_owner_that_may_reuse_the_name_is_given_the_grace_period(lead, cluster, timeout):
    leader = lead(cluster().changing_pods(shape=shape(grace_seconds=1800))).start_planning()
    await sleep(1)
    ((move,),) = (record.moves for record in leader.stored.values())
    assert move.deadline - move.started == pytest.approx(timeout)


@pytest.mark.parametrize(("mode", "timeout"), [("ReadWriteOnce", 2400), ("ReadWriteMany", 600)])
@on_virtual_time
async def test_a_volume_that_must_first_detach_is_given_the_grace_period(lead, mode, timeout):
    cluster = skewed("Evict", allow=["PersistentVolumes"])
    for pod in cluster.changing_pods(shape=shape(grace_seconds=1800)).pods():
        cluster.with_volume(pod.name, mode=mode)
    leader = lead(cluster).start_planning()
    await sleep(1)
    ((move,),) = (record.moves for record in leader.stored.values())
    assert move.deadline - move.started == pytest.approx(timeout)


@on_virtual_time
async def test_a_rollouts_replica_set_is_read_before_an_eviction(lead, monkeypatch):
    read = []
    monkeypatch.setattr(LiveCheck, "workload", lambda _, namespace, ref: read.append(str(ref)))
    leader = lead(under_argo(zones(6, 0))).start_planning()
    await sleep(1)
    assert (verbs(leader), read) == (["evict"], ["ReplicaSet/web-h1"])
