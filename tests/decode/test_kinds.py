import json

import pytest

from respread.kube import decode
from respread.model import marks
from respread.model.policy import InvalidPolicy, Policy
from respread.model.selector import Selector
from respread.model.shape import Taint
from tests.decode.wire_objects import SECONDS0, T0, decoded

TEMPLATE = {"metadata": {"labels": {"app": "web"}, "creationTimestamp": None}, "spec": {}}


def test_paths():
    assert decode.KINDS["Pod"].path() == "/api/v1/pods"
    assert decode.KINDS["Node"].path("shop", "n1") == "/api/v1/nodes/n1"
    assert decode.KINDS["ReplicaSet"].path("a/b") == "/apis/apps/v1/namespaces/a%2Fb/replicasets"


def node(heartbeat, status="True", taints=()):
    ready = {"type": "Ready", "status": status, "lastTransitionTime": T0}
    room = {"cpu": "1900m", "memory": "1Ki", "pods": "110"}
    conditions = [ready | {"lastHeartbeatTime": heartbeat}]
    return decoded("Node", {"taints": taints}, {"allocatable": room, "conditions": conditions})


def test_a_node_ignores_heartbeats():
    assert node(T0) == node("2030-06-01T00:00:00Z")
    assert node(T0).allocatable == {"cpu": 1900, "memory": 1024, "pods": 110}
    assert (node(T0).ready, node(T0).ready_since) == (True, SECONDS0)
    assert not node(T0, "Unknown").ready


def test_a_node_keeps_the_time_of_its_creation():
    assert decoded("Node", {}, {}, creationTimestamp=T0).created == SECONDS0


def test_our_taint_is_kept_apart():
    ours = {"key": marks.CLOSED_TAINT, "value": "m1", "effect": "NoSchedule"}
    found = node(T0, taints=[ours, {"key": "gpu", "effect": "NoExecute"}])
    assert (found.closed_by, found.taints) == ("m1", (Taint("gpu", "NoExecute"),))


@pytest.mark.parametrize(
    ("replicas", "strategy", "expected"),
    [
        (10, {}, (3, 2)),
        (3, {}, (1, 0)),
        (3, {"type": "Recreate"}, (0, 3)),
        (3, {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "10%"}}, (0, 1)),
        (3, {"rollingUpdate": {"maxSurge": "0000000000200%", "maxUnavailable": 9}}, (6, 3)),
    ],
)
def test_a_deployments_leeway(replicas, strategy, expected):
    found = decoded("Deployment", {"replicas": replicas, "strategy": strategy})
    assert (found.max_surge, found.max_unavailable) == expected


def test_a_deployments_defaults_and_generations():
    assert decoded("Deployment").progress_deadline == 600
    assert decoded("Deployment", {"progressDeadlineSeconds": 2**31 - 1}).progress_deadline is None
    assert decoded("Deployment").observed
    assert not decoded("Deployment", {}, {"observedGeneration": 1}, generation=2).observed


def test_only_a_deployments_old_replica_set_drops_its_template():
    spec = {"replicas": 0, "template": TEMPLATE}
    owner = {"kind": "Deployment", "name": "web", "controller": True}
    assert decoded("ReplicaSet", spec, ownerReferences=[owner]).template is None
    assert decoded("ReplicaSet", spec).template.labels == {"app": "web"}


def test_a_refused_pod_shows_as_a_failure():
    status = {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "quota"}]}
    found = decoded("ReplicationController", {"template": TEMPLATE}, status)
    assert (found.failure, found.selector) == ("quota", Selector.of({"app": "web"}))


@pytest.mark.parametrize(
    ("strategy", "revision", "old", "new", "updating"),
    [
        ("RollingUpdate", "v1", 2, 2, False),  # one pod is terminating
        ("RollingUpdate", "v2", 2, 1, True),  # held at a partition, or under way
        ("OnDelete", "v2", 1, 2, True),
        ("OnDelete", "v2", 0, 3, False),
        ("OnDelete", "v2", 0, 2, False),
        ("OnDelete", "v3", 0, 0, True),
    ],
)
def test_when_a_stateful_set_is_updating(strategy, revision, old, new, updating):
    status = {"currentRevision": "v1", "updateRevision": revision, "replicas": 3}
    status |= {"currentReplicas": old, "updatedReplicas": new}
    found = decoded("StatefulSet", {"updateStrategy": {"type": strategy}}, status)
    assert found.updating is updating


def test_a_stateful_sets_ordinals_order_and_revision():
    def read(spec):
        found = decoded("StatefulSet", spec, {"updateRevision": "v2"})
        return found.first_ordinal, found.ordered, found.on_delete_revision

    spec = {"ordinals": {"start": 3}, "podManagementPolicy": "Parallel"}
    assert read({}) == (0, True, "")
    assert read(spec | {"updateStrategy": {"type": "OnDelete"}}) == (3, False, "v2")


@pytest.mark.parametrize(("policy", "allows"), [("AlwaysAllow", True), ("IfHealthyBudget", False)])
def test_a_budgets_policy_for_unhealthy_pods(policy, allows):
    found = decoded("PodDisruptionBudget", {"unhealthyPodEvictionPolicy": policy})
    assert found.always_allows_unhealthy is allows


def test_a_budgets_status_counts_only_for_its_generation():
    status = {"observedGeneration": 2, "disruptionsAllowed": 0, "currentHealthy": 3}
    assert decoded("PodDisruptionBudget", {}, status, generation=2).allowed == 0
    assert decoded("PodDisruptionBudget", {}, status, generation=3).allowed is None
    assert decoded("PodDisruptionBudget", {}, {"disruptionsAllowed": 0}).allowed is None


def test_an_empty_selector_means_all_for_a_budget_and_none_for_a_service():
    assert decoded("PodDisruptionBudget", {"selector": {}}).selector == Selector()
    assert decoded("PodDisruptionBudget").selector is None
    assert decoded("Service", {"selector": {}}).selector is None
    assert decoded("Service", {"selector": {"a": "b"}}).selector == Selector.of({"a": "b"})


@pytest.mark.parametrize("key", [marks.ZONE, "failure-domain.beta.kubernetes.io/zone"])
def test_a_volumes_zone_label_narrows_its_affinity(key):
    fast = {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [fast, {}]}}}
    terms = decoded("PersistentVolume", spec, labels={key: "a__b"}).node_affinity

    def reaches(labels):
        return any(term.matches("n", labels) for term in terms)

    assert reaches({marks.ZONE: "b", "disk": ""}) and reaches({"disk": ""})
    assert not reaches({marks.ZONE: "c", "disk": ""}) and not reaches({marks.ZONE: "b"})
    assert decoded("PersistentVolume").node_affinity is None


def test_a_claim_that_only_names_its_volume_is_not_bound():
    spec = {"volumeName": "pv"}
    assert decoded("PersistentVolumeClaim", spec, {"phase": "Bound"}).volume == "pv"
    assert decoded("PersistentVolumeClaim", spec, {"phase": "Pending"}).volume is None


def test_quotas_and_namespaces():
    status = {"hard": {"requests.cpu": "2", "pods": "5"}, "used": {"pods": "4"}}
    quota = decoded("ResourceQuota", {"scopes": ["BestEffort"]}, status)
    assert (quota.hard, quota.used) == ({"requests.cpu": 2000, "pods": 5}, {"pods": 4})
    assert quota.scoped
    assert decoded("Namespace").labels == {"kubernetes.io/metadata.name": "x"}


def test_an_invalid_policy_keeps_what_can_be_read():
    meta = {"namespace": "shop", "name": "web", "generation": 3}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "priority": 5, "mode": "Observe"}
    assert isinstance(decode.policy({"metadata": meta, "spec": spec}), Policy)
    found = decode.policy({"metadata": meta, "spec": spec | {"constraint": []}})
    assert isinstance(found, InvalidPolicy) and "constraint" in found.error
    assert (found.selector, found.priority) == (Selector.of({"app": "web"}), 5)
    assert (found.enforcing, found.generation) == (False, 3)
    assert decode.policy({"metadata": meta}).selector is None


def test_records():
    def stored(text):
        return decode.record({"metadata": {"name": "r"}, "data": {"record": text}})

    assert stored(json.dumps({"namespace": "shop", "group": "g", "starts": [1]})).starts == (1.0,)
    with pytest.raises(decode.DecodeError, match="format 2"):
        stored(json.dumps({"format": 2, "group": 7}))
    for junk in ("", "[]", "{}", None):
        with pytest.raises(decode.DecodeError, match="ConfigMap r"):
            stored(junk)
