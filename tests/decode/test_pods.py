import json

import pytest

from respread.kube.decode import KINDS, DecodeError
from respread.model import marks, units
from respread.model.objects import Owner
from tests.decode.wire_objects import SECONDS0, T0, container, decoded

LATER = "2030-01-01T00:01:00Z"


def test_a_running_pod():
    owners = [
        {"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "uid": "1"},
        {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": "r",
            "uid": "2",
            "controller": True,
        },
    ]
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": LATER, "lastProbeTime": None}
    status = {"conditions": [ready], "nominatedNodeName": "n2"}
    pod = decoded("Pod", {"nodeName": "n1"}, status, creationTimestamp=T0, ownerReferences=owners)
    assert (pod.node, pod.nominated, pod.owner) == ("n1", None, Owner("ReplicaSet", "r", "2"))
    assert (pod.created, pod.ready_since, pod.live) == (SECONDS0, SECONDS0 + 60, True)


@pytest.mark.parametrize(
    ("reason", "node", "since"),
    [("Unschedulable", "", SECONDS0), ("SchedulingGated", "", None), ("Unschedulable", "n", None)],
)
def test_unschedulable_only_when_the_scheduler_refused_it(reason, node, since):
    refused = {"type": "PodScheduled", "status": "False", "reason": reason}
    status = {"conditions": [refused | {"lastTransitionTime": T0}]}
    assert decoded("Pod", {"nodeName": node}, status).unschedulable_since == since


@pytest.mark.parametrize(
    ("key", "value", "protects", "until"),
    [
        (marks.PROTECT, "true", True, None),
        (marks.PROTECT, "Yes", True, None),
        (marks.PROTECT, "false", False, None),
        ("karpenter.sh/do-not-disrupt", "true", True, None),
        ("karpenter.sh/do-not-disrupt", "1h30m", True, SECONDS0 + 5400),
        ("karpenter.sh/do-not-disrupt", "9" * 40 + "h", True, None),
        ("karpenter.sh/do-not-disrupt", "false", False, None),
        ("karpenter.sh/do-not-disrupt", "-5m", False, None),
        ("karpenter.sh/do-not-disrupt", "\x1b[31m soon", False, None),
        ("karpenter.sh/do-not-evict", "true", True, None),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false", True, None),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "on-completion", True, None),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true", False, None),
        ("descheduler.alpha.kubernetes.io/prefer-no-eviction", "", True, None),
    ],
)
def test_protection_annotations(key, value, protects, until):
    pod = decoded("Pod", status={"startTime": T0}, annotations={key: value})
    assert (pod.protected_by, pod.protected_until) == (key if protects else None, until)


@pytest.mark.parametrize(
    "other", [marks.PROTECT, "descheduler.alpha.kubernetes.io/prefer-no-eviction"]
)
def test_a_mark_that_holds_a_drain_outranks_one_that_does_not(other):
    pod = decoded("Pod", annotations={other: "true", "karpenter.sh/do-not-disrupt": "true"})
    assert pod.protected_by == "karpenter.sh/do-not-disrupt"


def test_a_lasting_protection_outranks_a_duration():
    notes = {"karpenter.sh/do-not-disrupt": "1m"}
    pod = decoded("Pod", {}, {"startTime": T0}, annotations=notes, labels={marks.PROTECT: "true"})
    assert (pod.protected_by, pod.protected_until) == (marks.PROTECT, None)


@pytest.mark.parametrize(
    ("cost", "mark", "expected"),
    [
        (None, None, (None, False, False)),
        ("-3", "-3", (-3, True, True)),
        ("7", "-3", (7, False, True)),
        (None, "-3", (None, False, True)),
        ("cheap", None, (0, False, False)),
        ("9" * 5000, None, (0, False, False)),
        ("-2147483648", None, (-(2**31), False, False)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_deletion_costs(cost, mark, expected):
    notes = {marks.DELETION_COST: cost, marks.OUR_COST: mark}
    pod = decoded("Pod", annotations={k: v for k, v in notes.items() if v is not None})
    assert (pod.deletion_cost, pod.cost_is_ours, pod.cost_marked) == expected


def test_claims_and_gates():
    volumes = [
        {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}},
        {"name": "b", "emptyDir": {}},
    ]
    pod = decoded("Pod", {"volumes": volumes, "schedulingGates": [{"name": marks.GATE}]})
    assert (pod.claims, pod.gates) == (("data", "x-scratch"), (marks.GATE,))
    assert pod.shape.ephemeral_volumes
    assert not (pod.shape.host_path or pod.shape.inline_disks)


def test_siblings_share_their_shape_labels_and_owner():
    def sibling(name):
        spec = {"nodeName": name, "containers": [container(requests={"cpu": "1"})]}
        spec["volumes"] = [{"name": f"kube-api-access-{name}", "projected": {}}]
        owner = {"kind": "ReplicaSet", "name": "r", "uid": "1", "controller": True}
        return decoded("Pod", spec, name=name, labels={"app": "web"}, ownerReferences=[owner])

    one, other = sibling("a"), sibling("b")
    assert one.uid != other.uid
    assert one.shape is other.shape and one.labels is other.labels and one.owner is other.owner


def test_siblings_with_topology_labels_share_a_shape_and_each_zone_its_labels():
    def sibling(name, zone):
        labels = {"app": "web", "topology.kubernetes.io/zone": zone}
        return decoded("Pod", {"nodeName": name}, name=name, labels=labels)

    one, beside, other = sibling("a1", "a"), sibling("a2", "a"), sibling("b1", "b")
    assert one.shape is other.shape and one.labels is beside.labels


def test_container_churn_changes_nothing():
    def pod(restarts, version):
        status = {"containerStatuses": [{"name": "app", "restartCount": restarts}]}
        return decoded("Pod", {"containers": [container()]}, status, resourceVersion=version)

    assert pod(0, "1") == pod(9, "2")


def test_a_time_at_the_end_of_the_calendar_leaves_room_for_a_wait():
    pod = decoded("Pod", creationTimestamp="9999-12-31T23:59:59Z")
    assert units.timestamp(pod.created + 3600) == "9000-01-01T01:00:00Z"


def test_nulls_are_absent_fields():
    raw = {
        "metadata": {"name": "x", "uid": "u", "resourceVersion": "7", "labels": {"a": None}},
        "spec": {"containers": [{"name": "c", "resources": {"limits": None}}], "volumes": None},
        "status": None,
    }
    found = KINDS["Pod"].decode(json.dumps(raw).encode())
    assert (found.uid, found.resource_version, found.item.labels) == ("u", "7", {"a": ""})


@pytest.mark.parametrize("time", ["0000-01-01T00:00:00Z", "10000-01-01T04:59:59Z", None])
def test_any_time_that_a_status_writer_can_store(time):
    status = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": time}]}
    assert decoded("Pod", {}, status, creationTimestamp=T0).ready_since == SECONDS0


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"nodeName": 7}, "Pod shop/x: spec.nodeName: expected str, got int"),
        ({"containers": [container(requests={"memory": "4GB"})]}, "requests.memory: '4GB'"),
    ],
)
def test_an_error_names_the_object_and_the_field(spec, words):
    with pytest.raises(DecodeError, match=words):
        decoded("Pod", spec)


@pytest.mark.parametrize("raw", [b"", b"{", b"[]", b"\xff", b'{"x":' * 100_000], ids=len)
def test_what_is_no_object_is_a_decode_error(raw):
    with pytest.raises(DecodeError):
        KINDS["Pod"].decode(raw)


@pytest.mark.parametrize(
    "change",
    [
        {"namespace": "other"},
        {"labels": {"app": "api"}},
        {"ownerReferences": [{"kind": "Job", "name": "load", "controller": True}]},
        {"spec": {"priority": 7}},
        {"spec": {"volumes": [{"name": "logs", "hostPath": {}}]}},
    ],
)
def test_a_pod_takes_nothing_from_the_one_read_before_it(change):
    first, second = decoded("Pod"), decoded("Pod", **change)
    assert second != first
    assert decoded("Pod") == first
