"""Beside the real HPA controller, a move raises no replica count."""

import pytest
from click.testing import CliRunner

from respread.cli.main import cli
from respread.sandbox.metrics_server import MetricsServer, hpa
from respread.sandbox.objects import is_ready
from tests.e2e.kit import ZONE, deployment, policy, rolling, wait_for
from tests.e2e.kit.moves import stored_record
from tests.e2e.kit.outcomes import evictions

REQUESTS = {"cpu": "100m", "memory": "100Mi"}
HPAS = "horizontalpodautoscalers"


def replicas(cluster):
    return cluster.get("deployments", "web")["spec"]["replicas"]


def autoscaled(cluster, usage, max_replicas=10, **targets):
    """Three pods in one of three zones, slow enough to turn available for the HPA to act."""
    cluster.add_zones("abc")
    spec = {"minReadySeconds": 4}
    web = deployment("web", soft=ZONE, requests=REQUESTS, spec=spec, strategy=rolling(1, 0))
    cluster.place(web, {"a1": 3})
    metrics = cluster.cleanup.enter_context(MetricsServer(cluster.sandbox, usage))
    # By default an HPA goes on acting on its highest recommendation of the last five minutes.
    at_once = {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}
    cluster.apply(hpa("web", min_replicas=3, max_replicas=max_replicas, spec=at_once, **targets))

    def has_reading():
        readings = cluster.get(HPAS, "web").get("status", {}).get("currentMetrics") or []
        return readings and all(each["type"] for each in readings)

    wait_for(has_reading, "the HPA's first reading")
    return metrics


def test_no_surge_starts_while_it_would_raise_a_memory_hpa(cluster, operator):
    metrics = autoscaled(cluster, lambda pod: {"memory": "68Mi"}, memory=80)
    cluster.apply(policy("web"))
    blocked = cluster.wait_reason("web", "SurgeBlocked", timeout=30)
    assert "HorizontalPodAutoscaler web" in blocked["message"]
    assert (replicas(cluster), cluster.spread("web")["a"]) == (3, 3)
    live = ["plan", "--kubeconfig", str(cluster.kubeconfig), "-n", cluster.namespace]
    assert "HorizontalPodAutoscaler web" in CliRunner().invoke(cli, live).output

    recorder = cluster.record("web")
    metrics.usage = lambda pod: {"memory": "55Mi"}
    cluster.wait_spread("web", [1, 1, 1])
    assert (replicas(cluster), recorder.dip) == (3, 0)


def test_no_pod_is_evicted_while_the_hpa_would_count_it_as_it_terminates(cluster, operator):
    queue = {"metric": {"name": "queue"}, "target": {"type": "Value", "value": "100"}}
    cluster.add_zones("ab")
    cluster.place(deployment("web", soft=ZONE, strategy=rolling(1, 1)), {"a1": 3})
    metrics = MetricsServer(cluster.sandbox, lambda pod: None, external={"queue": "85"})
    cluster.cleanup.enter_context(metrics)
    cluster.apply(hpa(min_replicas=3, spec={"metrics": [{"type": "External", "external": queue}]}))
    metrics.wait_readings()
    cluster.hold_termination()
    cluster.apply(policy("web"))
    blocked = cluster.wait_reason("web", "SurgeBlocked", timeout=30)
    assert "an eviction could raise HorizontalPodAutoscaler web" in blocked["message"]
    assert (replicas(cluster), evictions(operator)) == (3, [])

    # What it has avoided.
    cluster.apply(policy("web", rebalance={"strategy": "Evict"}))
    wait_for(lambda: replicas(cluster) > 3, "the HPA to count the terminating pod")


def test_a_workload_that_shares_its_cpu_load_surges(cluster, operator):
    def usage(pod):
        return {"cpu": f"{204 // sum(map(is_ready, cluster.pods('web')))}m"}

    autoscaled(cluster, usage, cpu=80)
    recorder = cluster.record("web")
    cluster.apply(policy("web"))
    cluster.wait_spread("web", [1, 1, 1])
    cluster.wait_reason("web", "WithinMaxSkew")
    cluster.wait_no_leftovers()
    assert (replicas(cluster), recorder.moves, recorder.dip) == (3, 2, 0)


def test_a_scale_up_that_the_formula_did_not_foresee_is_not_provoked_again(cluster, operator):
    metrics = autoscaled(cluster, lambda pod: {"cpu": "68m"}, max_replicas=4, cpu=80)
    # Whichever zone the HPA's pod lands in, a move remains.
    cluster.nodes.cordon("c1")
    cluster.apply(policy("web"))
    wait_for(lambda: replicas(cluster) == 4, "the HPA to count the extra pod")
    wait_for(lambda: stored_record(cluster).get("scaleUps"), "the scale-up to be stored")
    cluster.wait_spread("web", {"a": 2, "b": 2, "c": 0})
    cluster.wait_no_leftovers()
    cluster.patch(HPAS, "web", {"spec": {"maxReplicas": 10}})
    metrics.wait_readings()
    cluster.add_node("d1", "d")
    blocked = cluster.wait_reason("web", "SurgeBlocked")
    assert "HorizontalPodAutoscaler web scaled it from 3 to 4" in blocked["message"]
    assert replicas(cluster) == 4

    assert "raise that HPA's target" in blocked["message"]
    raised = hpa("web", min_replicas=3, max_replicas=10, cpu=90)["spec"]["metrics"]
    cluster.patch(HPAS, "web", {"spec": {"metrics": raised}})
    cluster.wait_spread("web", [2, 1, 1, 0])
    assert replicas(cluster) == 4


def test_a_scale_up_for_a_peak_that_has_passed_is_not_blamed_on_a_surge(cluster, operator):
    metrics = autoscaled(cluster, lambda pod: {"cpu": "20m"}, max_replicas=12, cpu=80)
    # With no `behavior` it at most doubles in one sync, and makes up the rest in the next.
    cluster.patch(HPAS, "web", {"spec": {"behavior": None}})
    cluster.apply(policy("web", rebalance={"minReady": "15s"}))
    wait_for(lambda: sum(map(is_ready, cluster.pods("web"))) == 4, "a Ready replacement")
    metrics.usage = lambda pod: {"cpu": "400m" if replicas(cluster) == 3 else "20m"}
    wait_for(lambda: replicas(cluster) == 12, "the second scale-up")
    assert stored_record(cluster)["moves"]
    wait_for(lambda: cluster.events("Moved"), "the move to end")
    assert not stored_record(cluster).get("scaleUps")


@pytest.mark.expects_forbidden
def test_with_no_right_to_read_hpas_it_carries_on_and_says_so(cluster, start_operator):
    def grant(granted):
        cluster.api.patch("clusterroles", "respread", {"rules": granted})

    operator = start_operator()
    operator.stop()
    rules = cluster.api.get("clusterroles", "respread")["rules"]
    cluster.cleanup.callback(grant, rules)
    grant([rule for rule in rules if HPAS not in rule["resources"]])
    cluster.add_zones("abc")
    cluster.place(deployment("web", soft=ZONE, strategy=rolling(1, 0)), {"a1": 5})
    operator.start()
    assert operator.metric("respread_watch_fresh", kind="HorizontalPodAutoscaler") == 1
    cluster.hold_readiness()
    cluster.apply(policy("web"))
    wait_for(lambda: len([p for p in cluster.pods("web") if p["spec"].get("nodeName")]) == 6, "6")
    cluster.scale("web", 6)
    wait_for(lambda: stored_record(cluster).get("scaleUps"), "the scale-up to be stored")
    cluster.wait_no_leftovers()
    cluster.release_readiness()
    blocked = cluster.wait_reason("web", "SurgeBlocked")
    assert "scaled from 5 to 6" in blocked["message"]
    assert "HorizontalPodAutoscalers may not be read" in str(
        cluster.status()["groups"][0]["advice"]
    )

    grant(rules)
    cluster.wait_spread("web", [2, 2, 2])
