"""The work of `risk` must not grow with the square of a workload's pods."""

from unittest.mock import patch

from respread.planning.risk.assess import Loss, assess
from respread.planning.risk.bounds import Bounds
from respread.planning.risk.room import Room
from tests.planning.builders import ZONE, Cluster, hard, shape


def calls_to(owner, method, layout):
    """Loses a zone under a hard constraint whose domains have a node in each zone."""
    cluster = Cluster()
    for name in ("ax", "ay", "bx", "by"):
        cluster.with_node(name, name[0], {"disk": name[1]}, cpu=10**6, pods=1000)
    cluster.with_workload("web", layout, shape=shape(spreads=(hard("disk"),)))
    with patch.object(owner, method, autospec=True, side_effect=getattr(owner, method)) as spy:
        (web,) = assess(cluster.snapshot, [Loss(((ZONE, "b"),))], cluster.settings).workloads
    assert web.losses[0].replaced == sum(layout.values())
    return spy.call_count


def test_the_minimum_is_not_raised_anew_for_each_lost_pod():
    few, many = (calls_to(Bounds, "_loosest", {"bx": pods, "by": pods}) for pods in (5, 100))
    assert 0 < few == many


def test_room_is_not_counted_anew_for_each_pending_pod():
    few, many = (calls_to(Room, "at_most", {"bx": 2, "by": 2, None: pods}) for pods in (10, 200))
    assert 0 < few == many
