import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.objects import Claim, Volume
from respread.model.policy import Allow
from respread.model.reasons import Reason
from respread.planning.workloads.protections import protection
from tests.planning.builders import NAMESPACE, NOW, hosts, owner, plan_for, shape


def verdict(cluster, now=NOW):
    return protection(cluster.snapshot, cluster.pod("web-001"), cluster.policy(), now)


def with_argo_rollout(cluster):
    rollout = owner("Rollout", "web", "argoproj.io/v1alpha1")
    return cluster.changing_workload("web-h1", "ReplicaSet", owner=rollout)


@pytest.mark.parametrize(
    "kind", ["Deployment", "ReplicaSet", "StatefulSet", "ReplicationController"]
)
def test_the_pods_of_the_usual_controllers_may_move(kind):
    assert verdict(hosts(2, kind=kind)) is None


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"owner": None}, "no controller"),
        ({"owner": owner("DaemonSet", "agent")}, "DaemonSet/agent"),
        ({"owner": owner("Job", "load", "batch/v1")}, "Job/load"),
        ({"mirror": True}, "static pod"),
        ({"protected_by": "karpenter.sh/do-not-disrupt"}, "karpenter.sh/do-not-disrupt"),
        ({"labels": {marks.PROTECT: "true"}}, marks.PROTECT),
        ({"shape": shape(scheduler="volcano")}, "volcano"),
        ({"shape": shape(resource_claims=True)}, "resource claims"),
        ({"shape": shape(inline_disks=True)}, "disk"),
        ({"claims": ("lost",)}, "lost, which was not found"),
    ],
)
def test_some_pods_stay_whatever_the_policy_allows(fields, words):
    cluster = hosts(2).changing_pods(**fields).with_rebalance(allow=list(Allow))
    assert words in verdict(cluster).why


@pytest.mark.parametrize(
    ("allow", "change"),
    [
        (Allow.HOST_PATH, lambda c: c.changing_pods(shape=shape(host_path=True))),
        (Allow.PERSISTENT_VOLUMES, lambda c: c.with_volume("web-001")),
        (Allow.PERSISTENT_VOLUMES, lambda c: c.changing_pods(shape=shape(ephemeral_volumes=True))),
        (Allow.SYSTEM_CRITICAL, lambda c: c.changing_pods(shape=shape(priority=2_000_000_000))),
        (Allow.CUSTOM_OWNERS, with_argo_rollout),
        (
            Allow.CUSTOM_OWNERS,
            lambda c: c.changing_pods(owner=owner("StatefulSet", "web", "apps.kruise.io/v1beta1")),
        ),
    ],
)
def test_others_stay_until_the_policy_allows_them(allow, change):
    cluster = change(hosts(2)).with_rebalance(allow=[each for each in Allow if each is not allow])
    assert allow in verdict(cluster).remedy
    assert verdict(cluster.with_rebalance(allow=[allow])) is None


def test_a_claim_that_is_unbound_or_has_no_known_volume_protects():
    cluster = hosts(2).with_volume("web-001", claim="data").with_rebalance(allow=list(Allow))
    assert "pv-data" in verdict(cluster.remove(Volume(name="pv-data"))).why
    assert "not bound" in verdict(cluster.put(Claim(namespace=NAMESPACE, name="data"))).why


def test_a_template_that_names_a_node_protects():
    cluster = hosts(2, kind="StatefulSet")
    template = replace(cluster.workload(kind="StatefulSet").template, node_name="n1")
    assert (
        "nodeName"
        in verdict(cluster.changing_workload(kind="StatefulSet", template=template)).remedy
    )


def test_a_protection_for_a_time_ends_and_the_plan_wakes_for_it():
    cluster = hosts(2, 0).changing_pods(protected_by="do-not-disrupt", protected_until=NOW + 90)
    plan = plan_for(cluster)
    assert (plan.reason, plan.wake_at) == (Reason.PODS_PROTECTED, NOW + 90)
    assert plan_for(cluster, now=NOW + 90).may_move
