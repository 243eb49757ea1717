"""When a workload that an eviction left short counts as whole again."""

import pytest
from msgspec.structs import replace

from respread.control.moves import history
from respread.control.reconcilers.shortfalls import is_over
from respread.model.policy import Strategy
from respread.model.records import Shortfall
from tests.control.test_history import EMPTY, TIMEOUT, move_at
from tests.planning.builders import LONG_AGO, NAMESPACE, NOW, Cluster, hosts, owner


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_it_is_short_until_it_has_as_many_ready_pods_as_it_asks_for(kind):
    cluster = hosts(3, kind=kind)
    shortfall = Shortfall(workload=cluster.workload(kind=kind).ref)

    def whole():
        return is_over(cluster.snapshot, NAMESPACE, shortfall)

    assert whole()
    cluster.changing_pods(count=1, ready_since=None)
    assert not whole()
    cluster.remove(cluster.pods()[0])
    assert not whole()
    cluster.changing_workload(kind=kind, replicas=2)
    assert whole()


def test_a_custom_owner_is_short_until_a_newer_pod_is_ready():
    custom = owner("CloneSet", "web", "example.com/v1")
    cluster = Cluster().with_node("n1").with_pod("old", "n1", owner=custom)
    shortfall = Shortfall(workload=custom, newest=LONG_AGO)
    cluster.with_pod("new", "n1", owner=custom, created=NOW, ready_since=None)
    assert not is_over(cluster.snapshot, NAMESPACE, shortfall)
    cluster.with_pod("new", "n1", owner=custom, created=NOW)
    assert is_over(cluster.snapshot, NAMESPACE, shortfall)


@pytest.mark.parametrize("replicas", [1, 9])
def test_a_deployment_of_a_custom_owner_says_nothing_of_the_owners_own_pods(replicas):
    custom = owner("KafkaCluster", "web", "example.com/v1")
    cluster = Cluster().with_node("n1").with_pod("old", "n1", owner=custom)
    cluster.with_workload("proxy", {"n1": replicas}, owner=custom)
    shortfall = Shortfall(workload=custom, newest=LONG_AGO)
    assert not is_over(cluster.snapshot, NAMESPACE, shortfall)
    cluster.with_pod("new", "n1", owner=custom, created=NOW)
    assert is_over(cluster.snapshot, NAMESPACE, shortfall)


@pytest.mark.parametrize("known", [True, False], ids=["new record", "record of an earlier release"])
def test_a_custom_owners_replacement_may_be_of_the_same_second_as_its_newest_pod(known):
    custom = owner("CloneSet", "web", "example.com/v1")
    cluster = Cluster().with_node("n1").with_pod("old", "n1", owner=custom, created=NOW)
    uids = (cluster.pod("old").uid,) if known else ()
    move = replace(
        move_at(1), strategy=Strategy.EVICT, workload=custom, newest=NOW, newest_uids=uids
    )
    (shortfall,) = history.ended(EMPTY, move, TIMEOUT, 10, began=True).shortfalls
    assert not is_over(cluster.snapshot, NAMESPACE, shortfall)
    cluster.with_pod("new", "n1", owner=custom, created=NOW)
    assert is_over(cluster.snapshot, NAMESPACE, shortfall) is known
