"""The remedy for a rule that refuses a move depends on whether a new node could meet it."""

import pytest

from respread.model.marks import ZONE
from respread.model.reasons import Reason
from tests.planning.builders import hard, plan_for, reasons, shape, term, zones


@pytest.mark.parametrize(("rule", "db_on"), [("affinity", "a1"), ("anti_affinity", "b1")])
def test_no_node_is_advised_against_a_rule_that_holds_for_the_whole_zone(rule, db_on):
    cluster = zones(3, 0, shape=shape(**{rule: (term(ZONE, "db"),)}))
    plan = plan_for(cluster.with_workload("db", {db_on: 1}))
    assert plan.reason is Reason.CONSTRAINTS_CONFLICT
    assert plan.message.endswith("Relax that rule: it would refuse a new node in zone b too.")
    assert not plan_for(cluster.with_node("b2", "b")).moves


def test_one_is_against_a_rule_that_holds_for_a_host():
    cluster = zones(3, 0, shape=shape(anti_affinity=(term(of="db"),)))
    assert "add a node that meets it" in plan_for(cluster.with_workload("db", {"b1": 1})).message
    assert plan_for(cluster.with_node("b2", "b")).moves


def test_a_volume_is_not_called_a_rule_to_relax():
    cluster = zones((1, 1, 1), 1, kind="StatefulSet", shape=shape(anti_affinity=(term(),)))
    for pod in cluster.pods():
        cluster.with_volume(pod.name, pod.node[0])
    plan = plan_for(cluster.with_rebalance(allow=["PersistentVolumes"]))
    assert reasons(plan) == [Reason.CONSTRAINTS_CONFLICT]
    assert "Move the data" in plan.message
    assert not plan_for(cluster.with_node("b2", "b")).moves


def test_a_pod_that_is_only_nominated_repels_from_its_node_alone():
    cluster = zones(3, 0, shape=shape(anti_affinity=(term(ZONE, "db"),)))
    cluster.with_workload("db", {None: 1}).changing_pods("db", nominated="b1")
    assert "add a node that meets it" in plan_for(cluster).message
    assert plan_for(cluster.with_node("b2", "b")).moves


def test_and_counts_for_spread_on_its_node_alone():
    cluster = zones(2, 0, shape=shape(spreads=(hard(ZONE),)))
    for name in ("one", "two"):
        cluster.with_pod(name, None, labels={"app": "web"}, nominated="b1")
    assert "add a node that meets it" in plan_for(cluster, group="Deployment/web").message
    assert plan_for(cluster.with_node("b2", "b"), group="Deployment/web").moves
