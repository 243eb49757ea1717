"""What a tenant may write in their own namespace harms nobody else."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from respread.model import marks
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.placing import bind
from tests.e2e.faults import assert_works, pod_writes
from tests.e2e.kit import HOST, ZONE, deployment, name_of, pod, policy, wait_for, wait_witness_moved
from tests.e2e.kit.moves import PREFERS_A
from tests.e2e.kit.outcomes import settle

UNRULY = 'x\n{"event": "forged"}\r\x1b[2J\x00\x7f\x9b\u2028\u202e"\\[red]<b>%s{0}'


@pytest.fixture
def tenant(cluster):
    cluster.add_zones("ab")
    return cluster.within(cluster.add_namespace())


def create(tenant, *manifests):
    """An apply is read as YAML, which lets fewer characters in."""
    for manifest in manifests:
        tenant.api.create(manifest, tenant.namespace)


def with_metadata(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | fields}


def reference(kind, item, version="apps/v1"):
    names = {key: item["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": version, "kind": kind, "controller": True, **names}]


def versions(items):
    return {name_of(item): item["metadata"]["resourceVersion"] for item in items}


def without_status(pods):
    """The scheduler may write late to the status of a pod that `place` has bound."""
    volatile = {"resourceVersion": None, "managedFields": None}
    return [(each["metadata"] | volatile, each["spec"]) for each in pods]


def assert_stayed_within(operator, tenant):
    assert {w.namespace for w in operator.writes()} <= {tenant.namespace, SYSTEM_NAMESPACE, ""}
    assert {w.resource for w in operator.writes() if not w.namespace} <= {
        "mutatingwebhookconfigurations"
    }
    assert {r.namespace for r in operator.requests()} <= {tenant.namespace, SYSTEM_NAMESPACE, ""}


def test_forged_marks_reach_nothing_outside_the_namespace(cluster, operator, tenant):
    cluster.place(deployment(), {"a1": 2})
    victims = cluster.pods()
    (their_set,) = cluster.list("replicasets")
    template_hash = their_set["metadata"]["labels"][marks.TEMPLATE_HASH]
    anchor = tenant.apply(deployment("web", 0))
    own = tenant.apply(policy(selector={}, rebalance={"allow": ["CustomOwners"]}))
    record = {"namespace": cluster.namespace, "group": "Deployment/web", "moves": []}
    held = {
        marks.PLACEHOLDER_FOR: "web",
        marks.PLACEHOLDER_GROUP: marks.group_digest("Deployment/web"),
    }
    forged = [
        with_metadata(
            pod("released", "a1", labels={"app": "web", marks.RELEASED: template_hash}),
            ownerReferences=reference("Deployment", anchor),
        ),
        pod("gated", pod_spec={"schedulingGates": [{"name": marks.GATE}]}),
        pod("costed", "a1", annotations={marks.OUR_COST: UNRULY, marks.DELETION_COST: "5"}),
        pod("ownerless", "a1", labels=held),
        with_metadata(
            pod(name_of(victims[0]), "a1", labels=held),
            ownerReferences=reference(marks.KIND, own, marks.API_VERSION),
        ),
    ]
    labels = {marks.RECORD: "true", marks.RECORD_NAMESPACE: cluster.namespace}
    tenant.apply(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "record", "labels": labels},
            "data": {"record": json.dumps(record)},
        }
    )
    create(tenant, *forged)
    wait_for(lambda: not tenant.pending("gated"), "the stray gate to be lifted")
    wait_for(lambda: not tenant.find("pods", victims[0]), "the stray placeholder to go")
    wait_for(lambda: tenant.status().get("conditions"), "a status")
    assert_stayed_within(operator, tenant)
    assert without_status(cluster.pods()) == without_status(victims)
    assert tenant.find("pods", "ownerless")
    assert tenant.get("pods", "costed")["metadata"]["annotations"][marks.DELETION_COST] == "5"


def test_an_owners_name_is_no_path(cluster, operator, tenant):
    cluster.place(deployment(), {"a1": 2})
    (their_set,) = cluster.list("replicasets")
    cluster.sandbox.controller_manager.freeze()  # Its collector removes pods with no real owner.
    for number, name in enumerate(
        [f"../../{cluster.namespace}/replicasets/{name_of(their_set)}", ".."]
    ):
        owner = reference("ReplicaSet", with_metadata(their_set, name=name))
        for twin in "xy":
            manifest = pod(f"{twin}{number}", "a1", labels={"app": "web"})
            tenant.apply(with_metadata(manifest, ownerReferences=owner))
    tenant.apply(policy(rebalance={"strategy": "Evict", "allow": ["CustomOwners"]}))

    def without_owner():
        put_off = (line for line in operator.logs() if "start a move" in line.get("event", ""))
        return {line["group"] for line in put_off if line["cause"].endswith("was not found")}

    wait_for(lambda: len(without_owner()) == 2, "both owners to be looked for")
    assert pod_writes(operator) == []  # Nothing would replace these pods.
    assert_stayed_within(operator, tenant)
    assert [each for each in operator.requests() if ".." in each.uri] == []


def test_a_policy_gets_no_right_that_the_administrator_withheld(cluster, operator, tenant):
    tenant.place(deployment(hard=ZONE, affinity=PREFERS_A), {"a1": 2})
    nodes = versions(cluster.api.list("nodes"))
    pending = {"whenSkewed": "ScheduleAnyway", "after": "0s"}
    tenant.apply(policy(selector={}, rebalance={"steering": "Cordon"}, pending=pending))
    tenant.wait_reason("web", "NotPermitted")
    wait_witness_moved(cluster)
    assert (versions(cluster.api.list("nodes")), pod_writes(operator)) == (nodes, [])


def texts(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for each in value for text in texts(each)]
    return [value] if isinstance(value, str) else []


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_unruly_text_breaks_no_log_line_metric_or_status(
    cluster, start_operator, tenant, log_format
):
    operator = start_operator("--log-format", log_format, "--log-level", "debug")
    long_keys = [UNRULY + "k" * 20_000 + end for end in "12"]
    create(tenant, deployment("keys", 2, soft=[UNRULY, *long_keys, ZONE]))
    cluster.sandbox.scheduler.freeze()  # As `place` does, whose apply would refuse this text.
    create(tenant, deployment("pinned", 2, annotations={marks.PROTECT: UNRULY}))
    wait_for(lambda: len(tenant.pods("pinned")) == 2, "its pods")
    for each in tenant.pods("pinned"):
        bind(tenant.api, each, "a1")
    cluster.sandbox.scheduler.thaw()
    tenant.wait_available("pinned")
    anchor = tenant.apply(deployment("anchor", 0))
    # The collector cannot look up a kind that does not exist, so it leaves these pods alone.
    owner = reference(f"Kind{UNRULY}", with_metadata(anchor, name=UNRULY * 500), "example.com/v1")
    for name in ("owned-1", "owned-2"):
        create(
            tenant, with_metadata(pod(name, "a1", labels={"app": "owned"}), ownerReferences=owner)
        )
    rebalance = {"allow": ["CustomOwners"], "timeout": "1s"}
    window = {"schedule": "0 0 * * *", "duration": "1h", "timeZone": UNRULY[:60]}
    create(
        tenant,
        policy("zone", rebalance={"windows": [window]}),
        policy("keys"),
        policy("pinned"),
        policy("owned", rebalance=rebalance),
    )
    tenant.wait_reason("zone", "InvalidSpec", type="Ready")
    tenant.wait_reason("pinned", "PodsProtected")
    wait_for(lambda: all(tenant.status(p).get("groups") for p in ("keys", "owned")), "statuses")
    wait_for(lambda: "[red]<b>%s{0}" in operator.log_text(), "the text to reach the log")
    assert_works(cluster)

    lines = operator.log_text().split("\n")[:-1]
    assert all(line.isprintable() and len(line) < 20_000 for line in lines)
    if log_format == "json":
        assert all(json.loads(line)["event"] != "forged" for line in lines)
    else:
        assert all(line[:8].replace(":", "").isdigit() for line in lines)
    families = text_string_to_metric_families(operator.metrics())
    series = [(s.name, *s.labels.values()) for family in families for s in family.samples]
    assert len(set(series)) == len(series)
    shown = texts([list(labels) for labels in series])
    shown += texts([each["status"] for each in tenant.list("spreadpolicies")])
    shown += [event["message"] for event in tenant.list("events", fields="source=respread")]
    assert [text for text in shown if not text.isprintable() or len(text) > 1024] == []


def test_huge_selectors_and_very_many_groups_hold_up_nobody(cluster, operator, tenant):
    anchor = tenant.apply(deployment("anchor", 0))
    for number in range(200):
        owner = with_metadata(anchor, name=f"owner-{number}", uid=f"uid-{number}")
        manifest = pod(
            f"pod-{number}", pod_spec={"schedulingGates": [{"name": "example.com/wait"}]}
        )
        owned = with_metadata(manifest, ownerReferences=reference("Thing", owner, "example.com/v1"))
        create(tenant, owned)
    values = [f"{number:063}" for number in range(128)]
    tests = [{"key": f"key-{n}", "operator": "NotIn", "values": values} for n in range(32)]
    for number in range(4):
        tenant.apply(policy(f"huge-{number}", selector={"matchExpressions": tests}))
    assert_works(cluster)

    def complete():
        status = tenant.status("huge-0")
        groups = len(status.get("groups", [])) + status.get("omittedGroups", 0)
        return status if groups == 201 else None  # with the anchor

    status = wait_for(complete, "every group in status", describe=lambda: tenant.status("huge-0"))
    assert len(json.dumps(status)) < 50_000
    wait_witness_moved(cluster)
    assert len(tenant.list("events", fields="source=respread")) <= 100


def test_a_workload_with_a_huge_selector_is_still_moved(operator, tenant):
    web = deployment()
    values = [f"{number:063}" for number in range(2000)]
    web["spec"]["selector"]["matchExpressions"] = [
        {"key": "some-key", "operator": "NotIn", "values": values}
    ]
    tenant.place(web, {"a1": 2})
    tenant.apply(policy())
    settle(tenant, [1, 1])


def test_extreme_values_on_a_neighbours_pod_stop_no_move(cluster, operator, tenant):
    """It is on the target node, so each move there must read it."""
    extreme = {"example.com/thing": "9" * 400, "example.com/other": "1e400"}
    container = {"resources": {"limits": extreme}}
    annotations = {"karpenter.sh/do-not-disrupt": "9" * 400 + "h", marks.OUR_COST: "9" * 400}
    constraint = {"topologyKey": HOST, "maxSkew": 2**31 - 1, "whenUnsatisfiable": "DoNotSchedule"}
    spec = {"topologySpreadConstraints": [constraint | {"minDomains": 2**31 - 1}]}
    tenant.apply(pod("web", "b1", container=container, annotations=annotations, pod_spec=spec))
    tenant.apply(policy())
    assert_works(cluster)
    assert "cannot read an object" not in operator.log_text()
