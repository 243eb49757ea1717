"""Hold, protection, the pause, history, cleanup and tenants, all under a ClusterSpreadPolicy."""

import json

from respread.model import marks
from respread.sandbox.audit import SYSTEM_NAMESPACE
from tests.e2e.kit import ZONE, condition, deployment, name_of, pod, policy, wait_for
from tests.e2e.kit.cluster import OUR_TAINT
from tests.e2e.kit.moves import names, stored_record
from tests.e2e.kit.readers import wait_placeholders
from tests.e2e.kit.tripwire import Tripwire
from tests.e2e.test_cluster_policy import (
    COVERED,
    RESOURCE,
    cluster_policy,
    cover,
    wait_namespaces,
)
from tests.e2e.test_controls import shown, succeeds
from tests.e2e.test_history import history
from tests.e2e.test_tenancy import UNRULY, create, reference, with_metadata

NAME = f"{marks.CLUSTER_KIND}/all"
WARM = {"constraints": [ZONE], "prewarm": {"mode": "Always"}, "prevent": {"scaleDown": True}}


def wait_warming(cluster):
    def warming():
        return [move["step"] for move in stored_record(cluster).get("moves", ())] == ["Warming"]

    wait_for(warming, "a move to be warming", describe=lambda: cluster.api.get(RESOURCE, "all"))


def mid_surge(cluster, **spec):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, soft=ZONE), {"a1": 2})
    originals, seen = names(cluster.pods()), cluster.record()
    cluster.hold_readiness()
    cover(cluster)
    cluster.api.apply(cluster_policy(**spec))
    wait_warming(cluster)
    return seen, originals


def test_each_control_undoes_its_surge_and_the_history_names_it(cluster, operator):
    seen, originals = mid_surge(cluster)

    def wait_stopped(reason):
        wait_namespaces(cluster, {cluster.namespace: reason})
        wait_for(lambda: not stored_record(cluster)["moves"], "the move to end")
        wait_for(lambda: names(cluster.pods()) == originals, "only the original pods")

    def protect(value):
        labels = {marks.PROTECT: value}
        cluster.api.patch("namespaces", cluster.namespace, {"metadata": {"labels": labels}})

    cluster.apply(policy(mode="Hold"))
    wait_stopped("Shadowed")
    cluster.delete("spreadpolicies", "web")
    wait_warming(cluster)

    protect("true")
    wait_stopped("PodsProtected")
    protect(None)
    wait_warming(cluster)

    succeeds(cluster, "pause", "--reason", "disk\x1b[2J\nswap")
    wait_stopped("Paused")
    message = condition(cluster.api.get(RESOURCE, "all"), "Balanced")["message"]
    assert "disk\\x1b[2J" in message and message.isprintable()
    assert "disk\\x1b[2J" in shown(cluster, "status", NAME)
    cluster.api.apply(cluster_policy(mode="Hold"))
    succeeds(cluster, "resume")
    wait_stopped("Holding")
    # The alert on skew is silenced by this series, and the others join on the same labels.
    labels = {"namespace": cluster.namespace, "policy": NAME}
    assert operator.metric("respread_blockers", reason="Holding", **labels) == 1
    assert operator.metric("respread_skew", topology_key=ZONE, **labels) == 2

    cluster.release_readiness()
    cluster.api.apply(cluster_policy())
    wait_namespaces(cluster, {cluster.namespace: "WithinMaxSkew"})
    cluster.wait_no_leftovers()
    moves = history(cluster)
    assert [move["outcome"] for move in moves] == ["completed", *["interrupted"] * 3]
    assert ({move["policy"] for move in moves}, seen.dip) == ({NAME}, 0)
    wait_for(lambda: cluster.events("Moved", on_workload=True), "the Event on the workload")


def test_refused_writes_are_events_on_it_and_cleanup_removes_every_mark(cluster, start_operator):
    operator = start_operator(full=True)
    seen, originals = mid_surge(cluster, **WARM)
    other = cluster.within(cluster.add_namespace(labels=COVERED))
    other.place(deployment(replicas=2), {"a1": 1, "b1": 1}, wait=False)
    wait_placeholders(other, "ab")

    def refusals(words):
        found = cluster.api.list("events", fields="reason=WriteRefused")
        return [event for event in found if words in event["message"]]

    tripwire = Tripwire(cluster)
    tripwire.intercept = lambda request: (
        422
        if request["resource"]["resource"] == "nodes"
        or (request["operation"], request.get("namespace")) == ("DELETE", other.namespace)
        else None
    )
    cover(other, False)
    cluster.nodes.taint("a1", {"key": OUR_TAINT, "value": "lost", "effect": "NoSchedule"})
    placeholder, *_ = wait_for(lambda: refusals("delete placeholder"), "a placeholder's warning")
    node, *_ = wait_for(lambda: refusals("reopen node a1"), "the node's warning")
    assert placeholder["metadata"]["namespace"] == other.namespace
    assert node["metadata"]["namespace"] not in (cluster.namespace, other.namespace)
    assert {event["involvedObject"]["kind"] for event in (placeholder, node)} == {
        marks.CLUSTER_KIND
    }

    operator.kill()
    tripwire.intercept = lambda request: None
    cluster.api.patch("leases", "respread", {"spec": {"leaseDurationSeconds": 1}}, SYSTEM_NAMESPACE)
    assert "Resolved 1 moves" in succeeds(cluster, "cleanup")
    cluster.wait_no_leftovers()
    wait_for(lambda: names(cluster.pods("web")) == originals, "only the original pods")
    assert (seen.dip, stored_record(cluster)) == (0, {})
    assert cluster.api.find(RESOURCE, "all")


def test_what_one_tenant_writes_neither_reaches_nor_shows_another(cluster, operator):
    cluster.add_zones("ab")
    cover(cluster)
    cluster.place(deployment("payroll", 2), {"a1": 1, "b1": 1})
    stored = cluster.api.apply(cluster_policy(**WARM))
    kept = wait_placeholders(cluster, "ab")

    tenant = cluster.within(cluster.add_namespace(labels=COVERED))
    owner = reference(marks.CLUSTER_KIND, stored, marks.API_VERSION)
    twin = pod(name_of(kept[0]), "a1", labels=kept[0]["metadata"]["labels"])
    anchor = tenant.apply(deployment("anchor", 0))
    odd = reference(f"Kind{UNRULY}", with_metadata(anchor, name=UNRULY * 500), "example.com/v1")
    window = {"schedule": "0 0 * * *", "duration": "1h", "timeZone": "Mars/Olympus"}
    create(
        tenant,
        with_metadata(twin, ownerReferences=owner),
        with_metadata(pod("odd", "a1", labels={"app": "odd"}), ownerReferences=odd),
        policy("all", selector={"matchLabels": {"app": "anchor"}}, rebalance={"windows": [window]}),
    )
    # The name of the operator's copy of the cluster policy.
    named = json.dumps(with_metadata(policy(), name=NAME))
    assert (
        "metadata.name: Invalid" in tenant.kubectl("create", "-f-", input=named, check=False).stderr
    )
    wait_for(lambda: not tenant.find("pods", twin), "the copied placeholder to go")
    tenant.wait_reason("all", "InvalidSpec", type="Ready")

    cluster.place(deployment("ledger", 2), {"a1": 2})
    cluster.wait_spread("ledger", [1, 1])

    def reported():
        status = cluster.api.get(RESOURCE, "all").get("status", {})
        reasons = {group["name"]: group["reason"] for group in status.get("groups", ())}
        return reasons.get("Deployment/ledger") == "WithinMaxSkew" and len(reasons) == 4

    wait_for(reported, "every group's status", describe=lambda: cluster.api.get(RESOURCE, "all"))
    assert condition(cluster.api.get(RESOURCE, "all"), "Ready")["status"] == "True"
    uids = {each["metadata"]["uid"] for each in cluster.list("pods")}
    assert {each["metadata"]["uid"] for each in kept} <= uids
    wait_for(lambda: cluster.events("Moved"), "the neighbour's Event")
    visible = json.dumps([tenant.list("events"), tenant.list("spreadpolicies")])
    assert [w for w in (f'"{cluster.namespace}"', "payroll", "ledger") if w in visible] == []
