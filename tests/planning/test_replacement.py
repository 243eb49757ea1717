"""Plans are made for the replacement, which is not a copy of the old pod."""

import msgspec
import pytest
from msgspec.structs import replace

from respread.model.marks import HOSTNAME, TEMPLATE_HASH, ZONE
from respread.model.objects import Claim, Quota, Template, Volume
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.model.records import Record, Step
from respread.model.selector import NodeTerm, Selector
from respread.model.shape import HostPort, PodTerm, Toleration
from respread.planning.fleet import Fleet
from respread.planning.moves.quotas import exceeds_quota_without, requests_in
from respread.planning.scheduler import fit
from respread.planning.scheduler.view import View
from respread.planning.workloads.owners import pods_of_workload, top_owner
from respread.planning.workloads.replacement import as_released, learned_from, successor
from tests.planning.builders import (
    NAMESPACE,
    after,
    app,
    hard,
    plan_for,
    shape,
    soft,
    term,
    zones,
)
from tests.planning.test_fleet import settle

NAME_LABEL = "statefulset.kubernetes.io/pod-name"
IN_A_OR_B = tuple(NodeTerm(Selector.of({ZONE: zone})) for zone in "ab")
GPU_POOL = Selector.of({"pool": "gpu"})
TOLERANT = (Toleration("dedicated", "Exists"),)


def answered(cluster, pod=None, **differences):
    """Stores the answer of a dry run whose pod differs from the old one in these fields."""
    pod = pod or cluster.pods(on="a1")[0]
    admitted = replace(pod, **{"name": "dry-run", "node": None, **differences})
    group = str(top_owner(cluster.snapshot, pod))
    known = learned_from(cluster.snapshot, pod, admitted)
    return cluster.with_record(group, replacements=(known,) if known else ())


def resized(cluster, cpu):
    return cluster.changing_pods(shape=shape(cpu))


@pytest.mark.parametrize(("live", "template"), [(100, 150), (150, 100)])
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
def test_without_a_dry_run_it_is_the_larger_of_pod_and_template(kind, live, template):
    cluster = resized(zones(2, 1, 0, kind=kind, shape=shape(template)), live)
    assert plan_for(cluster.with_room("c1", 1)).reason is Reason.NO_CAPACITY
    assert after(plan_for(cluster.with_room("c1", 2))) == (1, 1, 1)


def test_each_resource_is_taken_from_whichever_asks_for_more():
    template = shape(requests=(("cpu", 300), ("memory", 1)), limits=(("cpu", 900),))
    live = shape(requests=(("cpu", 100), ("example.com/gpu", 1), ("memory", 5)))
    cluster = zones(1, shape=template).changing_pods(shape=live)
    new = successor(cluster.snapshot, cluster.pods()[0]).shape
    assert new.requests == (("cpu", 300), ("example.com/gpu", 1), ("memory", 5))
    assert new.limits == (("cpu", 900),)


def test_the_deployments_template_serves_where_files_lack_the_replica_set():
    cluster = resized(zones(2, 1, 0, shape=shape(150)), 100).with_room("c1", 1)
    cluster.remove(cluster.workload("web-h1", "ReplicaSet"))
    assert plan_for(cluster).reason is Reason.NO_CAPACITY


def test_a_small_pod_moves_to_a_node_that_has_no_room_for_a_large_one():
    cluster = zones(2, 1, 0, keys=(ZONE, HOSTNAME)).with_room("c1", 1)
    cluster.changing_pods(on="a1", count=1, shape=shape(1500)).with_full("a1", "b1")
    assert [move.pod for move in plan_for(cluster).moves] == [cluster.pods(on="a1")[1].name]


def test_each_planned_replacement_takes_its_own_size_from_the_target():
    plan = plan_for(answered(zones(6, 0).with_room("b1", 3), shape=shape(150)))
    assert after(plan) == (4, 2)


def test_a_replacement_that_proves_smaller_may_move():
    cluster = resized(zones(2, 1, 0), 150).with_room("c1", 1)
    assert after(plan_for(answered(cluster, shape=shape(100)))) == (1, 1, 1)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(
    ("differences", "reason", "words"),
    [
        ({"shape": shape(150)}, Reason.NO_CAPACITY, "short of cpu"),
        ({"shape": shape(requests=(("example.com/gpu", 1),))}, Reason.NO_CAPACITY, "gpu"),
        ({"shape": shape(node_selector=Selector.of({ZONE: "a"}))}, None, "node selector"),
        ({"shape": shape(node_affinity=IN_A_OR_B)}, None, "node selector or affinity"),
        ({"shape": shape(host_ports=(HostPort(80),))}, None, "port 80"),
        ({"shape": shape(anti_affinity=(term(of="proxy"),))}, None, "anti-affinity"),
        ({"shape": shape(affinity=(term(of="cache"),))}, None, "shares no"),
        ({"shape": shape(spreads=(hard("rack"),))}, None, "no label rack"),
        ({"labels": {"app": "web", "mesh": "yes"}}, None, "anti-affinity"),
        ({"claims": ("logs",)}, None, "volume logs"),
        ({"shape": shape(scheduler="batch")}, Reason.PODS_PROTECTED, "scheduler batch"),
        ({"shape": shape(resource_claims=True)}, Reason.PODS_PROTECTED, "resource claims"),
        ({"node": "a1"}, Reason.PODS_PROTECTED, "ties to node a1"),
    ],
)
def test_no_move_is_planned_to_a_node_that_refuses_the_replacement(
    kind, differences, reason, words
):
    cluster = zones(2, 1, 0, kind=kind)
    shuns_mesh = PodTerm(HOSTNAME, Selector.of({"mesh": "yes"}))
    proxy = shape(host_ports=(HostPort(80),), anti_affinity=(shuns_mesh,))
    cluster.with_pod("proxy", "c1", labels={"app": "proxy"}, shape=proxy).with_room("c1", 1)
    cluster.put(
        Claim(namespace=NAMESPACE, name="logs", volume="logs", access_modes=("ReadWriteMany",)),
        Volume(name="logs", node_affinity=IN_A_OR_B),
    )
    assert len(plan_for(cluster).moves) == 1

    plan = plan_for(answered(cluster, **differences))
    assert (plan.moves, plan.reason) == ((), reason or Reason.CONSTRAINTS_CONFLICT)
    assert words in plan.message


def test_a_replacement_that_has_lost_a_toleration_stays_off_the_tainted_node():
    cluster = zones(2, (0, 0), shape=shape(tolerations=TOLERANT))
    tainted = plan_for(cluster).moves[0].target
    plan = plan_for(answered(cluster.with_taint(tainted), shape=shape()))
    assert {move.target for move in plan.moves} == {"b1", "b2"} - {tainted}


def test_a_higher_priority_is_no_licence_to_preempt():
    cluster = zones(2, 1, 0).with_pod("batch", "c1").with_full("c1")
    assert plan_for(answered(cluster, shape=shape(priority=1000))).reason is Reason.NO_CAPACITY


def test_a_lower_priority_leaves_room_for_a_nominated_pod():
    cluster = zones(2, 1, 0, shape=shape(priority=10)).with_room("c1", 1)
    cluster.with_pod("waiting", None, nominated="c1", shape=shape(priority=5))
    assert len(plan_for(cluster).moves) == 1
    assert plan_for(answered(cluster, shape=shape())).reason is Reason.NO_CAPACITY


def test_a_gated_replacement_may_surge_and_is_evicted_for_only_on_request():
    gates = ("example.com/queue",)
    assert plan_for(answered(zones(2, 1, 0), gates=gates)).may_move
    cluster = answered(zones(2, 1, 0, kind="StatefulSet"), gates=gates)
    plan = plan_for(cluster)
    assert (plan.reason, "example.com/queue" in plan.message) == (Reason.SURGE_BLOCKED, True)
    assert plan_for(cluster.with_rebalance(strategy="Evict")).may_move


@pytest.mark.parametrize(
    "added",
    [{"node_selector": GPU_POOL}, {"node_affinity": (NodeTerm(GPU_POOL),)}],
    ids=["selector", "affinity"],
)
def test_a_gated_replacement_is_kept_to_the_nodes_that_the_old_pod_was_given(added):
    cluster = zones(4, (0, 0)).changing_pods(shape=shape(**added))
    cluster.with_node("a1", "a", {"pool": "gpu"}).with_node("b1", "b", {"pool": "gpu"})
    cluster.with_full("b1").changing_policy(prewarm={"mode": "OnDemand"})
    before = plan_for(cluster).placeholders
    plan = plan_for(answered(cluster, shape=shape(), gates=("example.com/queue",)))
    assert (plan.reason, plan.placeholders) == (Reason.PREWARMING, before)


def test_a_gated_replacement_gets_the_tolerations_that_the_old_pod_was_given():
    cluster = zones(4, 0).changing_pods(shape=shape(tolerations=TOLERANT))
    cluster.with_taint("a1").with_taint("b1")
    assert after(plan_for(answered(cluster, shape=shape(), gates=("example.com/queue",)))) == (2, 2)


def test_a_gated_replacements_own_selector_outranks_the_old_pods():
    cluster = zones(2, 1, 0).changing_pods(shape=shape(node_selector=Selector.of({ZONE: "a"})))
    new = shape(node_selector=Selector.of({ZONE: "b"}))
    answered(cluster, shape=new, gates=("example.com/queue",))
    assert successor(cluster.snapshot, cluster.pods()[0]).shape == new


def test_a_quota_is_asked_for_the_replacements_size():
    cluster = zones(2, 1, 0).with_rebalance(strategy="Surge")
    cluster.put(Quota(namespace=NAMESPACE, name="team", hard={"cpu": 400}, used={"cpu": 300}))
    assert plan_for(cluster).may_move
    assert "ResourceQuota team" in plan_for(answered(cluster, shape=shape(150))).message


@pytest.mark.parametrize(
    ("requested", "used", "limited", "stands"),
    [
        ("pods=1", "pods=3", "pods=3", False),
        ("pods=1", "pods=4", "pods=3", True),
        ("requests.cpu=100m", "requests.cpu=300m", "requests.cpu=300m", False),
        ("cpu=150m,pods=1", "cpu=300m,pods=3", "cpu=300m,pods=3", True),
        ("cpu=150m", "cpu=300m", "cpu=350m", False),
        ("limits.memory=1Gi", "limits.memory=0", "limits.memory=512Mi", True),
    ],
)
def test_whether_an_eviction_would_make_room_in_a_quota(requested, used, limited, stands):
    refusal = f"exceeded quota: team, requested: {requested}, used: {used}, limited: {limited}"
    assert exceeds_quota_without(zones(1).pods()[0], refusal) is stands


def test_only_requests_are_read_from_a_quotas_refusal():
    sizes = "count/pods=1,cpu=1500m,limits.cpu=2,pods=1,requests.example.com/gpu=1"
    refusal = f"exceeded quota: team, requested: {sizes}, used: {sizes}, limited: {sizes}"
    assert requests_in(refusal) == (("cpu", 1500), ("example.com/gpu", 1))
    assert requests_in("violates PodSecurity") == ()


def test_placeholders_take_the_replacements_size_and_selector():
    cluster = zones(2, 0).with_full("b1").changing_policy(prewarm={"mode": "OnDemand"})
    for name, node in list(cluster.snapshot.nodes.items()):
        cluster.changing_node(name, labels={**node.labels, "pool": "mesh"})
    new = shape(150, node_selector=Selector.of({"pool": "mesh"}))
    (placeholder,) = plan_for(answered(cluster, shape=new)).placeholders
    assert placeholder.shape.requests == new.requests
    assert placeholder.shape.node_selector == new.node_selector


@pytest.mark.parametrize("step", [None, Step.STARTING])
def test_other_groups_are_kept_off_the_room_that_the_replacement_needs(step):
    cluster = zones(2, 0).with_room("b1", 2)
    answered(cluster, shape=shape(150))
    if step:
        cluster.starting(plan_for(cluster).moves[0], step=step)
    cluster.with_workload("www", {"a1": 2}).with_policy("www", keys=(ZONE,))
    assert sorted(len(plan_for(cluster, name).moves) for name in ("web", "www")) == [0, not step]


def test_an_answer_like_the_estimate_is_not_stored():
    assert answered(zones(2, 1, 0)).record().replacements == ()


def test_an_answer_outlasts_a_scale_and_not_a_change_of_template():
    cluster = answered(zones(2, 1, 0, kind="ReplicaSet").with_room("c1", 1), shape=shape(150))
    cluster.changing_workload(kind="ReplicaSet", generation=7)
    assert plan_for(cluster).reason is Reason.NO_CAPACITY
    smaller = Template(labels={"app": "web"}, shape=shape(50))
    assert plan_for(cluster.changing_workload(kind="ReplicaSet", template=smaller)).may_move


def test_a_stateful_sets_pods_keep_their_own_labels_and_claims():
    cluster = zones(2, kind="StatefulSet")
    for pod in cluster.pods():
        own = {"labels": {"app": "web", NAME_LABEL: pod.name}, "claims": (f"data-{pod.name}",)}
        cluster.put(replace(pod, **own))
    first, second = cluster.pods()
    answered(cluster, first, labels={**first.labels, "mesh": "yes"})
    new = successor(cluster.snapshot, second)
    assert new.labels == {"app": "web", "mesh": "yes", NAME_LABEL: second.name}
    assert new.claims == second.claims


def test_an_answer_for_a_pod_that_admission_singles_out_does_not_hold_its_siblings():
    cluster = zones(2, 1, 0, kind="StatefulSet")
    pinned = shape(node_selector=Selector.of({ZONE: "a"}))
    first, second = cluster.changing_pods(on="a1", count=1, shape=pinned).pods(on="a1")
    plan = plan_for(answered(cluster, first, shape=replace(pinned, requests=(("cpu", 150),))))
    assert [move.pod for move in plan.moves] == [second.name]


def test_an_answer_survives_being_stored():
    new = shape(150, node_affinity=IN_A_OR_B, spreads=(hard(ZONE),), preferred_pods=((1, term()),))
    record = answered(zones(2, 1, 0), shape=new, gates=("example.com/queue",)).record()
    assert msgspec.json.decode(msgspec.json.encode(record), type=Record) == record


def test_room_that_is_freed_for_the_larger_replacement_wakes_the_plan():
    cluster = zones(2, 1, 0).with_pod("other", "c1").with_room("c1", 1)
    fleet = Fleet(cluster.snapshot, cluster.settings, one_shot=True)
    cluster.listeners.append(fleet.note)

    def reason():
        settle(fleet)
        return fleet.plan(NAMESPACE, "web").reason

    assert reason() is Reason.REBALANCING
    answered(cluster, shape=shape(150))
    assert reason() is Reason.NO_CAPACITY
    cluster.remove(cluster.pod("other"))
    assert reason() is Reason.REBALANCING


BY_REVISION = {"match_label_keys": (TEMPLATE_HASH,)}


def crowded_zone(**fields):
    spreads = (hard(ZONE, **fields), soft(HOSTNAME, **fields))
    return zones(
        (2, 1, 0), (1, 1), (1, 1), keys=(), shape=shape(spreads=spreads), max_unavailable=0
    )


def test_a_constraint_on_the_revision_does_not_count_the_released_pod():
    plan = plan_for(crowded_zone(**BY_REVISION))
    assert plan.may_move
    assert [(m.source, m.target, m.strategy) for m in plan.moves] == [("a1", "a3", Strategy.SURGE)]


def test_a_constraint_on_all_revisions_counts_the_released_pod():
    assert plan_for(crowded_zone()).reason is Reason.SURGE_BLOCKED


def test_a_released_pod_keeps_its_own_anti_affinity():
    apart = shape(anti_affinity=(PodTerm(ZONE, app(), **BY_REVISION),))
    cluster = zones((1, 0), shape=apart)
    old = as_released(cluster.pods()[0])
    view = View(cluster.put(old).snapshot)
    assert not fit.fits(view, successor(cluster.snapshot, old), "a2")


def test_the_pods_to_dry_run_are_of_every_revision_and_of_no_other_workload():
    cluster = zones(1, 1).with_revision("web", "h2", {"a1": 1})
    own, web = {pod.name for pod in cluster.pods()}, cluster.workload().ref
    cluster.with_workload("zk", {"a1": 1}, kind="StatefulSet", owner=web)
    found = {pod.name for pod in pods_of_workload(cluster.snapshot, NAMESPACE, web)}
    assert (len(found), found) == (3, own)
