"""What `risk` says of small clusters. Each result is (left, replaced, stuck, uncertain)."""

import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.marks import HOSTNAME, ZONE
from respread.model.objects import Quota
from respread.model.selector import Selector
from respread.model.shape import HostPort, Toleration
from respread.planning.risk.assess import Loss, assess, losses_by
from tests.planning.builders import NAMESPACE, hard, owner, shape, soft, term, zones

ZONE_C = Loss(((ZONE, "c"),))


def impacts(cluster, loss=ZONE_C):
    found = assess(cluster.snapshot, [loss], cluster.settings).workloads
    return {each.name.partition("/")[2]: each.losses[0] for each in found}


def counts(impact):
    return impact.left, impact.replaced, impact.stuck, impact.uncertain


def spreading(*spreads, **fields):
    return shape(spreads=spreads, **fields)


def honoring(key=ZONE, **fields):
    return hard(key, honor_taints=True, **fields)


@pytest.mark.parametrize(
    ("layout", "pod", "expected", "words"),
    [
        ((2, 2, 2), shape(), (4, 2, 0, 0), ""),
        ((2, 2, 2), spreading(soft(ZONE)), (4, 2, 0, 0), ""),
        ((2, 2, 2), spreading(hard(ZONE)), (4, 0, 2, 0), "Set nodeTaintsPolicy: Honor."),
        ((2, 2, 2), spreading(hard(ZONE, 3)), (4, 2, 0, 0), ""),
        ((2, 2, 2), spreading(hard(HOSTNAME)), (4, 0, 2, 0), "Set nodeTaintsPolicy: Honor."),
        ((3, 3, 3), spreading(honoring()), (6, 3, 0, 0), ""),
        ((3, 3, 3), spreading(honoring(HOSTNAME)), (6, 3, 0, 0), ""),
        ((2, 2, 2), spreading(honoring(min_domains=3)), (4, 0, 2, 0), ". Remove minDomains."),
        ((2, 2, 2), spreading(hard(ZONE, min_domains=3)), (4, 0, 2, 0), "Honor and remove minD"),
        # The first of two evictions finds the lost zone still at 1.
        ((1, 1, 2), spreading(hard(ZONE)), (2, 0, 2, 1), "Honor"),
        ((1, 1, 1), shape(anti_affinity=(term(),)), (2, 0, 1, 0), "anti-affinity"),
        (((1, 0), 1, 1), shape(anti_affinity=(term(),)), (2, 1, 0, 0), ""),
        (((1, 0), 1, 1), shape(anti_affinity=(term(ZONE),)), (2, 0, 1, 0), "anti-affinity"),
        ((0, 0, 2), shape(affinity=(term(ZONE),)), (0, 0, 2, 0), "pod affinity"),
        ((1, 0, (1, 1)), shape(host_ports=(HostPort(80),)), (1, 1, 1, 0), "host port"),
        ((0, 0, 2), shape(node_selector=Selector.of({ZONE: "c"})), (0, 0, 2, 0), "node selector"),
        ((1, 1, 1), shape(stays_when_unreachable=True), (2, 0, 1, 0), "never evicted"),
        ((1, 1, 1), shape(tolerations=(Toleration("", "Exists"),)), (2, 0, 1, 1), "a lost node"),
        ((1, 1, 1), shape(scheduler="mine"), (2, 0, 1, 1), "another scheduler"),
    ],
)
def test_one_workload(layout, pod, expected, words):
    web = impacts(zones(*layout, shape=pod))["web"]
    assert counts(web) == expected
    assert words in web.message
    assert bool(words) == bool(web.message)


def test_honor_is_not_advised_where_a_full_zone_would_hold_the_minimum():
    cluster = zones(2, 2, 2, shape=spreading(hard(ZONE, min_domains=2))).with_full("a1")
    message = impacts(cluster)["web"].message
    assert message.endswith("Set whenUnsatisfiable: ScheduleAnyway and remove minDomains.")


def test_a_scheduler_that_is_listed_is_trusted():
    cluster = zones(1, 1, 1, shape=shape(scheduler="mine")).with_settings(scheduler_names=("mine",))
    assert counts(impacts(cluster)["web"]) == (2, 1, 0, 0)


def test_a_node_of_another_system_is_no_place_for_a_pod():
    cluster = zones(0, 0, 1, shape=shape(os="linux"))
    for name in ("a1", "b1"):
        cluster.with_node(name, name[0], {"kubernetes.io/os": "windows"})
    assert counts(impacts(cluster)["web"]) == (0, 0, 1, 0)


def test_a_taint_or_a_cordon_is_named():
    cluster = zones(0, 0, 1).with_taint("a1").with_cordoned("b1")
    assert "node a1 has the taint dedicated:NoSchedule" in impacts(cluster)["web"].message


@pytest.mark.parametrize(("zone", "expected"), [("a", (0, 0, 1, 1)), ("b", (0, 1, 0, 0))])
def test_a_host_port_is_contested_only_on_nodes_that_both_can_use(zone, expected):
    def listening(zone):
        return shape(host_ports=(HostPort(80),), node_selector=Selector.of({ZONE: zone}))

    cluster = zones(0, 0, 1, shape=listening("a"))
    cluster.with_workload("api", {"c1": 1}, shape=listening(zone))
    assert counts(impacts(cluster)["web"]) == expected


def two_workloads(room):
    cluster = zones(1, 0, 2).with_workload("api", {"a1": 1, "c1": 2})
    return cluster.with_full("a1").with_room("b1", room)


@pytest.mark.parametrize(
    ("room", "each"), [(4, (1, 2, 0, 0)), (3, (1, 1, 1, 1)), (2, (1, 0, 2, 2)), (0, (1, 0, 2, 0))]
)
def test_equals_are_promised_only_the_room_that_the_other_cannot_take(room, each):
    assert [counts(found) for found in impacts(two_workloads(room)).values()] == [each, each]


def test_competition_says_how_tight_the_room_is():
    assert "up to 200% of the cpu that is free" in impacts(two_workloads(2))["web"].message


def test_a_higher_priority_gets_the_room():
    cluster = zones(1, 0, 2, shape=shape(priority=10)).with_workload("api", {"c1": 2})
    found = impacts(cluster.with_full("a1").with_room("b1", 2))
    assert counts(found["web"]) == (1, 2, 0, 0)
    assert counts(found["api"]) == (0, 0, 2, 0)
    assert "higher priority take the cpu" in found["api"].message


@pytest.mark.parametrize(("preempts", "expected"), [(True, (0, 1, 0, 0)), (False, (0, 0, 1, 0))])
def test_a_replacement_preempts_and_its_victim_is_named(preempts, expected):
    cluster = zones(0, 0, 1, shape=shape(priority=10, preempts=preempts))
    found = impacts(cluster.with_workload("batch", {"a1": 1}).with_full("a1", "b1"))
    assert counts(found["web"]) == expected
    assert found["batch"].preemptible is preempts


def test_anti_affinity_to_a_lower_priority_may_end_in_preemption():
    cluster = zones(0, 0, 1, shape=shape(priority=10, anti_affinity=(term(of="batch"),)))
    cluster.with_workload("batch", {"a1": 1, "b1": 1}).with_workload("other", {"a1": 1})
    found = impacts(cluster)
    assert counts(found["web"]) == (0, 0, 1, 1)
    assert (found["batch"].preemptible, found["other"].preemptible) == (True, False)


@pytest.mark.parametrize(("followed", "expected"), [(10, (0, 1, 0, 0)), (0, (0, 0, 1, 1))])
def test_a_replacement_with_pod_affinity_preempts_too(followed, expected):
    cluster = zones(0, 0, 1, shape=shape(priority=10, affinity=(term(ZONE, of="db"),)))
    cluster.with_workload("db", {"a1": 1}, shape=shape(priority=followed))
    found = impacts(cluster.with_workload("batch", {"a1": 1}).with_full("a1"))
    assert counts(found["web"]) == expected
    assert ("its pod affinity needs" in found["web"].message) == bool(found["web"].stuck)
    assert found["batch"].preemptible


def test_a_spare_pod_is_no_sure_room_beside_a_followed_pod_of_lower_priority():
    cluster = zones((0, 0), 0, 1, shape=shape(priority=10, affinity=(term(ZONE, of="db"),)))
    cluster.with_workload("db", {"a1": 1})
    cluster.with_workload("spare", {"a1": 1}, shape=shape(priority=-5))
    found = impacts(cluster.with_workload("batch", {"a2": 1}).with_full("a1", "a2"))
    assert (counts(found["web"]), found["batch"].preemptible) == ((0, 0, 1, 1), True)


def test_a_pod_that_lacks_no_room_threatens_nobody():
    cluster = zones(1, 1, 2, shape=spreading(hard(ZONE), priority=10))
    assert not impacts(cluster.with_workload("batch", {"a1": 1}))["batch"].preemptible


def test_placeholders_give_way_before_any_workload():
    cluster = zones(0, 0, 1, shape=shape(priority=10)).with_workload("batch", {"a1": 1})
    spare = {"labels": {marks.PLACEHOLDER_FOR: "web"}, "owner": owner(marks.KIND, "web")}
    cluster.with_pod("spare", "b1", shape=shape(priority=-10), **spare).with_full("a1", "b1")
    found = impacts(cluster)
    assert found.keys() == {"web", "batch"}
    assert counts(found["web"]) == (0, 1, 0, 0)
    assert not found["batch"].preemptible


def test_a_stateful_set_waits_for_the_node_and_for_its_volume():
    cluster = zones(1, 1, 1, kind="StatefulSet")
    web = impacts(cluster)["web"]
    assert counts(web) == (2, 0, 1, 0)
    assert "out-of-service" in web.message
    web = impacts(cluster.with_volume("web-003", "c"))["web"]
    assert "volume" in web.message
    assert "out-of-service" not in web.message


def test_a_lost_pod_holds_its_exclusive_claim():
    web = impacts(zones(0, 0, 1).with_volume("web-001", mode="ReadWriteOncePod"))["web"]
    assert counts(web) == (0, 0, 1, 0)
    assert "ReadWriteOncePod" in web.message


@pytest.mark.parametrize(
    ("layout", "zone", "mode", "expected", "warns"),
    [
        ((0, 0, 1), None, "ReadWriteOnce", (0, 1, 0, 0), True),
        ((0, 0, 2), None, "ReadWriteOnce", (0, 2, 0, 0), True),
        ((0, 0, 1), "c", "ReadWriteOnce", (0, 0, 1, 0), False),
        ((0, 0, 1), None, "ReadWriteMany", (0, 1, 0, 0), False),
        ((1, 0, 1), None, "ReadWriteOnce", (1, 1, 0, 0), False),  # as on NFS
    ],
)
def test_a_disk_may_stay_attached_to_the_lost_node(layout, zone, mode, expected, warns):
    cluster = zones(*layout)
    for pod in cluster.pods():
        cluster.with_volume(pod.name, zone, mode, claim="data")
    web = impacts(cluster)["web"]
    assert counts(web) == expected
    assert ("out-of-service" in web.message) is warns


def test_a_claim_that_is_being_deleted_does_not_free_another_workload_from_its_zone():
    cluster = zones(0, 0, 1).with_workload("api", {"c1": 1})
    for name in ("web-001", "api-002"):
        cluster.with_volume(name, "c", "ReadWriteMany")
    claim = cluster.snapshot.claims.find(NAMESPACE, "data-web-001")
    assert counts(impacts(cluster.put(replace(claim, terminating=True)))["api"]) == (0, 0, 1, 0)


def test_an_ephemeral_volume_is_made_anew():
    cluster = zones(0, 0, 1, shape=shape(ephemeral_volumes=True))
    cluster.with_volume("web-001", "c", claim="web-001-scratch")
    assert counts(impacts(cluster)["web"]) == (0, 1, 0, 0)


@pytest.mark.parametrize("resource", ["persistentvolumeclaims", "count/persistentvolumeclaims"])
@pytest.mark.parametrize("spare", [0, 1, 2])
def test_a_new_ephemeral_claim_needs_quota_beside_the_old_one(resource, spare):
    cluster = zones(1, 0, 2, shape=shape(ephemeral_volumes=True))
    for pod in cluster.pods():
        cluster.with_volume(pod.name, pod.node[0], claim=f"{pod.name}-scratch")
    quota = Quota(namespace=NAMESPACE, name="q", hard={resource: 3 + spare}, used={resource: 3})
    assert counts(impacts(cluster.put(quota))["web"]) == (1, spare, 2 - spare, 0)


def test_each_kind_of_owner():
    cluster = zones(1, 0, 0).with_pod("bare", "c1")
    for kind in ("Job", "DaemonSet", "Cluster"):
        cluster.with_pod(kind.lower(), "c1", owner=owner(kind, kind.lower()))
    assert {name: counts(found) for name, found in impacts(cluster).items()} == {
        "web": (1, 0, 0, 0),
        "bare": (0, 0, 1, 0),
        "job": (0, 1, 0, 0),
        "cluster": (0, 0, 1, 1),
    }


def test_pods_that_are_pending_compete_too():
    cluster = zones(0, 0, 1).with_workload("api", {None: 1}).with_full("a1").with_room("b1", 1)
    found = impacts(cluster)
    assert counts(found["web"]) == counts(found["api"]) == (0, 0, 1, 1)
    assert (found["web"].down, found["api"].down) == (True, False)


@pytest.mark.parametrize(
    ("resource", "limit", "scoped", "expected"),
    [
        ("pods", 6, False, (4, 2, 0, 0)),
        ("pods", 5, False, (4, 1, 1, 0)),
        ("count/pods", 6, False, (4, 0, 2, 0)),
        ("count/pods", 6, True, (4, 0, 2, 2)),
    ],
)
def test_a_quota_frees_evicted_pods_unless_it_counts_objects(resource, limit, scoped, expected):
    quota = Quota(namespace=NAMESPACE, name="q", hard={resource: limit}, used={resource: 6})
    web = impacts(zones(2, 2, 2).put(replace(quota, scoped=scoped)))["web"]
    assert counts(web) == expected
    assert ("ResourceQuota q" in web.message) == bool(web.stuck)


def test_pods_that_are_not_ready_keep_no_workload_up():
    web = impacts(zones(1, 0, 1).changing_pods(on="a1", ready_since=None))["web"]
    assert web.down
    assert "None of the pods that are left is Ready" in web.message


def test_a_node_that_is_down_already_is_lost_too():
    assert counts(impacts(zones(1, 1, 1).with_not_ready("a1"))["web"]) == (1, 2, 0, 0)


def test_losing_every_node():
    web = impacts(zones(1, 1), Loss(((ZONE, "a"), (ZONE, "b"))))["web"]
    assert (counts(web), web.domain, web.message) == ((0, 0, 2, 0), "a,b", "No node is left.")


def test_most_of_a_small_zone_halts_evictions():
    cluster, loss = zones((1, 1, 1, 1), 1), Loss(tuple((HOSTNAME, f"a{n}") for n in (1, 2, 3)))
    (warning,) = assess(cluster.snapshot, [loss], cluster.settings).warnings
    assert "zone a" in warning
    assert not assess(cluster.snapshot, [Loss(((ZONE, "a"),))], cluster.settings).warnings


def test_the_worst_come_first_and_no_loss_affects_the_next():
    cluster = zones(2, 2, 2, shape=spreading(hard(ZONE)))
    cluster.with_workload("fine", {"a1": 1, "b1": 1}).with_workload("solo", {"b1": 1})
    cluster.with_workload("store", {"c1": 1}, kind="StatefulSet")
    pods = list(cluster.snapshot.pods.every())
    found = assess(cluster.snapshot, losses_by(cluster.snapshot, ZONE), cluster.settings).workloads
    assert [(each.name.partition("/")[2], each.policy) for each in found] == [
        ("store", None),
        ("solo", None),
        ("web", "web"),
        ("fine", None),
    ]
    assert {each.name.partition("/")[2]: each.losses[2] for each in found} == impacts(cluster)
    assert list(cluster.snapshot.pods.every()) == pods


@pytest.mark.parametrize(
    ("inject", "webhook", "stuck"),
    [("DoNotSchedule", True, 2), ("DoNotSchedule", False, 0), ("ScheduleAnyway", True, 0)],
)
def test_replacements_get_the_constraints_that_a_policy_injects(inject, webhook, stuck):
    cluster = zones(2, 2, 2).with_settings(webhook=webhook)
    constraints = [{"topologyKey": ZONE, "minDomains": 3}]
    cluster.changing_policy(constraints=constraints, prevent={"injectConstraints": inject})
    assert impacts(cluster)["web"].stuck == stuck


def test_a_pod_whose_template_names_the_lost_node_is_stuck():
    cluster = zones(0, 0, 1)
    template = replace(cluster.workload("web-h1", "ReplicaSet").template, node_name="c1")
    web = impacts(cluster.changing_workload("web-h1", "ReplicaSet", template=template))["web"]
    assert (counts(web), "Take nodeName out" in web.message) == ((0, 0, 1, 0), True)


@pytest.mark.parametrize(("in_zones", "warned"), [("c", 1), ("ac", 1), ("abc", 0), ("a", 0)])
def test_the_loss_of_half_the_control_plane_is_a_warning(in_zones, warned):
    cluster = zones(1, 1, 1)
    for zone in in_zones:
        cluster.with_node(f"{zone}9", zone, {marks.CONTROL_PLANE: ""})
    warnings = assess(cluster.snapshot, [ZONE_C], cluster.settings).warnings
    assert sum("control plane" in each for each in warnings) == warned
