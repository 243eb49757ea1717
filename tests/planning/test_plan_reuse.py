"""When the plan from before a move's checks may stand for the one after them."""

import pytest

from respread.model.marks import HOSTNAME
from respread.model.records import Hold
from tests.planning.builders import NAMESPACE, NOW, hosts
from tests.planning.test_fleet import following, settle

WEB = (NAMESPACE, "Deployment/web")


def orders(cluster, later, meanwhile=lambda fleet: None):
    """Return the orders before and after checks that take `later` seconds."""
    fleet = following(cluster)
    fleet.replan(*WEB, NOW, reuse=True)
    first = fleet.order(*WEB, NOW)
    assert first is not None
    meanwhile(fleet)
    fleet.replan(*WEB, NOW + later, reuse=True)
    return first, fleet.order(*WEB, NOW + later)


def skewed():
    return hosts(2, 0).with_rebalance(stabilization="0s")


@pytest.mark.parametrize(("later", "reused"), [(0.05, True), (0.2, False), (-0.05, False)])
def test_only_a_new_plan_is_reused(later, reused):
    first, second = orders(skewed(), later, settle)
    assert (first is second) is reused


@pytest.mark.parametrize(
    "change",
    [
        lambda cluster: cluster.with_cordoned("n2"),
        lambda cluster: cluster.with_full("n2"),
        lambda cluster: cluster.with_protected("n1"),
        lambda cluster: cluster.with_record(backoff=Hold(count=1, until=NOW + 9, cause="refused")),
    ],
)
def test_no_plan_is_reused_after_a_change(change):
    cluster = skewed()
    assert orders(cluster, 0.01, lambda _: change(cluster))[1] is None


def test_no_plan_is_reused_past_the_time_when_it_would_change():
    cluster = skewed().changing_pods(count=1, protected_by="mark", protected_until=NOW + 0.02)
    first, second = orders(cluster, 0.05)
    assert first is not second


def test_no_plan_is_reused_once_another_group_has_been_planned():
    cluster = skewed().with_workload("yaml", {"n1": 2}).with_policy("yaml", keys=[HOSTNAME])
    first, second = orders(cluster, 0.01, lambda f: f.replan(NAMESPACE, "Deployment/yaml", NOW))
    assert first is not second
