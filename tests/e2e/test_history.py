"""The history of moves, and what a move leaves in Events and in the log."""

import asyncio
import json
import time

from msgspec.structs import replace

from respread.kube.resources.history import MAX_PAGES, PAGE_BYTES, HistoryStore
from respread.model.history import HISTORY_LABEL, KEPT_FOR
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.builders import deployment, policy
from respread.sandbox.waiting import wait_for
from tests.cli.saved import run
from tests.cli.test_controls import MOVE
from tests.e2e.kit.moves import mid_surge, names, stored_record, wait_steps
from tests.e2e.kit.outcomes import settle
from tests.e2e.kit.tripwire import Tripwire
from tests.e2e.test_controls import shown, succeeds


def history(cluster, *flags):
    return json.loads(shown(cluster, "history", "-o", "json", *flags))["moves"]


def pages(cluster):
    return cluster.api.list("configmaps", SYSTEM_NAMESPACE, labels=HISTORY_LABEL)


def test_ended_moves_outlast_a_restart_and_their_workload(cluster, start_operator):
    operator = start_operator()
    mid_surge(cluster)
    cluster.apply(policy(mode="Hold"))
    settle(cluster, [4, 0], reason="Holding")
    cluster.apply(policy(rebalance={"strategy": "Evict"}))
    wait_steps(cluster, "Warming")
    cluster.apply(policy(mode="Hold"))
    settle(cluster, [3, 1], reason="Holding")
    cluster.release_readiness()
    cluster.wait_available()
    before = names(cluster.pods())
    cluster.apply(policy())
    settle(cluster, [2, 2])
    (old,), (new,) = before - names(cluster.pods()), names(cluster.pods()) - before

    moves = history(cluster)
    assert [(move["outcome"], move["cause"]) for move in moves] == [
        ("completed", ""),
        ("interrupted", "abandoned: the policy changed"),
        ("interrupted", "undone: the policy changed"),
    ]
    facts = {"pod": old, "replacement": new, "from": "a1", "to": "b1", "policy": "web"}
    assert facts.items() <= moves[0].items()
    (line,) = [line for line in operator.logs() if line.get("reason") == "Moved"]
    assert facts.items() <= line.items()
    wait_for(lambda: cluster.events("Moved", on_workload=True), "the Event on the workload")
    described = cluster.kubectl("describe", "deployment", "web").stdout
    assert all(reason in described for reason in ("Moving", "Moved", "MoveUndone", "MoveAbandoned"))

    # Killed between the write of the history and that of the record, it has each move twice.
    tripwire = Tripwire(cluster)
    ours = f"record-{cluster.namespace}-"
    tripwire.intercept = lambda request: 503 if request.get("name", "").startswith(ours) else None
    cluster.delete("deployments", "web")
    wait_for(lambda: pages(cluster), "the history to be written")
    operator.kill()
    assert (len(stored_record(cluster)["ended"]), history(cluster)) == (3, moves)
    tripwire.intercept = lambda request: None
    operator.start()
    wait_for(lambda: not stored_record(cluster), "the record to go")
    assert history(cluster) == moves == history(cluster, "-A", "--since", "1h")
    assert history(cluster, "-n", "default") == history(cluster, "--since", "0s") == []
    (page,) = pages(cluster)
    assert len(json.loads(page["data"]["history"])["moves"]) == 3

    operator.stop()
    succeeds(cluster, "pause")
    assert "Removed the pause" in succeeds(cluster, "cleanup")
    left = names(cluster.api.list("configmaps", SYSTEM_NAMESPACE))
    assert left <= {"kube-root-ca.crt"}


def test_a_move_that_a_crash_cuts_is_listed_once(cluster, start_operator):
    operator = start_operator()
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2), {"a1": 2})
    tripwire = Tripwire(cluster)
    tripwire.cut_after(cluster.namespace, lambda request: request.get("subResource") == "eviction")
    cluster.apply(policy())
    wait_for(lambda: cluster.namespace in tripwire.tripped, "a write after the eviction")
    operator.kill()
    tripwire.lift()
    assert history(cluster) == []
    operator.start()
    settle(cluster, [1, 1])
    assert [move["outcome"] for move in history(cluster)] == ["completed"]


def test_the_history_keeps_the_newest_moves_within_its_bounds(cluster, installed):
    cluster.cleanup.callback(
        cluster.api.delete_all, "configmaps", SYSTEM_NAMESPACE, labels=HISTORY_LABEL
    )
    now = time.time()
    like = replace(MOVE, namespace=cluster.namespace, outcome="failed", cause="é" * 150)
    moves = [replace(like, id=str(n), pod=str(n), ended=now - 10_000 + n) for n in range(10_000)]

    async def add(batches, at):
        async with cluster.as_operator("test") as api:
            for batch in batches:
                await HistoryStore(api, SYSTEM_NAMESPACE).add(batch, at)

    later = {
        "name": "history-000007",
        "labels": {HISTORY_LABEL: "true"},
    }
    data = {"history": '{"format": 99}'}
    page = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": later, "data": data}
    cluster.api.apply(page, SYSTEM_NAMESPACE)
    asyncio.run(add([moves[:10], moves[:20]], now))
    assert (pages(cluster)[0]["data"], len(history(cluster))) == (data, 20)

    asyncio.run(add([moves[n : n + 499] for n in range(20, 10_000, 499)], now))
    sizes = [len(page["data"]["history"].encode()) for page in pages(cluster)]
    assert (len(sizes), max(sizes) <= PAGE_BYTES) == (MAX_PAGES, True)
    listed = [int(move["pod"]) for move in history(cluster)]
    assert listed == list(range(9_999, 9_999 - len(listed), -1))
    assert 7_000 < len(listed) < 10_000

    asyncio.run(add([[]], now + KEPT_FOR - 1000))
    assert 1000 <= len(history(cluster)) < 1300
    asyncio.run(add([[]], now + KEPT_FOR + 10))
    assert pages(cluster) == []


def test_an_empty_history_warns_if_the_operator_is_elsewhere(cluster, operator):
    def warnings(*flags):
        return run("history", "-A", "--kubeconfig", cluster.kubeconfig, *flags).stderr

    assert "no operator has run in default" in warnings("--operator-namespace", "default")
    assert "no operator" not in warnings()
