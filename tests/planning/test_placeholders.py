import re

import pytest

from respread.model import marks
from respread.model.marks import HOSTNAME, ZONE
from respread.model.selector import Selector
from respread.model.shape import HostPort, Taint, Toleration
from respread.planning.prewarming.placeholders import policy_label
from respread.planning.scheduler.topology import NodeCriteria
from tests.planning.builders import app, hard, plan_for, shape, soft, term, zones
from tests.planning.warming import names, warming

LINUX = Selector.of({"os": "linux"})


def placeholder(like, **prewarm):
    return plan_for(warming(zones(shape=like), "Always", **prewarm)).placeholders[0]


def test_it_is_shaped_from_the_template_and_has_none_of_its_labels():
    like = shape(250, node_selector=LINUX, tolerations=(Toleration("spot", "Exists"),), priority=9)
    made = placeholder(like)
    assert made.labels == {
        marks.PLACEHOLDER_FOR: "web",
        marks.PLACEHOLDER_GROUP: marks.group_digest("Deployment/web"),
    }
    assert (made.shape.requests, made.shape.priority) == ((("cpu", 250),), -10)
    assert (made.shape.node_selector, made.shape.tolerations) == (LINUX, like.tolerations)


def test_the_policy_overrides_the_template():
    made = placeholder(
        shape(node_selector=LINUX, tolerations=(Toleration("spot", "Exists"),)),
        resources={"memory": "4Gi", "cpu": 4},
        nodeSelector={"pool": "big"},
        tolerations=[],
    )
    assert made.shape.requests == (("cpu", 4000), ("memory", 4 << 30))
    assert (made.shape.node_selector, made.shape.tolerations) == (Selector.of({"pool": "big"}), ())


@pytest.mark.parametrize(
    ("fields", "shuns_own_kind", "shuns_workload"),
    [
        ({"spreads": (soft(HOSTNAME), hard(ZONE))}, False, False),
        ({"anti_affinity": (term(of="db"),)}, False, False),
        ({"spreads": (hard(HOSTNAME),)}, True, False),
        ({"anti_affinity": (term(),)}, True, True),
        ({"host_ports": (HostPort(80),)}, True, True),
    ],
)
def test_they_take_distinct_hosts_where_the_pods_must(fields, shuns_own_kind, shuns_workload):
    made = placeholder(shape(**fields))
    selectors = [each.selector for each in made.shape.anti_affinity]
    assert any(selector.matches(made.labels) for selector in selectors) == shuns_own_kind
    assert (app() in selectors) == shuns_workload
    assert (made.shape.host_ports, made.shape.spreads) == ((), ())


def test_a_new_size_replaces_them_but_default_tolerations_do_not():
    def named(like):
        return set(names(warming(zones(shape=like), "Always")))

    admitted = (Toleration("node.kubernetes.io/not-ready", "Exists", effect="NoExecute"),)
    assert named(shape()) == named(shape(tolerations=admitted))
    assert not named(shape()) & named(shape(200))


@pytest.mark.parametrize(
    "key",
    [
        "node.kubernetes.io/unschedulable",
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/disk-pressure",
        "ToBeDeletedByClusterAutoscaler",
        "karpenter.sh/disrupted",
    ],
)
@pytest.mark.parametrize("effect", ["", "NoSchedule"])
@pytest.mark.parametrize("by_name", [False, True])
def test_a_new_one_keeps_off_an_unavailable_node_that_the_pods_tolerate(key, effect, by_name):
    keys = (key, "pool") if by_name else ("",)
    own = tuple(Toleration(each, "Exists", effect=effect) for each in keys)
    cluster = warming(zones(1, 1, (0, 0), shape=shape(tolerations=own)), "Always")
    before = names(cluster.with_taint("c2", "pool"))
    in_a, _, in_c = plan_for(cluster.with_taint("c1", key)).placeholders
    criteria, nodes = NodeCriteria.of(in_c.shape), cluster.snapshot.nodes
    assert criteria.untolerated(nodes["c1"]).key == key
    assert criteria.untolerated(nodes["c2"]) is None
    assert criteria.tolerates(Taint("pool", "NoExecute")) == (not effect)
    assert (in_a.shape.tolerations, names(cluster)) == (own, before)


def test_beside_a_full_cordoned_node_it_still_tolerates_a_pool_that_has_no_node():
    own = (Toleration("", "Exists"),)
    cluster = warming(zones(1, 1, (0, 0), shape=shape(tolerations=own)), "Always")
    *_, in_c = plan_for(cluster.with_full("c1", "c2").with_cordoned("c1")).placeholders
    assert in_c.shape.tolerations == own


def test_a_full_cordoned_node_that_the_groups_pod_will_leave_is_kept_off():
    tolerant = shape(tolerations=(Toleration("", "Exists"),))
    cluster = warming(zones(1, 1, (1, 0), shape=tolerant), "Always").with_full("c1", "c2")
    *_, in_c = plan_for(cluster.with_cordoned("c1")).placeholders
    assert in_c.shape.tolerations == (Toleration("", "Exists", effect="NoExecute"),)


def test_tolerations_that_the_policy_gives_are_kept_beside_a_cordoned_node():
    cluster = warming(zones(1, 1, (0, 0)), "Always", tolerations=[{"operator": "Exists"}])
    *_, in_c = plan_for(cluster.with_cordoned("c1")).placeholders
    assert in_c.shape.tolerations == (Toleration("", "Exists"),)


def test_long_policy_names_give_valid_and_distinct_labels():
    labels = {policy_label(f"{'a.' * 60}{end}") for end in "xy"}
    assert len(labels) == 2
    assert all(re.fullmatch(r"[a-z0-9][-a-z0-9.]{61}[a-z0-9]", label) for label in labels)
