"""One ClusterSpreadPolicy, as namespaces come, change and go."""

import json
from pathlib import Path

import pytest
import yaml

from respread.model import marks
from respread.sandbox.install import install, manifests
from tests.e2e.faults import assert_works, said, wait_said
from tests.e2e.kit import ZONE, NodeGroup, condition, deployment, policy, wait_for
from tests.e2e.kit.moves import names, stored_record
from tests.e2e.kit.readers import plan_text, wait_costs, wait_placeholders
from tests.e2e.test_cli_live import allow, respread
from tests.e2e.test_controls import succeeds
from tests.e2e.test_history import history
from tests.e2e.test_pending import outage
from tests.e2e.test_prewarm import THREE_ZONES, two_zones_of_three
from tests.packaging.argocd import health

COVERED = {"spread": "yes"}
RESOURCE = marks.CLUSTER_PLURAL
FIRST_RELEASE = Path(__file__).parents[1] / "stored" / "install-0.1.0.yaml"


def cluster_policy(name="all", namespaces=COVERED, **spec):
    made = policy(name, selector={}, namespaceSelector={"matchLabels": namespaces}, **spec)
    return made | {"kind": marks.CLUSTER_KIND}


def cover(view, covered=True):
    labels = COVERED if covered else dict.fromkeys(COVERED)
    view.api.patch("namespaces", view.namespace, {"metadata": {"labels": labels}})


def wait_namespaces(cluster, expected, name="all"):
    """Waits for status to list just these namespaces with these reasons. Returns the policy."""

    def reached():
        stored = cluster.api.get(RESOURCE, name)
        status = stored["status"]
        found = {each["name"]: each["reason"] for each in status.get("namespaces", ())}
        current = status["observedGeneration"] == stored["metadata"]["generation"]
        return stored if current and found == expected else None

    return wait_for(reached, str(expected), 90, describe=lambda: cluster.api.get(RESOURCE, name))


def hooked(cluster):
    hooks = cluster.api.get("mutatingwebhookconfigurations", "respread").get("webhooks", ())
    return [n for hook in hooks for n in hook["namespaceSelector"]["matchExpressions"][0]["values"]]


def test_the_quick_start_observes_every_namespace_and_then_enforces(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2), {"a1": 2})
    seen = cluster.record()
    cluster.api.apply(cluster_policy(namespaces={}, mode="Observe"))
    cluster.kubectl("wait", "--for=condition=Ready", "clusterspread/all", "--timeout=90s")
    idle = dict.fromkeys(["default", "kube-node-lease", "kube-public"], "NoPods")
    wait_namespaces(cluster, idle | {cluster.namespace: "Observing"})
    text = respread(cluster, "status", "-A").stdout
    assert f"{cluster.namespace} Deployment/web (policy ClusterSpreadPolicy/all)" in text
    assert not seen.created

    cluster.kubectl(
        "patch", "clusterspread", "all", "--type=merge", '-p={"spec":{"mode":"Enforce"}}'
    )
    cluster.kubectl("wait", "--for=condition=Balanced", "clusterspread/all", "--timeout=90s")
    cluster.wait_no_leftovers()
    assert (cluster.spread(), seen.moves, seen.dip) == ({"a": 1, "b": 1}, 1, 0)


def test_it_covers_later_namespaces_and_yields_to_a_tenants_own_policy(cluster, operator):
    cluster.add_zones("ab")
    cluster.api.apply(cluster_policy("web", priority=100))
    assert health(wait_namespaces(cluster, {}, "web"))[0] == "Healthy"
    wait_for(lambda: not hooked(cluster), "the webhook to cover no namespace")

    tenant = cluster.within(cluster.add_namespace())
    for view in (tenant, cluster):
        view.place(deployment(replicas=2), {"a1": 2})
    tenant.apply(policy("web", constraints=[{"topologyKey": ZONE, "maxSkew": 2}]))
    tenant.wait_reason("web", "WithinMaxSkew")
    seen, untouched = cluster.record(), tenant.record()
    cover(tenant)
    cover(cluster)
    later = cluster.add_namespace(labels=COVERED)
    reasons = {cluster.namespace: "WithinMaxSkew", tenant.namespace: "Shadowed", later: "NoPods"}
    cluster.wait_spread("web", [1, 1])
    stored = wait_namespaces(cluster, reasons, "web")
    cluster.wait_no_leftovers()
    assert (seen.moves, seen.dip, untouched.created) == (1, 0, [])
    assert condition(stored, "Balanced")["status"] == "True"
    assert stored["status"]["groupsByReason"] == {"WithinMaxSkew": 1, "Shadowed": 1}
    assert not {"annotations", "finalizers"} & stored["metadata"].keys()
    wait_for(lambda: hooked(cluster) == sorted(reasons), "the webhook to cover just these")

    def on_the_policy():
        about = (event["involvedObject"] for event in cluster.events("Moved"))
        return any((o["kind"], o["name"]) == (marks.CLUSTER_KIND, "web") for o in about)

    wait_for(on_the_policy, "the move's Event")
    labels = {"namespace": cluster.namespace, "policy": "ClusterSpreadPolicy/web"}
    assert operator.metric("respread_policy_balanced", **labels) == 1
    assert later not in operator.metrics()
    status = respread(cluster, "status", "ClusterSpreadPolicy/web", "-o", "json").stdout
    for output in (plan_text(cluster, "-o", "json"), status):
        (entry,) = json.loads(output)["policies"]
        assert (entry["kind"], entry["name"]) == (marks.CLUSTER_KIND, "web")
        assert (entry["namespace"], entry["reason"]) == (cluster.namespace, "WithinMaxSkew")

    tenant.delete("spreadpolicies", "web")
    tenant.wait_spread("web", [1, 1])
    cluster.wait_no_leftovers()


def test_a_namespace_that_stops_matching_in_mid_move_keeps_nothing_of_ours(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=4, soft=ZONE), {"a1": 4})
    originals, seen = names(cluster.pods()), cluster.record()
    cluster.hold_readiness()
    cover(cluster)
    everything = {"prewarm": {"mode": "Always"}, "prevent": {"scaleDown": True}}
    cluster.api.apply(cluster_policy(constraints=[THREE_ZONES], **everything))
    wait_for(lambda: "Warming" in str(stored_record(cluster)), "a move to be warming")
    for mark in ("respread.io/released", marks.PLACEHOLDER_FOR, marks.OUR_COST):
        wait_for(lambda mark=mark: mark in str(cluster.leftovers()), mark)

    cover(cluster, False)
    wait_namespaces(cluster, {})
    cluster.wait_no_leftovers()
    wait_for(lambda: names(cluster.pods()) == originals, "only the original pods")
    wait_for(lambda: not hooked(cluster), "the webhook to let go")
    assert seen.dip == 0
    assert said(operator, "has stopped covering the namespace")


def test_it_prewarms_keeps_costs_and_injects(cluster, operator):
    seen = two_zones_of_three(cluster)
    cover(cluster)
    prevent = {"scaleDown": True, "injectConstraints": "ScheduleAnyway"}
    spec = {"constraints": [THREE_ZONES], "prewarm": {"mode": "OnDemand"}, "prevent": prevent}
    stored = cluster.api.apply(cluster_policy(**spec))
    (owner,) = wait_placeholders(cluster, "cc")[0]["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["uid"]) == (marks.CLUSTER_KIND, stored["metadata"]["uid"])
    cluster.autoscale(NodeGroup("c", cpu=2), delay=0.5)
    cluster.wait_spread("web", [2, 2, 2])
    wait_namespaces(cluster, {cluster.namespace: "WithinMaxSkew"})
    wait_costs(cluster, 6)
    assert (seen.moves, seen.dip) == (2, 0)

    later = cluster.within(cluster.add_namespace(labels=COVERED))
    later.wait_webhook()
    later.apply(deployment(replicas=1))
    (born,) = wait_for(later.pods, "a pod")
    assert [each["topologyKey"] for each in born["spec"]["topologySpreadConstraints"]] == [ZONE]

    cluster.api.delete(RESOURCE, "all")
    cluster.wait_no_leftovers()


def test_an_invalid_one_is_stalled_and_a_tenant_may_write_none(cluster, operator):
    window = {"schedule": "0 0 * * *", "duration": "1h", "timeZone": "Mars/Olympus"}
    cover(cluster)
    cluster.api.apply(cluster_policy(rebalance={"windows": [window]}))
    stored = wait_namespaces(cluster, {cluster.namespace: "InvalidSpec"})
    assert condition(stored, "Stalled")["status"] == "True"
    assert health(stored)[0] == "Degraded"

    roles = manifests() / "editor-roles" / "roles.yaml"
    cluster.kubectl("apply", "-f", roles)
    cluster.cleanup.callback(cluster.kubectl, "delete", "-f", roles)
    for role in ("respread-edit", "respread-view"):
        cluster.kubectl("create", "rolebinding", role, f"--clusterrole={role}", "--user=tenant")

    def may(verb, resource, namespace=""):
        asked = {"verb": verb, "group": marks.GROUP, "resource": resource, "namespace": namespace}
        review = {"spec": {"user": "tenant", "resourceAttributes": asked}}
        path = cluster.api.path("subjectaccessreviews")
        return cluster.api.request("POST", path, review)["status"]["allowed"]

    wait_for(lambda: may("create", marks.PLURAL, cluster.namespace), "the tenant's rights")
    assert not any(may(verb, RESOURCE) for verb in ("create", "patch", "delete", "get", "list"))


def test_it_binds_and_what_it_left_while_no_operator_ran_is_removed(cluster, start_operator):
    operator = start_operator(full=True)
    outage(cluster, {"a1": 3, "b1": 2}, 4, spread={"minDomains": 3, "nodeTaintsPolicy": "Honor"})
    cover(cluster)
    pending = {"whenSkewed": "ScheduleNoWorse", "after": "0s"}
    cluster.api.apply(cluster_policy(pending=pending, prewarm={"mode": "Always"}))
    cluster.wait_spread("web", {"a": 3, "b": 3, "c": 0})
    wait_for(cluster.leftovers, "placeholders")

    operator.stop()
    cover(cluster, False)
    operator.start()
    wait_namespaces(cluster, {})
    cluster.wait_no_leftovers()


@pytest.mark.expects_forbidden
def test_with_the_first_releases_crd_and_rights_policies_are_served_as_before(
    cluster, installed, start_operator
):
    cluster.cleanup.callback(install, cluster.sandbox)
    operator = start_operator(wait=False)
    operator.kill()
    cluster.kubectl("delete", "crd", f"{RESOURCE}.{marks.GROUP}")
    kinds = ("CustomResourceDefinition", "Role", "ClusterRole", "ValidatingAdmissionPolicy")
    first = [
        each for each in yaml.safe_load_all(FIRST_RELEASE.read_text()) if each["kind"] in kinds
    ]
    cluster.sandbox.kubectl("apply", "-f-", input=yaml.safe_dump_all(first))
    assert RESOURCE not in str(cluster.api.get("clusterroles", "respread")["rules"])
    operator.start()
    operator.wait_ready()
    wait_said(operator, f"needs the CRD {RESOURCE}.{marks.GROUP} and the right to read it")
    cluster.add_zones("ab")
    wait_said(operator, "HorizontalPodAutoscaler")
    assert_works(cluster)
    assert [move["outcome"] for move in history(cluster)] == ["completed"]
    succeeds(cluster, "pause")
    wait_for(lambda: operator.metric("respread_paused") == 1, "the pause")
    succeeds(cluster, "resume")
    cluster.apply(policy("proof", prewarm={"mode": "Always"}, prevent={"scaleDown": True}))
    wait_placeholders(cluster, "ab")
    cluster.apply(policy("proof"))
    cluster.wait_no_leftovers()
    assert "CRD is not installed" in respread(cluster, "status").stderr
    assert respread(cluster, "plan").exit_code == 0

    allow(cluster, "nodes", "pods", marks.PLURAL)
    guest = cluster.sandbox.kubeconfig_for(cluster.namespace, "default")
    for command in ("plan", "status"):
        result = respread(cluster, command, kubeconfig=guest)
        assert result.exit_code == 0 and "proof" in result.stdout
        assert "you may not list" in result.stderr and RESOURCE in result.stderr

    install(cluster.sandbox)
    cover(cluster)
    cluster.api.apply(cluster_policy())
    wait_namespaces(cluster, {cluster.namespace: "Shadowed"})
    wait_said(operator, "the kinds of policy to watch have changed")
