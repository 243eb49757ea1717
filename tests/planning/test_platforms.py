"""Pods move only to operating systems and architectures that they are known to run on."""

import pytest
from msgspec.structs import replace

from respread.model.marks import ARCH, HOSTNAME, OS, REGION, ZONE
from respread.model.policy import Steering
from respread.model.reasons import Reason
from respread.model.selector import NodeTerm, Requirement, Selector
from respread.planning.fleet import Fleet
from respread.planning.workloads.replacement import successor
from tests.planning.builders import NAMESPACE, NOW, hard, hosts, plan_for, shape, soft, zones
from tests.planning.test_fleet import following, settle

USUAL = {OS: "linux", ARCH: "amd64"}
ARM, WINDOWS = {ARCH: "arm64"}, {OS: "windows"}
ANY_ARCH = NodeTerm(Selector.of({}, Requirement(ARCH, "In", ("amd64", "arm64"))))


def mixed(cluster, **unusual):
    for name, node in list(cluster.snapshot.nodes.items()):
        cluster.put(replace(node, labels={**node.labels, **USUAL, **unusual.get(name, {})}))
    return cluster


def targets(cluster):
    return sorted(move.target for move in plan_for(cluster).moves)


@pytest.mark.parametrize("other", [ARM, WINDOWS])
def test_a_node_of_another_platform_makes_no_domain(other):
    plan = plan_for(mixed(hosts(2, 1, 0), n3=other))
    assert (plan.reason, list(plan.measures[0].domains)) == (Reason.WITHIN_MAX_SKEW, ["n1", "n2"])


def test_a_ready_pod_proves_a_platform_and_an_unready_one_does_not():
    cluster = mixed(hosts(3, 1, 0), n2=ARM, n3=ARM)
    assert targets(cluster) == ["n3"]
    assert targets(cluster.changing_pods(on="n2", ready_since=None)) == []


def test_a_plan_follows_the_pod_that_turns_ready_on_another_platform():
    cluster = mixed(hosts(3, 1, 0), n2=ARM, n3=ARM).changing_pods(on="n2", ready_since=None)
    fleet = following(cluster)
    for ready_since in (None, NOW - 100):
        cluster.changing_pods(on="n2", ready_since=ready_since)
        settle(fleet)
    assert fleet.group_plan(NAMESPACE, "Deployment/web").moves


def with_the_only_arm_pod_unready():
    cluster = mixed(zones(2, 2, (0, 1)), c2=ARM).changing_workload(max_unavailable=1)
    assert plan_for(cluster.with_rebalance(stabilization="0s")).reason is Reason.WITHIN_MAX_SKEW
    return cluster.changing_pods(on="c2", ready_since=None)


def test_skew_that_a_platforms_only_pod_could_mend_must_last_ten_minutes():
    fleet = following(with_the_only_arm_pod_unready())
    settle(fleet, NOW + 599)
    plan = fleet.group_plan(NAMESPACE, "Deployment/web")
    assert (plan.may_move, plan.reason) == (False, Reason.STABILIZING)
    assert "on an OS or architecture that would count" in plan.message
    settle(fleet, NOW + 600)
    assert fleet.group_plan(NAMESPACE, "Deployment/web").may_move


def test_an_evacuation_does_not_wait_for_a_platforms_only_pod():
    cluster = with_the_only_arm_pod_unready().with_cordoned("a1").with_rebalance(evacuate="Always")
    plan = following(cluster).group_plan(NAMESPACE, "Deployment/web")
    assert (plan.may_move, plan.reason) == (True, Reason.EVACUATING)


@pytest.mark.parametrize("proven_later", [False, True])
@pytest.mark.parametrize("how", ["turns unready", "has terminated"])
def test_a_balanced_plan_follows_the_loss_of_a_platforms_last_proof(how, proven_later):
    cluster = mixed(hosts(1, 1, 1), n3=ARM)
    cluster.changing_pods(on="n3", node="n1" if proven_later else "n3")
    fleet = following(cluster)

    def domains():
        settle(fleet)
        return list(fleet.group_plan(NAMESPACE, "Deployment/web").measures[0].domains)

    if proven_later:
        cluster.changing_pods(on="n1", count=1, node="n3")
    cluster.changing_pods(on="n3", terminating=how == "has terminated")
    assert domains() == ["n1", "n2", "n3"]
    if how == "has terminated":
        cluster.remove(*cluster.pods(on="n3"))
    else:
        cluster.changing_pods(on="n3", ready_since=None)
    assert domains() == ["n1", "n2"]


@pytest.mark.parametrize(
    "cluster",
    [
        lambda: hosts(2, 1, 0).with_rebalance(allow=["OtherArchitectures"]),
        lambda: hosts(2, 1, 0, shape=shape(node_affinity=(ANY_ARCH,))),
        lambda: hosts(2, 1, 0, shape=shape(preferred_nodes=((1, ANY_ARCH),))),
        lambda: hosts(2, 1, 0, shape=shape(spreads=(soft(ARCH),))),
        lambda: hosts(2, 1, 0, keys=(ARCH, HOSTNAME)),
    ],
)
def test_naming_the_key_or_allowing_it_opens_other_architectures(cluster):
    assert targets(mixed(cluster(), n3=ARM)) == ["n3"]


def test_naming_the_architecture_does_not_open_another_os():
    assert targets(mixed(hosts(2, 1, 0, shape=shape(node_affinity=(ANY_ARCH,))), n3=WINDOWS)) == []


def test_the_os_in_a_pods_spec_binds_whatever_is_allowed():
    cluster = hosts(2, 1, 0, shape=shape(os="linux")).with_rebalance(allow=["OtherArchitectures"])
    assert plan_for(mixed(cluster, n3=WINDOWS)).reason is Reason.WITHIN_MAX_SKEW


def test_each_pod_of_a_group_keeps_to_its_own_os():
    cluster = mixed(hosts(3, 1, 0, shape=shape(os="linux")), n2=WINDOWS, n3=WINDOWS)
    assert "n3" not in [
        move.target
        for move in plan_for(cluster.changing_pods(on="n2", shape=shape(os="windows"))).moves
        if move.source == "n1"
    ]


def test_a_node_with_no_platform_labels_still_counts():
    assert targets(mixed(hosts(2, 1)).with_node("n3")) == ["n3"]


def test_advice_names_a_zone_that_only_its_architecture_hides():
    plan = plan_for(mixed(zones(2, 2, 0), c1=ARM))
    assert any("zone c" in advice and "OtherArchitectures" in advice for advice in plan.advice)


@pytest.mark.parametrize(("other", "steering"), [({}, Steering.NONE), (ARM, Steering.NOMINATE)])
def test_a_replacement_is_steered_past_a_node_of_another_platform(other, steering):
    cluster = mixed(zones(2, (0, 0), shape=shape(spreads=(hard(ZONE),))), b2=other)
    order = Fleet(cluster.snapshot, cluster.settings, one_shot=True).order(
        NAMESPACE, "Deployment/web", NOW
    )
    assert order.steering is steering


def test_a_placeholder_asks_for_a_node_of_the_groups_platform():
    cluster = mixed(zones(2, 2, 0), c1=ARM).changing_policy(
        constraints=[{"topologyKey": ZONE, "domains": ["a", "b", "c"]}],
        prewarm={"mode": "OnDemand"},
    )
    [placeholder] = plan_for(cluster).placeholders
    assert placeholder.domain == "c"
    assert not placeholder.shape.node_selector.matches(cluster.snapshot.nodes["c1"].labels)


@pytest.mark.parametrize("own", [{}, {ZONE: "any"}])
def test_a_replacement_lacks_the_topology_labels_that_binding_gave_the_old_pod(own):
    cluster = zones(2, 0, labels=own)
    pod = cluster.pods()[0]
    bound = replace(pod, labels={**pod.labels, ZONE: "a", REGION: "east"})
    assert successor(cluster.snapshot, bound).labels == pod.labels
