"""`kill -9` after each write of a move that takes a placeholder's room."""

from tests.e2e.kit import ZONE, deployment, node, policy, wait_for
from tests.e2e.kit.scenes import PREFERS_A
from tests.e2e.kit.tripwire import Tripwire
from tests.e2e.kit.upkeep import group_status, wait_placeholders

# More than the move makes. The test checks that its last workload was not cut short.
WRITES = 13


def test_a_move_that_uses_a_placeholder(cluster, start_operator):
    operator = start_operator("--max-in-flight", str(WRITES))
    cluster.add_node("a1", "a", cpu=100)
    trials = [cluster.within(cluster.add_namespace()) for _ in range(WRITES)]
    spec = {
        "constraints": [{"topologyKey": ZONE, "domains": ["a", "b"]}],
        "prewarm": {"mode": "OnDemand"},
    }
    for trial in trials:
        own_node = {"tolerations": [{"key": trial.namespace, "operator": "Exists"}]}
        web = deployment(soft=ZONE, affinity=PREFERS_A, requests={"cpu": "1"}, pod_spec=own_node)
        trial.place(web, {"a1": 2}, wait=False)
        trial.apply(policy(**spec, rebalance={"stabilization": "1h"}))
    for trial in trials:
        wait_placeholders(trial, "b")
    cluster.nodes.add(node(t.namespace, "b", cpu=1, taints=[t.namespace]) for t in trials)
    for trial in trials:
        trial.wait_available()
        wait_placeholders(trial, "b", running=True)
    recorders = [trial.record() for trial in trials]

    tripwire = Tripwire(cluster)
    for writes, trial in enumerate(trials, start=1):
        tripwire.allow(trial.namespace, writes)
        trial.apply(policy(**spec))

    def cut_or_ended(trial):
        ended = group_status(trial).get("reason") == "WithinMaxSkew"
        return ended or trial.namespace in tripwire.tripped

    wait_for(lambda: all(map(cut_or_ended, trials)), "every move to be cut or to end")
    operator.kill()
    assert trials[0].namespace in tripwire.tripped
    assert trials[-1].namespace not in tripwire.tripped
    tripwire.lift()
    operator.start()

    for trial, seen in zip(trials, recorders, strict=True):
        trial.wait_spread("web", {"a": 1, "b": 1})
        trial.wait_reason("web", "WithinMaxSkew")
        assert (seen.moves, seen.dip) == (1, 0)
    cluster.wait_no_leftovers()
