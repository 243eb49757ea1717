"""What is counted and reported, and the reasons given for skew that remains."""

import pytest

from respread.model.marks import HOSTNAME, TEMPLATE_HASH, ZONE
from respread.model.plan import LISTED_EMPTY_DOMAINS
from respread.model.reasons import Reason
from respread.model.selector import Selector
from tests.planning.builders import (
    Cluster,
    after,
    hard,
    hosts,
    owner,
    plan_for,
    reasons,
    shape,
    soft,
    term,
    zones,
)
from tests.planning.solving import solved


def with_zone_rule(cluster, **fields):
    return cluster.changing_policy(constraints=[{"topologyKey": ZONE, **fields}])


def message(plan):
    [blocker] = plan.blockers
    return blocker.message


def test_pods_count_whether_ready_or_not_but_only_when_bound():
    cluster = zones(2, 1).changing_pods(ready_since=None).changing_pods(count=1, node=None)
    plan = solved(cluster)
    assert (plan.measures[0].domains, plan.pods, plan.pending) == ({"a": 1, "b": 1}, 2, 1)


def test_a_node_outside_the_node_selector_makes_no_domain():
    plan = solved(zones(2, 0, shape=shape(node_selector=Selector.of({ZONE: "a"}))))
    assert (plan.measures[0].domains, plan.blockers) == ({"a": 2}, ())


@pytest.mark.parametrize(
    "taint",
    [
        "node.kubernetes.io/disk-pressure",
        "karpenter.sh/disrupted",
        "ToBeDeletedByClusterAutoscaler",
    ],
)
def test_an_unavailable_node_is_no_host_but_its_pods_count_in_its_zone(taint):
    plan = solved(zones((1, 1), (1, 1), keys=(ZONE, HOSTNAME)).with_taint("a2", taint))
    assert plan.measures[0].domains == {"a": 2, "b": 2}
    assert list(plan.measures[1].domains) == ["a1", "b1", "b2"]


def test_pods_are_not_hidden_on_a_node_that_lacks_the_key():
    plan = solved(zones(3, 0).with_full("b1").with_node("bare"))
    assert plan.moves == ()


def test_a_key_that_no_node_has_is_pointed_out_and_spoils_no_other():
    plan = solved(hosts(2, 0, keys=("rack", HOSTNAME)))
    assert after(plan, 1) == (1, 1)
    assert "has the label rack" in plan.advice[0]


def test_only_so_many_empty_domains_are_listed():
    [measure] = solved(hosts(1, *[0] * 50)).measures
    assert len(measure.domains) == 1 + LISTED_EMPTY_DOMAINS
    assert measure.unlisted_empty == 50 - LISTED_EMPTY_DOMAINS


def test_a_declared_domain_counts_as_empty_while_the_rest_is_balanced():
    plan = solved(with_zone_rule(zones(5, 1), domains=["a", "b", "c"]))
    assert after(plan) == (3, 3, 0)
    assert (plan.measures[0].skew_after, plan.measures[0].missing) == (3, ("c",))
    assert reasons(plan) == [Reason.DOMAIN_MISSING]
    assert "zone c" in message(plan)


def test_unmet_min_domains_asks_for_the_names():
    plan = solved(with_zone_rule(zones(3, 3), minDomains=3))
    assert (plan.measures[0].skew, reasons(plan)) == (3, [Reason.DOMAIN_MISSING])
    assert "spec.constraints[].domains" in message(plan)
    assert solved(with_zone_rule(zones(1, 1), minDomains=3)).blockers == ()


def test_the_pods_own_min_domains_limits_what_can_be_balanced():
    plan = solved(zones(6, 0, keys=(), shape=shape(spreads=(hard(ZONE, min_domains=3),))))
    assert after(plan) == (5, 1)
    assert reasons(plan) == [Reason.DOMAIN_MISSING, Reason.CONSTRAINTS_CONFLICT]


def test_the_zones_that_are_up_are_balanced():
    plan = solved(zones(5, 1, 0).with_cordoned("c1"))
    assert after(plan) == (3, 3, 0)
    assert "zone c is cordoned (c1)" in message(plan)


def test_pods_on_a_node_that_is_not_ready_stay():
    plan = solved(zones((4, 0), 0).with_not_ready("a1"))
    assert (plan.moves, reasons(plan)) == ((), [Reason.DOMAIN_UNAVAILABLE])
    assert "NotReady node a1" in message(plan)


def test_protected_pods_are_named_with_their_remedy():
    plan = solved(zones(6, 0).with_protected("a1", 5))
    assert (after(plan), reasons(plan)) == ((5, 1), [Reason.PODS_PROTECTED])
    assert message(plan).startswith("Pod web-001 is marked respread.io/protect.")
    assert "Remove respread.io/protect" in message(plan)


def test_protection_is_not_blamed_where_lifting_it_would_not_help():
    plan = solved(zones(6, 0).with_protected("a1", 1).with_full("b1"))
    assert reasons(plan) == [Reason.NO_CAPACITY]


def test_two_causes_that_must_both_go_are_both_given():
    plan = solved(zones(6, 0).with_protected("a1").with_full("b1"))
    assert reasons(plan) == [Reason.PODS_PROTECTED, Reason.NO_CAPACITY]


def test_volumes_that_tie_pods_to_a_zone_are_named():
    cluster = zones(4, 0, kind="StatefulSet").with_rebalance(allow=["PersistentVolumes"])
    for pod in cluster.pods():
        cluster.with_volume(pod.name, zone=None if pod.name == "web-004" else "a")
    plan = solved(cluster)
    assert [move.pod for move in plan.moves] == ["web-004"]
    assert reasons(plan) == [Reason.VOLUME_PINNED]
    assert "volume pv-data-web-001" in message(plan)


def test_the_pod_with_the_anti_affinity_conflict_is_named():
    cluster = zones(2, 0).with_workload("db", {"b1": 1}, shape=shape(anti_affinity=(term(),)))
    plan = solved(cluster)
    assert reasons(plan) == [Reason.CONSTRAINTS_CONFLICT]
    assert "pod shop/db-003" in message(plan)
    assert plan.wants_room


def test_other_pods_that_an_own_constraint_selects_count_but_stay():
    cluster = zones(1, 1, keys=(), shape=shape(spreads=(soft(ZONE),)))
    for number in range(4):
        cluster.with_pod(f"job-{number}", "a1", labels={"app": "web"}, owner=owner("Job", "job"))
    plan = solved(cluster)
    assert (after(plan), reasons(plan)) == ((4, 2), [Reason.PODS_PROTECTED])
    assert [move.pod for move in plan.moves] == ["web-001"]


def test_a_constraint_that_counts_tainted_nodes_gets_advice():
    def advice(**fields):
        cluster = hosts(1, 0, shape=shape(spreads=(hard(HOSTNAME, **fields),)))
        return solved(cluster.with_taint("n2")).advice

    assert "nodeTaintsPolicy: Honor" in advice()[0]
    assert advice(honor_taints=True) == ()


def test_a_constraint_that_mixes_revisions_gets_advice_when_skewed():
    def advice(*counts, **fields):
        return solved(zones(*counts, shape=shape(spreads=(hard(ZONE, **fields),)))).advice

    assert "matchLabelKeys" in advice(3, 1)[0]
    assert advice(2, 2) == advice(3, 1, match_label_keys=(TEMPLATE_HASH,)) == ()


def test_a_cause_that_holds_back_two_constraints_is_told_once():
    keys = (ZONE, HOSTNAME)
    protected = solved(zones((3, 0), 0, 0, keys=keys).with_protected("a1"))
    assert reasons(protected) == [Reason.PODS_PROTECTED]
    assert "in zone b" in message(solved(zones(3, 0, keys=keys).with_full("b1")))


@pytest.mark.parametrize("tainted", [False, True])
def test_pods_on_a_node_in_no_domain_do_not_pass_for_well_spread(tainted):
    cluster = zones(0, 0, 4, keys=(ZONE, HOSTNAME))
    plan = plan_for(cluster.with_taint("c1") if tainted else cluster.with_node("c1"))
    assert plan.moves == ()
    assert "not counting 4 pods" in plan.message
    assert "Pods on node c1 are not counted" in plan.advice[0]


def test_pods_on_a_cordoned_host_call_for_no_advice():
    assert solved(hosts(1, 1, 3).with_cordoned("n3")).advice == ()


def test_a_misspelt_key_shows_in_the_message():
    plan = plan_for(zones(4, 0, keys=("zone",)))
    assert "no node that these pods can use has the label zone" in plan.message


def test_a_canary_is_not_advised_to_count_only_its_own_revision():
    shared = shape(spreads=(soft(ZONE, selector=Selector.of({"tier": "front"})),))
    fields = {"shape": shared, "labels": {"tier": "front"}}
    cluster = zones(3, 0, keys=(), **fields).with_workload("canary", {"a1": 1}, **fields)
    plan = solved(cluster.changing_policy(selector={}))
    assert (len(plan.moves), plan.advice) == (2, ())


def test_a_plan_that_is_cut_short_says_so():
    cluster = Cluster().with_policy(keys=(ZONE, "power", "switch"))
    for number in range(60):
        labels = {"power": "xy"[number % 2], "switch": "pq"[number // 30]}
        cluster.with_node(f"n{number}", "abc"[number % 3], labels)
    plan = solved(cluster.with_workload("web", {f"n{3 * n}": 60 for n in range(20)}))
    assert 1 < plan.measures[0].skew_after < plan.measures[0].skew
    assert "only the first part of the plan" in plan.advice[0]
