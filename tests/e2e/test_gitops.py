"""What Argo CD, Flux and Prometheus see of a running operator."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.kit import ZONE, condition, deployment, policy, wait_for
from tests.packaging import queries
from tests.packaging.argocd import health
from tests.packaging.rendering import MANIFESTS, overlay

WEBHOOKS = "mutatingwebhookconfigurations"


def health_of(cluster):
    return health(cluster.get("spreadpolicies", "web"))


def test_a_new_policy_is_progressing_and_so_is_one_with_a_stale_status(cluster, start_operator):
    operator = start_operator()
    operator.wait_leading()
    operator.freeze()
    cluster.apply(policy())
    assert health_of(cluster)[0] == "Progressing"

    operator.thaw()
    cluster.wait_reason("web", "NoPods")
    assert health_of(cluster)[0] == "Healthy"

    operator.kill()
    cluster.apply(policy(priority=1))
    assert condition(cluster.get("spreadpolicies", "web"), "Ready")["status"] == "True"
    assert health_of(cluster)[0] == "Progressing"


def test_only_an_invalid_policy_fails_a_sync_and_skew_shows_in_the_message(cluster, operator):
    def judged(reason, **spec):
        cluster.apply(policy(constraints=[ZONE], **spec))
        cluster.wait_reason("web", reason)
        verdict, message = health_of(cluster)
        assert f"{reason}: " in message
        return verdict, message

    cluster.add_zones("ab")
    assert judged("NoPods")[0] == "Healthy"

    window = {"schedule": "0 0 * * *", "duration": "1h", "timeZone": "Mars/Olympus"}
    verdict, message = judged("InvalidSpec", rebalance={"windows": [window]})
    assert verdict == "Degraded"
    assert "spec.rebalance.windows[0].timeZone" in message

    cluster.place(deployment(replicas=2), {"a1": 2})
    for verdict, message in (
        judged("Observing", mode="Observe"),
        judged("Stabilizing", rebalance={"stabilization": "1h"}),
    ):
        assert verdict == "Healthy"
        assert message.startswith("Skew 2. ")

    verdict, message = judged("WithinMaxSkew")
    assert verdict == "Healthy"
    assert message.startswith("Skew 0. ")


@pytest.mark.parametrize("side", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_a_rebalance_leaves_no_drift_from_git(cluster, operator, tmp_path, side):
    # Only the replicas differ from the real install: here the operator runs as a process.
    install = overlay(tmp_path, "base", replicas=[{"name": "respread", "count": 0}])
    workload = deployment(replicas=6, soft=ZONE)
    spread = policy(
        constraints=[ZONE],
        rebalance={"steering": "Nominate"},
        prevent={"scaleDown": True, "injectConstraints": "ScheduleAnyway"},
    )

    def kubectl(verb, *manifests):
        given = {"apiVersion": "v1", "kind": "List", "items": manifests}
        source = ["-n", cluster.namespace, "-f", "-"] if manifests else ["-k", install]
        result = cluster.sandbox.kubectl(verb, *side, *source, input=json.dumps(given), check=False)
        assert result.returncode == 0, result.stdout + result.stderr

    kubectl("apply")
    cluster.add_zones("a")
    kubectl("apply", workload)
    cluster.wait_available()
    cluster.add_zones("bc")
    kubectl("apply", spread)
    cluster.wait_spread("web", [2, 2, 2])
    cluster.wait_reason("web", "WithinMaxSkew")
    cluster.wait_available()  # A server-side diff shows a status that changes while it runs.

    kubectl("diff", workload, spread)
    kubectl("diff")
    registered = cluster.api.get(WEBHOOKS, "respread")
    assert registered["webhooks"]
    kubectl("apply")
    # The same generation: it was not undone and then repaired either.
    after = cluster.api.get(WEBHOOKS, "respread")
    assert after["metadata"]["generation"] == registered["metadata"]["generation"]


def test_the_alerts_and_the_dashboard_use_only_metrics_and_labels_that_exist(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2), {"a1": 2})
    cluster.apply(policy(constraints=[ZONE], mode="Observe"))
    cluster.wait_reason("web", "Observing")
    wait_for(lambda: operator.metric("respread_blockers", namespace=cluster.namespace), "a blocker")
    samples = [s for f in text_string_to_metric_families(operator.metrics()) for s in f.samples]

    for query in [*queries.alerts().values(), *queries.panels()]:
        names = set(re.findall(r"respread_\w+", query))
        found = [sample for sample in samples if sample.name in names]
        assert names == {sample.name for sample in found} != set(), query
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        assert grouped - {"instance"} <= {label for s in found for label in s.labels}, query
        for label, values in re.findall(r'(\w+)=~"(.*?)"', query):
            assert set(values.split("|")) <= {sample.labels[label] for sample in found}, query


@pytest.mark.usefixtures("installed")
def test_the_example_policy_is_accepted(cluster):
    cluster.kubectl("apply", "-f", MANIFESTS / "argocd" / "policy.yaml")
    assert cluster.status() == {"observedGeneration": -1}
