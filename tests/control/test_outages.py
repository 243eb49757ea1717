"""Which changes to a node excuse the skew that follows."""

from asyncio import sleep

import pytest

from respread.control.reconcilers.outages import OutageTracker, takes_pods_away
from respread.model.records import Repair
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import NOW, hosts

CHANGES = {
    "NotReady": lambda c: c.with_not_ready("n1"),
    "cordoned": lambda c: c.with_cordoned("n1"),
    "under pressure": lambda c: c.with_taint("n1", "node.kubernetes.io/memory-pressure"),
    "deleted": lambda c: c.remove(c.snapshot.nodes["n1"]),
}


def excuses(cluster, change):
    old = cluster.snapshot.nodes["n1"]
    return takes_pods_away(old, change(cluster).snapshot.nodes.get("n1"))


@pytest.mark.parametrize("name", CHANGES)
def test_an_outage_or_a_drain_does(name):
    assert excuses(hosts(1), CHANGES[name])


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("taint", ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"])
def test_nothing_does_on_a_node_that_an_autoscaler_takes_back(name, taint):
    cluster = hosts(1)
    assert not excuses(cluster, lambda c: c.with_taint("n1", taint))
    assert not excuses(cluster, CHANGES[name])


def test_a_node_that_stays_cordoned_excuses_nothing_more():
    assert not excuses(hosts(1).with_cordoned("n1"), lambda c: c.with_full("n1"))


@pytest.mark.parametrize(("lag", "absent"), [(0.5, ("n1",)), (10, ())])
@on_virtual_time
async def test_a_drain_counts_though_the_pod_is_seen_to_go_before_the_cordon(lead, lag, absent):
    cluster = hosts(1).with_record(repair=Repair(at=NOW, revision="r", layout="l", moves_left=0))
    cluster.listeners.append(OutageTracker(lead(cluster).context, lambda key: None).note)
    cluster.remove(cluster.pods()[0])
    await sleep(lag)
    cluster.with_cordoned("n1")
    assert cluster.record().repair.absent_nodes == absent
