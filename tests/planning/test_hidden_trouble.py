"""A skew within its limit is not green while pods are Pending, stranded or uncounted."""

import pytest

from respread.model.marks import HOSTNAME, ZONE
from respread.model.plan import PlannedMove
from respread.model.reasons import Reason
from respread.model.records import Step
from respread.model.selector import Requirement, Selector
from respread.model.shape import HostPort
from respread.planning.scheduler.fit import fits
from respread.planning.scheduler.view import View
from tests.planning.builders import (
    NOW,
    hard,
    hosts,
    plan_for,
    policy_plan_for,
    reasons,
    shape,
    term,
    zones,
)


def with_pending(cluster, count=1):
    sample = cluster.pods()[0]
    like = {"owner": sample.owner, "labels": sample.labels, "shape": sample.shape}
    for number in range(count):
        cluster.with_pod(f"web-new-{number}", None, **like)
    return cluster.changing_workload(replicas=len(cluster.pods()))


def third_zone_full(**fields):
    cluster = zones(1, 1, 0, shape=shape(spreads=(hard(ZONE, **fields),)))
    return with_pending(cluster.with_full("c1"), 7)


def test_pods_that_a_full_zone_keeps_pending_are_told_with_the_setting_that_binds_them():
    plan = plan_for(third_zone_full())
    assert (plan.reason, reasons(plan)) == (Reason.PODS_PENDING, [Reason.PODS_PENDING])
    assert not policy_plan_for(third_zone_full()).reason.balanced
    for words in ("7 pods", "zone c", "node c1 is short of cpu", "pending.whenSkewed"):
        assert words in plan.message


def test_the_setting_that_is_named_binds_them_once_they_have_waited():
    cluster = third_zone_full().with_settings(allow_binding=True)
    cluster.changing_policy(pending={"whenSkewed": "ScheduleAnyway"})
    assert len(plan_for(cluster).bindings) == 7
    waiting = plan_for(cluster.changing_pods(on=None, unschedulable_since=NOW))
    assert (waiting.reason, waiting.bindings) == (Reason.PODS_PENDING, ())
    assert "spec.pending.after" in waiting.message and "whenSkewed" not in waiting.message


def test_min_domains_is_named_where_it_keeps_a_pod_pending():
    plan = plan_for(with_pending(zones(1, 1, shape=shape(spreads=(hard(ZONE, min_domains=3),)))))
    assert plan.reason is Reason.PODS_PENDING
    assert "minDomains 3, and nodes make 2" in plan.message and "whenSkewed" in plan.message


def pending_in(*counts, min_domains=None, **fields):
    own = shape(spreads=(hard(ZONE, min_domains=min_domains),), **fields)
    return with_pending(zones(*counts, shape=own))


A_OR_B = Selector.of({}, Requirement(ZONE, "In", ("a", "b")))


@pytest.mark.parametrize(
    ("cluster", "remedy"),
    [
        (pending_in(2, 1).with_volume("web-new-0", "a"), "Loosen"),
        (pending_in(1, 0, affinity=(term(ZONE, "db"),)).with_workload("db", {"a1": 1}), "Loosen"),
        (pending_in(1, 1, min_domains=3, node_selector=A_OR_B), "Lower minDomains"),
        (pending_in(1, 1, min_domains=3).with_volume("web-new-0", "a"), "Lower minDomains"),
    ],
)
def test_no_node_is_advised_in_a_zone_that_the_pending_pod_could_not_use(cluster, remedy):
    message = plan_for(cluster).message
    assert f". {remedy}" in message and "Add a node" not in message and "whenSkewed" in message
    cluster.with_node("b2", "b").with_node("c1", "c")
    assert not fits(View(cluster.snapshot), cluster.pod("web-new-0"), "b2")
    assert not fits(View(cluster.snapshot), cluster.pod("web-new-0"), "c1")


def test_one_is_if_a_rule_closes_only_some_of_the_emptiest_zones():
    cluster = pending_in(1, 0, 0, anti_affinity=(term(ZONE, "db"),)).with_full("c1")
    assert "Add a node there" in plan_for(cluster.with_workload("db", {"b1": 1})).message


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        (zones(1, 1).with_full("a1", "b1"), "short of cpu"),
        (zones(1, 1, shape=shape(spreads=(hard(ZONE),))).with_full("a1", "b1"), "short of cpu"),
        (zones(1, 1, shape=shape(anti_affinity=(term(),))), "anti-affinity"),
        (zones(1, 1, shape=shape(host_ports=(HostPort(80),))), "has port 80"),
        (zones(1, 1, shape=shape(affinity=(term(of="db"),))), "matches app=db"),
        (zones(1, 1).with_cordoned("a1", "b1"), "is cordoned"),
        (zones(1, 1, shape=shape(spreads=(hard("rack"),))), "no label rack"),
        (zones(1, 1), "see the pod's Events"),
        (zones(1, 1, shape=shape(scheduler="other")), "another scheduler"),
    ],
)
def test_other_causes_are_named_without_a_setting_that_would_not_help(cluster, words):
    plan = plan_for(with_pending(cluster))
    assert plan.reason is Reason.PODS_PENDING
    assert words in plan.message and "whenSkewed" not in plan.message


def test_a_group_whose_every_pod_is_pending_is_not_green():
    nowhere = shape(node_selector=Selector.of({"pool": "gone"}))
    plan = plan_for(zones(2, 0, shape=nowhere).changing_pods(node=None, unschedulable_since=NOW))
    assert plan.reason is Reason.PODS_PENDING and "node selector" in plan.message


@pytest.mark.parametrize(
    "fields",
    [{"unschedulable_since": None}, {"gates": ("x",)}, {"nominated": "a1"}, {"terminating": True}],
)
def test_a_pod_that_the_scheduler_has_not_given_up_on_is_no_trouble(fields):
    cluster = with_pending(zones(1, 1)).changing_pods(on=None, **fields)
    assert plan_for(cluster).reason is Reason.WITHIN_MAX_SKEW


def test_our_own_replacement_is_not_reported_as_pending():
    cluster = zones(2, 0)
    cluster.starting(PlannedMove(pod="web-001", source="a1", target="b1"), step=Step.PLACING)
    plan = plan_for(cluster.changing_pods(on=None, unschedulable_since=NOW))
    assert (plan.reason, plan.blockers, plan.advice) == (Reason.REBALANCING, (), ())


def test_under_another_reason_the_advice_names_the_setting():
    cluster = zones(3, 3, 0, shape=shape(spreads=(hard(ZONE),))).with_full("c1")
    plan = plan_for(with_pending(cluster))
    assert reasons(plan) == [Reason.NO_CAPACITY]
    assert "pending.whenSkewed" in plan.advice[0]


def test_pending_pods_are_a_blocker_beside_a_lost_zone_that_shows_no_skew():
    cluster = zones(1, 1, 1, shape=shape(spreads=(hard(ZONE),))).with_not_ready("c1")
    plan = plan_for(with_pending(cluster))
    assert plan.reason is Reason.DOMAIN_UNAVAILABLE
    assert reasons(plan) == [Reason.DOMAIN_UNAVAILABLE, Reason.PODS_PENDING]


@pytest.mark.parametrize(
    ("settings", "mode", "reason"),
    [
        ({}, "Enforce", Reason.NOT_PERMITTED),
        ({"allow_binding": True, "paused": True}, "Enforce", Reason.PAUSED),
        ({"allow_binding": True}, "Observe", Reason.OBSERVING),
        ({"allow_binding": True}, "Hold", Reason.HOLDING),
    ],
)
def test_pending_pods_are_a_blocker_while_their_binding_is_held_back(settings, mode, reason):
    cluster = third_zone_full().with_settings(**settings)
    plan = plan_for(cluster.changing_policy(mode=mode, pending={"whenSkewed": "ScheduleAnyway"}))
    assert (plan.reason, reasons(plan)) == (reason, [reason, Reason.PODS_PENDING])
    assert "zone c" in plan.blockers[1].message and "is bound" not in plan.blockers[1].message


def test_pending_pods_are_a_blocker_beside_a_held_skew_which_raises_no_alert():
    cluster = zones(3, 3, 0, shape=shape(spreads=(hard(ZONE),))).with_not_ready("c1")
    with_pending(cluster).with_settings(allow_binding=True)
    plan = plan_for(cluster.changing_policy(mode="Hold", pending={"whenSkewed": "ScheduleAnyway"}))
    assert reasons(plan) == [Reason.HOLDING, Reason.DOMAIN_UNAVAILABLE, Reason.PODS_PENDING]


def test_pending_pods_are_a_blocker_while_another_group_silences_the_policys_skew_alert():
    cluster = zones(3, 3, 0, shape=shape(spreads=(hard(ZONE),))).with_not_ready("c1")
    with_pending(cluster).with_workload("api", {"a1": 4})
    cluster.with_policy(keys=(ZONE,), selector={}, mode="Hold")
    assert plan_for(cluster, group="Deployment/api").reason is Reason.HOLDING
    plan = plan_for(cluster, group="Deployment/web")
    assert reasons(plan) == [Reason.DOMAIN_UNAVAILABLE, Reason.PODS_PENDING]


@pytest.mark.parametrize("keys", [(ZONE,), (ZONE, HOSTNAME), ()])
def test_a_lost_zone_shows_at_once_while_its_pods_are_still_bound(keys):
    plan = plan_for(zones((1, 1), (1, 1), (1, 1), keys=keys).with_not_ready("c1", "c2"))
    assert (plan.reason, plan.moves) == (Reason.DOMAIN_UNAVAILABLE, ())
    assert "zone c is NotReady (c1 and c2)" in plan.message and len(plan.blockers) == 1


def test_a_lost_host_shows_only_under_a_host_rule():
    def lose(keys):
        return plan_for(zones((1, 1), (1, 1), keys=keys).with_not_ready("a2"))

    assert "NotReady node a2" in lose((ZONE, HOSTNAME)).message
    assert lose((ZONE,)).reason is Reason.WITHIN_MAX_SKEW


def test_neither_a_cordoned_zone_nor_a_lost_one_with_none_of_the_pods_is_trouble():
    assert plan_for(zones(2, 2, 2).with_cordoned("c1")).reason is Reason.WITHIN_MAX_SKEW
    assert plan_for(zones(1, 1, 0).with_not_ready("c1")).reason is Reason.WITHIN_MAX_SKEW


@pytest.mark.parametrize(
    ("cluster", "reason", "words"),
    [
        (zones(4, 0, keys=("zone",)), Reason.DOMAIN_MISSING, "has the label zone"),
        (zones(0, 0, 4).with_node("c1"), Reason.DOMAIN_MISSING, "4 pods on node c1"),
        (zones(0, 0, 4).with_taint("c1"), Reason.DOMAIN_MISSING, "4 pods on node c1"),
        (hosts(2, keys=()).changing_node("n1", labels={}), Reason.DOMAIN_MISSING, "the label"),
        (hosts(3, 0).with_cordoned("n1"), Reason.DOMAIN_UNAVAILABLE, "cordoned"),
    ],
)
def test_a_group_whose_pods_no_constraint_counts_is_not_green(cluster, reason, words):
    plan = plan_for(cluster)
    assert (plan.reason, plan.moves) == (reason, ())
    assert words in plan.message


def test_a_few_uncounted_pods_are_only_mentioned():
    plan = plan_for(zones(2, 2, 1).with_node("c1"))
    assert plan.reason is Reason.WITHIN_MAX_SKEW and "not counting 1 pod" in plan.message
