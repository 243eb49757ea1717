import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.marks import HOSTNAME, ZONE
from respread.model.objects import Claim
from respread.model.policy import InvalidPolicy
from respread.model.selector import NodeTerm, Requirement, Selector
from respread.planning.prevention.inject import constraints_for
from tests.planning.builders import NAMESPACE, app, hosts, owner, shape, soft, term, zones

HARD = {"injectConstraints": "DoNotSchedule"}
SOFT = {"injectConstraints": "ScheduleAnyway"}
WEB = {"matchLabels": {"app": "web"}}


def injected(cluster, **fields):
    newcomer = replace(cluster.pods()[0], **{"name": "", "uid": "", "node": None} | fields)
    return constraints_for(cluster.snapshot, newcomer)


def keys(constraints):
    return [constraint["topologyKey"] for constraint in constraints]


def test_a_new_pod_gets_the_constraints_per_revision_and_honouring_taints():
    constraints = [{"topologyKey": ZONE, "maxSkew": 2, "minDomains": 3}]
    cluster = zones(1, 1).changing_policy(prevent=HARD, constraints=constraints)
    expected = {
        "topologyKey": ZONE,
        "maxSkew": 2,
        "labelSelector": WEB,
        "matchLabelKeys": [marks.TEMPLATE_HASH],
        "nodeTaintsPolicy": "Honor",
    }
    assert injected(cluster) == [expected | {"whenUnsatisfiable": "DoNotSchedule", "minDomains": 3}]
    cluster.changing_policy(prevent=SOFT)
    assert injected(cluster) == [expected | {"whenUnsatisfiable": "ScheduleAnyway"}]


def test_an_argo_rollouts_revisions_are_told_apart_by_their_own_hash():
    labels = {"app": "web", "rollouts-pod-template-hash": "h1"}
    (constraint,) = injected(zones(1, 1).changing_policy(prevent=HARD), labels=labels)
    assert constraint["matchLabelKeys"] == ["rollouts-pod-template-hash"]


def test_nothing_is_injected_unless_an_enforcing_policy_asks():
    assert injected(zones(1)) == []
    assert injected(zones(1).changing_policy(prevent=HARD, mode="Observe")) == []
    assert injected(zones(1).changing_policy(prevent=HARD), labels={"app": "other"}) == []


def test_only_the_policy_that_holds_the_workload_injects():
    cluster = zones(1, 1).with_policy("all", keys=[HOSTNAME], selector={}, prevent=HARD)
    assert injected(cluster) == []
    assert keys(injected(cluster.changing_policy(mode="Observe"))) == [HOSTNAME]
    cluster.put(InvalidPolicy(namespace=NAMESPACE, name="typo", error="bad", selector=app()))
    assert injected(cluster) == []


def test_a_policy_that_selects_only_a_sibling_still_holds_the_workload():
    cluster = zones(1, 1).changing_policy(prevent=HARD)
    cluster.changing_pods(on="b1", labels={**cluster.pods()[0].labels, "role": "leader"})
    assert keys(injected(cluster)) == [ZONE]
    cluster.with_policy("leader", priority=1, selector={"matchLabels": {"role": "leader"}})
    assert injected(cluster) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"owner": None},
        {"owner": owner("DaemonSet", "web")},
        {"owner": owner("Job", "web", "batch/v1")},
        {"owner": owner(marks.KIND, "web", marks.API_VERSION)},
        {"mirror": True},
        {"node": "a1"},
    ],
)
def test_pods_that_are_not_spread_get_nothing(fields):
    assert injected(zones(1).changing_policy(prevent=HARD), **fields) == []


def test_a_key_that_the_pod_constrains_itself_is_left_alone():
    cluster = zones(1, keys=(ZONE, HOSTNAME), shape=shape(spreads=(soft(ZONE, 5),)))
    assert keys(injected(cluster.changing_policy(prevent=HARD))) == [HOSTNAME]
    assert injected(cluster.changing_policy(constraints=[])) == []


def test_the_defaults_leave_out_a_key_that_no_node_carries():
    assert keys(injected(zones(1, keys=()).changing_policy(prevent=HARD))) == [ZONE, HOSTNAME]
    assert keys(injected(hosts(1, keys=()).changing_policy(prevent=HARD))) == [HOSTNAME]


def test_a_constraint_that_would_strand_the_pod_is_soft():
    unlabelled = hosts(1, keys=(ZONE, HOSTNAME)).changing_policy(prevent=HARD)
    assert [c["whenUnsatisfiable"] for c in injected(unlabelled)] == [
        "ScheduleAnyway",
        "DoNotSchedule",
    ]
    pinned = zones(2, 0, kind="StatefulSet").changing_policy(prevent=HARD)
    [constraint] = injected(pinned.with_volume("web-001", zone="a"))
    assert constraint["whenUnsatisfiable"] == "ScheduleAnyway"


def test_a_replica_set_that_is_not_cached_yet_changes_nothing():
    cluster = zones(1).changing_policy(prevent=HARD)
    expected = injected(cluster)
    assert injected(cluster.remove(cluster.workload("web-h1", "ReplicaSet"))) == expected
    assert injected(cluster.remove(cluster.workload())) == expected


@pytest.mark.parametrize("cached", [True, False])
def test_a_stateful_set_counts_all_its_revisions(cached):
    cluster = zones(1, kind="StatefulSet").changing_policy(prevent=HARD)
    if not cached:
        cluster.remove(cluster.workload(kind="StatefulSet"))
    labels = {"app": "web", marks.REVISION_HASH: "web-2", "apps.kubernetes.io/pod-index": "1"}
    [constraint] = injected(cluster, labels=labels)
    assert constraint["labelSelector"] == WEB
    assert "matchLabelKeys" not in constraint


def test_under_a_custom_owner_the_labels_that_pods_share_are_counted():
    cluster = zones(1).changing_policy(prevent=HARD)
    cluster.changing_pods(owner=owner("Database", "web"), labels={"app": "web", "member": "1"})
    [constraint] = injected(cluster, labels={"app": "web", "member": "2"})
    assert constraint["labelSelector"] == WEB


def test_a_selector_keeps_its_expressions():
    selector = Selector.of(
        {},
        Requirement("app", "In", ("web", "www")),
        Requirement("x", "NotIn", ("y",)),
        Requirement("z", "DoesNotExist"),
    )
    cluster = zones(1, kind="StatefulSet", selector=selector).changing_policy(prevent=HARD)
    assert injected(cluster)[0]["labelSelector"] == {
        "matchExpressions": [
            {"key": "app", "operator": "In", "values": ["web", "www"]},
            {"key": "x", "operator": "NotIn", "values": ["y"]},
            {"key": "z", "operator": "DoesNotExist"},
        ]
    }


def test_a_group_that_inherits_the_injected_defaults_keeps_its_rules():
    cluster = zones(1, 1, keys=()).changing_policy(prevent=HARD)
    before = cluster.group().rules
    spreads = tuple(
        soft(c["topologyKey"], c["maxSkew"], match_label_keys=tuple(c["matchLabelKeys"]))
        for c in injected(cluster)
    )
    assert cluster.changing_pods(shape=shape(spreads=spreads)).group().rules == before


def modes(cluster):
    return {c["whenUnsatisfiable"] for c in injected(cluster.changing_policy(prevent=HARD))}


def test_a_pod_that_must_run_beside_another_gets_no_hard_constraint():
    assert modes(zones(1, 0, shape=shape(affinity=(term(ZONE, "db"),)))) == {"ScheduleAnyway"}
    assert modes(zones(2, 0).with_volume("web-001", claim="shared")) == {"ScheduleAnyway"}


@pytest.mark.parametrize(("pool", "mode"), [("system", "ScheduleAnyway"), ("new", "DoNotSchedule")])
def test_a_key_must_be_on_the_pods_own_nodes_if_it_has_any(pool, mode):
    cluster = zones(1, keys=("capacity",), shape=shape(node_selector=Selector.of({"pool": pool})))
    cluster.with_node("s1", "a", {"pool": "system"}).with_node("k1", "a", {"capacity": "spot"})
    assert modes(cluster) == {mode}


@pytest.mark.parametrize(
    ("taint", "mode"),
    [("gpu", "ScheduleAnyway"), ("node.kubernetes.io/not-ready", "DoNotSchedule")],
)
def test_a_node_that_is_dedicated_to_other_pods_is_not_the_pods_own(taint, mode):
    cluster = zones(1, keys=("capacity",)).with_node("k1", "a", {"capacity": "spot"})
    assert modes(cluster.with_taint("k1", taint)) == {mode}


@pytest.mark.parametrize(("weight", "mode"), [(0, "ScheduleAnyway"), (1, "DoNotSchedule")])
def test_no_hard_constraint_forces_pods_into_a_domain_of_weight_0(weight, mode):
    weighted = {"topologyKey": ZONE, "weights": {"a": 2, "b": weight}}
    cluster = zones(1, 0).changing_policy(constraints=[weighted, {"topologyKey": HOSTNAME}])
    assert modes(cluster) == {mode}


def in_zones(*terms):
    return tuple(NodeTerm(Selector.of({}, Requirement(ZONE, "In", tuple(t)))) for t in terms)


@pytest.mark.parametrize(
    ("fields", "min_domains"),
    [
        ({"node_selector": Selector.of({ZONE: "a"})}, None),
        ({"node_affinity": in_zones("ab")}, None),
        ({"node_affinity": in_zones("ab", "c")}, 3),
        ({"node_affinity": (*in_zones("a"), NodeTerm(Selector.of({"pool": "x"})))}, 3),
    ],
)
def test_min_domains_is_left_out_if_the_pod_names_fewer(fields, min_domains):
    cluster = zones(1, 0, shape=shape(**fields))
    cluster.changing_policy(prevent=HARD, constraints=[{"topologyKey": ZONE, "minDomains": 3}])
    assert [c.get("minDomains") for c in injected(cluster)] == [min_domains]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicationController"])
@pytest.mark.parametrize(
    ("access", "mode"), [("ReadWriteOnce", "ScheduleAnyway"), ("ReadWriteMany", "DoNotSchedule")]
)
def test_replicas_share_a_claim_even_if_none_has_mounted_it_yet(kind, access, mode):
    cluster = zones(1, 1, kind=kind).changing_policy(prevent=HARD)
    cluster.put(Claim(namespace=NAMESPACE, name="data", access_modes=(access,)))
    assert [c["whenUnsatisfiable"] for c in injected(cluster, claims=("data",))] == [mode]


@pytest.mark.parametrize(
    ("kind", "layout", "claim", "mode"),
    [
        ("Deployment", (1, 0), "data", "DoNotSchedule"),
        ("Deployment", (1, 1), "data", "ScheduleAnyway"),
        ("StatefulSet", (1, 0), "data", "DoNotSchedule"),
        ("StatefulSet", (1, 1), "data", "ScheduleAnyway"),
        ("StatefulSet", (1, 1), "web-0010gi", "ScheduleAnyway"),
        ("StatefulSet", (1, 1), None, "DoNotSchedule"),
    ],
)
def test_a_dry_run_beside_the_old_pod_gets_what_its_replacement_will(kind, layout, claim, mode):
    cluster = zones(*layout, kind=kind).changing_policy(prevent=HARD)
    for pod in cluster.pods():
        cluster.with_volume(pod.name, claim=claim)
    old = cluster.pods()[0]
    identity = {marks.POD_NAME: old.name} if kind == "StatefulSet" else {}
    new = replace(old, uid="new", node=None, labels={**old.labels, **identity})
    tried = constraints_for(cluster.snapshot, replace(new, name="respread-dry-run"))
    assert tried == constraints_for(cluster.remove(old).snapshot, new)
    assert tried[0]["whenUnsatisfiable"] == mode


def test_the_policy_of_a_stateful_set_that_the_workload_owns_has_no_claim_on_it():
    cluster = zones(1, 1).changing_policy(prevent=HARD)
    cluster.with_workload("zk", {"a1": 1}, kind="StatefulSet", owner=cluster.workload().ref)
    cluster.with_policy("zk", priority=1)
    assert keys(injected(cluster)) == [ZONE]
