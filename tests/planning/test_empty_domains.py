"""The advice for a domain with no usable node says when a node alone would not help."""

import pytest

from respread.model.marks import HOSTNAME, ZONE
from respread.model.objects import Volume
from respread.model.reasons import Reason
from respread.model.selector import NodeTerm, Requirement, Selector
from tests.planning.builders import plan_for, shape, soft, zones

NOT_ENOUGH = "A node alone would not help."
DRIVER_ZONE = "topology.gke.io/zone"


def declared(cluster):
    return cluster.changing_policy(constraints=[{"topologyKey": ZONE, "domains": list("abc")}])


def too_few(cluster):
    return cluster.changing_policy(constraints=[{"topologyKey": ZONE, "minDomains": 3}])


def cordoned(cluster):
    return cluster.with_node("c1", "c").with_cordoned("c1")


def pinned(*counts, key=ZONE, values=lambda node: (node[0],)):
    cluster = zones(*counts, kind="StatefulSet").with_rebalance(allow=["PersistentVolumes"])
    for pod in cluster.pods():
        term = NodeTerm(Selector.of({}, Requirement(key, "In", values(pod.node))))
        volume = Volume(name=f"pv-data-{pod.name}", node_affinity=(term,))
        cluster.with_volume(pod.name).put(volume)
    return cluster


EMPTY = pytest.mark.parametrize("empty", [declared, too_few, cordoned])


@EMPTY
@pytest.mark.parametrize("allow", [[], ["PersistentVolumes"]])
@pytest.mark.parametrize(
    "volumes", [{}, {"key": DRIVER_ZONE}, {"key": HOSTNAME, "values": lambda node: (node,)}]
)
def test_volumes_that_would_keep_every_pod_off_a_new_node_are_named(empty, allow, volumes):
    plan = plan_for(empty(pinned(3, 3, **volumes)).with_rebalance(allow=allow))
    assert plan.reason is (
        Reason.DOMAIN_UNAVAILABLE if empty is cordoned else Reason.DOMAIN_MISSING
    )
    assert f"{NOT_ENOUGH} Volumes keep web-001" in plan.message
    assert "prewarm" not in plan.message


@EMPTY
def test_so_are_protections_although_a_zones_only_pod_could_move(empty):
    cluster = empty(zones(1, 2)).with_protected("b1")
    assert f"{NOT_ENOUGH} Pod web-002 is marked" in plan_for(cluster).message
    assert not plan_for(cluster.with_node("c2", "c")).moves


@EMPTY
def test_one_pod_that_could_go_there_is_enough(empty):
    cluster = empty(pinned(3, 3).with_volume("web-001"))
    assert NOT_ENOUGH not in plan_for(cluster).message
    assert plan_for(cluster.with_node("c2", "c")).moves


@EMPTY
def test_a_regional_disk_reaches_its_second_zone(empty):
    cluster = empty(pinned(3, 3, key=DRIVER_ZONE, values=lambda node: (node[0], "c")))
    assert NOT_ENOUGH not in plan_for(cluster).message
    assert plan_for(cluster.with_node("c2", "c", {DRIVER_ZONE: "c"})).moves


@EMPTY
def test_a_node_may_be_all_that_a_pending_pod_needs(empty):
    cluster = empty(pinned(3, 3))
    first = cluster.pod("web-001")
    cluster.with_pod("web-007", None, owner=first.owner, labels=first.labels)
    assert NOT_ENOUGH not in plan_for(cluster.with_volume("web-007", "c")).message


def test_or_pods_that_an_autoscaler_is_draining():
    cluster = declared(zones((2, 0), 1)).with_taint("a1", "ToBeDeletedByClusterAutoscaler")
    assert NOT_ENOUGH not in plan_for(cluster).message


def test_or_a_pod_that_is_in_the_unavailable_zone():
    plan = plan_for(pinned(3, 3, 1).with_cordoned("c1"))
    assert plan.message.endswith("Bring one back, or add a node there.")


def test_a_volume_that_names_a_host_there_can_go_once_that_is_back():
    cluster = cordoned(pinned(3, 3, key=HOSTNAME, values=lambda node: (node, "c1")))
    assert NOT_ENOUGH not in plan_for(cluster).message
    assert plan_for(cluster.with_node("c1", "c")).moves


def test_another_workloads_pods_would_stay_whatever_their_volumes():
    front = {"tier": "front"}
    own = shape(spreads=(soft(ZONE, selector=Selector.of(front)),))
    cluster = cordoned(zones(1, 0, keys=(), labels=front, shape=own))
    cluster.with_workload("db", {"b1": 2}, kind="StatefulSet", labels=front)
    for pod in cluster.pods("db"):
        cluster.with_volume(pod.name, "b")
    message = plan_for(cluster).message
    assert NOT_ENOUGH in message and "another workload" in message
    for pod in cluster.pods("db"):
        cluster.with_volume(pod.name)
    assert plan_for(cluster).message == message


def confined(operator, *values, by="node_affinity"):
    selector = Selector.of({}, Requirement(ZONE, operator, values))
    own = shape(**{by: selector if by == "node_selector" else (NodeTerm(selector),)})
    return zones(3, 3, shape=own)


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        (lambda: declared(confined("In", "a", "b")), "rules out zone c"),
        (lambda: declared(confined("NotIn", "c")), "rules out zone c"),
        (lambda: declared(confined("In", "a", "b", by="node_selector")), "rules out zone c"),
        (lambda: too_few(confined("In", "a", "b")), "allows no other"),
    ],
)
def test_no_node_is_advised_where_the_pods_affinity_rules_it_out(cluster, words):
    plan = plan_for(cluster())
    assert plan.reason is Reason.DOMAIN_MISSING
    assert words in plan.message
    assert "Add" not in plan.message


@pytest.mark.parametrize("empty", [declared, too_few])
@pytest.mark.parametrize("affinity", [("In", "a", "b", "c"), ("NotIn", "d")])
def test_one_is_where_it_does_not(empty, affinity):
    cluster = empty(confined(*affinity))
    assert "Add" in plan_for(cluster).message
    assert plan_for(cluster.with_node("c1", "c")).moves
