"""respread.io/protect on a workload and on a namespace."""

import pytest

from respread.control.moves.observed import ObservedMove
from respread.kube.decode import KINDS
from respread.model.marks import PROTECT
from respread.model.objects import Namespace
from respread.model.reasons import Reason
from respread.planning.fleet import Fleet
from tests.control.leader import WEB, with_move
from tests.planning.builders import NAMESPACE, hosts, plan_for, zones
from tests.planning.test_fleet import settle

MARKS = {
    "Deployment/web": lambda c, on: c.changing_workload(protected=on),
    "ReplicaSet/web-h1": lambda c, on: c.changing_workload("web-h1", "ReplicaSet", protected=on),
    "namespace shop": lambda c, on: c.put(Namespace(name=NAMESPACE, labels={}, protected=on)),
}


@pytest.mark.parametrize("field", ["labels", "annotations"])
@pytest.mark.parametrize(
    "kind", ["Deployment", "ReplicaSet", "StatefulSet", "ReplicationController", "Namespace"]
)
def test_the_mark_is_read_as_a_label_or_an_annotation(kind, field):
    def protected(marks):
        return KINDS[kind].convert({"metadata": {"name": "web", field: marks}}).item.protected

    assert [protected({PROTECT: value}) for value in ("true", "Yes", "false")] == [
        True,
        True,
        False,
    ]
    assert not protected({})


def test_the_copy_that_a_deployment_leaves_on_its_replica_set_does_not_count():
    owner = {"kind": "Deployment", "name": "web", "controller": True}
    metadata = {"name": "web-1", "annotations": {PROTECT: "true"}, "ownerReferences": [owner]}
    assert not KINDS["ReplicaSet"].convert({"metadata": metadata}).item.protected


@pytest.mark.parametrize("where", MARKS)
def test_a_plan_names_the_mark_and_follows_it_on_and_off(where):
    cluster = hosts(4, 0)
    fleet = Fleet(cluster.snapshot, cluster.settings, one_shot=True)
    cluster.listeners.append(fleet.note)
    for marked in (False, True, False):
        MARKS[where](cluster, marked)
        settle(fleet)
        plan = fleet.group_plan(*WEB)
        assert (plan.reason is Reason.PODS_PROTECTED, bool(plan.moves)) == (marked, not marked)
        assert (f"Remove {PROTECT} from {where}" in plan.message) == marked


def test_a_marked_workload_protects_no_other():
    cluster = hosts(4, 0).with_workload("api", {"n1": 1}, protected=True)
    assert plan_for(cluster).may_move


@pytest.mark.parametrize("where", MARKS)
def test_a_mark_ends_a_surge_whose_pod_is_already_released(where):
    cluster = with_move(zones(4, 0))
    observed = ObservedMove(cluster.snapshot, *WEB, cluster.record().moves[0])
    assert observed.interruption() is None
    MARKS[where](cluster, True)
    assert observed.interruption() == f"{where} was marked {PROTECT}"
