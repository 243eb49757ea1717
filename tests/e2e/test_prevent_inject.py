"""`prevent.injectConstraints`: the webhook gives new pods the policy's constraints."""

import pytest

from tests.e2e.kit import HOST, ZONE, deployment, policy, stateful_set, wait_for
from tests.e2e.kit.moves import PREFERS_A
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.readers import pod_writes
from tests.e2e.risk_cases import mounting, volume


def inject(cluster, how, constraints=(ZONE,)):
    cluster.apply(policy(constraints=constraints, prevent={"injectConstraints": how}))
    cluster.wait_webhook()


def constraints_of(pod):
    return {each["topologyKey"]: each for each in pod["spec"].get("topologySpreadConstraints", [])}


@pytest.mark.parametrize(
    ("how", "affinity"),
    [("DoNotSchedule", PREFERS_A), ("ScheduleAnyway", {})],
    ids=["hard", "soft"],
)
def test_pods_are_born_spread_and_a_rolling_update_needs_no_move(cluster, operator, how, affinity):
    # Left alone, the scheduler would fill the zone that has the most nodes.
    cluster.add_zones({"a": 6, "b": 1, "c": 1})
    inject(cluster, how)
    seen = cluster.record()
    cluster.apply(deployment(replicas=6, affinity=affinity))
    cluster.wait_available()
    assert cluster.spread() == {"a": 2, "b": 2, "c": 2}

    cluster.kubectl("set", "image", "deployment/web", "app=app:2")
    cluster.wait_available()
    assert cluster.spread() == {"a": 2, "b": 2, "c": 2}
    settle(cluster, [2, 2, 2])
    assert (len(seen.created), evictions(operator), pod_writes(operator)) == (12, [], [])
    assert {constraints_of(pod)[ZONE]["whenUnsatisfiable"] for pod in cluster.pods()} == {how}
    assert not constraints_of(cluster.get("deployments", "web")["spec"]["template"])


def test_only_replicas_that_share_a_disk_lose_the_hard_constraint(cluster, operator):
    cluster.add_zones("ab")
    for name in ("shared", "data-web-0", "data-web-1"):
        disk, claim = volume(name, "ab", "ReadWriteOnce")
        del disk["spec"]["nodeAffinity"]
        cluster.apply(disk, claim)
    inject(cluster, "DoNotSchedule")
    own = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim["spec"]}]}

    def second_pod_gets(**options):
        cluster.apply(stateful_set("web", replicas=2, **options))
        cluster.wait_available("web", "StatefulSet")
        return constraints_of(cluster.get("pods", "web-1"))[ZONE]["whenUnsatisfiable"]

    assert second_pod_gets(spec=own) == "DoNotSchedule"
    cluster.delete("statefulsets", "web")
    wait_for(lambda: not cluster.pods(terminating=True), "the pods to go")
    assert second_pod_gets(pod_spec=mounting("shared")) == "ScheduleAnyway"


def test_pods_run_although_only_a_tainted_pool_has_the_key(cluster, operator):
    cluster.add_zones("ab")
    cluster.add_node("gpu1", "a", labels={"capacity": "spot"}, taints=["gpu"])
    inject(cluster, "DoNotSchedule", [ZONE, "capacity"])
    cluster.apply(deployment(replicas=2))
    cluster.wait_available()
    for pod in cluster.pods():
        modes = {key: each["whenUnsatisfiable"] for key, each in constraints_of(pod).items()}
        assert modes == {ZONE: "DoNotSchedule", "capacity": "ScheduleAnyway"}


def test_a_pods_own_constraint_stays_as_it_is(cluster, operator):
    cluster.add_zones("abc")
    inject(cluster, "DoNotSchedule", [ZONE, HOST])
    web = cluster.apply(deployment(replicas=3, soft=ZONE, spread={"maxSkew": 3}))
    cluster.apply(deployment("bystander"))
    cluster.wait_available()
    cluster.wait_available("bystander")
    own = constraints_of(web["spec"]["template"])[ZONE]
    for pod in cluster.pods("web"):
        first, added = pod["spec"]["topologySpreadConstraints"]
        assert first == own
        assert (added["topologyKey"], added["whenUnsatisfiable"]) == (HOST, "DoNotSchedule")
    assert not constraints_of(*cluster.pods("bystander"))
