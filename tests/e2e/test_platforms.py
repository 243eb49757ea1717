"""The real scheduler would put a pod on any OS or architecture. A move does not."""

from respread.model.marks import ARCH, OS
from tests.e2e.kit import ZONE, deployment, node_of, policy
from tests.e2e.kit.outcomes import settle


def test_moves_pass_over_nodes_of_another_platform(cluster, operator):
    cluster.add_zones("ab")
    cluster.add_node("b-arm", "b", labels={ARCH: "arm64"}, cpu=256)
    cluster.add_node("c-windows", "c", labels={OS: "windows"})
    web = deployment("web", soft=ZONE, requests={"cpu": "1"}, pod_spec={"os": {"name": "linux"}})
    cluster.place(web, {"a1": 4})
    recorder = cluster.record("web")
    cluster.apply(policy("web"))
    settle(cluster, {"a": 2, "b": 2, "c": 0})
    assert sorted(map(node_of, cluster.pods("web"))) == ["a1", "a1", "b1", "b1"]
    assert (recorder.moves, recorder.dip) == (2, 0)
